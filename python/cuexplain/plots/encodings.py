"""A feature's values as places along an axis or as colours, whatever their kind."""

from __future__ import annotations

import datetime
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cuexplain.core.errors import InputError
from cuexplain.data.schema import Field
from cuexplain.explain.explanation import Explanation
from cuexplain.plots import canvas, wording
from cuexplain.plots.inputs import Feature, descending
from cuexplain.plots.thinning import sample_rows

_MOST_SLOTS = 20  # category names that fit along an axis
_MOST_ORDERED_SLOTS = 200  # of which only some are named


def level_groups(feature: Feature, limit: int) -> tuple[np.ndarray, list[str]]:
    """Each row's group and the groups' names: the commonest levels, the others, the missing.

    An ordered category keeps its two ends, and pools only neighbours.
    """
    known = ~np.isnan(feature.numbers)
    codes = np.where(known, feature.numbers, -1).astype(np.intp)
    counts = np.bincount(codes[known], minlength=1)
    present = descending(counts)[: np.count_nonzero(counts)]
    if feature.field.is_ordered and len(present) > limit:
        present = np.sort(present)
        runs = [present[:1], *np.array_split(present[1:-1], limit - 2), present[-1:]]
        ends = [
            dict.fromkeys(wording.cell(feature.field.value(c)) for c in r[[0, -1]]) for r in runs
        ]
        groups = np.where(known, np.searchsorted([run[-1] for run in runs], codes), limit)
        return groups, [" to ".join(pair) for pair in ends] + [wording.MISSING] * (not known.all())
    kept = np.sort(present if len(present) <= limit else present[: limit - 1])
    names = [wording.cell(feature.field.value(code)) for code in kept]
    group_of_code = np.full(len(counts) + 1, len(kept))
    group_of_code[kept] = np.arange(len(kept))
    names += [f"{len(present) - len(kept):,} others"] * (len(kept) < len(present))
    group_of_code[-1] = len(names)
    return group_of_code[codes], names + [wording.MISSING] * (not known.all())


def measured(values: np.ndarray) -> tuple[np.ndarray, str]:
    """Numbers, dates or durations as floats for an axis, and the unit of durations."""
    if values.dtype.kind == "M":
        return np.asarray(canvas.library("dates").date2num(values)), ""
    if values.dtype.kind == "m":
        days = values / np.timedelta64(1, "D")
        return (days, " (days)") if (abs(days) > 2).any() else (days * 86400, " (seconds)")
    return values.astype(np.float64), ""


def quantities(feature: Feature) -> tuple[np.ndarray, str]:
    """As :func:`measured`, for an encoded feature that is not a category."""
    if feature.field.time_dtype is None:
        return feature.numbers, ""
    known = ~np.isnan(feature.numbers)
    counts = np.where(known, feature.numbers, 0).astype(np.int64)
    numbers, unit = measured(counts.view(feature.field.time_dtype))
    return np.where(known, numbers, np.nan), unit


def ordered(feature: Feature) -> Feature:
    """Nanosecond times are too long for a float and come as levels; this makes them times again."""
    field = feature.field
    if field.levels is None or field.time_dtype is None:
        return feature
    counts = np.append(np.array(list(field.levels), field.time_dtype).view(np.int64), np.nan)
    codes = np.nan_to_num(feature.numbers, nan=-1).astype(np.intp)
    return Feature(feature.name, counts[codes], Field(field.kind, None, field.time_dtype))


def is_date(dtype: np.dtype | None) -> bool:
    return dtype is not None and dtype.kind == "M"


def date_ticks(axis: Any, low: float, high: float) -> None:
    dates = canvas.library("dates")
    locator = dates.AutoDateLocator(minticks=3, maxticks=7)
    axis.set_major_locator(locator)
    # Tables write "never" as 9999-12-31, and an axis that runs past the calendar cannot be drawn.
    first, last = dates.date2num(np.array(["0001-01-01", "9999-12-31"], "M8[D]"))
    if (margin := (high - low) or abs(high)) > min(low - first, last - high):
        ends = dates.num2date(np.clip([low - margin / 4, high + margin / 4], first, last))
        axis.set_major_locator(canvas.library("ticker").FixedLocator(locator.tick_values(*ends)))
    axis.set_major_formatter(dates.ConciseDateFormatter(locator))


@dataclass(frozen=True)
class Placement:
    """Where each row stands along x, how far it may be jittered, and how to mark the axis."""

    x: np.ndarray
    slack: np.ndarray
    mark: Callable[[canvas.Axes], None]


def place(feature: Feature, y: np.ndarray, limits: tuple[Any, Any], hist: bool) -> Placement:
    feature = ordered(feature)
    if feature.field.is_categorical:
        return _place_categories(feature, y, hist)
    return _place_numbers(feature, limits, hist)


def _place_categories(feature: Feature, y: np.ndarray, hist: bool) -> Placement:
    is_ordered = feature.field.is_ordered
    groups, names = level_groups(feature, _MOST_ORDERED_SLOTS if is_ordered else _MOST_SLOTS)
    counts = np.bincount(groups)
    means = np.bincount(groups, y) / counts
    order = np.arange(len(means)) if is_ordered else np.argsort(means, kind="stable")

    def mark(ax: canvas.Axes) -> None:
        slots = np.arange(len(names))
        canvas.name_ticks(ax.xaxis, wording.short_names([names[group] for group in order], 18))
        canvas.label(ax, x=wording.short(feature.name, 50))
        ax.hlines(means[order], slots - 0.4, slots + 0.4, canvas.SLATE, linewidth=1.5, zorder=3)
        if hist:
            draw_floor(ax, np.arange(len(names) + 1) - 0.5, counts[order])

    return Placement(np.argsort(order)[groups].astype(float), np.full(len(y), 0.3), mark)


