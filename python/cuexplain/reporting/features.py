"""What the features do to one output. Values are shown only where many rows share them."""

from __future__ import annotations

import dataclasses
from functools import partial
from typing import Any

import numpy as np

from cuexplain import plots
from cuexplain.core import wording
from cuexplain.core.errors import CuexplainError
from cuexplain.data.columns import as_levels
from cuexplain.effects.dependence import partial_dependences
from cuexplain.explain.explanation import relativity_range
from cuexplain.explain.trends import LEAST_ROWS, Trend
from cuexplain.plots import canvas, encodings
from cuexplain.plots.dependence import partner_gains
from cuexplain.plots.inputs import Attributions, Feature, descending, mean_abs, one_output
from cuexplain.reporting import markup
from cuexplain.reporting.evidence import Evidence
from cuexplain.reporting.markup import Html, number, tag
from cuexplain.shapley.tree import TreeExplainer

_MOST_LISTED, _MOST_WITH_DIRECTION = 1000, 100
_MOST_LEVELS, _MOST_PAIRS = 20, 8
_ROWS_FOR_TRENDS, _ROWS_FOR_EFFECTS, _ROWS_FOR_PAIRS = 200_000, 2000, 300
_PAIR_CELLS = 4_000_000


class _CommonLevels(Attributions):
    """Gives the rare levels of a category as one, since they may be names or ids."""

    def feature(self, position: int, rows: Any = slice(None)) -> Feature | None:
        whole = super().feature(position)
        if whole is None or whole.field.has_order:
            return super().feature(position, rows)
        levels, known = whole.field.levels, ~np.isnan(whole.numbers)
        assert levels is not None
        codes = np.where(known, whole.numbers, len(levels)).astype(np.intp)
        codes[np.bincount(codes)[codes] < LEAST_ROWS] = len(levels)
        field = dataclasses.replace(whole.field, levels=as_levels([*levels, "rare levels"]))
        return Feature(whole.name, np.where(known, codes, np.nan)[rows], field)


