"""Export each photo's concepts as keywords in an XMP sidecar."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from xml.sax.saxutils import escape

from texstore.exports.photos import UNCLASSIFIED, ExportedImage, read_images, require_names
from texstore.exports.target import Advance, ExportReport, Tree
from texstore.photos.names import RAW_SUFFIXES, shown, split_suffix
from texstore.store.labels import UNKNOWN
from texstore.store.snapshot import Snapshot

RECORD = ".texstore-sidecars"
MIN_SHARE = 0.05  # of the image, for a predicted concept to be a keyword
PARENT = "texstore"  # one branch of the keyword tree, so that all can be found or removed at once

_SIDECAR = """<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/" x:xmptk="texstore">
 <rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
  <rdf:Description rdf:about=""
    xmlns:dc="http://purl.org/dc/elements/1.1/"
    xmlns:lr="http://ns.adobe.com/lightroom/1.0/"
    xmlns:digiKam="http://www.digikam.org/ns/1.0/">
   <dc:subject><rdf:Bag>{}</rdf:Bag></dc:subject>
   <lr:hierarchicalSubject><rdf:Bag>{}</rdf:Bag></lr:hierarchicalSubject>
   <digiKam:TagsList><rdf:Seq>{}</rdf:Seq></digiKam:TagsList>
  </rdf:Description>
 </rdf:RDF>
</x:xmpmeta>
<?xpacket end="w"?>
"""


def write_xmp(snapshot: Snapshot, out: Path, report: ExportReport, advance: Advance) -> None:
    require_names(snapshot, "xmp", or_labels=True)
    tree = Tree(out, RECORD)
    with tree.writing(alone=False):
        for images in read_images(snapshot):
            for image in images:
                data = format_sidecar(choose_keywords(image))
                for photo in image.photos:
                    reasons: list[str | None] = (
                        [tree.write(name, data) for name in name_sidecars(photo.name)]
                        if image.names.any()
                        else [UNCLASSIFIED]
                    )
                    report.written += reasons.count(None)
                    report.problems += [photo.skip(reason) for reason in reasons if reason][:1]
            advance(len(images))


def name_sidecars(photo: str) -> list[str]:
    """Name a photo's sidecars: digiKam adds to its name, and Lightroom replaces a camera RAW's suffix."""
    stem, suffix = split_suffix(photo)
    return [f"{photo}.xmp", *([f"{stem}.xmp"] if suffix in RAW_SUFFIXES - {"dng"} else [])]


def choose_keywords(image: ExportedImage) -> list[str]:
    """Every label, and the concepts that cover enough of the image; the largest first."""
    shares: dict[str, float] = defaultdict(float)
    for name, area in zip(image.names, image.regions["area"].tolist(), strict=True):
        shares[name] += area
    chosen = [name for name in shares if shares[name] >= MIN_SHARE or name in image.regions["label"]]
    return sorted(set(chosen) - {"", UNKNOWN}, key=lambda name: (-shares[name], name))


def format_sidecar(keywords: Sequence[str]) -> bytes:
    def list_items(texts: Iterable[str]) -> str:
        return "".join(f"<rdf:li>{escape(text)}</rdf:li>" for text in texts)

    # XML has no way to write most control characters, and the separators would start a deeper level.
    plain = [re.sub("[\ufffe\uffff]", "\ufffd", shown(keyword)) for keyword in keywords]
    leaves = [re.sub("[|/]", "-", keyword) for keyword in plain]
    nested = (list_items(PARENT + separator + leaf for leaf in leaves) for separator in "|/")
    return _SIDECAR.format(list_items(plain), *nested).encode()
