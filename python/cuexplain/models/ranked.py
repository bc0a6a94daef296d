"""A tree model with the ranks of a whole table, for methods that vary a few columns at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

from cuexplain.core.batching import batches, run_threads
from cuexplain.core.device import CPU, to_host
from cuexplain.core.errors import UnsupportedModelError
from cuexplain.data.table import Table
from cuexplain.kernels.cpu.ranks import rank_rows, sum_trees
from cuexplain.kernels.cpu.simd import aligned_zeros
from cuexplain.kernels.cpu.variants import Walker
from cuexplain.kernels.thresholds import TILE
from cuexplain.models.compiled import CompiledModel
from cuexplain.models.ensemble import Ensemble
from cuexplain.models.inputs import rows_from
from cuexplain.models.libraries import fitted_model, is_a
from cuexplain.models.readers import read_ensemble
from cuexplain.models.trust import LiveCheck

_CELLS_RANKED_AT_ONCE = 2**21
_ROWS_COMPARED = 32
_OWN_CODE = ("sklearn", "xgboost", "lightgbm", "catboost")
_OWN_LABEL_RULE = ("BaseSVC", "SVC", "BaseThresholdClassifier", "OneVsOneClassifier")
_INNER_MODELS = ("best_estimator_", "final_estimator_", "estimator_", "estimator")
MARGIN_METHODS = ("margin", "decision_function")


class RankedRows:
    """The trees of a live model, held against it, and host rows in the caller's column order.

    Attributes
    ----------
    ranks
        (tiles, features, TILE), for the features that are split on.
    column_of_feature
        The caller's column behind each of those features.
    sample
        A few of the rows, in the model's column order, on which to compare outputs.
    """

    def __init__(self, ensemble: Ensemble, table: Table, n_jobs: int | None) -> None:
        self.ensemble, self.n_rows, self.n_jobs = ensemble, table.n_rows, n_jobs
        self.trees = CompiledModel(ensemble).trees()
        self.walker = Walker(self.trees)
        self.offset = ensemble.intercept + self.trees.expected
        self.magnitude = float((abs(ensemble.intercept) + self.trees.magnitude).max())
        self._order = ensemble.inputs.match(table)
        columns = ensemble.inputs.feature_column[self.trees.edges.features]
        self.column_of_feature = columns if self._order is None else self._order[columns]
        self.ranks = self.rank(table)
        self.sample, self.sample_margins = self.check(table, self.ranks)

    @staticmethod
    def of(model: Any, table: Table, n_jobs: int | None) -> RankedRows | None:
        """None if the model has to be called instead."""
        if model is None or table.device.is_gpu or not _is_library_code(model):
            return None
        try:
            ensemble = read_ensemble(model)
        except UnsupportedModelError:
            return None
        n_features = len(np.unique(ensemble.nodes.feature[ensemble.nodes.left >= 0]))
        if not n_features or 16 * n_features * table.n_rows > CPU.free_bytes():
            return None
        return RankedRows(ensemble, table, n_jobs)

    def _ordered(self, table: Table) -> Table:
        return table if self._order is None else table.select(self._order)

    def rank(self, table: Table) -> np.ndarray:
        """The ranks of any rows with the same columns."""
        edges, inputs, table = self.trees.edges, self.ensemble.inputs, self._ordered(table)
        ranks = aligned_zeros((-(-table.n_rows // TILE), len(edges.features), TILE), np.uint32)

        def fill(tiles: slice) -> None:
            rows = slice(tiles.start * TILE, tiles.stop * TILE)
            part = table if len(ranks[tiles]) == len(ranks) else table.rows(rows)
            with rows_from(rows.start):
                found = rank_rows(edges, *inputs.matrix(part, edges.features))
            ranks[tiles, :, : found.shape[2]] = found

        width = TILE * (len(edges.features) + inputs.extra_columns)
        run_threads(fill, batches(len(ranks), _CELLS_RANKED_AT_ONCE // width), self.n_jobs)
        return ranks

    def check(self, table: Table, ranks: np.ndarray) -> tuple[Table, np.ndarray]:
        """Hold a few rows against the live model. Returns them, and their margins."""
        count = min(table.n_rows, _ROWS_COMPARED)
        chosen = np.linspace(0, table.n_rows - 1, count).astype(np.intp)
        tile = aligned_zeros((1, ranks.shape[1], TILE), np.uint32)
        tile[0, :, :count] = ranks[chosen // TILE, :, chosen % TILE].T
        rows = self._ordered(table.rows(chosen))
        margins = sum_trees(self.trees, tile, count) + self.offset
        LiveCheck(self.ensemble)(rows, margins, self.magnitude, 1e-12)
        return rows, margins

    def linked(self, margins: np.ndarray) -> np.ndarray:
        """The link of margins whose last axis runs over outputs. It may overwrite them."""
        link = self.ensemble.link
        if link.kind != "logistic":
            return link(margins)
        margins *= -link.scale  # in place: Link's logaddexp would cost more than the trees
        with np.errstate(over="ignore"):
            np.exp(margins, out=margins)
        margins += 1
        return np.reciprocal(margins, out=margins)

    def agrees(self, ours: np.ndarray, own: Any) -> bool:
        """Whether outputs made from ``sample_margins`` are the live model's, to its rounding."""
        own = to_host(own)
        if own.size != ours.size:
            return False
        if own.dtype.kind != "f" or ours.dtype.kind != "f":
            return bool((own.ravel() == ours.ravel()).all())
        slack = (1e3 * self.ensemble.precision + 1e-9) * abs(own).max()
        return bool(abs(own.ravel() - ours.ravel()).max() <= slack)


def _is_library_code(model: Any) -> bool:
    """A user's subclass may predict anything, whatever its trees say."""
    model = fitted_model(model)
    if type(model).__module__.partition(".")[0] not in _OWN_CODE:
        return False
    return _is_library_code(model.steps[-1][1]) if is_a(model, "Pipeline") else True


def has_own_label_rule(model: Any) -> bool:
    """Whether ``predict`` may give another class than the one with the highest score."""
    if is_a(model, "Pipeline"):
        return has_own_label_rule(model.steps[-1][1])
    library = type(model).__module__.partition(".")[0]
    if is_a(model, *_OWN_LABEL_RULE) or library not in (*_OWN_CODE, "cuml"):
        return True
    if is_a(model, "CatBoostClassifier"):
        return bool(model.is_fitted() and model.get_probability_threshold() != 0.5)
    inner = (getattr(model, name, None) for name in _INNER_MODELS)
    return any(has_own_label_rule(part) for part in inner if part is not None)


def as_rows(words: np.ndarray, n_rows: int) -> np.ndarray:
    """A kernel's (words, ..., WORD) as (rows, ...)."""
    return np.moveaxis(words, -1, 1).reshape(-1, *words.shape[1:-1])[:n_rows]
