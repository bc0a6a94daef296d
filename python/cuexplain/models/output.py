"""What a model's numbers mean: their scale, their classes, and which class they favour."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cuexplain.core.errors import InputError, listing
from cuexplain.models.links import Link

PROBABILITY = Link("probability")
UNKNOWN = Link("none")

_NEARLY_TIED = 1e-5


@dataclass(frozen=True)
class Output:
    """Describes a (rows, outputs) matrix that a model gives.

    Attributes
    ----------
    unit
        The scale in words, without a class: ``"log-odds"``, ``"probability"``, ``"path length"``.
    count
        The number of outputs.
    link
        Turns these numbers into the model's probabilities or its prediction, if that is known.
    classes
        The classes that these numbers are scores of. One score for two classes is the second's.
    """

    unit: str = "model output"
    count: int = 1
    link: Link = dataclasses.field(default_factory=Link)
    classes: list[Any] | None = None

    def __post_init__(self) -> None:
        if self.classes is not None and len(self.classes) != max(self.count, 2):
            object.__setattr__(self, "classes", None)

    @staticmethod
    def from_scale(scale: str, count: int, classes: list[Any] | None) -> Output:
        """The output behind a result that kept only :attr:`scale` and :attr:`classes`."""
        unit = min(
            (scale.removesuffix(of_class("", c)) for c in classes or ()), key=len, default=scale
        )
        is_probability = unit.removeprefix("rescaled ") == "probability"
        return Output(unit, count, PROBABILITY if is_probability else UNKNOWN, classes)

    @property
    def names(self) -> list[Any] | None:
        """The class of each output, if there are several outputs and they are classes."""
        return self.classes if self.count > 1 else None

    @property
    def labels(self) -> list[Any]:
        """Each output's class, or else its position."""
        return list(self.classes or range(self.count))[-self.count :]

    @property
    def scale(self) -> str:
        """The unit, with the class if there is one output: ``"log-odds of 'repaid'"``."""
        is_one_class = self.classes is not None and self.count == 1
        return of_class(self.unit, self.labels[0]) if is_one_class else self.unit

    @property
    def is_probability(self) -> bool:
        return self.link.kind == "probability"

    @property
    def gives_probabilities(self) -> bool:
        """Whether ``link`` turns these numbers into probabilities."""
        is_logarithm = self.unit == "log probability"
        return is_logarithm or self.link.kind in ("probability", "logistic", "softmax")

    @property
    def is_binary(self) -> bool:
        """Whether there is an output for each of two classes, of which one tells all."""
        return self.count == 2 and self.classes is not None

    def positive(self) -> Output:
        """The second class's output alone if there are two classes, else this."""
        return dataclasses.replace(self, count=1) if self.is_binary else self

    def position(self, key: Any) -> int:
        """The output that a user's ``output=`` means."""
        return find_output(self.labels, key)

    def winners(self, scores: np.ndarray) -> np.ndarray:
        """The position of the class that each row of ``scores`` favours; the first, in a tie."""
        if scores.shape[1] > 1:
            return scores.argmax(axis=1)
        return (scores[:, 0] > self.cutoff).astype(np.intp)

    def nearly_tied(self, scores: np.ndarray) -> np.ndarray:
        """The rows whose winner a library's own rounding may decide."""
        lead = np.diff(np.sort(scores)[:, -2:]) if scores.shape[1] > 1 else scores - self.cutoff
        return np.flatnonzero(abs(lead) < _NEARLY_TIED)

    @property
    def cutoff(self) -> float:
        """The single score above which the second class is favoured."""
        return 0.5 if self.is_probability else 0.0


def of_class(unit: str, label: Any) -> str:
    """Such as ``"log-odds of 'repaid'"`` or ``"probability of class 2"``."""
    return f"{unit} of {str(label)!r}" if isinstance(label, str) else f"{unit} of class {label}"


def find_output(labels: Sequence[Any], key: Any) -> int:
    """The one meaning of ``output=``: the class with that label, or else that position."""
    labels = list(labels)
    if np.ndim(key) == 0 and key in labels:
        return labels.index(key)
    if isinstance(key, str) and key in (texts := list(map(str, labels))):
        return texts.index(key)
    is_position = isinstance(key, numbers.Integral) and not isinstance(key, bool)
    # Among numbered classes, a number that is not one of them is more likely a slip.
    is_numbered = labels != list(range(len(labels))) and isinstance(labels[0], numbers.Real)
    if is_position and -len(labels) <= key < (0 if is_numbered else len(labels)):
        return int(key) % len(labels)
    raise InputError(f"There is no output {key!r}. Choose with output=, one of {listing(labels)}.")
