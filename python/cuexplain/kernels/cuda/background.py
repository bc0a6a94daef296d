"""Interventional TreeSHAP from the patterns of a background."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from cuexplain.core.batching import Advance
from cuexplain.core.device import Array, Device, cupy
from cuexplain.kernels.cuda.collect import collect_lists
from cuexplain.kernels.cuda.grid import plan_grid, real_name
from cuexplain.kernels.cuda.launch import Variant, blocks_for, launch
from cuexplain.kernels.cuda.pattern_steps import GROUP, Owners, list_steps
from cuexplain.kernels.cuda.programs import Program, lines_of
from cuexplain.kernels.nodes import starts_of
from cuexplain.kernels.pairs import Pairs
from cuexplain.kernels.patterns import Piece, chances_known
from cuexplain.kernels.quadrature import Weighting
from cuexplain.kernels.trees import Trees

_LONGEST_IN_FLOAT32 = 1024  # entries of a list; the rounding of a longer sum would show
_FILL_THREADS = 64
_FILL_BLOCKS = 64  # at most, for one table


@dataclass
class Ready:
    """One piece of a background, on the GPU."""

    program: Program
    owners: Owners
    real: np.dtype
    macros: dict[str, int]
    terms: list[tuple[Any, ...]]  # for each, the LIST_PARAMETERS of lists.cuh and the tables
    stack_lines: int
    steps: int  # an estimate of one row's time, in steps of the sweep


def make_ready(
    trees: Trees,
    pairs: Pairs | None,
    piece: Piece,
    background: tuple[np.ndarray, np.ndarray],
    weighting: Weighting,
    wanted: np.dtype,
    device: Device,
    advance: Advance,
) -> Ready:
    """Collect the lists of a piece and fill its tables, on ``device``, which must be current.

    ``background`` has the ranks and the weights (terms, rows) of all its rows, on the host.
    ``advance`` is told how many of the piece's rows have been collected. Lists that are too
    long for the ``wanted`` arithmetic get float64.
    """
    cp, with_pairs = cupy(), pairs is not None
    lists = collect_lists(trees, piece, *background, device, advance)
    has_table = piece.table_cells > 0
    listed = piece.capacity[~has_table & (piece.capacity > 0)]
    is_long = listed.max(initial=0) > (0 if with_pairs else _LONGEST_IN_FLOAT32)
    real = np.dtype(np.float64) if is_long else wanted
    is_long = piece.capacity[has_table].max(initial=0) > _LONGEST_IN_FLOAT32
    filling = np.dtype(np.float64) if is_long else real

    first, table_starts = int(trees.starts[piece.trees.start]), starts_of(piece.table_cells)
    chances = chances_known(int(trees.players_on_path.max()), weighting)
    entries = (first, lists.starts, lists.counts, lists.keys, *lists.keys.shape)
    tabled, places = cp.asarray(np.flatnonzero(has_table)), cp.asarray(table_starts)
    source = Variant("tables.cu", (("REAL", real_name(filling)), ("WITH_PAIRS", int(with_pairs))))
    across = blocks_for(int(piece.table_cells.max()), 4 * GROUP * _FILL_THREADS)
    grid = (len(tabled), min(across, _FILL_BLOCKS))

    def parameters(weights: Array, kind: np.dtype) -> tuple[Any, ...]:
        weights = weights.astype(kind, copy=False)
        return (*entries, weights, places, cp.asarray(chances, kind), len(chances))

    terms = []
    for weights in lists.weights:
        tables = cp.empty(max(int(table_starts[-1]), 1), filling)
        arguments = (trees.on(device).splits, *parameters(weights, filling), tabled, tables)
        launch(source, "fill_tables", grid, _FILL_THREADS, arguments)
        terms.append((*parameters(weights, real), tables.astype(real, copy=False)))
    program, owners = list_steps(trees, piece, pairs, lines_of(trees, pairs), real == np.float32)
    cp.cuda.get_current_stream().synchronize()  # other streams will read them

    macros = {"WITH_PAIRS": int(with_pairs), "WITH_LISTS": int(len(listed) > 0)}
    steps = 2 * len(program.steps) + 12 * len(listed) + int(listed.sum()) // 2
    stack_lines = (2 * trees.depth + 2) * len(lists.keys)
    return Ready(program, owners, real, macros, terms, stack_lines, steps)


def apply_ready(
    trees: Trees,
    ready: Ready,
    term: int,
    ranks: Array,
    n_rows: int,
    row_weights: Array | None,
) -> Array:
    """Credit as from ``sweep``. ``row_weights`` (outputs, rows, background rows of the piece) gives
    each pair of rows its own weight in place of the background's."""
    real, owners = ready.real, ready.owners.on(Device.of(ranks))
    is_tuned = real == np.float32 and not any(ready.macros.values())
    grid = plan_grid(trees, ready.program, ranks, real, ready.stack_lines, is_tuned)
    apart = (cupy().empty(1, real), 0)
    if row_weights is not None:
        apart = (row_weights.astype(real, order="C", copy=False), row_weights.shape[2])
    targets = (owners.starts, owners.owners, owners.lines)
    launch(
        Variant("patterns.cu", tuple((grid.macros | ready.macros).items())),
        "apply_patterns",
        grid.blocks,
        grid.threads,
        (*grid.arguments, *ready.terms[term], *targets, *apart, n_rows),
        grid.shared_bytes,
    )
    return grid.credit
