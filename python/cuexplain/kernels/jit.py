"""How every numba function in the package is compiled."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numba

from cuexplain.kernels.code_cache import CodeCache

# A third of a second. Compiling takes ten times that, but the code serves later processes too.
_CYCLES_WORTH_COMPILING = 1e9


def jit(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """``numba.njit`` that releases the GIL and caches on disk wherever it may write.

    Kernels run on ordinary threads: numba's own threading layers are not all safe under
    ``fork`` or concurrent callers.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
        compiled._cache = CodeCache(function, getattr(compiled, "targetoptions", {}))
        return compiled

    return decorate if function is None else decorate(function)


class OptionalKernels:
    """Kernels that only save time. Unless their code is at hand, they wait until the process has
    done enough work without them. ``kernel`` is one that is compiled only with all the others."""

    def __init__(self, kernel: Any) -> None:
        self._kernel, self._cycles_without = kernel, 0.0

    def are_due(self, cycles: float = 0.0) -> bool:
        """Whether to use them for a job that would take ``cycles`` without them."""
        is_repaid = self._cycles_without + cycles >= _CYCLES_WORTH_COMPILING
        return is_repaid or bool(getattr(self._kernel, "overloads", True)) or self._is_on_disk

    def do_without(self, cycles: float) -> None:
        """Count work that they might have sped up."""
        self._cycles_without += cycles

    @functools.cached_property
    def _is_on_disk(self) -> bool:
        return bool(self._kernel._cache.has_code())
