"""Table 1 and Figure 2 of Busch et al.: logarithmic quantisation of wavelet coefficients."""

import io
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pywt
from PIL import Image

from texstore import api
from texstore.backends import Location, absolute
from texstore.concepts.knn import SIGNATURES
from texstore.descriptors.bands import Quantiser
from texstore.errors import InputError
from texstore.exports.target import MARK, check_output, write_output
from texstore.models import load_model
from texstore.papers import find_data, working_in
from texstore.photos.decode import decode
from texstore.photos.names import split_suffix
from texstore.pipeline.runner import running
from texstore.sources import Found, read_file, scan
from texstore.store.snapshot import Snapshot

# The paper gives no depth. Four is its signatures', but deeper details can pass the saturation level.
DEPTHS = (1, 4)
DELTAS = tuple(float(f"{delta:.2g}") for delta in np.logspace(-5, 1, 19))
PUBLISHED_UNIFORM = {32: 41.71, 16: 35.82, 8: 29.82, 4: 23.46}  # dB, by the quantiser's levels

TILE, TILES = 64, 10  # a tile's side, and the tiles along a plate's
NEIGHBOURS = (1, 3, 5, 7, 9)
PUBLISHED = {"energy": 6.7, "uniform": 2.7, "wlc1": 1.4, "wlc2": 2.0, "wlc3": 1.8}  # error in %


@dataclass
class Curve:
    depth: int  # of the transform
    levels: int  # of the quantiser
    psnr: list[float]  # the plates' mean in dB, at each of `DELTAS`
    uniform: float
    published_uniform: float


def measure_psnr(plate: np.ndarray, depth: int, quantisers: Sequence[Quantiser]) -> np.ndarray:
    """The PSNR of the inverse transform, after quantising the details' magnitudes and restoring signs."""
    _, *details = pywt.wavedec2(plate.astype(np.float64), "haar", level=depth)
    values = np.concatenate([band.ravel() for bands in details for band in bands])
    magnitudes, counts = np.unique(np.abs(values).round(6), return_counts=True)
    # The transform is orthonormal, so the coefficients' squared error is that of the pixels.
    errors = [counts @ (one.magnitude(one.level(magnitudes)) - magnitudes) ** 2 for one in quantisers]
    return 10 * np.log10(255**2 * plate.size / np.maximum(errors, 1e-6))


def measure_curves(plates: Sequence[np.ndarray]) -> list[Curve]:
    deltas, curves = (*DELTAS, None), []
    quantisers = [Quantiser(False, delta, steps=levels) for levels in PUBLISHED_UNIFORM for delta in deltas]
    for depth in DEPTHS:
        means = np.mean([measure_psnr(plate, depth, quantisers) for plate in plates], axis=0)
        rows = means.round(2).reshape(-1, len(deltas)).tolist()
        for (levels, published), row in zip(PUBLISHED_UNIFORM.items(), rows, strict=True):
            curves.append(Curve(depth, levels, row[:-1], row[-1], published))
    return curves


