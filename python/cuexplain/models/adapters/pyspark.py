"""Spark ML's tree models, XGBoost's Spark models, and pipelines that end in one.

They are read on the driver. A pickled copy has only the trees, so workers need no JVM.
"""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from cuexplain.core.errors import AdditivityError, InputError, require
from cuexplain.data.table import ArrayTable, Table
from cuexplain.models.adapters import as_model
from cuexplain.models.libraries import is_a
from cuexplain.models.model import Model
from cuexplain.models.readers import spark as reader
from cuexplain.models.readers import unsupported
from cuexplain.models.readers.spark_stages import SparkInputs, behind_stages
from cuexplain.models.returned import as_matrix
from cuexplain.models.stored import StoredTrees
from cuexplain.models.verification import LiveCheck

_TRIAL_ROWS = 32


def adapt(candidate: Any) -> Model | None:
    if is_a(candidate, "Estimator") and not is_a(candidate, "Transformer"):
        raise Model(candidate).not_fitted()
    return SparkModel(candidate) if is_a(candidate, "Transformer") else None


def _stages(model: Any) -> list[Any]:
    if is_a(model, "CrossValidatorModel", "TrainValidationSplitModel"):
        return _stages(model.bestModel)
    if is_a(model, "PipelineModel"):
        return [stage for part in model.stages for stage in _stages(part)]
    return [model]


class SparkModel(StoredTrees):
    """``vector_column`` names the vector column that holds the model's columns, if one does."""

    def __init__(self, given: Any) -> None:
        stages = _stages(given)
        while len(stages) > 1 and is_a(stages[-1], "IndexToString"):
            stages.pop()
        last = stages[-1]
        if is_a(last, "_SparkXGBModel"):
            trees = as_model(last._xgb_sklearn_model).trees()
            features = last.getOrDefault("features_cols") or last.getFeaturesCol()
        else:
            trees, features = reader.read(last), last.getFeaturesCol()
        trees, self.vector_column = behind_stages(trees, stages[:-1], features)
        super().__init__(trees)
        has_thresholds = last.hasParam("thresholds") and last.isSet("thresholds")
        self._thresholds = np.array(last.getThresholds()) if has_thresholds else None
        self.given, self._stages, self.is_live = given, stages, True
        self._check_on_made_up_rows()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"given": self._trees, "_stages": None, "is_live": False}

    @property
    def decides_by_score(self) -> bool:
        return self._thresholds is None

    def favoured(self, method: str, rows: Any) -> np.ndarray:
        if self._thresholds is None:
            return super().favoured(method, rows)
        chances = as_matrix(self.call("predict_proba", rows), rows.shape[0])
        chances = np.c_[1 - chances, chances] if chances.shape[1] == 1 else chances
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.nan_to_num(chances / self._thresholds).argmax(axis=1)  # type: ignore[no-any-return]

    def _check_on_made_up_rows(self) -> None:
        """Workers cannot ask Spark, so the reading is checked now, on each column's own values."""
        inputs, nodes, rng = self._trees.inputs, self._trees.nodes, np.random.default_rng(0)
        is_split, cells = nodes.left >= 0, np.empty((_TRIAL_ROWS, inputs.n_columns), object)
        for column in range(inputs.n_columns):
            edges = nodes.threshold[is_split & (inputs.feature_column[nodes.feature] == column)]
            near = np.unique(np.r_[np.floor(edges), np.ceil(edges), 0.0])
            cells[:, column] = rng.choice(
                inputs.levels.get(column, near[np.isfinite(near)]), len(cells)
            )
        table: Table = ArrayTable(cells, inputs.names)
        accepted = []
        for row in range(len(cells)):  # a stage may reject a made-up value
            with contextlib.suppress(InputError):
                inputs.matrix(table.rows(slice(row, row + 1)), self.compiled.edges.features)
                accepted.append(row)
        table = table.rows(np.array(accepted, np.intp))
        magnitude = float((self.compiled.trees().magnitude + abs(self._trees.intercept)).max())
        try:
            LiveCheck(self)(table, self.compiled.margins(table, "cpu"), magnitude, 1e-12)
        except AdditivityError as error:
            raise unsupported(self.given, "our reading of it differs from Spark's own") from error

    def margins(self, table: Table) -> np.ndarray:
        last, link = self._stages and self._stages[-1], self._trees.link
        is_classifier = self._trees.classes is not None
        if not last or not (is_classifier or link.kind in ("identity", "exp")):
            return super().margins(table)
        frame = self._spark_frame(table.on_host())
        for stage in self._stages:
            frame = stage.transform(frame)
        if not is_classifier:
            predictions = np.array(frame.select(last.getPredictionCol()).collect(), np.float64)
            return np.log(predictions) if link.kind == "exp" else predictions
        name = (
            last.getProbabilityCol() if link.kind == "probability" else last.getRawPredictionCol()
        )
        scores = np.array([row[0].toArray() for row in frame.select(name).collect()])
        return scores[:, -self._trees.n_outputs :]

    def _spark_frame(self, table: Table) -> Any:
        from pyspark.ml.linalg import Vectors

        inputs = self._trees.inputs
        assert isinstance(inputs, SparkInputs)
        session = require("pyspark.sql", "spark").SparkSession.active()
        columns = inputs.spark_columns(table)
        if self.vector_column is not None:
            rows = [(Vectors.dense(row),) for row in zip(*columns, strict=True)]
            return session.createDataFrame(rows, [self.vector_column]).coalesce(1)
        kinds = [
            "string" if column in inputs.levels else "double" for column in range(len(columns))
        ]
        schema = ", ".join(
            f"{quoted(name)} {kind}" for name, kind in zip(inputs.names or (), kinds, strict=True)
        )
        return session.createDataFrame(list(zip(*columns, strict=True)), schema).coalesce(1)


def quoted(name: str) -> str:
    """A column's name in Spark SQL, where it stays a name whatever it holds."""
    return "`" + name.replace("`", "``") + "`"
