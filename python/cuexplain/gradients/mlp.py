"""A fitted scikit-learn MLP as a float64 torch module."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

_ACTIVATIONS = {
    "identity": lambda x: x,
    "logistic": torch.sigmoid,
    "tanh": torch.tanh,
    "relu": torch.relu,
    "exp": torch.exp,
    "softmax": lambda x: torch.softmax(x, -1),
}


class ConvertedMLP(torch.nn.Module):
    """Gives ``predict`` or ``predict_proba``; with ``raw``, what the last activation takes."""

    def __init__(self, mlp: Any, scalers: Sequence[Any], *, raw: bool) -> None:
        super().__init__()
        self.weights, self.biases = _parameters(mlp.coefs_), _parameters(mlp.intercepts_)
        scalings = [_scaling(scaler) for scaler in scalers]
        self.centers, self.factors, self.shifts = (
            _parameters([scaling[part] for scaling in scalings]) for part in range(3)
        )
        self.hidden, self.last = mlp.activation, "identity" if raw else mlp.out_activation_
        self.is_binary = mlp.out_activation_ == "logistic" and mlp.n_outputs_ == 1

    def forward(self, rows: Any) -> Any:
        for center, factor, shift in zip(self.centers, self.factors, self.shifts, strict=True):
            rows = (rows - center) * factor + shift
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            rows = torch.addmm(bias, _ACTIVATIONS[self.hidden](rows) if layer else rows, weight)
        if self.is_binary and self.last == "logistic":
            rows = torch.cat([-rows, rows], 1)
        return _ACTIVATIONS[self.last](rows)


def _parameters(arrays: Sequence[Any]) -> Any:
    return torch.nn.ParameterList(
        torch.nn.Parameter(torch.from_numpy(np.array(array, np.float64)), requires_grad=False)
        for array in arrays
    )


def _scaling(scaler: Any) -> tuple[Any, Any, Any]:
    """A scaler as ``(x - center) * factor + shift``."""
    if hasattr(scaler, "min_"):
        return 0.0, scaler.scale_, scaler.min_
    # StandardScaler keeps mean_ even when it does not subtract it.
    center = scaler.mean_ if getattr(scaler, "with_mean", False) else None
    center = getattr(scaler, "center_", center)
    return 0.0 if center is None else center, 1.0 if scaler.scale_ is None else 1 / scaler.scale_, 0
