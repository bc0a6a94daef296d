"""Masked copies of an image. On a GPU, one ``where`` does the same."""

from __future__ import annotations

import numpy as np

from cuexplain.kernels.jit import jit


@jit
def copy_runs(
    image: np.ndarray,
    fill: np.ndarray,
    edges: np.ndarray,
    segments: np.ndarray,
    kept: np.ndarray,
    out: np.ndarray,
) -> None:
    """``out[copy]`` is ``image`` in the segments ``kept[copy]``, and ``fill`` elsewhere.

    Images are flat. The cells from ``edges[r]`` to ``edges[r + 1]`` are in ``segments[r]``.
    """
    for copy in range(len(kept)):
        own, run = kept[copy], 0
        while run < len(segments):
            start, is_kept = edges[run], own[segments[run]]
            while run < len(segments) and own[segments[run]] == is_kept:
                run += 1
            source = (image if is_kept else fill)[start : edges[run]]
            target = out[copy, start : edges[run]]
            for cell in range(len(source)):
                target[cell] = source[cell]
