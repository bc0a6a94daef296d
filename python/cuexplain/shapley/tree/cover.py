"""Counts how much of a table reaches each node, in place of the cover from training."""

from __future__ import annotations

import dataclasses

import numpy as np

from cuexplain.data.table import Table
from cuexplain.kernels.jit import jit
from cuexplain.kernels.thresholds import TILE
from cuexplain.models.compiled import CompiledModel
from cuexplain.shapley.tree.interventional import rank_background


def with_cover_of(
    model: CompiledModel, table: Table, weights: np.ndarray, n_jobs: int | None
) -> CompiledModel:
    """The same trees, with the weights of these rows as their cover.

    A split that no row reaches shares evenly between its children.
    """
    model.trees()  # refuses a cycle, which the count would never leave
    nodes, tests = model.ensemble.nodes, model.tests
    cover = np.zeros(len(nodes.left))
    _count(
        (nodes.starts, nodes.left, nodes.right),
        (tests.feature, tests.low, tests.span, tests.words, tests.category_bits),
        rank_background(model, table, n_jobs),
        weights,
        cover,
    )
    nodes = dataclasses.replace(nodes, cover=cover)
    return CompiledModel(dataclasses.replace(model.ensemble, nodes=nodes, has_cover=True))


@jit(_nrt=False)
def _count(
    nodes: tuple, tests: tuple, ranks: np.ndarray, weights: np.ndarray, cover: np.ndarray
) -> None:
    starts, left, right = nodes
    feature, low, span, words, bits = tests
    for root in starts[:-1]:
        for row in range(len(weights)):
            at = root
            cover[at] += weights[row]
            while left[at] >= 0:
                rank = ranks[row // TILE, feature[at], row % TILE]
                if words[at]:
                    goes_left = (bits[span[at] + (rank >> 5)] >> (rank & 31)) & 1 == 1
                else:
                    goes_left = np.uint32(rank - low[at]) <= span[at]
                at = root + (left[at] if goes_left else right[at])
                cover[at] += weights[row]
