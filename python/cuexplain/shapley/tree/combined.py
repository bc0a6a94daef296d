"""The games of trees that may split on features made from several columns."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cuexplain import kernels
from cuexplain.core.batching import MIB, batches, run_threads
from cuexplain.core.device import Array, to_host
from cuexplain.data.table import Table
from cuexplain.kernels.cpu.combined import Walk, add_credit, as_rows, as_tiles, leaves_below
from cuexplain.kernels.cpu.ranks import rank_rows
from cuexplain.kernels.layout import Sharing
from cuexplain.kernels.nodes import starts_of
from cuexplain.kernels.pairs import Pairs, list_pairs
from cuexplain.kernels.thresholds import Edges
from cuexplain.kernels.trees import Trees
from cuexplain.models.compiled import CompiledModel
from cuexplain.models.links import Target
from cuexplain.models.mixes import Mixes, shared_by_several
from cuexplain.models.readers import unsupported
from cuexplain.shapley.tree.game import Emit, Game, Job, Stage
from cuexplain.shapley.tree.interventional import BackgroundGame
from cuexplain.shapley.tree.paths import PathGame

_MOST_PLAYERS = 12  # of one feature, whose cost doubles with each
_MIXES_BYTES = 16 * MIB  # of the mixes that one thread holds
_MIX_STEPS, _PAIR_STEPS = 20, 2000  # for one pair of rows: each mix, and a pipeline's own steps


@dataclass
class _Players:
    """Who plays each feature. A set of several players counts as one more, as ``sharing`` says."""

    of_column: np.ndarray
    of_feature: np.ndarray
    sets: dict[int, tuple[int, ...]]  # of the features that have several
    sharing: Sharing

    @staticmethod
    def of(
        model: CompiledModel, grouping: np.ndarray | None, columns: Mapping[int, Sequence[int]]
    ) -> _Players | None:
        """None if each feature has one player, given the ``columns`` of those that have several."""
        inputs = model.ensemble.inputs
        of_column = np.arange(inputs.n_columns) if grouping is None else grouping
        if not (sets := shared_by_several(columns, of_column)):
            return None
        n_players, distinct = int(of_column.max()) + 1, sorted(set(sets.values()))
        number = {players: n_players + i for i, players in enumerate(distinct)}
        of_feature = of_column[inputs.feature_column]
        of_feature[list(sets)] = [number[players] for players in sets.values()]
        return _Players(of_column, of_feature, sets, Sharing.among(n_players, distinct))


def path_game(
    model: CompiledModel,
    grouping: np.ndarray | None,
    rounds: int | None,
    without_last_output: bool,
    budget: int,
) -> Game:
    """A combination is a player of its own, whose value its credited columns share evenly."""
    credited = {feature: each.credited for feature, each in model.ensemble.combinations.items()}
    if (players := _Players.of(model, grouping, credited)) is None:
        return PathGame(model, model.trees(grouping, rounds, without_last_output), budget)
    trees = model.compile(model.ensemble.nodes, players.of_feature, rounds, without_last_output)
    game = PathGame(model, trees, budget)
    game.sharing = players.sharing
    return game


def background_game(
    model: CompiledModel,
    grouping: np.ndarray | None,
    rounds: int | None,
    without_last_output: bool,
    table: Table,
    *options: Any,
) -> Game:
    """The exact game of the columns. ``options`` are ``BackgroundGame``'s, after its trees."""
    whole = model.trees(grouping, rounds, without_last_output)
    columns = {feature: each.columns for feature, each in model.ensemble.combinations.items()}
    if (players := _Players.of(model, grouping, columns)) is None:
        return BackgroundGame(model, whole, *options)
    if (most := max(map(len, players.sets.values()))) > _MOST_PLAYERS:
        raise unsupported(None, f"it splits on a feature of {most} columns, past {_MOST_PLAYERS}")
    nodes = model.ensemble.nodes
    is_below = leaves_below(nodes, np.isin(nodes.feature, list(players.sets)))[:, None]
    plain, combined = (
        model.compile(
            replace(nodes, value=np.where(is_kept, nodes.value, 0)),
            players.of_feature,
            rounds,
            without_last_output,
        )
        for is_kept in (~is_below, is_below)
    )
    if not len(combined.output):
        return BackgroundGame(model, whole, *options)
    return CombinedGame(model, whole, plain, combined, players, table, *options)


