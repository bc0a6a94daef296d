"""Contributions as grids of coloured cells."""

from __future__ import annotations

from typing import Any

import numpy as np

from cuexplain.core.errors import InputError
from cuexplain.explain.explanation import Explanation
from cuexplain.explain.operations import Deferred
from cuexplain.plots import canvas, colors, wording
from cuexplain.plots.canvas import Axes
from cuexplain.plots.inputs import (
    Ranking,
    attributions,
    explanation_of,
    mean_abs,
    one_output,
    row_positions,
)
from cuexplain.plots.thinning import run_means

_MOST_COLUMNS = 400  # about one for each pixel


def heatmap(
    shap_values: Any,
    instance_order: Any = None,
    *,
    feature_order: Any = None,
    feature_values: Any = None,
    plot_width: float = canvas.WIDTH,
    max_display: int | None = 10,
    cmap: Any = None,
    title: str | None = None,
    output: Any = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Draw the contributions as a coloured grid, under a line of the rows' totals.

    Rows run from left to right. Past 400 rows, each column is the mean of some neighbouring rows.

    Parameters
    ----------
    shap_values : Explanation
        An explanation of many rows.
    instance_order : array of int or Explanation, optional
        Row positions, or a score for each row such as ``e[:, "income"]``. ``e.hclust()`` puts
        similar rows together. By default rows are sorted by total.
    feature_order, feature_values : list or Explanation, optional
        As ``order`` in ``bar``, under either name.
    plot_width : float, optional
        The figure's width, in inches.
    max_display : int or None, default=10
        The most features to draw, the last summing the others. None draws all.
    cmap : colour map or str, optional
        A matplotlib colour map, or its name.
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
    >>> ax = cuexplain.plots.heatmap(e, show=False)
    """
    given = attributions(shap_values, output)
    ranking = given.ranked(max_display, feature_values if feature_order is None else feature_order)
    if isinstance(instance_order, Deferred):
        instance_order = instance_order.apply(Explanation(given.values))
    if instance_order is None:
        order = np.argsort(given.totals)
    elif isinstance(instance_order, Explanation):
        scores = attributions(instance_order, output).values
        if scores.shape != (given.n_rows, 1):
            raise InputError("instance_order needs one number for each row, such as e.sum(1).")
        order = np.argsort(scores[:, 0])
    else:
        order = row_positions(instance_order, given.n_rows, "instance_order")
    means = run_means([*given.columns(ranking), given.totals], order, _MOST_COLUMNS)
    cells, totals = means[:-1], means[-1]
    axes = canvas.start(ax, canvas.height_of(len(cells) + 2), plot_width)
    reach = np.percentile(abs(cells), 99) or abs(cells).max() or 1
    image = axes.imshow(
        cells,
        canvas.negative_to_positive() if cmap is None else colors.named(cmap),
        vmin=-reach,
        vmax=reach,
        aspect="auto",
        interpolation="nearest",
        extent=(0, len(order), len(cells) - 0.5, -0.5),
    )
    axes.hlines(np.arange(len(cells) - 1) + 0.5, 0, len(order), "white", linewidth=1.5)
    low, high = given.totals[order].min(), given.totals[order].max()
    edges = np.linspace(0, len(order), len(totals) + 1)
    line = -0.8 - 1.6 * (totals - low) / ((high - low) or 1)
    axes.stairs(line, edges, baseline=None, color=canvas.SLATE, linewidth=1.2)
    labels = ranking.labels(given.names)
    canvas.name_rows(axes, labels)
    summary = f"Total\n{wording.number(low, high - low)} to {wording.number(high, high - low)}"
    canvas.name_ticks(axes.yaxis, [*labels, summary], [*range(len(labels)), -1.6])
    axes.set_ylim(len(cells) - 0.5, -2.6)
    axes.locator_params(axis="x", integer=True)
    canvas.color_bar(axes, image, wording.wrapped(given.axis_label, 45))
    how = "Rows, sorted by total" if instance_order is None else "Rows"
    runs = f" (means of about {len(order) / len(totals):,.0f})" * (len(order) >= 2 * len(totals))
    canvas.label(axes, x=how + runs)
    return canvas.finish(axes, ax, show, title)


def interactions(
    shap_values: Any,
    max_display: int | None = 10,
    *,
    title: str | None = None,
    output: Any = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Draw the matrix of mean absolute interaction values, or the signed matrix of one row.

    The features that interact most come first. Main effects stand on the diagonal, uncoloured so
    that they do not drown the rest. A pair's effect is split evenly between its two cells.

    Parameters
    ----------
    shap_values : Explanation or array
        Interaction values, such as ``explainer(X, interactions=True)``.
    max_display : int or None, default=10
        The most features to draw. None draws all.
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
    >>> explainer = cuexplain.ExactExplainer(lambda X: X[:, 0] * X[:, 1], X[:5])
    >>> ax = cuexplain.plots.interactions(explainer(X, interactions=True), show=False)
    """
    source = explanation_of(shap_values)
    if not hasattr(shap_values, "base_values") and source.axes == ("row", "feature"):
        is_matrix = source.shape[0] == source.shape[1]
        axes_names = ("feature", "partner") if is_matrix else source.axes
        source = Explanation(source.values, None, None, source.feature_names, axes=axes_names)
    source, scale = one_output(source, output)
    if not {"feature", "partner"} <= set(source.axes):
        raise InputError("This plot needs interaction values: explainer(X, interactions=True).")
    matrix = mean_abs(source.values) if "row" in source.axes else source.values
    if not np.isfinite(matrix).all():
        raise InputError("The interaction values are not all finite. Drop those rows first.")
    names, partners = source.feature_names, source.partner_names
    is_main = np.equal.outer(np.array(names, object), np.array(partners, object))
    strength = np.where(is_main, 0, abs(matrix))
    down = Ranking.of(names, strength.sum(axis=1), max_display, rest=False)
    across = Ranking.of(partners, strength.sum(axis=0), max_display, rest=False)
    across = down if names == partners else across
    chosen = np.ix_(down.shown, across.shown)
    cells, is_main, reach = matrix[chosen], is_main[chosen], strength[chosen].max() or 1
    signed = bool((cells < 0).any())
    cmap = canvas.negative_to_positive() if signed else canvas.zero_to_high()
    longest = max(map(wording.width, down.labels(names)))
    width = max(8.0, 1.5 + 0.085 * longest + 0.5 * min(cells.shape[1], 14))
    axes = canvas.start(ax, 1.6 + 0.05 * longest + 0.42 * max(len(cells), 4), width)
    image = axes.imshow(
        np.ma.masked_array(cells, is_main),
        cmap.with_extremes(bad="#E4E4E4"),
        vmin=-reach if signed else 0,
        vmax=reach,
        aspect="auto",
    )
    if cells.shape[1] <= 14:
        for (row, column), value in np.ndenumerate(cells):
            ink = "white" if abs(value) > 0.65 * reach and not is_main[row, column] else "black"
            words = wording.compact(value, 10 * max(abs(value), reach / 2))
            axes.text(column, row, words, ha="center", va="center", fontsize="x-small", color=ink)
    canvas.name_ticks(axes.yaxis, down.labels(names))
    canvas.name_ticks(axes.xaxis, across.labels(partners))
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    what = "Mean absolute interaction" if "row" in source.axes else "Interaction"
    canvas.color_bar(axes, image, wording.wrapped(f"{what}, in {scale}", 52))
    return canvas.finish(axes, ax, show, title)
