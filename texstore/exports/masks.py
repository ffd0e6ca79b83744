"""Export each photo's predicted concepts as a PNG of its own size."""

from __future__ import annotations

import io
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import PIL.Image

from texstore.errors import UsageError
from texstore.exports.images import UNCLASSIFIED, Image, read_images, require_names
from texstore.exports.report import Advance, ExportReport
from texstore.exports.target import Tree, refuse
from texstore.photos.names import shown
from texstore.regions.runs import decode_map, resize_map
from texstore.store.files import path_under
from texstore.store.labels import UNKNOWN
from texstore.store.predictions import predicted_concepts
from texstore.store.snapshot import Snapshot

RECORD = ".texstore-export"  # scans pass over a folder that has one, so masks are never taken for photos
CLASSES = "classes.txt"
THREADS = 4  # each holds one mask of full size


def write_masks(snapshot: Snapshot, out: Path, report: ExportReport, advance: Advance) -> None:
    require_names(snapshot, "masks", or_labels=False)
    tree = _open_tree(snapshot, out)
    classes = [UNKNOWN, *predicted_concepts(snapshot)]
    numbers = {name: number for number, name in enumerate(classes)}

    def draw(image: Image, coded: str) -> bytes | None:
        if not image.regions["concept"].all():
            return None
        values = [0, *(numbers[name] for name in image.regions["concept"])]
        small = np.array(values, np.uint8 if len(classes) <= 256 else np.uint16)[decode_map(coded)]
        return encode_mask(resize_map(small, (image.height, image.width)))

    with tree.writing(alone=True), ThreadPoolExecutor(THREADS) as pool:
        tree.write(CLASSES, "".join(f"{shown(name)}\n" for name in classes).encode())
        for images in read_images(snapshot):
            maps = snapshot.read("maps", "regions", [image.layout for image in images])
            for image, data in zip(images, pool.map(draw, images, maps), strict=True):
                for photo in image.photos:
                    if reason := (UNCLASSIFIED if data is None else tree.write(f"{photo.name}.png", data)):
                        report.problems.append(photo.skip(reason))
                    else:
                        report.written += 1
                advance(1)


def encode_mask(values: np.ndarray) -> bytes:
    packed = io.BytesIO()
    PIL.Image.fromarray(values).save(packed, "PNG", compress_type=zlib.Z_RLE)
    return packed.getvalue()


def _open_tree(snapshot: Snapshot, out: Path) -> Tree:
    for root in snapshot.manifest.roots:
        if path_under(str(out), root["location"]) is not None:
            raise UsageError(f"{out}: it holds the photos of the root {root['name']}. Give another --out.")
    tree = Tree(out, RECORD)
    for path in tree.list_files():
        # An edited mask would be misread with another export's classes.txt.
        matters = not tree.has_record or path.name == CLASSES or path.suffix == ".png"
        if matters and not path.name.startswith(".") and not tree.is_own(path):
            raise refuse(path, "as a masks export of texstore wrote it")
    return tree
