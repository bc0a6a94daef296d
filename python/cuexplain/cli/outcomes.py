"""The columns that come from calling the model: its prediction, score, decision and reasons."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from cuexplain.cli.codes_file import as_features, read_codes
from cuexplain.cli.request import Request
from cuexplain.core.errors import InputError
from cuexplain.decisions.codebook import Codebook
from cuexplain.explain.explanation import Explanation
from cuexplain.explain.jobs import output_titles
from cuexplain.production.decisions import Decider
from cuexplain.production.table import DecisionTable

_USUAL_TOP = 4


class Outcomes:
    """What was asked for beside the values. It holds no explainer, so it is light to send."""

    def __init__(self, request: Request, explainer: Any, empty: Explanation) -> None:
        self._request, self._codebook = request, None
        self.fields: list[pa.Field] = []
        if request.wants_reasons:
            names = empty.feature_names
            codes = request.codes and read_codes(request.codes, request.encoding, names)
            try:
                Codebook(names, codes)
            except InputError as error:
                raise InputError(f"In {request.codes}: {error}") from None
            self._codebook = Codebook(names, codes, as_features(request.exclude, names))
            self.fields = [
                pa.field(title, pa.string() if cells.dtype == "O" else pa.array(cells).type)
                for title, cells in self._table(explainer, self._codebook).empty().items()
            ]
        if request.prediction:
            self.fields += [pa.field(t, pa.float64()) for t in output_titles(empty, "prediction")]

    def _table(self, explainer: Any, codebook: Codebook) -> DecisionTable:
        request, output = self._request, explainer.output
        # Among several outputs that are not rival classes, or with a threshold, it picks one.
        picks = output.count > 1 and (output.classes is None or request.threshold is not None)
        chosen = request.toward if picks and not output.is_binary else None
        toward = request.toward if chosen is None else "higher"
        try:
            decider = Decider(explainer, None, request.threshold, chosen, toward)
        except InputError as error:
            raise InputError(str(error).replace("output=", "--toward")) from None
        return DecisionTable(decider, codebook, request.top or _USUAL_TOP)

    def of(self, explainer: Any) -> Callable[[Any, np.ndarray], list[np.ndarray]]:
        """A function from some rows and their values to the columns of :attr:`fields`."""
        table = self._codebook and self._table(explainer, self._codebook)

        def columns(X: Any, values: np.ndarray) -> list[np.ndarray]:
            if not (self.fields and len(values)):
                return []
            rows = explainer.features.align(X)
            decisions = table.decider.decide(rows) if table else None
            found: list[np.ndarray] = []
            if table and decisions:
                found += table.columns(decisions, values.reshape(*values.shape[:2], -1)).values()
            if self._request.prediction:
                outputs = decisions.outputs if decisions else explainer.outputs(rows)
                found += list(np.ascontiguousarray(outputs.T))
            return found

        return columns

    def to_arrow(self, columns: Iterable[np.ndarray]) -> list[pa.Array]:
        return [_as_arrow(*pair) for pair in zip(columns, self.fields, strict=True)]


def _as_arrow(cells: np.ndarray, field: pa.Field) -> pa.Array:
    return pa.array(cells, from_pandas=True).cast(field.type)  # NaN is "no reason": a null
