"""Beam search for the rule that covers most of a pool of samples while seldom being wrong.

Sets of samples are bitsets. A *slot* is one side of one feature, and its conditions are nested:
level 0 is no condition, levels 1 to ``tops[slot] - 1`` are ``grid[slot, level - 1]``, and level
``tops[slot]``, the tightest, is ``own[slot]``. A rule is one level for each slot.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba.extending import intrinsic

from cuexplain.kernels.jit import jit

__all__ = ["search"]

# The beam holds the best rule that is precise enough, the surest rule, and the best rule at each of
# these prices for a wrong sample (as parts of the price at which the target breaks even). Ranking
# by precision alone would pick the tightest thresholds and never get back to a wide rule.
_PRICES = (0.03, 0.08, 0.2, 0.5, 1.0)
_WIDEST, _SUREST, _BEAM = 0, 1, 2 + len(_PRICES)
_KEPT_PER_CONDITION = 0.95  # a further condition must buy this much coverage
_MOST_STEPS = 24


@intrinsic
def _count_bits(context: Any, word: Any) -> Any:
    return word(word), lambda context, builder, signature, values: builder.ctpop(values[0])


@jit
def _counts(rest: np.ndarray, condition: np.ndarray, wrong: np.ndarray) -> tuple[int, int]:
    covered, missed = np.int64(0), np.int64(0)
    for word in range(len(rest)):
        both = rest[word] & condition[word]
        covered += np.int64(_count_bits(both))
        missed += np.int64(_count_bits(both & wrong[word]))
    return int(covered), int(missed)


@jit
def _cover(
    grid: np.ndarray,
    own: np.ndarray,
    tops: np.ndarray,
    rule: np.ndarray,
    skipped: int,
    members: np.ndarray,
) -> np.ndarray:
    rest = members.copy()
    for slot in range(len(rule)):
        if rule[slot] and slot != skipped:
            condition = own[slot] if rule[slot] == tops[slot] else grid[slot, rule[slot] - 1]
            for word in range(len(rest)):
                rest[word] &= condition[word]
    return rest


@jit
def search(
    grid: np.ndarray,
    own: np.ndarray,
    tops: np.ndarray,
    members: np.ndarray,
    wrong: np.ndarray,
    start: np.ndarray,
    allowed: float,
    most_conditions: int,
) -> tuple[np.ndarray, bool]:
    """The widest tightening of ``start`` that is wrong on at most the share ``allowed``.

    Also returns whether there is one; if not, the rule is the one that is surest to be precise.
    ``members`` has a bit for every sample.
    """
    beam = np.empty((_BEAM, len(start)), np.int64)
    for place in range(_BEAM):
        for slot in range(len(start)):
            beam[place, slot] = start[slot]
    best = np.full(_BEAM, -np.inf)
    scores = np.empty(_BEAM)
    is_new = np.zeros(_BEAM, np.bool_)
    is_new[0] = True
    for _ in range(_MOST_STEPS):
        parents, expanded = beam.copy(), is_new.copy()
        moves = np.full((_BEAM, 3), -1)
        for parent in range(_BEAM):
            if not expanded[parent]:
                continue
            rule = parents[parent]
            length = np.count_nonzero(rule)
            whole = _cover(grid, own, tops, rule, -1, members)
            for slot in range(len(rule)):
                rest = _cover(grid, own, tops, rule, slot, members) if rule[slot] else whole
                others = length - (rule[slot] > 0)
                last = tops[slot] if others < most_conditions else 0
                for level in range(start[slot], last + 1):
                    if level == 0:
                        condition = members
                    else:
                        condition = own[slot] if level == tops[slot] else grid[slot, level - 1]
                    covered, missed = _counts(rest, condition, wrong)
                    _score(covered, missed, others + (level > 0), allowed, scores)
                    for place in range(_BEAM):
                        if scores[place] > best[place]:
                            best[place] = scores[place]
                            moves[place, 0], moves[place, 1], moves[place, 2] = parent, slot, level
                    if missed == 0:  # tighter conditions can only lose coverage
                        break
        for place in range(_BEAM):
            parent, slot, level = moves[place, 0], moves[place, 1], moves[place, 2]
            is_new[place] = parent >= 0
            if parent >= 0:
                for other in range(len(start)):
                    beam[place, other] = level if other == slot else parents[parent, other]
            for earlier in range(place):
                if moves[earlier, 0] == parent and moves[earlier, 1] == slot:
                    is_new[place] &= moves[earlier, 2] != level
    is_found = best[_WIDEST] > -np.inf
    return beam[_WIDEST if is_found else _SUREST].copy(), is_found


@jit
def _score(covered: int, missed: int, length: int, allowed: float, scores: np.ndarray) -> None:
    right = covered - missed
    kept = _KEPT_PER_CONDITION**length
    # The best of many rules looks better than it is, so each is charged for its luck.
    feared = missed + 0.5 + 0.5 * np.sqrt(missed)
    scores[_WIDEST] = covered * kept if feared <= allowed * covered else -np.inf
    scores[_SUREST] = (right - np.sqrt(right)) / (covered + 4) * 0.998**length if right else -np.inf
    for place, price in enumerate(_PRICES):
        scores[2 + place] = right * kept - missed * price / allowed if right else -np.inf
