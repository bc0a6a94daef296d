"""CatBoost's categories. It hashes them, so we ask it which way each one goes."""

from __future__ import annotations

import json
import numbers
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from cuexplain.core.device import Array
from cuexplain.core.errors import InputError, require
from cuexplain.data.columns import Column, as_levels
from cuexplain.data.table import SparseTable, Table
from cuexplain.kernels.nodes import starts_of
from cuexplain.models.inputs import Inputs
from cuexplain.models.libraries import column_names


@dataclass
class CatBoostInputs(Inputs):
    """After one feature for each column come those derived from a categorical column: whether it
    is one value, or how many borders a statistic of it passes.

    ``probe`` is a CatBoost model with one stump for each categorical test, sorted by feature;
    ``probe_starts`` says where each derived feature's stumps start.
    """

    categorical: list[int] = field(default_factory=list)
    probe: Any = None
    probe_starts: Any = None

    @staticmethod
    def read(document: dict[str, Any], tests: list[Any], model: Any) -> tuple[Any, ...]:
        """The inputs; each test's feature, border and way for NaN, with a spare for leaves; and
        whether any test combines columns."""
        info = document["features_info"]
        floats, categories = (
            info.get("float_features") or [],
            info.get("categorical_features") or [],
        )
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
                feature[i], border[i] = entry["flat_feature_index"], test["border"]
                missing_left[i] = entry.get("nan_value_treatment") != "AsTrue"
            else:
                feature[i], border[i] = derived[test["split_index"]]

        inputs = CatBoostInputs.plain(
            n_columns,
            column_names(model),
            feature_column=np.array([*range(n_columns), *columns], np.int64),
            categorical=sorted(column_of.values()),
            probe=_load_probe(document, stumps) if stumps and not combines else None,
            probe_starts=np.array(firsts, np.int64),
        )
        return inputs, feature, border.astype(np.float32), missing_left, combines

    def matrix(self, table: Table, features: np.ndarray) -> tuple[Array, np.ndarray]:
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
        passed = np.add.reduceat(
            self.probe.calc_leaf_indexes(pool, thread_count=1), self.probe_starts, axis=1
        )
        matrix = table.device.xp.empty((len(features), table.n_rows), np.float32)
        with np.errstate(over="ignore"):
            matrix[: len(places)] = plain[:, places].T
        for row in range(len(places), len(features)):
            column, names = columns[self.feature_column[features[row]]]
            matrix[row] = column.look_up(passed[: len(names), features[row] - self.n_columns])
        return matrix.T, np.arange(len(features))


def _load_probe(document: dict[str, Any], stumps: dict[int, Any]) -> Any:
    trees = [
        {"leaf_values": [0, 1], "leaf_weights": [1, 1], "splits": [stumps[i]]}
        for i in sorted(stumps)
    ]
    kept = {key: document[key] for key in ("features_info", "ctr_data") if key in document}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "probe.json")
        path.write_text(json.dumps({**kept, "oblivious_trees": trees, "model_info": {}}))
        return require("catboost").CatBoost().load_model(str(path), format="json")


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
        fault = repr(column.levels[names.index(None)]) if None in names else "a missing value"
        raise InputError(
            f"Categorical column {table.label(position)!r} holds {fault}, which CatBoost rejects. "
            "Use text or whole numbers, and fill in missing values as you did for training."
        )
    return column, as_levels(names)


def to_pool(table: Table, inputs: CatBoostInputs) -> Any:
    """Rows in the model's column order, as CatBoost takes them."""
    table, names = table.on_host(), inputs.names and list(inputs.names)
    if not inputs.categorical:
        rows = table.native if isinstance(table, SparseTable) else table.numbers()
        rows = (
            require("scipy.sparse").csr_matrix(rows)
            if isinstance(table, SparseTable)
            else rows.copy()
        )
        return require("catboost").Pool(rows, feature_names=names, thread_count=1)
    pandas, columns = require("pandas"), {}
    for position in range(table.n_columns):
        if position in inputs.categorical:
            column, levels = _named(table, position)
            columns[position] = pandas.Series(levels[column.values], dtype=object)
        else:
            columns[position] = table.column(position).numbers(table.label(position))
    frame = pandas.DataFrame(columns)
    return require("catboost").Pool(
        frame, cat_features=inputs.categorical, feature_names=names, thread_count=1
    )