def _trend(given: Attributions, position: int, most_bins: int = 10) -> Trend | None:
    rows = slice(None, None, -(-given.n_rows // _ROWS_FOR_TRENDS))
    if (feature := given.feature(position, rows)) is None or not given.mean_abs[position]:
        return None
    feature, weights = encodings.ordered(feature), given.weights
    weights = None if weights is None else weights[rows]
    values = given.column(position)[rows]
    trend = Trend.of(feature.numbers, feature.field, values, weights, most_bins)
    if feature.field.is_categorical:
        return trend
    # Medians, since a code such as 9999999 would drag a mean, and the axis with it.
    middles = [np.median(feature.numbers[trend.bin_of_row == b]) for b in range(len(trend.means))]
    return dataclasses.replace(trend, centres=np.array(middles))


def importance(given: Attributions, max_display: int) -> Html:
    sizes, order = given.mean_abs, descending(given.mean_abs)
    top, whole = sizes.max() or 1, sizes.sum() or 1
    head = ["Feature", "Mean absolute", "", "Share", "Direction"] + [
        "Relativities"
    ] * given.is_logarithm

    def line(rank: int) -> list[Any]:
        position = order[rank]
        trend = _trend(given, position) if rank < max(max_display, _MOST_WITH_DIRECTION) else None
        cells = [
            given.names[position],
            number(sizes[position], top),
            markup.bar(sizes[position] / top),
        ]
        cells += [markup.Number(f"{sizes[position] / whole:.0%}"), trend.direction if trend else ""]
        if given.is_logarithm:
            ends = relativity_range(given.column(position), given.weights)
            cells.append(markup.Number(" to ".join(map(wording.factor, ends))))
        return cells

    lines = [line(rank) for rank in range(min(len(order), max(max_display, _MOST_LISTED)))]
    words = (
        f"Contributions to {given.scale}. The mean absolute value is how much a feature matters. "
    )
    words += "The direction compares the mean contributions of rows with lower and higher values."
    words += (
        " Relativities run from the 5th to the 95th percentile of the rows." * given.is_logarithm
    )
    parts = [tag("p", words), markup.table(head, lines[:max_display])]
    if rest := lines[max_display:]:
        of = f" of {len(order) - max_display:,}" * (len(order) > len(lines))
        parts.append(
            tag("details", tag("summary", f"{len(rest):,}{of} more"), markup.table(head, rest))
        )
    if given.n_rows >= LEAST_ROWS:
        masked = _CommonLevels(
            **{f.name: getattr(given, f.name) for f in dataclasses.fields(given)}
        )
        height = canvas.height_of(min(max_display, len(given.names)), 0.4)
        caption = "Each dot is a row's contribution, coloured by the feature's value"
        draw = partial(plots.beeswarm, masked, max_display, s=7)
        parts.append(markup.figure(caption, "Beeswarm plot", draw, height, 7.5))
    return markup.joined(parts)


def effects(evidence: Evidence, given: Attributions, label: Any, count: int) -> Html | None:
    trends: dict[int, Trend] = {}
    for position in descending(given.mean_abs)[: 3 * count]:
        trend = _trend(given, position, 20)
        if trend and len(trends) < count and len(trend.means) > 1 and not _is_identifier(trend):
            trends[int(position)] = trend
    if not trends:
        return None
    curves = _partial_dependences(evidence, given, trends)
    figures = []
    for position, trend in trends.items():
        name, about = given.names[position], "Mean contribution against the feature's value"
        figures.append(markup.figure(name, about, partial(_draw_trend, given, position, trend)))
        if (curve := curves.get(position)) is not None:
            output = label if curve.average.ndim > 1 else None
            draw = partial(plots.effect, curve, title="", output=output)
            figures.append(markup.figure(f"{name}: partial dependence", "Partial dependence", draw))
    words = (
        f"Mean contributions in bands of at least {LEAST_ROWS} rows. The shading holds the middle "
        "80% of a band's rows, and is wide where a feature interacts with others."
    )
    words += " Partial dependence is the model's mean output if every row had that value." * bool(
        curves
    )
    return markup.joined([tag("p", words), markup.grid(figures)])


def _is_identifier(trend: Trend) -> bool:
    """Long numbers that differ only in their last digits, so that any tick would name a row."""
    if trend.field.levels is not None or trend.field.time_dtype is not None:
        return False
    size = abs(trend.centres).max()
    return bool(size >= 1e4 and np.ptp(trend.centres) < 1e-3 * size)


def _shown_bins(trend: Trend) -> np.ndarray:
    if trend.field.has_order:
        return np.arange(len(trend.means))
    commonest = descending(trend.weights)[:_MOST_LEVELS]
    return commonest[np.argsort(trend.means[commonest], kind="stable")]


def _draw_trend(given: Attributions, position: int, trend: Trend, ax: canvas.Axes) -> None:
    canvas.start(ax)
    values = given.column(position)[:: -(-given.n_rows // _ROWS_FOR_TRENDS)]
    bins, name = _shown_bins(trend), wording.short(given.names[position], 50)
    low, high = np.array([np.percentile(values[trend.bin_of_row == b], [10, 90]) for b in bins]).T
    shading = {"color": canvas.BLUE, "alpha": 0.2, "linewidth": 0}
    if trend.field.is_categorical:
        x = np.arange(len(bins))
        levels = [wording.cell(trend.field.value(centre)) for centre in trend.centres[bins]]
        canvas.name_ticks(ax.xaxis, wording.short_names(levels, 18))
        ax.bar(x, high - low, 0.5, low, **shading)
        ax.use_sticky_edges = False
        name += f" (commonest {len(bins)})" * (len(bins) < len(trend.means))
    else:
        x, unit = encodings.quantities(Feature(name, trend.centres, trend.field))
        ax.fill_between(x, low, high, **shading)
        ax.locator_params(axis="x", integer=trend.field.kind == "integer")
        name += unit
        if encodings.is_date(trend.field.time_dtype):
            encodings.date_ticks(ax.xaxis, x[0], x[-1])
    ax.plot(
        x,
        trend.means[bins],
        "o-" if trend.field.has_order else "o",
        color=canvas.BLUE,
        markersize=4,
    )
    ax.axhline(0, color=canvas.GREY, linewidth=0.8, zorder=0.9)
    feature = given.feature(position)
    assert feature is not None
    if (is_missing := np.isnan(feature.numbers)).sum() >= LEAST_ROWS:
        weights = None if given.weights is None else given.weights[is_missing] + 1e-300
        mean = np.average(given.column(position)[is_missing], weights=weights)
        ax.axhline(mean, color=canvas.ORANGE, linewidth=1.2, linestyle="--")
        canvas.legend(ax, [(wording.MISSING, canvas.ORANGE, "_")], above=True)
    if given.is_logarithm:
        ax.yaxis.set_major_formatter(lambda y, _: wording.factor(y))
    canvas.label(
        ax, name, "Relativity" if given.is_logarithm else wording.wrapped(given.axis_label, 30)
    )


def _partial_dependences(
    evidence: Evidence, given: Attributions, trends: dict[int, Trend]
) -> dict[int, Any]:
    """At the bands' centres, so that no rare value is shown."""
    if evidence.table is None:
        return {}
    table, rows = evidence.sample(_ROWS_FOR_EFFECTS)
    weights = None if given.weights is None else given.weights[rows]
    is_by_position = table.names is None and table.n_columns == len(given.names)
    keys: dict[int, Any] = {p: p if is_by_position else given.names[p] for p in trends}
    keys = {p: key for p, key in keys.items() if is_by_position or key in (table.names or ())}
    grid = {}
    for position, key in keys.items():
        trend = trends[position]
        bins = _shown_bins(trend)
        if trend.field.is_categorical:  # the sample may lack some levels
            column = given.feature(position, rows)
            assert column is not None
            bins = bins[np.isin(trend.centres[bins], column.numbers)]
        centres = (
            trend.centres[bins] if trend.field.kind == "float" else trend.centres[bins].round()
        )
        grid[key] = list(map(trend.field.value, dict.fromkeys(centres)))
    keys = {position: key for position, key in keys.items() if grid[key]}
    grid = {key: grid[key] for key in keys.values()}
    found = partial_dependences(
        evidence.model,
        table.native,
        list(grid),
        grid=grid,
        sample_weight=weights,
        device="cpu",
        silent=True,
    )
    return {
        p: dataclasses.replace(curve, features=(given.names[p],))
        for p, curve in zip(keys, found.values(), strict=True)
    }


def interactions(evidence: Evidence, given: Attributions, label: Any) -> Html | None:
    source = evidence.source if "partner" in evidence.source.axes else _from_trees(evidence)
    if source is not None:
        source, scale = one_output(source, label if "output" in source.axes else None)
        names, values = source.feature_names, source.values.reshape(-1, *source.shape[-2:])
        strengths = 2 * np.triu(mean_abs(values), 1)
        title = "Mean absolute"
        words = (
            f"Shapley interaction values of {len(values):,} rows, in {scale}: what two features "
        )
        words += "contribute together, beyond what each does alone."
    elif given.encoded is not None and given.n_rows >= 10 * LEAST_ROWS:
        leading = descending(given.mean_abs)[: _MOST_PAIRS * 2]
        few = given.take(features=leading)
        names, title = few.names, "Spread explained"
        every: Any = np.arange(len(names))
        columns: Any = map(few.feature, every)
        gains = np.array(
            [partner_gains(f, few.column(p), few, every) for p, f in enumerate(columns)]
        )
        strengths = np.sqrt(np.triu(np.minimum(gains, gains.T), 1).clip(0))
        words = "An estimate: how much of one feature's contribution follows the other's value, "
        words += (
            f"among rows that are alike in the first, as a standard deviation in {given.scale}."
        )
    else:
        return None
    top = strengths.max()
    pairs = np.transpose(
        np.unravel_index(descending(strengths.ravel())[:_MOST_PAIRS], strengths.shape)
    )
    lines = [
        [
            f"{names[a]} × {names[b]}",
            number(strengths[a, b], top),
            markup.bar(strengths[a, b] / top),
        ]
        for a, b in pairs
        if strengths[a, b] > 1e-6 * given.mean_abs.max()
    ]
    found = markup.table(["Pair", title, ""], lines) if lines else tag("p", "No pair interacts.")
    return markup.joined([tag("p", words), found])


def _from_trees(evidence: Evidence) -> Any:
    """Interaction values of a sample, or None unless the model is a tree model of modest width."""
    if evidence.table is None or evidence.model is None:
        return None
    count = min(
        _ROWS_FOR_PAIRS, _PAIR_CELLS // (evidence.table.n_columns**2 * evidence.output.count)
    )
    if count < LEAST_ROWS:
        return None
    try:
        explainer = TreeExplainer(evidence.model.given, device="cpu", silent=True)
        return explainer(evidence.sample(count)[0].native, interactions=True)
    except CuexplainError:
        return None
