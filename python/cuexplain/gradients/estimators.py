"""What a gradient method can make of a model: scikit-learn's MLPs become torch modules."""

from __future__ import annotations

from typing import Any

import numpy as np

from cuexplain.core.errors import UnsupportedModelError, require
from cuexplain.gradients.inputs import Reference
from cuexplain.models.libraries import is_a, is_from
from cuexplain.models.links import Link
from cuexplain.models.output import Output
from cuexplain.models.predictor import Predictor

_TREE_LIBRARIES = ("xgboost", "lightgbm", "catboost", "treelite")
_TREE_CLASSES = (
    "BaseDecisionTree",
    "BaseForest",
    "BaseHistGradientBoosting",
    "BaseRandomForestModel",
)


def refuse_trees(model: Any) -> None:
    if _has_trees(getattr(model, "__self__", model)):
        raise UnsupportedModelError(
            "A tree model is flat between its splits, so its gradient is zero. Use TreeExplainer."
        )


def _has_trees(model: Any) -> bool:
    if isinstance(model, (list, tuple, np.ndarray)):
        return any(map(_has_trees, model))
    if any(is_from(model, library) for library in _TREE_LIBRARIES):
        return getattr(model, "booster", None) != "gblinear"
    if is_a(model, *_TREE_CLASSES):
        return True
    if not is_from(model, "sklearn"):
        return False
    inner = ("steps", "estimator", "estimators_", "final_estimator_", "regressor_")
    return any(_has_trees(getattr(model, name, None)) for name in inner)


def is_mlp(predictor: Predictor) -> bool:
    """Whether this is the usual output of a scikit-learn MLP, after scalers at most."""
    model = predictor.model
    return (
        is_a(model.final.estimator, "MLPClassifier", "MLPRegressor")
        and predictor.method == model.method_for("auto")
        and model.is_stock
        and all(map(_is_affine, _scalers(model.steps)))
    )


def _scalers(steps: list[Any]) -> list[Any]:
    nested = (
        _scalers([part for _, part in step.steps]) if is_a(step, "Pipeline") else [step]
        for step in steps
        if hasattr(step, "transform")
    )
    return [scaler for scalers in nested for scaler in scalers]


def mlp_margins(predictor: Predictor, count: int) -> Output | None:
    """What an MLP's last layer gives before its activation, if it has one."""
    activation: Any = getattr(predictor.model.final.estimator, "out_activation_", "identity")
    if activation == "identity" or predictor.model.bound_method:
        return None
    link = Link(activation)
    return Output(link.margin_unit, count, link, predictor.model.classes)


def _is_affine(scaler: Any) -> bool:
    known = ("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler")
    is_own = type(scaler).__module__.startswith("sklearn.")
    return is_own and type(scaler).__name__ in known and not getattr(scaler, "clip", False)


def as_network(
    predictor: Predictor,
    reference: Reference,
    data: Any,
    response: str,
    device: str,
    n_jobs: int | None,
) -> Any:
    """The ``Network`` for a torch module, a function of tensors, or an MLP."""
    torch = require("torch", "torch")
    from cuexplain.gradients.mlp import ConvertedMLP
    from cuexplain.gradients.network import Network

    model = predictor.model
    if not is_mlp(predictor):
        return Network(model.given, reference, data, device, n_jobs)
    raw = response == "raw" and not model.bound_method
    if device == "auto" and reference.rows.device.is_gpu and torch.cuda.is_available():
        device = str(reference.rows.device)
    with torch.inference_mode(False):
        module = ConvertedMLP(model.final.estimator, _scalers(model.steps), raw=raw)
    return Network(module, reference, data, device, n_jobs)
