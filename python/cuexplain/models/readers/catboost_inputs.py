"""CatBoost's categories. It hashes them, so we ask it which way each one goes."""

from __future__ import annotations

import numbers
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cuexplain.core.batching import batches
from cuexplain.core.device import Array
from cuexplain.core.errors import require
from cuexplain.data.columns import Column, as_levels, positions_in
from cuexplain.data.table import SparseTable, Table
from cuexplain.kernels.jit import jit
from cuexplain.kernels.nodes import starts_of
from cuexplain.models.containers import PoolTable
from cuexplain.models.inputs import CellError, Combination, Inputs, rows_where
from cuexplain.models.readers.catboost_json import from_document, true_border
from cuexplain.models.readers.known import check_known

_LEAVES_AT_ONCE = 2**24


@dataclass
class Probe:
    """A CatBoost model of one stump for each of some tests, sorted by feature and border.

    ``features`` and ``borders`` are each stump's test in our terms.
    """

    model: Any
    features: np.ndarray
    borders: np.ndarray

    def count_passed(self, pool: Any, features: np.ndarray) -> np.ndarray:
        """How many of each feature's tests each row passes, as (features, rows)."""
        starts, stops = (np.searchsorted(self.features, features, s) for s in ("left", "right"))
        passed = np.zeros((len(features), pool.num_row()), np.float32)
        first = int(starts.min())
        for part in batches(stops.max() - first, _LEAVES_AT_ONCE // max(pool.num_row(), 1)):
            start, stop = int(first + part.start), int(first + part.stop)
            leaves = self.model.calc_leaf_indexes(pool, start, stop, thread_count=1)
            _add_runs(leaves, starts - start, stops - start, passed)
        return passed


@jit(_nrt=False)
def _add_runs(leaves: np.ndarray, starts: np.ndarray, stops: np.ndarray, sums: np.ndarray) -> None:
    for first in range(0, len(leaves), 64):
        for run in range(len(starts)):
            for stump in range(max(starts[run], 0), min(stops[run], leaves.shape[1])):
                for row in range(first, min(first + 64, len(leaves))):
                    sums[run, row] += leaves[row, stump]


@dataclass
class CatBoostInputs(Inputs):
    """After one feature for each column come those derived from categories: whether a column has
    one value, or how many borders a statistic of one or several columns passes.

    ``probes[k]`` has the tests on features of ``k`` columns. A probe computes all its statistics
    for every row, and against a background the few of many columns are needed for most rows.
    """

    categorical: list[int] = field(default_factory=list)
    probes: dict[int, Probe] = field(default_factory=dict)

    @staticmethod
    def read(document: dict[str, Any], tests: list[Any], model: Any) -> tuple[Any, ...]:
        """The inputs, and each test's feature, border and way for NaN, with a spare for leaves."""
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
        statistic_starts = _statistic_starts(info, statistics)

        def combination(sources: list[Any]) -> Combination:
            columns = {
                float_of[source["float_feature_index"]]["flat_feature_index"]
                if "float_feature_index" in source
                else column_of[source["cat_feature_index"]]
                for source in sources
            }
            # CatBoost gives no credit for the yes-or-no tests that a combination may hold.
            whole = [s for s in sources if not {"border", "value"} & s.keys()] or sources
            credited = (column_of[source["cat_feature_index"]] for source in whole)
            return Combination(tuple(sorted(columns)), tuple(sorted(credited)))

        feature, border = np.zeros(len(tests) + 1, np.int64), np.zeros(len(tests) + 1)
        missing_left = np.ones(len(tests) + 1, bool)
        stumps = {t["split_index"]: t for t in tests if t["split_type"] != "FloatFeature"}
        derived: dict[int, tuple[int, float]] = {}
        origins, first, previous = [Combination((c,), (c,)) for c in range(n_columns)], 0, None
        for nth, (index, test) in enumerate(sorted(stumps.items())):
            statistic = int(np.searchsorted(statistic_starts, index, "right")) - 1
            if statistic < 0 or statistic != previous:
                origins.append(
                    combination([test] if statistic < 0 else statistics[statistic]["elements"])
                )
                first = nth
            derived[index], previous = (len(origins) - 1, nth - first + 0.5), statistic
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
            feature_column=np.array([origin.credited[0] for origin in origins], np.int64),
            combinations={f: origin for f, origin in enumerate(origins) if len(origin.columns) > 1},
            categorical=sorted(column_of.values()),
            rejects=("categories", "dates"),
            rounds_integers=True,
        )
        distinct = {test["split_index"]: i for i, test in enumerate(tests) if column_of}.values()
        order = np.array(sorted(distinct, key=lambda i: (feature[i], border[i])), np.intp)
        sizes = np.array([len(origin.columns) for origin in origins])[feature[order]]
        for size in np.unique(sizes).tolist():
            own = order[sizes == size]
            probe = _load_probe(document, [tests[i] for i in own])
            inputs.probes[size] = Probe(probe, feature[own], border[own])
        return inputs, feature, border.astype(np.float32), missing_left

    def matrix(self, table: Table, features: np.ndarray) -> tuple[Array, np.ndarray]:
        if isinstance(table, PoolTable):
            return table.derived(self._pool_matrix), features
        is_plain = features < self.n_columns
        if is_plain.all():
            return super().matrix(table, features)
        matrix = table.device.xp.empty((len(features), table.n_rows), np.float32)
        is_combined = np.isin(features, list(self.combinations))
        if is_combined.any():
            passed = self._count_passed(to_pool(table, self), features[is_combined])
            matrix[np.flatnonzero(is_combined)] = table.device.put(passed)
        if not is_combined.all():
            plain, places = super().matrix(table, features[is_plain])
            with np.errstate(over="ignore"):
                matrix[np.flatnonzero(is_plain)] = plain[:, places].T
        if len(rows := np.flatnonzero(~is_plain & ~is_combined)):
            for row, counts in zip(rows, self._by_level(table, features[rows]), strict=True):
                matrix[row] = counts
        return matrix.T, np.arange(len(features))

    def _by_level(self, table: Table, features: np.ndarray) -> Iterator[Array]:
        """Features of one categorical column, for which each level is tried only once."""
        columns = {position: _named(table, position) for position in self.categorical}
        n_levels = max(len(names) for _, names in columns.values())
        rows = np.zeros((n_levels, self.n_columns), object)
        for position, (_, names) in columns.items():
            rows[:, position] = np.resize(names, n_levels)
        pool = require("catboost").Pool(rows, cat_features=self.categorical, thread_count=1)
        passed = self.probes[1].count_passed(pool, features)
        for position, of_level in zip(self.feature_column[features], passed, strict=True):
            column, names = columns[position]
            yield column.look_up(of_level[: len(names)])

    def _count_passed(self, pool: Any, features: np.ndarray) -> np.ndarray:
        passed = np.zeros((len(features), pool.num_row()), np.float32)
        for probe in self.probes.values():
            if (is_own := np.isin(features, probe.features)).any():
                passed[is_own] = probe.count_passed(pool, features[is_own])
        return passed

    def _is_ready(self, table: Table) -> bool:
        return not self.categorical and super()._is_ready(table)

    def _coded_columns(self, levels: dict[int, np.ndarray]) -> Container[int]:
        return set(self.categorical)

    def _numbers(self, table: Table, position: int, levels: np.ndarray | None) -> Array:
        if position in self.categorical:  # checked here, and read through the derived features
            return _named(table, position)[0].values
        return super()._numbers(table, position, levels)

    def _pool_matrix(self, pool: Any) -> np.ndarray:
        """For each feature, numbers that pass the same tests as the values in the pool do."""
        matrix = self._count_passed(pool, np.arange(len(self.feature_column)))
        if (probe := self.probes.get(1)) is not None:
            for feature in np.unique(probe.features[probe.features < self.n_columns]):
                borders = np.append(probe.borders[probe.features == feature], np.inf)
                matrix[feature] = borders[matrix[feature].astype(np.intp)]  # the least not passed
        return matrix.T