def draw_curves(curves: Sequence[Curve], suffix: str) -> bytes:
    """The figure as a file's bytes: SVG or PDF for those suffixes, and else PNG."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 4), dpi=100, layout="constrained")
    for depth, axes in zip(DEPTHS, figure.subplots(1, len(DEPTHS), sharey=True), strict=True):
        for curve in (curve for curve in curves if curve.depth == depth):
            (line,) = axes.semilogx(DELTAS, curve.psnr, label=f"{curve.levels} levels")
            axes.axhline(curve.uniform, color=line.get_color(), linestyle=":", linewidth=1)
            axes.plot(2 * DELTAS[-1], curve.published_uniform, "<", color=line.get_color())
        axes.plot([], [], ":", color="grey", label="uniform")
        axes.plot([], [], "<", color="grey", label="uniform, published")
        axes.set(xlabel="δ", title=f"Haar transform of depth {depth}")
        axes.grid(alpha=0.25)
    figure.axes[0].set_ylabel("PSNR (dB)")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper", frameon=False)
    file = io.BytesIO()
    kind = {".svg": "svg", ".pdf": "pdf"}.get(suffix.lower(), "png")
    figure.savefig(file, format=kind, metadata={"Software" if kind == "png" else "Creator": MARK})
    return file.getvalue()


@dataclass
class BuschRow:
    features: str
    error: float  # in %, at the best k
    k: int
    published_error: float


@dataclass
class BuschReport:
    plates: int
    tiles: int
    rows: list[BuschRow]
    deltas: list[float]
    curves: list[Curve]
    figure: str | None

    def summary(self) -> list[str]:
        return [
            f"Busch et al., Table 1. "
            f"Leave-one-out error in % on {self.tiles:,} tiles of {self.plates} plates.",
            f"{'Features':10}{'error':>8}{'best k':>8}{'paper':>8}",
            *(f"{row.features:10}{row.error:8.2f}{row.k:8}{row.published_error:8.1f}" for row in self.rows),
            "",
            "Figure 2. Mean PSNR in dB. The paper gives no depth, and a peak for 32 levels near δ = 0.001.",
            f"{'Depth':7}{'levels':>6}{'uniform':>8}{'paper':>8}{'δ=0.001':>9}{'best':>8}{'at δ':>9}",
            *(
                f"{curve.depth:<7}{curve.levels:6}{curve.uniform:8.2f}{curve.published_uniform:8.2f}"
                f"{curve.psnr[self.deltas.index(0.001)]:9.2f}{max(curve.psnr):8.2f}"
                f"{self.deltas[np.argmax(curve.psnr)]:9.2g}"
                for curve in self.curves
            ),
            *([f"Wrote {self.figure}."] if self.figure else []),
        ]


def rebuild_busch(
    data: Location,
    *,
    figure: Location | None = None,
    work: Location | None = None,
    workers: int | None = None,
) -> BuschReport:
    """Ingest the plates' tiles, so that each is transformed alone, and train a k-NN on each signature."""
    if figure is not None:
        check_output(figure)
    plates = _read_plates(find_data(data, "brodatz", "[Dd][0-9]*.*", "Brodatz plates, named such as D1.gif"))
    rows = []
    with working_in(work) as folder, running(workers):
        store = folder / "brodatz.zarr"
        for name, plate in plates.items():
            _cut_tiles(plate, folder / "tiles" / name)
        api.ingest(folder / "tiles", store, folders=True, segmenter="whole", sets=list(SIGNATURES.values()))
        for features, published in PUBLISHED.items():
            trained = api.train(store, on="regions", method="knn", features=features, hold_out=0)
            knn: Any = load_model(Snapshot.open(store)).classifier
            error, k = min((knn.leave_one_out(k), k) for k in NEIGHBOURS)
            rows.append(BuschRow(features, round(100 * error, 3), k, published))
    curves = measure_curves(list(plates.values()))
    if figure is not None:
        write_output(figure, draw_curves(curves, Path(figure).suffix))
    return BuschReport(
        len(plates), trained.photos, rows, list(DELTAS), curves, None if figure is None else os.fspath(figure)
    )


def _read_plates(folder: Path) -> dict[str, np.ndarray]:
    """Each plate's top left corner, in grey and in whole tiles."""
    plates, root = {}, absolute(folder)
    for found in scan(root):
        if isinstance(found, Found) and "/" not in found.path:
            pixels = decode(read_file(root, found.path), found.path, size=4096).pixels
            height, width = (min(side // TILE, TILES) * TILE for side in pixels.shape[:2])
            if height * width < 2 * TILE**2:
                raise InputError(folder / found.path, f"a plate must hold two tiles of {TILE}×{TILE} pixels.")
            plates[split_suffix(found.path)[0]] = np.asarray(
                Image.fromarray(pixels[:height, :width]).convert("L")
            )
    if len(plates) < 2:
        raise InputError(
            folder, f"the experiment needs two plates or more, and this folder has {len(plates)}."
        )
    return plates


def _cut_tiles(plate: np.ndarray, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for row, column in np.ndindex(plate.shape[0] // TILE, plate.shape[1] // TILE):
        file, path = io.BytesIO(), folder / f"{row}-{column}.png"
        tile = plate[row * TILE : (row + 1) * TILE, column * TILE : (column + 1) * TILE]
        Image.fromarray(tile).save(file, "PNG", compress_level=1)
        if not path.exists() or path.read_bytes() != file.getvalue():  # or a second run would read it again
            path.write_bytes(file.getvalue())