def _place_numbers(feature: Feature, limits: tuple[Any, Any], hist: bool) -> Placement:
    x, unit = quantities(feature)
    known = np.isfinite(x)
    seen = x[known] if known.any() else np.zeros(1)
    low, high = bound(limits[0], seen, seen.min()), bound(limits[1], seen, seen.max())
    span = (high - low) or abs(high) or 1.0
    aside = low - 0.16 * span
    distinct = np.unique(np.append(seen[sample_rows(len(seen), 5000)], [seen.min(), seen.max()]))
    steps = np.diff(distinct)
    is_discrete = len(steps) < 25 and len(seen) > 4 * len(steps)
    step = min(steps.min(initial=span), span / 9) if is_discrete else 0.0
    widest = max(3, *(len(wording.cell(value)) + 1 for value in distinct[:6]))
    outside = known & ((x < low) | (x > high))

    def mark(ax: canvas.Axes) -> None:
        canvas.label(ax, x=wording.short(feature.name, 50) + unit)
        ax.set_xlim(low - 0.06 * span, high + 0.06 * span)
        if is_date(feature.field.time_dtype) and known.any():
            date_ticks(ax.xaxis, low, high)
        elif is_discrete and len(distinct) <= 6 and steps.min(initial=span) > span * widest / 30:
            ax.set_xticks(distinct[(distinct >= low) & (distinct <= high)])
        else:
            ax.locator_params(axis="x", integer=feature.field.kind == "integer")
        if not known.all():
            ticks = [t for t in ax.get_xticks() if low - 0.03 * span <= t <= high + 0.06 * span]
            ax.set_xticks(ticks if known.any() else [])
            ax.set_xticks(
                [aside],
                [
                    "not finite"
                    if np.isinf(x).any()
                    else wording.MISSING
                    if known.any()
                    else "no value"
                ],
                minor=True,
            )
            ax.set_xlim(aside - 0.07 * span, high + 0.06 * span)
            ax.axvline(low - 0.09 * span, color=canvas.GREY, linewidth=0.8, linestyle=":")
        if hist and known.any():
            reach = (low - step / 2, high + step / 2) if high > low else (low - step, low + step)
            bins = min(60, round((reach[1] - reach[0]) / step)) if step else 40
            counts, edges = np.histogram(seen, np.linspace(*reach, max(1, bins) + 1))
            draw_floor(ax, edges, counts)

    placed = np.where(outside, np.nan, np.where(known, x, aside))
    return Placement(placed, np.where(known, 0.3 * step, 0.035 * span), mark)


def bound(limit: Any, values: np.ndarray, default: float, of: str = "encoded") -> float:
    """An axis limit: a number, a time, ``"percentile(99)"``, or ``of`` an explanation's."""
    if isinstance(limit, Explanation):
        limit = getattr(limit.to_host(), of)
    if limit is None:
        return float(default)
    try:
        if isinstance(limit, str) and limit.startswith("percentile("):
            share = float(limit.removeprefix("percentile(").rstrip(")"))
            return float(np.percentile(values, share))
        is_day = isinstance(limit, datetime.date)
        return float(measured(np.asarray(limit, "M8[us]" if is_day else None))[0])
    except (TypeError, ValueError) as error:
        raise InputError(
            f"A limit must be a number, a date or such as 'percentile(99)', not {limit!r}."
        ) from error


def draw_floor(ax: canvas.Axes, edges: np.ndarray, counts: np.ndarray) -> None:
    """A faint histogram along the bottom."""
    heights = np.append(counts, 0) * (0.15 / max(1, counts.max()))
    style = {"color": canvas.FAINT, "linewidth": 0, "zorder": 0, "step": "post"}
    ax.fill_between(edges, heights, transform=ax.get_xaxis_transform(), **style)


def color_range(numbers: np.ndarray) -> tuple[float, float]:
    """The 5th to the 95th percentile, so that a few outliers do not take all the colour."""
    seen = numbers[np.isfinite(numbers)]
    if not len(seen):
        return 0.0, 1.0
    low, high = np.percentile(seen, [5, 95])
    low, high = (low, high) if low < high else (seen.min(), seen.max())
    pad = 0 if low < high else max(1, abs(low))
    return float(low - pad), float(high + pad)


def shades(feature: Feature | None) -> np.ndarray | None:
    """Values from 0 (low) to 1 (high), NaN if missing; None where there is no low and high."""
    if feature is None or not (feature := ordered(feature)).field.has_order:
        return None
    if np.isnan(feature.numbers).all():  # a group of columns
        return None
    low, high = color_range(feature.numbers)
    if feature.field.is_ordered and np.nanmin(feature.numbers) < np.nanmax(feature.numbers):
        low, high = np.nanmin(feature.numbers), np.nanmax(feature.numbers)
    return np.clip((feature.numbers - low) / (high - low), 0, 1)
