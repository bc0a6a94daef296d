"""Runs a tree kernel over a table, a chunk of rows at a time, on threads."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from cuexplain.core.batching import BRIEF_STEPS, MIB, Advance, batches, run_threads, thread_count
from cuexplain.core.device import to_host
from cuexplain.kernels.thresholds import TILE

__all__ = ["run_chunks"]

Load = Callable[[slice], tuple[np.ndarray, np.ndarray]]
Work = Callable[..., None]

CHUNK_BYTES = 16 * MIB  # of one thread's working arrays; more leaves the cache for no gain
_ALL_THREADS_BYTES = 192 * MIB
_THREAD_STEPS = 1e6  # a thread must repay its start


def run_chunks(
    load: Load,
    work: Work,
    results: Sequence[np.ndarray],
    row_bytes: int,
    row_steps: int,
    n_jobs: int | None,
    advance: Advance,
    are_zero: bool = False,
) -> None:
    """Call ``work(rows, *load(rows), threads, *results_of_those_rows)`` until all rows are done.

    ``load`` gives a matrix and the columns to read from it, and ``work`` adds to the results.
    ``row_bytes`` and ``row_steps`` estimate one row's working memory and time. ``threads`` is how
    many ``work`` may use itself, which is 1 unless there are too few rows to share out.
    ``are_zero`` says that the results hold only zeros, so that a GPU's need not be added to them.
    """
    n_rows = len(results[0])
    worthwhile = int(max(n_rows, 16) * row_steps / _THREAD_STEPS)
    affordable = _ALL_THREADS_BYTES // (TILE * row_bytes + 1)
    threads = (
        min(thread_count(n_jobs), worthwhile, affordable) if min(worthwhile, affordable) > 1 else 1
    )
    tiles = -(-n_rows // TILE)
    within = threads if tiles < 2 * threads else 1
    memory = min(CHUNK_BYTES, _ALL_THREADS_BYTES // threads)
    most = max(1, int(min(memory / (row_bytes + 1), BRIEF_STEPS / (row_steps + 1))) // TILE)
    workers = threads // within
    rounds = max(-(-tiles // (most * workers)), 4 if workers > 1 else 1)

    def run(rows: slice) -> None:
        matrix, columns = load(rows)
        work(rows, to_host(matrix), columns, within, *(result[rows] for result in results))
        advance(rows.stop - rows.start)

    size = TILE * max(1, -(-tiles // (rounds * workers)))
    run_threads(run, batches(n_rows, size), workers)
