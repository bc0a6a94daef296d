"""Coalitions evaluated on a model's compiled trees and linear terms, without building any rows."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cuexplain import kernels
from cuexplain.core.batching import batches, thread_count
from cuexplain.core.costs import Cost
from cuexplain.core.device import CPU, Array, Device, choose_device, to_host
from cuexplain.core.errors import InputError, UnsupportedModelError
from cuexplain.core.memo import Memo
from cuexplain.data.table import SparseTable, Table
from cuexplain.explain.masking import MixedTables, any_by_player
from cuexplain.kernels.trees import Trees, no_trees
from cuexplain.models.composite import Composite, decomposed
from cuexplain.models.linear import add_by_owner
from cuexplain.models.offsets import read_offsets
from cuexplain.models.predictor import Predictor
from cuexplain.models.probing import probe
from cuexplain.shapley.tree.interventional import rank_background

# For one tree under one coalition. The GPU's figure is an estimate from the kernel's instructions.
_CPU_SECONDS, _GPU_CYCLES = 3e-10, 2.0
_USUAL_COALITIONS = 512
_MOST_SPARSE_COLUMNS = 4096  # linear terms are dense
# The design that is tried on the live model: all players, and then those in the second seat.
_TRIAL = np.array([[0b01, 0b11]], np.uint32)
_FEWEST_GAMES_TRIED, _MOST_OTHERS_TRIED, _SPARSE_ROWS_TRIED = 32, 128, 32


@dataclass
class Side:
    """The explained rows or the background rows, as the kernel reads them.

    Attributes
    ----------
    ranks
        (rows, features that are split on).
    terms
        (rows, margins, players): the linear terms. The last axis is empty if there are none.
    outputs
        (rows, outputs): what the live model gives, so that values add up to its own predictions.
    margins
        (rows, margins). Only offsets need them.
    """

    ranks: Array
    terms: Array
    outputs: Array
    margins: Array

    def rows(self, which: slice | np.ndarray, device: Device) -> Side:
        return Side(*(device.put(part[which]) for part in vars(self).values()))


@dataclass
class FusedRows:
    """The ``MaskedInputs`` of a composite. A player is active only if the model can tell.

    Attributes
    ----------
    players
        The numbers of the players that the model uses. They are numbered from 0 here.
    slot_player
        The player of each of the trees' slots.
    features, feature_player
        The features that the trees test, and the player of each.
    offsets
        (explained rows, margins), or None. The live model cannot be called with them.
    """

    composite: Composite
    trees: Trees
    players: np.ndarray
    slot_player: np.ndarray
    features: np.ndarray
    feature_player: np.ndarray
    explained: Side
    background: Side
    offsets: Array | None
    device: Device = CPU

    def between(self, explained: slice, background: np.ndarray, device: Device) -> FusedRows:
        """The games of some of these host rows, on ``device``."""
        return dataclasses.replace(
            self,
            explained=self.explained.rows(explained, device),
            background=self.background.rows(background, device),
            offsets=None if self.offsets is None else device.put(self.offsets[explained]),
            device=device,
        )

    @property
    def width(self) -> int:
        return self.explained.ranks.shape[1] + len(self.players) * self.trees.n_outputs  # type: ignore[no-any-return]

    @property
    def explained_outputs(self) -> Array:
        if self.offsets is None:
            return self.explained.outputs
        return self.composite.head(self.explained.margins + self.offsets)

    @property
    def background_outputs(self) -> Array:
        if self.offsets is None:
            return self.background.outputs
        return self.composite.head(self.background.margins + self.offsets[:, None])

    def active(self) -> Array:
        own, other, features = self.explained, self.background, self.device.put(self.features)
        splits_differ = own.ranks[:, features][:, None] != other.ranks[:, features]
        terms_differ = (own.terms[:, None] != other.terms).any(axis=2)
        return any_by_player(
            self.device.xp.concatenate([splits_differ, terms_differ], axis=2),
            np.concatenate([self.feature_player, np.arange(own.terms.shape[2])]),
        )

    def margins(
        self, explained: Array, background: Array, seats: Array, members: Array, n_pairs: int
    ) -> Array:
        """(games, 2, pairs, margins). Each margin is contiguous, which suits the heads."""
        own, other, put = self.explained, self.background, self.device.put
        intercept = self.composite.intercept + self.trees.expected
        margins = kernels.twin("coalitions", self.device).coalition_margins(
            self.trees,
            put(self.slot_player, np.int64),
            (own.ranks, other.ranks),
            (own.terms, other.terms),
            put(intercept),
            (put(explained, np.int64), put(background, np.int64), put(seats, np.int64)),
            put(members, np.uint32),
            n_pairs,
        )
        return margins.transpose(1, 2, 3, 0)

    def outcomes(
        self, explained: Array, background: Array, seats: Array, members: Array, n_pairs: int
    ) -> Array:
        margins = self.margins(explained, background, seats, members, n_pairs)
        if self.offsets is not None:
            margins += self.offsets[explained][:, None, None]
        return self.composite.head(margins).swapaxes(1, 2)

    def choose_device(self, request: str, data: Device, n_jobs: int | None) -> Device:
        """Resolve ``device=`` for all of these games."""
        n_games = len(self.explained.ranks) * len(self.background.ranks)
        steps = n_games * _USUAL_COALITIONS * (len(self.trees.output) + self.trees.n_outputs)
        moved = self.trees.splits.nbytes + 8 * self.width * len(self.explained.ranks)
        cost = Cost(steps * _CPU_SECONDS / thread_count(n_jobs), steps * _GPU_CYCLES, moved)
        is_free = request == "auto" and not data.is_gpu and not self.composite.calls_model
        return choose_device(request, data, repays_transfer=is_free and cost.repays_transfer())


class _Trial(NamedTuple):
    """The live model's outcomes in a few games of some rows against some background rows."""

    rows: slice
    others: np.ndarray
    games: tuple[np.ndarray, np.ndarray]
    seats: np.ndarray
    outcomes: np.ndarray

    @property
    def outputs(self) -> np.ndarray:
        """Of the rows themselves."""
        return self.outcomes[: self.rows.stop - self.rows.start, 0, 0]


