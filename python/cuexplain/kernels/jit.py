"""How every numba function in the package is compiled."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba

from cuexplain.kernels.code_cache import CodeCache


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
