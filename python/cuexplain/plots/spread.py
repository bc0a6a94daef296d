"""How each feature's contributions are spread over the rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from cuexplain.core.errors import check_count
from cuexplain.plots import canvas, wording
from cuexplain.plots.canvas import Axes
from cuexplain.plots.encodings import shades
from cuexplain.plots.inputs import Attributions, Ranking, attributions, explanation_of
from cuexplain.plots.thinning import bins_of, thinned

_DOTS_PER_FEATURE = 2500  # more only paint over each other
_UNORDERED = "category or sum"


def beeswarm(
    shap_values: Any,
    max_display: int | None = 10,
    order: Any = None,
    *,
    color: Any = None,
    alpha: float = 1.0,
    s: float = 9,
    log_scale: bool = False,
    color_bar: bool = True,
    color_bar_label: str = "Feature value",
    group_remaining_features: bool = True,
    plot_size: Any = "auto",
    title: str | None = None,
    output: Any = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """A dot for each row and feature, placed by its contribution and coloured by its value.

    Parameters
    ----------
    max_display, order
        As for :func:`bar`. The order comes from all rows, though only a few thousand are drawn.
    color
        A matplotlib colour map or its name, or one colour for every dot.
    s
        The area of a dot, in square points.
    plot_size
        Inches for each feature, or the figure's (width, height).
    """
    given = attributions(shap_values, output)
    ranking = given.ranked(max_display, order, group_remaining_features)
    axes = _start(ax, given, ranking, plot_size)
    plain = color if color is not None and canvas.library("colors").is_color_like(color) else None
    cmap = canvas.low_to_high(None if plain is not None else color).with_extremes(bad=canvas.PALE)
    dots = {"s": s, "alpha": alpha, "rasterized": given.n_rows > 300}
    keys, is_shaded = {}, False
    for row, column in enumerate(given.columns(ranking)):
        rows = thinned(_DOTS_PER_FEATURE, column)
        x = column[rows]
        y = row + _swarm(np.arcsinh(x) if log_scale else x)
        is_own = row < len(ranking.shown) and plain is None
        shade = shades(given.feature(ranking.shown[row], rows)) if is_own else None
        if shade is None:
            axes.scatter(x, y, color=canvas.SLATE if plain is None else plain, linewidth=0, **dots)
            keys[_UNORDERED] = (_UNORDERED, canvas.SLATE, "o")
            continue
        is_shaded = True
        if np.isnan(shade).any():
            keys[wording.MISSING] = (wording.MISSING, canvas.PALE, "o")
        axes.scatter(x, y, color=cmap(shade), linewidth=0, **dots)
    if log_scale:
        axes.set_xscale("symlog")
    if color_bar and is_shaded:
        _key(axes, cmap, color_bar_label, list(keys.values()))
    return canvas.finish(axes, ax, show, title)


def _swarm(x: np.ndarray) -> np.ndarray:
    """Offsets that pile up the dots of each narrow bin, above and below the line in turn."""
    bins = bins_of(x, 100, x.min(), x.max())
    order, counts = np.argsort(bins, kind="stable"), np.bincount(bins)
    depth = np.empty(len(x))
    depth[order] = np.arange(len(x)) - (np.cumsum(counts) - counts)[bins[order]]
    return np.ceil(depth / 2) * np.where(depth % 2, 1, -1) * min(0.08, 0.8 / counts.max())


def violin(
    shap_values: Any,
    features: Any = None,
    feature_names: Any = None,
    max_display: int | None = 10,
    *,
    order: Any = None,
    cmap: Any = None,
    color_bar: bool = True,
    plot_size: Any = "auto",
    title: str | None = None,
    output: Any = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """The density of each feature's contributions over all rows, coloured by its mean value there.

    ``features`` and ``feature_names`` go with a bare array of values. See also :func:`beeswarm`.
    """
    from scipy.ndimage import gaussian_filter1d

    given = attributions(explanation_of(shap_values, features, feature_names), output)
    ranking = given.ranked(max_display, order)
    axes = _start(ax, given, ranking, plot_size)
    cmap, to_rgba = canvas.low_to_high(cmap), canvas.library("colors").to_rgba
    keys, is_shaded, count = {}, False, 200
    for row, column in enumerate(given.columns(ranking)):
        low, high = column.min(), column.max()
        axes.plot([low, high], [row, row], "|-", color=canvas.GREY, linewidth=0.8, zorder=1)
        if low == high:
            continue
        bins = bins_of(column, count, low, high)
        # Half of Scott's rule, since the contributions of tree models come in clumps.
        blur = max(1.5, 0.5 * column.std() * len(column) ** -0.2 * count / (high - low))

        def density(bins: np.ndarray, weights: Any = None, blur: float = blur) -> np.ndarray:
            return gaussian_filter1d(np.bincount(bins, weights, count).astype(float), blur)

        everyone = density(bins)
        shade = shades(given.feature(ranking.shown[row])) if row < len(ranking.shown) else None
        colors = np.tile(to_rgba(canvas.SLATE), (count, 1))
        if shade is None:
            keys[_UNORDERED] = (_UNORDERED, canvas.SLATE, "s")
        else:
            is_shaded, known = True, ~np.isnan(shade)
            weight = density(bins[known])
            colors = cmap(density(bins[known], shade[known]) / np.maximum(weight, 1e-300))
            if (mostly_missing := weight < everyone / 2).any():
                colors[mostly_missing] = to_rgba(canvas.PALE)
                keys[wording.MISSING] = ("mostly missing", canvas.PALE, "s")
        half = np.interp(np.arange(count + 1) - 0.5, np.arange(count), everyone)
        half *= 0.42 / half.max()
        edges = np.tile(np.linspace(low, high, count + 1), (2, 1))
        mesh = axes.pcolormesh(edges, row + np.array([-half, half]), colors[None], zorder=2)
        mesh.set(rasterized=True, antialiased=True, edgecolor="face", linewidth=0.3)
    axes.use_sticky_edges = False
    if color_bar and is_shaded:
        _key(axes, cmap, "Mean feature value", list(keys.values()))
    return canvas.finish(axes, ax, show, title)


def histogram(
    shap_values: Any,
    max_display: int | None = 10,
    order: Any = None,
    *,
    bins: int = 60,
    title: str | None = None,
    output: Any = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Counts of rows by contribution: of one feature, ``e[:, "income"]``, or of each in a stack.

    Stacked histograms share their bins, and each is scaled to its own tallest bin.
    """
    given = attributions(shap_values, output)
    ranking = given.ranked(max_display, order)
    columns = given.columns(ranking)
    low, high = min(0, *(c.min() for c in columns)), max(0, *(c.max() for c in columns))
    # Zero is an edge, so that no bin mixes the two signs.
    step = ((high - low) or 1.0) / check_count("bins", bins)
    below = int(np.ceil(-low / step))
    count = below + int(high // step) + 1
    edges = (np.arange(count + 1) - below) * step
    is_stack = len(columns) > 1
    axes = _start(ax, given, ranking, "auto") if is_stack else canvas.start(ax, 3.8)
    for row, column in enumerate(columns):
        places = np.clip(np.floor(column / step).astype(np.intp) + below, 0, count - 1)
        counts = np.bincount(places, minlength=count)
        # A sliver for every bin that holds a row, or the tails of a large table would vanish.
        heights = -np.maximum(0.85 * counts / counts.max(), 0.03 * (counts > 0))
        floor = row + 0.4 if is_stack else 0
        tops = floor + heights if is_stack else counts
        for part, paint in ((slice(below), canvas.BLUE), (slice(below, count), canvas.ORANGE)):
            if len(tops[part]):
                reach = edges[part.start : part.stop + 1]
                axes.stairs(tops[part], reach, baseline=floor, fill=True, color=paint)
    if not is_stack:
        name = wording.short(given.names[0])
        canvas.label(axes, f"Contribution of {name} to {given.scale}", "Rows")
    return canvas.finish(axes, ax, show, title)


def _start(ax: Axes | None, given: Attributions, ranking: Ranking, size: Any) -> Axes:
    labels = ranking.labels(given.names)
    if isinstance(size, (tuple, list)):
        axes = canvas.start(ax, size[1], size[0])
    else:
        axes = canvas.start(
            ax, canvas.height_of(len(labels), 0.4 if size in ("auto", None) else size)
        )
    canvas.name_rows(axes, labels)
    axes.grid(axis="y", color=canvas.FAINT, linewidth=0.5)
    canvas.rule(axes)
    canvas.label(axes, x=given.axis_label)
    return axes


def _key(ax: Axes, cmap: Any, title: str, others: list[tuple[str, str, str]]) -> None:
    bar = canvas.color_bar(ax, canvas.library("cm").ScalarMappable(cmap=cmap), title)
    bar.set_ticks([0, 1], labels=["Low", "High"])
    bar.ax.yaxis.labelpad = -14
    if others:
        canvas.legend(ax, others, above=True)
