"""Partial dependence, individual curves and accumulated local effects."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from cuexplain.core.device import to_host
from cuexplain.core.errors import InputError, InputTypeError, listing
from cuexplain.data.columns import as_levels, positions_in
from cuexplain.models.output import of_class
from cuexplain.plots import canvas, encodings, wording
from cuexplain.plots.canvas import Axes
from cuexplain.plots.inputs import output_position, scale_label
from cuexplain.plots.thinning import sample_rows

_MOST_CURVES = 150
_MOST_LEVELS = 40


def effect(
    result: Any,
    *,
    individual: bool = True,
    title: str | None = None,
    output: Any = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Draw the result of ``partial_dependence`` or ``accumulated_local_effects``.

    One feature gives a curve for each output, or dots for categories; two give a coloured map.
    Ticks along a numeric axis mark the data's deciles, and a category's label gives its share of
    the rows.

    Parameters
    ----------
    result : Effect, or a dict or list of them
        Several results for one feature, as in ``{"champion": a, "challenger": b}``, share the axes
        and get a legend.
    individual : bool, default=True
        Whether to draw individual curves behind the mean, if the result has them and one output is
        drawn. Of many, 150 and the two most extreme are drawn.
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
    >>> result = cuexplain.partial_dependence(lambda X: X[:, 0] ** 2, X, 0, kind="both")
    >>> ax = cuexplain.plots.effect(result, show=False)
    """
    if isinstance(result, (Mapping, list, tuple)):
        named = (
            result
            if isinstance(result, Mapping)
            else {f"Model {p}": r for p, r in enumerate(result, 1)}
        )
        return _compared(named, title, output, ax, show)
    average, curves, labels, scale = _chosen(
        result, output, len(getattr(result, "features", ())) == 2
    )
    count, curves = len(result.features), curves if individual else None
    grids = result.grid if count == 2 else (result.grid,)
    axes = canvas.start(
        ax,
        max(4.4, 0.2 * min(len(grids[-1]), _MOST_LEVELS) * (count == 2 and result.categorical[1])),
    )
    places = [
        _mark(axis, *details)
        for axis, *details in zip(
            (axes.xaxis, axes.yaxis)[:count],
            result.features,
            grids,
            result.categorical,
            result.distribution,
            _are_ordered(result),
            strict=True,
        )
    ]
    if count == 2:
        (x, columns), (y, rows) = places
        _draw_map(axes, x, y, average[np.ix_(columns, rows)].T, scale, result.centered)
    else:
        x, kept = places[0]
        if curves is not None and labels is None:
            _draw_individuals(axes, x, to_host(curves)[:, kept], result.categorical[0])
        style = _line_style(result, x)
        for place, line in enumerate(average.reshape(len(average), -1)[kept].T):
            axes.plot(x, line, style, color=canvas.series_color(place), linewidth=2.2, zorder=3)
        if labels is not None:
            canvas.legend(axes, [(n, canvas.series_color(p), "s") for p, n in enumerate(labels)])
        axes.grid(axis="y", color=canvas.FAINT, linewidth=0.5)
        canvas.label(axes, y=wording.wrapped(scale, 40))
    return canvas.finish(
        axes, ax, show, wording.sentence(result.method) if title is None else title
    )


def _chosen(result: Any, output: Any, needs_one: bool) -> tuple[Any, Any, list[Any] | None, str]:
    """The mean and individual curves to draw, their outputs if several, and words for the scale."""
    if not hasattr(result, "average") or not hasattr(result, "grid"):
        raise InputTypeError(
            "plots.effect takes the result of partial_dependence or accumulated_local_effects."
        )
    count, average = len(result.features), to_host(result.average)
    curves = result.individual if count == 1 else None
    labels, chosen = None, None
    if average.ndim > count:
        labels = list(result.output_names or range(average.shape[-1]))
        if output is not None or needs_one or len(labels) == 1:
            position = output_position(labels, output)
            average, chosen, labels = average[..., position], labels[position], None
            curves = None if curves is None else curves[..., position]
    elif output is not None and not result.scale.endswith(of_class("", output)):
        raise InputError(f"This result has one output, so output={output!r} is not in it.")
    scale = wording.sentence(scale_label(result.scale, chosen, result.output_names is not None))
    return average, curves, labels, scale + ", centered" * bool(result.centered)


def _are_ordered(result: Any) -> tuple[bool, ...]:
    return getattr(result, "ordered", ()) or (False,) * len(result.features)


def _line_style(result: Any, x: np.ndarray) -> str:
    is_line = not result.categorical[0] or _are_ordered(result)[0]
    return "o" if not is_line else "o-" if len(x) <= 12 else "-"


