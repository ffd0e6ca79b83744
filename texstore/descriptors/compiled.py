"""The one place where Numba's options are set.

Compiled code is kept beside the source or, where that folder is read-only, in the user's cache folder
(`NUMBA_CACHE_DIR` overrides both). Numba checks only the date of a kernel's own file, so a kernel must
not call one from another file, nor read another file's constants: an edit there would go unnoticed.
"""

from collections.abc import Callable
from typing import Any

import numba
import numba.extending

# Reordered sums let reductions vectorise. Full fastmath would also assume away infinities.
_OPTIONS = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}, "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, once per machine, to code that releases the GIL and checks no bounds."""
    try:
        return numba.njit(cache=True, nogil=True, **_OPTIONS)(function)
    except RuntimeError:  # no folder is writable, as in some containers: each process compiles for itself
        return numba.njit(nogil=True, **_OPTIONS)(function)


def step(function: Callable[..., Any]) -> Callable[..., Any]:
    """A part of a kernel in the same file. It allocates nothing, so calls skip counting references."""
    return numba.extending.register_jitable(_nrt=False, forceinline=True, **_OPTIONS)(function)
