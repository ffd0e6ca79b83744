"""An evaluation as one HTML file that needs nothing else: no script, no font and no picture from outside."""

from __future__ import annotations

import base64
import io
from importlib import resources
from typing import Any

import jinja2
import numpy as np

from texstore.concepts.catalog import Catalog, colour_of
from texstore.concepts.overlay import single_out
from texstore.concepts.scoring import Mistake, Tally, percent
from texstore.errors import TexstoreError
from texstore.photos.decode import decode, fit_size
from texstore.photos.names import shown
from texstore.pipeline.concepts.evaluation_report import EvaluateReport
from texstore.regions.runs import resize_map
from texstore.store.originals import list_copies, read_original
from texstore.store.snapshot import Snapshot

PICTURE_SIDE = 320


def render_page(snapshot: Snapshot, report: EvaluateReport, tally: Tally, catalog: Catalog | None) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {
        "percent": percent,
        "shown": shown,
        "colour": lambda name: colour_of(name, catalog),
    }
    source = (resources.files("texstore.pipeline.concepts") / "evaluation.html").read_text("utf-8")
    bins = [
        {"regions": int(count), "confidence": confidence / count, "right": right / count}
        for count, confidence, right in tally.calibration
        if count
    ]
    mistakes = [_illustrate(snapshot, mistake) for mistake in tally.worst]
    return environment.from_string(source).render(report=report, bins=bins, mistakes=mistakes)


def _illustrate(snapshot: Snapshot, mistake: Mistake) -> dict[str, Any]:
    (layout,) = snapshot.layouts_of_rows([mistake.region])
    inside = snapshot.region_map(layout) == mistake.region - snapshot.first_rows()[layout] + 1
    copies = list_copies(snapshot, mistake.image)
    try:
        pixels, found = (
            decode(*read_original(snapshot, mistake.image, copies), size=PICTURE_SIDE).pixels,
            True,
        )
    except TexstoreError:  # the region's shape is still worth seeing
        width, height = fit_size(inside.shape[1], inside.shape[0], PICTURE_SIDE)
        pixels, found = np.full((height, width, 3), 200, np.uint8), False
    picture = single_out(pixels, resize_map(inside, pixels.shape[:2]))
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=85)
    return {
        **mistake._asdict(),
        "path": copies[0].path,
        "found": found,
        "jpeg": base64.b64encode(file.getvalue()).decode(),
    }
