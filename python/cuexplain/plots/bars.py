"""Bar charts of importance."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from cuexplain.core.device import to_host
from cuexplain.core.errors import InputError, InputTypeError
from cuexplain.explain.explanation import Explanation
from cuexplain.plots import canvas, colors, wording
from cuexplain.plots.canvas import Axes
from cuexplain.plots.clusters import cluster_order, draw_brackets, linkage_of
from cuexplain.plots.inputs import Attributions, Ranking, attributions, explanation_of


def bar(
    shap_values: Any,
    max_display: int | None = 10,
    order: Any = None,
    *,
    signed: bool = False,
    sample_weight: Any = None,
    clustering: Any = None,
    clustering_cutoff: float = 0.5,
    show_data: bool | str = "auto",
    color: Any = None,
    title: str | None = None,
    output: Any = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Draw each feature's mean absolute contribution, or the signed contributions of one row.

    Parameters
    ----------
    shap_values : Explanation or dict
        An explanation, or a dict of them by cohort. Three or more outputs are stacked.
    max_display : int or None, default=10
        The most bars to draw, the last one summing the other features. None draws all.
    order : list or Explanation, optional
        Features from the top down, or a score for each such as ``e.abs.max(0)``. By default, the
        largest mean absolute value first.
    signed : bool, default=False
        Draw the mean instead of the mean absolute value.
    sample_weight : array or dict, optional
        A weight for each row in the means, such as its exposure. For cohorts, a dict of them.
    clustering : array, optional
        A SciPy linkage matrix of the features, such as from ``utils.hclust``.
    clustering_cutoff : float, default=0.5
        Features that are closer than this are drawn together, with brackets beside them.
    show_data : bool or "auto", default="auto"
        Whether one row's labels give its feature values.
    color : list or colour map, optional
        The colours of the cohorts or outputs.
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
    >>> ax = cuexplain.plots.bar(e, show=False)
    """
    series, stacked = _series(shap_values, output, sample_weight)
    first = next(iter(series.values()))
    is_row = not first.has_rows
    sizes = np.array([part.mean_abs for part in series.values()])
    linkage = None
    if clustering is not None and clustering is not False:
        linkage = linkage_of(clustering, len(first.names))
        order = cluster_order(linkage, sizes.sum(axis=0), clustering_cutoff)
    ranking = Ranking.of(first.names, sizes.sum(axis=0), max_display, first.resolved(order))
    if is_row or signed:
        sizes = np.array([np.average(p.values, 0, p.weights) for p in series.values()], float)
    lengths = ranking.fold(sizes)
    stacked = stacked and bool((lengths >= 0).all())
    count, lanes = lengths.shape[1], 1 if stacked else len(series)
    axes = canvas.start(ax, canvas.height_of(count, max(0.36, 0.17 * lanes)))
    rows, span = np.arange(count), float(abs(lengths).max())
    has_sign = signed or (is_row and (first.encoded is not None or bool((lengths < 0).any())))
    paints = _series_colors(color, len(series))
    for place, row in enumerate(lengths):
        paint: Any = canvas.sign_colors(row) if has_sign else [canvas.BLUE] * count
        if len(ranking.rest) and not has_sign:
            paint[-1] = canvas.PALE
        paint = (
            paints[place] if len(series) > 1 else paint if color is None else colors.named(color)
        )
        y = rows + (0 if stacked else (place - (lanes - 1) / 2) * 0.76 / lanes)
        left = lengths[:place].sum(axis=0) if stacked else 0
        axes.barh(y, row, 0.72 / lanes, left, color=paint)
        if not stacked:
            spread = np.zeros(count)
            if is_row and len(series) == 1 and first.errors is not None:
                spread[: len(ranking.shown)] = first.errors[0, ranking.shown]
            canvas.write_lengths(axes, y, row, spread, span, has_sign)
    if stacked:
        canvas.write_lengths(axes, rows, lengths.sum(axis=0), np.zeros(count), span, False)
    with_values = is_row and show_data and not isinstance(shap_values, Mapping)
    canvas.name_rows(
        axes, first.row_labels(ranking) if with_values else ranking.labels(first.names)
    )
    if len(series) > 1:
        canvas.legend(axes, [(n, paints[p], "s") for p, n in enumerate(series)])
    if linkage is not None:
        draw_brackets(axes, linkage, ranking.shown, clustering_cutoff)
    prefix = "C" if is_row else "Mean c" if signed else "Mean absolute c"
    canvas.label(axes, x=f"{prefix}ontribution to {first.scale}")
    return canvas.finish(axes, ax, show, title)


