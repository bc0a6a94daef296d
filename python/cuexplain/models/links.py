"""How a margin becomes a model's own output, and how to share a change of output among margins.

Between two rows, ``slopes`` are weights on the change of each margin whose sum is exactly the
change of the output.
"""

from __future__ import annotations

import abc
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from cuexplain.core.device import Array, array_module

LinkKind = Literal[
    "identity", "probability", "logistic", "softmax", "exp", "softplus", "signed square", "none"
]
_SMALLEST_PROBABILITY = 1e-15  # a forest can say exactly 0, whose log loss is infinite
_ROUNDING = 1e-12  # a forest's probability below this is 0, but for our sums' rounding
_LARGEST_EXPONENT = 709.0  # whose exp is finite in float64
_NEARLY_EQUAL = 1e-5  # closer margins take the derivative: a difference quotient would cancel


@dataclass(frozen=True)
class Link:
    """The output is ``kind`` of ``scale * margin``. ``"probability"`` margins already are one."""

    kind: LinkKind = "identity"
    scale: float = 1.0

    @property
    def margin_unit(self) -> str:
        units = {
            "probability": "probability",
            "exp": "log of the prediction",
            "identity": "model output",
        }
        return "log-odds" if self == Link("logistic") else units.get(self.kind, "margin")

    def __call__(self, margins: Array) -> Array:
        """The model's output for margins whose last axis runs over outputs."""
        xp, z = array_module(margins), margins * self.scale
        if self.kind == "softmax":
            z = xp.exp(z - z.max(axis=-1, keepdims=True))
            return z / z.sum(axis=-1, keepdims=True)
        if self.kind == "logistic":
            return 1 / (1 + xp.exp(-xp.maximum(z, -_LARGEST_EXPONENT)))
        if self.kind == "softplus":
            return _softplus(z)
        if self.kind == "exp":
            return xp.exp(z)
        return z * abs(z) if self.kind == "signed square" else z


def _softplus(z: Array) -> Array:
    return array_module(z).logaddexp(0.0, z)


def _log_softmax(z: Array) -> Array:
    xp = array_module(z)
    z = z - z.max(axis=-1, keepdims=True)
    return z - xp.log(xp.exp(z).sum(axis=-1, keepdims=True))


class Target(abc.ABC):
    """A quantity to explain in place of the margin.

    ``y`` has a row for each explained row: its label as one column per output. Margins are
    (rows, 1, outputs) for explained rows and (1, background rows, outputs) for the background.
    """

    def __init__(self, link: Link, is_loss: bool) -> None:
        self.link, self.is_loss = link, is_loss

    @abc.abstractmethod
    def value(self, margins: Array, y: Any) -> Array: ...

    @abc.abstractmethod
    def slopes(self, rows: Array, background: Array, y: Any) -> Iterator[tuple[int | None, Array]]:
        """Pairs of an output, and the slopes by which all margins count toward it.

        For None, each margin counts toward its own output only.
        """


class EachMargin(Target):
    """A sum of functions of one margin each, rescaled by their secants as shap does."""

    def _terms(self, margins: Array, y: Any) -> Array:
        xp, kind = array_module(margins), self.link.kind
        if not self.is_loss:
            return self.link(margins)
        if kind == "identity":
            return (margins - y) ** 2
        if kind == "probability":
            return -y * xp.log(xp.where(margins < _ROUNDING, _SMALLEST_PROBABILITY, margins))
        z = margins * self.link.scale
        return y * _softplus(-z) + (1 - y) * _softplus(z)

    def value(self, margins: Array, y: Any) -> Array:
        terms = self._terms(margins, y)
        return terms.sum(axis=-1, keepdims=True) if self.is_loss else terms

    def slopes(self, rows: Array, background: Array, y: Any) -> Iterator[tuple[int | None, Array]]:
        xp, change = array_module(rows), rows - background
        step = _NEARLY_EQUAL * xp.maximum(abs(rows), 1.0)
        if self.link.kind == "probability":  # the logarithm bends fastest near 0
            step = _NEARLY_EQUAL * xp.maximum(rows, _SMALLEST_PROBABILITY**0.5)
        is_near = abs(change) < step
        slopes = (self._terms(rows, y) - self._terms(background, y)) / xp.where(
            is_near, 1.0, change
        )
        if is_near.any():
            middle = rows - change / 2
            tangent = (self._terms(middle + step, y) - self._terms(middle - step, y)) / (2 * step)
            slopes = xp.where(is_near, tangent, slopes)
        yield (0 if self.is_loss else None), slopes


class Softmax(Target):
    """With ``L`` the logarithmic mean of each class's two probabilities, the exact secant of the
    softmax is ``diag(L) - L L' / sum(L)``. For two classes that is the binary rule."""

    def value(self, margins: Array, y: Any) -> Array:
        if self.is_loss:
            return -(y * _log_softmax(margins * self.link.scale)).sum(axis=-1, keepdims=True)
        return self.link(margins)

    def slopes(self, rows: Array, background: Array, y: Any) -> Iterator[tuple[int | None, Array]]:
        xp, scale = array_module(rows), self.link.scale
        ours, theirs = _log_softmax(rows * scale), _log_softmax(background * scale)
        distance = xp.maximum(abs(ours - theirs), 1e-300)
        mean = xp.exp(xp.maximum(ours, theirs)) * (-xp.expm1(-distance) / distance)
        shares = mean / mean.sum(axis=-1, keepdims=True)
        if self.is_loss:
            yield 0, scale * (shares - y)
            return
        for output, own in enumerate(xp.eye(rows.shape[-1])):
            yield output, scale * mean[..., output, None] * (own - shares)
