"""Whatever a model returns, as an array that is checked against the rows that it was given."""

from __future__ import annotations

from numbers import Real
from typing import Any

import numpy as np

from cuexplain.core.device import Array, Device, array_module, as_cupy, is_device_array, to_host
from cuexplain.core.errors import ModelError


def _as_array(returned: Any, n_rows: int) -> Array:
    if hasattr(returned, "detach"):
        returned = returned.detach().double()
    if hasattr(returned, "to_cupy"):
        is_text = getattr(getattr(returned, "dtype", None), "kind", "f") not in "fiub"
        returned = returned.to_pandas() if is_text else returned.to_cupy()
    if isinstance(returned, list) and returned and getattr(returned[0], "ndim", 0) == 2:
        returned = np.hstack(returned)  # predict_proba with several targets
    try:
        array = as_cupy(returned) if is_device_array(returned) else np.asarray(returned)
    except ValueError as error:
        raise ModelError(f"The model must return an array of numbers: {error}") from error
    if n_rows == 1 and array.ndim < 2:  # squeeze() drops the axis of a single row
        array = array.reshape(1, -1)
    if array.ndim not in (1, 2) or array.shape[0] != n_rows or 0 in array.shape[1:]:
        raise ModelError(
            f"The model returned shape {array.shape} for {n_rows} rows. "
            "It must return one number, or one row of numbers, for each row."
        )
    return array


def as_labels(returned: Any, n_rows: int) -> np.ndarray:
    """On the host and of any dtype: (rows,), or (rows, outputs) if there are several."""
    array = to_host(_as_array(returned, n_rows))
    return array[:, 0] if array.shape[1:] == (1,) else array


def as_matrix(returned: Any, n_rows: int, *, on_host: bool = False) -> Array:
    """Finite float64 (rows, outputs), by default on the device where the model put them."""
    array = _as_array(returned, n_rows)
    kind = array.dtype.kind
    if kind not in "fiub" and not (kind == "O" and all(isinstance(v, Real) for v in array.flat)):
        raise ModelError(
            f"The model returned text or objects, such as {array.ravel()[0]!r}, not numbers. "
            "For a classifier, explain predict_proba instead of predict."
        )
    with Device.of(array).active():
        array = array.astype(np.float64, copy=False)
        is_finite = bool(array_module(array).isfinite(array).all())
    if not is_finite:
        raise ModelError(
            "The model returned NaN or infinity. It must give a finite number for every row, "
            "including rows that mix the values of several."
        )
    array = array if array.ndim == 2 else array[:, None]
    return to_host(array) if on_host else array
