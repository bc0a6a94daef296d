"""Compact tiles of slots to rows of the user's result."""

from __future__ import annotations

from cuexplain.core.device import Array, Device
from cuexplain.kernels.cuda.launch import blocks_for, launch
from cuexplain.kernels.layout import Layout
from cuexplain.kernels.thresholds import TILE

__all__ = ["scatter"]


def scatter(credit: Array, layout: Layout, out: Array, totals: Array) -> None:
    layout = layout.on(Device.of(credit))
    terms = (layout.cells, len(layout.cells), layout.starts, layout.slots, layout.signs)
    shapes = (*credit.shape[:3], *totals.shape, out.shape[1])
    launch(
        "scatter.cu",
        f"scatter_{out.dtype.name}",
        blocks_for(len(out), TILE),
        TILE,
        (credit, *terms, *shapes, out, totals),
    )
