"""Heads: what a model does to its margins last.

A head is a sequence of steps. Each maps an array whose last axis runs over its inputs to one whose
last axis runs over its outputs, on either device. Steps keep each output contiguous, as NumPy is
slow along a short last axis.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from cuexplain.core.device import Array, Device, array_module, to_host
from cuexplain.models.returned import as_matrix

Head: TypeAlias = tuple[Callable[[Array], Array], ...]


def apply(head: Head, values: Array) -> Array:
    for step in head:
        values = step(values)
    return values


@dataclass(frozen=True, eq=False)
class Affine:
    """``values @ weights + intercept``. Folded into the trees, it leaves Shapley values exact."""

    weights: np.ndarray
    intercept: Any = 0.0

    @staticmethod
    def mean(shares: Sequence[float] | np.ndarray, width: int) -> Affine:
        """The weighted mean of several models that have ``width`` outputs each."""
        return Affine(np.kron(np.divide(shares, np.sum(shares))[:, None], np.eye(width)))

    def __call__(self, values: Array) -> Array:
        put, xp = Device.of(values).put, array_module(values)
        weights, planes = put(self.weights.T), xp.moveaxis(values, -1, 0)
        flat = planes.reshape(len(planes), -1)
        mapped = weights * flat if len(flat) == 1 else weights @ flat
        mapped += put(np.broadcast_to(self.intercept, len(weights))[:, None], np.float64)
        return xp.moveaxis(mapped.reshape(len(weights), *planes.shape[1:]), 0, -1)


BOTH_CLASSES = Affine(np.array([[-1.0, 1.0]]), np.array([1.0, 0.0]))  # from the second's chance
SECOND_CLASS = Affine(np.array([[0.0], [1.0]]))


@dataclass(frozen=True, eq=False)
class SideBySide:
    """Each of ``heads`` on its own run of the inputs, which are ``widths`` long."""

    heads: tuple[Head, ...]
    widths: tuple[int, ...]

    def __call__(self, values: Array) -> Array:
        ends = np.cumsum(self.widths).tolist()
        parts = [
            apply(head, values[..., end - width : end])
            for head, width, end in zip(self.heads, self.widths, ends, strict=True)
        ]
        xp = array_module(values)
        return xp.moveaxis(xp.concatenate([xp.moveaxis(part, -1, 0) for part in parts]), 0, -1)


@dataclass(frozen=True, eq=False)
class Interpolated:
    """A piecewise linear function that is flat past its ends, such as an isotonic calibration."""

    knots: np.ndarray
    heights: np.ndarray

    def __call__(self, values: Array) -> Array:
        put = Device.of(values).put
        found = array_module(values).interp(values.ravel(), put(self.knots), put(self.heights))
        return found.reshape(values.shape)


@dataclass(frozen=True, eq=False)
class Called:
    """Any function of host (rows, inputs), such as a final estimator's ``predict``."""

    function: Callable[[np.ndarray], Any]

    def __call__(self, values: Array) -> Array:
        flat = to_host(values).reshape(-1, values.shape[-1])
        found = as_matrix(self.function(flat), len(flat))
        return Device.of(values).put(found.reshape(*values.shape[:-1], -1))


def rounded(head: Head, error: float) -> Head:
    """``head`` with a relative ``error`` in what each step takes."""
    steps: list[Callable[[Array], Array]] = []
    for step in head:
        if isinstance(step, SideBySide):
            steps.append(SideBySide(tuple(rounded(own, error) for own in step.heads), step.widths))
        else:
            steps += [lambda values: values * (1 + error), step]
    return tuple(steps)


def has_step(head: Head, kind: type) -> bool:
    inner = (own for step in head if isinstance(step, SideBySide) for own in step.heads)
    return any(isinstance(step, kind) for step in head) or any(has_step(own, kind) for own in inner)


def normalised(values: Array) -> Array:
    """Shares of 1; equal ones where all the values are 0."""
    xp, total = array_module(values), values.sum(axis=-1, keepdims=True)
    return xp.where(total == 0, 1 / values.shape[-1], values / xp.where(total == 0, 1.0, total))
