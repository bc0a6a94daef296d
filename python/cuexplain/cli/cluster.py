"""``--scheduler``: each Dask task streams some row groups to a part file of its own."""

from __future__ import annotations

import contextlib
import copy
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from cuexplain.cli.cells import Converter
from cuexplain.cli.parquet_source import ParquetSource, Piece
from cuexplain.cli.request import Request
from cuexplain.cli.stream import Counts, Plan, Sample, Write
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
    explainer: Any,
    job: tuple[Plan, Converter, Sample | None],
    reject: Write | None,
    access: Access,
    stack: contextlib.ExitStack,
) -> Counts:
    """The output takes its name when ``stack`` closes."""
    plan, convert, sample = job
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
        shared = (delayed(explainer), delayed(job), reject is not None)
        task = require("dask", "dask").delayed(_explain_piece, pure=False)
        tasks = [task(*shared, *work) for work in zip(pieces, parts, starts, strict=False)]
        counts = Counts()
        for future in distributed.as_completed(client.compute(tasks), loop=client.loop):
            done, notes, drawn = future.result()
            future.release()
            counts.add(done)
            for name, note in notes.items():
                convert.notes[name] = min(note, convert.notes.get(name, note))
            if sample is not None:
                sample.add(drawn)
            advance(done.explained + done.rejected)
    if not all(part.is_file() for part in parts):
        raise InputError(f"Some parts did not arrive in {request.output.parent}. {_SHARED}")
    if not parts:
        with table_writer(folder / "part-000000.parquet", ".parquet", plan.schema):
            pass
    if reject is not None:
        for part in parts:
            with pq.ParquetFile(_rejects_of(part)) as rejected:
                for batch in rejected.iter_batches():
                    reject(pa.table(batch.columns, schema=plan.rejects_schema))
    return counts


def _rejects_of(part: Path) -> Path:
    return part.with_name(f"rejects-of-{part.name}")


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
    explainer: Shared,
    job: Shared,
    rejects: bool,
    piece: Piece,
    part: Path,
    first_row: int,
) -> tuple[Counts, dict[str, Any], Sample | None]:
    plan, convert, sample = job.open()
    convert, sample = copy.deepcopy((convert, sample))
    convert.rows_before = first_row
    if not (piece.file.is_file() and part.parent.is_dir()):
        raise InputError(f"A worker cannot find {piece.file} or {part.parents[2]}. {_SHARED}")
    cells = piece.batches(plan.columns, plan.batch_rows)
    with contextlib.ExitStack() as stack:

        def writer(path: Path, schema: pa.Schema) -> Write:
            path = stack.enter_context(replacing(path))
            return stack.enter_context(table_writer(path, ".parquet", schema))

        write = writer(part, plan.schema)
        reject = writer(_rejects_of(part), plan.rejects_schema) if rejects else None
        counts = plan.run(
            explainer.open(), cells, convert, write, reject, sample, lambda _: None, first_row
        )
    return counts, convert.notes, sample
