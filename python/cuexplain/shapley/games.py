"""Shapley values of a model, as the weighted mean of one game for each background row.

In the game of a row against a background row, only the players on which the two differ take part.
Each background row deals its players to a design's seats in an order of its own, so that the
sampling errors of its game are independent of the others' and cancel in the mean.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from cuexplain.core.batching import CELLS, batches, run_threads
from cuexplain.core.device import Array, array_module, to_host
from cuexplain.core.errors import ModelError
from cuexplain.explain.masking import MaskedInputs
from cuexplain.explain.mixer import check_outputs
from cuexplain.shapley.designs import Design, Plan, pairwise_values
from cuexplain.shapley.sampling_error import order_variance, regression_variance, widened

_GPU_CELLS = 4 * CELLS  # a GPU needs larger arrays to hide its launches


@dataclass
class Games:
    """Every game of some explained rows against some background rows.

    Attributes
    ----------
    inputs
        Gives the model's outputs under coalitions.
    positions, weights
        The background rows' positions in the whole background, and their weights.
    plan
        Gives the design for a game of so many players.
    with_errors
        Without it, the variances are left at 0.
    cells, threads
        On the CPU: how many numbers a batch of games may hold, and how many batches run at once.
    """

    inputs: MaskedInputs
    positions: Array
    weights: Array
    plan: Callable[[int], Plan]
    seed: int
    logit: bool = False
    interactions: bool = False
    with_errors: bool = True
    cells: int = CELLS
    threads: int = 1
    taylor: bool = False  # whether interactions are Shapley-Taylor indices
    _base: Array = field(default=None, init=False)

    def solve(self) -> tuple[Array, Array]:
        """Weighted sums over the background of values and variances: (rows, outputs, players).

        Interaction values have a second axis of players.
        """
        xp = self.inputs.device.xp
        active, weights, base = self.inputs.active(), self.weights, self.inputs.background_outputs
        if self.logit:  # the link comes after the mean, so a row has one game against them all
            active, weights = active.any(axis=1, keepdims=True), xp.ones(1)
            base = logit(self.weights @ base)[..., None, :]
        n_rows, n_opponents, n_players = active.shape
        n_outputs = base.shape[-1]
        self._base = xp.broadcast_to(base, (n_rows, n_opponents, n_outputs))
        active = active.reshape(-1, n_players)
        shape = (len(active), n_outputs, n_players)
        values = xp.zeros(shape + (n_players,) * self.interactions)
        variances = xp.zeros(shape)
        counts = active.sum(axis=1)
        distinct = to_host(xp.unique(counts))
        by_plan: dict[Plan, list[int]] = {}
        for count in distinct[distinct > 0].tolist():
            by_plan.setdefault(self.plan(count), []).append(count)

        def play(design: Design, plan: Plan, chosen: Array) -> None:
            sides = chosen // n_opponents, chosen % n_opponents
            values[chosen], variances[chosen] = self._play(*sides, active[chosen], design, plan)

        for plan, served in by_plan.items():
            design = plan.design.on(self.inputs.device)
            games = xp.flatnonzero(xp.isin(counts, xp.asarray(served)))
            cells = plan.repeats * (2 * design.n_pairs * n_outputs + self.inputs.width)
            parts = [games[part] for part in batches(len(games), self._cells // cells)]
            run_threads(functools.partial(play, design, plan), parts, self.threads)

        def total(array: Array, shares: Array) -> Array:
            return (shares @ array.reshape(n_rows, n_opponents, -1)).reshape(-1, *array.shape[1:])

        return total(values, weights), total(variances, weights**2)

    @property
    def _cells(self) -> int:
        return _GPU_CELLS if self.inputs.device.is_gpu else self.cells

    def _shares(self, opponents: Array) -> Array:
        """What each game weighs in its row's values."""
        return (
            array_module(opponents).ones(len(opponents)) if self.logit else self.weights[opponents]
        )

    def _play(
        self, rows: Array, opponents: Array, active: Array, design: Design, plan: Plan
    ) -> tuple[Array, Array]:
        """Values and variances, (games, outputs, players), of games that share a design."""
        xp, n_seats, repeats = self.inputs.device.xp, design.n_seats, plan.repeats
        seats = self._deal(opponents, active, design, plan)
        rows, opponents = xp.repeat(rows, repeats), xp.repeat(opponents, repeats)
        full, empty = self.inputs.explained_outputs[rows], self._base[rows, opponents]
        full = logit(full) if self.logit else full
        n_plays, n_outputs = full.shape
        contrasts = xp.empty((n_plays, n_outputs, design.n_pairs + 1))
        contrasts[:, :, -1] = full - empty
        if design.n_pairs:
            outcomes = self._outcomes(rows, opponents, seats, design).transpose(0, 3, 1, 2)
            xp.subtract(outcomes[..., 0], outcomes[..., 1], out=contrasts[:, :, :-1])
        contrasts = contrasts.reshape(n_plays * n_outputs, -1)
        seated = xp.zeros((n_plays, n_outputs, n_seats + 1))
        seated[:, :, :-1] = design.values(contrasts).reshape(n_plays, n_outputs, n_seats)
        values = _by_player(seated, seats, repeats)
        if design.is_exact or not self.with_errors:
            variance = xp.zeros_like(values[:, 0])
        elif design.residuals is not None:
            seated[:, :, :-1] = regression_variance(design, contrasts).reshape(n_plays, -1, n_seats)
            freedom = repeats * (design.n_pairs + 1 - n_seats)
            variance = _by_player(seated, seats, repeats).mean(axis=1)
            variance = widened(variance, freedom, self._shares(opponents[::repeats]))
        elif repeats > 1:
            sums = outcomes[..., 0] + outcomes[..., 1] - (full + empty)[:, :, None]
            ends = xp.zeros((n_plays, n_outputs, 1))
            seated[:, :, :-1] = xp.diff(xp.concatenate([ends, sums, ends], axis=2), axis=2) / 2
            variance = order_variance(values, _by_player(seated, seats, repeats), active[:, None])
            variance = widened(variance, repeats - 1, self._shares(opponents[::repeats]))
        else:
            variance = xp.where(active[:, None], np.nan, 0.0)

        # A design may have more seats than players. What the empty ones got is known to be noise.
        active, count = active[:, None], active.sum(axis=1)[:, None, None]
        lost = (full - empty).reshape(len(active), repeats, n_outputs) - values.sum(axis=3)
        values += (lost / count)[..., None] * active[:, None]
        mean = values.mean(axis=1)
        if not self.interactions:
            return mean, variance / repeats
        pairwise = xp.zeros((n_plays, n_outputs, n_seats + 1, n_seats + 1))
        if design.n_pairs:
            # The weights sum to 0, so taking off the first sum only spares them a large offset.
            sums = xp.zeros((n_plays, n_outputs, design.n_pairs + 1))
            sums[:, :, 1:] = outcomes[..., 0] + outcomes[..., 1] - (full + empty)[:, :, None]
            gaps = (
                xp.concatenate([-contrasts[:, -1:], contrasts[:, :-1]], 1) if self.taylor else None
            )
            found = pairwise_values(sums.reshape(n_plays * n_outputs, -1), n_seats, gaps)
            pairwise[:, :, :-1, :-1] = found.reshape(n_plays, n_outputs, n_seats, n_seats)
        pairwise = xp.take_along_axis(pairwise, seats[:, None, :, None], axis=2)
        pairwise = xp.take_along_axis(pairwise, seats[:, None, None, :], axis=3)
        return pairwise + (mean - pairwise.sum(axis=3))[..., None] * xp.eye(mean.shape[2]), variance

    def _deal(self, opponents: Array, active: Array, design: Design, plan: Plan) -> Array:
        """(games * repeats, players): each player's seat, or the one past the last."""
        xp = self.inputs.device.xp

        def draw(count: int) -> Array:
            # Hashing, unlike a generator's stream, gives the same seats however the job is cut up.
            keys = _hashed(xp.full(1, self.seed, np.uint64), self.positions[opponents])
            keys = _hashed(keys[:, None], xp.arange(plan.repeats))[:, :, None]
            return _hashed(keys, xp.arange(count))

        seats = turn = active.cumsum(axis=1)[:, None] - 1
        if plan.seating is not None:
            seats = plan.seating(active, draw)
        elif not design.is_exact:
            order = draw(design.n_seats).argsort(axis=2)
            seats = xp.take_along_axis(order, xp.maximum(turn, 0), axis=2)
        return xp.where(active[:, None], seats, design.n_seats).reshape(-1, active.shape[1])

    def _outcomes(self, rows: Array, opponents: Array, seats: Array, design: Design) -> Array:
        """(games, pairs, 2, outputs)."""
        xp, n_pairs = self.inputs.device.xp, design.n_pairs
        if not self.logit:
            outcomes = self.inputs.outcomes(rows, opponents, seats, design.members, n_pairs)
            check_outputs(outcomes, self._base)
            return outcomes
        mean = xp.zeros((len(rows), n_pairs, 2, self._base.shape[-1]))
        for part in batches(len(self.weights), self._cells // (mean.size + seats.size)):
            count = part.stop - part.start
            others = xp.repeat(xp.arange(part.start, part.stop), len(rows))
            games = xp.tile(rows, count), others, xp.tile(seats, (count, 1))
            outcomes = self.inputs.outcomes(*games, design.members, n_pairs)
            check_outputs(outcomes, self._base)
            mean += (self.weights[part] @ outcomes.reshape(count, -1)).reshape(mean.shape)
        return logit(mean)


def _by_player(seated: Array, seats: Array, repeats: int) -> Array:
    """(games, repeats, outputs, players) from (games * repeats, outputs, seats)."""
    found = array_module(seated).take_along_axis(seated, seats[:, None], axis=2)
    return found.reshape(-1, repeats, *found.shape[1:])


def _hashed(state: Array, counter: Array) -> Array:
    """Output number ``counter`` of the SplitMix64 generator that starts at ``state``."""
    bits = state + (counter.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def logit(probabilities: Array) -> Array:
    if not ((probabilities > 0) & (probabilities < 1)).all():
        raise ModelError(
            "link='logit' needs probabilities strictly between 0 and 1, but the model's outputs "
            f"run from {float(probabilities.min()):g} to {float(probabilities.max()):g}. "
            "Use link='identity', or clip them."
        )
    xp = array_module(probabilities)
    return xp.log(probabilities) - xp.log1p(-probabilities)
