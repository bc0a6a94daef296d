"""What an estimator of Shapley values sees of a model: its outputs under coalitions of players."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from cuexplain.core.device import Array, Device
from cuexplain.explain.mixer import Mixer


class MaskedInputs(Protocol):
    """Some explained inputs, each of which can be masked by any of some background inputs.

    A *game* is one explained input against one background input. Arrays are on ``device``.
    """

    @property
    def device(self) -> Device: ...

    @property
    def width(self) -> int:
        """How many numbers describe one game's players, to size batches by."""

    @property
    def explained_outputs(self) -> Array:
        """(explained inputs, outputs), with nothing masked."""

    @property
    def background_outputs(self) -> Array:
        """(background inputs, outputs), with everything masked."""

    def active(self) -> Array:
        """(explained inputs, background inputs, players): whether masking a player can matter."""

    def outcomes(
        self, explained: Array, background: Array, seats: Array, members: Array, n_pairs: int
    ) -> Array:
        """(games, pairs, 2, outputs): each game under each coalition and under its complement.

        Game ``g`` is of ``explained[g]`` against ``background[g]``. Its player ``p`` is in the
        coalitions of seat ``seats[g, p]`` in the packed table ``members`` (see ``Design``).
        """


@dataclass
class MixedRows:
    """Masks a table's columns with the cells of background rows, and calls the model.

    Attributes
    ----------
    explained, background
        Rows, as ``mixer`` encodes them.
    of_column
        The player of each of the mixer's columns; players are numbered from 0 without gaps.
    """

    mixer: Mixer
    explained: Array
    background: Array
    explained_outputs: Array
    background_outputs: Array
    of_column: np.ndarray

    @property
    def device(self) -> Device:
        return self.mixer.device

    @property
    def width(self) -> int:
        return self.mixer.width

    def active(self) -> Array:
        """Bits are compared: NaN equals NaN, and nothing is merely close."""
        xp, sides = self.device.xp, (self.explained, self.background)
        dtype = np.promote_types(sides[0].dtype, sides[1].dtype)
        own, other = (side.astype(dtype, copy=False).view(f"u{dtype.itemsize}") for side in sides)
        differs = own[:, None] != other
        if (np.diff(self.of_column) > 0).all():
            return differs
        order, ends = np.argsort(self.of_column), np.bincount(self.of_column).cumsum() - 1
        seen = differs[:, :, xp.asarray(order)].cumsum(axis=2)[:, :, xp.asarray(ends)]
        seen[:, :, 1:] = xp.diff(seen, axis=2)
        return seen > 0

    def outcomes(
        self, explained: Array, background: Array, seats: Array, members: Array, n_pairs: int
    ) -> Array:
        seats = seats[:, self.device.xp.asarray(self.of_column)]
        sources = self.explained, self.background
        return self.mixer.coalitions(*sources, explained, background, seats, members, n_pairs)
