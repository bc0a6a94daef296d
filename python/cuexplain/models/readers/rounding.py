"""Libraries round a value before they compare it. These fold that into a float64 threshold."""

from __future__ import annotations

import numpy as np

_PAST_FLOAT32 = 2.0**128  # where the float32 after the largest would be


def at_most_as_float32(thresholds: np.ndarray) -> np.ndarray:
    """The largest float64 ``x`` for which ``float32(x) <= threshold``."""
    with np.errstate(over="ignore", invalid="ignore"):
        below = thresholds.astype(np.float32)
        if thresholds.dtype != np.float32:
            np.nextafter(below, np.float32(-np.inf), out=below, where=below > thresholds)
        above = np.nextafter(below, np.float32(np.inf))
        middle = np.maximum(below, -_PAST_FLOAT32, dtype=np.float64)
        middle += np.minimum(above, _PAST_FLOAT32, dtype=np.float64)
        middle /= 2
        return np.nextafter(middle, -np.inf, out=middle, where=middle.astype(np.float32) > below)


def below_as_float32(thresholds: np.ndarray) -> np.ndarray:
    """The largest float64 ``x`` for which ``float32(x) < threshold``, a float32 above -inf."""
    with np.errstate(over="ignore", invalid="ignore"):
        return at_most_as_float32(np.nextafter(thresholds.astype(np.float32), np.float32(-np.inf)))


def float32_range(low: np.ndarray, past: np.ndarray) -> np.ndarray:
    """The closed ranges of float64 ``x`` for which ``low <= float32(x) < past``."""
    return np.stack([np.nextafter(below_as_float32(low), np.inf), below_as_float32(past)], axis=-1)


def code_range(codes: np.ndarray) -> np.ndarray:
    """The closed ranges of float64 values whose floor is each code."""
    return np.stack([codes, np.nextafter(codes + 1.0, -np.inf)], axis=-1)
