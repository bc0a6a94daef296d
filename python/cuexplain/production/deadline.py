"""Waiting for work no longer than a deadline, without letting late work pile up."""

from __future__ import annotations

import contextlib
import os
import queue
import threading
import time
from collections.abc import Callable
from typing import Any

_IDLE_SECONDS = 2.0  # after which a thread ends; starting one costs more than explaining a row


class Workers:
    """Runs at most ``count`` jobs at once. A job that gets no turn in time never starts."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._pools: dict[int, _Pool] = {}  # by process: a fork inherits no threads

    def __reduce__(self) -> tuple[Any, ...]:
        return Workers, (self._count,)

    def run(self, job: Callable[[], None], deadline: float) -> bool:
        """Whether ``job`` ended by ``deadline`` on the monotonic clock. Its errors pass through."""
        process = os.getpid()
        pool = self._pools.get(process) or self._pools.setdefault(process, _Pool(self._count))
        if not pool.turns.acquire(timeout=_left(deadline)):
            return False
        done, errors = threading.Lock(), list[BaseException]()
        done.acquire()
        try:
            pool.free_inbox().put((job, done, errors))
        except RuntimeError:  # no thread could be started
            pool.turns.release()
            raise
        has_ended = done.acquire(timeout=_left(deadline))
        if errors:
            raise errors.pop()
        return has_ended


class _Pool:
    """Threads that each wait at an inbox of their own."""

    def __init__(self, count: int) -> None:
        self.turns = threading.Semaphore(count)
        self._idle: list[queue.SimpleQueue[Any]] = []

    def free_inbox(self) -> queue.SimpleQueue[Any]:
        with contextlib.suppress(IndexError):
            return self._idle.pop()
        inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        # A daemon, unlike an executor's thread, lets the process exit while a model hangs.
        threading.Thread(None, self._serve, "cuexplain-pipeline", (inbox,), daemon=True).start()
        return inbox

    def _serve(self, inbox: queue.SimpleQueue[Any]) -> None:
        while True:
            try:
                job, done, errors = inbox.get(timeout=_IDLE_SECONDS)
            except queue.Empty:
                with contextlib.suppress(ValueError):  # a job is on its way
                    return self._idle.remove(inbox)
                continue
            try:
                job()
            except BaseException as error:
                errors.append(error)
            del job, errors  # they hold a caller's rows
            self._idle.append(inbox)
            self.turns.release()
            done.release()


def _left(deadline: float) -> float:
    return min(max(0.0, deadline - time.monotonic()), threading.TIMEOUT_MAX)
