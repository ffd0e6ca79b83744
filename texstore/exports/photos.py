"""Export photo by photo: the named regions of each, as COCO annotations or as masks."""

import io
import json
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np
import PIL.Image
from pycocotools import mask as coco_masks

from texstore.concepts.texture_map import TextureMap
from texstore.descriptors.picture import find_runs, sample_positions
from texstore.errors import NotReadyError, PassingError, UsageError
from texstore.exports.target import Advance, ExportReport, Tree, refuse, replacing, starts_with
from texstore.originals import read_geotags
from texstore.photos.names import shown
from texstore.regions.maps import decode_map, expand_runs
from texstore.reports import Problem
from texstore.sources import path_under
from texstore.store.fields import IMAGE_FIELDS, REGION_FIELDS, predicted_concepts, predicted_grid, read_fields
from texstore.store.files import showing_files
from texstore.store.labels import UNKNOWN, active_labels
from texstore.store.schema import predictions_table
from texstore.store.snapshot import Snapshot
from texstore.texture_maps import read_current_maps

BATCH = 256
UNCLASSIFIED = "it has not been classified yet. Run `texstore classify`."

_OPENING = '{"info": {"description": "texstore export", '

RECORD = ".texstore-export"  # scans pass over a folder that has one, so masks are never taken for photos
CLASSES = "classes.txt"
THREADS = 4  # each holds one PNG mask, or one row of a TIFF's tiles
LARGEST_PNG = 4096**2  # pixels; in a store of full size, a larger mask is a tiled TIFF
TILE = 512


class ExportedPhoto(NamedTuple):
    root: str
    path: str
    name: str  # its path in an export: under the root's name if there are several roots

    def skip(self, reason: str) -> Problem:
        return Problem(self.root, self.path, "skipped", reason)


class ExportedImage(NamedTuple):
    id: int
    layout: int
    width: int
    height: int
    photos: list[ExportedPhoto]  # identical copies, the oldest first
    # Its regions' fields, their ids as "region", and as "name" each one's label, or else its concept.
    regions: dict[str, list[Any]]


def require_names(snapshot: Snapshot, format: str, *, or_labels: bool) -> None:
    predicted = snapshot.rows(predictions_table(snapshot.manifest.predicted_by or ""))
    if not predicted and not (or_labels and len(active_labels(snapshot))):
        raise NotReadyError(
            f"The {format} format holds predicted concepts, and version {snapshot.version} of the store has "
            "none. Run `texstore classify` first."
        )


def read_images(snapshot: Snapshot) -> Iterator[list[ExportedImage]]:
    files = showing_files(snapshot)
    several = len(np.unique(snapshot.column("files", "root")[files])) > 1
    layouts = snapshot.image_states(snapshot.column("files", "image")[files])[0]
    order = np.argsort(layouts, kind="stable")
    files, layouts = files[order], layouts[order]
    for start in range(0, len(snapshot.live_layouts), BATCH):
        batch = snapshot.live_layouts[start : start + BATCH]
        photos = defaultdict(list)
        own = files[slice(*np.searchsorted(layouts, [batch[0], batch[-1] + 1]))]
        for row in snapshot.records("files", own, ("root", "path", "image")):
            root, path = snapshot.manifest.roots[row["root"]]["name"], row["path"]
            photos[row["image"]].append(ExportedPhoto(root, path, f"{root}/{path}" if several else path))
        images, ids = snapshot.read("layouts", "image", batch), snapshot.row_ids(batch)
        sizes = read_fields(snapshot, IMAGE_FIELDS, images, ("width", "height", "regions"))
        fields = read_fields(snapshot, REGION_FIELDS, ids, ("area", "label", "concept", "confidence"))
        fields |= {"region": ids, "name": np.where(fields["label"] != "", fields["label"], fields["concept"])}
        columns = {name: values.tolist() for name, values in fields.items()}
        edges = np.cumsum(np.r_[0, sizes["regions"]]).tolist()
        rows = np.column_stack([images, batch, sizes["width"], sizes["height"]]).tolist()
        yield [
            ExportedImage(
                image,
                layout,
                width,
                height,
                photos[image],
                {name: values[first:stop] for name, values in columns.items()},
            )
            for (image, layout, width, height), (first, stop) in zip(rows, pairwise(edges), strict=True)
        ]


