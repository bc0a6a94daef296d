"""KernelSHAP's design: well-spread coalitions, and the best unbiased linear solver for them.

The solver is a regression that fits main effects exactly and treats interactions of three and more
players as a Gaussian process. With many players that is KernelSHAP's weighted least squares; with
few, it learns the interactions as well. The prior sets only the variance, never the mean.
"""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import numpy as np

from cuexplain.kernels.jit import jit
from cuexplain.shapley.designs import Design, pack, prefixes

Prior = tuple[tuple[float, float], ...]

# Each part of a prior is (the typical order of its interactions, its share of the variance).
_PRIOR = ((1.0, 0.9), (3.0, 0.1))
# Standard errors are calibrated on a smoother prior: high orders show more in the residuals than
# in the values, so this errs on the wide side for a rough model, not the narrow for a smooth one.
_SMOOTH = ((0.5, 1.0),)
_NUGGET = 1e-4  # a trace of every order of interaction, which keeps the system well conditioned
_QUADRATURE_POINTS = 16  # exact up to 32 seats, and the integrands stay smooth beyond
# Random coalitions cost a factor pairs / (pairs - seats) in variance, which is small past this.
_SPREAD_UP_TO_PAIRS_PER_SEAT = 8
_SPREAD_PASSES = 3


def regression(n_seats: int, n_pairs: int, roughness: float = 0.0) -> Design:
    """A design of at least ``n_seats - 1`` pairs, and fewer than all.

    ``roughness`` is the variance of what a lone player's outcome does not share with any other.
    It falls with the square of a coalition's size.
    """
    for attempt in range(4):  # with few seats and no pair to spare, a draw may be singular
        masks, movable = _draw(n_seats, n_pairs, np.random.default_rng(attempt))
        if n_pairs <= _SPREAD_UP_TO_PAIRS_PER_SEAT * n_seats:
            _spread(masks, movable, _SPREAD_PASSES)
        # A pair that came up twice would tell nothing new, and make the system singular.
        sides = np.packbits(masks ^ masks[:, :1], axis=1)
        masks = masks[sorted({side.tobytes(): p for p, side in enumerate(sides)}.values())]
        if len(masks) >= n_seats - 1 and (solved := _solve(masks, roughness)):
            return Design(n_seats, len(masks), pack(masks), *solved)
    return prefixes(n_seats)


