"""How every numba function in the package is compiled."""

from __future__ import annotations

import functools
import sys
import threading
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
        if hasattr(compiled, "compile"):  # it is not under NUMBA_DISABLE_JIT
            compiled.compile = _keeping_ctrl_c(compiled.compile)
        return compiled

    return decorate if function is None else decorate(function)


def _keeping_ctrl_c(compile_for: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Ctrl-C while LLVM works is raised in a callback from C, where Python would drop it."""

    def compile_or_stop(signature: Any) -> Any:
        if threading.current_thread() is not threading.main_thread():
            return compile_for(signature)
        usual, dropped = sys.unraisablehook, []

        def keep(error: Any) -> None:
            if error.exc_type is KeyboardInterrupt:
                dropped.append(error.exc_value)
            else:
                usual(error)

        sys.unraisablehook = keep
        try:
            return compile_for(signature)
        finally:
            sys.unraisablehook = usual
            if dropped:
                raise dropped[0]

    return compile_or_stop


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