def _series_colors(color: Any, count: int) -> list[Any]:
    """From a colour map, a function of the position or a list, or else our palette."""
    if callable(color):
        is_ramp = getattr(color, "N", 0) > 20
        return [color(place / max(1, count - 1) if is_ramp else place) for place in range(count)]
    is_list = isinstance(color, list) and len(color) == count
    return color if is_list else [canvas.series_color(place) for place in range(count)]


def _series(source: Any, output: Any, weights: Any) -> tuple[dict[Any, Attributions], bool]:
    """What to draw side by side, and whether those are the outputs of one model."""
    if isinstance(source, Mapping):
        if weights is not None and not (
            isinstance(weights, Mapping) and set(weights) == set(source)
        ):
            raise InputError("For cohorts, sample_weight must be a dict with the same keys.")
        cohorts = {
            name: attributions(part, output, weights and weights[name])
            for name, part in source.items()
        }
        kinds = {(tuple(sorted(p.names)), p.scale, p.has_rows) for p in cohorts.values()}
        if len(kinds) != 1:
            raise InputError("Give one or more cohorts, all with the same features and scale.")
        names = next(iter(cohorts.values())).names
        for name, part in cohorts.items():
            if part.names != names:
                cohorts[name] = part.take(features=[part.names.index(n) for n in names])
        return cohorts, False
    whole: Explanation = explanation_of(source)
    if whole.size("output") <= 2 or output is not None:
        return {None: attributions(whole, output, weights)}, False
    parts = (whole[..., p].replaced(output_names=None) for p in range(whole.size("output")))
    each = (attributions(part, None, weights) for part in parts)
    return dict(zip(whole.output_labels, each, strict=True)), True


def importance(
    result: Any,
    max_display: int | None = 15,
    *,
    title: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Draw bars for permutation, drop-column or impurity importance, or for coefficients.

    Parameters
    ----------
    result : Importance
        The importances. If they have repeats, whiskers show one standard deviation.
    max_display : int or None, default=15
        The most features to draw, by absolute size. None draws all.
    title : str, optional
        A title for the plot.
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
    >>> result = cuexplain.permutation_importance(lambda X: X[:, 0], X, X[:, 0], scoring="r2")
    >>> ax = cuexplain.plots.importance(result, show=False)
    """
    if not hasattr(result, "importances_mean"):
        raise InputTypeError(
            "plots.importance takes the result of permutation_importance or the like. "
            "For an Explanation use plots.bar."
        )
    names, means = list(result.feature_names), to_host(result.importances_mean)
    ranking = Ranking.of(names, abs(means), max_display, rest=False)
    shown = ranking.shown[np.argsort(-means[ranking.shown], kind="stable")]
    lengths, rows = means[shown], np.arange(len(shown))
    spread = 0 * means if result.importances_std is None else to_host(result.importances_std)
    axes = canvas.start(ax, canvas.height_of(len(shown)) + 0.3)
    has_sign = bool((lengths < 0).any())
    axes.barh(rows, lengths, 0.72, color=canvas.sign_colors(lengths) if has_sign else canvas.BLUE)
    canvas.write_lengths(axes, rows, lengths, spread[shown], np.nanmax(abs(lengths)), has_sign)
    canvas.name_rows(axes, wording.short_names([names[position] for position in shown]))
    canvas.label(axes, x=wording.printable(result.scale))
    cut = f", top {len(shown)} of {len(names):,}" if len(shown) < len(names) else ""
    return canvas.finish(axes, ax, show, title or wording.sentence(result.method) + cut)
