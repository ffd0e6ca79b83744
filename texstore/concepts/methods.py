"""The methods that a model can be trained by, and the feature set that each one's options ask for."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from texstore.concepts.gaussian import AFFILIATIONS, REPRESENTATIVES, GaussianSettings
from texstore.concepts.knn import SIGNATURES, KnnSettings
from texstore.concepts.lda import LdaSettings
from texstore.concepts.model import METHODS
from texstore.concepts.network import NetworkSettings
from texstore.descriptors.sets import CHANNELS, DEFAULT_GRID, GRIDS
from texstore.errors import UsageError

DEFAULT_FEATURES = ("scene",)
_OWNERS = {
    **dict.fromkeys(("space", "grid", "levels", "representative", "affiliation"), "gaussian"),
    "k": "knn",
    "extend": "network",
}


Settings = NetworkSettings | GaussianSettings | LdaSettings | KnnSettings


@dataclass(frozen=True, kw_only=True)
class MethodOptions:
    """A method and its options. An option of another method is an error."""

    method: str | None = None  # network, unless it is gaussian, lda or knn
    extend: bool | None = None  # network: add to the starter's concepts; left out, the labels decide
    space: str | None = None  # gaussian: grey, rgb or ycbcr (the default)
    grid: int | None = None  # gaussian: the side of a patch; 32 by default
    levels: int | None = None  # gaussian: all of them, or 3 if neither space nor grid is given
    representative: str | None = None  # gaussian: mean by default
    affiliation: str | None = None  # gaussian: sum (the default) or product
    features: str | Sequence[str] | None = None  # any feature sets; by default, the method's own
    k: int | None = None  # knn: 1 by default

    def __post_init__(self) -> None:
        self.choose_settings()

    @property
    def method_name(self) -> str:
        return _choose("method", self.method, METHODS, "network")

    def choose_settings(self) -> Settings:
        method = self.method_name
        for name, owner in _OWNERS.items():
            value = getattr(self, name)
            if owner != method and value is not None and value is not False:
                raise UsageError(f"--{name} is an option of --method {owner}, not of {method}.")
        names = [self.features] if isinstance(self.features, str) else self.features or ()
        features = tuple(dict.fromkeys(SIGNATURES.get(name.strip().lower(), name.strip()) for name in names))
        if method == "gaussian":
            representative = _choose("representative", self.representative, REPRESENTATIVES, "mean")
            affiliation = _choose("affiliation", self.affiliation, AFFILIATIONS, "sum")
            if features and (self.space or self.grid or self.levels or representative == "max-square"):
                raise UsageError(
                    "--space, --grid, --levels and max-square choose a set. Leave out --features."
                )
            return GaussianSettings(
                features or (self._name_wsd_set(representative),), representative, affiliation
            )
        if method == "knn":
            if self.k is not None and self.k < 1:
                raise UsageError(f"k is {self.k}; it must be at least 1.")
            return KnnSettings(features or (SIGNATURES["wlc1"],), self.k or 1)
        return (LdaSettings if method == "lda" else NetworkSettings)(features or DEFAULT_FEATURES)

    def _name_wsd_set(self, representative: str) -> str:
        space = _choose("space", self.space and self.space.lower().replace("gray", "grey"), CHANNELS, "ycbcr")
        if representative == "max-square":
            if self.grid is not None or self.levels not in (None, 3):
                raise UsageError(
                    "max-square has no grid, and always three levels. Leave out --grid and --levels."
                )
            return f"max-square-{space}"
        grid = _choose("grid", self.grid, GRIDS, DEFAULT_GRID)
        most = grid.bit_length() - 1
        usual = 3 if self.space is None and self.grid is None else most
        levels = _choose("levels", self.levels, range(1, most + 1), usual)
        if (space, grid, levels) == ("ycbcr", DEFAULT_GRID, 3):
            return "wsd"  # every store has it
        return f"wsd-{space}-{grid}" + ("" if levels == most else f"-l{levels}")


def _choose(option: str, value: Any, choices: Iterable[Any], default: Any) -> Any:
    chosen = value.strip().lower() if isinstance(value, str) else default if value is None else value
    if chosen not in choices:
        raise UsageError(f"{option} is {value!r}. Choose from: {', '.join(map(str, choices))}.")
    return chosen
