"""Compiles the sources in ``cpp_kernels`` with CuPy and launches them."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cuexplain.core.device import cupy

COMPILE_OPTIONS = ("--std=c++17",)
MOST_BLOCKS_ACROSS = 2**16 - 1  # a grid's second dimension

_PACKAGE = Path(__file__).resolve().parents[2]
_IN_WHEEL = _PACKAGE / "cpp_kernels"
SOURCES = _IN_WHEEL if _IN_WHEEL.is_dir() else _PACKAGE.parents[1] / "cpp_kernels"


class Variant(NamedTuple):
    """A source file with values for its macros. Each variant is compiled when first launched."""

    file: str
    macros: tuple[tuple[str, object], ...]


def read_source(file: str | Variant, included: set[str] | None = None) -> str:
    """A file with its headers pasted in, since CuPy's disk cache does not watch headers."""
    if isinstance(file, Variant):
        defined = "".join(f"#define {name} {value}\n" for name, value in file.macros)
        return defined + read_source(file.file)
    included = set() if included is None else included
    if file in included:
        return ""
    included.add(file)
    text = (SOURCES / file).read_text(encoding="utf-8").replace("#pragma once", "")
    return re.sub(r'#include "(.+)"', lambda match: read_source(match[1], included), text)


@functools.cache
def _module(library: Any, file: str | Variant) -> Any:
    return library.RawModule(code=read_source(file), options=COMPILE_OPTIONS)


def blocks_for(items: int, block: int) -> int:
    return -(-items // block)


def launch(
    file: str | Variant,
    kernel: str,
    grid: int | tuple[int, ...],
    block: int,
    arguments: Sequence[Any],
    shared_bytes: int = 0,
) -> None:
    """Queue an ``extern "C"`` kernel on the current stream; an empty grid does nothing.

    Arrays must be C-contiguous. A Python ``int`` is passed as ``long long``; any other
    scalar must be a NumPy scalar of the parameter's exact type, which CuPy does not check.
    """
    grid = tuple(map(int, grid)) if isinstance(grid, tuple) else (int(grid),)
    if 0 in grid:
        return
    typed = tuple(np.int64(a) if isinstance(a, int) else a for a in arguments)
    function = _module(cupy(), file).get_function(kernel)
    function(grid, (block,), typed, shared_mem=int(shared_bytes))
