"""How well the predictions match what happened."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import metrics

from cuexplain.core import wording
from cuexplain.core.errors import InputError, listing
from cuexplain.data.columns import from_array
from cuexplain.data.schema import Field
from cuexplain.explain.trends import Trend
from cuexplain.models.output import of_class
from cuexplain.plots import canvas
from cuexplain.reporting import markup
from cuexplain.reporting.evidence import Evidence
from cuexplain.reporting.markup import Html, number, tag

_MOST_LISTED = 50


@dataclass(frozen=True)
class Outcomes:
    """(rows, outputs) of what was predicted and what happened, which is NaN where unknown.

    For classes ``observed`` is 1 or 0, and ``predicted`` is a probability or only a score.
    """

    predicted: np.ndarray
    observed: np.ndarray
    labels: list[Any]
    are_classes: bool
    is_score: bool

    @staticmethod
    def of(evidence: Evidence, y: Any) -> Outcomes:
        y, output, predicted = evidence.by_row(y, "y"), evidence.output, evidence.predictions
        is_called = evidence.table is not None
        if not is_called and ("loss" in output.unit or evidence.source.base_values is None):
            raise InputError(
                "This explanation does not add up to predictions. With y, pass model=."
            )
        labels = (output.labels if output.classes else None) if is_called else evidence.labels
        if output.gives_probabilities or output.link.kind == "exp":
            predicted = output.link(predicted)
        column = from_array(y, "y") if y.ndim == 1 else None
        are_classes = bool(output.classes) or output.gives_probabilities
        if column is None or not (
            are_classes or column.levels is not None or column.kind == "boolean"
        ):
            if y.size != predicted.size:
                raise InputError(f"y has shape {y.shape}, but there are {output.count} outputs.")
            observed = y if column is None else column.values
            names = labels or list(range(output.count))
            return Outcomes(
                predicted, observed.astype(float).reshape(predicted.shape), names, False, False
            )
        column = column.with_levels()
        assert column.levels is not None
        seen = sorted(column.levels, key=lambda level: (isinstance(level, str), level))
        classes = (
            output.classes or evidence.source.classes or (labels if output.count > 1 else None)
        )
        if classes is None and len(seen) == max(2, output.count):
            classes = seen
            labels = labels or [c for c in seen if evidence.source.scale.endswith(of_class("", c))]
        if classes is None or (unknown := [level for level in seen if level not in classes]):
            cause = (
                f"which has {listing(classes)}" if classes else "which does not name its classes"
            )
            raise InputError(
                f"y holds {listing(unknown if classes else seen)}, unlike the model, {cause}."
            )
        labels = labels or classes[-output.count :]
        if output.count == 2:
            predicted, labels = predicted[:, 1:], labels[1:]
        hits = [
            column.look_up(np.array([level == label for level in column.levels]))
            for label in labels
        ]
        return Outcomes(predicted, np.array(hits).T, labels, True, not output.gives_probabilities)


def section(outcomes: Outcomes, weights: np.ndarray | None, is_called: bool) -> Html:
    known = np.isfinite(outcomes.observed).all(axis=1)
    if known.sum() < 2:
        raise InputError("y must be known for at least two rows.")
    predicted, observed = outcomes.predicted[known], outcomes.observed[known]
    weights = np.ones(len(predicted)) if weights is None else weights[known]
    whose = (
        "the model's predictions" if is_called else "each row's base value plus its contributions"
    )
    words = f"From {whose}, on {len(predicted):,} rows"
    words += f"; {np.count_nonzero(~known):,} without an outcome are left out" * (not known.all())
    if outcomes.are_classes and len(outcomes.labels) == 1:
        words += f". Rates and predictions are of class {wording.short(outcomes.labels[0])}"
    parts = [tag("p", f"{words}. If the model was trained on these rows, the figures flatter it.")]
    score = _of_class if outcomes.are_classes else _of_quantity
    scores = [
        score(p, o, weights, outcomes.is_score)
        for p, o in zip(predicted.T[:_MOST_LISTED], observed.T, strict=False)
    ]
    if predicted.shape[1] > 1:
        if outcomes.are_classes:
            hits = observed[np.arange(len(observed)), predicted.argmax(axis=1)]
            parts.append(markup.facts({"Accuracy": f"{np.average(hits, weights=weights):.1%}"}))
        lines = [[str(n), *s.values()] for n, s in zip(outcomes.labels, scores, strict=False)]
        head = ["Class against the rest" if outcomes.are_classes else "Output", *scores[0]]
        return markup.joined([*parts, markup.table(head, lines)])
    predicted, observed = predicted[:, 0], observed[:, 0]
    what = (
        f"Share of class {wording.short(outcomes.labels[0])}"
        if outcomes.are_classes
        else "Mean outcome"
    )
    figures = []
    trend = Trend.of(predicted, Field("float"), observed, weights)
    if len(trend.means) > 1:
        about = "Observed against predicted"
        figures.append(
            markup.figure(about, about, lambda ax: _draw_bands(ax, trend, what, outcomes.is_score))
        )
    if outcomes.are_classes and np.ptp(observed):
        about = "ROC curve"
        figures.append(
            markup.figure(about, about, lambda ax: _draw_roc(ax, predicted, observed, weights))
        )
    return markup.joined([*parts, markup.facts(scores[0]), markup.grid(figures)])


def _of_class(
    scores: np.ndarray, hits: np.ndarray, weights: np.ndarray, is_score: bool
) -> dict[str, str]:
    area = gap = np.nan
    if np.ptp(hits[weights > 0]):
        false, true, _ = metrics.roc_curve(hits, scores, sample_weight=weights)
        area, gap = metrics.auc(false, true), abs(true - false).max()
    found: dict[str, str] = {
        "AUC": number(area, 0.1),
        "Gini": number(2 * area - 1, 0.1),
        "KS": number(gap, 0.1),
    }
    found["Observed rate"] = markup.Number(f"{np.average(hits, weights=weights):.2%}")
    if not is_score:
        chances = np.clip(np.where(hits == 1, scores, 1 - scores), 1e-15, 1)
        found["Mean predicted"] = markup.Number(f"{np.average(scores, weights=weights):.2%}")
        found["Log loss"] = number(-np.average(np.log(chances), weights=weights))
        found["Brier score"] = number(np.average((scores - hits) ** 2, weights=weights))
    return found


def _of_quantity(
    predicted: np.ndarray, observed: np.ndarray, weights: np.ndarray, is_score: bool
) -> dict[str, str]:
    errors = predicted - observed
    return {
        "R²": number(metrics.r2_score(observed, predicted, sample_weight=weights), 0.1),
        "Root mean squared error": number(np.average(errors**2, weights=weights) ** 0.5),
        "Mean absolute error": number(np.average(abs(errors), weights=weights)),
        "Mean observed": number(np.average(observed, weights=weights)),
        "Mean predicted": number(np.average(predicted, weights=weights)),
    }


def _draw_bands(ax: canvas.Axes, trend: Trend, what: str, is_score: bool) -> None:
    canvas.start(ax).plot(trend.centres, trend.means, "o-", color=canvas.BLUE, markersize=4)
    if not is_score:
        ax.plot(trend.centres, trend.centres, "--", color=canvas.GREY, linewidth=1, zorder=1)
    canvas.label(
        ax, "Mean score" if is_score else "Mean prediction (dashed: a perfect match)", what
    )


def _draw_roc(ax: canvas.Axes, scores: np.ndarray, hits: np.ndarray, weights: np.ndarray) -> None:
    false, true, _ = metrics.roc_curve(hits, scores, sample_weight=weights)
    kept = np.unique(np.linspace(0, len(false) - 1, 300).astype(np.intp))
    canvas.start(ax).plot(false[kept], true[kept], color=canvas.BLUE)
    ax.plot([0, 1], [0, 1], "--", color=canvas.GREY, linewidth=1)
    canvas.label(ax, "False positive rate", "True positive rate")
