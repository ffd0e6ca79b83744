"""Draw the speed figures of a page's tables: ``python -m benchmarks.plot docs/performance.md OUT.png``."""

import re
import sys
from pathlib import Path

from matplotlib.figure import Figure

UNITS = {"ms": 1e-3, "s": 1.0}
# The row's first words, and what its two times are of.
PANELS = {
    "WSD, 32-pixel": ("WSD of an 800×600 plane", "PyWavelets, batched"),
    "WLC₁, 32-pixel": ("WLC₁ of an 800×600 plane", "NumPy and scikit-image"),
    "Ingest of 700": ("700 camera JPEGs, two cores", "only decoding them"),
}


def draw(page: str, out: str) -> None:
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    for axes, (start, (title, peer)) in zip(figure.subplots(len(PANELS)), PANELS.items(), strict=True):
        row = next(line for line in page.splitlines() if line.startswith(f"| {start}"))
        times = re.search(r"\(([\d.]+) (m?s) against ([\d.]+) (m?s)\)", row).groups()
        seconds = [float(value) * UNITS[unit] for value, unit in (times[:2], times[2:])]
        bars = axes.barh(["texstore", peer], seconds, color=["#1f5bb5", "#b8b8b8"])
        axes.bar_label(bars, [" ".join(times[:2]), " ".join(times[2:])], padding=4)
        axes.set(xticks=[], xlim=(0, 1.12 * max(seconds)))
        axes.set_title(title, loc="left", fontsize=10, fontweight="bold")
        axes.invert_yaxis()
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    figure.savefig(out, dpi=110)


if __name__ == "__main__":
    draw(Path(sys.argv[1]).read_text("utf-8"), sys.argv[2])
