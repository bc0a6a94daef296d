"""The ``model_output`` option: which quantity is explained, and the labels that a loss needs."""

from __future__ import annotations

from typing import Any

import numpy as np

from cuexplain.core.device import to_host
from cuexplain.core.errors import InputError, check_choice, listing
from cuexplain.data.columns import as_levels, positions_in
from cuexplain.models.ensemble import Ensemble
from cuexplain.models.links import EachMargin, Softmax, Target

MODEL_OUTPUTS = ("raw", "probability", "predict_proba", "predict", "log_loss")
_CLASSIFYING = ("logistic", "softmax", "probability")


def choose_target(ensemble: Ensemble, model_output: str) -> tuple[Target | None, str]:
    """What to rescale margins to, or None if they are what was asked for; and its unit in words."""
    check_choice("model_output", model_output, MODEL_OUTPUTS)
    link, is_loss = ensemble.link, model_output == "log_loss"
    is_margin = link.kind == "probability" or (link.kind, model_output) == ("identity", "predict")
    if model_output == "raw" or (is_margin and not is_loss):
        return None, link.margin_unit
    if link.kind not in (
        (*_CLASSIFYING, "identity")
        if is_loss
        else (*_CLASSIFYING, "exp", "softplus", "signed square")
    ):
        lacks = "log loss" if is_loss else "probability, nor any output but its margin"
        raise InputError(
            f"model_output={model_output!r} does not apply: this model has no {lacks}. Use 'raw'."
        )
    if is_loss:
        unit = _loss_unit(ensemble)
    else:
        unit = "probability" if link.kind in _CLASSIFYING else "model output"
    return (Softmax if link.kind == "softmax" else EachMargin)(link, is_loss), unit


def _loss_unit(ensemble: Ensemble) -> str:
    kind, has_several = ensemble.link.kind, ensemble.n_outputs > 1
    if kind == "identity":
        return "squared error" + ", summed over targets" * has_several
    if kind == "logistic" and has_several:  # not minus the log of the true class's probability
        parts = "labels" if ensemble.classes is None else "classes, each against the rest"
        return f"log loss, summed over {parts}"
    return "log loss"


def encode_labels(y: Any, ensemble: Ensemble, n_rows: int) -> np.ndarray:
    """``y`` as (rows, outputs): the targets of a regression, else the share of each class."""
    if y is None:
        raise InputError("model_output='log_loss' needs the true labels. Pass them as y.")
    y = np.atleast_1d(to_host(y.to_numpy() if hasattr(y, "to_numpy") else y))
    n_outputs, classes = ensemble.n_outputs, ensemble.classes
    if y.size != n_rows * (n_outputs if classes is None else 1):
        raise InputError(
            f"y has shape {y.shape}, which is not one label for each of {n_rows} rows."
        )
    if classes is not None:
        codes = positions_in(as_levels(y.ravel()), classes)
        if (codes < 0).any():
            unknown = listing(dict.fromkeys(y.ravel()[codes < 0].tolist()), 3)
            raise InputError(f"y holds {unknown}, but the model's classes are {listing(classes)}.")
        return np.eye(len(classes))[codes][:, -n_outputs:]
    if y.dtype.kind not in "fiub" or not np.isfinite(y).all():
        raise InputError("y must hold finite numbers for this model.")
    return y.astype(np.float64).reshape(n_rows, n_outputs)
