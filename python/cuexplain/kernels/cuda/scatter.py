"""Compact tiles of slots to rows of the user's result."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cuexplain.core.device import Array, Device
from cuexplain.kernels.cuda.launch import MOST_BLOCKS_ACROSS, blocks_for, launch
from cuexplain.kernels.cuda.programs import kept_with
from cuexplain.kernels.layout import Layout
from cuexplain.kernels.resident import Resident
from cuexplain.kernels.thresholds import TILE

__all__ = ["scatter"]

# As in cpp_kernels/scatter.cu.
_ROWS, _CELLS = 4, 8
_CELL = np.dtype([("place", "i8"), ("first_term", "u4"), ("terms", "u4")])


@dataclass
class _Sums(Resident):
    cells: np.ndarray  # by number of terms, so that the threads of a warp finish together
    terms: np.ndarray


def _sums(places: np.ndarray, slots: np.ndarray, signs: np.ndarray) -> _Sums:
    """From terms that are sorted by place."""
    distinct, first, counts = np.unique(places, return_index=True, return_counts=True)
    cells = np.empty(len(distinct), _CELL)
    cells["place"], cells["first_term"], cells["terms"] = distinct, first, counts
    return _Sums(cells[np.argsort(-counts, kind="stable")], (2 * slots + (signs < 0)).astype("u4"))


def _plan(layout: Layout, n_slots: int, n_outputs: int) -> tuple[_Sums, _Sums]:
    """The sums for the cells, and for the totals, in which the terms of each mixed pair cancel."""
    places = np.repeat(layout.cells, np.diff(layout.starts))
    keys, which = np.unique(places % n_outputs * n_slots + layout.slots, return_inverse=True)
    net = np.bincount(which, np.sign(layout.signs), len(keys)).astype(np.int64)
    outputs, slots = np.divmod(np.repeat(keys, abs(net)), max(n_slots, 1))
    return _sums(places, layout.slots, layout.signs), _sums(
        outputs, slots, np.repeat(net, abs(net))
    )


@dataclass
class _Shares(Resident):
    """The kernel only adds and subtracts, so credit that several players share is divided first."""

    of_slot: np.ndarray

    @staticmethod
    def of(layout: Layout, n_slots: int) -> _Shares | None:
        shares = np.ones((n_slots, 1))
        shares[layout.slots, 0] = abs(layout.signs)
        return None if (shares == 1).all() else _Shares(shares)


def scatter(credit: Array, layout: Layout, out: Array, totals: Array) -> None:
    parts, tiles, n_slots, _ = credit.shape
    plans = kept_with(layout, "scatter", lambda: _plan(layout, n_slots, totals.shape[1]))
    if shares := kept_with(layout, "shares", lambda: _Shares.of(layout, n_slots)):
        credit = credit * shares.on(Device.of(credit)).of_slot
    for plan, result in zip(plans, (out, totals), strict=True):
        sums = plan.on(Device.of(credit))
        terms = (sums.cells, len(sums.cells), sums.terms)
        across = min(_CELLS, 1 << (len(sums.cells) - 1).bit_length())
        launch(
            "scatter.cu",
            f"scatter_{result.dtype.name}",
            (blocks_for(len(sums.cells), across), min(tiles, MOST_BLOCKS_ACROSS)),
            TILE // _ROWS * across,
            (credit, parts, tiles, n_slots, *terms, *result.shape, result),
        )
