"""Any function or estimator as one checked call: rows in, a (rows, outputs) matrix out."""

from __future__ import annotations

import functools
import json
import threading
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from cuexplain.core.device import Array, Device, array_module, as_cupy, is_device_array
from cuexplain.core.errors import ModelError, UnsupportedModelError, check_choice
from cuexplain.data.table import FrameTable, Table, as_table
from cuexplain.models import libraries
from cuexplain.models.links import Link

RESPONSES = ("auto", "raw", "probability")
# Training flags and torch's settings are shared by all threads, so one call at a time changes them.
TORCH_LOCK = threading.RLock()

_PROBABILITY_OBJECTIVES = (
    *("binary:logistic", "reg:logistic", "multi:softprob"),
    *("binary", "multiclass", "multiclassova", "cross_entropy"),
)


class Predictor:
    """Calls a model on rows of the user's kind. The model's own exceptions pass through.

    Parameters
    ----------
    model
        A function, a bound method such as ``model.predict_proba``, a fitted estimator or booster,
        or a torch module.
    response
        For an estimator: ``"probability"``, ``"raw"`` (its margin, if it has one), or ``"auto"``
        (probabilities for a classifier that has them, else ``predict``). A function is just called.
    is_gpu_model
        Whether the model takes device arrays. None infers it from the model, else from
        ``data_on_gpu``.

    Attributes
    ----------
    estimator
        The fitted model behind the call, also for a bound method; None for a plain function.
    method
        The name of what is called: ``"predict_proba"``, ``"predict"``, ``"margin"`` and so on.
    classes
        A classifier's labels, or None.
    """

    def __init__(
        self,
        model: Any,
        response: str = "auto",
        is_gpu_model: bool | None = None,
        *,
        data_on_gpu: bool = False,
    ) -> None:
        check_choice("response", response, RESPONSES)
        owner = getattr(model, "__self__", None)
        self._function: Callable[[Any], Any]
        module = owner if getattr(model, "__name__", None) == "forward" else model
        if libraries.library_of(module) == "torch":
            self.estimator, self.method = module, "forward"
            self._function = functools.partial(_call_module, module)
        elif hasattr(model, "predict") or hasattr(model, "decision_function"):
            self.estimator = libraries.fitted_model(model)
            self.method, self._function = _choose_method(self.estimator, response)
        elif callable(model) and not isinstance(model, type):
            self.estimator = libraries.fitted_model(owner) if hasattr(owner, "predict") else None
            self.method, self._function = getattr(model, "__name__", "function"), model
        else:
            raise UnsupportedModelError(
                f"Cannot call a {type(model).__name__}. Pass a fitted model or a function of rows."
            )
        self.classes = libraries.class_labels(self.estimator)
        self.column_names = libraries.column_names(self.estimator)
        if is_gpu_model is None:
            is_gpu_model = _takes_device_arrays(self.estimator, data_on_gpu)
        self.is_gpu_model = is_gpu_model

    @property
    def scale(self) -> str:
        """The unit of the output, in words."""
        units = {"predict_proba": "probability", "predict_log_proba": "log probability"}
        return (units | {"margin": "margin", "decision_function": "margin"}).get(
            self.method, "model output"
        )

    def output_names(self, n_outputs: int) -> list[Any] | None:
        """The class of each output, if the outputs are classes."""
        per_class = self.classes is not None and len(self.classes) == n_outputs > 1
        by_pairs = self.method == "decision_function" and libraries.scores_pairs(self.estimator)
        return self.classes if per_class and not by_pairs else None

    def __call__(self, rows: Any) -> Array:
        """Finite float64 (rows, outputs), on the device where the model put them."""
        return _checked(self.unchecked(rows), rows.shape[0])

    def unchecked(self, rows: Any) -> Any:
        """Whatever the model returns, such as class labels, once its columns are in its order."""
        if self.column_names is not None and not hasattr(rows, "dtype"):
            table = as_table(rows)
            order = self.column_order(table)
            rows = rows if order is None else table.select(order).native
        return self._function(rows)

    def column_order(self, table: Table, what: str = "X") -> np.ndarray | None:
        """Where each of the model's columns stands in ``table``; None if they stand in order."""
        if self.column_names is None:
            return None
        return libraries.match_model_columns(table, self.column_names, len(self.column_names), what)


def last_step(model: Any) -> Any:
    """The estimator at the end of a pipeline; any other model as it is."""
    return last_step(model.steps[-1][1]) if libraries.is_a(model, "Pipeline") else model


