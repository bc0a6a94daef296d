"""How contributions lead from the base value to a row's total."""

from __future__ import annotations

from typing import Any

import numpy as np

from cuexplain.core.errors import InputError, check_choice
from cuexplain.data.rows import per_row
from cuexplain.explain.ordering import clustered
from cuexplain.plots import canvas, colors, wording
from cuexplain.plots.canvas import Axes
from cuexplain.plots.inputs import (
    Attributions,
    Ranking,
    attributions,
    descending,
    explanation_of,
    row_positions,
)
from cuexplain.plots.thinning import run_means, sample_rows


def waterfall(
    shap_values: Any,
    max_display: int | None = 10,
    show: bool | None = None,
    *,
    relativities: bool | None = None,
    title: str | None = None,
    output: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw one row's steps from the base value to its total, largest contribution first.

    Parameters
    ----------
    shap_values : Explanation
        One row, such as ``e[0]``. Sampled values get whiskers of one standard error.
    max_display : int or None, default=10
        The most features to draw, the last summing the others. None draws all.
    show : bool, optional
        Whether to call ``pyplot.show``. By default it is called unless ``ax`` is given.
    relativities : bool, optional
        Whether to show steps as factors such as ×1.12, and the base value and total as predictions.
        It is the default for a model with a log link.
    title : str, optional
        A title for the plot.
    output : class label or int, optional
        The output to draw. The default for two outputs is the second, the positive class.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default the current axes if they are empty, else a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes of the plot.

    Examples
    --------
    >>> import numpy as np, cuexplain
    >>> X = np.random.default_rng(0).normal(size=(50, 2))
    >>> e = cuexplain.Explanation(X * [2, -1], 0.5, X, ["age", "debt"])
    >>> ax = cuexplain.plots.waterfall(e[0], show=False)
    """
    given = attributions(shap_values, output)
    if relativities and not given.is_logarithm:
        explanation_of(shap_values).check_logarithm()
    as_factors = given.is_logarithm if relativities is None else relativities
    if given.n_rows != 1:
        raise InputError(
            f"A waterfall shows one row, not {given.n_rows:,}. Pass e[0], for example."
        )
    ranking = given.ranked(max_display)
    steps = ranking.fold(given.values[0])
    stops = given.starts[0] + np.concatenate([[0], np.cumsum(steps)])
    rows, span = np.arange(1, len(steps) + 1), float(abs(steps).max())
    axes = canvas.start(ax, canvas.height_of(len(steps) + 2, 0.33))
    axes.barh(rows, steps, 0.68, stops[:-1], color=canvas.sign_colors(steps))
    joints = np.arange(len(stops))
    axes.vlines(stops, joints, joints + 1, canvas.GREY, linewidth=0.8, zorder=0.9)
    spread = np.zeros(len(steps))
    if given.errors is not None:
        spread[: len(ranking.shown)] = np.nan_to_num(given.errors[0, ranking.shown])
        axes.errorbar(stops[1:], rows, xerr=spread, fmt="none", ecolor=canvas.SLATE)
    for row, (step, reach) in enumerate(zip(steps, spread, strict=True), 1):
        side = -1 if step < 0 else 1
        words = wording.factor(step) if as_factors else wording.number(step, span, signed=True)
        canvas.note(axes, words, stops[row] + side * reach, row, side)
    for row, stop in ((0, stops[0]), (len(stops), stops[-1])):
        axes.plot(stop, row, "o", color=canvas.SLATE, markersize=5)
        words = (
            wording.number(np.exp(stop), np.exp(stop) / 10)
            if as_factors
            else wording.number(stop, span)
        )
        canvas.note(axes, " " + words, stop, row, fontweight="bold")
    first = "Start" if given.base is None else "Base value"
    canvas.name_rows(axes, [first, *given.row_labels(ranking), "Total"])
    for tick in axes.get_yticklabels()[:: len(stops)]:
        tick.set_fontweight("bold")
    axes.use_sticky_edges = False
    canvas.label(axes, x="Prediction, on a log scale" if as_factors else _total_label(given))
    if as_factors:
        canvas.layout().mark_exponents(axes.xaxis)
    return canvas.finish(axes, ax, show, title)


def force(
    base_value: Any,
    shap_values: Any = None,
    features: Any = None,
    feature_names: Any = None,
    *,
    link: str = "identity",
    max_display: int | None = 8,
    contribution_threshold: float = 0.0,
    out_names: Any = None,
    ordering_keys: Any = None,
    plot_cmap: Any = None,
    figsize: tuple[float, float] | None = None,
    matplotlib: bool = True,
    text_rotation: float = 0,
    title: str | None = None,
    output: Any = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Draw contributions as opposing arrows that meet at the total.

    Many rows are drawn side by side, sorted by total.

    Parameters
    ----------
    base_value : Explanation or float
        An explanation, or as in shap the base value that goes with ``shap_values``.
    shap_values : array, optional
        The values, if the first argument is a base value.
    features : table, optional
        The rows, if the values are a plain array.
    feature_names : list of str, optional
        Names to show for the columns.
    link : {"identity", "logit"}, default="identity"
        ``"logit"`` labels a log-odds axis with probabilities.
    max_display : int or None, default=8
        The most features to draw, the last summing the others. None draws all.
    contribution_threshold : float, default=0.0
        A feature with less than this share of all absolute values is summed with the others.
    out_names : str, optional
        The name of the total.
    ordering_keys : array of shape (rows,), optional
        A key for each row, by which many rows are sorted.
    plot_cmap : pair of colours or str, optional
        The colours of positive and negative values, or shap's name for a pair, such as ``"GnPR"``.
    figsize : (float, float), optional
        The figure's width and height, in inches.
    matplotlib, text_rotation
        Accepted for code written for shap. They have no effect.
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
    >>> ax = cuexplain.plots.force(e[0], show=False)
    """
    given = _given(base_value, shap_values, features, feature_names, output, link)
    width, height = figsize or ((9.5, 2.9) if given.n_rows == 1 else (9.0, 4.4))
    axes = canvas.start(ax, height, width)
    large = np.count_nonzero(given.mean_abs >= contribution_threshold * given.mean_abs.sum())
    ranking = given.ranked(max_display and min(max_display, int(large) + 1))
    if given.n_rows == 1:
        paints = (
            (canvas.ORANGE, canvas.BLUE) if plot_cmap is None else colors.up_and_down(plot_cmap)
        )
        name = "Total" if out_names is None else wording.short(np.ravel(out_names)[0])
        _force_row(axes, given, ranking, link, paints, name)
    else:
        _force_rows(axes, given, ranking, ordering_keys)
    _mark_totals(axes.xaxis if given.n_rows == 1 else axes.yaxis, given, link)
    return canvas.finish(axes, ax, show, title)


def _force_row(
    ax: Axes, given: Attributions, ranking: Ranking, link: str, paints: Any, total_name: str
) -> None:
    steps, labels = ranking.fold(given.values[0]), given.row_labels(ranking)
    base, total, span = given.starts[0], given.totals[0], float(abs(steps).max())
    depth = 1
    for side, paint in zip((1, -1), paints, strict=True):
        pushing = np.flatnonzero(side * steps > 0)
        tips = total - np.cumsum(steps[pushing]) + steps[pushing]
        ax.barh(0, -steps[pushing], 0.9, tips, color=paint, edgecolor="white")
        # The outermost label is highest, so that no leader line crosses any text.
        for lane, (position, tip) in enumerate(zip(pushing[::-1], tips[::-1], strict=True)):
            x, y = tip - steps[position] / 2, -1.0 - 0.62 * lane
            ax.plot([x, x], [-0.45, y], color=paint, linewidth=0.7)
            words = f"{labels[position]}  {wording.number(steps[position], span, signed=True)}"
            canvas.note(ax, words, x, y, -side, color=paint)
        depth = max(depth, len(pushing))
    for x, name, weight in ((base, "Base value", "normal"), (total, total_name, "bold")):
        side = 1 if x > min(base, total) or (weight == "bold" and base == total) else -1
        shown = wording.number(x, span) if link == "identity" else wording.number(_probability(x))
        ax.plot([x, x], [-0.45 if weight == "bold" else 0.45, 1.3], color=canvas.SLATE, linewidth=1)
        canvas.note(ax, f"{name} {shown}", x, 1.05, side, fontweight=weight)
    ax.use_sticky_edges = False
    ax.set(yticks=[], ylim=(-1.0 - 0.62 * depth, 1.5))
    ax.spines["left"].set_visible(False)


def _force_rows(ax: Axes, given: Attributions, ranking: Ranking, keys: Any) -> None:
    columns = given.columns(ranking)
    order = np.argsort(
        given.totals if keys is None else per_row(keys, given.n_rows, "ordering_keys")
    )
    # The two signs are averaged apart, or neighbouring rows' pushes would cancel.
    parts = [np.maximum(c, 0) for c in columns] + [np.minimum(c, 0) for c in columns]
    *pushes, totals = run_means([*parts, given.totals], order, 200)
    edges = np.linspace(0, given.n_rows, len(totals) + 1)
    paints = [canvas.series_color(place) for place in range(len(ranking.shown))]
    paints += [canvas.FAINT] * bool(len(ranking.rest))
    for half in (pushes[: len(columns)], pushes[len(columns) :]):
        level = totals
        for push, paint in zip(half, paints, strict=True):
            ax.stairs(level - push, edges, baseline=level, fill=True, color=paint, linewidth=0)
            level = level - push
    ax.stairs(totals, edges, baseline=None, color="black", linewidth=1.5, zorder=3)
    ax.margins(x=0)
    names = ranking.labels(given.names)
    canvas.legend(ax, [(name, paint, "s") for name, paint in zip(names, paints, strict=True)])
    by = "total" if keys is None else "key"
    canvas.label(ax, x=f"Rows by {by}. Bands below the line push it up; bands above push it down")


def decision(
    base_value: Any,
    shap_values: Any = None,
    features: Any = None,
    feature_names: Any = None,
    feature_order: Any = "importance",
    *,
    max_display: int | None = 15,
    highlight: Any = None,
    link: str = "identity",
    alpha: float | None = None,
    plot_color: Any = None,
    legend_labels: Any = None,
    legend_location: Any = "best",
    xlim: tuple[float, float] | None = None,
    axis_color: Any = None,
    title: str | None = None,
    output: Any = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Draw a line for each row, adding one feature at a time from the base value to its total.

    Of many rows, 200 are drawn, along with the lowest and highest totals and any highlighted rows.

    Parameters
    ----------
    base_value : Explanation or float
        An explanation, or as in shap the base value that goes with ``shap_values``.
    shap_values : array, optional
        The values, if the first argument is a base value.
    features : table, optional
        The rows, if the values are a plain array.
    feature_names : list of str, optional
        Names to show for the columns.
    feature_order : str, list or None, default="importance"
        ``"importance"``, ``"hclust"`` to put similar features together, None for the columns'
        order, or features from the top down.
    max_display : int or None, default=15
        The most features to draw, the last summing the others. None draws all.
    highlight : list of int or mask, optional
        The rows to draw in black.
    link : {"identity", "logit"}, default="identity"
        ``"logit"`` labels a log-odds axis with probabilities.
    alpha : float, optional
        The opacity, from 0 to 1.
    plot_color : colour map or str, optional
        The colour map of the totals.
    legend_labels : list of str, optional
        A name for each row.
    legend_location : str, default="best"
        Where matplotlib puts the legend.
    xlim : (float, float), optional
        The limits of the horizontal axis.
    axis_color : colour, optional
        The colour of the axes and their ticks.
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
    >>> ax = cuexplain.plots.decision(e, highlight=[0], show=False)
    """
    given = _given(base_value, shap_values, features, feature_names, output, link)
    ranking = given.ranked(max_display, decision_order(given, feature_order))
    totals = given.totals
    picked = row_positions([] if highlight is None else highlight, given.n_rows, "highlight")
    rows = np.append(sample_rows(given.n_rows, 200), [totals.argmin(), totals.argmax()])
    rows = np.concatenate([np.setdiff1d(rows, picked), picked])
    steps = ranking.fold(given.values[rows])
    stops = np.cumsum(np.column_stack([given.starts[rows], steps[:, ::-1]]), axis=1)
    heights = np.broadcast_to(np.arange(steps.shape[1], -1, -1) - 0.5, stops.shape)
    base = float(given.starts.mean())
    shade = 0.5 + (totals[rows] - base) / (4 * totals.std() + abs(totals.mean() - base) or 1)
    paints = canvas.low_to_high(plot_color)(
        np.clip(shade, 0, 1), alpha or (1 if len(rows) < 30 else 0.55)
    )
    is_picked = np.arange(len(rows)) >= len(rows) - len(picked)
    if legend_labels is not None:
        names = per_row(legend_labels, given.n_rows, "legend_labels")[rows]
        paints = canvas.library("colors").to_rgba_array([canvas.series_color(r) for r in rows])
    paints[is_picked] = (0, 0, 0, 1)
    axes = canvas.start(ax, canvas.height_of(steps.shape[1], 0.33))
    widths = np.where(is_picked | (len(rows) < 10), 1.8, 0.8)
    paths = list(np.stack([stops, heights], axis=-1))
    lines = canvas.library("collections").LineCollection(paths, colors=paints, linewidths=widths)
    axes.add_collection(lines)
    axes.autoscale_view()
    canvas.name_rows(
        axes, given.row_labels(ranking) if given.n_rows == 1 else ranking.labels(given.names)
    )
    axes.set_yticks(heights[0], minor=True)
    axes.tick_params(axis="y", which="minor", length=0)
    axes.grid(axis="y", which="minor", color=canvas.FAINT, linewidth=0.5)
    canvas.rule(axes, base)
    _mark_totals(axes.xaxis, given, link)
    if xlim is not None:  # on the scale that the axis shows
        ends = np.clip(xlim, 1e-4, 1 - 1e-4)
        axes.set_xlim(*(np.log(ends / (1 - ends)) if link == "logit" else xlim))
    if legend_labels is not None:
        entries = [(names[at], paints[at], "s") for at in np.argsort(rows)]
        canvas.legend(axes, entries, place=None if legend_location == "best" else legend_location)
    return canvas.finish(axes, ax, show, title, axis_color)


def decision_order(given: Attributions, order: Any) -> Any:
    """Features from the top down."""
    if order is not None and not isinstance(order, str):
        return order
    check_choice("feature_order", order, ("importance", "hclust", "none", None))
    if order == "hclust":
        return clustered(given.values.T)
    return descending(given.mean_abs) if order == "importance" else np.arange(len(given.names))


def _given(first: Any, values: Any, data: Any, names: Any, output: Any, link: str) -> Attributions:
    check_choice("link", link, ("identity", "logit"))
    if isinstance(first, Attributions):
        return first
    if values is None and np.ndim(getattr(first, "values", first)) == 0:
        raise InputError("Pass an Explanation, or a base value followed by an array of values.")
    source, base = (first, None) if values is None else (values, first)
    given = attributions(explanation_of(source, data, names, base), output)
    if link == "logit" and "probability" in given.scale.partition(" of ")[0]:
        raise InputError("These values are probabilities already. Leave out link='logit'.")
    return given


def _total_label(given: Attributions) -> str:
    if given.base is None:
        return f"Summed contributions to {given.scale}"
    return wording.sentence(given.scale)


def _probability(log_odds: float) -> float:
    return float(np.exp(-np.logaddexp(0, -log_odds)))


def _mark_totals(axis: Any, given: Attributions, link: str) -> None:
    words = _total_label(given)
    if link == "logit":
        axis.set_major_formatter(lambda x, _: f"{_probability(x):.3g}")
        words = f"Probability, spaced by {given.scale}"
    canvas.label(axis.axes, **{axis.axis_name: words})
