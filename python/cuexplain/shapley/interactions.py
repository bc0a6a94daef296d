"""The two kinds of interaction values."""

from __future__ import annotations

import numpy as np

from cuexplain.core.device import Array, Device
from cuexplain.core.errors import check_choice


def is_taylor(method: str) -> bool:
    """Check a ``method=`` argument, which has cuML's names."""
    check_choice("method", method, ("shapley-interactions", "shapley-taylor"))
    return method == "shapley-taylor"


def with_line_sums(pairs: Array, values: Array, *, has_rows: bool) -> Array:
    """Set the diagonal of ``pairs``, in place, so that its lines sum to ``values``.

    Beside Shapley-Taylor indices, Shapley values leave each feature's main effect there.
    """
    matrices, sums = (pairs, values) if has_rows else (pairs[None], values[None])
    with (device := Device.of(pairs)).active():
        diagonal = device.put(np.arange(sums.shape[1]))
        matrices[:, diagonal, diagonal] += sums - matrices.sum(axis=2)
    return pairs
