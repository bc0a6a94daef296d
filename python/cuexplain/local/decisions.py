"""What it means for a model's prediction to stay the same."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from cuexplain.core.device import to_host
from cuexplain.core.errors import InputError, ModelError, UnsupportedModelError
from cuexplain.explain.mixer import Mixer
from cuexplain.local.sampling import check_number
from cuexplain.models import libraries
from cuexplain.models.predictor import Predictor

_MOST_LABELS = 100  # a function with more distinct whole numbers is taken for a regressor


class Outcome(NamedTuple):
    """A row's prediction is kept when the response lies from ``low`` to ``high``."""

    low: float
    high: float
    prediction: Any
    text: str


class Decision:
    """Reduces a model to one number for each row, its *response*: a class's code, or its output."""

    def __init__(
        self, model: Any, predictor: Predictor, threshold: float | None, tolerance: float | None
    ) -> None:
        if threshold is not None and tolerance is not None:
            raise InputError("Pass threshold= or tolerance=, not both.")
        self.threshold = None if threshold is None else check_number("threshold", threshold)
        self.tolerance = None if tolerance is None else check_number("tolerance", tolerance, 0)
        self._is_numeric = threshold is not None or tolerance is not None
        self._predictor = predictor
        self.labels: list[Any] = []  # the text labels seen so far; a code is a position here
        self._classes: list[Any] | None = None
        estimator: Any = predictor.estimator
        if not self._is_numeric and libraries.is_a(estimator, "RegressorMixin"):
            raise _needs_range()
        if not self._is_numeric and hasattr(model, "predict") and predictor.method != "predict":
            # Its own predict may use a tuned threshold, and so differ from the likeliest class.
            called = estimator if libraries.is_a(estimator, "Booster") else estimator.predict
            self._predictor = Predictor(called, is_gpu_model=predictor.is_gpu_model)

    def __call__(self, rows: Any) -> Any:
        if self._is_numeric:
            return self._predictor(rows)
        output = self._predictor.unchecked(rows)
        is_text = getattr(getattr(output, "dtype", None), "kind", "O") in "OUST"
        if is_text and not hasattr(output, "detach"):
            output = np.asarray(output.to_pandas() if hasattr(output, "to_pandas") else output)
            if output.size == rows.shape[0] and isinstance(output.flat[0], (str, bytes)):
                return self._codes(output.ravel())
        return Predictor(lambda rows: output, is_gpu_model=False)(rows)

    def _codes(self, labels: np.ndarray) -> np.ndarray:
        codes = np.full(len(labels), -1.0)
        for code, label in enumerate(self.labels):
            codes[labels == label] = code
        if (codes < 0).any():
            new = set(labels[codes < 0].tolist())
            if not all(isinstance(label, (str, bytes)) for label in new):
                raise ModelError("The model returned text for some rows only. Label every row.")
            self.labels += sorted(new)
            return self._codes(labels)
        return codes[:, None]

    def responses(self, mixer: Mixer, matrix: np.ndarray) -> np.ndarray:
        outputs = to_host(mixer.calling(self).predict(matrix))
        if outputs.shape[1] == 1:
            return outputs[:, 0]
        if self._is_numeric and outputs.shape[1] == len(self._predictor.classes or ()) == 2:
            return outputs[:, 1]
        names = self._predictor.output_names(outputs.shape[1])
        has_several_targets = names is None and hasattr(self._predictor.estimator, "classes_")
        if self._is_numeric or has_several_targets:
            raise UnsupportedModelError(
                f"The model has {outputs.shape[1]} outputs. Pass a function that returns the one "
                "for which you want a rule."
            )
        self._classes = names or [*range(outputs.shape[1])]
        return outputs.argmax(axis=1).astype(np.float64)

    def settle(self, responses: np.ndarray) -> None:
        """Tell from the background's responses whether a single output is a class or a score."""
        predictor = self._predictor
        if self._is_numeric or self.labels or self._classes:
            return
        if predictor.classes is not None and predictor.method == "predict":
            return
        if predictor.method == "decision_function":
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
        if names := self.labels or self._classes:
            label = names[int(response)]
        else:
            label = int(response) if response.is_integer() else response
            label = next((own for own in self._predictor.classes or () if own == label), label)
        return Outcome(response, response, label, f"prediction = {label}")


def _needs_range() -> UnsupportedModelError:
    return UnsupportedModelError(
        "This model returns a quantity, not a class, so say when a prediction counts as kept: pass "
        "tolerance= (it stays that close) or threshold= (it stays on the same side)."
    )
