"""What an estimator of Shapley values sees of a model: its outputs under coalitions of players."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from cuexplain.core.device import Array, Device, array_module
from cuexplain.core.memo import Memo
from cuexplain.data.table import Table
from cuexplain.explain.mixer import Mixer, check_outputs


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
        """(background inputs, outputs), with everything masked.

        If they depend on the explained input, as they do under its offset, it is a first axis.
        """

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
        sides = self.explained, self.background
        dtype = np.promote_types(sides[0].dtype, sides[1].dtype)
        own, other = (side.astype(dtype, copy=False).view(f"u{dtype.itemsize}") for side in sides)
        return any_by_player(own[:, None] != other, self.of_column)

    def outcomes(
        self, explained: Array, background: Array, seats: Array, members: Array, n_pairs: int
    ) -> Array:
        seats = seats[:, self.device.xp.asarray(self.of_column)]
        sources = self.explained, self.background
        return self.mixer.coalitions(*sources, explained, background, seats, members, n_pairs)


class MixedTables:
    """A whole table against a whole background, from which ``MixedRows`` are cut.

    ``background_outputs`` are on the host, and ``of_column`` gives each column's player.
    """

    def __init__(
        self,
        mixer: Mixer,
        table: Table,
        background: Table,
        background_outputs: np.ndarray,
        of_column: np.ndarray,
    ) -> None:
        self.mixer, self.table, self.of_column = mixer, mixer.like_template(table), of_column
        self.background, self.background_outputs = background, background_outputs
        self._latest = Memo(1)

    @functools.cached_property
    def _outputs(self) -> Array:
        outputs = self.mixer.predict_table(self.table)
        check_outputs(outputs, self.background_outputs)
        return outputs

    def between(
        self, explained: slice, background: np.ndarray, with_outputs: bool = True
    ) -> tuple[MixedRows, np.ndarray]:
        """The games of some rows against some sorted background rows, and their players."""
        rows, against = self.table, self.background
        rows = rows if explained.stop - explained.start == rows.n_rows else rows.rows(explained)

        def opponents() -> Table:
            return against if len(background) == against.n_rows else against.rows(background)

        if self.mixer.is_wide:
            mixer, columns = self.mixer.narrowed(rows, chosen := opponents())
            encoded = mixer.encode(chosen)
        else:
            mixer, columns = self.mixer.narrowed()
            encoded = self._latest.get(background.tobytes(), lambda: mixer.encode(opponents()))
        players, of_column = np.unique(self.of_column[columns], return_inverse=True)
        own = self._outputs[explained] if with_outputs else None
        outputs = own, mixer.device.put(self.background_outputs[background])
        return MixedRows(mixer, mixer.encode(rows), encoded, *outputs, of_column), players


def any_by_player(differs: Array, of_column: np.ndarray) -> Array:
    """(explained, background, players) from (explained, background, columns) booleans.

    Every player must have a column.
    """
    if (np.diff(of_column) > 0).all():
        return differs
    xp = array_module(differs)
    order, ends = np.argsort(of_column), np.bincount(of_column).cumsum() - 1
    seen = differs[:, :, xp.asarray(order)].cumsum(axis=2)[:, :, xp.asarray(ends)]
    seen[:, :, 1:] = xp.diff(seen, axis=2)
    return seen > 0
