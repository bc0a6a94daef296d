"""What every suite shares: timing, and the record of one comparison."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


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