def write_coco(snapshot: Snapshot, out: Path, report: ExportReport, advance: Advance) -> None:
    require_names(snapshot, "coco", or_labels=True)
    # CVAT takes category 0 for no label.
    categories = {name: number for number, name in enumerate([UNKNOWN, *predicted_concepts(snapshot)], 1)}

    def list_images() -> Iterator[dict[str, Any]]:
        for images in read_images(snapshot):
            for image in images:
                photo = image.photos[0]
                if any(image.regions["name"]):
                    size = {"width": image.width, "height": image.height}
                    yield {"id": image.id, "file_name": photo.name, "root": photo.root, **size}
                else:
                    report.problems.append(photo.skip(UNCLASSIFIED))

    def list_annotations() -> Iterator[dict[str, Any]]:
        for images in read_images(snapshot):
            maps = snapshot.region_maps([image.layout for image in images])
            for image, numbers in zip(images, maps, strict=True):
                for annotation in _annotate(image, numbers, categories):
                    report.written += 1
                    yield annotation
                advance(1)

    with (
        replacing(out, "a COCO export of texstore", starts_with(_OPENING.encode())) as draft,
        draft.open("x", encoding="ascii") as file,
    ):
        file.write(f'{_OPENING}"version": "{snapshot.version}"}}, "licenses": []')
        _write_list(file, "images", list_images())
        _write_list(file, "annotations", list_annotations())
        listed = [{"id": number, "name": name, "supercategory": ""} for name, number in categories.items()]
        _write_list(file, "categories", listed)
        file.write("}\n")


def _write_list(file: TextIO, name: str, entries: Iterable[dict[str, Any]]) -> None:
    file.write(f',\n"{name}": [')
    for index, entry in enumerate(entries):
        file.write((",\n" if index else "\n") + json.dumps(entry))
    file.write("]")


def _annotate(
    image: ExportedImage, numbers: np.ndarray, categories: dict[str, int]
) -> Iterator[dict[str, Any]]:
    regions, size = image.regions, [image.height, image.width]
    for at, (name, counts) in enumerate(zip(regions["name"], count_runs(numbers, *size), strict=True)):
        if name:
            mask = coco_masks.frPyObjects({"size": size, "counts": counts}, *size)
            region, labelled = regions["region"][at], bool(regions["label"][at])
            yield {
                "id": region + 1,  # COCOeval takes 0 for "no match"
                "region": region,
                "image_id": image.id,
                "category_id": categories.setdefault(name, len(categories) + 1),
                "source": "label" if labelled else "prediction",
                "score": 1.0 if labelled else round(regions["confidence"][at], 4),
                "bbox": coco_masks.toBbox(mask).astype(int).tolist(),
                "area": int(coco_masks.area(mask)),
                "iscrowd": 0,
                "segmentation": {"size": size, "counts": mask["counts"].decode()},
            }


def count_runs(numbers: np.ndarray, height: int, width: int) -> Iterator[list[int]]:
    """Give each region's runs down the columns of the enlarged map, without ever making that map."""
    starts, lengths, values = find_runs(np.ascontiguousarray(numbers.T))
    columns, tops = np.divmod(starts, numbers.shape[0])
    first_row = np.searchsorted(sample_positions(numbers.shape[0], height), np.arange(numbers.shape[0] + 1))
    first_run = np.searchsorted(columns, np.arange(numbers.shape[1] + 1))
    sources = sample_positions(numbers.shape[1], width)
    runs = expand_runs(first_run[sources], np.diff(first_run)[sources])
    values, ends = values[runs], np.cumsum((first_row[tops + lengths] - first_row[tops])[runs])
    last = np.r_[values[1:] != values[:-1], True]  # a run may go on into the next column
    values, ends = values[last], ends[last]
    spans = np.column_stack([np.r_[0, ends[:-1]], ends])[np.argsort(values, kind="stable")]
    for own in np.split(spans, np.cumsum(np.bincount(values))[:-1])[1:]:
        counts = np.diff(own.ravel(), prepend=0, append=height * width).tolist()
        yield counts if counts[-1] else counts[:-1]


