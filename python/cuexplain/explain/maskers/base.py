"""What an explainer asks of a masker of documents or images."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cuexplain.core.device import CPU, Device
from cuexplain.data.hierarchy import Hierarchy
from cuexplain.explain.explanation import Explanation
from cuexplain.models.model import Model


@dataclass(frozen=True)
class Inputs:
    """A caller's documents or images. ``is_single`` says that one came without a list around it."""

    items: Any
    is_single: bool = False
    index: Any = None
    device: Device = CPU
    is_torch: bool = False


@dataclass
class PartValues:
    """What a method finds for one input.

    Attributes
    ----------
    values, error_std
        (parts, outputs).
    base_values, scores
        (outputs,).
    """

    method: str
    values: np.ndarray
    base_values: np.ndarray
    error_std: np.ndarray | None = None
    scores: np.ndarray | None = None


class Parts(abc.ABC):
    """One input, cut into the parts that are its players.

    Attributes
    ----------
    sizes
        Each part's share of a value that it holds jointly with others is in proportion to this.
    batch_size
        How many masked copies the model gets at once, unless the user says otherwise.
    """

    sizes: np.ndarray
    batch_size: int

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    @abc.abstractmethod
    def hierarchy(self) -> Hierarchy:
        """A tree that joins neighbouring parts first."""

    @abc.abstractmethod
    def masked(self, kept: np.ndarray) -> Any:
        """A new copy of the input for each row of (copies, parts) booleans."""

    def release(self) -> None:
        """Free what :meth:`masked` has built for its own use."""
        return

    def shared_out(self, totals: np.ndarray, clusters: np.ndarray) -> np.ndarray:
        """(parts, outputs) from the (clusters, outputs) totals of each part's cluster."""
        shares = self.sizes / np.bincount(clusters, self.sizes)[clusters]
        return totals[clusters] * shares[:, None]  # type: ignore[no-any-return]


class Masker(abc.ABC):
    """Cuts inputs that are not rows of a table into parts, and puts the parts' values together."""

    noun: str

    def prepare(self, model: Model) -> None:
        """Give a model whatever it needs from the masker."""
        return

    @abc.abstractmethod
    def read(self, X: Any) -> Inputs:
        """Check all of a caller's inputs, before the model is called on any."""

    @abc.abstractmethod
    def split(self, item: Any, device: Device, most_parts: int | None) -> Parts:
        """One input's parts. ``most_parts`` is a wish, for a masker that is free to choose."""

    @abc.abstractmethod
    def explanation(
        self, inputs: Inputs, parts: Sequence[Any], found: Sequence[PartValues], **details: Any
    ) -> Explanation:
        """The result, with a row for each input and a last axis of outputs."""
