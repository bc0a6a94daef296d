"""CatBoost's columns, and the features that it derives from categories."""

from __future__ import annotations

import bisect
import functools
import itertools
import numbers
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cuexplain.core.batching import batches
from cuexplain.core.device import Array, to_host
from cuexplain.core.errors import require
from cuexplain.core.memo import Memo
from cuexplain.data.columns import Column, as_levels, positions_in
from cuexplain.data.table import SparseTable, Table
from cuexplain.kernels.nodes import starts_of
from cuexplain.models.containers import PoolTable
from cuexplain.models.inputs import CellError, Combination, Inputs, MixedValues, rows_where
from cuexplain.models.readers import catboost_statistics as statistics
from cuexplain.models.readers.catboost_json import from_document, to_document, true_border
from cuexplain.models.readers.catboost_statistics import ABOVE, CATEGORY, EQUAL, Lookup, Lookups
from cuexplain.models.readers.known import check_known

_LEAVES_AT_ONCE = 2**24


@dataclass
class CatBoostInputs(Inputs):
    """After one feature for each column come those of ``lookups``: whether a categorical column has
    one value, or how many borders a statistic of one or several columns passes.

    A ``Pool`` does not give its categories back, so there ``model`` is asked for the outcome of
    each distinct test. ``tests`` has those in the model's terms, sorted by ``test_features`` and
    ``test_borders``, which are in ours.
    """

    categorical: list[int] = field(default_factory=list)
    lookups: Any = None
    model: Any = None
    tests: list[Any] = field(default_factory=list)
    test_features: Any = None
    test_borders: Any = None
    stumps: Memo = field(default_factory=lambda: Memo(1))

    @staticmethod
    def read(document: dict[str, Any], tests: list[Any], model: Any) -> tuple[Any, ...]:
        """The inputs, and each test's feature, border and way for NaN, with a spare for leaves."""
        kinds = ("FloatFeature", "OneHotFeature", "OnlineCtr")
        check_known(model, "kind of split", (test["split_type"] for test in tests), kinds)
        reader, n_columns = _Reader(document, model), len(model.feature_names_)
        lookups, derived = reader.lookups(tests)
        feature, border = np.zeros(len(tests) + 1, np.int64), np.zeros(len(tests) + 1)
        missing_left = np.ones(len(tests) + 1, bool)
        for i, test in enumerate(tests):
            if test["split_type"] == "FloatFeature":
                feature[i], _, border[i], nan_passes = reader.element(test)
                missing_left[i] = not nan_passes
            else:
                nth, border[i] = derived[test["split_index"]]
                feature[i] = n_columns + nth

        origins = dict(enumerate(map(_origin, lookups), n_columns))
        inputs = CatBoostInputs.plain(
            n_columns,
            tuple(map(str, model.feature_names_)) or None,
            feature_column=np.array(
                [*range(n_columns), *(o.credited[0] for o in origins.values())]
            ),
            combinations={f: origin for f, origin in origins.items() if len(origin.columns) > 1},
            categorical=sorted(reader.column_of.values()),
            lookups=Lookups(lookups) if lookups else None,
            rejects=("categories", "dates"),
            rounds_integers=True,
        )
        if inputs.categorical:
            distinct = {test["split_index"]: i for i, test in enumerate(tests)}.values()
            order = sorted(distinct, key=lambda i: (feature[i], border[i]))
            inputs.model, inputs.tests = model.copy(), [tests[i] for i in order]
            inputs.test_features, inputs.test_borders = feature[order], border[order]
        return inputs, feature, border.astype(np.float32), missing_left

    def matrix(self, table: Table, features: np.ndarray) -> tuple[Array, np.ndarray]:
        if isinstance(table, PoolTable):
            return table.derived(self._pool_matrix), features
        is_plain = features < self.n_columns
        if is_plain.all():
            return super().matrix(table, features)
        is_combined = np.isin(features, list(self.combinations))
        columns = self.lookups.columns if is_combined.any() else features[:0]
        cells, places = super().matrix(table, np.concatenate([columns, features[is_plain]]))
        matrix = table.device.xp.empty((len(features), table.n_rows), np.float32)
        with np.errstate(over="ignore"):
            matrix[np.flatnonzero(is_plain)] = cells[:, places[len(columns) :]].T
        if len(columns):
            cells = to_host(cells[:, places[: len(columns)]]).T
            passed = self.lookups.of_rows(features[is_combined] - self.n_columns, cells)
            matrix[np.flatnonzero(is_combined)] = table.device.put(passed)
        rows = np.flatnonzero(~is_plain & ~is_combined)
        for row, counts in self._by_level(table, rows, features[rows]):
            matrix[row] = counts
        return matrix.T, np.arange(len(features))

    def _by_level(self, table: Table, rows: np.ndarray, features: np.ndarray) -> Iterator[Any]:
        """Features of one categorical column, for which each level is looked up only once."""
        for position in np.unique(self.feature_column[features]).tolist():
            column, hashes = _hashed(table, position)
            is_own = self.feature_column[features] == position
            cells = np.broadcast_to(hashes, (len(self.lookups.columns), len(hashes)))
            passed = self.lookups.of_rows(features[is_own] - self.n_columns, cells)
            yield from zip(rows[is_own], map(column.look_up, passed), strict=True)

    def mixer(
        self, players_of: Mapping[int, Sequence[int]], player_of_column: np.ndarray, other: Table
    ) -> MixedValues:
        lookups = self.lookups
        player = player_of_column[lookups.elements["column"]].tolist()
        bit = np.zeros(len(player), np.int64)
        for feature, players in players_of.items():
            for e in range(*lookups.element_starts[feature - self.n_columns :][:2]):
                bit[e] = 1 << players.index(player[e])

        def cells_of(table: Table) -> np.ndarray:
            cells, places = Inputs.matrix(self, table, lookups.columns)
            return cells[:, places].T

        other_cells = cells_of(other)

        def values(table: Table, others: slice, blocks: Sequence[np.ndarray]) -> Iterator[Any]:
            cells = cells_of(table), other_cells[:, others]
            for features in blocks:
                n_mixes = 2 ** len(players_of[features[0]]) - 2
                yield lookups.of_mixes(features - self.n_columns, bit, n_mixes, *cells)

        return values

    def _is_ready(self, table: Table) -> bool:
        return not self.categorical and super()._is_ready(table)

    def _coded_columns(self, levels: dict[int, np.ndarray]) -> Collection[int]:
        return set(self.categorical)

    def _numbers(self, table: Table, position: int, levels: np.ndarray | None) -> Array:
        if position in self.categorical:
            column, hashes = _hashed(table, position)
            return column.look_up(hashes)
        return super()._numbers(table, position, levels)

    def _pool_matrix(self, pool: Any) -> np.ndarray:
        """For each feature, numbers that pass the same tests as the values in the pool do."""
        matrix = np.zeros((len(self.feature_column), pool.num_row()), np.float32)
        features = self.test_features
        for part in batches(len(features), _LEAVES_AT_ONCE // max(pool.num_row(), 1)):
            stumps = self.stumps.get(None, self._load_stumps)
            leaves = stumps.calc_leaf_indexes(pool, part.start, part.stop, thread_count=1)
            for feature, passes in zip(features[part], leaves.T, strict=True):
                matrix[feature] += passes
        for feature in np.unique(features[features < self.n_columns]):
            borders = np.append(self.test_borders[features == feature], np.inf)
            matrix[feature] = borders[matrix[feature].astype(np.intp)]  # the least not passed
        return matrix.T

    def _load_stumps(self) -> Any:
        document = to_document(self.model)
        trees = [{"leaf_values": [0, 1], "leaf_weights": [1, 1], "splits": [t]} for t in self.tests]
        kept: dict[str, Any] = {
            key: document[key] for key in ("features_info", "ctr_data") if key in document
        }
        return from_document({**kept, "oblivious_trees": trees})


class _Reader:
    """Reads the tests of a model's JSON form."""

    def __init__(self, document: dict[str, Any], model: Any) -> None:
        info = document["features_info"]
        floats, names = (info.get(key) or [] for key in ("float_features", "categorical_features"))
        rules = (entry.get("nan_value_treatment", "AsIs") for entry in floats)
        check_known(model, "rule for NaN", rules, ("AsIs", "AsFalse", "AsTrue"))
        self.float_of = {entry["feature_index"]: entry for entry in floats}
        self.column_of = {entry["feature_index"]: entry["flat_feature_index"] for entry in names}
        self.statistics, self.tables = info.get("ctrs") or [], document.get("ctr_data") or {}
        counts = [
            len(entry.get("borders") or entry.get("values") or ()) for entry in floats + names
        ]
        # The split_index of each statistic's first border.
        self.starts = sum(counts) + starts_of([len(entry["borders"]) for entry in self.statistics])

    def element(self, source: dict[str, Any]) -> tuple[int, int, float, bool]:
        """A numeric split, or a part of a combination, as ``catboost_statistics.ELEMENT``."""
        if "float_feature_index" not in source:
            kind = EQUAL if "value" in source else CATEGORY
            return self.column_of[source["cat_feature_index"]], kind, source.get("value", 0), False
        entry, border = self.float_of[source["float_feature_index"]], true_border(source["border"])
        is_largest = entry.get("nan_value_treatment") == "AsTrue"  # NaN becomes infinity
        return (
            entry["flat_feature_index"],
            ABOVE,
            float(np.float32(border)),
            is_largest and border != np.inf,
        )

    def lookups(self, tests: list[Any]) -> tuple[list[Lookup], dict[int, tuple[int, float]]]:
        """The derived features, and by its ``split_index`` each test's feature and border."""
        distinct = {t["split_index"]: t for t in tests if t["split_type"] != "FloatFeature"}
        read_table = functools.cache(lambda name: statistics.read_table(self.tables[name]))
        lookups: list[Lookup] = []
        derived: dict[int, tuple[int, float]] = {}

        def owner(index: int) -> int:
            """The statistic of a test, or a negative number of its own for a one-hot test."""
            return bisect.bisect(starts, index) - 1 if index >= starts[0] else -1 - index

        starts = self.starts.tolist()
        for nth, group in itertools.groupby(sorted(distinct), owner):
            indexes = list(group)
            derived |= {index: (len(lookups), i + 0.5) for i, index in enumerate(indexes)}
            if nth < 0:
                column, _, value, _ = self.element(distinct[indexes[0]])
                keys = statistics.keys_of([value])
                lookups.append(Lookup([(column, CATEGORY, 0, False)], keys, np.array([1, 0])))
                continue
            statistic = self.statistics[nth]
            keys, counts = read_table(name := statistic["identifier"])
            values = statistics.statistic_values(statistic, self.tables[name], counts)
            borders = np.array([distinct[index]["border"] for index in indexes], np.float32)
            passed = (values[:, None] > borders).sum(axis=1)
            lookups.append(Lookup(list(map(self.element, statistic["elements"])), keys, passed))
        return lookups, derived


def _origin(lookup: Lookup) -> Combination:
    """CatBoost gives no credit for the yes-or-no tests that a combination may hold."""
    columns = sorted({column for column, *_ in lookup.elements})
    credited = sorted(column for column, kind, *_ in lookup.elements if kind == CATEGORY)
    return Combination(tuple(columns), tuple(credited or columns))


def _hashed(table: Table, position: int) -> tuple[Column, np.ndarray]:
    """A categorical column, and the hash of each of its levels."""
    column, names = _named(table, position)
    return column, statistics.hashes(names.tolist())


def _named(table: Table, position: int) -> tuple[Column, np.ndarray]:
    """A categorical column, and its levels as the text that CatBoost hashes."""
    column = table.column(position).with_levels()
    assert column.levels is not None
    names: list[Any] = [""] * len(column.levels)
    present = np.flatnonzero(column.present_levels())
    for code, level in zip(present.tolist(), column.levels[present].tolist(), strict=True):
        names[code] = level if isinstance(level, (str, bytes)) else _whole_number(level)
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


def _whole_number(level: Any) -> Any:
    is_real = isinstance(level, (numbers.Real, np.bool_))
    return str(int(level)) if is_real and float(level).is_integer() else None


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
