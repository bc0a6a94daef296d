"""How long a search may go on, and what it came back with."""

from __future__ import annotations

import threading
import time
from dataclasses import dataclass, field

import numpy as np

_BACKSTOP_SECONDS = 30.0  # far above the default work, so that answers do not depend on speed


class Effort:
    """One row's clock. With a ``time_limit``, searches go on past their default work."""

    def __init__(self, time_limit: float | None, spent: float, stop: threading.Event) -> None:
        self.stop = stop  # set by Ctrl-C, which reaches only the main thread
        self.is_extended = time_limit is not None
        self.start = time.monotonic() - spent
        self.end = self.start + (_BACKSTOP_SECONDS if time_limit is None else time_limit)

    @property
    def spent(self) -> float:
        return time.monotonic() - self.start

    def share(self, parts: int) -> float:
        """The time at which the next of ``parts`` remaining searches must stop."""
        now = time.monotonic()
        return now + (self.end - now) / parts


def is_past(deadline: float) -> bool:
    return time.monotonic() >= deadline


@dataclass
class Found:
    """Encoded answers. ``proved`` is of the first, or of there being none."""

    rows: list[np.ndarray] = field(default_factory=list)
    proved: bool = False