def _compared(
    results: Mapping[Any, Any], title: str | None, output: Any, ax: Axes | None, show: bool | None
) -> Axes:
    chosen = [_chosen(result, output, True) for result in results.values()]
    if len({(r.features, r.categorical) for r in results.values()}) != 1 or chosen[0][0].ndim != 1:
        raise InputError("Results that share a plot must all be of the same single feature.")
    scales = list(dict.fromkeys(scale for *_, scale in chosen))
    # A function's output has no stated unit, so it may be on the other's scale.
    stated = [scale for scale in scales if not scale.startswith("Model output")] or scales
    if len(stated) > 1:
        raise InputError(f"These results are on different scales: {listing(stated)}.")
    first, axes = next(iter(results.values())), canvas.start(ax)
    grids = [to_host(result.grid) for result in results.values()]
    if first.categorical[0]:
        shares: dict[Any, float] = {}
        for result in results.values():
            shares = dict(zip(result.grid, result.distribution[0], strict=True)) | shares
        whole = as_levels(list(dict.fromkeys(np.concatenate(grids))))
        spread = np.array([shares[level] for level in whole])
    else:
        whole, spread = np.unique(np.concatenate(grids)), first.distribution[0]
    x, kept = _mark(
        axes.xaxis, first.features[0], whole, first.categorical[0], spread, _are_ordered(first)[0]
    )
    for place, (grid, (average, *_)) in enumerate(zip(grids, chosen, strict=True)):
        at = positions_in(whole[kept], grid)
        style = _line_style(first, grid)
        shift = (place - (len(grids) - 1) / 2) * 0.3 / len(grids) * (style == "o")
        line = {"color": canvas.series_color(place), "linewidth": 2.2, "zorder": 3}
        axes.plot(x[at >= 0] + shift, average[at[at >= 0]], style, **line)
    canvas.legend(axes, [(n, canvas.series_color(p), "s") for p, n in enumerate(results)])
    axes.grid(axis="y", color=canvas.FAINT, linewidth=0.5)
    canvas.label(axes, y=wording.wrapped(stated[0], 40))
    methods = " and ".join(dict.fromkeys(result.method for result in results.values()))
    return canvas.finish(axes, ax, show, wording.sentence(methods) if title is None else title)


def _mark(
    axis: Any, name: Any, grid: Any, is_categorical: bool, distribution: Any, is_ordered: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Label one feature's axis. Returns places along it, and which grid points stand there."""
    grid, name = to_host(grid), wording.short(name, 50)
    if is_categorical:
        shares = to_host(distribution)
        kept = np.sort(np.argsort(-shares, kind="stable")[:_MOST_LEVELS])
        if is_ordered:  # evenly spaced, so that both ends stay
            most = 200 if axis.axis_name == "x" else _MOST_LEVELS
            kept = np.linspace(0, len(grid) - 1, min(len(grid), most)).round().astype(np.intp)
        levels = wording.short_names([wording.cell(grid[position]) for position in kept], 18)
        levels = [
            f"{level} ({share:.0%})" for level, share in zip(levels, shares[kept], strict=True)
        ]
        places = np.arange(len(kept), dtype=float)
        canvas.name_ticks(axis, [level.replace(" (0%)", " (<1%)") for level in levels])
        axis.axes.set(**{f"{axis.axis_name}lim": (-0.5, len(kept) - 0.5)})
        name += f" ({'commonest ' * (not is_ordered)}{len(kept)} of {len(grid):,})" * (
            len(kept) < len(grid)
        )
    else:
        deciles = to_host(distribution)
        if grid.dtype.kind in "Mm":
            deciles = deciles.astype(grid.dtype)
        both, unit = encodings.measured(np.concatenate([grid, deciles]))
        places, deciles = both[: len(grid)], both[len(grid) :]
        kept = np.argsort(places)[: np.count_nonzero(~np.isnan(places))]
        places, name = places[kept], name + unit
        _draw_rug(axis, deciles[(deciles >= places.min()) & (deciles <= places.max())])
        if encodings.is_date(grid.dtype):
            encodings.date_ticks(axis, places.min(), places.max())
    canvas.label(axis.axes, **{axis.axis_name: name})
    return places, kept


def _draw_rug(axis: Any, deciles: np.ndarray) -> None:
    ax = axis.axes
    if axis.axis_name == "x":
        draw, transform = ax.vlines, ax.get_xaxis_transform()
    else:
        draw, transform = ax.hlines, ax.get_yaxis_transform()
    draw(deciles, 0, 0.025, canvas.SLATE, linewidth=1, transform=transform, zorder=4)


def _draw_individuals(ax: Axes, x: np.ndarray, curves: np.ndarray, is_categorical: bool) -> None:
    extremes = [curves.min(axis=1).argmin(), curves.max(axis=1).argmax()]
    curves = curves[np.union1d(sample_rows(len(curves), _MOST_CURVES), extremes)]
    if is_categorical:
        shake = np.random.default_rng(0).uniform(-0.25, 0.25, (len(curves), 1))
        ax.scatter(x + shake, curves, 6, canvas.GREY, alpha=0.5, linewidth=0)
    else:
        ax.plot(x, curves.T, color=canvas.GREY, alpha=0.35, linewidth=0.6)


def _draw_map(
    ax: Axes, x: np.ndarray, y: np.ndarray, cells: np.ndarray, scale: str, centered: bool
) -> None:
    style: dict[str, Any] = {"cmap": "cividis"}
    if centered:
        reach = np.nanmax(abs(cells)) or 1
        style = {"cmap": canvas.negative_to_positive(), "vmin": -reach, "vmax": reach}
    mesh = ax.pcolormesh(_edges(x), _edges(y), cells, rasterized=True, **style)
    canvas.color_bar(ax, mesh, wording.wrapped(scale, 40))


def _edges(centres: np.ndarray) -> np.ndarray:
    gaps = np.diff(centres) if len(centres) > 1 else np.ones(1)
    inner = centres[:-1] + gaps[: len(centres) - 1] / 2
    return np.concatenate([[centres[0] - gaps.min() / 2], inner, [centres[-1] + gaps.min() / 2]])
