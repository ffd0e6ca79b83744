"""Export each photo's concepts as keywords in an XMP sidecar: texstore's own, or another program's.

A sidecar is edited as text, at the places that an XML parser points out, so every other byte stays as it was.
"""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from xml.parsers import expat
from xml.sax.saxutils import escape

from texstore.errors import PassingError
from texstore.exports.photos import UNCLASSIFIED, ExportedImage, ExportedPhoto, read_images, require_names
from texstore.exports.target import Advance, ExportReport, Tree
from texstore.photos.names import RAW_SUFFIXES, shown, split_suffix, unescape
from texstore.photos.names import escape as escape_name
from texstore.reports import Problem
from texstore.sources import open_source, path_under
from texstore.store.labels import UNKNOWN
from texstore.store.snapshot import Snapshot

RECORD = ".texstore-sidecars"
MIN_SHARE = 0.05  # of the image, for a predicted concept to be a keyword
PARENT = "texstore"  # one branch of the keyword tree, so that all can be found or removed at once

RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"


class Property(NamedTuple):
    """A list of keywords in a sidecar."""

    namespace: str
    prefix: str
    name: str
    container: str = "Bag"
    separator: str = ""  # between the levels of a nested keyword


SUBJECT = Property("http://purl.org/dc/elements/1.1/", "dc", "subject")
LIGHTROOM = Property("http://ns.adobe.com/lightroom/1.0/", "lr", "hierarchicalSubject", separator="|")
DIGIKAM = Property("http://www.digikam.org/ns/1.0/", "digiKam", "TagsList", "Seq", "/")
# digiKam copies its keywords into these. They are kept in step where they exist.
COPIES = (
    Property("http://ns.microsoft.com/photo/1.0/", "MicrosoftPhoto", "LastKeywordXMP", separator="/"),
    Property("http://ns.iview-multimedia.com/mediapro/1.0/", "mediapro", "CatalogSets", separator="|"),
)
# The words that texstore put into `SUBJECT`, where nothing else tells them from a person's.
ADDED = Property("urn:texstore:xmp:1.0/", "texstore", "AddedKeywords")

_EMPTY = f"""<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/" x:xmptk="texstore">
 <rdf:RDF xmlns:rdf="{RDF}">
  <rdf:Description rdf:about="">
  </rdf:Description>
 </rdf:RDF>
</x:xmpmeta>
<?xpacket end="w"?>
""".encode()
_START_TAG = re.compile(rb"""<(([^\s/>:]+:)?[^\s/>]+)(?:"[^"]*"|'[^']*'|[^"'>])*>""")


def write_xmp(snapshot: Snapshot, out: Path, report: ExportReport, advance: Advance, *, merge: bool) -> None:
    require_names(snapshot, "xmp", or_labels=True)
    # Where `out` is one of the roots, it gets the sidecars of its own photos, each beside its photo.
    home = {root["name"] for root in snapshot.manifest.roots if path_under(root["location"], str(out)) == ""}
    if home and not open_source(str(out)).has_photos():
        raise PassingError(out, "this root shows no photos. Is its drive mounted?")
    tree, waiting = Tree(out, RECORD), set[str]()

    def write(photo: ExportedPhoto, keywords: list[str] | None) -> list[str | None]:
        names = name_sidecars(photo.path if home else photo.name)
        if keywords is None:
            waiting.update(map(unescape, names))
            return [UNCLASSIFIED]
        if home and not os.path.exists(f"{out}/{unescape(photo.path)}"):
            return ["it has been moved or deleted. Run `texstore ingest`."]
        edit = functools.partial(merge_keywords, keywords=keywords) if merge else None
        return [tree.write(name, _format_sidecar(tuple(keywords)), edit) for name in names]

    with tree.writing(alone=False, orphans=lambda: set(_list_photoless(tree)) - waiting):
        for images in read_images(snapshot):
            for image in images:
                keywords = choose_keywords(image) if any(image.regions["name"]) else None
                for photo in (photo for photo in image.photos if not home or photo.root in home):
                    reasons = write(photo, keywords)
                    report.written += reasons.count(None)
                    report.problems += [photo.skip(reason) for reason in reasons if reason][:1]
            advance(len(images))
    report.removed, report.written = tree.removed, report.written - len(tree.overtaken)
    report.problems += [
        Problem(out.name, escape_name(name), "skipped", "it was edited during the export, so it is kept.")
        for name in tree.overtaken
    ]


