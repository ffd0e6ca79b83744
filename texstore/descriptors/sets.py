"""Feature sets: their one interface, the built-in ones, and those that installed packages add.

Readers of a store use this module, so it loads no kernel.
"""

import functools
import pkgutil
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np

from texstore.descriptors import photo, scene_layout
from texstore.descriptors.picture import Picture, RegionMap, check_whole
from texstore.descriptors.texture_space import WLC_WIDTH, WSD_WIDTH, spread, spread_wlc
from texstore.errors import NotReadyError, TexstoreError, UsageError

ENTRY_POINTS = "texstore.feature_sets"
REQUIRED_SETS = ("wsd", "wlc", "texture", "scene")  # no image of any store may lack these
DEFAULT_SETS = (*REQUIRED_SETS, "photo")  # every ingest computes these
IMAGE = -1  # the `grid` of a set that has one row for the whole image
METRICS = ("euclidean", "cosine")
BUILT_IN_METRICS = ("whitened", "copies")  # each fits one set: see `search.whitening` and `search.copies`
LARGEST_VALUE = 1e38  # leaves room for rounding up when values are stored

DEFAULT_GRID = 32
CHANNELS = {"grey": 1, "rgb": 3, "ycbcr": 3}
QUANTISERS = ("signed", "magnitude", "square", "uniform")
GRIDS = (8, 16, 32, 64, 128)
_SPACE, _GRID, _QUANTISER = (f"({'|'.join(map(str, words))})" for words in (CHANNELS, GRIDS, QUANTISERS))

_states: dict[tuple[str, int], Any] = {}  # what each set's `setup` gave in this process
_states_lock = threading.Lock()


@dataclass(frozen=True)
class FeatureSet:
    """A kind of vector, and the way to compute it.

    Parameters
    ----------
    name : str
        Letters, digits, ``-`` and ``_``.
    version : int
        Raise it whenever the same picture would get other values, or `metric` or `prepare` changes.
        Stores then drop the old rows and their index.
    width : int
        Values in a row.
    grid : int, optional
        For a set of patches, their side in pixels.
    meaning : str, optional
        One line, which readers get as the array's ``long_name``.
    compute : callable
        ``compute(picture, regions)`` gives a row for each region. ``compute(picture)`` gives a row for each
        patch in reading order, or the image's one row. ``picture.pixels`` is upright uint8 sRGB, and
        ``regions.numbers`` has each pixel's region, from 1 to ``regions.count``.
    level : {"image", "region", "patch"}, optional
        What a row describes. Default: patch if there is a `grid`, and else region.
    setup : callable, optional
        Called once in each process, for example to load a model. Its result is `compute`'s first argument.
    fetch : callable, optional
        Called by the command that asks for the set, before workers start, for example to download a model.
    batch : int, optional
        If given, `compute` gets lists of up to this many pictures (and maps), and gives a result for each.
    metric : {"euclidean", "cosine"}, default "euclidean"
        How a search compares rows. With cosine, the distance is that of the rows scaled to length 1.
    prepare : callable, optional
        Turns stored rows into those that searches and models see, for example by taking logarithms.
        Readers need its code too, so only an installed set may have it.
    indexed : bool, default True
        Whether a large store keeps a search index of the set without being asked.
    semantic : bool, default False
        Whether its rows tell what a picture shows, as a neural network's do. A search by ``photo`` ranks
        similar photos by the store's first such set.

    Examples
    --------
    >>> FeatureSet("light", 1, 1, level="image", compute=lambda picture: [picture.pixels.mean()]).level
    'image'
    """

    name: str
    version: int
    width: int
    grid: int = 0
    meaning: str = ""
    compute: Callable[..., Any] | None = None
    _: KW_ONLY
    level: Literal["image", "region", "patch"] | None = None
    setup: Callable[[], Any] | None = None
    fetch: Callable[[], Any] | None = None
    batch: int = 0
    metric: str = "euclidean"
    prepare: Callable[[np.ndarray], np.ndarray] | None = None
    indexed: bool = True
    semantic: bool = False

    def __post_init__(self) -> None:
        if self.level == "image" and not self.grid:
            object.__setattr__(self, "grid", IMAGE)
        level = "patch" if self.grid > 0 else {0: "region", IMAGE: "image"}.get(self.grid)
        if not re.fullmatch(r"[A-Za-z][\w-]{0,63}", self.name, re.ASCII):
            raise UsageError(f"{self.name!r} cannot name a feature set: use letters, digits, - and _.")
        for option, low in (("version", 0), ("width", 1), ("batch", 0)):
            check_whole(f"The {option} of feature set {self.name!r}", getattr(self, option), low)
        if level is None or self.level not in (None, level):
            raise UsageError(
                f"Feature set {self.name!r} has level {self.level} and grid {self.grid}. "
                "The level is image, region or patch, and only a set of patches has a grid."
            )
        is_own = self.compute is not None and not isinstance(self.compute, _Call)
        if self.metric not in METRICS + (() if is_own else BUILT_IN_METRICS):
            raise UsageError(
                f"Feature set {self.name!r} has metric {self.metric!r}: use euclidean or cosine."
            )
        object.__setattr__(self, "level", level)

    def _start(self) -> tuple[Any, ...]:
        """Run `setup` unless this process has, and give the arguments that come first in `compute`."""
        if self.setup is None:
            return ()
        with _states_lock:
            if (self.name, self.version) not in _states:
                try:
                    _states[self.name, self.version] = self.setup()
                except TexstoreError:
                    raise
                except Exception as error:
                    raise TexstoreError(f"Feature set {self.name!r} cannot start: {error!r}.") from error
        return (_states[self.name, self.version],)


