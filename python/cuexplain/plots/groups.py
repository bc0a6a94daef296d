"""The gap between groups, by feature."""

from __future__ import annotations

from typing import Any

import numpy as np

from cuexplain.core.errors import InputTypeError
from cuexplain.plots import canvas, wording
from cuexplain.plots.canvas import Axes
from cuexplain.plots.inputs import Ranking

_MOST_GROUPS = 8


def differences(
    result: Any,
    max_display: int | None = 10,
    order: Any = None,
    *,
    title: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Bars for the result of ``group_differences``, with its intervals as whiskers.

    Parameters
    ----------
    result : GroupDifferences
        Of more than eight groups beside the reference, the eight with the widest gaps are drawn.
    max_display : int or None, default 10
        The most rows of bars, the last one summing the other features.
    order : list, optional
        Features from the top down. By default the largest difference comes first.
    title : str, optional
        A title for the plot.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default the current axes if they are empty, else a new figure.
    show : bool, optional
        Whether to call ``pyplot.show``. By default it is called unless ``ax`` is given.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import cuexplain
    >>> e = cuexplain.Explanation([[1.0], [2.0], [5.0], [6.0]], feature_names=["income"])
    >>> gap = cuexplain.group_differences(e, by=["a", "a", "b", "b"])
    >>> float(cuexplain.plots.differences(gap, show=False).patches[0].get_width())
    4.0
    """
    if not hasattr(result, "differences"):
        raise InputTypeError("plots.differences takes the result of group_differences.")
    groups = np.sort(np.argsort(-abs(result.gaps), kind="stable")[:_MOST_GROUPS])
    sizes = abs(result.differences[groups]).max(axis=0)
    ranking = Ranking.of(result.feature_names, sizes, max_display, order)
    lengths = ranking.fold(result.differences[groups])
    reach = np.zeros(lengths.shape)
    reach[:, : len(ranking.shown)] = (result.high - result.differences)[groups][:, ranking.shown]
    lanes, count = lengths.shape
    axes = canvas.start(ax, canvas.height_of(count, max(0.36, 0.17 * lanes)))
    for lane, row in enumerate(lengths):
        y = np.arange(count) + (lane - (lanes - 1) / 2) * 0.76 / lanes
        paint = canvas.sign_colors(row) if lanes == 1 else canvas.series_color(lane)
        axes.barh(y, row, 0.72 / lanes, color=paint)
        canvas.write_lengths(axes, y, row, reach[lane], float(abs(lengths).max()), True)
    canvas.name_rows(axes, ranking.labels(result.feature_names))
    names = wording.short_names([wording.cell(group) for group in result.groups], 20)
    if lanes > 1:
        canvas.legend(
            axes, [(names[g + 1], canvas.series_color(p), "s") for p, g in enumerate(groups)]
        )
    who = f"{names[groups[0] + 1] if lanes == 1 else 'each group'} less {names[0]}"
    canvas.label(axes, x=f"Mean contribution to {wording.printable(result.scale)},\n{who}")
    return canvas.finish(axes, ax, show, title)
