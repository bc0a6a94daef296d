"""shap's decision plots."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import numpy as np

from cuexplain import plots
from cuexplain.compat.plots import pairs_as_features
from cuexplain.core.device import to_host
from cuexplain.data.players import find_column
from cuexplain.explain.explanation import Explanation
from cuexplain.plots import canvas
from cuexplain.plots.canvas import Axes
from cuexplain.plots.inputs import attributions, explanation_of, one_output
from cuexplain.plots.predictions import decision_order


def decision_plot(
    base_value: Any,
    shap_values: Any = None,
    features: Any = None,
    feature_names: Any = None,
    feature_order: Any = "importance",
    feature_display_range: slice | range | None = None,
    *,
    new_base_value: float | None = None,
    return_objects: bool = False,
    color_bar: bool = True,
    y_demarc_color: Any = None,
    auto_size_plot: bool = True,
    ignore_warnings: bool = False,
    max_display: int | None = None,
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
) -> Any:
    """Draw ``plots.decision`` from shap's arguments.

    Interaction values are drawn as main effects and pairs.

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
        As for ``plots.decision``, but a list runs from the bottom up, as in shap.
    feature_display_range : slice or range, optional
        The part of that order to draw. By default its last 20, from the end.
    new_base_value : float, optional
        Start the lines here, and spread the difference evenly over the features.
    return_objects : bool, default=False
        Whether to return what makes another plot match this one.
    color_bar, y_demarc_color, auto_size_plot, ignore_warnings
        Accepted for code written for shap. They have no effect.
    max_display, highlight, link, alpha, plot_color, legend_labels, legend_location
        As for ``plots.decision``.
    xlim, axis_color, title, output, ax, show
        As for ``plots.decision``.

    Returns
    -------
    matplotlib.axes.Axes or object
        With ``return_objects``, an object with ``base_value``, ``shap_values``, ``feature_names``,
        ``feature_idx`` and ``xlim``.

    Examples
    --------
    >>> import numpy as np, cuexplain
    >>> X = np.random.default_rng(0).normal(size=(50, 2))
    >>> ax = cuexplain.decision_plot(0.5, X * [2, -1], X, ["age", "debt"], show=False)
    """
    values, base = (base_value, None) if shap_values is None else (shap_values, base_value)
    source, scale = one_output(explanation_of(values, features, feature_names, base), output)
    if "partner" in source.axes:
        source = pairs_as_features(source)
    source = source.replaced(scale=scale, output_names=None)
    if new_base_value is not None:
        spare = (np.asarray(source.base_values) - new_base_value) / source.size("feature")
        source = source.replaced(
            values=source.values + spare[..., None], base_values=new_base_value
        )
    given = attributions(source)
    upward = decision_order(given, feature_order)
    is_ranked = isinstance(feature_order, str) and feature_order == "importance"
    upward = np.array([find_column(given.names, key, "feature") for key in upward])
    upward = upward[::-1] if is_ranked else upward
    part = slice(-1, -21, -1) if feature_display_range is None else feature_display_range
    if isinstance(part, range):
        part = slice(part.start, None if part.stop < 0 <= part.start else part.stop, part.step)
    axes = plots.decision(
        given,
        feature_order=upward[part],
        max_display=max_display,
        highlight=highlight,
        link=link,
        alpha=alpha,
        plot_color=plot_color,
        legend_labels=legend_labels,
        legend_location=legend_location,
        xlim=xlim,
        axis_color=axis_color,
        title=title,
        ax=ax,
        show=False,
    )
    ends = np.array(axes.get_xlim())
    canvas.finish(axes, ax, show)
    if not return_objects:
        return axes
    return SimpleNamespace(
        base_value=float(given.starts.mean()),
        shap_values=given.values[:, upward],
        feature_names=[given.names[position] for position in upward],
        feature_idx=upward,
        xlim=tuple(1 / (1 + np.exp(-ends)) if link == "logit" else ends),
    )


def multioutput_decision_plot(
    base_values: Any, shap_values: Any, row_index: int, **kwargs: Any
) -> Any:
    """Draw a ``decision_plot`` of one row, with a line for each output.

    Parameters
    ----------
    base_values : array of shape (outputs,)
        The base values. The lines start from their mean.
    shap_values : array or list of arrays
        The values, as (rows, features, outputs) or as one array for each output.
    row_index : int
        The position of the row.
    **kwargs : object
        Passed to ``decision_plot``.

    Returns
    -------
    matplotlib.axes.Axes or object
        What ``decision_plot`` returns.

    Examples
    --------
    >>> import numpy as np, cuexplain
    >>> values = np.random.default_rng(0).normal(size=(50, 2, 3))
    >>> ax = cuexplain.multioutput_decision_plot([0.2, 0.3, 0.5], values, 0, show=False)
    """
    bases = np.ravel(to_host(base_values))
    source = explanation_of(
        shap_values, kwargs.pop("features", None), kwargs.pop("feature_names", None)
    )
    row = source[row_index]
    lines = Explanation(
        np.moveaxis(row.values, -1, 0), bases, None, row.feature_names, axes=("row", *row.axes[:-1])
    )
    kwargs.setdefault("new_base_value", float(bases.mean()))
    return decision_plot(lines, **kwargs)