def fetch_sets(sets: Sequence[FeatureSet]) -> None:
    """Get what the sets need, so that one process downloads it and a failure changes no store."""
    for one in sets:
        if one.fetch is not None:
            one.fetch()


def start_sets(sets: Sequence[FeatureSet]) -> None:
    """Set the sets up now, so that this neither counts against a photo's time nor fails the photos."""
    for one in sets:
        one._start()


def compute_rows(
    one: FeatureSet, pictures: Sequence[tuple[Picture, Sequence[RegionMap]]]
) -> list[np.ndarray]:
    """Give each picture's checked float32 rows. Those of a region set come map after map."""
    if one.compute is None:
        raise UsageError(
            f"The code of the feature set {one.name!r} is not here. Install its package, or pass the set."
        )
    calls: list[tuple[Any, ...]] = []
    counts: list[list[int]] = []  # of the rows that each of a picture's calls must give
    for picture, maps in pictures:
        height, width = picture.pixels.shape[:2]
        calls += [(picture,)] if one.grid else [(picture, regions) for regions in maps]
        whole = 1 if one.grid <= 0 else (height // one.grid) * (width // one.grid)
        counts.append([whole] if one.grid else [regions.count for regions in maps])
    compute = functools.partial(one.compute, *one._start())
    if one.batch:
        batches = (calls[start : start + one.batch] for start in range(0, len(calls), one.batch))
        results = [block for batch in batches for block in compute(*map(list, zip(*batch, strict=True)))]
    else:
        results = [compute(*call) for call in calls]
    if len(results) != len(calls):
        raise UsageError(f"feature set {one.name!r} gave {len(results)} results for a batch of {len(calls)}.")
    blocks = iter(results)
    return [np.concatenate([_check_rows(one, next(blocks), rows) for rows in own]) for own in counts]


def _check_rows(one: FeatureSet, block: Any, rows: int) -> np.ndarray:
    values = np.asarray(block, np.float32)
    shape = (1, *values.shape) if one.grid == IMAGE and values.ndim == 1 else values.shape
    if shape != (rows, one.width) and (rows or values.size):
        raise UsageError(f"feature set {one.name!r} gave shape {values.shape}, not {(rows, one.width)}.")
    if not (np.abs(values) < LARGEST_VALUE).all():
        raise UsageError(f"feature set {one.name!r} gave a value that is NaN or infinite.")
    values = values.reshape(rows, one.width)
    # Found now, this fails one photo. Found by a reader, it would spoil every search and model.
    if rows and one.prepare and one.name not in DEFAULT_SETS and not np.isfinite(one.prepare(values)).all():
        raise UsageError(f"the `prepare` of feature set {one.name!r} gave a value that is NaN or infinite.")
    return values


def feature_set(name: str) -> FeatureSet:
    """Give the set of that name, or say which there are."""
    if one := find_set(name):
        return one
    raise UsageError(
        f"There is no feature set {name!r}. "
        f"Choose from {', '.join([*DEFAULT_SETS, 'dinov2', *_list_installed()])}, "
        "wsd-SPACE-GRID, wsd-SPACE-GRID-lK (K levels, with 2^K at most GRID), wlc-QUANTISER-GRID, "
        f"max-square-SPACE, region-wlc-QUANTISER and region-energy, where SPACE is {_SPACE}, GRID is {_GRID} "
        f"and QUANTISER is {_QUANTISER}."
    )


@functools.lru_cache(maxsize=256)
def find_set(name: str) -> FeatureSet | None:
    """Give the built-in or installed set of that name. No package can replace a built-in one."""
    return _find_built_in(name) or _find_installed(name)


def warm_up() -> None:
    """Compile, or load, the kernels of the default sets."""
    picture = Picture(np.random.default_rng(0).integers(0, 256, (48, 272, 3), np.uint8))
    numbers = np.ones((48, 272), np.uint16)
    numbers[:, 260:] = 2  # one region that holds a patch, and one that holds none
    for name in DEFAULT_SETS:
        compute_rows(feature_set(name), [(picture, [RegionMap(numbers, 2)])])


def record_set(one: FeatureSet) -> dict[str, Any]:
    """Give what a store keeps of a set, which is never its code."""
    names = ("version", "width", "grid", "meaning", "metric", "indexed", "semantic")
    return {name: getattr(one, name) for name in names} | {"prepared": one.prepare is not None}


def recall_set(name: str, entry: Mapping[str, Any]) -> FeatureSet:
    """Give the set that a store recorded. It has no `compute` if that version's code is not installed."""
    one = find_set(name)
    if one is not None and (one.version, one.width) == (entry["version"], entry["width"]):
        return one
    if entry.get("prepared"):
        remedy = "Install its package." if one is None else "Run `texstore backfill`."
        raise NotReadyError(f"Comparing {name!r} needs the code of its version {entry['version']}. {remedy}")
    return FeatureSet(name, **{key: value for key, value in entry.items() if key != "prepared"})


def prepare_rows(name: str, rows: np.ndarray) -> np.ndarray:
    """Turn a set's stored rows into those that searches and models see."""
    one = find_set(name)
    return rows if one is None or one.prepare is None else np.asarray(one.prepare(rows), np.float32)


@functools.cache
def _list_installed() -> dict[str, Any]:
    from importlib.metadata import entry_points

    return {point.name: point for point in entry_points(group=ENTRY_POINTS)}


def _find_installed(name: str) -> FeatureSet | None:
    if (point := _list_installed().get(name)) is None:
        return None
    try:
        one = point.load()
    except Exception as error:
        raise TexstoreError(
            f"The feature set {name!r} cannot be loaded from {point.value}: {error!r}."
        ) from error
    if not isinstance(one, FeatureSet) or one.name != name:
        raise TexstoreError(f"The entry point {name} = {point.value} must be a FeatureSet named {name!r}.")
    return one


def _find_built_in(name: str) -> FeatureSet | None:
    def make(width: int, meaning: str, function: str, *options: Any, **more: Any) -> FeatureSet:
        more = {"version": 1, "indexed": False} | more
        return FeatureSet(name, width=width, meaning=meaning, compute=_Call(function, options), **more)

    full = {"wsd": f"wsd-ycbcr-{DEFAULT_GRID}-l3", "wlc": f"wlc-signed-{DEFAULT_GRID}"}.get(name, name)
    if name == "texture":
        meaning = "mean wsd and wlc of the region's patches, or those of its own pixels where it holds none"
        call = "extract:region_texture", DEFAULT_GRID
        return make(WSD_WIDTH + WLC_WIDTH, meaning, *call, metric="whitened", prepare=spread, indexed=True)
    if name == "scene":
        meaning = "the region's texture, colour, position, shape and context at a fixed scene size"
        more = {"version": scene_layout.VERSION, "prepare": scene_layout.own_columns}
        return make(scene_layout.WIDTH, meaning, "scene:describe_scene", **more)
    if name == "photo":
        meaning = "the pattern of light and dark by which a resized or retouched copy is known"
        return make(
            photo.WIDTH, meaning, "photo:describe_photo", level="image", metric="copies", indexed=True
        )
    if name == "dinov2":
        from texstore.descriptors.dinov2 import VERSION, WIDTH

        meaning = "the patch tokens of DINOv2-small, averaged over the region"
        steps = {"setup": _Call("dinov2:load_network", ()), "fetch": _Call("dinov2:fetch_weights", ())}
        more = {"version": VERSION, "metric": "cosine", "semantic": True, "indexed": True}
        return make(WIDTH, meaning, "dinov2:describe_regions", **more, **steps)
    if name == "region-energy":
        return make(12, "mean square of each luma wavelet band in the region", "extract:region_energy")
    if match := re.fullmatch(f"wsd-{_SPACE}-{_GRID}(?:-l([1-7]))?", full):
        space, grid = match[1], int(match[2])
        if (levels := int(match[3] or grid.bit_length() - 1)) < grid.bit_length():
            meaning = f"{levels}-level WSD of each {grid}-pixel patch, for each {space} channel in turn"
            prepare = _Call("texture_space:prepare_wsd", (levels,))
            width = (3 * levels + 2) * CHANNELS[space]
            return make(width, meaning, "extract:patch_wsd", space, grid, levels, grid=grid, prepare=prepare)
    if match := re.fullmatch(f"wlc-{_QUANTISER}-{_GRID}", full):
        quantiser, grid = match[1], int(match[2])
        meaning = f"luma WLC of each {grid}-pixel patch, {quantiser} quantiser, by level, band and statistic"
        return make(WLC_WIDTH, meaning, "extract:patch_wlc", quantiser, grid, grid=grid, prepare=spread_wlc)
    if match := re.fullmatch(f"max-square-{_SPACE}", name):
        meaning = f"3-level {match[1]} WSD of the region's largest square, then its scaled side (0 if none)"
        return make(11 * CHANNELS[match[1]] + 1, meaning, "extract:region_square", match[1])
    if match := re.fullmatch(f"region-wlc-{_QUANTISER}", name):
        meaning = f"luma WLC of the region's own pixels, {match[1]} quantiser"
        return make(WLC_WIDTH, meaning, "extract:region_wlc", match[1])
    return None


@dataclass(frozen=True)
class _Call:
    """A function of this package with its last arguments. It is named, so Numba loads only on a call."""

    function: str
    options: tuple[Any, ...]

    def __call__(self, *inputs: Any) -> np.ndarray:
        return pkgutil.resolve_name(f"{__package__}.{self.function}")(*inputs, *self.options)