def _list_photoless(tree: Tree) -> Iterator[str]:
    """List the sidecars that have no photo beside them. One that has may be another store's."""
    for names in tree.list_folders():
        claimed = {sidecar for name in names for sidecar in name_sidecars(name)}
        yield from (name for name in names if name.endswith(".xmp") and name not in claimed)


def name_sidecars(photo: str) -> list[str]:
    """Name a photo's sidecars: digiKam adds to its name, and Lightroom replaces a camera RAW's suffix."""
    stem, suffix = split_suffix(photo)
    return [f"{photo}.xmp", *([f"{stem}.xmp"] if suffix in RAW_SUFFIXES and suffix != "dng" else [])]


def choose_keywords(image: ExportedImage) -> list[str]:
    """Every label, and the concepts that cover enough of the image; the largest first."""
    shares: dict[str, float] = defaultdict(float)
    for name, area in zip(image.regions["name"], image.regions["area"], strict=True):
        shares[name] += area
    chosen = [name for name in shares if shares[name] >= MIN_SHARE or name in image.regions["label"]]
    return sorted(set(chosen) - {"", UNKNOWN}, key=lambda name: (-shares[name], name))


@functools.lru_cache(maxsize=4096)
def _format_sidecar(keywords: tuple[str, ...]) -> bytes:
    return merge_keywords(_EMPTY, keywords)


def merge_keywords(data: bytes, keywords: Sequence[str]) -> bytes:
    """Make these texstore's keywords in a sidecar. A `ValueError` says why that cannot be done safely."""
    sidecar = Sidecar(data)
    # XML has no way to write most control characters, and the separators would start a deeper level.
    plain = [re.sub("[\ufffe\uffff]", "\ufffd", shown(keyword)) for keyword in keywords]
    leaves = [re.sub("[|/]", "-", keyword) for keyword in plain]
    nested = (LIGHTROOM, DIGIKAM, *COPIES)
    ours = {
        one: [text for text in sidecar.read(one) if text.startswith(PARENT + one.separator)] for one in nested
    }
    # A word that a person has also placed in their own tree is theirs from then on.
    theirs = {
        word
        for one in nested
        for text in sidecar.read(one)
        if text not in ours[one]
        for word in text.split(one.separator)
    }
    added = [word for word in sidecar.read(ADDED) if word not in theirs]
    theirs |= (flat := set(sidecar.read(SUBJECT)).difference(added))
    sidecar.edit(SUBJECT, added, plain)
    sidecar.edit(ADDED, sidecar.read(ADDED), [word for word in plain if word not in flat])
    for one in nested:
        # Programs read the first list that they find, so a new one would hide the keywords of the others.
        if sidecar.read(one) or not (theirs or one in COPIES):
            sidecar.edit(one, ours[one], [PARENT + one.separator + leaf for leaf in leaves])
    return sidecar.encode()


@dataclass
class Element:
    """An XML element, and where it lies among the file's bytes."""

    name: str  # its namespace and its local name, joined
    attributes: dict[str, str]
    tag: re.Match[bytes]  # its start tag
    closing: int = 0  # where its end tag starts
    text: str = ""
    children: list[Element] = field(default_factory=list)

    @property
    def is_empty(self) -> bool:
        return self.tag[0].endswith(b"/>")

    @property
    def prefix(self) -> str:
        return (self.tag[2] or b"").decode()