def write_masks(snapshot: Snapshot, out: Path, report: ExportReport, advance: Advance) -> None:
    require_names(snapshot, "masks", or_labels=False)
    tree = _open_tree(snapshot, out)
    classes = [UNKNOWN, *predicted_concepts(snapshot)]
    numbers = {name: number for number, name in enumerate(classes)}

    is_full = snapshot.manifest.recipe["size"] == "full"

    def encode(image: ExportedImage, coded: str, found: TextureMap | None) -> tuple[str, bytes] | str:
        """Give the suffix and the bytes of an image's mask, or the reason why it has none."""
        if not all(image.regions["concept"]) or (found is None and predicted_grid(snapshot.manifest)):
            return UNCLASSIFIED
        shape, dtype = (image.height, image.width), np.uint8 if len(classes) <= 256 else np.uint16
        if found is None:
            values = np.array([0, *(numbers[name] for name in image.regions["concept"])], dtype)
            small = values[decode_map(coded)]
            ys, xs = map(sample_positions, small.shape, shape, strict=True)

        def draw(rows: slice) -> np.ndarray:
            return found.draw(shape, rows).astype(dtype) if found else _enlarge(small, ys[rows], xs)

        try:
            tags = read_geotags(snapshot, image.id) if is_full else []
        except PassingError as error:
            return f"its TIFF is needed for any georeferencing: {error.reason}"
        if tags or (is_full and image.height * image.width > LARGEST_PNG):
            return ".tif", encode_tiled_mask(draw, shape, dtype, tags)
        PIL.Image.fromarray(draw(slice(None))).save(packed := io.BytesIO(), "PNG", compress_type=zlib.Z_RLE)
        return ".png", packed.getvalue()

    with tree.writing(alone=True), ThreadPoolExecutor(THREADS) as pool:
        tree.write(CLASSES, "".join(f"{shown(name)}\n" for name in classes).encode())
        for images in read_images(snapshot):
            layouts = np.array([image.layout for image in images])
            maps = snapshot.read("maps", "regions", layouts), read_current_maps(snapshot, layouts)
            for image, mask in zip(images, pool.map(encode, images, *maps), strict=True):
                for photo in image.photos:
                    reason = mask if isinstance(mask, str) else tree.write(photo.name + mask[0], mask[1])
                    if reason:
                        report.problems.append(photo.skip(reason))
                    else:
                        report.written += 1
                advance(1)


def encode_tiled_mask(
    draw: Callable[[slice], np.ndarray], shape: tuple[int, int], dtype: Any, tags: Sequence[Any]
) -> bytes:
    """Encode a mask as a tiled TIFF, drawing one row of tiles at a time."""
    import tifffile

    def cut_tiles() -> Iterator[np.ndarray]:
        for top in range(0, shape[0], TILE):
            band = draw(slice(top, top + TILE))
            yield from (band[:, left : left + TILE].copy() for left in range(0, shape[1], TILE))

    packed = io.BytesIO()
    options: dict[str, Any] = {"compression": "zlib", "compressionargs": {"level": 1}, "maxworkers": 1}
    options |= {"tile": (TILE, TILE), "photometric": "minisblack", "metadata": None, "extratags": tags}
    tifffile.imwrite(packed, cut_tiles(), shape=shape, dtype=dtype, **options)
    return packed.getvalue()


def _enlarge(small: np.ndarray, ys: np.ndarray, xs: np.ndarray) -> np.ndarray:
    return small[ys[0] : ys[-1] + 1].take(xs, axis=1).take(ys - ys[0], axis=0)


def _open_tree(snapshot: Snapshot, out: Path) -> Tree:
    for root in snapshot.manifest.roots:
        if path_under(str(out), root["location"]) is not None:
            raise UsageError(f"{out}: it holds the photos of the root {root['name']}. Give another --out.")
    tree = Tree(out, RECORD)
    for name in tree.list_files():
        # An edited mask would be misread with another export's classes.txt.
        file = name.rpartition("/")[2]
        matters = not tree.has_record or file == CLASSES or file.endswith((".png", ".tif"))
        if matters and not file.startswith(".") and not tree.is_own(name):
            raise refuse(out / name, "as a masks export of texstore wrote it")
    return tree
