"""The one place where Numba's options are set.

Compiled code is kept beside the source or, where that folder is read-only, in the user's cache folder
(`NUMBA_CACHE_DIR` overrides both). It is compiled again when any file in the kernel's own folder changes,
so a kernel may use the steps and constants of those files, and of no others.
"""

import pickle
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache, partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import locket
import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numba.extending import register_jitable

# Reordered sums let reductions vectorise. Full fastmath would also assume away infinities.
_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz"},
    "no_cfunc_wrapper": True,
}


class _CheckedFiles(IndexDataCacheFile):
    """Takes a damaged file for a missing one. Numba does not flush them, so a power cut can leave any."""

    def _load_index(self) -> dict:
        try:
            return super()._load_index()
        except Exception:  # unpickling damaged bytes can raise anything
            return {}

    def _dump(self, value: Any) -> bytes:
        data = dumps(value)
        return data + sha256(data).digest()  # unpickling stops before it

    def _load_data(self, name: str) -> Any:
        data = Path(self._data_path(name)).read_bytes()
        # Damaged machine code would crash the process, or compute wrong values.
        return pickle.loads(data) if sha256(data[:-32]).digest() == data[-32:] else None


class _QuickCache(FunctionCache):
    """Loads compiled code without first setting up the compiler, which imports SciPy and takes 0.5 s.

    That set-up also links what hashing text needs, so a kernel must not hash strings.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file.__class__ = _CheckedFiles

    def _index_key(self, sig: Any, codegen: Any) -> tuple:
        return *super()._index_key(sig, codegen), _sources(Path(self._py_func.__code__.co_filename).parent)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        return self._load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # a full disk costs only the next process's time
            super().save_overload(sig, data)


@cache
def _sources(folder: Path) -> str:
    return sha256(b"".join(path.read_bytes() for path in sorted(folder.glob("*.py")))).hexdigest()


def _compile_in_turn(compiled: Any, compile_or_load: Callable[[Any], Any], signature: Any) -> Any:
    """Of the processes that miss a kernel at once, one compiles and the others load its work."""
    kept = compiled._cache
    with ExitStack() as stack:
        with suppress(OSError):
            if kept._index_key(signature, compiled.targetctx.codegen()) not in kept._cache_file._load_index():
                stack.enter_context(locket.lock_file(f"{kept.cache_path}/kernels.lock"))
        return compile_or_load(signature)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, once per machine, to code that releases the GIL and checks no bounds."""
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # no folder is writable, as in some containers: each process compiles
        compiled._cache = _QuickCache(function)
        compiled.compile = partial(_compile_in_turn, compiled, compiled.compile)
    return compiled


def step(function: Callable[..., Any]) -> Callable[..., Any]:
    """A part of a kernel. It allocates nothing, so calls skip counting references."""
    return register_jitable(_nrt=False, forceinline=True, **_OPTIONS)(function)