def _draw(n_seats: int, n_pairs: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Equally many coalitions of each size (sampling by leverage), as far as there are any.

    Also returns which of them can be changed with little chance of meeting another.
    """
    sizes = np.arange(1, n_seats // 2 + 1)
    sides = np.where(2 * sizes == n_seats, 1, 2)  # a pair stands for two sizes, except the middle
    available = [math.comb(n_seats, int(s)) // (1 + (2 * s == n_seats).item()) for s in sizes[:40]]
    room = np.full(len(sizes), n_pairs)
    room[:40] = [min(count, n_pairs) for count in available]
    counts = sides.copy()
    for _ in range(n_pairs - counts.sum()):
        counts[np.where(counts < room, (counts + 0.5) / sides, np.inf).argmin()] += 1
    listed = np.zeros(len(sizes), bool)
    listed[:40] = [total <= 8 * count for total, count in zip(available, counts, strict=False)]
    keys = rng.random((n_pairs, n_seats))
    masks = keys.argsort(axis=1) < np.repeat(sizes, counts)[:, None]
    starts = np.cumsum(counts) - counts
    for size in sizes[listed]:  # independent draws would repeat too often
        choices = list(
            itertools.islice(itertools.combinations(range(n_seats), size), available[size - 1])
        )
        chosen = rng.permutation(choices)[: counts[size - 1]]
        block = masks[starts[size - 1] : starts[size - 1] + len(chosen)]
        block[:] = False
        np.put_along_axis(block, chosen, True, axis=1)
    return masks, np.repeat(room > np.minimum(2 * counts, n_pairs - 1), counts)


@jit(fastmath={"reassoc", "nsz"})
def _spread(masks: np.ndarray, movable: np.ndarray, passes: int) -> None:
    """Swap members in and out of each coalition to make it orthogonal to the others.

    ``overlap`` sums the outer products of the centred coalitions. It holds whole numbers, so the
    result is the same on every machine.
    """
    n_pairs, n_seats = masks.shape
    overlap = np.zeros((n_seats, n_seats))
    for step in range(-n_pairs, passes * n_pairs):
        mask = masks[step % n_pairs]
        if step >= 0 and not movable[step % n_pairs]:
            continue
        size = mask.sum()
        weight = float(4 * n_seats * n_seats // (size * (n_seats - size)))
        if step >= 0:
            _add_outer(overlap, mask * float(n_seats) - size, -weight)
            pull = np.zeros(n_seats)
            for seat in np.flatnonzero(mask):
                pull += overlap[seat]
            while _swap(mask, overlap, pull):
                pass
        _add_outer(overlap, mask * float(n_seats) - size, weight)


@jit
def _add_outer(matrix: np.ndarray, vector: np.ndarray, weight: float) -> None:
    for row in range(len(vector)):
        scaled = weight * vector[row]
        for column in range(len(vector)):
            matrix[row, column] += scaled * vector[column]


@jit
def _swap(mask: np.ndarray, overlap: np.ndarray, pull: np.ndarray) -> bool:
    """Replace the member that overlaps most by the best outsider, if that lowers the overlap."""
    leaving, saved = -1, -np.inf
    for seat in range(len(mask)):
        if mask[seat] and 2 * pull[seat] - overlap[seat, seat] > saved:
            leaving, saved = seat, 2 * pull[seat] - overlap[seat, seat]
    joining, cost = -1, saved
    for seat in range(len(mask)):
        added = 2 * (pull[seat] - overlap[leaving, seat]) + overlap[seat, seat]
        if not mask[seat] and added < cost:
            joining, cost = seat, added
    if joining >= 0:
        mask[leaving], mask[joining] = False, True
        for seat in range(len(mask)):
            pull[seat] += overlap[joining, seat] - overlap[leaving, seat]
    return joining >= 0


class _Moments(NamedTuple):
    """Covariances under a prior: among contrasts, of contrasts with values, and of one value."""

    contrasts: np.ndarray
    with_values: np.ndarray
    value: float

    def error_variance(self, solver: np.ndarray) -> float:
        """The mean squared error of a value, for a solver that is exact for main effects."""
        gain = (solver * (self.contrasts @ solver - 2 * self.with_values)).sum()
        return max(0.0, self.value + float(gain) / solver.shape[1])


def _moments(masks: np.ndarray, prior: Prior, nugget: float) -> _Moments:
    """Each part of a prior is the odd half of ``prod(1 + rate * z * z')`` over signs ``z``."""
    n_seats, signs = masks.shape[1], np.where(masks, 1.0, -1.0)
    points, weights = np.polynomial.legendre.leggauss(_QUADRATURE_POINTS)
    weights = weights / 2
    count = np.arange(n_seats + 1)
    others = count[:-1, None]
    by_agreement, by_others, value = np.zeros(n_seats + 1), np.zeros(n_seats), 0.0
    for order, share in prior:
        rate = min(order / n_seats, 0.5)
        scale = share / (((1 + rate) ** n_seats - (1 - rate) ** n_seats) / 2 - rate * n_seats)
        product = (1 + rate) ** count * (1 - rate) ** (n_seats - count)
        by_agreement += scale * (product - product[::-1]) / 2
        slopes = (1 + rate * points) ** others * (1 - rate * points) ** (n_seats - 1 - others)
        by_others += scale * rate * (slopes @ weights)
        both = (1 + rate * np.outer(points, points)) ** (n_seats - 1)
        value += scale * rate * float(weights @ both @ weights)
    contrasts = by_agreement[((signs @ signs.T + n_seats) / 2).astype(np.intp)]
    sampled = np.arange(len(masks) - 1)
    contrasts[sampled, sampled] += nugget
    return _Moments(contrasts, signs * by_others[masks.sum(axis=1, keepdims=True) - masks], value)


def _solve(masks: np.ndarray, roughness: float) -> tuple[np.ndarray, np.ndarray | None] | None:
    """A design's ``solver`` and ``residuals``, or None if the coalitions do not determine them."""
    n_seats = masks.shape[1]
    masks = np.vstack([masks, np.ones(n_seats, bool)])
    signs = np.where(masks, 1.0, -1.0)
    covariance, target, _ = _moments(masks, _PRIOR, _NUGGET)
    sizes, sampled = masks[:-1].sum(axis=1), np.arange(len(masks) - 1)
    covariance[sampled, sampled] += roughness / np.minimum(sizes, n_seats - sizes) ** 2

    # Start from any solver that is exact for main effects, and improve it only along `spare`,
    # the combinations of contrasts in which main effects cancel.
    basis, triangle = np.linalg.qr(signs, "complete")
    if np.abs(np.diagonal(triangle)).min() < 1e-6:
        return None
    solver = np.linalg.solve(triangle[:n_seats], basis[:, :n_seats].T).T
    spare = basis[:, n_seats:]
    residuals = None
    if spare.size:
        precision = spare @ np.linalg.solve(spare.T @ covariance @ spare, spare.T)
        solver += precision @ (target - covariance @ solver)
        if not _remove_bias(solver, masks, precision):
            return None
        residuals = _jackknife(solver, precision, _moments(masks, _SMOOTH, _NUGGET**2))
    return np.ascontiguousarray(solver), residuals


def _remove_bias(solver: np.ndarray, masks: np.ndarray, precision: np.ndarray) -> bool:
    """Make the change of least variance after which ``solver`` is unbiased over dealt seats.

    In Shapley's formula the members of all coalitions of one size share a weight of 1. A solver
    with the same total for each size averages to that formula, by symmetry.
    """
    n_seats = masks.shape[1]
    sizes = np.arange(1, n_seats // 2 + 1)
    of_size = (masks.sum(axis=1, keepdims=True) == sizes).astype(np.float64)
    centred = masks - masks.mean(axis=1, keepdims=True)
    wanted = np.where(2 * sizes == n_seats, 0.5, 1.0)

    def shortfall() -> np.ndarray:
        return wanted - (solver * centred).sum(axis=1) @ of_size

    response = of_size.T @ (precision * (centred @ centred.T)) @ of_size
    multipliers = np.linalg.lstsq(response, shortfall(), rcond=1e-12)[0]
    solver += precision @ (centred * (of_size @ multipliers)[:, None])
    return bool(np.abs(shortfall()).max() < 1e-6)


def _jackknife(solver: np.ndarray, precision: np.ndarray, moments: _Moments) -> np.ndarray:
    """Leave-one-out residuals, scaled so that their squares add up to a value's variance."""
    own = np.diagonal(precision)[:-1]
    # A coalition that the others can hardly predict has a huge residual that says little.
    weights = np.linalg.norm(solver[:-1], axis=1) / (own + 0.1 * np.median(own))
    residuals = precision[:, :-1] * weights
    expected = (residuals * (moments.contrasts @ residuals)).sum()
    return residuals * np.sqrt(moments.error_variance(solver) / expected)
