"""TreeSHAP without AVX-512

Our kernels are compiled for AVX2 alone (``NUMBA_CPU_NAME=haswell`` with an empty
``NUMBA_CPU_FEATURES``; the name alone leaves the host's features on). The peers are unchanged.
"""

from __future__ import annotations

import os
import platform
from collections.abc import Iterator

from benchmarks.harness import Result


def run(quick: bool = False) -> Iterator[Result]:
    if platform.machine() not in ("x86_64", "AMD64"):
        return
    os.environ.update(NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES="")  # before numba loads
    from benchmarks.suites import trees
    from cuexplain.kernels.cpu.simd import BLOCK

    assert BLOCK == 8, "numba was already loaded"
    for case in trees.CASES[1:2] if quick else trees.CASES[1:]:
        yield next(trees.compare(*case, quick))
