"""Waiting for work no longer than a deadline, without letting late work pile up."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from typing import Any


class Workers:
    """Runs at most ``count`` jobs at once. A job that gets no turn in time never starts."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._turns: dict[int, threading.Semaphore] = {}  # by process: a fork inherits no jobs

    def __reduce__(self) -> tuple[Any, ...]:
        return Workers, (self._count,)

    def run(self, job: Callable[[], None], deadline: float) -> bool:
        """Whether ``job`` ended by ``deadline`` on the monotonic clock. Its errors pass through."""
        process = os.getpid()
        turns = self._turns.get(process) or self._turns.setdefault(
            process, threading.Semaphore(self._count)
        )
        if not turns.acquire(timeout=_left(deadline)):
            return False
        errors: list[BaseException] = []

        def take_turn() -> None:
            try:
                job()
            except BaseException as error:
                errors.append(error)
            finally:
                turns.release()

        # A daemon, unlike an executor's thread, lets the process exit while a model hangs.
        thread = threading.Thread(target=take_turn, name="cuexplain-pipeline", daemon=True)
        try:
            thread.start()
        except RuntimeError:
            turns.release()
            raise
        thread.join(_left(deadline))
        if errors:
            raise errors.pop()
        return not thread.is_alive()


def _left(deadline: float) -> float:
    return min(max(0.0, deadline - time.monotonic()), threading.TIMEOUT_MAX)
