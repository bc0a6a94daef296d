"""One output of a model as one checked call: rows in, a (rows, outputs) matrix out."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from cuexplain.core.device import Array
from cuexplain.core.errors import InputError, check_choice
from cuexplain.data.table import Table
from cuexplain.models.adapters import as_model
from cuexplain.models.model import RESPONSES
from cuexplain.models.output import Output
from cuexplain.models.returned import as_matrix


class Predictor:
    """Calls a model on rows whose columns are in its order. Its own exceptions pass through.

    Parameters
    ----------
    model
        Anything that ``as_model`` takes.
    response
        ``"probability"``, ``"raw"`` (the margin, if there is one), or ``"auto"`` (probabilities
        for a classifier that has them, else ``predict``). A function or a bound method has only
        its own output.
    is_gpu_model
        Whether the model takes device arrays. None infers it from the model, else from ``data``.

    Attributes
    ----------
    model
        The ``Model``.
    method
        The name of what is called: ``"predict_proba"``, ``"predict"``, ``"margin"`` and so on.
    most_outputs
        How many outputs a call may give, as far as the classes and earlier calls tell.
    """

    def __init__(
        self,
        model: Any,
        response: str = "auto",
        is_gpu_model: bool | None = None,
        data: Table | None = None,
    ) -> None:
        check_choice("response", response, RESPONSES)
        self.model = model = as_model(model)
        self.method = model.bound_method or model.method_for(response)
        if model.bound_method and response != "auto" and not self._gives(response):
            given = "a function" if self.method == "__call__" else f"the method {self.method}"
            raise InputError(
                f"The {response!r} output was asked for, but the model is {given}, which is "
                "explained as it is. Leave the option out, or pass the fitted model itself."
            )
        if is_gpu_model is None:
            is_gpu_model = model.takes_device_arrays(data is not None and data.device.is_gpu)
        self.is_gpu_model = is_gpu_model
        self.most_outputs = len(model.classes or ())

    def _gives(self, response: str) -> bool:
        if response == "probability" or self.method == "__call__":
            return self.method == "predict_proba"
        return self.method == self.model.method_for(response)

    def calling(self, method: str) -> Predictor:
        """Another output of the same model."""
        other = copy.copy(self)
        other.method = method
        return other

    @property
    def gives_labels(self) -> bool:
        return self.model.gives_labels(self.method)

    def output(self, count: int) -> Output:
        """What the outputs mean, given how many there are."""
        return self.model.output(self.method, count)

    def __call__(self, rows: Any) -> Array:
        """Finite float64 (rows, outputs), on the device where the model put them."""
        outputs = as_matrix(self.unchecked(rows), rows.shape[0])
        self.most_outputs = max(self.most_outputs, outputs.shape[1])
        return outputs

    def decide(self, rows: Any) -> np.ndarray:
        """The model's own prediction for each row: a label for a classifier, on the host."""
        return self.model.decide(rows)

    def unchecked(self, rows: Any) -> Any:
        """Whatever the model returns, such as class labels."""
        return self.model.call(self.method, rows)
