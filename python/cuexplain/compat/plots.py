"""shap's older calls, which take an array of values and a table."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from cuexplain import plots
from cuexplain.core.device import to_host
from cuexplain.core.errors import InputError, check_choice
from cuexplain.data.players import find_column
from cuexplain.data.schema import Field
from cuexplain.data.table import as_table
from cuexplain.explain.explanation import Explanation
from cuexplain.plots import canvas, encodings
from cuexplain.plots.canvas import Axes
from cuexplain.plots.inputs import attributions, descending, explanation_of, one_output


def summary_plot(
    shap_values: Any,
    features: Any = None,
    feature_names: Sequence[Any] | None = None,
    max_display: int | None = None,
    plot_type: str | None = None,
    color: Any = None,
    *,
    sort: bool = True,
    class_names: Sequence[Any] | None = None,
    class_inds: Any = None,
    plot_size: Any = "auto",
    cmap: Any = None,
    use_log_scale: bool = False,
    output: Any = None,
    ax: Axes | None = None,
    show: bool | None = None,
    axis_color: Any = None,
    title: str | None = None,
    alpha: float = 1.0,
    color_bar: bool = True,
    color_bar_label: str | None = None,
    s: float = 9,
    log_scale: bool = False,
    group_remaining_features: bool = True,
    signed: bool = False,
    show_data: bool | str = "auto",
    layered_violin_max_num_bins: int = 20,
    show_values_in_legend: bool = False,
    rng: Any = None,
) -> Axes:
    """Draw a beeswarm; or bars for three or more outputs; or a matrix of interaction values.

    Parameters
    ----------
    shap_values : array, list of arrays or Explanation
        The values of many rows.
    features : table, optional
        The rows, if the values are a plain array.
    feature_names : list of str, optional
        Names to show for the columns.
    max_display : int, optional
        The most features to draw: by default 20, or 10 in a matrix.
    plot_type : str, optional
        ``"dot"``, ``"bar"``, ``"violin"`` or ``"layered_violin"``, or for interaction values
        ``"compact_dot"``, a beeswarm of pairs.
    color, cmap : colour or colour map, optional
        One colour or a colour map, under either name. Bars take only ``color``.
    sort : bool, default=True
        False keeps the features in the order of the columns.
    class_names : list of str, optional
        A name for each output.
    class_inds : list of int, optional
        The positions of the outputs to draw.
    plot_size : "auto", float or (float, float), default="auto"
        Inches for each feature, or the figure's (width, height).
    use_log_scale, log_scale : bool, default=False
        Whether a beeswarm has a symmetric log axis, under either name.
    output : class label or int, optional
        The output to draw. The default for two outputs is the second, the positive class.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default the current axes if they are empty, else a new figure.
    show : bool, optional
        Whether to call ``pyplot.show``. By default it is called unless ``ax`` is given.
    axis_color : colour, optional
        The colour of the axes and their ticks.
    title : str, optional
        A title for the plot.
    alpha, color_bar, color_bar_label, s, group_remaining_features
        As for ``plots.beeswarm``. Violins use only the first three, and other plots none.
    signed, show_data
        As for ``plots.bar``.
    layered_violin_max_num_bins, show_values_in_legend, rng
        Accepted for code written for shap. They have no effect.

    Returns
    -------
    matplotlib.axes.Axes
        The axes of the plot.

    Examples
    --------
    >>> import numpy as np, cuexplain
    >>> X = np.random.default_rng(0).normal(size=(50, 2))
    >>> ax = cuexplain.summary_plot(X * [2, -1], X, ["age", "debt"], show=False)
    """
    source = explanation_of(shap_values, features, feature_names)
    if class_names is not None and "output" in source.axes:
        if len(class_names) != source.size("output"):
            raise InputError(f"class_names needs one name for each of {source.size('output')}.")
        source = source.replaced(output_names=list(class_names))
    if class_inds is not None and not isinstance(class_inds, str) and "output" in source.axes:
        source = source.replaced(output_names=source.output_labels)[..., list(class_inds)]
    if plot_type is not None:
        check_choice(
            "plot_type", plot_type, ("dot", "compact_dot", "bar", "violin", "layered_violin")
        )
    if plot_type == "compact_dot" and "partner" in source.axes:
        source = pairs_as_features(one_output(source, output)[0])
    style: dict[str, Any] = {"title": title, "output": output, "ax": ax, "show": False}
    count = 20 if max_display is None else max_display
    order = None if sort else list(range(source.size("feature")))
    if plot_type is None and "partner" in source.axes:
        axes = plots.interactions(source, 10 if max_display is None else max_display, **style)
    elif plot_type == "bar" or (plot_type is None and source.size("output") > 2 and output is None):
        axes = plots.bar(
            source, count, order, color=color, signed=signed, show_data=show_data, **style
        )
    else:
        style |= {"color": cmap if color is None else color, "plot_size": plot_size}
        style |= {"alpha": alpha, "color_bar": color_bar}
        if color_bar_label is not None:
            style["color_bar_label"] = color_bar_label
        if plot_type in ("violin", "layered_violin"):
            axes = plots.violin(source, max_display=count, order=order, **style)
        else:
            style |= {"s": s, "group_remaining_features": group_remaining_features}
            style["log_scale"] = use_log_scale or log_scale
            axes = plots.beeswarm(source, count, order, **style)
    if isinstance(plot_size, (tuple, list)) and ax is None:
        axes.figure.set_size_inches(plot_size)
    return canvas.finish(axes, ax, show, None, axis_color)


def pairs_as_features(source: Explanation) -> Explanation:
    """Interaction values as main effects, then each pair's whole effect."""
    names, matrix = source.feature_names, source.values
    first, second = np.triu_indices(len(names), 1)
    main = np.diagonal(matrix, axis1=-2, axis2=-1)
    values = np.concatenate([main, matrix[..., first, second] + matrix[..., second, first]], -1)
    titles = [*names, *(f"{names[a]} × {names[b]}" for a, b in zip(first, second, strict=True))]
    result = Explanation(values, source.base_values, None, titles, scale=source.scale)
    if source.fields is None:
        return result
    encoded = np.concatenate([source.encoded, source.encoded[..., first] * np.nan], -1)
    return result.replaced(encoded=encoded, fields=source.fields + (Field("float"),) * len(first))


