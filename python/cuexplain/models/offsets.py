"""Offsets: known amounts, such as the log of an exposure, that add to each row's margins.

An offset is no feature. A row keeps its own in every mix with the background, so it moves the
row's base value, and under a link it also changes the size of the values.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from cuexplain.core.device import Array
from cuexplain.core.errors import InputError
from cuexplain.data.rows import per_row
from cuexplain.models.ensemble import Ensemble
from cuexplain.models.links import Target
from cuexplain.models.structures import Structure


def read_offsets(base_margin: Any, n_rows: int, structure: Structure) -> np.ndarray:
    """What ``base_margin`` adds to the structure's margins, as (rows, margins)."""
    if structure.link.kind == "probability":
        raise InputError("This model averages probabilities, so it has no margin for base_margin.")
    shape = (n_rows, structure.n_outputs)
    is_one = np.ndim(base_margin) == 0
    given = np.full(shape, base_margin) if is_one else per_row(base_margin, n_rows, "base_margin")
    if given.shape not in (shape, shape[: 1 + (shape[1] > 1)]):
        raise InputError(
            f"base_margin has shape {given.shape}, but needs a number for each row and margin: "
            f"{shape}."
        )
    try:
        offsets = given.astype(np.float64).reshape(shape)
    except (TypeError, ValueError) as error:
        raise InputError(f"base_margin must hold numbers: {error}.") from error
    if not np.isfinite(offsets).all():
        row = int(np.isfinite(offsets).all(axis=1).argmin())
        raise InputError(f"base_margin must be finite, but row {row} has {given[row]}.")
    return offsets - (structure.default_offset if isinstance(structure, Ensemble) else 0.0)


class WithOffsets(Target):
    """A target of margins that first get each row's offsets: the last columns of ``y``."""

    def __init__(self, target: Target) -> None:
        super().__init__(target.link, target.is_loss)
        self.target = target

    def value(self, margins: Array, y: Any) -> Array:
        if y is None:
            return self.target.value(margins, None)
        labels, offsets = y[..., : -margins.shape[-1]], y[..., -margins.shape[-1] :]
        return self.target.value(margins + offsets, labels)

    def slopes(self, rows: Array, background: Array, y: Any) -> Iterator[tuple[int | None, Array]]:
        labels, offsets = y[..., : -rows.shape[-1]], y[..., -rows.shape[-1] :]
        return self.target.slopes(rows + offsets, background + offsets, labels)
