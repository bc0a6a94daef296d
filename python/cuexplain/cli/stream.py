"""From batches of cells to batches of values, with reading and writing on threads of their own."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cuexplain.cli.cells import Converter
from cuexplain.cli.faults import naming_row, sifting
from cuexplain.cli.header import loose
from cuexplain.cli.outcomes import Outcomes
from cuexplain.core.batching import MIB, Advance, batches
from cuexplain.core.errors import require
from cuexplain.data.table import as_table
from cuexplain.explain import value_table
from cuexplain.explain.explanation import Explanation
from cuexplain.explain.jobs import kept_titles, value_columns, value_titles

Write = Callable[[pa.Table], None]

_BATCH_BYTES = 32 * MIB  # of values; about four batches are in memory at once
_MOST_BATCH_ROWS = 2**18
_CALLED_ROWS = 64  # a model that must be called is slow, so the bar moves after so many
_SAMPLE_ROWS = 20_000


def in_form(rows: pa.Table, form: str) -> Any:
    """The rows as the kind of table that the model takes."""
    if form == "arrow":
        return rows
    if form == "numpy" and (table := as_table(rows)).is_numeric:
        return table.numbers()
    require("pandas")
    frame = rows.to_pandas(use_threads=False)
    return frame.to_numpy() if form == "numpy" else frame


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
class Counts:
    """How many rows were explained and rejected, and the first rejected one with its cause."""

    explained: int = 0
    rejected: int = 0
    first_reject: tuple[int, str] | None = None

    def add(self, other: Counts) -> None:
        self.explained += other.explained
        self.rejected += other.rejected
        self.first_reject = min(filter(None, (self.first_reject, other.first_reject)), default=None)


@dataclass
class _Batch:
    """``cells`` are the features as the file has them, and ``rows`` as the model takes them."""

    cells: pa.Table
    rows: pa.Table
    kept: list[Any]
    causes: np.ndarray | None  # with --rejects, why each row is rejected, or None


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
    outcomes: Outcomes
    with_values: bool

    def __post_init__(self) -> None:
        titles = value_titles(self.empty)
        values = [pa.field(title, pa.float64()) for title in titles] if self.with_values else []
        added = _apart(self.outcomes.fields, [f.name for f in values], "model_{}")
        names = kept_titles([f.name for f in self.kept], [f.name for f in (*added, *values)], loose)
        kept = list(map(pa.Field.with_name, self.kept, names))
        described = value_table.metadata(self.empty, names, titles) if values else None
        self.schema = pa.schema([*kept, *added, *values], described)
        width = len(kept) + len(added) + len(titles)
        self.batch_rows = max(1, min(_MOST_BATCH_ROWS, _BATCH_BYTES // (8 * width)))
        kept_names = {f.name for f in self.kept}
        self._copied = [p for p, name in enumerate(self.features) if name not in kept_names]
        cells = [pa.field(self.features[p], pa.string()) for p in self._copied]
        why = [pa.field("row", pa.int64()), pa.field("cause", pa.string())]
        why = _apart(why, [*kept_names, *self.features], "rejected_{}")
        self.rejects_schema = pa.schema([*self.kept, *why, *cells])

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
            classes=empty.classes,
        )

    def run(
        self,
        explainer: Any,
        cells: Iterator[pa.Table],
        convert: Converter,
        write: Write,
        reject: Write | None,
        sample: Sample | None,
        advance: Advance,
        first_row: int = 0,
    ) -> Counts:
        """Explain and write every batch. Without ``reject``, a row that fails is an error."""
        n_features, rng = len(self.features), np.random.default_rng(first_row)
        counts, outcomes = Counts(), self.outcomes.of(explainer)

        def read(table: pa.Table) -> _Batch:
            features = table.select(range(n_features)).rename_columns(list(self.features))
            causes = None if reject is None else np.full(len(table), None)
            readable = features
            if causes is not None and table.num_columns > len(self.columns):  # of ragged lines
                is_ragged = table.columns[-1].is_valid()
                causes[is_ragged.to_numpy()] = table.columns[-1].drop_null().to_pylist()
                blanked = [pc.if_else(is_ragged, None, column) for column in features.columns]
                readable = pa.table(blanked, names=features.column_names)
            kept = table.columns[n_features : len(self.columns)]
            return _Batch(features, convert(readable, causes), kept, causes)

        def explain(rows: pa.Table) -> tuple[np.ndarray, list[np.ndarray]]:
            own = in_form(rows, self.form)
            values = explainer.shap_values(own)
            return values, outcomes(own, values)

        def finish(batch: _Batch, results: list[Any], start: int) -> None:
            rows, kept, taken = batch.rows, batch.kept, np.arange(len(batch.rows))
            if reject is not None and batch.causes is not None and batch.causes.any():
                is_rejected = batch.causes.astype(bool)
                refused, taken = taken[is_rejected], taken[~is_rejected]
                reject(self._rejects(batch, refused, start))
                first = start + int(refused[0]), batch.causes[refused[0]]
                counts.add(Counts(0, len(refused), first))
                rows, kept = rows.take(taken), [column.take(taken) for column in kept]
            if not results:
                return
            values = _joined([values for values, _ in results])
            added = map(_joined, zip(*(own for _, own in results), strict=True))
            columns = [*kept, *self.outcomes.to_arrow(added)]
            columns += value_columns(values, self.base_values) if self.with_values else []
            write(pa.table(columns, schema=self.schema))
            counts.explained += len(rows)
            if sample is not None:
                rows = rows.append_column("", kept[0]) if kept else rows
                sample.add(Sample(len(rows), rng.random(len(rows)), start + taken, rows, values))

        position = first_row
        written: Future[None] | None = None
        with (
            ThreadPoolExecutor(1) as writer,
            closing(_ahead(map(read, filter(len, cells)))) as ready,
        ):
            for batch in ready:
                results = list(self._results(explain, batch, advance, convert, position))
                if written is not None:
                    written.result()
                written = writer.submit(finish, batch, results, position)
                position += len(batch.rows)
            if written is not None:
                written.result()
        return counts

    def _results(
        self, explain: Any, batch: _Batch, advance: Advance, convert: Converter, first_row: int
    ) -> Iterator[Any]:
        rows, causes = batch.rows, batch.causes
        for part in batches(len(rows), _CALLED_ROWS if self.is_called else len(rows)):
            if causes is None:
                yield naming_row(explain, rows[part], convert.where, first_row + part.start)
            else:
                sound = part.start + np.flatnonzero(~causes[part].astype(bool))
                yield from sifting(explain, rows, sound, causes, not self.is_called)
            advance(part.stop - part.start)

    def _rejects(self, batch: _Batch, refused: np.ndarray, first_row: int) -> pa.Table:
        assert batch.causes is not None
        why = [first_row + refused + 1, batch.causes[refused].tolist()]
        cells = [_as_text(batch.cells.column(p).take(refused)) for p in self._copied]
        kept = [column.take(refused) for column in batch.kept]
        return pa.table([*kept, *why, *cells], schema=self.rejects_schema)


def _apart(fields: Sequence[pa.Field], taken: Iterable[str], pattern: str) -> list[pa.Field]:
    """The fields, renamed by ``pattern`` where their names are taken."""
    names = set(map(loose, taken))
    return [f.with_name(pattern.format(f.name)) if loose(f.name) in names else f for f in fields]


def _joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _as_text(cells: Any) -> Any:
    try:
        return cells.cast(pa.string())
    except pa.ArrowException:
        return [None if cell is None else str(cell) for cell in cells.to_pylist()]


def _ahead(items: Iterable[Any]) -> Generator[Any]:
    """The items, each made on another thread while the one before it is in use."""
    iterator = iter(items)
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, iterator, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, iterator, None)
            yield item
