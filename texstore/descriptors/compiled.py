"""The one place where Numba's options are set.

Compiled code is kept beside the source or, where that folder is read-only, in the user's cache folder
(`NUMBA_CACHE_DIR` overrides both). Numba checks only the date of a kernel's own file, so a kernel must
not call one from another file, nor read another file's constants: an edit there would go unnoticed.
"""

from collections.abc import Callable
from typing import Any

import numba


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, once per machine, to code that releases the GIL and checks no bounds."""
    # Reordered sums let reductions vectorise. Full fastmath would also assume away infinities.
    options = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}
    return numba.njit(cache=True, **options)(function)
