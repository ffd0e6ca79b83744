"""The methods that a model can be trained by, and the feature set that each one's options ask for."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from texstore.concepts.gaussian import AFFILIATIONS, REPRESENTATIVES, GaussianSettings
from texstore.concepts.knn import SIGNATURES, KnnSettings
from texstore.concepts.lda import LdaSettings
from texstore.concepts.model import METHODS
from texstore.concepts.network import NetworkSettings
from texstore.descriptors.sets import CHANNELS, DEFAULT_GRID, GRIDS
from texstore.errors import UsageError
from texstore.options import as_list

_OWNERS = {
    **dict.fromkeys(("space", "grid", "levels", "representative", "affiliation"), "gaussian"),
    "k": "knn",
    "extend": "network",
}


Settings = NetworkSettings | GaussianSettings | LdaSettings | KnnSettings


def name_method(method: str | None) -> str:
    return _choose("method", method, METHODS, "network")


def choose_settings(method: str | None = None, **options: Any) -> Settings:
    """Check a method's options, which `texstore.train` describes. An option of another method is an error."""
    method = name_method(method)
    given = {name: value for name, value in options.items() if value is not None and value is not False}
    for name in given:
        if (owner := _OWNERS.get(name, method)) != method:
            raise UsageError(f"--{name} is an option of --method {owner}, not of {method}.")
    names = [name.strip() for name in as_list(given.get("features", ()))]
    features = tuple(dict.fromkeys(SIGNATURES.get(name.lower(), name) for name in names))
    if method == "gaussian":
        representative = _choose("representative", given.get("representative"), REPRESENTATIVES, "mean")
        affiliation = _choose("affiliation", given.get("affiliation"), AFFILIATIONS, "sum")
        wsd = [given.get(name) for name in ("space", "grid", "levels")]
        if features and (any(wsd) or representative == "max-square"):
            raise UsageError("--space, --grid, --levels and max-square choose a set. Leave out --features.")
        features = features or (_name_wsd_set(representative, *wsd),)
        return GaussianSettings(features, representative, affiliation)
    if method == "knn":
        if (k := given.get("k", 1)) < 1:
            raise UsageError(f"k is {k}; it must be at least 1.")
        return KnnSettings(features or (SIGNATURES["wlc1"],), k)
    # With no features, `plan_training` takes the best that the store has.
    return (LdaSettings if method == "lda" else NetworkSettings)(features)


def _name_wsd_set(representative: str, space: str | None, grid: int | None, levels: int | None) -> str:
    colours = _choose("space", space and space.lower().replace("gray", "grey"), CHANNELS, "ycbcr")
    if representative == "max-square":
        if grid is not None or levels not in (None, 3):
            raise UsageError(
                "max-square has no grid, and always three levels. Leave out --grid and --levels."
            )
        return f"max-square-{colours}"
    side = _choose("grid", grid, GRIDS, DEFAULT_GRID)
    most = side.bit_length() - 1
    levels = _choose("levels", levels, range(1, most + 1), 3 if space is None and grid is None else most)
    if (colours, side, levels) == ("ycbcr", DEFAULT_GRID, 3):
        return "wsd"  # every store has it
    return f"wsd-{colours}-{side}" + ("" if levels == most else f"-l{levels}")


def _choose(option: str, value: Any, choices: Iterable[Any], default: Any) -> Any:
    chosen = value.strip().lower() if isinstance(value, str) else default if value is None else value
    if chosen not in choices:
        raise UsageError(f"{option} is {value!r}. Choose from: {', '.join(map(str, choices))}.")
    return chosen
