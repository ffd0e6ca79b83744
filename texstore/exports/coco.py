"""Export regions as COCO annotations, with run-length masks at the original's size."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from pycocotools import mask as coco_masks

from texstore.exports.images import UNCLASSIFIED, Image, read_images, require_names
from texstore.exports.report import Advance, ExportReport
from texstore.exports.target import replacing, starts_with
from texstore.regions.runs import expand_runs, find_runs, sample_positions
from texstore.store.labels import UNKNOWN
from texstore.store.predictions import predicted_concepts
from texstore.store.snapshot import Snapshot

_OPENING = '{"info": {"description": "texstore export", '


def write_coco(snapshot: Snapshot, out: Path, report: ExportReport, advance: Advance) -> None:
    require_names(snapshot, "coco", or_labels=True)
    # CVAT takes category 0 for no label.
    categories = {name: number for number, name in enumerate([UNKNOWN, *predicted_concepts(snapshot)], 1)}

    def list_images() -> Iterator[dict[str, Any]]:
        for images in read_images(snapshot):
            for image in images:
                photo = image.photos[0]
                if image.names.any():
                    size = {"width": image.width, "height": image.height}
                    yield {"id": image.id, "file_name": photo.name, "root": photo.root, **size}
                else:
                    report.problems.append(photo.skip(UNCLASSIFIED))

    def list_annotations() -> Iterator[dict[str, Any]]:
        for images in read_images(snapshot):
            for image, numbers in zip(
                images, snapshot.region_maps([one.layout for one in images]), strict=True
            ):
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
        _write_list(
            file,
            "categories",
            ({"id": n, "name": name, "supercategory": ""} for name, n in categories.items()),
        )
        file.write("}\n")


def _write_list(file: TextIO, name: str, entries: Iterable[dict[str, Any]]) -> None:
    file.write(f',\n"{name}": [')
    for index, entry in enumerate(entries):
        file.write((",\n" if index else "\n") + json.dumps(entry))
    file.write("]")


def _annotate(image: Image, numbers: np.ndarray, categories: dict[str, int]) -> Iterator[dict[str, Any]]:
    regions, size = image.regions, [image.height, image.width]
    for at, (name, counts) in enumerate(zip(image.names, count_runs(numbers, *size), strict=True)):
        if name:
            mask = coco_masks.frPyObjects({"size": size, "counts": counts}, *size)
            region, labelled = int(regions["region"][at]), bool(regions["label"][at])
            yield {
                "id": region + 1,  # COCOeval takes 0 for "no match"
                "region": region,
                "image_id": image.id,
                "category_id": categories.setdefault(name, len(categories) + 1),
                "source": "label" if labelled else "prediction",
                "score": 1.0 if labelled else round(float(regions["confidence"][at]), 4),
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
