"""shap's older calls, which take an array of values and a table."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from cuexplain import plots
from cuexplain.core.device import to_host
from cuexplain.core.errors import InputError, InputTypeError, check_choice
from cuexplain.core.files import replacing
from cuexplain.data.players import find_column
from cuexplain.data.schema import Field
from cuexplain.data.table import as_table
from cuexplain.explain.explanation import Explanation
from cuexplain.plots import canvas, encodings
from cuexplain.plots.canvas import Axes
from cuexplain.plots.inputs import attributions, descending, explanation_of, one_output
from cuexplain.plots.pictures import image_tag
from cuexplain.plots.predictions import decision_order

# Keywords for parts of shap's drawings that ours do not have.
_WITHOUT_EFFECT = (
    *("rng", "show_values_in_legend", "layered_violin_max_num_bins", "ordering_keys_time_format"),
    *("auto_size_plot", "ignore_warnings", "y_demarc_color"),
)
_OF_DOTS = ("alpha", "color_bar", "color_bar_label")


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
    **style: Any,
) -> Axes:
    """A beeswarm; bars for three or more outputs; a matrix for interaction values.

    ``plot_type`` forces ``"dot"``, ``"bar"``, ``"violin"`` or ``"layered_violin"``, or for
    interaction values ``"compact_dot"``, a beeswarm of pairs. ``max_display`` is 20 by default.
    Further keywords go to the plot that is drawn.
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
        source = _pairs_as_features(one_output(source, output)[0])
    style = {k: v for k, v in style.items() if k not in _WITHOUT_EFFECT}
    axis_color = style.pop("axis_color", None)
    style |= {"output": output, "ax": ax, "show": False}
    uncoloured = {k: v for k, v in style.items() if k not in _OF_DOTS}
    count = 20 if max_display is None else max_display
    order = None if sort else list(range(source.size("feature")))
    if plot_type is None and "partner" in source.axes:
        axes = plots.interactions(source, 10 if max_display is None else max_display, **uncoloured)
    elif plot_type == "bar" or (plot_type is None and source.size("output") > 2 and output is None):
        axes = plots.bar(source, count, order, color=color, **uncoloured)
    else:
        style |= {"color": cmap if color is None else color, "plot_size": plot_size}
        if plot_type in ("violin", "layered_violin"):
            axes = plots.violin(source, max_display=count, order=order, **style)
        else:
            style.setdefault("log_scale", use_log_scale)
            axes = plots.beeswarm(source, count, order, **style)
    if isinstance(plot_size, (tuple, list)) and ax is None:
        axes.figure.set_size_inches(plot_size)
    return canvas.finish(axes, ax, show, None, axis_color)


