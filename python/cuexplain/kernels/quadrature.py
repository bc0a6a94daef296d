"""The points at which the sweep evaluates each tree."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from cuexplain.core.batching import BRIEF_STEPS
from cuexplain.kernels.nodes import starts_of
from cuexplain.kernels.resident import Resident
from cuexplain.kernels.trees import Trees

# How much weight falls on each chance t that a player is known: the same on every t, all on 1/2,
# or 2 (1 - t), which gives the Shapley-Taylor index of pairs.
Weighting = Literal["shapley", "banzhaf", "taylor"]

# One walk of one tree. cpp_kernels/sweep.cu declares the same record.
PASS = np.dtype(
    [
        ("root", "u4"),
        ("size", "u4"),
        ("rule", "u4"),  # the row of ``Passes.rules`` that has its points
        ("points", "u4"),
        ("output", "i4"),  # -1 on all but a tree's first pass
    ]
)


@dataclass
class Passes(Resident):
    """Points are independent, so a tree that needs many is walked several times with a few."""

    records: np.ndarray
    rules: np.ndarray  # (rules, 2, lanes): points and weights; spare lanes have no weight
    work: np.ndarray  # splits times points, summed up to each pass
    largest: int  # the most splits in one tree


@functools.cache
def gauss_rules(points: int, lanes: int, weighting: Weighting) -> np.ndarray:
    """Gauss-Legendre on [0, 1], dealt evenly to as few passes as will hold it."""
    roots, weights = np.polynomial.legendre.leggauss(points)
    weights = weights * (1 - roots) if weighting == "taylor" else weights
    n_passes = -(-points // lanes)
    rules = np.zeros((n_passes, 2, lanes))
    rules[:, 0] = 0.5
    for i, rule in enumerate(rules):
        mine = slice(i, None, n_passes)
        rule[:, : len(roots[mine])] = (roots[mine] + 1) / 2, weights[mine] / 2
    return rules


def count_points(players: np.ndarray, weighting: Weighting) -> np.ndarray:
    """With ``k`` distinct players on a path, ``ceil(k / 2)`` points integrate a tree exactly.

    Banzhaf values are the same integrand at 1/2, which is the one-point rule.
    """
    return np.ones_like(players) if weighting == "banzhaf" else np.maximum((players + 1) // 2, 1)


def plan_passes(
    trees: Trees, lanes: int, weighting: Weighting, chosen: np.ndarray | None = None
) -> Passes:
    """``chosen`` says which trees to walk, if not all."""
    points = count_points(trees.players_on_path, weighting)
    distinct, which = np.unique(points, return_inverse=True)
    rules = [gauss_rules(int(count), lanes, weighting) for count in distinct]
    first_rule = starts_of([len(rule) for rule in rules])
    per_tree = np.diff(first_rule)[which] * (1 if chosen is None else chosen)
    tree = np.repeat(np.arange(len(points)), per_tree)
    nth = np.arange(len(tree)) - starts_of(per_tree)[tree]
    stacked = np.concatenate([*rules, np.zeros((0, 2, lanes))])

    records = np.empty(len(tree), PASS)
    records["root"], records["size"] = trees.starts[tree], np.diff(trees.starts)[tree]
    records["rule"] = first_rule[which[tree]] + nth
    records["points"] = np.count_nonzero(stacked[:, 1], axis=1)[records["rule"]]
    records["output"] = np.where(nth == 0, trees.output[tree], -1)
    work = starts_of(records["size"] * (records["points"] + np.int64(1)))
    return Passes(records, stacked, work, int(records["size"].max(initial=0)))


def short_ranges(work: np.ndarray, steps: float, threads: int) -> list[tuple[int, int]]:
    """Runs of items for ``threads`` to share, each brief enough for Ctrl-C. ``steps`` is in all."""
    parts = min(len(work), threads * max(1, int(steps / (threads * BRIEF_STEPS) + 1)))
    return list(itertools.pairwise(np.unique(even_ranges(work, parts)).tolist()))


def ranges_within(sizes: np.ndarray, limit: int) -> Iterator[slice]:
    """The longest runs of items whose sizes fit in ``limit``; an item that does not is alone."""
    first, ends = 0, starts_of(sizes)
    while first < len(sizes):
        last = max(first + 1, int(np.searchsorted(ends, ends[first] + limit, "right")) - 1)
        yield slice(first, last)
        first = last


def even_ranges(work: np.ndarray, parts: int) -> np.ndarray:
    """Bounds that cut items into ``parts`` runs of about equal cumulative ``work``."""
    bounds = np.searchsorted(work, np.linspace(work[0], work[-1], parts + 1))
    bounds[0], bounds[-1] = 0, len(work) - 1
    return bounds.astype(np.int64)
