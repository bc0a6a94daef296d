"""What every suite shares: timing, and the record of one comparison."""

from __future__ import annotations

import functools
import gc
import importlib.util
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass
class Result:
    """One figure of ours beside a peer's. Lower is better, so ``ratio`` above 1 is a lead."""

    case: str
    peer: str
    ours: float
    theirs: float
    target: float | None = None  # the least ratio that we aim for
    unit: str = "s"
    note: str = ""

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours if self.ours else float("inf")


def timed(work: Callable[[], Any], budget: float = 1.0, most: int = 200) -> tuple[float, Any]:
    """The best wall time of ``work``, and its result. Repeats until ``budget`` seconds are spent.

    Call ``work`` on a few rows first if it compiles anything.
    """
    times: list[float] = []
    gc.collect()
    while not times or (sum(times) < budget and len(times) < most):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def per_row(
    explain: Callable[[Any], Any], X: Any, fill: float = 1.0, start: int = 16, most: int = 2_000_000
) -> float:
    """Microseconds a row, in a call with enough rows to fill ``fill`` seconds, or ``most`` rows.

    Rows repeat if ``X`` has too few. A slow peer gets fewer rows than we do, but as much time in
    which to spread its fixed costs.
    """
    n_rows = start
    while True:
        rows = X[np.arange(n_rows) % X.shape[0]]
        seconds, _ = timed(functools.partial(explain, rows), budget=0)
        if seconds >= fill or n_rows >= most:
            again = timed(functools.partial(explain, rows), 2)[0] if seconds < 3 else seconds
            return 1e6 * min(seconds, again) / n_rows
        n_rows = min(most, int(n_rows * min(16, max(2, 1.3 * fill / seconds))))


def installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def check_agreement(ours: Any, theirs: Any, tolerance: float = 1e-4) -> None:
    """Peers compute in float32, or store thresholds and covers with fewer digits."""
    error = np.abs(np.reshape(theirs, np.shape(ours)) - ours).max() / np.abs(ours).max()
    if not error < tolerance:
        raise AssertionError(f"The answers differ by {error:.1e} of the largest value.")