def _trials(called: MixedTables) -> Iterator[_Trial]:
    """A game for every row, and for each of some background rows."""
    mixer, rng = called.mixer, np.random.default_rng(0)
    step = _SPARSE_ROWS_TRIED if mixer.is_wide else mixer.batch_rows
    for rows in batches(called.table.n_rows, step):
        others = np.sort(rng.permutation(called.background.n_rows)[: min(step, _MOST_OTHERS_TRIED)])
        count = np.arange(max(rows.stop - rows.start, len(others), _FEWEST_GAMES_TRIED))
        games = count % (rows.stop - rows.start), count % len(others)
        seats = rng.integers(2, size=(len(count), called.of_column.max() + 1), dtype=np.uint8)
        with mixer.device.active():
            live, players = called.between(rows, others, with_outputs=False)
            outcomes = live.outcomes(*games, mixer.device.put(seats[:, players]), _TRIAL, 2)
        yield _Trial(rows, others, games, seats, to_host(outcomes))


class FusedModel:
    """One output of a model as a composite, and the ranks of a background.

    Raises ``UnsupportedModelError``, which names the part in the way, if the model must be called.
    """

    def __init__(self, predictor: Predictor, background: Table, n_jobs: int | None) -> None:
        self.composite = decomposed(predictor, background)
        is_wide = background.n_columns > _MOST_SPARSE_COLUMNS
        if is_wide and isinstance(background, SparseTable) and self.composite.linear is not None:
            raise UnsupportedModelError("The sparse rows are too wide for dense linear terms.")
        self._background = background.on_host()
        self._ranks = self._ranked(self._background, n_jobs)
        self._background_terms = Memo(1)

    def offsets(self, base_margin: Any, n_rows: int) -> np.ndarray:
        """What ``base_margin`` adds to the margins, which must be the model's own."""
        model, structure = self.composite.predictor.model, self.composite.structure
        if structure is not model.structure():
            raise InputError(f"This {model.name} has no single margin that base_margin adds to.")
        return read_offsets(base_margin, n_rows, structure)

    def checked_rows(
        self, table: Table, called: MixedTables, offsets: np.ndarray | None, n_jobs: int | None
    ) -> FusedRows:
        """The games of ``called``, whose explained rows reach the model as ``table``.

        Raises ``UnsupportedModelError`` unless the kernel gives what the live model gives, for
        every row and for mixes of every row with the background.
        """
        trials = list(_trials(called))
        outputs = np.concatenate([trial.outputs for trial in trials])
        fused = self._rows(table.on_host(), outputs, called, offsets, n_jobs)
        for rows, others, games, seats, outcomes in trials:
            ours = fused.between(rows, others, CPU)
            margins = ours.margins(*games, seats[:, fused.players], _TRIAL, 2).swapaxes(1, 2)
            self.composite.compare(
                *(part.reshape(4 * len(seats), -1) for part in (margins, outcomes))
            )
        return fused

    def _rows(
        self,
        table: Table,
        outputs: np.ndarray,
        called: MixedTables,
        offsets: np.ndarray | None,
        n_jobs: int | None,
    ) -> FusedRows:
        composite, of_column = self.composite, called.of_column
        probe(composite.structure, table, self._background)  # it may move features to other columns
        trees = no_trees(len(composite.intercept))
        if composite.compiled is not None:
            trees = composite.compiled.trees(of_column)
        player = np.full(self._ranks.shape[1], -1)
        player[trees.splits["feature"]] = trees.slot_player[trees.splits["slot"]]
        features = np.flatnonzero(player >= 0)
        players = np.unique(player[features] if composite.linear is None else of_column)
        if not len(players):
            raise UnsupportedModelError("The model's trees have no splits.")

        owners = (
            b"" if composite.linear is None else composite.linear.inputs.feature_column.tobytes()
        )
        background_terms = self._background_terms.get(
            (owners, of_column.tobytes()), lambda: self._terms(self._background, of_column)
        )

        def side(rows: Table, ranks: np.ndarray, terms: np.ndarray, outputs: np.ndarray) -> Side:
            margins = np.zeros((rows.n_rows, 0)) if offsets is None else composite.margins(rows)
            return Side(ranks, terms, outputs, margins)

        return FusedRows(
            composite,
            trees,
            players,
            np.searchsorted(players, trees.slot_player),
            features,
            np.searchsorted(players, player[features]),
            side(table, self._ranked(table, n_jobs), self._terms(table, of_column), outputs),
            side(self._background, self._ranks, background_terms, called.background_outputs),
            offsets,
        )

    def _ranked(self, table: Table, n_jobs: int | None) -> np.ndarray:
        if self.composite.compiled is None:
            return np.zeros((table.n_rows, 0), np.uint32)
        return np.hstack(rank_background(self.composite.compiled, table, n_jobs)).T[: table.n_rows]  # type: ignore[call-overload,no-any-return]

    def _terms(self, table: Table, of_column: np.ndarray) -> np.ndarray:
        linear, n_margins = self.composite.linear, len(self.composite.intercept)
        if linear is None:
            return np.zeros((table.n_rows, n_margins, 0))
        terms = np.zeros((table.n_rows, of_column.max() + 1, n_margins))
        add_by_owner(terms, linear.terms(table), of_column)
        return terms.swapaxes(1, 2)
