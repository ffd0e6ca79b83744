"""How much quantising its wavelet details distorts a texture, against the quantiser's δ."""

from __future__ import annotations

import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pywt

from texstore.descriptors.quantisers import Quantiser
from texstore.pipeline.outputs import MARK

# The paper gives no depth. Four is its signatures', but deeper details can pass the saturation level.
DEPTHS = (1, 4)
DELTAS = tuple(float(f"{delta:.2g}") for delta in np.logspace(-5, 1, 19))
PUBLISHED_UNIFORM = {32: 41.71, 16: 35.82, 8: 29.82, 4: 23.46}  # dB, by the quantiser's levels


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
