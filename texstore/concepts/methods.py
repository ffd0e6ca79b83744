"""The methods that a model can be trained by, and the feature set that each one's options ask for."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from texstore.concepts.gaussian import AFFILIATIONS, REPRESENTATIVES, GaussianSettings
from texstore.concepts.knn import SIGNATURES, KnnSettings
from texstore.concepts.lda import LdaSettings
from texstore.concepts.model import METHODS
from texstore.concepts.network import NetworkSettings
from texstore.concepts.patch_classifier import PATCH_METHODS, PatchSettings
from texstore.descriptors.sets import CHANNELS, DEFAULT_GRID, GRIDS
from texstore.errors import UsageError
from texstore.options import as_list

_OWNERS = {
    **dict.fromkeys(("space", "grid", "levels", "representative", "affiliation"), "gaussian"),
    "k": "knn",
    "extend": "network",
}

PATCH_GRID = 16
# The patch sets that stand for the paper's signatures, given the side of a patch.
_PATCH_SIGNATURES = {name: f"{one.removeprefix('region-')}-{{}}" for name, one in SIGNATURES.items()}
_PATCH_SIGNATURES["energy"] = "wsd-grey-{}-l3"
_SHORT_NAMES = {f"wsd-ycbcr-{DEFAULT_GRID}-l3": "wsd", f"wlc-signed-{DEFAULT_GRID}": "wlc"}  # in every store

Settings = NetworkSettings | GaussianSettings | LdaSettings | KnnSettings | PatchSettings


@dataclass(frozen=True)
class MethodChoice:
    """The options that `texstore.train` describes. They may leave regions or patches to the store."""

    method: str | None = None
    on: str | None = None
    features: str | Sequence[str] | None = None
    extend: bool | None = None
    space: str | None = None
    grid: int | None = None
    levels: int | None = None
    representative: str | None = None
    affiliation: str | None = None
    k: int | None = None

    def __post_init__(self) -> None:
        if self.level == "patches":
            self._check_for_patches()
        else:
            self.for_regions()

    @property
    def given(self) -> list[str]:
        return [name for name, value in vars(self).items() if value is not None]

    @property
    def method_name(self) -> str:
        return _choose("method", self.method, METHODS, "network")

    @property
    def level(self) -> str | None:
        """What the options ask to classify, "regions" or "patches"; None if they suit both."""
        if self.on is not None:
            return _choose("on", self.on, ("regions", "patches"), None)
        method = self.method and self.method_name
        if method == "qda":
            return "patches"
        return "regions" if method in ("network", "gaussian") or self.extend is not None else None

    def for_regions(self) -> Settings:
        if (method := self.method_name) == "qda":
            raise UsageError("The method qda classifies patches. Leave out --on regions, or choose another.")
        self._check_options(method)
        features = tuple(dict.fromkeys(SIGNATURES.get(name.lower(), name) for name in self._list_features()))
        if method == "gaussian":
            representative = _choose("representative", self.representative, REPRESENTATIVES, "mean")
            affiliation = _choose("affiliation", self.affiliation, AFFILIATIONS, "sum")
            wsd = self.space, self.grid, self.levels
            if features and (any(wsd) or representative == "max-square"):
                raise UsageError(
                    "--space, --grid, --levels and max-square choose a set. Leave out --features."
                )
            features = features or (_name_wsd_set(representative, *wsd),)
            return GaussianSettings(features, representative, affiliation)
        if method == "knn":
            return KnnSettings(features or (SIGNATURES["wlc1"],), self.k or 1)
        # With no features, `plan_training` takes the best that the store has.
        return (LdaSettings if method == "lda" else NetworkSettings)(features)

    def for_patches(self, grid_of: Callable[[str], int], usual: int = PATCH_GRID) -> PatchSettings | None:
        """Give None unless the features are sets of patches of one size. `grid_of` gives a set's `grid`."""
        method, side = self._check_for_patches(), self.grid or usual
        names = [_PATCH_SIGNATURES.get(name.lower(), name) for name in self._list_features()]
        names = [name.replace("{}", str(side)) for name in names or ("wsd-ycbcr-{}-l3", "wlc-signed-{}")]
        features = tuple(dict.fromkeys(_SHORT_NAMES.get(name, name) for name in names))
        grids = {*map(grid_of, features), *([self.grid] if self.grid else [])}
        if len(grids) > 1 or min(grids) <= 0:
            return None
        return PatchSettings(features, grids.pop(), method, self.k or 1)

    def _list_features(self) -> list[str]:
        return [name.strip() for name in as_list(() if self.features is None else self.features)]

    def _check_for_patches(self) -> str:
        method = _choose("the method for patches", self.method, PATCH_METHODS, "qda")
        _choose("grid", self.grid, GRIDS, PATCH_GRID)
        self._check_options(method, allowed="grid")
        return method

    def _check_options(self, method: str, allowed: str = "") -> None:
        """Refuse an option of another method."""
        for name in self.given:
            owner = _OWNERS.get(name, method)
            if owner != method and name != allowed and getattr(self, name) is not False:
                raise UsageError(f"--{name} is an option of --method {owner}, not of {method}.")
        if self.k is not None and self.k < 1:
            raise UsageError(f"k is {self.k}; it must be at least 1.")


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
