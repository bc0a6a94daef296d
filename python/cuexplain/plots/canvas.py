"""Axes, labels and legends in one style. Nothing here changes matplotlib's global settings."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from cuexplain.core.errors import require
from cuexplain.plots import colors, wording

Axes: TypeAlias = Any

# Okabe and Ito's colours, which stay apart under each common kind of colour blindness.
BLUE, ORANGE = "#0072B2", "#D55E00"
PALETTE = (BLUE, "#E69F00", "#009E73", "#CC79A7", "#56B4E9", ORANGE, "#F0E442", "#000000")
FAINT, PALE, GREY, SLATE = "#99999944", "#C4C4C4", "#999999", "#46505A"
WIDTH = 7.5
_NOTE = "_note"
_MOST_NAMED_TICKS = 40


def library(module: str) -> Any:
    return require(f"matplotlib.{module}", "plot")


def height_of(rows: float, each: float = 0.36) -> float:
    return 1.0 + each * max(rows, 2)


def layout() -> Any:
    library("figure")  # says what to install
    return importlib.import_module("cuexplain.plots.layout")


def new_figure(width: float, height: float) -> Any:
    return library("pyplot").figure(None, (width, height), layout=layout().YieldingLayout())


def start(ax: Axes | None, height: float = 4.4, width: float = WIDTH) -> Axes:
    if ax is None:
        pyplot = library("pyplot")
        # Scripts written for shap call plt.figure() or plt.subplot() and expect the plot there.
        if pyplot.get_fignums() and not pyplot.gcf().axes:
            if pyplot.gcf().get_layout_engine() is None:
                pyplot.gcf().set_layout_engine(layout().YieldingLayout())
        elif not pyplot.get_fignums() or pyplot.gca().has_data():
            new_figure(width, height)
        ax = pyplot.gca()
    layout().use_roomy_ticks(ax)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.tick_params(color=GREY)
    ax.set_axisbelow(True)
    return ax


def finish(
    ax: Axes,
    given: Axes | None,
    show: bool | None,
    title: str | None = None,
    axis_color: Any = None,
) -> Axes:
    if title is not None:
        wording.literal(ax.set_title(title))
    if axis_color is not None:
        ax.tick_params(colors=axis_color)
        ax.spines[:].set_color(axis_color)
    if notes := [written for written in ax.texts if written.get_label() == _NOTE]:
        layout().make_room(ax, notes)
    if show or (show is None and given is None):
        library("pyplot").show()
    return ax


def label(ax: Axes, x: str | None = None, y: str | None = None) -> None:
    for setter, words in ((ax.set_xlabel, x), (ax.set_ylabel, y)):
        if words is not None:
            wording.literal(setter(words))


def name_ticks(axis: Any, names: Sequence[str], positions: Any = None) -> None:
    positions = np.arange(len(names)) if positions is None else positions
    if axis.axis_name == "x" and len(names) > _MOST_NAMED_TICKS:  # ordered, so some tell the rest
        kept = np.linspace(0, len(names) - 1, _MOST_NAMED_TICKS // 2).round().astype(int)
        positions, names = np.take(positions, kept), [names[position] for position in kept]
    axis.set_ticks(positions, names)
    labels = axis.get_majorticklabels()
    wording.literal(*labels)
    if axis.axis_name == "x" and len(names) * max(map(wording.width, names), default=0) > 45:
        for tick in labels:
            tick.set(rotation=90 if len(names) > 16 else 40, rotation_mode="anchor", ha="right")
            tick.set(fontsize="x-small" if len(names) > 24 else tick.get_fontsize())
            tick.set(va="center" if len(names) > 16 else "top")


def name_rows(ax: Axes, names: Sequence[str]) -> None:
    """One named row for each y of 0, 1, 2..., from the top down."""
    name_ticks(ax.yaxis, names)
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.spines["left"].set_visible(False)
    ax.tick_params(axis="y", length=0)


def rule(ax: Axes, x: float = 0.0) -> None:
    ax.axvline(x, color=GREY, linewidth=0.8, zorder=0.9)


def note(ax: Axes, words: str, x: float, y: float, side: int = 1, **style: Any) -> Any:
    """Small text just right of a point, or left of it if ``side`` is negative."""
    style = {"ha": "left" if side > 0 else "right", "va": "center", "fontsize": "small"} | style
    written = ax.annotate(words, (x, y), (4 * side, 0), textcoords="offset points", **style)
    written.set(in_layout=False, annotation_clip=False, label=_NOTE)
    wording.literal(written)
    return written


def write_lengths(
    ax: Axes, y: np.ndarray, lengths: np.ndarray, spread: np.ndarray, span: float, signed: bool
) -> None:
    """Each bar's number at its end, past a whisker of ``spread`` if it has one."""
    if (has := spread > 0).any():
        ax.errorbar(lengths[has], y[has], xerr=spread[has], fmt="none", ecolor=SLATE)
    for row, length, reach in zip(y, lengths, np.nan_to_num(spread), strict=True):
        side = -1 if length < 0 else 1
        note(ax, wording.number(length, span, signed=signed), length + side * reach, row, side)
    rule(ax)


def legend(
    ax: Axes,
    entries: Sequence[tuple[Any, str, str]],
    title: str | None = None,
    above: bool = False,
    place: Any = None,
) -> None:
    """A key outside the axes or at ``place``; each entry is a name, a colour and a marker."""
    line = library("lines").Line2D
    handles = [line([], [], color=c, marker=m, linestyle="", markersize=5) for _, c, m in entries]
    where = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if place is None else {"loc": place}
    if above:
        where = {"loc": "lower right", "bbox_to_anchor": (1, 1), "ncols": 4, "borderaxespad": 0}
    # Names go in afterwards, since matplotlib drops any that start with an underscore.
    key = ax.legend(
        handles, ["."] * len(entries), frameon=False, fontsize="small", handletextpad=0.1, **where
    )
    names = wording.short_names([name for name, _, _ in entries], 24)
    for written, name in zip(key.get_texts(), names, strict=True):
        written.set_text(name)
    if title is not None:
        key.set_title(wording.short(title, 24), {"size": "small"})
    wording.literal(*key.get_texts(), key.get_title())


def color_bar(ax: Axes, mappable: Any, title: str) -> Any:
    bar = ax.figure.colorbar(mappable, ax=ax, fraction=0.04, aspect=35, pad=0.02)
    bar.formatter = layout().GroupedDigits()
    bar.outline.set_visible(False)
    bar.ax.tick_params(length=0, labelsize="small")
    label(bar.ax, y=title)
    return bar


def series_color(position: int) -> Any:
    """The palette, then paler rounds of it."""
    lap, place = divmod(position, len(PALETTE))
    return library("colors").to_rgba(PALETTE[place], 0.5**lap)


def low_to_high(cmap: Any = None) -> Any:
    """Blue to orange, rising in lightness, with no pale middle that would hide points."""
    if cmap is not None:
        return require("matplotlib", "plot").colormaps.get_cmap(colors.named(cmap))
    return _ramp("#1258B8", "#A468B0", "#FB9A1F")


def negative_to_positive() -> Any:
    return _ramp(BLUE, "#FAFAFA", ORANGE)


def zero_to_high() -> Any:
    return _ramp("#F7FAFC", "#56B4E9", "#063E70")


def _ramp(*stops: str) -> Any:
    return library("colors").LinearSegmentedColormap.from_list("cuexplain", stops)


def sign_colors(values: np.ndarray) -> list[str]:
    return [ORANGE if value > 0 else BLUE for value in values]
