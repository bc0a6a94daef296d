"""How each feature's contributions are spread over the rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from cuexplain.core.errors import check_choice, check_count
from cuexplain.plots import canvas, colors, wording
from cuexplain.plots.canvas import Axes
from cuexplain.plots.clusters import cluster_order, linkage_of
from cuexplain.plots.encodings import level_groups, shades
from cuexplain.plots.inputs import Attributions, Feature, Ranking, attributions, explanation_of
from cuexplain.plots.thinning import bins_of, thinned

_DOTS_PER_FEATURE = 2500  # more only paint over each other
_UNORDERED = "category or sum"
# Dark enough to write in, and unlike the colours of low and high.
_LEVEL_COLORS = ("#00845F", "#C2407F", "#222222", "#1E9BC7", "#8C6D00")


def beeswarm(
    shap_values: Any,
    max_display: int | None = 10,
    order: Any = None,
    *,
    color: Any = None,
    alpha: float = 1.0,
    s: float = 9,
    log_scale: bool = False,
    clustering: Any = None,
    cluster_threshold: float = 0.5,
    axis_color: Any = None,
    color_bar: bool = True,
    color_bar_label: str = "Feature value",
    group_remaining_features: bool = True,
    plot_size: Any = "auto",
    title: str | None = None,
    output: Any = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Draw a dot for each row and feature, placed by its contribution and coloured by its value.

    The order of the features comes from all rows, though only a few thousand are drawn.

    Parameters
    ----------
    shap_values : Explanation
        An explanation of many rows.
    max_display : int or None, default=10
        The most features to draw, the last summing the others. None draws all.
    order : list or Explanation, optional
        Features from the top down, or a score for each such as ``e.abs.max(0)``. By default, the
        largest mean absolute value first.
    color : colour map, str or colour, optional
        A matplotlib colour map or its name, or one colour for every dot. Unordered categories get a
        colour for each of their commonest levels, named above them from left to right.
    alpha : float, default=1.0
        The opacity, from 0 to 1.
    s : float, default=9
        The area of a dot, in square points.
    log_scale : bool, default=False
        Whether the contributions go on a symmetric log axis.
    clustering, cluster_threshold
        As ``clustering`` and ``clustering_cutoff`` in ``bar``. Here they set only the order.
    axis_color : colour, optional
        The colour of the axes and their ticks.
    color_bar : bool, default=True
        Whether to draw the colour bar.
    color_bar_label : str, default="Feature value"
        The label of the colour bar.
    group_remaining_features : bool, default=True
        Whether the last line sums the features that do not fit.
    plot_size : "auto", float or (float, float), default="auto"
        Inches for each feature, or the figure's (width, height).
    title : str, optional
        A title for the plot.
    output : class label or int, optional
        The output to draw. The default for two outputs is the second, the positive class.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default the current axes if they are empty, else a new figure.
    show : bool, optional
        Whether to call ``pyplot.show``. By default it is called unless ``ax`` is given.

    Returns
    -------
    matplotlib.axes.Axes
        The axes of the plot.

    Examples
    --------
    >>> import numpy as np, cuexplain
    >>> X = np.random.default_rng(0).normal(size=(50, 2))
    >>> e = cuexplain.Explanation(X * [2, -1], 0.5, X, ["age", "debt"])
    >>> ax = cuexplain.plots.beeswarm(e, show=False)
    """
    given = attributions(shap_values, output)
    if clustering is not None and clustering is not False:
        linkage = linkage_of(clustering, len(given.names))
        order = cluster_order(linkage, given.mean_abs, cluster_threshold)
    ranking = given.ranked(max_display, order, group_remaining_features)
    axes = _start(ax, given, ranking, plot_size)
    plain = _one_color(color)
    cmap = canvas.low_to_high(None if plain is not None else color).with_extremes(bad=canvas.PALE)
    dots = {"s": s, "alpha": alpha, "rasterized": given.n_rows > 300}
    keys, is_shaded, level_keys = {}, False, {}
    for row, column in enumerate(given.columns(ranking)):
        rows = thinned(_DOTS_PER_FEATURE, column)
        x = column[rows]
        offsets = _swarm(np.arcsinh(x) if log_scale else x)
        y = row + offsets
        is_own = row < len(ranking.shown) and plain is None
        feature = given.feature(ranking.shown[row], rows) if is_own else None
        if feature is not None and not feature.field.has_order:
            paints, level_keys[row] = _by_level(feature, x)
            axes.scatter(x, row + 0.13 + 0.65 * offsets, color=paints, linewidth=0, **dots)
            continue
        if (shade := shades(feature)) is None:
            axes.scatter(x, y, color=canvas.SLATE if plain is None else plain, linewidth=0, **dots)
            keys[_UNORDERED] = ("sum of several", canvas.SLATE, "o")
            continue
        is_shaded = True
        if np.isnan(shade).any():
            keys[wording.MISSING] = (wording.MISSING, canvas.PALE, "o")
        axes.scatter(x, y, color=cmap(shade), linewidth=0, **dots)
    if log_scale:
        axes.set_xscale("symlog")
    for row, levels in level_keys.items():
        _name_levels(axes, row, levels)
    if color_bar and is_shaded:
        _key(axes, cmap, color_bar_label, list(keys.values()))
    return canvas.finish(axes, ax, show, title, axis_color)


