"""Common scores without scikit-learn's checks, which cost more than a pass over the trees."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

Metric = Callable[[np.ndarray], Any]


def quick_metric(name: str, y: np.ndarray, weights: Any, classes: Any) -> Metric | None:
    """The scorer of that name as a function of the model's output, or None if there is none."""
    if y.ndim != 1:
        return None

    def mean(values: np.ndarray) -> Any:
        return values.mean(dtype=float) if weights is None else values @ weights / weights.sum()

    if name == "accuracy":
        return lambda labels: mean(labels.reshape(y.shape) == y)
    if classes is not None:
        is_class = y[:, None] == np.asarray(classes)
        if name == "neg_log_loss":
            rows, own = np.arange(len(y)), is_class.argmax(axis=1)
            return lambda chances: mean(_clipped_log(chances[rows, own]))
        if name == "roc_auc" and len(classes) == 2 and weights is None:
            return lambda scores: _area(
                scores if scores.ndim == 1 else scores[:, 1], is_class[:, 1]
            )
        return None
    if y.dtype.kind not in "fiub":
        return None
    y = y.astype(np.float64)

    def squared(predicted: np.ndarray) -> Any:
        return mean(np.square(predicted.reshape(y.shape) - y))

    metrics: dict[str, Metric] = {
        "neg_mean_squared_error": lambda predicted: -squared(predicted),
        "neg_root_mean_squared_error": lambda predicted: -np.sqrt(squared(predicted)),
        "neg_mean_absolute_error": lambda predicted: -mean(abs(predicted.reshape(y.shape) - y)),
    }
    if (variance := mean(np.square(y - mean(y)))) > 0:
        metrics["r2"] = lambda predicted: 1 - squared(predicted) / variance
    return metrics.get(name)


def _clipped_log(chances: np.ndarray) -> np.ndarray:
    least = np.finfo(chances.dtype).eps
    return np.log(np.clip(chances, least, 1 - least))


def _area(scores: np.ndarray, is_positive: np.ndarray) -> float:
    """The share of pairs in which the positive row scores higher; a tie is half."""
    positive, negative = np.sort(scores[is_positive]), np.sort(scores[~is_positive])
    below = np.searchsorted(negative, positive) + np.searchsorted(negative, positive, "right")
    return below.sum() / (2 * len(positive) * len(negative))
