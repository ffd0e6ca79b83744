"""Table III of Greve et al.: regions named by the wavelet standard deviation descriptor."""

from dataclasses import dataclass
from itertools import product
from typing import Any

from texstore import api
from texstore.backends import Location
from texstore.concepts.gaussian import AFFILIATIONS
from texstore.concepts.methods import MethodChoice
from texstore.papers import find_data, working_in
from texstore.pipeline.runner import running

Rates = tuple[float, float, float]  # in %, for the best one, two and three concepts

GRIDS = (("ycbcr", 8), ("ycbcr", 32), ("rgb", 32), ("grey", 32))
SELECTORS = ("max-affiliation", "mean", "largest-difference", "vote", "rank", "first")
# The published task rates, by sum and by product.
PUBLISHED: dict[tuple[str, int | None, str], tuple[Rates, Rates]] = {
    ("grey", None, "max-square"): ((32.20, 44.46, 55.20), (23.41, 31.76, 41.39)),
    ("ycbcr", 8, "max-affiliation"): ((19.06, 31.38, 35.94), (14.64, 28.26, 34.28)),
    ("ycbcr", 8, "mean"): ((36.45, 53.77, 61.88), (32.25, 51.88, 59.57)),
    ("ycbcr", 8, "largest-difference"): ((4.78, 15.22, 21.96), (5.36, 16.32, 22.75)),
    ("ycbcr", 32, "max-affiliation"): ((34.20, 49.86, 51.01), (5.22, 11.96, 21.81)),
    ("ycbcr", 32, "mean"): ((32.61, 53.04, 65.36), (4.49, 14.06, 21.30)),
    ("ycbcr", 32, "largest-difference"): ((20.14, 35.72, 49.06), (5.22, 12.03, 21.81)),
    ("rgb", 32, "max-affiliation"): ((31.52, 44.57, 59.64), (7.39, 13.04, 22.97)),
    ("rgb", 32, "mean"): ((35.87, 51.52, 64.57), (6.74, 13.84, 22.32)),
    ("rgb", 32, "largest-difference"): ((25.22, 38.70, 50.14), (7.54, 12.90, 22.97)),
    ("grey", 32, "max-affiliation"): ((30.58, 44.13, 58.62), (6.52, 13.26, 22.54)),
    ("grey", 32, "mean"): ((33.70, 50.58, 63.91), (5.58, 13.12, 21.88)),
    ("grey", 32, "largest-difference"): ((21.81, 35.65, 47.25), (6.38, 13.19, 22.39)),
}
# The published feature rates. In the other rows every region had a representative.
PUBLISHED_FEATURE: dict[tuple[str, int | None, str], tuple[Rates, Rates]] = {
    ("ycbcr", 32, "max-affiliation"): ((40.16, 58.54, 59.89), (6.13, 14.04, 25.61)),
    ("ycbcr", 32, "mean"): ((38.29, 62.28, 76.74), (5.27, 16.51, 25.01)),
    ("ycbcr", 32, "largest-difference"): ((23.65, 41.94, 57.60), (6.13, 14.12, 25.61)),
    ("rgb", 32, "max-affiliation"): ((37.01, 52.33, 70.03), (8.68, 15.31, 26.97)),
    ("rgb", 32, "mean"): ((42.12, 60.49, 75.81), (7.91, 16.25, 26.21)),
    ("rgb", 32, "largest-difference"): ((29.61, 45.44, 58.87), (8.85, 15.15, 26.97)),
    ("grey", 32, "max-affiliation"): ((35.91, 51.81, 68.83), (7.66, 15.57, 26.47)),
    ("grey", 32, "mean"): ((39.57, 59.39, 75.04), (6.55, 15.40, 25.69)),
    ("grey", 32, "largest-difference"): ((25.61, 41.86, 55.48), (7.49, 15.49, 26.29)),
}


@dataclass
class GreveRow:
    """Rates are in %. The published ones are None for what the paper did not test."""

    space: str
    grid: int | None
    representative: str
    affiliation: str
    represented: int
    feature_rate: list[float]
    task_rate: list[float]
    published_feature_rate: Rates | None
    published_task_rate: Rates | None

    def __str__(self) -> str:
        def cells(rates: Any) -> str:
            return "".join(f"{rate:6.1f}" for rate in rates) if rates else " " * 18

        rates = self.feature_rate, self.published_feature_rate, self.task_rate, self.published_task_rate
        setting = f"{self.space} {self.grid or ''}"
        return (
            f"{setting:9}{self.representative:19}{self.affiliation:7}{'  '.join(map(cells, rates))}".rstrip()
        )


@dataclass
class GreveReport:
    trained_on: int
    photos: int
    regions: int
    rows: list[GreveRow]

    def summary(self) -> list[str]:
        heads = ("feature rate", "the paper's", "task rate", "the paper's")
        held = {f"{row.space} {row.grid or row.representative}": row.represented for row in self.rows}
        return [
            f"Greve et al., Table III. Trained on {self.trained_on:,} photos; "
            f"scored on {self.regions:,} regions of {self.photos:,} others.",
            "Rates in % for the best 1, 2 and 3 concepts. The paper's are of its own photos.",
            "",
            " " * 35 + "  ".join(head.rjust(18) for head in heads),
            *map(str, self.rows),
            "",
            "Regions with a representative: "
            + ", ".join(f"{name} {count / self.regions:.0%}" for name, count in held.items())
            + ".",
        ]


def rebuild_greve(data: Location, *, work: Location | None = None, workers: int | None = None) -> GreveReport:
    """Ingest `train` and `val`, then train and evaluate once for each row."""
    expected = "classes.txt, and train and val with their images and masks"
    scenes = find_data(data, "scenes", "train/masks", expected)
    cases = [
        ("grey", None, "max-square"),
        *((*grid, selector) for grid, selector in product(GRIDS, SELECTORS)),
    ]
    plans: list[dict[str, Any]] = [
        {"space": space, "grid": grid, "representative": selector, "affiliation": affiliation}
        for (space, grid, selector), affiliation in product(cases, AFFILIATIONS)
    ]
    sets = list(dict.fromkeys(MethodChoice("gaussian", **plan).for_regions().features[0] for plan in plans))
    rows = []
    with working_in(work) as folder, running(workers) as runner:
        for split in ("train", "val"):
            api.ingest(
                scenes / split / "images",
                folder / f"{split}.zarr",
                masks=scenes / split / "masks",
                classes=scenes / "classes.txt",
                catalog="holiday",
                sets=sets,
            )
        model = folder / "greve.npz"
        for plan, (case, affiliation) in zip(plans, product(cases, AFFILIATIONS), strict=True):
            with running(progress=lambda what, done, total: None):  # only the table's progress shows
                trained = api.train(folder / "train.zarr", method="gaussian", hold_out=0, out=model, **plan)
                scored = api.evaluate(folder / "val.zarr", model=model)
            ours = (
                [round(100 * (rate or 0), 2) for rate in rates]
                for rates in (scored.feature_rate, scored.task_rate)
            )
            theirs = (
                table[case][AFFILIATIONS.index(affiliation)] if case in table else None
                for table in (PUBLISHED | PUBLISHED_FEATURE, PUBLISHED)
            )
            rows.append(GreveRow(*case, affiliation, scored.represented, *ours, *theirs))  # type: ignore[arg-type]
            runner.progress("Table III", len(rows), len(plans))
    return GreveReport(trained.photos, scored.photos, scored.regions, rows)
