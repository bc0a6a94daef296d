"""Scores of a model with one group of columns shuffled: from its parts, or by calling it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from cuexplain.core.batching import MIB, Advance, batches, run_threads, thread_count
from cuexplain.core.errors import UnsupportedModelError
from cuexplain.data.table import FrameTable, SparseTable, Table, as_table
from cuexplain.explain.mixer import Mixer
from cuexplain.importance.scoring import Scoring
from cuexplain.kernels.cpu.ranks import WORD
from cuexplain.kernels.cpu.simd import aligned_zeros
from cuexplain.kernels.thresholds import TILE
from cuexplain.models import heads
from cuexplain.models.composite import read_composite
from cuexplain.models.ranked import RankedRows

_MARGIN_BYTES = 256 * MIB  # of the shuffles that share one walk down the rows' own paths
_TASK_CELLS = 2**18
_TIE_BITS = 36  # far above the rounding of a sum of trees, far below any real difference

Scores = tuple[float, np.ndarray]  # the baseline, and (groups, repeats)


def readable_rows(scoring: Scoring, table: Table, n_jobs: int | None) -> RankedRows | None:
    """None if the model must be called, as it must where its own rounding decides ties.

    An isotonic curve ties many rows. So do a linear classifier's whole-number columns and its
    saturated probabilities, and its margins have no bound to round ours to.
    """
    if (predictor := scoring.scores) is None:
        return None
    try:
        composite = read_composite(predictor)
    except UnsupportedModelError:
        return None
    is_linear_score = composite.linear is not None and not predictor.model.is_regressor
    if is_linear_score or heads.has_step(composite.steps, heads.Interpolated):
        return None
    return RankedRows.of(predictor, table, np.arange(table.n_columns), n_jobs)


class TreeOutputs:
    """Turns margins into what the method that a scorer calls would have returned."""

    def __init__(self, rows: RankedRows, scoring: Scoring, table: Table) -> None:
        self.rows, self._scoring = rows, scoring
        self._dtype = scoring.output(table.rows(slice(0, 1)).copy().native).dtype
        self._is_classifier = rows.composite.predictor.model.classes is not None
        self._quantum = 2.0 ** (np.frexp(rows.magnitude)[1] - _TIE_BITS)

    def __call__(self, margins: np.ndarray) -> np.ndarray:
        """May overwrite ``margins``, which are (rows, outputs)."""
        if not self._is_classifier:
            margins[abs(margins) < self._quantum / 1024] = 0  # some metrics reject -1e-17
        else:  # a forest's tied votes must stay tied, for the label and for ranking metrics
            margins = np.rint(margins / self._quantum) * self._quantum
        output = self._scoring.from_scores(self.rows.head(margins))
        return output.astype(self._dtype, copy=False) if self._dtype.kind == "f" else output


def scores_from_trees(
    outputs: TreeOutputs,
    scoring: Scoring,
    group_of_column: np.ndarray,
    orders: list[np.ndarray],
    advance: Advance,
) -> Scores:
    rows = outputs.rows
    of_feature = group_of_column[rows.column_of_feature]
    used = np.unique(of_feature if rows.terms is None else group_of_column)
    group = np.searchsorted(used, of_feature)
    scores = np.empty((group_of_column.max() + 1, len(orders)))
    by_row = np.ascontiguousarray(rows.ranks.transpose(0, 2, 1))
    by_row = by_row.reshape(len(by_row) * TILE, len(of_feature))
    at_once = max(1, _MARGIN_BYTES // (8 * rows.n_rows * len(rows.offset)))
    baseline = None
    for groups in batches(len(used), at_once):
        count = groups.stop - groups.start
        local = np.where(
            (group >= groups.start) & (group < groups.stop), group - groups.start, count
        )
        for repeats in batches(len(orders), at_once // count):
            own, changes = _margins(rows, by_row, local, count, orders[repeats])
            trees_alone = own
            if rows.terms is not None:
                own = own + rows.terms.sum(axis=1)
            if baseline is None:
                scores[:] = baseline = scoring.of_output(outputs(own.copy()))
            for at, number in enumerate(used[groups]):
                if rows.terms is not None:  # a huge cell must not be added and taken away again
                    is_moved = np.append(group_of_column == number, False)
                    moved, rest = (
                        side.astype(float) @ rows.terms for side in (is_moved, ~is_moved)
                    )
                for repeat, order in enumerate(orders[repeats]):
                    margins = trees_alone + changes[repeat, at]
                    if rows.terms is not None:
                        margins += rest + moved[order]
                    scores[number, repeats.start + repeat] = scoring.of_output(outputs(margins))
                    advance(1)
    assert baseline is not None
    return baseline, scores


def _margins(
    rows: RankedRows, by_row: np.ndarray, group: np.ndarray, count: int, orders: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The margins as (rows, outputs), and their changes as (repeats, groups, rows, outputs)."""
    n_tiles, n_features, n_outputs = *rows.ranks.shape[:2], len(rows.offset)
    n_words = -(-rows.n_rows // WORD)
    if not n_features:
        nothing = np.zeros((rows.n_rows, n_outputs))
        return nothing + rows.offset, np.broadcast_to(nothing, (len(orders), count, *nothing.shape))
    own = np.zeros((n_outputs, n_words, WORD))
    changes = np.zeros((len(orders), count, *own.shape))

    def fill(tiles: slice) -> None:
        start, stop = tiles.start * TILE, min(tiles.stop * TILE, rows.n_rows)
        ranks = rows.ranks[tiles]
        donors = aligned_zeros((len(ranks), len(orders), n_features, TILE), np.uint32)
        for repeat, order in enumerate(orders):
            taken = by_row.take(np.resize(order[start:stop], len(ranks) * TILE), axis=0)
            donors[:, repeat] = taken.reshape(-1, TILE, n_features).transpose(0, 2, 1)
        sums, moved = rows.walker.swapped_rows(ranks, donors, stop - start, group, count)
        words = slice(start // WORD, start // WORD + len(sums))
        own[:, words], changes[..., words, :] = sums.swapaxes(0, 1), moved.transpose(2, 3, 1, 0, 4)

    size = _TASK_CELLS // (TILE * len(orders) * (n_features + count * n_outputs))
    size = min(size, -(-n_tiles // thread_count(rows.n_jobs)))
    run_threads(fill, batches(n_tiles, size), rows.n_jobs)
    own = own.reshape(n_outputs, -1)[:, : rows.n_rows].T + rows.offset
    return own, changes.reshape(*changes.shape[:3], -1)[..., : rows.n_rows].swapaxes(2, 3)


def scores_from_calls(
    mixer: Mixer,
    table: Table,
    scoring: Scoring,
    group_of_column: np.ndarray,
    orders: list[np.ndarray],
    advance: Advance,
) -> Scores:
    """Only the shuffled columns are rewritten between calls, so the model's time is the cost."""
    shuffler: _Matrix | _Frame | _Sparse
    if isinstance(table, SparseTable):
        shuffler = _Sparse(table)
    elif isinstance(table, FrameTable) and not (mixer.device.is_gpu or table.device.is_gpu):
        shuffler = _Frame(mixer, table)
    else:
        shuffler = _Matrix(mixer, table)
    scores = np.empty((group_of_column.max() + 1, len(orders)))
    with mixer.device.active():
        baseline = shuffler.baseline(scoring)
        for group in range(len(scores)):
            columns = np.flatnonzero(group_of_column == group)
            for repeat, rows in enumerate(shuffler.shuffles(columns, orders)):
                scores[group, repeat] = scoring.of_rows(rows)
                advance(1)
    return baseline, scores


def _differ(first: Any, second: Any) -> bool:
    return bool(((first != second) & ((first == first) | (second == second))).any())


class _Matrix:
    def __init__(self, mixer: Mixer, table: Table) -> None:
        self._mixer, self._matrix = mixer, mixer.encode(table)
        self._is_overwritten = True

    def baseline(self, scoring: Scoring) -> float:
        """Also finds whether the model writes to its input, as a scaler with copy=False does."""
        lent = self._matrix.copy()
        score = scoring.of_rows(self._mixer.model_rows(lent))
        self._is_overwritten = _differ(lent, self._matrix)
        return score

    def shuffles(self, columns: np.ndarray, orders: list[np.ndarray]) -> Iterator[Any]:
        matrix = self._matrix
        own = matrix[:, columns]
        for order in orders:
            matrix[:, columns] = own[order]
            yield self._mixer.model_rows(matrix.copy() if self._is_overwritten else matrix)
        matrix[:, columns] = own


class _Frame:
    def __init__(self, mixer: Mixer, table: FrameTable) -> None:
        self._mixer, self._table = mixer, table
        self._lent: Any = table.copy()
        self._is_overwritten = True

    def baseline(self, scoring: Scoring) -> float:
        lent = self._table.copy()
        score = scoring.of_rows(lent.native)
        try:
            before, after = (
                self._mixer.encode(self._table),
                self._mixer.encode(as_table(lent.native)),
            )
            self._is_overwritten = before.shape != after.shape or _differ(before, after)
        except (ValueError, IndexError):  # it changed the columns themselves
            self._is_overwritten = True
        return score

    def shuffles(self, columns: np.ndarray, orders: list[np.ndarray]) -> Iterator[Any]:
        own = [self._table.frame.get_column(self._table.keys[at]) for at in columns]
        for order in orders:
            source: Any = self._table.copy() if self._is_overwritten else self._lent
            if source.is_pandas_like:
                rows = source.native.copy(deep=False)
                for at, series in zip(columns, own, strict=True):
                    rows.isetitem(at, series.to_native().take(order).set_axis(rows.index))
                yield rows
            else:
                yield source.frame.with_columns(*(series[order] for series in own)).to_native()


class _Sparse:
    """Shuffling a column only renumbers its entries' rows, so stored zeros stay stored."""

    def __init__(self, table: Table) -> None:
        self._by_column = table.native.tocsc(copy=True)

    def baseline(self, scoring: Scoring) -> float:
        return scoring.of_rows(self._by_column.tocsr())

    def shuffles(self, columns: np.ndarray, orders: list[np.ndarray]) -> Iterator[Any]:
        matrix = self._by_column
        entries = np.concatenate([np.arange(*matrix.indptr[at : at + 2]) for at in columns])
        own, place = matrix.indices[entries], np.empty(matrix.shape[0], np.intp)
        for order in orders:
            place[order] = np.arange(len(order))
            matrix.indices[entries] = place[own]
            yield matrix.tocsr()
        matrix.indices[entries] = own