class Sidecar:
    """An XMP file whose lists can be read and edited. Reading gives them as they were before any edit."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._descriptions = [
            child
            for rdf in _find_rdf(_parse(data))
            for child in rdf.children
            if child.name == f"{RDF}Description"
        ]
        if not self._descriptions:
            raise ValueError("it holds no XMP description")
        self._attributes = {name for one in self._descriptions for name in one.attributes}
        self._properties: dict[str, list[Element]] = defaultdict(list)
        for child in (child for one in self._descriptions for child in one.children):
            self._properties[child.name].append(child)
        self._edits: list[tuple[int, int, bytes]] = []
        self._new_lists = ""

    def read(self, wanted: Property) -> list[str]:
        container = self._find(wanted)
        return [item.text for item in container.children] if container else []

    def edit(self, wanted: Property, former: Collection[str], texts: Sequence[str]) -> None:
        """Put `texts` in the place of the `former` items of a list, and leave its other items alone."""
        container, present = self._find(wanted), self.read(wanted)
        rdf = (container or self._descriptions[0]).prefix
        items = "".join(
            f"<{rdf}li>{escape(text)}</{rdf}li>" for text in dict.fromkeys(texts) if text not in present
        )
        if container:
            for item in container.children:
                if item.text in former and item.text not in texts:
                    stop = item.tag.end() if item.is_empty else self._data.index(b">", item.closing) + 1
                    self._edits.append((len(self._data[: item.tag.start()].rstrip()), stop, b""))
            self._edits += self._append(container, items)
        elif items:
            tag, kind = f"{wanted.prefix}:{wanted.name}", rdf + wanted.container
            declared = f'xmlns:{wanted.prefix}="{wanted.namespace}"'
            self._new_lists += f"\n   <{tag} {declared}><{kind}>{items}</{kind}></{tag}>"

    def encode(self) -> bytes:
        data = self._data
        edits = self._edits + self._append(self._descriptions[0], self._new_lists)
        for start, stop, text in sorted(edits, reverse=True):
            data = data[:start] + text + data[stop:]
        return data

    def _find(self, wanted: Property) -> Element | None:
        """Find the rdf:Bag or rdf:Seq of a list."""
        name = wanted.namespace + wanted.name
        if name not in self._attributes:
            match self._properties[name]:
                case []:
                    return None
                case [Element(children=[container])] if container.name in (f"{RDF}Bag", f"{RDF}Seq"):
                    return container
        raise ValueError(f"its {wanted.prefix}:{wanted.name} is not one plain list")

    def _append(self, element: Element, text: str) -> list[tuple[int, int, bytes]]:
        if not text:
            return []
        if element.is_empty:
            return [(element.tag.end() - 2, element.tag.end(), b">%s</%s>" % (text.encode(), element.tag[1]))]
        end = len(self._data[: element.closing].rstrip())
        return [(end, end, text.encode())]


def _parse(data: bytes) -> Element:
    parser, opened = expat.ParserCreate(namespace_separator=""), list[Element]()
    roots: list[Element] = []

    def start(name: str, attributes: dict[str, str]) -> None:
        tag = _START_TAG.match(data, parser.CurrentByteIndex)
        assert tag is not None
        element = Element(name, attributes, tag)
        (opened[-1].children if opened else roots).append(element)
        opened.append(element)

    def end(name: str) -> None:
        opened.pop().closing = parser.CurrentByteIndex

    def add_text(text: str) -> None:
        opened[-1].text += text

    def check_encoding(version: str, encoding: str | None, standalone: int) -> None:
        if (encoding or "utf-8").lower() != "utf-8":
            raise ValueError("it is not UTF-8")

    def refuse_doctype(*arguments: object) -> None:
        raise ValueError("it has a DOCTYPE, which XMP does not allow")

    if b"\0" in data[:4]:
        raise ValueError("it is not UTF-8")
    parser.StartElementHandler, parser.EndElementHandler, parser.CharacterDataHandler = start, end, add_text
    parser.XmlDeclHandler, parser.StartDoctypeDeclHandler = check_encoding, refuse_doctype
    parser.buffer_text = True
    try:
        parser.Parse(data, True)
    except expat.ExpatError as error:
        raise ValueError(f"it is not well-formed XML ({error})") from None
    return roots[0]


def _find_rdf(root: Element) -> list[Element]:
    return [element for element in (root, *root.children) if element.name == f"{RDF}RDF"]