def _one_color(color: Any) -> Any:
    """``color`` if it is one colour, and None if it is a colour map."""
    color = colors.named(color)
    return color if color is not None and canvas.library("colors").is_color_like(color) else None


def _by_level(feature: Feature, x: np.ndarray) -> tuple[np.ndarray, list[tuple[float, str, str]]]:
    """A colour for each dot, and each level's median, name and colour."""
    groups, names = level_groups(feature, len(_LEVEL_COLORS))
    paints = list(_LEVEL_COLORS[: len(names)])
    if np.isnan(feature.numbers).any():
        paints[len(names) - 1 :] = [canvas.GREY]
    levels = [
        (float(np.median(x[groups == group])), name, paints[group])
        for group, name in enumerate(wording.short_names(names, 13))
    ]
    return np.array(paints)[groups], sorted(levels)


def _name_levels(ax: Axes, row: int, levels: list[tuple[float, str, str]]) -> None:
    boxes = canvas.library("offsetbox")
    names = [
        boxes.TextArea(name, textprops={"color": c, "size": "x-small"}) for _, name, c in levels
    ]
    wording.literal(*(name.get_children()[0] for name in names))
    ax.get_xlim()  # settles the limits
    middle = (levels[0][0] + levels[-1][0]) / 2
    share = float((ax.transScale + ax.transLimits).transform((middle, 0))[0])
    line = boxes.HPacker(children=names, sep=7, pad=0, align="baseline")
    place = {"xycoords": ("axes fraction", "data"), "box_alignment": (share, 0.5)}
    ax.add_artist(boxes.AnnotationBbox(line, (share, row - 0.33), frameon=False, pad=0, **place))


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
    sort: bool = True,
    plot_type: str = "violin",
    layered_violin_max_num_bins: int | None = None,
    color: Any = None,
    cmap: Any = None,
    alpha: float = 1.0,
    color_bar: bool = True,
    color_bar_label: str = "Mean feature value",
    axis_color: Any = None,
    plot_size: Any = "auto",
    title: str | None = None,
    output: Any = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Draw the density of each feature's contributions, coloured by its mean value there.

    Parameters
    ----------
    shap_values : Explanation or array
        The values of many rows.
    features : table, optional
        The rows, if the values are a plain array.
    feature_names : list of str, optional
        Names to show for the columns.
    max_display : int or None, default=10
        The most features to draw, the last summing the others. None draws all.
    order : list or Explanation, optional
        Features from the top down, or a score for each such as ``e.abs.max(0)``. By default, the
        largest mean absolute value first.
    sort : bool, default=True
        False keeps the features in the order of the columns.
    plot_type : {"violin", "layered_violin"}, default="violin"
        shap's two types, which both give this plot.
    layered_violin_max_num_bins : int, optional
        Accepted for code written for shap. It has no effect.
    color : colour or colour map, optional
        One colour for every violin, or a colour map.
    cmap : colour map or str, optional
        A matplotlib colour map, or its name.
    alpha : float, default=1.0
        The opacity, from 0 to 1.
    color_bar : bool, default=True
        Whether to draw the colour bar.
    color_bar_label : str, default="Mean feature value"
        The label of the colour bar.
    axis_color : colour, optional
        The colour of the axes and their ticks.
    plot_size : "auto", float or (float, float), default="auto"
        Inches for each feature, or the figure's (width, height).
    title : str, optional
        A title for the plot.
    output : class label or int, optional
        The output to draw. The default for two outputs is the second, the positive class.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default the current axes if they are empty, else a new figure.
    show : bool, optional
        Whether to call ``pyplot.show``. By default it is called unless ``ax`` is given.

    Returns
    -------
    matplotlib.axes.Axes
        The axes of the plot.

    Examples
    --------
    >>> import numpy as np, cuexplain
    >>> X = np.random.default_rng(0).normal(size=(50, 2))
    >>> e = cuexplain.Explanation(X * [2, -1], 0.5, X, ["age", "debt"])
    >>> ax = cuexplain.plots.violin(e, show=False)
    """
    from scipy.ndimage import gaussian_filter1d

    given = attributions(explanation_of(shap_values, features, feature_names), output)
    check_choice("plot_type", plot_type, ("violin", "layered_violin"))
    ranking = given.ranked(max_display, order if sort else range(len(given.names)))
    axes = _start(ax, given, ranking, plot_size)
    plain, to_rgba = _one_color(color), canvas.library("colors").to_rgba
    cmap = canvas.low_to_high(color if cmap is None and plain is None else cmap)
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
        is_own = row < len(ranking.shown) and plain is None
        shade = shades(given.feature(ranking.shown[row])) if is_own else None
        paints = np.tile(to_rgba(canvas.SLATE if plain is None else plain), (count, 1))
        if shade is None:
            keys[_UNORDERED] = (_UNORDERED, canvas.SLATE, "s")
        else:
            is_shaded, known = True, ~np.isnan(shade)
            weight = density(bins[known])
            paints = cmap(density(bins[known], shade[known]) / np.maximum(weight, 1e-300))
            if (mostly_missing := weight < everyone / 2).any():
                paints[mostly_missing] = to_rgba(canvas.PALE)
                keys[wording.MISSING] = ("mostly missing", canvas.PALE, "s")
        half = np.interp(np.arange(count + 1) - 0.5, np.arange(count), everyone)
        half *= 0.42 / half.max()
        edges = np.tile(np.linspace(low, high, count + 1), (2, 1))
        mesh = axes.pcolormesh(edges, row + np.array([-half, half]), paints[None], zorder=2)
        mesh.set(rasterized=True, antialiased=True, edgecolor="face", linewidth=0.3, alpha=alpha)
    axes.use_sticky_edges = False
    if color_bar and is_shaded:
        _key(axes, cmap, color_bar_label, list(keys.values()))
    return canvas.finish(axes, ax, show, title, axis_color)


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
    """Draw the counts of rows by contribution, for one feature or for each in a stack.

    Stacked histograms share their bins, and each is scaled to its own tallest bin.

    Parameters
    ----------
    shap_values : Explanation
        An explanation of many rows, or one feature of it such as ``e[:, "income"]``.
    max_display : int or None, default=10
        The most features to draw, the last summing the others. None draws all.
    order : list or Explanation, optional
        Features from the top down, or a score for each such as ``e.abs.max(0)``. By default, the
        largest mean absolute value first.
    bins : int, default=60
        About how many bins to use.
    title : str, optional
        A title for the plot.
    output : class label or int, optional
        The output to draw. The default for two outputs is the second, the positive class.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default the current axes if they are empty, else a new figure.
    show : bool, optional
        Whether to call ``pyplot.show``. By default it is called unless ``ax`` is given.

    Returns
    -------
    matplotlib.axes.Axes
        The axes of the plot.

    Examples
    --------
    >>> import numpy as np, cuexplain
    >>> X = np.random.default_rng(0).normal(size=(50, 2))
    >>> e = cuexplain.Explanation(X * [2, -1], 0.5, X, ["age", "debt"])
    >>> ax = cuexplain.plots.histogram(e[:, "age"], show=False)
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