def _statistic_starts(info: dict[str, Any], statistics: list[Any]) -> np.ndarray:
    """The ``split_index`` of each statistic's first border. All other tests come before."""
    others = sum(len(entry.get("borders") or ()) for entry in info.get("float_features") or ())
    others += sum(len(e.get("values") or ()) for e in info.get("categorical_features") or ())
    return others + starts_of([len(entry["borders"]) for entry in statistics])


def _load_probe(document: dict[str, Any], tests: list[Any]) -> Any:
    """A model of a stump for each test, which keeps only the statistics that they need."""
    info = document["features_info"]
    statistics = info.get("ctrs") or []
    starts, indexes = (
        _statistic_starts(info, statistics),
        np.array([t["split_index"] for t in tests]),
    )
    statistic = np.searchsorted(starts, indexes, "right") - 1
    is_statistic = statistic >= 0
    used, nth = np.unique(statistic[is_statistic], return_inverse=True)
    kept = [statistics[i] for i in used]
    indexes[is_statistic] += (_statistic_starts(info, kept)[:-1] - starts[used])[nth]
    trees = [
        {"leaf_values": [0, 1], "leaf_weights": [1, 1], "splits": [{**test, "split_index": index}]}
        for test, index in zip(tests, indexes.tolist(), strict=True)
    ]
    probe = {"features_info": {**info, "ctrs": kept}, "oblivious_trees": trees}
    if kept:
        probe["ctr_data"] = {e["identifier"]: document["ctr_data"][e["identifier"]] for e in kept}
    return from_document(probe)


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
        rows = rows_where(column.look_up(np.array([name is None for name in names])) != 0)
        code = int(column.values[int(rows[0])])
        fault = "a missing value" if code < 0 else repr(column.levels[code])
        raise CellError(
            f"Categorical column {table.label(position)!r} holds {fault}, which CatBoost rejects. "
            "Use text or whole numbers, and fill in missing values as you did for training.",
            rows,
        )
    return column, as_levels(names)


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
        pandas = require("pandas")
        columns = dict(enumerate(rows.T))
        for position in inputs.categorical:  # as categories, so that each name is hashed once
            column, levels = _named(table, position)
            distinct = pandas.Index(list(dict.fromkeys(levels)), dtype=object)
            codes = positions_in(levels, distinct)[column.values]
            columns[position] = pandas.Categorical.from_codes(codes, distinct)
        rows = pandas.DataFrame(columns, copy=False)
    return require("catboost").Pool(rows, **options)
