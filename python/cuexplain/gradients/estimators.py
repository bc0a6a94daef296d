"""What a gradient method can make of a model: scikit-learn's MLPs become torch modules."""

from __future__ import annotations

from typing import Any

import numpy as np

from cuexplain.core.errors import UnsupportedModelError, check_choice, require
from cuexplain.gradients.inputs import Reference
from cuexplain.models import libraries
from cuexplain.models.predictor import RESPONSES

_TREE_LIBRARIES = ("xgboost", "lightgbm", "catboost", "treelite")
_TREE_CLASSES = (
    "BaseDecisionTree",
    "BaseForest",
    "BaseHistGradientBoosting",
    "BaseRandomForestModel",
)


def estimator_of(model: Any) -> Any:
    """The fitted estimator that ``model`` is, or is a method of; None if there is none."""
    owner = getattr(model, "__self__", model)
    is_estimator = hasattr(owner, "predict") and libraries.library_of(owner) != "torch"
    return libraries.fitted_model(owner) if is_estimator else None


def refuse_trees(model: Any) -> None:
    if _has_trees(getattr(model, "__self__", model)):
        raise UnsupportedModelError(
            "A tree model is flat between its splits, so its gradient is zero. Use TreeExplainer."
        )


def _has_trees(model: Any) -> bool:
    if isinstance(model, (list, tuple, np.ndarray)):
        return any(map(_has_trees, model))
    if libraries.library_of(model) in _TREE_LIBRARIES:
        return getattr(model, "booster", None) != "gblinear"
    if libraries.is_a(model, *_TREE_CLASSES):
        return True
    if libraries.library_of(model) != "sklearn":
        return False
    inner = ("steps", "estimator", "estimators_", "final_estimator_", "regressor_")
    return any(_has_trees(getattr(model, name, None)) for name in inner)


def reference_for(model: Any, data: Any) -> Reference:
    estimator = estimator_of(model)
    width = getattr(estimator, "n_features_in_", None)
    return Reference(data, libraries.column_names(estimator), width)


def is_mlp(model: Any) -> bool:
    """Whether ``model`` is a scikit-learn MLP, or its prediction method, after scalers at most."""
    if (estimator := estimator_of(model)) is None:
        return False
    *scalers, last = _stages(estimator)
    method = "predict_proba" if libraries.is_a(last, "MLPClassifier") else "predict"
    return (
        libraries.is_a(last, "MLPClassifier", "MLPRegressor")
        and getattr(model, "__name__", method) == method
        and all(getattr(p, method).__module__.startswith("sklearn.") for p in (estimator, last))
        and all(map(_is_affine, scalers))
    )


def _stages(estimator: Any) -> list[Any]:
    if not libraries.is_a(estimator, "Pipeline"):
        return [estimator]
    steps = [step for _, step in estimator.steps if step not in (None, "passthrough")]
    return [stage for step in steps for stage in _stages(step)]


def _is_affine(scaler: Any) -> bool:
    known = ("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler")
    return type(scaler).__name__ in known and not getattr(scaler, "clip", False)


def as_network(
    model: Any, reference: Reference, data: Any, response: str, device: str, n_jobs: int | None
) -> Any:
    """The ``Network`` for a torch module, a function of tensors, or an MLP."""
    check_choice("response", response, RESPONSES)
    torch = require("torch", "torch")
    from cuexplain.gradients.mlp import ConvertedMLP
    from cuexplain.gradients.network import Network

    if not is_mlp(model):
        return Network(model, reference, data, device, n_jobs)
    *scalers, mlp = _stages(estimator_of(model))
    is_classifier = libraries.is_a(mlp, "MLPClassifier")
    if response == "probability" and not is_classifier:
        raise UnsupportedModelError("An MLPRegressor has no probabilities. Leave response out.")
    raw = response == "raw" and not hasattr(model, "__self__")
    if device == "auto" and reference.rows.device.is_gpu and torch.cuda.is_available():
        device = str(reference.rows.device)
    with torch.inference_mode(False):
        module = ConvertedMLP(mlp, scalers, raw=raw)
    network = Network(module, reference, data, device, n_jobs)
    if is_classifier:
        network.scale = "margin" if raw else "probability"
        network.output_names = None if raw and module.is_binary else libraries.class_labels(mlp)
    elif raw and mlp.out_activation_ != "identity":
        network.scale = "margin"
    return network