def _choose_method(model: Any, response: str) -> tuple[str, Callable[[Any], Any]]:
    if response == "raw" and libraries.is_a(model, "Pipeline") and len(model.steps) > 1:
        name, last = _choose_method(model[-1], response)
        if name == "margin":  # a pipeline has no method that reaches it
            return name, functools.partial(_after_steps, model[:-1], last)
    is_booster = libraries.library_of(model) in ("xgboost", "lightgbm", "catboost")
    if is_booster and response == "raw":
        return "margin", functools.partial(libraries.booster_output, model, raw=True)
    if is_booster and libraries.is_a(model, "Booster"):
        objective = libraries.booster_objective(model)
        if objective == "multi:softmax":  # its predict gives labels
            return "predict_proba", functools.partial(_softmax_of_margins, model)
        if response == "probability" and objective not in _PROBABILITY_OBJECTIVES:
            raise UnsupportedModelError(
                f"A Booster with objective {objective!r} gives no probability. "
                "Pass another response, or a function."
            )
        return "predict", functools.partial(libraries.booster_output, model, raw=False)
    if response == "raw" and libraries.is_a(model, "HistGradientBoostingRegressor"):
        return "margin", model._raw_predict
    is_classifier = hasattr(model, "classes_")
    preferred = {
        "auto": ["predict_proba", *["decision_function"] * is_classifier, "predict"],
        "raw": ["decision_function", "predict_proba", "predict"],
        "probability": ["predict_proba"],
    }[response]
    if libraries.is_a(model, "OutlierMixin") and response != "probability":
        preferred = ["decision_function", "predict"]
    for name in preferred:
        if hasattr(model, name):
            return name, getattr(model, name)
    raise UnsupportedModelError(
        f"This {type(model).__name__} has no {preferred[0]}. Pass another response, or a function."
    )


def _softmax_of_margins(booster: Any, rows: Any) -> Any:
    return Link("softmax")(libraries.booster_output(booster, rows, raw=True).astype(np.float64))


def _after_steps(steps: Any, function: Callable[[Any], Any], rows: Any) -> Any:
    return function(steps.transform(rows))


def _takes_device_arrays(estimator: Any, data_on_gpu: bool) -> bool:
    library = libraries.library_of(estimator)
    if library == "torch":
        return any(parameter.is_cuda for parameter in estimator.parameters())
    if library == "xgboost":
        booster = estimator.get_booster() if hasattr(estimator, "get_booster") else estimator
        config = json.loads(booster.save_config())
        return bool(config["learner"]["generic_param"]["device"].startswith("cuda"))
    if libraries.is_a(estimator, "Pipeline"):
        return _takes_device_arrays(estimator.steps[0][1], data_on_gpu)
    return library == "cuml" or (library is None and data_on_gpu)


def _call_module(module: Any, rows: Any) -> Any:
    import torch

    table = as_table(rows)
    array = table.native if table.is_numeric and not isinstance(table, FrameTable) else None
    array = table.numbers() if array is None or hasattr(array, "toarray") else array
    tensor = torch.from_dlpack(array) if is_device_array(array) else torch.tensor(array)
    like = next(module.parameters(), tensor)
    with TORCH_LOCK, torch.no_grad():
        training = [part for part in module.modules() if part.training]
        try:  # in training mode, dropout and batch statistics would tie rows to each other
            for part in training:
                part.training = False
            return module(tensor.to(like.device, like.dtype))
        finally:
            for part in training:
                part.training = True


def _checked(output: Any, n_rows: int) -> Array:
    if hasattr(output, "detach"):
        output = output.detach().double()
    if hasattr(output, "to_cupy"):
        output = output.to_cupy()
    if isinstance(output, list) and output and getattr(output[0], "ndim", 0) == 2:
        output = np.hstack(output)  # predict_proba with several targets
    try:
        output = as_cupy(output) if is_device_array(output) else np.asarray(output)
    except ValueError as error:
        raise ModelError(f"The model must return an array of numbers: {error}") from error
    if n_rows == 1 and output.ndim < 2:  # squeeze() drops the axis of a single row
        output = output.reshape(1, -1)
    if output.ndim not in (1, 2) or output.shape[0] != n_rows or 0 in output.shape[1:]:
        raise ModelError(
            f"The model returned shape {output.shape} for {n_rows} rows. "
            "It must return one number, or one row of numbers, for each row."
        )
    kind = output.dtype.kind
    if kind not in "fiub" and not (kind == "O" and all(isinstance(v, Real) for v in output.flat)):
        raise ModelError(
            f"The model returned text or objects, such as {output.ravel()[0]!r}, not numbers. "
            "For a classifier, explain predict_proba instead of predict."
        )
    with Device.of(output).active():
        output = output.astype(np.float64, copy=False)
        is_finite = bool(array_module(output).isfinite(output).all())
    if not is_finite:
        raise ModelError(
            "The model returned NaN or infinity. It must give a finite number for every row, "
            "including rows that mix the values of several."
        )
    return output if output.ndim == 2 else output[:, None]
