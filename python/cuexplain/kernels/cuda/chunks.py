"""Runs a tree kernel over a table in chunks that fit the GPU.

For host rows, a few host threads, each with its own stream, overlap one chunk's transfers with
another's kernels. Rows go up straight from the caller's array and results come down straight into
their place. Only strided rows, and results that must be added to others, take a pinned buffer.
"""

from __future__ import annotations

import contextlib
import functools
import math
import mmap
import os
import queue
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import numpy as np

from cuexplain.core.batching import MIB, Advance, batches, run_threads, thread_count
from cuexplain.core.device import Array, Device, cupy, is_device_array
from cuexplain.kernels.thresholds import TILE

__all__ = ["run_chunks"]

_STREAMS = 4
_PINNED_BYTES = 48 * MIB  # the most that a chunk moves, which may all need pinned buffers
_CHUNK_STEPS = 5e10  # splits times rows: under a second, for Ctrl-C and the progress bar


def run_chunks(
    load: Callable[[slice], tuple[Array, np.ndarray]],
    work: Callable[..., None],
    results: Sequence[Array],
    row_bytes: int,
    row_steps: int,
    n_jobs: int | None,
    advance: Advance,
    are_zero: bool = False,
) -> None:
    """As its CPU twin, on the current GPU. ``results`` may be on either side."""
    cp = cupy()
    device, n_rows = Device(cp.cuda.runtime.getDevice()), len(results[0])
    result_bytes = sum(math.prod(result.shape[1:]) * result.itemsize for result in results)
    size = min(
        device.free_bytes() / (4 * _STREAMS * (row_bytes + result_bytes)),
        max(TILE, _CHUNK_STEPS / (row_steps + 1)),
    )

    if is_device_array(results[0]):
        for rows in batches(n_rows, max(1, int(size) // TILE) * TILE):
            matrix, columns = load(rows)
            matrix = matrix if Device.of(matrix) == device else device.put(matrix)
            work(rows, matrix, columns, 1, *(result[rows] for result in results))
            device.synchronize()
            advance(rows.stop - rows.start)
        return

    streams = _idle_streams(device, os.getpid(), cp)
    device.synchronize()  # they do not wait for what this stream is still preparing for them

    def run(rows: slice) -> None:
        matrix, columns = load(rows)
        matrix, targets = _contiguous(matrix), [result[rows] for result in results]
        with device.active(), _borrowed(streams) as stream:
            uploaded = cp.empty(matrix.shape, matrix.dtype, _order(matrix))
            uploaded.set(matrix, stream)
            parts = [cp.zeros(target.shape, target.dtype) for target in targets]
            work(rows, uploaded, columns, 1, *parts)
            is_direct = are_zero and all(target.flags.c_contiguous for target in targets)
            (_download if is_direct else _download_and_add)(parts, targets, stream)
        advance(rows.stop - rows.start)

    size = min(size, _PINNED_BYTES / (result_bytes + row_bytes / 2))
    chunks = batches(n_rows, int(size) // TILE * TILE or int(size))
    run_threads(run, chunks, min(_STREAMS, thread_count(n_jobs)))


@functools.cache
def _idle_streams(device: Device, process: int, library: Any) -> queue.SimpleQueue[Any]:
    """The same few streams serve every call, because CuPy pools memory by stream."""
    streams: queue.SimpleQueue[Any] = queue.SimpleQueue()
    for _ in range(_STREAMS):
        streams.put(library.cuda.Stream(non_blocking=True))
    return streams


@contextlib.contextmanager
def _borrowed(streams: queue.SimpleQueue[Any]) -> Iterator[Any]:
    stream = streams.get()
    try:
        with stream:
            try:
                yield stream
            finally:  # after an error too, before the model's arrays can be freed
                stream.synchronize()
    finally:
        streams.put(stream)


def _download(parts: list[Array], targets: list[np.ndarray], stream: Any) -> None:
    # Fresh pages are mapped while the kernels run, and not during the driver's copy.
    for target in targets:
        target.reshape(-1)[:: mmap.PAGESIZE // target.itemsize] = 0
    stream.synchronize()
    for part, target in zip(parts, targets, strict=True):
        part.get(stream, out=target)


def _download_and_add(parts: list[Array], targets: list[np.ndarray], stream: Any) -> None:
    fetched = [p.get(stream, out=_pinned(p.shape, p.dtype), blocking=False) for p in parts]
    stream.synchronize()
    for part, target in zip(fetched, targets, strict=True):
        target += part


def _order(matrix: np.ndarray) -> Literal["C", "F"]:
    """The order that ``matrix`` can be copied in without transposing it."""
    if matrix.flags.forc:
        return "C" if matrix.flags.c_contiguous else "F"
    return "F" if abs(matrix.strides[0]) < abs(matrix.strides[1]) else "C"


def _contiguous(matrix: np.ndarray) -> np.ndarray:
    """The driver uploads contiguous memory itself. Other rows are gathered in a pinned buffer."""
    if matrix.flags.forc:
        return matrix
    gathered = _pinned(matrix.shape, matrix.dtype, _order(matrix))
    gathered[...] = matrix
    return gathered


def _pinned(shape: tuple[int, ...], dtype: np.dtype, order: Literal["C", "F"] = "C") -> np.ndarray:
    count = math.prod(shape)
    memory = cupy().cuda.alloc_pinned_memory(max(count, 1) * dtype.itemsize)
    return np.frombuffer(memory, dtype, count).reshape(shape, order=order)
