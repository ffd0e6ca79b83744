"""A searchable store of region features, for photo archives on ordinary CPUs."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from texstore.api.concepts import classify as classify
    from texstore.api.concepts import evaluate as evaluate
    from texstore.api.concepts import show as show
    from texstore.api.concepts import train as train
    from texstore.api.exports import export as export
    from texstore.api.exports import export_labels as export_labels
    from texstore.api.exports import import_labels as import_labels
    from texstore.api.repair import prune as prune
    from texstore.api.repair import verify as verify
    from texstore.api.store import backfill as backfill
    from texstore.api.store import compact as compact
    from texstore.api.store import ingest as ingest
    from texstore.api.store import open as open
    from texstore.descriptors.sets import FeatureSet as FeatureSet
    from texstore.descriptors.wlc import wlc as wlc
    from texstore.descriptors.wsd import wsd as wsd
    from texstore.errors import TexstoreError as TexstoreError
    from texstore.reader import Store as Store
    from texstore.search.queries import Query as Query

# Each loads on first use, since `texstore --help` must not wait for NumPy or Numba.
_EXPORTS = {
    "api.concepts": ("classify", "evaluate", "show", "train"),
    "api.exports": ("export", "export_labels", "import_labels"),
    "api.repair": ("prune", "verify"),
    "api.store": ("backfill", "compact", "ingest", "open"),
    "descriptors.sets": ("FeatureSet",),
    "descriptors.wlc": ("wlc",),
    "descriptors.wsd": ("wsd",),
    "errors": ("TexstoreError",),
    "reader": ("Store",),
    "search.queries": ("Query",),
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("texstore")
    if name not in _HOMES:
        raise AttributeError(f"module 'texstore' has no attribute {name!r}")
    return getattr(importlib.import_module(f"texstore.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
