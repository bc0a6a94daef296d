"""One feature's contribution against its value."""

from __future__ import annotations

from typing import Any

import numpy as np

from cuexplain.core.device import to_host
from cuexplain.core.errors import InputError
from cuexplain.data.columns import as_levels
from cuexplain.data.schema import Field, Schema
from cuexplain.data.table import as_table
from cuexplain.explain.explanation import Explanation
from cuexplain.plots import canvas, colors, encodings, wording
from cuexplain.plots.canvas import Axes
from cuexplain.plots.inputs import Attributions, Feature, attributions, explanation_of
from cuexplain.plots.thinning import sample_rows, thinned

_DOTS = 6000
_MOST_PANELS = 24
_MOST_CANDIDATES = 100


def scatter(
    shap_values: Any,
    color: Any = None,
    hist: bool = True,
    *,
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
    """Draw a feature's contribution against its value.

    Categories keep their order if they have one, and else are sorted by their mean contribution,
    which a dash marks. Missing values have a strip of their own. Several features give an array
    of axes, one each.

    Parameters
    ----------
    shap_values : Explanation
        One feature with its data, such as ``e[:, "income"]``, or several.
    color : Explanation, array or colour, optional
        Another feature, a value for each row, or one colour. Given a whole explanation, the feature
        that best accounts for the vertical spread is used.
    hist : bool, default=True
        Whether to show along the bottom how the feature's values are spread.
    cmap : colour map or str, optional
        A matplotlib colour map, or its name.
    dot_size : float, default=10
        The area of a dot, in square points.
    x_jitter : float or "auto", default="auto"
        From 0 to 1, how far dots with equal values are moved apart.
    alpha : float, default=1.0
        The opacity, from 0 to 1.
    xmin, xmax, ymin, ymax : float, str or Explanation, optional
        Limits, as numbers, ``"percentile(99)"`` or ``e[:, "income"].percentile(99)``.
    overlay : dict, optional
        Curves to draw on top, as a dict of names to an ``(x, y)`` pair for each feature.
    axis_color : colour, optional
        The colour of the axes and their ticks.
    ylabel : str, optional
        The label of the vertical axis, in place of the scale.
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
        The axes of the plot, or an array of them for several features.

    Examples
    --------
    >>> import numpy as np, cuexplain
    >>> X = np.random.default_rng(0).normal(size=(50, 2))
    >>> e = cuexplain.Explanation(X * [2, -1], 0.5, X, ["age", "debt"])
    >>> ax = cuexplain.plots.scatter(e[:, "age"], color=e[:, "debt"], show=False)
    """
    given = attributions(shap_values, output)
    if given.encoded is None:
        raise InputError("This plot needs the features' values. Pass an Explanation with data.")
    panels = _panels(ax, len(given.names))
    for position, axes in enumerate(panels):
        feature, y = given.feature(position), given.column(position)
        assert feature is not None
        placed = encodings.place(feature, y, (xmin, xmax), hist)
        inside = np.flatnonzero(~np.isnan(placed.x))
        rows = inside[thinned(_DOTS, placed.x[inside], y[inside])]
        shake = np.random.default_rng(0).uniform(-1, 1, len(rows)) * placed.slack[rows]
        x = placed.x[rows] + shake * (1 if x_jitter == "auto" else float(x_jitter))
        dots = {"s": dot_size, "alpha": alpha, "linewidth": 0, "rasterized": len(rows) > 300}
        paint = _paint(color, feature, y, rows)
        if isinstance(paint, Feature):
            _draw_by_feature(axes, x, y[rows], encodings.ordered(paint), cmap, dots)
        else:
            axes.scatter(x, y[rows], color=paint, **dots)
        axes.axhline(0, color=canvas.GREY, linewidth=0.8, zorder=0.9)
        low, high = axes.get_ylim()
        placed.mark(axes)
        axes.set_ylim(
            *(encodings.bound(b, y, end, "values") for b, end in ((ymin, low), (ymax, high)))
        )
        for place, (name, curves) in enumerate((overlay or {}).items()):
            axes.plot(*curves[position], color=canvas.series_color(place + 1), label=name)
        if overlay:
            wording.literal(*axes.legend(frameon=False, fontsize="small").get_texts())
        canvas.label(axes, y=ylabel or wording.wrapped(given.axis_label, 42))
    canvas.finish(panels[0], ax, show, title, axis_color)
    return panels[0] if len(panels) == 1 else np.array(panels)


def _panels(ax: Any, count: int) -> list[Axes]:
    if count > _MOST_PANELS or (ax is not None and np.size(ax) != count):
        raise InputError(
            f"There are {count} features to draw. Choose one, as in e[:, 'income'], "
            f"or up to {_MOST_PANELS} with one of ax for each."
        )
    if ax is None and count > 1:
        across = 2 if count in (2, 4) else 3
        down = -(-count // across)
        figure = canvas.new_figure(5 * across, 3.6 * down)
        ax = [figure.add_subplot(down, across, place + 1) for place in range(count)]
    return [canvas.start(axes) for axes in np.ravel(ax)]


def _paint(color: Any, feature: Feature, y: np.ndarray, rows: np.ndarray) -> Any:
    """One colour, or the feature that colours the dots, cut down to ``rows``."""
    color = colors.named(color)
    if isinstance(color, np.ndarray) and color.shape in ((3,), (4,)) and len(color) != len(y):
        color = tuple(color)
    if color is None or isinstance(color, (str, tuple)):
        if color is not None and not canvas.library("colors").is_color_like(color):
            raise InputError(f"{color!r} is not a colour. For a feature pass e[:, {color!r}].")
        return color or canvas.BLUE
    if isinstance(color, Attributions) or hasattr(color, "base_values"):
        source = color if isinstance(color, Attributions) else _any_output(explanation_of(color))
    else:
        is_series = hasattr(color, "to_frame")
        table = as_table(color.to_frame() if is_series else to_host(color).reshape(-1, 1)).on_host()
        schema = Schema.of(table)
        encoded, names = schema.encode(table), list(table.names or [""])
        source = Attributions(encoded, names, "", encoded=encoded, fields=schema.fields)
    if source.n_rows != len(y) or source.encoded is None:
        raise InputError(f"color needs a feature value for each of the {len(y):,} rows.")
    position = 0 if len(source.names) == 1 else strongest_partner(feature, y, source)
    return canvas.BLUE if position is None else source.feature(position, rows)


def _any_output(source: Explanation) -> Attributions:
    return attributions(source[..., -1] if "output" in source.axes else source)


def strongest_partner(feature: Feature, y: np.ndarray, source: Attributions) -> int | None:
    """The feature that best predicts ``y`` among rows with about the same value of ``feature``."""
    candidates = np.argsort(-source.mean_abs)[:_MOST_CANDIDATES]
    gains = partner_gains(feature, y, source, candidates)
    return int(candidates[gains.argmax()]) if gains.max() > 1e-9 * float(y.var()) else None


def partner_gains(
    feature: Feature, y: np.ndarray, source: Attributions, candidates: np.ndarray
) -> np.ndarray:
    """How much variance of ``y`` each candidate accounts for, beyond what ``feature`` does."""
    rows = sample_rows(len(y), 5000)
    few = source.take(rows)
    groups = coarse_groups(Feature(feature.name, feature.numbers[rows], feature.field), 20)
    residual, gains = centered(y[rows], groups), np.full(len(candidates), -np.inf)
    for nth, other in enumerate(map(few.feature, candidates)):
        if other is not None and other.name != feature.name:
            cells = groups * 8 + coarse_groups(other, 4)
            # Variance per degree of freedom, so that merely having more cells earns nothing.
            gain = residual_variance(residual, groups) - residual_variance(
                centered(residual, cells), cells
            )
            gains[nth] = -np.inf if np.isnan(gain) else gain
    return gains


def coarse_groups(feature: Feature, count: int) -> np.ndarray:
    """A group from 0 to at most ``count`` for each row."""
    if (feature := encodings.ordered(feature)).field.is_categorical:
        return encodings.level_groups(feature, count)[0]
    known = np.isfinite(feature.numbers)
    if not known.any():
        return np.zeros(len(known), np.intp)
    edges = np.quantile(feature.numbers[known], np.arange(1, count) / count)
    return np.where(known, np.searchsorted(edges, feature.numbers), count)


def centered(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return values - (np.bincount(groups, values) / np.maximum(np.bincount(groups), 1))[groups]


def residual_variance(residual: np.ndarray, groups: np.ndarray) -> float:
    freedom = len(residual) - np.count_nonzero(np.bincount(groups))
    return float(residual @ residual / freedom) if freedom else float("inf")


def _draw_by_feature(
    ax: Axes, x: np.ndarray, y: np.ndarray, paint: Feature, cmap: Any, dots: dict[str, Any]
) -> None:
    absent = np.isnan(paint.numbers)
    keys = [(wording.MISSING, canvas.GREY, "x")] * bool(absent.any())
    if keys:
        ax.scatter(x[absent], y[absent], color=canvas.GREY, marker="x", **dots | {"linewidth": 0.6})
    x, y, paint = x[~absent], y[~absent], Feature(paint.name, paint.numbers[~absent], paint.field)
    distinct, codes = np.unique(paint.numbers, return_inverse=True)
    if len(distinct) <= 2:  # a colour bar would suggest values in between
        pair = as_levels([paint.field.value(number) for number in distinct])
        paint = Feature(paint.name, codes.astype(float), Field("category", pair))
    if paint.field.is_categorical:
        groups, names = encodings.level_groups(paint, 6)
        paints = np.array(canvas.PALETTE)
        if paint.field.is_ordered:
            paints = canvas.low_to_high(cmap)(np.linspace(0, 1, len(names)))
        ax.scatter(x, y, color=paints[groups], **dots)
        levels = [(name, paints[group], "o") for group, name in enumerate(names)]
        canvas.legend(ax, levels + keys, paint.name)
        return
    numbers, unit = encodings.quantities(paint)
    low, high = encodings.color_range(numbers)
    shade = {"cmap": canvas.low_to_high(cmap), "vmin": low, "vmax": high}
    drawn = ax.scatter(x, y, c=np.clip(numbers, low, high), **shade, **dots)
    bar = canvas.color_bar(ax, drawn, wording.short(paint.name, 36) + unit)
    if paint.field.kind == "integer":
        bar.locator = canvas.library("ticker").MaxNLocator(6, integer=True)
    if encodings.is_date(paint.field.time_dtype):
        encodings.date_ticks(bar.ax.yaxis, low, high)
    if keys:
        canvas.legend(ax, keys, above=True)
