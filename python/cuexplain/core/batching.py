"""Cutting a job into batches, running them on threads, and showing progress."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import math
import numbers
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

import numpy as np

from cuexplain.core.device import CPU, Array, Device
from cuexplain.core.errors import InputError, TooLargeError

Task = TypeVar("Task")
Result = TypeVar("Result")
Advance = Callable[[int], Any]

MIB = 2**20
CELLS = 2**21  # numbers in one working array: 16 MiB
# A step is one split for one row, about half a nanosecond.
BRIEF_STEPS = 4e8  # of one kernel call: short enough for Ctrl-C and the progress bar
_SURELY_FITS = 64 * MIB  # asking how much memory there is would slow small calls
_IS_SILENT = contextvars.ContextVar("is_silent", default=False)
_POLL_SECONDS = 0.1
_BAR_DELAY_SECONDS = 1.0


@functools.cache
def _usable_cores() -> int:
    import joblib  # scikit-learn's own count: it honours affinity and container quotas

    return int(joblib.cpu_count())


def check_n_jobs(n_jobs: int | None) -> int | None:
    if n_jobs is not None and (not isinstance(n_jobs, numbers.Integral) or n_jobs == 0):
        raise InputError(f"n_jobs must be None or a whole number other than 0, not {n_jobs!r}.")
    return n_jobs


def thread_count(n_jobs: int | None) -> int:
    """Resolve ``n_jobs``: None and -1 are every usable core, -2 all but one."""
    if check_n_jobs(n_jobs) is None or n_jobs is None:
        return _usable_cores()
    return int(n_jobs) if n_jobs > 0 else max(1, _usable_cores() + 1 + int(n_jobs))


def batches(total: int, size: int) -> list[slice]:
    size = max(1, int(size))
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]


def run_threads(
    work: Callable[[Task], Result],
    tasks: Sequence[Task],
    n_jobs: int | None,
    abandon: Callable[[], None] | None = None,
) -> list[Result]:
    """``work`` on every task, with results in order. An error or Ctrl-C drops the waiting tasks.

    It then calls ``abandon``, which should make running tasks end soon, and waits for them.
    The pool lasts for one call, so there is no state for ``fork`` or another caller to break.
    """
    threads = min(thread_count(n_jobs), len(tasks)) if len(tasks) > 1 else 1
    if threads == 1:
        return [work(task) for task in tasks]
    pool = ThreadPoolExecutor(threads, thread_name_prefix="cuexplain")
    try:
        context = contextvars.copy_context()
        return list(pool.map(lambda task: context.copy().run(work, task), tasks))
    except BaseException:
        if abandon is not None:
            abandon()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def interruptibly(function: Callable[..., Result], *arguments: Any) -> Result:
    """One long call into a library that releases the GIL but does not look for Ctrl-C.

    After Ctrl-C the call ends on its own thread, which does not keep the process alive.
    """
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(function(*arguments))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="cuexplain", daemon=True).start()
    while not wait([outcome], _POLL_SECONDS).done:  # on Windows, an endless wait ignores Ctrl-C
        pass
    return outcome.result()


@contextlib.contextmanager
def progress(total: int, silent: bool = False, unit: str = "rows") -> Iterator[Advance]:
    """Yield ``advance(n)``, which moves a bar on a terminal or in a notebook if work is long.

    The bars of work inside silent work are silent too.
    """
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    with contextlib.ExitStack() as stack:
        stack.callback(_IS_SILENT.reset, _IS_SILENT.set(silent or _IS_SILENT.get()))
        if _IS_SILENT.get() or total <= 1 or not watched:
            yield lambda done: None
            return
        from tqdm import tqdm

        bar = tqdm(total=total, unit=f" {unit}", delay=_BAR_DELAY_SECONDS, leave=False)
        yield stack.enter_context(bar).update


def allocate_result(
    shape: Sequence[int],
    dtype: Any = np.float64,
    device: Device = CPU,
    advice: str = "Explain fewer rows at a time.",
) -> Array:
    """Zeros for a result, or a quick refusal if it cannot fit."""
    needed = math.prod(map(int, shape)) * np.dtype(dtype).itemsize
    if needed <= _SURELY_FITS or needed <= device.total_bytes():
        with contextlib.suppress(MemoryError), device.active():
            return device.xp.zeros(tuple(shape), dtype)
    raise TooLargeError(
        f"A result of shape {tuple(shape)} needs {needed / 2**30:,.1f} GiB, which does not fit in "
        f"the memory of device '{device}'. {advice}"
    )
