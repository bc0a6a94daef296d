"""A model's predictions on rows mixed from two sources, in batches of bounded size."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from cuexplain import kernels
from cuexplain.core.batching import MIB, Advance, allocate_result, batches, check_n_jobs
from cuexplain.core.device import (
    CPU,
    Array,
    Device,
    choose_device,
    chosen_automatically,
    gpu_problem,
    to_host,
)
from cuexplain.core.errors import InputError, ModelError, listing
from cuexplain.data.features import Aligned
from cuexplain.data.schema import Schema
from cuexplain.data.table import ArrayTable, FrameTable, SparseTable, Table, as_table
from cuexplain.explain import sparse
from cuexplain.models import stand_in
from cuexplain.models.predictor import Predictor
from cuexplain.models.witnesses import witness_rows

# A batch's most bytes and rows. A model's own arrays are a multiple of its input (a layer of 256
# float64 units on 2**16 rows is 128 MiB), so both stay well under the budget of 512 MiB.
_CPU_BATCH = 16 * MIB, 2**16
_GPU_BATCH = 128 * MIB, 2**19
_CACHED_BYTES, _CACHED_ROWS = 4 * MIB, 4096

_OUTPUTS_PER_COLUMN = 4  # no model makes larger arrays from its outputs, so they may take more

_SPARSE_WIDTH = 512  # wider sparse rows are mixed in their stored columns alone
_ROWS_COMPARED = 256

Block = tuple[slice, slice, Array]


class Mixer:
    """Calls a model on encoded rows, and on rows that take some columns from other rows.

    Sources are *encoded* matrices (see ``Schema``). A *mask* has one boolean per column: True keeps
    the cell of ``first``, False takes that of ``second``. Arguments may be on any device.
    Predictions are float64 on :attr:`device`, with the outputs along the last axis; do your own
    arithmetic on them inside ``with mixer.device.active()``, using ``mixer.device.xp``.

    ::

        mixer = Mixer(Predictor(model, data=data), data, device)
        background = mixer.encode(data)
        mixer = mixer.prepared_for(aligned)                 # its rows may have new levels
        rows = mixer.encode(aligned.table)
        mixer.predict(rows)                                 # (rows, outputs)
        mixer.cross_blocks(rows, background, masks)         # batches of (rows, masks, outputs)
        mixer.paired(rows, background, masks, order)        # (len(order), outputs)

    The model is always called from the caller's thread, on rows that it may keep or overwrite.

    Parameters
    ----------
    table
        The model gets rows of this table's kind and dtypes. Its columns are in the model's order.
    device
        A user's ``device=``. ``"auto"`` mixes where the model runs.
    n_jobs
        Threads for building a batch on the CPU.
    """

    def __init__(
        self, predictor: Predictor, table: Table, device: str = "auto", n_jobs: int | None = None
    ) -> None:
        self.predictor, self.n_jobs = predictor, check_n_jobs(n_jobs)
        self._is_auto = device == "auto"
        self._device = table.device if self._is_auto else choose_device(device, table.device)
        self._model_home = _model_device(predictor, table, self._device)
        if self._is_auto:
            self._device = chosen_automatically(self._model_home)
        self.schema = Schema.of(table)
        self._function: Callable[[Any], Array] = predictor
        self._columns: np.ndarray | None = None
        self._cpu_batch: tuple[int, int] | None = None

    @property
    def device(self) -> Device:
        """Where rows are mixed and predictions are gathered."""
        return chosen_automatically(self._device) if self._is_auto else self._device

    @property
    def _model_device(self) -> Device:
        """A library's GPU model also takes host rows, but a function may take only device rows."""
        is_free = self._is_auto and self.predictor.model.takes_host_rows
        return chosen_automatically(self._model_home) if is_free else self._model_home

    def _with(self, **changes: Any) -> Mixer:
        mixer = copy.copy(self)
        vars(mixer).update(changes)
        return mixer

    def widened(self, table: Table) -> Mixer:
        """A mixer that can also encode ``table``. Matrices encoded before stay valid."""
        is_pandas_or_array = not isinstance(table, FrameTable) or table.is_pandas_like
        if self.schema.is_plain and table.is_numeric and is_pandas_or_array:
            return self
        schema = self.schema.widened(table)
        needs_host = not (schema.is_plain or schema.template.device.is_gpu)
        return self._with(schema=schema, _model_home=CPU if needs_host else self._model_home)

    def prepared_for(self, rows: Aligned) -> Mixer:
        """:meth:`widened`, once it is clear that the model reads mixed rows as it reads these."""
        table, template = rows.table, self.schema.template
        differs = isinstance(table, SparseTable) != isinstance(template, SparseTable)
        if differs and np.isnan(self.predictor.model.absent):
            raise InputError(
                "XGBoost reads what a sparse matrix leaves out as missing, not as 0. "
                "Pass X and the background both sparse or both dense, as in training."
            )
        mixer = self if isinstance(template, SparseTable) else self.widened(table)
        # A Series has lost its columns' dtypes, so the background's are the best that is known.
        if type(table.native) is type(template.native) and not rows.given.is_row:
            mixer._check_dtypes(table)
        return mixer

    def _check_dtypes(self, table: Table) -> None:
        """Mixed rows have the background's dtypes, which must not change the model's answer."""
        template = self.schema.template
        if not (
            isinstance(table, FrameTable) and isinstance(template, FrameTable) and table.n_rows
        ):
            return
        sides = (
            list(frame.native.dtypes) if table.is_pandas_like else frame.frame.schema.dtypes()
            for frame in (table, template)
        )
        changed = [
            position
            for position, (own, wanted) in enumerate(zip(*sides, strict=True))
            if own != wanted and not (_is_category(wanted) and not _is_category(own))
        ]
        if not changed:
            return
        sample = table.rows(witness_rows(table)[:_ROWS_COMPARED])
        assert isinstance(sample, FrameTable)
        recast = as_table(self.schema.decode(to_host(self.encode(sample))))
        assert isinstance(recast, FrameTable)
        own = [sample.frame.get_column(sample.keys[p]).alias(recast.keys[p]) for p in changed]
        given = as_table(recast.frame.with_columns(*map(nw.maybe_reset_index, own)).to_native())
        wanted, found = (to_host(self._function(rows.on_host().native)) for rows in (given, recast))
        if abs(wanted - found).max() > 1e-5 * abs(wanted).max():
            raise InputError(
                f"Column {listing(map(table.label, changed))} has another dtype or time zone in X "
                "than in the background, and the model tells them apart. Convert one of them."
            )

    def calling(self, function: Callable[[Any], Array]) -> Mixer:
        """A mixer that calls ``function`` on the model's rows, in place of the predictor.

        It must return a (rows, outputs) array of numbers: class labels turned into codes, say.
        """
        return self._with(_function=function)

    def for_job(self, n_rows: int) -> Mixer:
        """A mixer for predicting about ``n_rows`` rows, which may use a ``StandIn``."""
        predictor = stand_in.for_job(self.predictor, n_rows, self.n_jobs)
        return self._with(predictor=predictor, _function=predictor)

    def in_cache(self, n_rows: int) -> Mixer:
        """A mixer for many passes over ``n_rows`` rows, whose batches stay in the CPU's cache.

        Only for a bare model of host arrays: any other call costs more than the cache saves.
        """
        is_array = isinstance(self.schema.template, ArrayTable)
        if not is_array or self._model_device.is_gpu or self.predictor.model.steps:
            return self
        return self._with(_cpu_batch=(_CACHED_BYTES, min(max(n_rows, _CACHED_ROWS), _CPU_BATCH[1])))

    @property
    def is_wide(self) -> bool:
        """Whether rows are sparse, and too wide to be mixed in all their columns."""
        template = self.schema.template
        return isinstance(template, SparseTable) and template.n_columns > _SPARSE_WIDTH

    def narrowed(self, *tables: Table) -> tuple[Mixer, np.ndarray]:
        """A mixer whose matrices hold only the columns in which these rows can differ, and those.

        The model still gets rows of full width, with nothing stored in the other columns.
        """
        if not self.is_wide:
            return self, np.arange(self.width)
        columns = np.unique(np.concatenate([*(table.native.indices for table in tables), [0]]))
        return self._with(_columns=columns), columns

    def like_template(self, table: Table) -> Table:
        """``table``, made sparse if the model gets sparse rows."""
        template = self.schema.template
        if isinstance(template, SparseTable) and not isinstance(table, SparseTable):
            return SparseTable(type(template.native)(to_host(table.numbers())))
        return table

    @property
    def width(self) -> int:
        return len(self.schema.fields if self._columns is None else self._columns)

    @property
    def batch_rows(self) -> int:
        """The most rows that the model gets in one call."""
        on_cpu = self._cpu_batch or _CPU_BATCH
        most_bytes, most_rows = _GPU_BATCH if self._model_device.is_gpu else on_cpu
        width = max(1, self.width, self.predictor.most_outputs // _OUTPUTS_PER_COLUMN)
        return max(1, min(most_rows, most_bytes // (8 * width)))

    def encode(self, table: Table) -> Array:
        """``table`` as a new dense matrix on :attr:`device`: float32 if it all is, else float64."""
        if isinstance(table, SparseTable):
            return self.device.put(sparse.encode(table.native, self._columns))
        table = table if self._columns is None else table.select(self._columns)
        return self.device.put(self.schema.encode(table))

    def model_rows(self, matrix: Array) -> Any:
        """An encoded matrix as the model takes it, which may share the matrix's memory."""
        schema, template = self.schema, self.schema.template
        if isinstance(template, SparseTable):
            return sparse.decode(to_host(matrix), template.native, self._columns)
        if not self._model_device.is_gpu:
            schema = Schema(template.on_host(), schema.fields) if template.device.is_gpu else schema
            return schema.decode(to_host(matrix))
        matrix = self._model_device.put(matrix)
        if isinstance(template, FrameTable) and not template.device.is_gpu:
            return matrix
        return schema.decode(matrix, keep_device=True)

    def _call(self, matrix: Array) -> Array:
        with self._model_device.active():
            return self.device.put(self._function(self.model_rows(matrix)), np.float64)

    def predict(self, matrix: Array, advance: Advance | None = None) -> Array:
        """(rows, outputs) for an encoded matrix of at least one row. ``advance`` counts rows."""

        def predict(rows: slice) -> tuple[slice, Array]:
            with Device.of(matrix).active():
                return rows, self._call(matrix[rows].copy())

        blocks = map(predict, batches(len(matrix), self.batch_rows))
        return self._gather(blocks, (len(matrix),), advance)

    def predict_table(self, table: Table, advance: Advance | None = None) -> Array:
        """(rows, outputs) for a table of at least one row, which is encoded a batch at a time."""
        table = self.like_template(table)

        def blocks() -> Iterator[tuple[slice, Array]]:
            for part in batches(table.n_rows, 64 if self.is_wide else self.batch_rows):
                rows = table if part.stop - part.start == table.n_rows else table.rows(part)
                narrow, _ = self.narrowed(rows)
                yield part, narrow._call(narrow.encode(rows))

        return self._gather(blocks(), (table.n_rows,), advance)

    def cross_blocks(self, first: Array, second: Array, masks: Array) -> Iterator[Block]:
        """Every row of ``first`` under every entry of a design, a batch at a time.

        Entry ``e`` is ``masks[e]`` with ``second[e]``. A one-dimensional mask serves every entry.
        Yields ``(rows, entries, predictions)``: two slices and a (rows, entries, outputs) array.
        A row's entries all come before later rows'.
        """
        first, second = self._sources(first, second)
        masks, n_entries = self._masks(masks), len(second)
        second_rows = self.device.put(np.arange(n_entries), np.int64)
        if len(masks) not in (1, n_entries):
            raise InputError(f"There are {len(masks)} masks for {n_entries} entries.")
        mix, xp = kernels.twin("mix", self.device), self.device.xp
        batch_rows = self.batch_rows  # which may fall once the model has been called
        for rows in batches(len(first), batch_rows // max(1, n_entries)):
            for entries in batches(n_entries, batch_rows):
                count = entries.stop - entries.start
                with self.device.active():
                    chosen = masks[entries] if len(masks) > 1 else xp.tile(masks, (count, 1))
                    mixed = mix.cross(
                        first[rows], second, second_rows[entries], chosen, self.n_jobs
                    )
                    predictions = self._call(mixed)
                yield rows, entries, predictions.reshape(-1, count, predictions.shape[1])

    def paired(self, first: Array, second: Array, masks: Array, first_rows: Array) -> Array:
        """(rows, outputs): row ``r`` mixes ``first[first_rows[r]]`` with ``second[r]`` under
        ``masks[r]``. A ``second`` of one row, or one mask, serves every row.
        """
        sources, count = (*self._sources(first, second), self._masks(masks)), len(first_rows)
        if count and not 0 <= int(first_rows.min()) <= int(first_rows.max()) < len(first):
            raise InputError(f"Row positions must be from 0 to {len(first) - 1}.")
        if any(len(source) not in (1, count) for source in sources[1:]):  # kernels trust them
            raise InputError(f"Cannot pair {count} rows with {len(second)} and their masks.")
        others = (np.arange(count) % len(source) for source in sources[1:])
        positions = [self.device.put(rows, np.int64) for rows in (first_rows, *others)]
        mix = kernels.twin("mix", self.device)

        def blocks() -> Iterator[tuple[slice, Array]]:
            for part in batches(count, self.batch_rows):
                with self.device.active():
                    own, other, mask = (rows[part] for rows in positions)
                    mixed = mix.paired(*sources, own, other, mask, self.n_jobs)
                    block = self._call(mixed)
                yield part, block

        return self._gather(blocks(), (count,), None)

    def coalitions(
        self,
        first: Array,
        second: Array,
        first_rows: Array,
        second_rows: Array,
        seats: Array,
        members: Array,
        n_pairs: int,
    ) -> Array:
        """(games, pairs, 2, outputs): each game under each coalition and under its complement.

        Game ``g`` mixes ``first[first_rows[g]]`` with ``second[second_rows[g]]``. Its masks are
        those of one packed table, ``members``, read through its own ``seats`` (see the kernel).
        Positions are not checked.
        """
        sources, members = self._sources(first, second), self.device.put(members, np.uint32)
        games = [self.device.put(part, np.int64) for part in (first_rows, second_rows, seats)]
        mix = kernels.twin("mix", self.device)

        def blocks() -> Iterator[tuple[Any, Array]]:
            for part in batches(len(seats), self.batch_rows // (2 * n_pairs)):
                for pairs in batches(n_pairs, self.batch_rows // 2):
                    with self.device.active():
                        chosen = games[0][part], games[1][part], games[2][part]
                        mixed = mix.coalitions(*sources, *chosen, members, pairs, self.n_jobs)
                        block = self._call(mixed)
                    yield (
                        (part, pairs),
                        block.reshape(part.stop - part.start, -1, 2, block.shape[1]),
                    )

        return self._gather(blocks(), (len(seats), n_pairs, 2), None)

    def _gather(
        self, blocks: Iterator[tuple[Any, Array]], shape: tuple[int, ...], advance: Advance | None
    ) -> Array:
        whole = None
        for where, block in blocks:
            if advance:
                advance(block.size // block.shape[-1])
            if block.shape[:-1] == shape:
                return block
            if whole is None:
                whole = allocate_result((*shape, block.shape[-1]), device=self.device)
            check_outputs(block, whole)
            with self.device.active():
                whole[where] = block
        if whole is None:
            raise InputError("There are no rows to predict. Pass at least one.")
        return whole

    def _sources(self, first: Array, second: Array) -> tuple[Array, Array]:
        if not first.shape[1:] == second.shape[1:] == (self.width,):
            raise InputError(f"Cannot mix shapes {first.shape} and {second.shape}.")
        dtype = np.float32 if first.dtype == second.dtype == np.float32 else np.float64
        return self.device.put(first, dtype), self.device.put(second, dtype)

    def _masks(self, masks: Array) -> Array:
        masks = self.device.put(masks, bool)
        if masks.shape[-1] != self.width:
            raise InputError(f"Masks have {masks.shape[-1]} columns, not {self.width}.")
        return masks if masks.ndim == 2 else masks[None]


def _model_device(predictor: Predictor, table: Table, chosen: Device) -> Device:
    """Where the rows that the model gets should be."""
    if not predictor.is_gpu_model:
        return CPU
    if table.device.is_gpu:
        return chosen if chosen.is_gpu else table.device
    # Sparse rows, text, categories, and the names that a pipeline selects by need host tables.
    needs_names = table.names is not None and bool(predictor.model.steps)
    if isinstance(table, SparseTable) or needs_names or not Schema.of(table).is_plain:
        return CPU
    if predictor.model.takes_host_rows and gpu_problem(chosen.gpu):
        return CPU
    return chosen if chosen.is_gpu else choose_device("cuda")


def _is_category(dtype: Any) -> bool:
    return str(dtype).lower().startswith(("categor", "enum"))


def check_outputs(block: Array, earlier: Array) -> None:
    if block.shape[-1] != earlier.shape[-1]:
        raise ModelError(
            f"The model returned {earlier.shape[-1]} outputs for some rows and "
            f"{block.shape[-1]} for others. It must always return the same number."
        )
