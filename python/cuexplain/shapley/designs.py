"""Which coalitions of a game to evaluate, and how their outcomes become Shapley values.

A design lists coalitions of numbered *seats*, and each is evaluated with its complement. Only the
*contrast* ``v(S) - v(not S)`` bears on Shapley values, and it holds no interaction of even order.
Players are dealt to seats at random, and over that draw every design is exactly unbiased.
"""

from __future__ import annotations

import collections
import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cuexplain.core.batching import MIB, batches
from cuexplain.core.device import Array, Device, array_module

_CACHE_BYTES = 128 * MIB
_PAIRS_PER_PRODUCT = 4096  # keeps a block of interaction weights near 10 MiB


@dataclass(frozen=True)
class Design:
    """``n_pairs`` coalitions of ``n_seats``, and the linear map from contrasts to values.

    Attributes
    ----------
    members
        Bit ``p % 32`` of ``members[p // 32, seat]`` says whether coalition ``p`` holds the seat.
        One more seat, in no coalition, is for players that take no part.
    solver
        (pairs + 1, seats): values from the contrasts followed by the game's total. None for the
        prefixes of one order, whose values are the steps between them.
    residuals
        (pairs + 1, pairs): the squares of what this gives add up to a typical value's variance.
    """

    n_seats: int
    n_pairs: int
    members: Array
    solver: Array | None = None
    residuals: Array | None = None
    is_exact: bool = False

    @property
    def arrays(self) -> dict[str, Array]:
        return {name: part for name, part in vars(self).items() if hasattr(part, "nbytes")}

    def on(self, device: Device) -> Design:
        if not device.is_gpu:
            return self
        return replace(self, **{name: device.put(part) for name, part in self.arrays.items()})

    def values(self, contrasts: Array) -> Array:
        """(games, seats) from (games, pairs + 1) contrasts, of which the last is the total."""
        if self.solver is not None:
            return contrasts @ self.solver
        xp = array_module(contrasts)
        return xp.diff(xp.concatenate([-contrasts[:, -1:], contrasts], axis=1), axis=1) / 2


@dataclass(frozen=True)
class Plan:
    """A design, and how many times a game is played under it with newly dealt seats.

    Seats are dealt uniformly unless there is a ``seating``. That takes which players are active,
    (games, players), and a function that gives so many random 64-bit words for each game and
    repeat. It returns (games, repeats, players) seats.
    """

    build: Callable[..., Design]
    shape: tuple[int, ...]
    repeats: int = 1
    seating: Callable[[Array, Callable[[int], Array]], Array] | None = None

    @property
    def design(self) -> Design:
        return _cached(self.build, self.shape)


_recent: collections.OrderedDict[Any, tuple[Design, int]] = collections.OrderedDict()
_recent_lock = threading.Lock()


def _cached(build: Callable[..., Design], shape: tuple[int, ...]) -> Design:
    key = build, shape
    with _recent_lock:
        if key in _recent:
            _recent.move_to_end(key)
            return _recent[key][0]
    design = build(*shape)
    with _recent_lock:
        _recent[key] = design, sum(part.nbytes for part in design.arrays.values())
        while len(_recent) > 1 and sum(size for _, size in _recent.values()) > _CACHE_BYTES:
            _recent.popitem(last=False)
    return design


def pack(masks: np.ndarray) -> np.ndarray:
    """(pairs, seats) booleans as :attr:`Design.members`."""
    by_seat = np.zeros((masks.shape[1] + 1, -(-len(masks) // 32) * 32), bool)
    by_seat[:-1, : len(masks)] = masks.T
    return np.ascontiguousarray(np.packbits(by_seat, axis=1, bitorder="little").view("<u4").T)


def count_pairs(n_players: int) -> int:
    """How many pairs of complementary coalitions there are, the empty and full one aside."""
    return 2 ** (n_players - 1) - 1


def prefixes(n_seats: int) -> Design:
    """One order of the seats, walked forward by the coalitions and backward by the complements."""
    members = np.zeros((-(-(n_seats - 1) // 32), n_seats + 1), np.uint32)
    for word, row in enumerate(members):
        row[:-1] = (0xFFFFFFFF << np.clip(np.arange(n_seats) - 32 * word, 0, 32)) & 0xFFFFFFFF
    return Design(n_seats, n_seats - 1, members)


def _counted(codes: Array, n_seats: int) -> Array:
    """The coalitions whose members are the set bits of ``codes``."""
    xp = array_module(codes)
    return (codes.astype(np.int32)[:, None] & (1 << xp.arange(n_seats, dtype=np.int32))) != 0


def _order_shares(n_others: int) -> np.ndarray:
    """For each size, the chance that a given set of that many others is what comes first."""
    return np.array([1 / ((n_others + 1) * math.comb(n_others, s)) for s in range(n_others + 1)])


def complete(n_seats: int) -> Design:
    """Every coalition: pair ``p`` is the set bits of ``p + 1`` and so never holds the last seat."""
    n_pairs = count_pairs(n_seats)
    masks = _counted(np.arange(1, n_pairs + 1), n_seats)
    sizes, shares = masks.sum(axis=1, keepdims=True), _order_shares(n_seats - 1)
    solver = np.full((n_pairs + 1, n_seats), 1 / n_seats)
    solver[:-1] = -shares[sizes]
    np.copyto(solver[:-1], shares[sizes - 1], where=masks)
    return Design(n_seats, n_pairs, pack(masks), solver, is_exact=True)


def pairwise_values(sums: Array, n_seats: int, gaps: Array | None = None) -> Array:
    """Half of each pair's Shapley interaction index, as (games, seats, seats), 0 on the diagonal.

    ``sums`` holds ``v(S) + v(not S)`` for the empty coalition and then for those of `complete`.
    With ``gaps``, which holds ``v(S) - v(not S)``, the index is the Shapley-Taylor one.
    """
    xp, tilted = array_module(sums), _order_shares(n_seats - 1)[:-1]
    tilts = xp.asarray(np.append(tilted - tilted[::-1], [0, 0]) / 2)
    shares = xp.asarray(np.append(_order_shares(n_seats - 2), [0, 0]) / 2)
    pairwise = xp.zeros((len(sums), n_seats * n_seats))
    for part in batches(sums.shape[1], _PAIRS_PER_PRODUCT):
        masks = _counted(xp.arange(part.start, part.stop), n_seats).astype(np.int8)
        inside = (masks[:, :, None] + masks[:, None, :]).reshape(len(masks), -1)
        # A pair's weight depends only on how many of the two, and how many others, are members.
        others = masks.sum(axis=1, keepdims=True) - inside
        for terms, by_size in [(sums, shares)] + [(gaps, tilts)] * (gaps is not None):
            weights = by_size[others]
            pairwise += terms[:, part] @ xp.where(inside == 1, -weights, weights)
    return pairwise.reshape(-1, n_seats, n_seats) * (1 - xp.eye(n_seats))
