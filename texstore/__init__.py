"""A searchable store of region features, for photo archives on ordinary CPUs."""

import importlib
from typing import Any

import lazy_loader

# Each name in __init__.pyi loads on first use, since `texstore --help` must not wait for NumPy or Numba.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("texstore")
    return _load(name)
