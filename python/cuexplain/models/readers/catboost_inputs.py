"""CatBoost's categories. It hashes them, so we ask it which way each one goes."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cuexplain.core.batching import batches
from cuexplain.core.device import Array
from cuexplain.core.errors import require
from cuexplain.data.columns import Column, as_levels
from cuexplain.data.table import SparseTable, Table
from cuexplain.kernels.nodes import starts_of
from cuexplain.models.containers import PoolTable
from cuexplain.models.inputs import CellError, Inputs, first_row
from cuexplain.models.readers.catboost_json import from_document, true_border
from cuexplain.models.readers.known import check_known

_LEAVES_AT_ONCE = 2**24


@dataclass
class CatBoostInputs(Inputs):
    """After one feature for each column come those derived from a categorical column: whether it
    is one value, or how many borders a statistic of it passes.

    ``probe`` is a CatBoost model with one stump for each distinct test: first the categorical ones,
    then the numeric ones, each sorted by feature. ``probe_starts`` says where each derived
    feature's stumps start, and where the last end. ``probe_features`` and ``probe_borders`` are
    each stump's test in our terms.
    """

    categorical: list[int] = field(default_factory=list)
    probe: Any = None
    probe_starts: Any = None
    probe_features: Any = None
    probe_borders: Any = None

    @staticmethod
    def read(document: dict[str, Any], tests: list[Any], model: Any) -> tuple[Any, ...]:
        """The inputs; each test's feature, border and way for NaN, with a spare for leaves; and
        whether any test combines columns."""
        info = document["features_info"]
        floats, categories = (
            info.get("float_features") or [],
            info.get("categorical_features") or [],
        )
        kinds = ("FloatFeature", "OneHotFeature", "OnlineCtr")
        check_known(model, "kind of split", (test["split_type"] for test in tests), kinds)
        rules = (entry.get("nan_value_treatment", "AsIs") for entry in floats)
        check_known(model, "rule for NaN", rules, ("AsIs", "AsFalse", "AsTrue"))
        n_columns = len(model.feature_names_)
        float_of = {entry["feature_index"]: entry for entry in floats}
        column_of = {entry["feature_index"]: entry["flat_feature_index"] for entry in categories}
        statistics = info.get("ctrs") or []
        counts = [len(entry.get("borders") or ()) for entry in floats]
        counts += [len(entry.get("values") or ()) for entry in categories]
        statistic_starts = sum(counts) + starts_of([len(entry["borders"]) for entry in statistics])

        feature, border = np.zeros(len(tests) + 1, np.int64), np.zeros(len(tests) + 1)
        missing_left = np.ones(len(tests) + 1, bool)
        stumps = {t["split_index"]: t for t in tests if t["split_type"] != "FloatFeature"}
        derived: dict[int, tuple[int, float]] = {}
        columns, firsts, combines, previous = [], [], False, None
        for nth, (index, test) in enumerate(sorted(stumps.items())):
            statistic = int(np.searchsorted(statistic_starts, index, "right")) - 1
            if statistic < 0 or statistic != previous:
                sources = [test] if statistic < 0 else statistics[statistic]["elements"]
                combines |= len(sources) > 1
                columns.append(column_of[sources[0]["cat_feature_index"]])
                firsts.append(nth)
            derived[index], previous = (
                (n_columns + len(columns) - 1, nth - firsts[-1] + 0.5),
                statistic,
            )
        for i, test in enumerate(tests):
            if test["split_type"] == "FloatFeature":
                entry = float_of[test["float_feature_index"]]
                feature[i], border[i] = entry["flat_feature_index"], true_border(test["border"])
                is_largest = entry.get("nan_value_treatment") == "AsTrue"  # NaN becomes infinity
                missing_left[i] = not is_largest or border[i] == np.inf
            else:
                feature[i], border[i] = derived[test["split_index"]]

        inputs = CatBoostInputs.plain(
            n_columns,
            tuple(map(str, model.feature_names_)) or None,
            feature_column=np.array([*range(n_columns), *columns], np.int64),
            categorical=sorted(column_of.values()),
            probe_starts=np.array([*firsts, len(stumps)], np.int64),
            rejects=("categories", "dates"),
            rounds_integers=True,
        )
        if column_of and tests and not combines:
            distinct = {test["split_index"]: i for i, test in enumerate(tests)}.values()
            order = sorted(distinct, key=lambda i: (feature[i] < n_columns, feature[i], border[i]))
            inputs.probe = _load_probe(document, [tests[i] for i in order])
            inputs.probe_features, inputs.probe_borders = feature[order], border[order]
        return inputs, feature, border.astype(np.float32), missing_left, combines

    def matrix(self, table: Table, features: np.ndarray) -> tuple[Array, np.ndarray]:
        if isinstance(table, PoolTable):
            return table.derived(self._pool_matrix), features
        is_derived = features >= self.n_columns
        plain, places = super().matrix(table, features[~is_derived])
        if not is_derived.any():
            return plain, places
        columns = {position: _named(table, position) for position in self.categorical}
        n_levels = max(len(names) for _, names in columns.values())
        rows = np.zeros((n_levels, self.n_columns), object)
        for position, (_, names) in columns.items():
            rows[:, position] = np.resize(names, n_levels)
        pool = require("catboost").Pool(rows, cat_features=self.categorical, thread_count=1)
        leaves = self.probe.calc_leaf_indexes(pool, 0, int(self.probe_starts[-1]), thread_count=1)
        passed = np.add.reduceat(leaves, self.probe_starts[:-1], axis=1)
        matrix = table.device.xp.empty((len(features), table.n_rows), np.float32)
        with np.errstate(over="ignore"):
            matrix[: len(places)] = plain[:, places].T
        for row in range(len(places), len(features)):
            column, names = columns[self.feature_column[features[row]]]
            matrix[row] = column.look_up(passed[: len(names), features[row] - self.n_columns])
        return matrix.T, np.arange(len(features))

    def _is_ready(self, table: Table) -> bool:
        return not self.categorical and super()._is_ready(table)

    def _numbers(self, table: Table, position: int, levels: np.ndarray | None) -> Array:
        if position in self.categorical:  # checked here, and read through the derived features
            return _named(table, position)[0].values
        return super()._numbers(table, position, levels)

    def _pool_matrix(self, pool: Any) -> np.ndarray:
        """For each feature, numbers that pass the same tests as the values in the pool do."""
        matrix = np.zeros((len(self.feature_column), pool.num_row()), np.float32)
        features = () if self.probe is None else self.probe_features
        for part in batches(len(features), _LEAVES_AT_ONCE // max(pool.num_row(), 1)):
            leaves = self.probe.calc_leaf_indexes(pool, part.start, part.stop, thread_count=1)
            for feature, passes in zip(features[part], leaves.T, strict=True):
                matrix[feature] += passes
        for feature in np.unique(features):
            if feature < self.n_columns:  # the least border that is not passed
                borders = np.append(self.probe_borders[features == feature], np.inf)
                matrix[feature] = borders[matrix[feature].astype(np.intp)]
        return matrix.T


def _load_probe(document: dict[str, Any], tests: list[Any]) -> Any:
    trees = [{"leaf_values": [0, 1], "leaf_weights": [1, 1], "splits": [test]} for test in tests]
    kept: dict[str, Any] = {
        key: document[key] for key in ("features_info", "ctr_data") if key in document
    }
    return from_document({**kept, "oblivious_trees": trees})


def _named(table: Table, position: int) -> tuple[Column, np.ndarray]:
    """A categorical column, and its levels as the text that CatBoost hashes."""
    column = table.column(position).with_levels()
    assert column.levels is not None
    names, present = [], column.present_levels()
    for level, occurs in zip(column.levels, present, strict=True):
        if isinstance(level, (bool, np.bool_)) or (
            isinstance(level, numbers.Real) and float(level).is_integer()
        ):
            level = str(int(level))  # type: ignore[arg-type]
        names.append(level if isinstance(level, (str, bytes)) else "" if not occurs else None)
    if None in names or (column.values < 0).any():
        row = first_row(column.look_up(np.array([name is None for name in names])) != 0)
        code = int(column.values[row])
        fault = "a missing value" if code < 0 else repr(column.levels[code])
        raise CellError(
            f"Categorical column {table.label(position)!r} holds {fault}, which CatBoost rejects. "
            "Use text or whole numbers, and fill in missing values as you did for training.",
            row,
        )
    return column, as_levels(names)


def on_pool(function: Callable[[Any], Any], table: Table, inputs: CatBoostInputs) -> Any:
    """What a function of a ``Pool`` gives for each row of a table in the model's column order."""
    if isinstance(table, PoolTable):  # a ranker's Pool cannot be cut within a group
        return function(table.pool)[table.positions]
    return function(to_pool(table, inputs))


def to_pool(table: Table, inputs: CatBoostInputs) -> Any:
    """Rows in the model's column order, as CatBoost takes them."""
    if isinstance(table, PoolTable):
        is_whole = np.array_equal(table.positions, np.arange(table.pool.num_row()))
        return table.pool if is_whole else table.pool.slice(table.positions)
    table, names = table.on_host(), inputs.names and list(inputs.names)
    options = {"cat_features": inputs.categorical, "feature_names": names, "thread_count": 1}
    if isinstance(table, SparseTable) and not inputs.categorical:
        return require("catboost").Pool(require("scipy.sparse").csr_matrix(table.native), **options)
    matrix, places = inputs.matrix(table, np.arange(inputs.n_columns))
    rows = matrix[:, places]
    if inputs.categorical:
        rows = require("pandas").DataFrame(rows)
        for position in inputs.categorical:
            column, levels = _named(table, position)
            rows[position] = require("pandas").Series(levels[column.values], dtype=object)
    return require("catboost").Pool(rows, **options)
