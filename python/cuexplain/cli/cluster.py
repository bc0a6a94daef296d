"""``--scheduler``: each Dask task streams some row groups to a part file of its own."""

from __future__ import annotations

import contextlib
import copy
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cuexplain.cli.cells import Converter
from cuexplain.cli.parquet_source import ParquetSource, Piece
from cuexplain.cli.request import Request
from cuexplain.cli.stream import Plan, Sample
from cuexplain.cli.writing import table_writer
from cuexplain.core.batching import progress
from cuexplain.core.errors import InputError, require
from cuexplain.core.files import Access, hidden_folder, replacing
from cuexplain.dask import delayed
from cuexplain.explain.jobs import Shared

_TASK_ROWS = 2**20
_TASKS_PER_THREAD = 4
_SHARED = "The workers must see the input and the output folder under the same paths."


def run(
    request: Request,
    source: Any,
    plan: Plan,
    explainer: Any,
    convert: Converter,
    sample: Sample | None,
    access: Access,
    stack: contextlib.ExitStack,
) -> int:
    """Returns the number of rows. The output takes its name when ``stack`` closes."""
    if not isinstance(source, ParquetSource) or request.output.suffix.lower() != ".parquet":
        raise InputError(
            "--scheduler reads Parquet and writes Parquet. Convert the CSV file first."
        )
    distributed = require("distributed", "dask")
    folder = stack.enter_context(_new_folder(request.output, access))
    with _connect(request.scheduler) as client, progress(source.n_rows, request.quiet) as advance:
        threads = sum(client.nthreads().values())
        pieces = source.pieces(min(_TASK_ROWS, source.n_rows // (_TASKS_PER_THREAD * threads or 1)))
        parts = [folder / f"part-{number:06}.parquet" for number in range(len(pieces))]
        starts = itertools.accumulate((piece.n_rows for piece in pieces), initial=0)
        job = (
            delayed(explainer),
            delayed((plan, convert, sample)),
        )
        task = require("dask", "dask").delayed(_explain_piece, pure=False)
        tasks = [task(*job, *work) for work in zip(pieces, parts, starts, strict=False)]
        n_rows = 0
        for future in distributed.as_completed(client.compute(tasks), loop=client.loop):
            done, notes, drawn = future.result()
            future.release()
            n_rows += done
            for name, note in notes.items():
                convert.notes[name] = min(note, convert.notes.get(name, note))
            if sample is not None:
                sample.add(drawn)
            advance(done)
    if not all(part.is_file() for part in parts):
        raise InputError(f"Some parts did not arrive in {request.output.parent}. {_SHARED}")
    if not parts:
        with table_writer(folder / "part-000000.parquet", ".parquet", plan.schema):
            pass
    return n_rows


@contextlib.contextmanager
def _new_folder(path: Path, access: Access) -> Iterator[Path]:
    """Yield a hidden folder whose parts appear under ``path`` if the block succeeds."""
    if path.exists() or path.is_symlink():
        raise InputError(f"{path} exists. With --scheduler the output is a new folder.")
    if not path.absolute().parent.is_dir():
        raise InputError(f"Cannot write {path}: there is no folder {path.parent}.")
    with hidden_folder(path.absolute().parent) as hidden:
        working, closed, whole = (Path(hidden, name) for name in ("working", "closed", "whole"))
        working.mkdir()
        try:
            yield working
        finally:  # a task that still runs could otherwise add a file while the folder is removed
            working.rename(closed)
        whole.mkdir()
        for part in closed.glob("part-*.parquet"):  # and not what a killed worker left
            access.restrict(part.rename(whole / part.name))
        access.restrict(whole)
        whole.rename(path)


@contextlib.contextmanager
def _connect(address: str | None) -> Iterator[Any]:
    distributed = require("distributed", "dask")
    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {address!r} ({error}). Check that it runs, and "
            "that the address looks like tcp://HOST:8786."
        ) from error
    with client:
        patience = require("dask", "dask").config.get("distributed.comm.timeouts.connect")
        try:
            client.wait_for_workers(1, timeout=patience)
        except TimeoutError as error:
            raise InputError(f"The scheduler at {address} has no workers. Start some.") from error
        yield client


def _explain_piece(
    explainer: Shared, job: Shared, piece: Piece, part: Path, first_row: int
) -> tuple[int, dict[str, Any], Sample | None]:
    plan, convert, sample = job.open()
    convert, sample = copy.deepcopy((convert, sample))
    convert.rows_before = first_row
    if not (piece.file.is_file() and part.parent.is_dir()):
        raise InputError(f"A worker cannot find {piece.file} or {part.parents[2]}. {_SHARED}")
    cells = piece.batches(plan.columns, plan.batch_rows)
    with replacing(part) as path, table_writer(path, ".parquet", plan.schema) as write:
        n_rows = plan.run(
            explainer.open(), cells, convert, write, sample, lambda _: None, first_row
        )
    return n_rows, convert.notes, sample