def dependence_plot(
    ind: Any,
    shap_values: Any,
    features: Any = None,
    feature_names: Sequence[Any] | None = None,
    display_features: Any = None,
    interaction_index: Any = "auto",
    *,
    color: Any = None,
    hist: bool = True,
    cmap: Any = None,
    dot_size: float = 10,
    x_jitter: float | str = "auto",
    alpha: float = 1.0,
    xmin: Any = None,
    xmax: Any = None,
    ymin: Any = None,
    ymax: Any = None,
    overlay: Any = None,
    axis_color: Any = None,
    ylabel: str | None = None,
    title: str | None = None,
    output: Any = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Draw one feature's contribution against its value, coloured by another feature.

    Parameters
    ----------
    ind : str, int or pair
        A name, a position, or ``"rank(0)"`` for the most important feature. With interaction
        values, a pair draws its cell of the matrix.
    shap_values : array or Explanation
        The values of many rows.
    features : table, optional
        The rows, if the values are a plain array.
    feature_names : list of str, optional
        Names to show for the columns.
    display_features : table, optional
        Rows to show in place of ``features``.
    interaction_index : str, int or None, default="auto"
        The feature that gives the colour, named as for ``ind``. ``"auto"`` picks one, and None
        leaves it out.
    color : colour, optional
        The colour of the dots if no feature gives it.
    hist, cmap, dot_size, x_jitter, alpha, xmin, xmax, ymin, ymax, overlay
        As for ``plots.scatter``.
    axis_color, ylabel, title, output, ax, show
        As for ``plots.scatter``.

    Returns
    -------
    matplotlib.axes.Axes
        The axes of the plot.

    Examples
    --------
    >>> import numpy as np, cuexplain
    >>> X = np.random.default_rng(0).normal(size=(50, 2))
    >>> ax = cuexplain.dependence_plot("age", X * [2, -1], X, ["age", "debt"], show=False)
    """
    shown = features if display_features is None else display_features
    source = explanation_of(shap_values, shown, feature_names)
    whole = attributions(source, output)

    def find(key: Any) -> int:
        if isinstance(key, str) and key not in whole.names and key.startswith("rank("):
            rank = find_column(whole.names, int(key[5:].rstrip(")")), "rank")
            return int(descending(whole.mean_abs)[rank])
        return find_column(whole.names, key, "feature")

    is_auto = isinstance(interaction_index, str) and interaction_index == "auto"
    if isinstance(ind, (tuple, list)):
        if len(ind) != 2 or source.axes[:3] != ("row", "feature", "partner"):
            raise InputError("A pair of features needs interaction values of many rows.")
        drawn = attributions(source[:, find(ind[0]), find(ind[1])], output)
        if is_auto:
            interaction_index, is_auto = ind[1], False
    else:
        drawn = whole.take(features=[find(ind)])
    if is_auto and len(whole.names) > 1:
        color = whole
    elif interaction_index is not None and not is_auto:
        color = whole.take(features=[find(interaction_index)])
    return plots.scatter(
        drawn,
        color,
        hist,
        cmap=cmap,
        dot_size=dot_size,
        x_jitter=x_jitter,
        alpha=alpha,
        xmin=xmin,
        xmax=xmax,
        ymin=ymin,
        ymax=ymax,
        overlay=overlay,
        axis_color=axis_color,
        ylabel=ylabel,
        title=title,
        ax=ax,
        show=show,
    )


waterfall_plot = plots.waterfall
text_plot = plots.text
image_plot = plots.image


def _waterfall_legacy(
    expected_value: Any,
    shap_values: Any = None,
    features: Any = None,
    feature_names: Any = None,
    max_display: int | None = 10,
    show: bool | None = None,
) -> Axes:
    values, base = (expected_value, None) if shap_values is None else (shap_values, expected_value)
    return plots.waterfall(explanation_of(values, features, feature_names, base), max_display, show)


_waterfall = SimpleNamespace(waterfall=plots.waterfall, waterfall_legacy=_waterfall_legacy)


def group_difference_plot(
    shap_values: Any,
    group_mask: Any,
    feature_names: Any = None,
    xlabel: str | None = None,
    xmin: float | None = None,
    xmax: float | None = None,
    max_display: int | None = None,
    sort: bool = True,
    show: bool | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each feature's mean contribution in one group of rows, less that in the others.

    Parameters
    ----------
    shap_values : array or Explanation
        The values of many rows, or the model's output for each.
    group_mask : array of bool
        For each row, whether it is in the group.
    feature_names : list of str, optional
        Names to show for the columns.
    xlabel : str, optional
        The label of the horizontal axis.
    xmin, xmax : float, optional
        Its limits.
    max_display : int or None, optional
        The most features to draw, the last summing the others. None draws all.
    sort : bool, default=True
        False keeps the features in the order of the columns.
    show : bool, optional
        Whether to call ``pyplot.show``. By default it is called unless ``ax`` is given.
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
    >>> ax = cuexplain.group_difference_plot(X * [2, -1], X[:, 0] > 0, show=False)
    """
    from cuexplain.decisions.groups import group_differences

    if np.ndim(shap_values) == 1 and not hasattr(shap_values, "base_values"):  # model outputs
        shap_values, feature_names = to_host(shap_values)[:, None], feature_names or ["Total"]
    source = explanation_of(shap_values, None, feature_names)
    groups = np.where(to_host(group_mask).astype(bool), "the group", "the others")
    result = group_differences(source, groups, reference="the others")
    order = None if sort else list(range(source.size("feature")))
    axes = plots.differences(result, max_display, order, ax=ax, show=False)
    axes.set_xlim(xmin, xmax)
    canvas.label(axes, x=xlabel)
    if show or (show is None and ax is None):
        canvas.library("pyplot").show()
    return axes


def partial_dependence_plot(
    ind: Any,
    model: Any,
    data: Any,
    xmin: Any = "percentile(0)",
    xmax: Any = "percentile(100)",
    npoints: int | None = None,
    feature_names: Any = None,
    hist: bool = True,
    model_expected_value: bool | float = False,
    feature_expected_value: bool = False,
    shap_values: Any = None,
    ylabel: str | None = None,
    ice: bool = True,
    ace_opacity: float = 1,
    pd_opacity: float = 1,
    pd_linewidth: float = 2,
    ace_linewidth: float | str = "auto",
    ax: Axes | None = None,
    show: bool | None = None,
) -> tuple[Any, Axes]:
    """Compute and draw a partial dependence, from shap's arguments.

    Parameters
    ----------
    ind : str, int or tuple
        The feature, or a pair of them, by name or position.
    model : object
        A fitted estimator or booster, a torch module, or a function of rows.
    data : table or Explanation
        The rows to average over. An explanation also gives ``shap_values``.
    xmin, xmax : float or str, default="percentile(0)" and "percentile(100)"
        The ends of the grid.
    npoints : int, optional
        The points in the grid of a numeric feature: by default 100, or 20 for each of a pair.
    feature_names : list of str, optional
        Names to show for the columns.
    hist : bool, default=True
        Whether to draw the feature's histogram along the bottom.
    model_expected_value : bool or float, default=False
        Whether to draw a dashed line at the model's mean output, or the number to draw it at.
    feature_expected_value : bool, default=False
        Whether to draw a dashed line at the feature's mean.
    shap_values : Explanation, optional
        Rows that each get a stem from the base value, as long as the feature's contribution.
    ylabel : str, optional
        The label of the vertical axis.
    ice : bool, default=True
        Whether to draw the curves of single rows.
    ace_opacity, pd_opacity : float, default=1
        The opacity of the rows' curves, and of their mean.
    pd_linewidth : float, default=2
        The width of the mean curve.
    ace_linewidth : float or "auto", default="auto"
        The width of the rows' curves.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default the current axes if they are empty, else a new figure.
    show : bool, optional
        Whether to call ``pyplot.show``. By default it is called unless ``ax`` is given.

    Returns
    -------
    tuple
        The matplotlib figure and axes.

    Examples
    --------
    >>> import numpy as np, cuexplain
    >>> X = np.random.default_rng(0).normal(size=(50, 2))
    >>> figure, ax = cuexplain.partial_dependence_plot(0, lambda X: X[:, 0] ** 2, X, show=False)
    """
    from cuexplain.effects.dependence import partial_dependence
    from cuexplain.models.predictor import Predictor

    if isinstance(data, Explanation):
        data, feature_names, shap_values = data.data, data.feature_names, data
    table = as_table(data, "data")
    given = attributions(
        explanation_of(np.zeros((table.n_rows, table.n_columns)), table, feature_names)
    )
    keys = ind if isinstance(ind, tuple) else (ind,)
    positions = [find_column(given.names, key, "feature") for key in keys]
    columns = [given.feature(position) for position in positions]
    grid = {}
    for place, (position, column) in enumerate(zip(positions, columns, strict=True)):
        assert column is not None
        if column.field.kind == "float" or (
            column.field.kind == "integer" and column.field.levels is None
        ):
            known = column.numbers[np.isfinite(column.numbers)]
            ends = (e[place] if isinstance(e, tuple) else e for e in (xmin, xmax))
            low, high = (
                encodings.bound(end, known, default)
                for end, default in zip(ends, (known.min(), known.max()), strict=True)
            )
            grid[position] = np.linspace(low, high, npoints or (100 if len(keys) == 1 else 20))
    wanted = [position if table.names is None else table.names[position] for position in positions]
    grids = {key: grid[p] for key, p in zip(wanted, positions, strict=True) if p in grid}
    kind = "both" if ice and len(keys) == 1 else "average"
    result = partial_dependence(model, data, wanted, grid=grids, kind=kind, silent=True)
    result = dataclasses.replace(result, features=tuple(given.names[p] for p in positions))
    axes = plots.effect(result, title="", ax=ax, show=False)
    canvas.label(axes, y=ylabel)
    if len(keys) == 1:
        for line in axes.lines[:-1]:
            line.set(
                alpha=0.35 * ace_opacity,
                linewidth=0.6 if ace_linewidth == "auto" else ace_linewidth,
            )
        axes.lines[-1].set(alpha=pd_opacity, linewidth=pd_linewidth)
        dashed = {"color": canvas.GREY, "linestyle": "--", "linewidth": 1}
        if model_expected_value is True:
            model_expected_value = float(Predictor(model)(data)[:, -1].mean())
        if model_expected_value is not False:
            axes.axhline(model_expected_value, **dashed)
        if grid:
            assert columns[0] is not None
            numbers = columns[0].numbers
            if hist:
                counts, edges = np.histogram(numbers[np.isfinite(numbers)], 50, (low, high))
                encodings.draw_floor(axes, edges, counts)
            if feature_expected_value:
                axes.axvline(np.nanmean(numbers), **dashed)
            if shap_values is not None:
                rows = attributions(shap_values)
                at = find_column(rows.names, keys[0], "feature")
                own, tips = rows.feature(at), rows.starts + rows.column(at)
                assert own is not None
                axes.vlines(own.numbers, rows.starts, tips, canvas.sign_colors(rows.column(at)))
                axes.plot(own.numbers, tips, "o", color="black", markersize=4, zorder=4)
    return axes.figure, canvas.finish(axes, ax, show)
