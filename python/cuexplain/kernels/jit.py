"""How every numba function in the package is compiled."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import numba


def jit(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """``numba.njit`` that releases the GIL and caches on disk wherever it may write.

    Kernels run on ordinary threads: numba's own threading layers are not all safe under
    ``fork`` or concurrent callers.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
        with contextlib.suppress(RuntimeError):  # raised when no folder is writable
            compiled.enable_caching()
        return compiled

    return decorate if function is None else decorate(function)
