"""From batches of cells to batches of values, with reading and writing on threads of their own."""

from __future__ import annotations

import collections
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from cuexplain.cli.cells import Converter
from cuexplain.cli.header import loose
from cuexplain.core.batching import MIB, Advance, batches
from cuexplain.core.errors import (
    DeviceError,
    InputError,
    TooLargeError,
    UnsupportedModelError,
    listing,
    require,
)
from cuexplain.data.table import as_table
from cuexplain.explain.explanation import Explanation

_BATCH_BYTES = 32 * MIB  # of values; about four batches are in memory at once
_MOST_BATCH_ROWS = 2**18
_CALLED_ROWS = 64  # a model that must be called is slow, so the bar moves after so many
_SAMPLE_ROWS = 20_000
_NOT_OF_A_ROW = (DeviceError, ImportError, MemoryError, TooLargeError, UnsupportedModelError)


def in_form(rows: pa.Table, form: str) -> Any:
    """The rows as the kind of table that the model takes."""
    if form == "arrow":
        return rows
    if form == "numpy" and (table := as_table(rows)).is_numeric:
        return table.numbers()
    require("pandas")
    frame = rows.to_pandas(use_threads=False)
    return frame.to_numpy() if form == "numpy" else frame


def naming_row(
    call: Callable[[pa.Table], Any], rows: pa.Table, where: Callable[[int], str], first_row: int = 0
) -> Any:
    """``call(rows)``. If the model refuses some row, halving finds the first for the error.

    A fault that shows with the first row, the last, and none at all, is not that of a row.
    """
    try:
        return call(rows)
    except Exception as error:
        if isinstance(error, _NOT_OF_A_ROW):
            raise
        start, stop = 0, len(rows)
        while stop - start > 1:
            middle = (start + stop) // 2
            start, stop = (start, middle) if _refusal(call, rows[start:middle]) else (middle, stop)
        own = _refusal(call, rows[start:stop])
        if own is None or (not start and all(_refusal(call, r) for r in (rows[-1:], rows[:0]))):
            raise
        fault = getattr(own, "fault", own)  # without a CellError's place in the batch
        raise InputError(f"{where(first_row + start)}: {fault}") from error


def _refusal(call: Callable[[pa.Table], Any], rows: pa.Table) -> Exception | None:
    try:
        call(rows)
    except Exception as error:
        return error
    return None


@dataclass
class Sample:
    """A uniform sample for the report: the rows that drew the lowest random tickets."""

    size: int
    tickets: np.ndarray = field(default_factory=lambda: np.empty(0))
    positions: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    rows: pa.Table | None = None
    values: np.ndarray | None = None

    def add(self, other: Sample) -> None:
        if other.rows is None or other.values is None:
            return
        if self.rows is None or self.values is None:
            self.rows, self.values = other.rows.slice(0, 0), other.values[:0]
        tickets = np.concatenate([self.tickets, other.tickets])
        chosen = np.sort(np.argpartition(tickets, min(self.size, len(tickets) - 1))[: self.size])
        own, theirs = np.split(chosen, [np.searchsorted(chosen, len(self.tickets))])
        theirs = theirs - len(self.tickets)
        parts = [self.rows.take(own), other.rows.take(theirs)]
        self.rows = pa.concat_tables(parts, promote_options="permissive")
        self.values = np.concatenate([self.values[own], other.values[theirs]])
        self.positions = np.concatenate([self.positions[own], other.positions[theirs]])
        self.tickets = tickets[chosen]


@dataclass
class Plan:
    """What turns a batch of the ``columns`` read into a batch of output."""

    columns: Sequence[str]  # as the file spells them: the features, then those kept
    features: Sequence[str]
    kept: Sequence[pa.Field]
    form: str
    empty: Explanation  # of no rows: it has the shapes, the names and the scale
    base_values: np.ndarray
    is_called: bool

    def __post_init__(self) -> None:
        titles = self.empty._by_feature()[0]
        if "output" in self.empty.axes:
            titles = titles + [f"base_value:{output}" for output in self.empty.output_labels]
        else:
            titles = [*titles, "base_value"]
        taken = set(map(loose, titles))
        kept = [f.with_name(f"{f.name}_value") if loose(f.name) in taken else f for f in self.kept]
        self.schema = pa.schema([*kept, *((title, pa.float64()) for title in titles)])
        if repeated := [
            n for n, count in collections.Counter(self.schema.names).items() if count > 1
        ]:
            raise InputError(f"The output would have two columns {listing(repeated)}. Rename one.")
        self.batch_rows = max(1, min(_MOST_BATCH_ROWS, _BATCH_BYTES // (8 * len(self.schema))))

    def new_sample(self) -> Sample:
        return Sample(min(_SAMPLE_ROWS, self.batch_rows))

    def explanation(self, sample: Sample) -> Explanation:
        """Its rows are labelled by the first kept column, or else by their numbers."""
        empty, rows, count = self.empty, sample.rows, len(self.features)
        assert rows is not None
        labels = np.array(rows[count].to_pylist(), object) if self.kept else sample.positions + 1
        return Explanation(
            sample.values,
            self.base_values if "output" in empty.axes else self.base_values[0],
            rows.select(range(count)),
            feature_names=empty.feature_names,
            output_names=empty.output_names,
            index=labels,
            axes=empty.axes,
            method=empty.method,
            scale=empty.scale,
            background_size=empty.background_size,
        )

    def run(
        self,
        explainer: Any,
        cells: Iterator[pa.Table],
        convert: Converter,
        write: Callable[[pa.Table], None],
        sample: Sample | None,
        advance: Advance,
        first_row: int = 0,
    ) -> int:
        """Explain and write every batch, and return the number of rows."""
        n_features, rng = len(self.features), np.random.default_rng(first_row)

        def read(table: pa.Table) -> tuple[pa.Table, list[Any]]:
            features = table.select(range(n_features)).rename_columns(list(self.features))
            return convert(features), table.columns[n_features:]

        def finish(rows: pa.Table, kept: list[Any], values: np.ndarray, start: int) -> None:
            by_column = np.ascontiguousarray(values.reshape(len(rows), -1).T)
            bases = [np.full(len(rows), base) for base in self.base_values]
            write(pa.table([*kept, *by_column, *bases], schema=self.schema))
            if sample is not None:
                positions = np.arange(start, start + len(rows))
                rows = rows.append_column("", kept[0]) if kept else rows
                sample.add(Sample(len(rows), rng.random(len(rows)), positions, rows, values))

        position = first_row
        written: Future[None] | None = None
        with (
            ThreadPoolExecutor(1) as writer,
            closing(_ahead(map(read, filter(len, cells)))) as ready,
        ):
            for rows, kept in ready:
                values = self._values(explainer, rows, advance, convert, position)
                if written is not None:
                    written.result()
                written = writer.submit(finish, rows, kept, values, position)
                position += len(rows)
            if written is not None:
                written.result()
        return position - first_row

    def _values(
        self, explainer: Any, rows: pa.Table, advance: Advance, convert: Converter, first_row: int
    ) -> np.ndarray:
        def explain(part: pa.Table) -> Any:
            return explainer.shap_values(in_form(part, self.form))

        parts = []
        for part in batches(len(rows), _CALLED_ROWS if self.is_called else len(rows)):
            parts.append(naming_row(explain, rows[part], convert.where, first_row + part.start))
            advance(part.stop - part.start)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _ahead(items: Iterable[Any]) -> Generator[Any]:
    """The items, each made on another thread while the one before it is in use."""
    iterator = iter(items)
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, iterator, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, iterator, None)
            yield item
