"""These rows against each other, by group, and against a reference."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from cuexplain import plots
from cuexplain.core import wording
from cuexplain.core.errors import listing
from cuexplain.decisions.groups import group_differences
from cuexplain.explain.explanation import Explanation
from cuexplain.plots import canvas
from cuexplain.production.drift import DriftMonitor
from cuexplain.reporting import markup
from cuexplain.reporting.evidence import Evidence
from cuexplain.reporting.markup import Html, number, tag
from cuexplain.reporting.performance import Outcomes

_MOST_GROUPS = 50


def groups(
    evidence: Evidence, by: Any, label: Any, outcomes: Outcomes | None, max_display: int
) -> Html:
    e, weights = evidence.flat, evidence.weights
    if label is None and e.size("output") == 2:
        label = e.output_labels[1]
    result = group_differences(e, by, output=label, weights=weights)
    span = float(abs(result.gaps).max()) or None
    head = ["Group", "Rows", "Gap", "95% interval"]
    lines = [
        [wording.cell(g), markup.count(n)] for g, n in zip(result.groups, result.sizes, strict=True)
    ]
    lines[0] += [markup.Number("reference"), markup.Number("")]
    for line, *gap in zip(lines[1:], result.gaps, result.gap_low, result.gap_high, strict=True):
        middle, low, high = (number(value, span, signed=True) for value in gap)
        line += [middle, markup.Number(low and f"{low} to {high}")]
    if outcomes is not None and outcomes.predicted.shape[1] == 1:
        # The same grouping, applied to outcomes in place of contributions.
        known = np.isfinite(outcomes.observed)
        columns = np.hstack([known, outcomes.predicted, outcomes.observed])
        stand_in = Explanation(np.where(known, columns, 0), index=e.index)
        by = e[:, by].data if isinstance(by, str) else by
        found = group_differences(stand_in, by, weights=weights)
        with np.errstate(all="ignore"):
            means = dict(zip(found.groups, found.means[:, 1:] / found.means[:, :1], strict=True))
        head += ["Mean score" if outcomes.is_score else "Mean predicted", "Observed"]
        for line, group in zip(lines, result.groups, strict=True):
            line += map(number, means[group])
    words = f"Each group's mean {result.scale} less that of the reference group, split by feature."
    words += f" {result.n_missing:,} rows have no group." * bool(result.n_missing)
    words += f" The first {_MOST_GROUPS} of {len(lines):,} groups are listed." * (
        len(lines) > _MOST_GROUPS
    )
    count = min(max_display, 8, len(result.feature_names))
    height = 0.3 + canvas.height_of(count, max(0.36, 0.17 * min(len(result.gaps), 8)))
    draw = partial(plots.differences, result, count)
    picture = markup.figure(None, "Differences between groups by feature", draw, height, 7.5)
    return markup.joined([tag("p", words), markup.table(head, lines[:_MOST_GROUPS]), picture])


def drift(evidence: Evidence, reference: Any, max_display: int) -> Html:
    monitor = reference if isinstance(reference, DriftMonitor) else DriftMonitor(reference)
    result = monitor.check(evidence.flat)
    moved, names = result.drifted, result.feature_names
    verdict = (
        f"{len(moved)} of {len(names):,} features drifted: {listing(moved, 12)}."
        if moved
        else "No feature drifted."
    )
    words = (
        "Each feature's contributions are compared with those of the reference. The distance is in "
        f"standard deviations. A feature has drifted if it is at least {monitor.min_effect:g} and "
        f"the p-value, corrected for the number of features, is at most {monitor.alpha:g}."
    )
    order = np.lexsort((-result.effect_size, ~result.is_drifted))[
        : max(max_display, min(len(moved), 100))
    ]
    span = max(result.reference_mean_abs.max(), result.current_mean_abs.max()) or None
    head = ["Feature", "Drifted", "Distance", "p-value", "Mean before", "Mean now"]
    lines = [
        [
            names[p] if result.output is None else f"{names[p]} (output {result.output[p]})",
            "yes" if result.is_drifted[p] else "no",
            number(result.effect_size[p], 1),
            markup.Number("< 0.001" if result.p_value[p] < 1e-3 else f"{result.p_value[p]:.3f}"),
            number(result.reference_mean[p], span, signed=True),
            number(result.current_mean[p], span, signed=True),
        ]
        for p in order
    ]
    return markup.joined([tag("p", tag("strong", verdict), " ", words), markup.table(head, lines)])
