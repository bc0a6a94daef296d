"""Turns every split into a test on small integers, which all kernels share.

A value's *rank* is 0 if it is missing, else 1 plus the number of its feature's edges below it.
With edges [2.5, 7.0] the values NaN, 1, 2.5, 3 and 9 have ranks 0, 1, 1, 2 and 3.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cuexplain.kernels.jit import jit
from cuexplain.kernels.nodes import Nodes, starts_of
from cuexplain.kernels.resident import Resident

TILE = 128  # rows whose ranks lie together: one CUDA block, and a CPU stack near the L1 cache


@dataclass
class Edges(Resident):
    """The sorted edges of the features that are split on, which are numbered from 0 here."""

    features: np.ndarray  # the model's number for each
    starts: np.ndarray
    values: np.ndarray
    missing_range: np.ndarray  # (features, 2): values in this closed range count as missing


@dataclass
class Tests:
    """Each node's test. A rank goes left if ``rank - low <= span`` in unsigned arithmetic, or at a
    categorical split if its bit is set in the words that start at ``category_bits[span]``."""

    edges: Edges
    feature: np.ndarray
    low: np.ndarray
    span: np.ndarray
    words: np.ndarray  # how many, up to 255; 0 at a numeric split
    category_bits: np.ndarray

    @property
    def is_categorical(self) -> np.ndarray:
        return self.words > 0


def rank_tests(nodes: Nodes, missing_range: np.ndarray) -> Tests:
    is_categorical = np.zeros(len(nodes.left), bool)
    is_categorical[nodes.listing_nodes] = True
    is_split = nodes.left >= 0
    is_used = np.zeros(len(missing_range), bool)
    is_used[nodes.feature[is_split]] = True
    used = np.flatnonzero(is_used)
    feature = (np.cumsum(is_used, dtype=np.int32) - 1)[np.where(is_split, nodes.feature, 0)]

    numeric = np.flatnonzero(is_split & ~is_categorical)
    owner = np.repeat(nodes.listing_nodes, np.diff(nodes.listed_starts))
    below = np.nextafter(nodes.listed[:, 0], -np.inf)
    values = np.concatenate([nodes.threshold[numeric], below, nodes.listed[:, 1]])
    features = feature[np.concatenate([numeric, owner, owner])]
    rank, counts = np.empty(len(values), np.int64), np.zeros(len(used), np.int64)
    _rank_edges(np.argsort(values), values, features, rank, counts, np.full(len(used), np.nan))
    starts = starts_of(counts)
    edges = np.empty(starts[-1])
    edges[starts[features] + rank - 1] = values

    low = (~nodes.missing_left).astype(np.uint32)
    span = np.zeros(len(low), np.uint32)
    span[numeric] = rank[: len(numeric)] - low[numeric]
    bits, words = np.zeros(1, np.uint32), np.zeros(len(low), np.uint8)
    if len(nodes.listing_nodes):
        word_starts = starts_of((counts[feature[nodes.listing_nodes]] + 2 + 31) // 32)
        span[nodes.listing_nodes], low[nodes.listing_nodes] = word_starts[:-1], 0
        words[nodes.listing_nodes] = np.minimum(np.diff(word_starts), 255)
        bits = np.zeros(word_starts[-1], np.uint32)
        bits[word_starts[:-1]] = nodes.missing_left[nodes.listing_nodes]
        first, last = rank[len(numeric) :].reshape(2, -1) + 32 * span[owner].astype(np.int64)
        lengths = last - first
        listed = np.repeat(first + 1 - starts_of(lengths)[:-1], lengths) + np.arange(lengths.sum())
        np.bitwise_or.at(bits, listed >> 5, (1 << (listed & 31)).astype(np.uint32))
    edges_of_used = Edges(used, starts, edges, np.ascontiguousarray(missing_range[used]))
    return Tests(edges_of_used, feature, low, span, words, bits)


@jit(_nrt=False)
def _rank_edges(
    order: np.ndarray,
    values: np.ndarray,
    features: np.ndarray,
    rank: np.ndarray,
    counts: np.ndarray,
    latest: np.ndarray,
) -> None:
    for i in order:
        feature = features[i]
        counts[feature] += values[i] != latest[feature]
        latest[feature], rank[i] = values[i], counts[feature]
