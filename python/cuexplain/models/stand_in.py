"""A model's compiled trees in place of its library's slower prediction, for many rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from cuexplain.core.device import Array
from cuexplain.core.errors import CuexplainError
from cuexplain.data.table import Table, as_table
from cuexplain.models.composite import Composite, read_composite
from cuexplain.models.predictor import Predictor
from cuexplain.models.witnesses import witness_rows

_JOB_ROWS = 2**15  # fewer do not repay reading the model
_BATCH_ROWS = 2048  # fewer do not repay the check


def for_job(predictor: Predictor, n_rows: int, n_jobs: int | None) -> Predictor:
    """A stand-in for a job that predicts ``n_rows`` host rows, or else ``predictor`` itself.

    Only for a model that computes in float64, so that no result depends on the size of its job.
    """
    if n_rows < _JOB_ROWS or predictor.is_gpu_model or not predictor.model.predicts_slowly:
        return predictor
    try:
        composite = read_composite(predictor)
    except CuexplainError:
        return predictor
    is_exact = composite.structure.precision <= np.finfo(np.float64).eps
    return StandIn(composite, n_jobs) if is_exact else predictor


class StandIn(Predictor):
    """The live model checks some rows of every batch, and gets the whole batch if it disagrees.

    The last bit of an output may differ from the model's, so do not compare one with a threshold.
    """

    def __init__(self, composite: Composite, n_jobs: int | None) -> None:
        vars(self).update(vars(composite.predictor))
        self._composite, self._n_jobs = composite, n_jobs

    def _read(self, table: Table) -> np.ndarray | None:
        if table.n_rows < _BATCH_ROWS:
            return None
        try:
            margins, chosen = self._composite.margins(table, self._n_jobs), witness_rows(table)
            own = super().__call__(table.rows(chosen).copy().native)
            self._composite.compare(margins[chosen], own)
            outputs = self._composite.head(margins)
        except CuexplainError:  # the model may still take these rows, or has its own message
            return None
        return outputs if np.isfinite(outputs).all() else None

    def __call__(self, rows: Any) -> Array:
        outputs = self._read(as_table(rows))
        return super().__call__(rows) if outputs is None else np.ascontiguousarray(outputs)

    def decide(self, rows: Any) -> np.ndarray:
        table, model = as_table(rows), self.model
        is_by_score = model.classes and model.decisions == model.classes and model.decides_by_score
        if not is_by_score or (scores := self._read(table)) is None:
            return super().decide(rows)
        output = self.output(scores.shape[1])
        labels = np.asarray(model.classes)[output.winners(scores)]
        if len(tied := output.nearly_tied(scores)):
            labels[tied] = super().decide(table.rows(tied).native)
        return labels  # type: ignore[no-any-return]