def _pairs_as_features(source: Explanation) -> Explanation:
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
    output: Any = None,
    **style: Any,
) -> Axes:
    """One feature's contribution against its value, coloured by another feature.

    ``ind`` and ``interaction_index`` are names, positions, or ``"rank(0)"`` for the most
    important. ``interaction_index="auto"`` picks the colour and None leaves it out. With
    interaction values, ``ind`` may be a pair, which draws their cell of the matrix.
    ``display_features`` replaces ``features``. Further keywords go to ``plots.scatter``.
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
        style["color"] = whole
    elif interaction_index is not None and not is_auto:
        style["color"] = whole.take(features=[find(interaction_index)])
    return plots.scatter(drawn, **style)


def waterfall_plot(
    shap_values: Any, max_display: int | None = 10, show: bool | None = None, **style: Any
) -> Axes:
    """The same as ``plots.waterfall``."""
    return plots.waterfall(shap_values, max_display, show, **style)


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


class Picture:
    """A plot for a web page, which a notebook shows. ``figure`` is its matplotlib figure."""

    def __init__(self, figure: Any) -> None:
        self.figure = figure

    def html(self) -> str:
        """One ``<img>`` tag that holds the whole plot."""
        return image_tag(self.figure, "Plot of the features' contributions")

    _repr_html_ = html
    data = property(html)


def force_plot(
    base_value: Any,
    shap_values: Any = None,
    features: Any = None,
    feature_names: Any = None,
    out_names: Any = None,
    link: str = "identity",
    plot_cmap: Any = None,
    matplotlib: bool = False,
    show: bool | None = None,
    **style: Any,
) -> Any:
    """``plots.force``, as a ``Picture`` for notebooks and ``save_html``.

    With ``matplotlib=True`` it is drawn through pyplot, and the figure is returned.
    """
    style = {k: v for k, v in style.items() if k not in _WITHOUT_EFFECT}
    style |= {"out_names": out_names, "link": link, "plot_cmap": plot_cmap}
    arguments = (base_value, shap_values, features, feature_names)
    if matplotlib or style.get("ax") is not None:
        return plots.force(*arguments, show=show, **style).figure
    values = base_value if shap_values is None else shap_values
    is_row = np.ndim(values) == 1 or getattr(values, "axes", ("row",))[0] == "feature"
    size = style.get("figsize") or (9.5, 2.9 if is_row else 4.4)
    figure = canvas.library("figure").Figure(size, layout=canvas.layout().YieldingLayout())
    plots.force(*arguments, **style | {"ax": figure.add_subplot()})
    return Picture(figure)


def initjs() -> None:
    """Does nothing: these plots need no JavaScript."""


def getjs() -> str:
    """The scripts that a page needs for these plots: none."""
    return ""


def save_html(out_file: Any, plot: Any, full_html: bool = True) -> None:
    """Write the result of ``force_plot``, or any plot's axes, to a path or an open text file."""
    if not hasattr(plot, "figure"):
        raise InputTypeError(f"save_html takes a plot, such as force_plot's, not {plot!r}.")
    page = Picture(plot.figure).html()
    if full_html:
        page = f'<!doctype html>\n<meta charset="utf-8">\n<title>Plot</title>\n{page}\n'
    if not isinstance(out_file, (str, os.PathLike)):
        out_file.write(page)
        return
    with replacing(out_file) as temporary:
        temporary.write_text(page, "utf-8")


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
    output: Any = None,
    **style: Any,
) -> Any:
    """``plots.decision``, where as in shap ``feature_order`` runs from the bottom up.

    ``feature_display_range`` slices that order, by default to its last 20 from the end. Interaction
    values are drawn as main effects and pairs. ``return_objects`` gives the ``feature_idx`` and
    ``xlim`` that make another plot match this one. Further keywords go to ``plots.decision``.
    """
    values, base = (base_value, None) if shap_values is None else (shap_values, base_value)
    source, scale = one_output(explanation_of(values, features, feature_names, base), output)
    if "partner" in source.axes:
        source = _pairs_as_features(source)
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
    style = {"max_display": None} | {k: v for k, v in style.items() if k not in _WITHOUT_EFFECT}
    show = style.pop("show", None)
    axes = plots.decision(given, feature_order=upward[part], show=False, **style)
    ends = np.array(axes.get_xlim())
    canvas.finish(axes, style.get("ax"), show)
    if not return_objects:
        return axes
    return SimpleNamespace(
        base_value=float(given.starts.mean()),
        shap_values=given.values[:, upward],
        feature_names=[given.names[position] for position in upward],
        feature_idx=upward,
        xlim=tuple(1 / (1 + np.exp(-ends)) if style.get("link") == "logit" else ends),
    )


def multioutput_decision_plot(
    base_values: Any, shap_values: Any, row_index: int, **style: Any
) -> Any:
    """``decision_plot`` of one row, with a line for each output from their mean base value."""
    bases = np.ravel(to_host(base_values))
    source = explanation_of(
        shap_values, style.pop("features", None), style.pop("feature_names", None)
    )
    row = source[row_index]
    lines = Explanation(
        np.moveaxis(row.values, -1, 0), bases, None, row.feature_names, axes=("row", *row.axes[:-1])
    )
    style.setdefault("new_base_value", float(bases.mean()))
    return decision_plot(lines, **style)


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
    """Each feature's mean contribution in the rows of ``group_mask``, less that in the others."""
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
    """``plots.effect`` of ``partial_dependence``, with shap's arguments. Returns figure and axes.

    Dashed lines mark the model's and the feature's mean if asked. Each row of ``shap_values``
    gets a stem from the base value, as long as its contribution.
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
