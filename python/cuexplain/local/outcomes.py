"""What it means for a model's prediction to stay the same."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from cuexplain.core.device import to_host
from cuexplain.core.errors import InputError, ModelError, UnsupportedModelError
from cuexplain.explain.mixer import Mixer
from cuexplain.local.sampling import check_number
from cuexplain.models.predictor import Predictor
from cuexplain.models.returned import as_labels, as_matrix

_MOST_LABELS = 100  # a function with more distinct whole numbers is taken for a regressor


class Outcome(NamedTuple):
    """A row's prediction is kept when the response lies from ``low`` to ``high``."""

    low: float
    high: float
    prediction: Any
    text: str


class Outcomes:
    """Reduces a model to one number for each row, its *response*: a class's code, or its output."""

    def __init__(
        self, predictor: Predictor, threshold: float | None, tolerance: float | None
    ) -> None:
        if threshold is not None and tolerance is not None:
            raise InputError("Pass threshold= or tolerance=, not both.")
        self.threshold = None if threshold is None else check_number("threshold", threshold)
        self.tolerance = None if tolerance is None else check_number("tolerance", tolerance, 0)
        self._is_numeric = threshold is not None or tolerance is not None
        self._predictor = predictor
        model = predictor.model
        if not self._is_numeric and model.is_regressor:
            raise _needs_range()
        # The labels seen so far; a code is a position here.
        self.labels: list[Any] = [] if self._is_numeric else list(model.decisions or ())

    def _responses_of(self, predictor: Predictor, rows: Any) -> Any:
        model = predictor.model
        if self._is_numeric:
            return self._predictor(rows)  # never a stand-in, as an output may equal a threshold
        # A model's own predict may use a tuned threshold, and so differ from the likeliest class.
        decides = model.decisions is not None or (not model.bound_method and model.has("predict"))
        found = (
            predictor.decide(rows)
            if decides
            else as_labels(predictor.unchecked(rows), rows.shape[0])
        )
        if decides and found.ndim > 1:
            raise _several_outputs(found.shape[1])
        if model.decisions is not None or (found.ndim == 1 and isinstance(found[0], (str, bytes))):
            return self._codes(found)
        return as_matrix(found, rows.shape[0])

    def _codes(self, labels: np.ndarray) -> np.ndarray:
        codes = np.full(len(labels), -1.0)
        for code, label in enumerate(self.labels):
            codes[labels == label] = code
        if (codes < 0).any():
            new = set(labels[codes < 0].tolist())
            if len({isinstance(label, (str, bytes)) for label in [*new, *self.labels]}) > 1:
                raise ModelError("The model returned text for some rows only. Label every row.")
            self.labels += sorted(new)
            return self._codes(labels)
        return codes[:, None]

    def responses(self, mixer: Mixer, matrix: np.ndarray) -> np.ndarray:
        respond = functools.partial(self._responses_of, mixer.predictor)
        outputs = to_host(mixer.calling(respond).predict(matrix))
        output = self._predictor.output(outputs.shape[1])
        if output.count == 1 or (self._is_numeric and output.is_binary):
            return outputs[:, -1]
        if self._is_numeric:
            raise _several_outputs(output.count)
        self.labels = output.labels
        return output.winners(outputs).astype(np.float64)

    def settle(self, responses: np.ndarray) -> None:
        """Tell from the background's responses whether a single output is a class or a score."""
        if self._is_numeric or self.labels:
            return
        if self._predictor.method == "decision_function":
            self.threshold = 0.0
        elif (responses != np.rint(responses)).any():
            if responses.min() < 0 or responses.max() > 1:
                raise _needs_range()
            self.threshold = 0.5
        elif len(np.unique(responses)) > _MOST_LABELS:
            raise _needs_range()

    def outcome(self, response: float) -> Outcome:
        if self.tolerance is not None:
            low, high = response - self.tolerance, response + self.tolerance
            text = f"prediction is within {self.tolerance:g} of {response:g}"
            return Outcome(low, high, response, text)
        if self.threshold is not None:
            if response <= self.threshold:
                return Outcome(-np.inf, self.threshold, response, f"prediction <= {self.threshold}")
            above = float(np.nextafter(self.threshold, np.inf))
            return Outcome(above, np.inf, response, f"prediction > {self.threshold}")
        label: Any = int(response) if response.is_integer() else response
        label = self.labels[label] if self.labels else label
        return Outcome(response, response, label, f"prediction = {label}")


def _several_outputs(count: int) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"The model has {count} outputs. Pass a function that returns the one for which you want "
        "a rule."
    )


def _needs_range() -> UnsupportedModelError:
    return UnsupportedModelError(
        "This model returns a quantity, not a class, so say when a prediction counts as kept: pass "
        "tolerance= (it stays that close) or threshold= (it stays on the same side)."
    )
