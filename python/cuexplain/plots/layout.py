"""Keeps ticks, labels and notes apart. Importing this needs matplotlib."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.gridspec import SubplotParams
from matplotlib.layout_engine import TightLayoutEngine
from matplotlib.ticker import AutoLocator, MaxNLocator, ScalarFormatter

from cuexplain.core import wording

_DIGIT = 0.64  # the width of a digit, in font sizes
_LEAST_AXES_INCHES = 3.6


class YieldingLayout(TightLayoutEngine):
    """A tight layout that follows later titles and sizes, until ``subplots_adjust`` is called.

    matplotlib's constrained layout would ignore that call, and make ``tight_layout`` raise.
    """

    def __init__(self) -> None:
        super().__init__(pad=0.9, h_pad=1.2, w_pad=1.2)
        self._margins = dict(vars(SubplotParams()))

    def execute(self, fig: Any) -> None:
        if self._margins == vars(fig.subplotpars):
            with warnings.catch_warnings():  # for axes that the user placed, or a tiny figure
                warnings.filterwarnings("ignore", ".*[Tt]ight.layout")
                super().execute(fig)
            self._margins = dict(vars(fig.subplotpars))


class RoomyTicks(MaxNLocator):
    """As many round ticks as have room for their labels.

    With ``shown`` and ``placed``, which undo each other, ticks are round on the shown scale.
    """

    def __init__(
        self, shown: Callable[[Any], Any] = np.asarray, placed: Callable[[Any], Any] = np.asarray
    ) -> None:
        super().__init__(steps=[1, 2, 2.5, 5, 10])
        self._shown, self._placed = shown, placed

    def __call__(self) -> Any:
        axis: Any = self.axis
        low, high = sorted(axis.get_view_interval())
        points = axis.axes.bbox.width * 72 / axis.axes.figure.dpi
        size = axis.majorTicks[0].label1.get_size()
        for count in (7, 5, 4, 3, 2, 1):
            self.set_params(nbins=count)
            with np.errstate(all="ignore"):
                ticks = self._placed(self.tick_values(*self._shown([low, high])))
            ticks = ticks[np.isfinite(ticks)]
            longest = max(map(len, axis.get_major_formatter().format_ticks(ticks)), default=0)
            gap = np.diff(ticks).min(initial=np.inf) * points / ((high - low) or 1)
            if gap >= (longest * _DIGIT + 1) * size:
                break
        return ticks


class GroupedDigits(ScalarFormatter):
    """Whole numbers such as 250,000, and no offset in a corner that a reader could miss."""

    def __init__(self) -> None:
        super().__init__(useOffset=False)
        self.set_powerlimits((-5, 12))

    def __call__(self, x: float, pos: int | None = None) -> str:
        label = super().__call__(x, pos)
        if self.axis is None or max(map(abs, self.axis.get_view_interval())) < 1e4:  # years
            return label
        return re.sub(r"\d+", lambda whole: f"{int(whole.group()):,}", label, count=1)


def use_roomy_ticks(ax: Any) -> None:
    """Replace matplotlib's defaults, but nothing that the user has set."""
    for axis in (ax.xaxis, ax.yaxis):
        if type(axis.get_major_formatter()) is ScalarFormatter:
            axis.set_major_formatter(GroupedDigits())
    if type(ax.xaxis.get_major_locator()) is AutoLocator:
        ax.xaxis.set_major_locator(RoomyTicks())


def mark_exponents(axis: Any) -> None:
    """Label an axis of logarithms with the numbers that they are the logarithms of."""
    axis.set_major_locator(RoomyTicks(lambda x: np.exp(np.clip(x, -700, 700)), np.log))
    axis.set_major_formatter(lambda x, _: wording.plain(np.exp(min(x, 700))))


def make_room(ax: Any, notes: Sequence[Any]) -> None:
    """Widen the x axis until ``notes``, which hang on its points, end inside the axes."""
    figure = ax.figure
    engine = getattr(figure, "get_layout_engine", lambda: None)()
    if engine is not None and len(figure.axes) <= 2:
        engine.execute(figure)
        lacking = _LEAST_AXES_INCHES - ax.bbox.width / figure.dpi
        if isinstance(engine, YieldingLayout) and lacking > 0:
            figure.set_figwidth(figure.get_figwidth() + lacking)
            engine.execute(figure)
    low, high = ax.get_xlim()
    x = np.array([note.xy[0] for note in notes], float)
    at = ax.transData.transform(np.column_stack([x, np.zeros(len(x))]))[:, 0]
    boxes = np.array([note.get_window_extent().intervalx for note in notes]).reshape(-1, 2)
    reach = np.clip((boxes - at[:, None]) / ax.bbox.width + [-0.015, 0.015], -0.45, 0.45)
    for _ in range(20):
        ends = x[:, None] + reach * (high - low)
        low, high = ends.min(initial=low), ends.max(initial=high)
    ax.set_xlim(low, high)
