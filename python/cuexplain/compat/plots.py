"""shap's older calls, which take an array of values and a table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cuexplain.core.errors import InputError, check_choice
from cuexplain.data.players import find_column
from cuexplain.plots import canvas
from cuexplain.plots.bars import bar
from cuexplain.plots.canvas import Axes
from cuexplain.plots.dependence import scatter
from cuexplain.plots.grids import interactions
from cuexplain.plots.inputs import attributions, descending, explanation_of
from cuexplain.plots.spread import beeswarm, violin


def summary_plot(
    shap_values: Any,
    features: Any = None,
    feature_names: Sequence[Any] | None = None,
    max_display: int | None = None,
    plot_type: str | None = None,
    *,
    sort: bool = True,
    class_names: Sequence[Any] | None = None,
    plot_size: Any = "auto",
    output: Any = None,
    ax: Axes | None = None,
    show: bool | None = None,
    **style: Any,
) -> Axes:
    """A beeswarm; bars for three or more outputs; a matrix for interaction values.

    ``plot_type`` forces ``"dot"``, ``"bar"`` or ``"violin"``. ``max_display`` is 20 by default.
    Further keywords go to the plot that is drawn.
    """
    source = explanation_of(shap_values, features, feature_names)
    if class_names is not None and "output" in source.axes:
        if len(class_names) != source.size("output"):
            raise InputError(f"class_names needs one name for each of {source.size('output')}.")
        source = source.replaced(output_names=list(class_names))
    if plot_type is not None:
        check_choice("plot_type", plot_type, ("dot", "bar", "violin"))
    style |= {"output": output, "ax": ax, "show": False}
    count = 20 if max_display is None else max_display
    order = None if sort else list(range(source.size("feature")))
    if plot_type is None and "partner" in source.axes:
        axes = interactions(source, 10 if max_display is None else max_display, **style)
    elif plot_type == "bar" or (plot_type is None and source.size("output") > 2 and output is None):
        axes = bar(source, count, order, **style)
    elif plot_type == "violin":
        axes = violin(source, max_display=count, order=order, plot_size=plot_size, **style)
    else:
        style.setdefault("color", style.pop("cmap", None))
        axes = beeswarm(source, count, order, plot_size=plot_size, **style)
    if isinstance(plot_size, (tuple, list)) and ax is None:
        axes.figure.set_size_inches(plot_size)
    return canvas.finish(axes, ax, show)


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
    ``display_features`` replaces ``features``. Further keywords go to :func:`scatter`.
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
    return scatter(drawn, **style)
