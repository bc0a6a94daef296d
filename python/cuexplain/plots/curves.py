"""Partial dependence, individual curves and accumulated local effects."""

from __future__ import annotations

from typing import Any

import numpy as np

from cuexplain.core.device import to_host
from cuexplain.core.errors import InputError, InputTypeError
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
    the rows. If the result has individual curves and one output is drawn, 150 of them and the
    two most extreme stand behind the mean, unless ``individual`` is false.
    """
    if not hasattr(result, "average") or not hasattr(result, "grid"):
        raise InputTypeError(
            "plots.effect takes the result of partial_dependence or accumulated_local_effects."
        )
    count, average = len(result.features), to_host(result.average)
    curves = result.individual if individual and count == 1 else None
    labels, chosen = None, None
    if average.ndim > count:
        labels = list(result.output_names or range(average.shape[-1]))
        if output is not None or count == 2 or len(labels) == 1:
            position = output_position(labels, output)
            average, chosen, labels = average[..., position], labels[position], None
            curves = None if curves is None else curves[..., position]
    elif output is not None:
        raise InputError(f"This result has one output, so output={output!r} is not in it.")
    scale = wording.sentence(scale_label(result.scale, chosen)) + ", centered" * bool(
        result.centered
    )
    grids = result.grid if count == 2 else (result.grid,)
    axes = canvas.start(ax)
    places = [
        _mark(axis, *details)
        for axis, *details in zip(
            (axes.xaxis, axes.yaxis)[:count],
            result.features,
            grids,
            result.categorical,
            result.distribution,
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
        style = "o" if result.categorical[0] else "o-" if len(x) <= 12 else "-"
        for place, line in enumerate(average.reshape(len(average), -1)[kept].T):
            axes.plot(x, line, style, color=canvas.series_color(place), linewidth=2.2, zorder=3)
        if labels is not None:
            canvas.legend(axes, [(n, canvas.series_color(p), "s") for p, n in enumerate(labels)])
        axes.grid(axis="y", color=canvas.FAINT, linewidth=0.5)
        canvas.label(axes, y=wording.wrapped(scale, 40))
    return canvas.finish(axes, ax, show, title or wording.sentence(result.method))


def _mark(
    axis: Any, name: Any, grid: Any, is_categorical: bool, distribution: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Label one feature's axis. Returns places along it, and which grid points stand there."""
    grid, name = to_host(grid), wording.short(name, 50)
    if is_categorical:
        shares = to_host(distribution)
        kept = np.sort(np.argsort(-shares, kind="stable")[:_MOST_LEVELS])
        levels = wording.short_names([wording.cell(grid[position]) for position in kept], 18)
        levels = [
            f"{level} ({share:.0%})" for level, share in zip(levels, shares[kept], strict=True)
        ]
        places = np.arange(len(kept), dtype=float)
        canvas.name_ticks(axis, [level.replace(" (0%)", " (<1%)") for level in levels])
        axis.axes.set(**{f"{axis.axis_name}lim": (-0.5, len(kept) - 0.5)})
        name += f" (commonest {len(kept)} of {len(grid):,})" * (len(kept) < len(grid))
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