class CombinedGame(BackgroundGame):
    """Values are sums over leaves. Those below a combined split take one more stage, on the CPU.

    ``trees`` holds the other leaves, and has slots for the players of both kinds.
    """

    def __init__(
        self,
        model: CompiledModel,
        whole: Trees,
        plain: Trees,
        combined: Trees,
        players: _Players,
        table: Table,
        ranks: np.ndarray,
        weights: np.ndarray,
        target: Target | None,
        budget: int,
        n_jobs: int | None,
    ) -> None:
        super().__init__(model, whole, ranks, weights, target, budget, n_jobs)
        self._whole, self._sharing = whole, players.sharing
        features = model.edges.features
        used = features[np.unique(combined.splits["feature"])].tolist()
        sets = {feature: players.sets[feature] for feature in used if feature in players.sets}
        self._mixes = Mixes(model.ensemble.inputs, sets, players.of_column, table)
        self._edges = [_edges_of(model.edges, block) for block in self._mixes.blocks]
        mixing, first_mix = np.concatenate(self._mixes.blocks), np.zeros(len(features), np.int64)
        counts = [2 ** len(sets[feature]) - 2 for feature in mixing]
        first_mix[np.searchsorted(features, mixing)] = starts_of(counts)[:-1]
        self._walk = walk = Walk.of(combined, players.sharing, first_mix)
        self._background = as_rows(ranks, len(weights)).T

        slot_of = np.full((plain.n_outputs, len(players.of_column)), -1)
        slot_of[plain.slot_output, plain.slot_player] = np.arange(plain.n_slots)
        is_needed = np.zeros(slot_of.shape, bool)
        slots, members = players.sharing.expand(combined.slot_player)
        is_needed[combined.slot_output[slots], members] = True
        outputs, members = np.nonzero(is_needed & (slot_of < 0))
        slot_of[outputs, members] = plain.n_slots + np.arange(len(members))
        self._slot_of = np.ascontiguousarray(slot_of[:, walk.players])
        self.trees = replace(
            plain,
            slot_player=np.concatenate([plain.slot_player, members]),
            slot_output=np.concatenate([plain.slot_output, outputs]),
        )

    def pairs(self, job: Job) -> Pairs | None:
        return self.memo.get("pairs", self._list_pairs)[0] if job.interactions else None

    def _list_pairs(self) -> tuple[Pairs, np.ndarray]:
        """The pairs of both kinds of leaves, and for the walk the one of each (slot, player)."""
        walk, plain, n_slots = self._walk, list_pairs(self.trees), self.trees.n_slots
        owners = list_pairs(walk.trees).members
        which, *sides = self._sharing.expand_pairs(*walk.trees.slot_player[owners].T)
        i, j = (np.searchsorted(walk.players, side) for side in sides)
        output = walk.trees.slot_output[owners[which, 0]]
        a, b = self._slot_of[output, i], self._slot_of[output, j]
        plain_keys = plain.members @ [n_slots, 1]
        keys = np.minimum(a, b) * n_slots + np.maximum(a, b)
        distinct = np.union1d(plain_keys, keys)
        pair_of = np.zeros((n_slots, len(walk.players)), np.int32)
        pair_of[a, j] = pair_of[b, i] = np.searchsorted(distinct, keys)
        slot = np.searchsorted(distinct, plain_keys)[plain.slot].astype(np.uint32)
        members = np.stack(np.divmod(distinct, n_slots), axis=1)
        return replace(plain, slot=slot, members=members), pair_of

    def _sums(self, job: Job, ranks: Array, n_rows: int) -> Array:
        return kernels.twin("ranks", job.device).sum_trees(self._whole, ranks, n_rows)

    def stages(self, job: Job, n_rows: int) -> Iterator[Stage]:
        if len(self.trees.output):
            for stage in super().stages(job, n_rows):
                yield replace(stage, run=functools.partial(_without_sums, stage.run), share=0.0)
                del stage  # its tables must go before the next stage's come
        steps = len(self._walk.trees.splits) + _MIX_STEPS * self._mixes.n_mixes + _PAIR_STEPS
        steps *= len(self.weights)
        n_targets = 1 if self.target is None else self.trees.n_outputs
        run = functools.partial(self._run, job)
        yield Stage(run, (2 + n_targets) * self.credit_bytes(job), steps, needs_rows=True)

    def _run(
        self, job: Job, ranks: Array, n_rows: int, threads: int, y: Any, emit: Emit, table: Table
    ) -> Array:
        sums, own = self._sums(job, ranks, n_rows), as_rows(to_host(ranks), n_rows)
        margins, table = to_host(sums) + self.intercept, table.on_host()
        pairs = self.pairs(job)
        pair_of = None if pairs is None else self.memo.get("pairs", self._list_pairs)[1]
        shape = (n_rows, self.trees.n_slots if pairs is None else len(pairs.members))
        pairs_at_once = _MIXES_BYTES // (12 * self._mixes.n_mixes + 64 * self.trees.n_outputs)
        credit: dict[int | None, np.ndarray] = {}

        def add(rows: slice) -> None:
            labels = None if y is None else to_host(y[rows])[:, None]
            for others in batches(len(self.weights), pairs_at_once):
                counts = (rows.stop - rows.start, others.stop - others.start)
                mixed = self._rank_mixes(table.rows(rows), others)
                all_ranks = (own[rows], self._background[:, others], mixed)
                for output, slopes in self._slopes(margins[rows], others, labels):
                    weights = slopes.transpose(2, 0, 1) * self.weights[others]
                    weights = np.broadcast_to(weights, (self.trees.n_outputs, *counts))
                    out = credit.setdefault(output, np.zeros(shape))[rows]
                    slots = (self._slot_of, pair_of)
                    add_credit(self._walk, all_ranks, weights, slots, job.weighting, out)

        size = min(pairs_at_once // len(self.weights), -(-n_rows // threads))
        run_threads(add, batches(n_rows, size), threads)
        for output, found in credit.items():
            emit(job.device.put(as_tiles(found, ranks.shape[2])), output)
        return sums

    def _slopes(self, margins: np.ndarray, others: slice, labels: Any) -> Any:
        if self.target is None:
            return [(None, np.ones((1, 1, 1)))]
        return self.target.slopes(margins[:, None], self.margins[others][None], labels)

    def _rank_mixes(self, table: Table, others: slice) -> np.ndarray:
        """The ranks of all features' mixes, as (mixes, rows, background rows)."""
        blocks = []
        for edges, values in zip(self._edges, self._mixes.values(table, others), strict=True):
            matrix = values.reshape(len(values), -1).T
            ranks = rank_rows(edges, matrix, np.arange(len(values))).swapaxes(0, 1)
            ranks = ranks.reshape(len(values), -1)[:, : len(matrix)]
            blocks.append(ranks.reshape(-1, *values.shape[2:]))
        return np.concatenate(blocks)


def _edges_of(edges: Edges, features: np.ndarray) -> Edges:
    chosen = np.searchsorted(edges.features, features)
    values = [edges.values[edges.starts[i] : edges.starts[i + 1]] for i in chosen]
    starts = starts_of(list(map(len, values)))
    return Edges(features, starts, np.concatenate(values), edges.missing_range[chosen])


def _without_sums(run: Any, *arguments: Any) -> None:
    """These stages may return the sum of only their own leaves."""
    run(*arguments)
