"""Collects a background's patterns on the GPU."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cuexplain.core.batching import MIB, Advance, batches
from cuexplain.core.device import Array, Device, cupy
from cuexplain.kernels.cuda.launch import blocks_for, launch
from cuexplain.kernels.nodes import starts_of
from cuexplain.kernels.patterns import Piece, key_words
from cuexplain.kernels.thresholds import TILE
from cuexplain.kernels.trees import LEAF, Trees

_CHUNK_BYTES = 64 * MIB  # of ranks on the GPU at a time
_CHUNK_STEPS = 1e10  # tests of a row at a split: brief enough for Ctrl-C and the progress bar
_ROWS_OF_A_BLOCK = 16 * TILE
_WHOLE = 2.0**62  # what a term's absolute weights sum to, as integers


@dataclass
class Lists:
    """As :class:`kernels.patterns.Patterns`, on the GPU, with ``weights`` (terms, entries)."""

    starts: Array
    counts: Array
    keys: Array
    weights: Array


def collect_lists(
    trees: Trees,
    piece: Piece,
    ranks: np.ndarray,
    weights: np.ndarray,
    device: Device,
    advance: Advance,
) -> Lists:
    """``ranks`` and ``weights`` (terms, rows) are the whole background's, on the host."""
    cp, model = cupy(), trees.on(device)
    first, last = (int(trees.starts[tree]) for tree in (piece.trees.start, piece.trees.stop))
    splits, starts = trees.splits[first:last], starts_of(piece.capacity)
    parents, has_two = np.arange(first - 1, last - 1), splits["right_kind"] != LEAF
    parents[splits["right"][has_two] - np.int64(first)] = first + np.flatnonzero(has_two)
    fields = (np.arange(first, last), starts[:-1], piece.capacity, piece.is_counted)
    lists = cp.asarray(np.stack(fields, axis=1)[~has_two])  # List in cpp_kernels/collect.cu
    walk = (model.splits, model.category_bits, cp.asarray(parents), first, lists)

    terms, entries = len(weights), int(starts[-1])
    keys = cp.zeros((key_words(trees), entries), cp.uint32)
    sums = cp.zeros((terms, entries), cp.uint64)
    weights, n_features = weights[:, piece.rows], ranks.shape[1]
    unit = np.maximum(abs(weights).sum(axis=1, keepdims=True), 1e-280) / _WHOLE
    size = min(_CHUNK_BYTES / (4 * n_features), _CHUNK_STEPS / (len(lists) * trees.depth * terms))
    for some in batches(weights.shape[1], max(TILE, int(size))):
        n_rows, row = some.stop - some.start, piece.rows.start + some.start
        tiles = cp.asarray(ranks[row // TILE : blocks_for(row + n_rows, TILE)])
        rows = (tiles, n_features, row % TILE, n_rows, some.start)
        whole = cp.asarray(np.rint(weights[:, some] / unit).astype(np.int64, order="C"))
        grid = (len(lists), blocks_for(n_rows, _ROWS_OF_A_BLOCK), terms)
        arguments = (*walk, *rows, whole, entries, keys, sums)
        launch("collect.cu", "collect_keys", grid, TILE, arguments)
        cp.cuda.get_current_stream().synchronize()
        advance(n_rows)

    counts = cp.zeros(last - first, cp.int64)
    listed = (lists, len(lists), first, weights.shape[1], terms, entries, keys, sums, counts)
    launch("collect.cu", "list_keys", blocks_for(len(lists), TILE), TILE, listed)
    return Lists(cp.asarray(starts), counts, keys, sums.view(cp.int64) * cp.asarray(unit))
