"""From a model's outputs to a decision, and from contributions to reasons in plain words."""

from __future__ import annotations

import dataclasses
import math
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from cuexplain.core.device import to_host
from cuexplain.core.errors import ChangedModelError, InputError, ModelError, listing
from cuexplain.data.columns import as_levels, positions_in
from cuexplain.data.features import Aligned
from cuexplain.explain.base import BaseExplainer
from cuexplain.models.output import PROBABILITY, Output
from cuexplain.models.returned import as_labels
from cuexplain.models.verification import fork_safe
from cuexplain.production.rows import json_value

_NEARLY_TIED = 1e-5  # a library's own rounding may decide between closer scores


class Decision(NamedTuple):
    label: Any
    confidence: float | None
    output: int  # the one that is explained
    sign: int  # of the contributions to that output that push toward the decision


class Decider:
    """Decides by the live model. See ``ExplanationPipeline`` for the options.

    Attributes
    ----------
    base
        The expected value of each output.
    output_names
        The class of each output, or else its position; None for a lone output without a class.
    """

    def __init__(self, explainer: BaseExplainer, labels: Any, threshold: Any, output: Any) -> None:
        is_number = isinstance(threshold, numbers.Real) and not isinstance(threshold, bool)
        if threshold is not None and not (is_number and math.isfinite(threshold)):
            raise InputError(f"threshold must be a finite number, not {threshold!r}.")
        if callable(explainer.expected_value):
            raise InputError("A loss is no prediction. Use model_output='raw' or 'probability'.")
        self._explainer, self._model = explainer, explainer.adapter
        self.base = np.atleast_1d(to_host(explainer.expected_value)).astype(np.float64)
        self._scores = scores = _scores_of(explainer, self.base)
        self._asks_probabilities = (
            not scores.gives_probabilities
            and scores.classes is not None
            and self._model.has("predict_proba")
        )
        self._has_probabilities = scores.gives_probabilities or self._asks_probabilities
        has_names = scores.classes is not None or scores.count > 1
        self.output_names = list(map(json_value, scores.labels)) if has_names else [None]
        classes = self._model.decisions if scores.count == 1 else scores.classes
        self._output: int | None = scores.count - 1  # None where the decided class is explained
        if output is not None:
            self._output = scores.position(output)
            is_own_question = threshold is None and labels is None and scores.classes is not None
            classes = classes if scores.count == 1 or is_own_question else None
        elif classes is None and scores.count > 1:
            raise InputError(
                f"The model has {scores.count} outputs that are not rival classes. Choose one with "
                "output=."
            )
        elif scores.count > 2:
            self._output = None
            if threshold is not None:
                raise InputError(
                    f"A threshold cannot decide between {scores.count} classes. Leave it out, or "
                    "choose the class that it applies to with output=."
                )
        if threshold is not None and self._has_probabilities and not 0 <= threshold <= 1:
            raise InputError(f"threshold is a probability from 0 to 1 here, not {threshold!r}.")
        self._threshold, self._classes = threshold, classes
        if classes is None and (threshold is not None or labels is not None):
            if threshold is None and not self._has_probabilities:
                raise InputError("These labels need a threshold= that divides the model's output.")
            classes = [False, True]
        self._labels = None if classes is None else _labels(classes, labels)

    @property
    def has_labels(self) -> bool:
        return self._labels is not None

    def decide(self, rows: Aligned) -> tuple[np.ndarray, list[Decision]]:
        """The live model's (rows, outputs) in the explained scale, and each row's decision."""
        outputs = self._explainer.outputs(rows)
        if outputs.shape[1] != len(self.base):
            raise ChangedModelError
        responses = self._responses(rows, outputs)
        if self._labels is None:
            k = self._output
            assert k is not None
            signs = np.where(outputs[:, k] >= self.base[k], 1, -1).tolist()
            return outputs, [
                Decision(response, None, k, sign)
                for response, sign in zip(responses[:, k].tolist(), signs, strict=True)
            ]
        if self._threshold is None and self._scores.classes == self._classes is not None:
            return outputs, self._by_class(self._own_labels(rows, outputs), outputs, responses)
        if self._threshold is None and self._classes is not None:
            labels = self._call("predict", rows)
            return outputs, self._by_class(labels, outputs, responses)
        k = self._output
        assert k is not None
        is_above = responses[:, k] >= (0.5 if self._threshold is None else self._threshold)
        if self._threshold is None and self._scores.classes is not None:  # one class or the rest
            is_above = self._own_labels(rows, outputs) == self._scores.labels[k]
        return outputs, [
            Decision(self._labels[above], self._confidence(p if above else 1 - p), k, 2 * above - 1)
            for above, p in zip(is_above.tolist(), responses[:, k].tolist(), strict=True)
        ]

    def _call(self, method: str, rows: Aligned) -> np.ndarray:
        own = self._explainer.model_rows(rows)
        return as_labels(fork_safe(self._model.call, method, own), rows.table.n_rows)

    def _responses(self, rows: Aligned, outputs: np.ndarray) -> np.ndarray:
        """Probabilities, or a regression's own prediction, for each output."""
        link, shape = self._scores.link, (len(outputs), -1)
        if self._asks_probabilities:
            return self._call("predict_proba", rows).reshape(shape)[:, -len(self.base) :]
        if self._model.is_regressor and link.kind != "identity":
            return self._call("predict", rows).reshape(shape).astype(np.float64)
        return link(outputs)  # type: ignore[no-any-return]

    def _own_labels(self, rows: Aligned, outputs: np.ndarray) -> np.ndarray:
        """What ``predict`` gives. Clear scores of a stock tree or linear model spare that call."""
        scores, model = self._scores, self._model
        is_implied = self._explainer.method in ("tree", "linear") and model.decides_by_score
        if model.decisions is not None:
            rivals = np.sort(
                outputs if scores.count > 1 else np.c_[outputs, 0 * outputs + scores.cutoff]
            )
            if not is_implied or (rivals[:, -1] - rivals[:, -2]).min() < _NEARLY_TIED:
                return self._call("predict", rows)
        return np.take(as_levels(scores.classes), scores.winners(outputs))

    def _by_class(
        self, labels: np.ndarray, outputs: np.ndarray, responses: np.ndarray
    ) -> list[Decision]:
        assert self._labels is not None
        if labels.ndim > 1:
            raise InputError("The model gives several labels for a row. Choose one with output=.")
        decisions, is_score = [], self._scores.unit != "class label"
        codes = positions_in(labels.tolist(), self._classes).tolist()
        for row, code in enumerate(codes):
            # A rule of the model's own may give a label that is none of its classes.
            label = json_value(labels[row]) if code < 0 else self._labels[code]
            toward = code if code >= 0 else int(self._scores.winners(outputs[row : row + 1])[0])
            k = toward if self._output is None else self._output
            if not is_score:
                decisions.append(
                    Decision(label, None, k, 1 if outputs[row, k] >= self.base[k] else -1)
                )
                continue
            is_single = len(self.base) == 1
            chance = float(responses[row, 0 if is_single else toward])
            chance = 1 - chance if is_single and not toward else chance
            sign = 1 if toward == (1 if is_single else k) else -1
            decisions.append(
                Decision(label, None if code < 0 else self._confidence(chance), k, sign)
            )
        return decisions

    def _confidence(self, probability: float) -> float | None:
        return min(1.0, max(0.0, probability)) if self._has_probabilities else None

    def pushes(self, outputs: np.ndarray, values: np.ndarray, decision: Decision) -> np.ndarray:
        """How much each player pushed toward the decision, from one row's (players, outputs)."""
        own = values[:, decision.output] * decision.sign
        if self._output is None and self._scores.unit == "margin":
            # Raising a class's margin only helps it if the margins of its rivals rise less.
            rivals = outputs.copy()
            rivals[decision.output] = -np.inf
            weights = np.exp(rivals - rivals.max())
            own = own - values @ (weights / weights.sum())
        return own  # type: ignore[no-any-return]


def _scores_of(explainer: BaseExplainer, base: np.ndarray) -> Output:
    """The explained output. A function whose outputs are shares of 1 counts as a classifier."""
    output = explainer.output
    if output.classes is None and output.count > 1:
        if explainer.adapter.classes is not None and "pair" in output.unit:
            raise ModelError(
                "This model's margins compare pairs of classes, so none of them decides. "
                "Set its decision_function_shape to 'ovr', and make a new explainer."
            )
        shares = output.link(base)
        if (
            shares.min() >= 0
            and abs(shares.sum() - 1) < 1e-6
            and not explainer.adapter.is_regressor
        ):
            link = PROBABILITY if output.link.kind == "identity" else output.link
            return dataclasses.replace(output, link=link, classes=list(range(output.count)))
    return output


def _labels(classes: list[Any], labels: Any) -> list[Any]:
    if isinstance(labels, Mapping):
        if unknown := [key for key in labels if key not in classes]:
            raise InputError(f"labels has {listing(unknown)}; the classes are {listing(classes)}.")
        labels = [labels.get(name, name) for name in classes]
    elif labels is not None and (np.ndim(labels) != 1 or len(labels) != len(classes)):
        raise InputError(f"labels must hold one label for each of the classes {listing(classes)}.")
    return [json_value(label) for label in (classes if labels is None else labels)]


def describe(name: str, value: Any, typical: Any, is_category: bool) -> str:
    """Such as "income is 21,000, below the typical 48,000"."""
    if isinstance(value, dict):
        return f"{name} ({', '.join(f'{key} is {_shown(v)}' for key, v in value.items())})"
    if typical is None:
        return f"{name} is {_shown(value)}"
    if value == typical:
        return f"{name} is {_shown(value)}, which is typical"
    if is_category or not (_is_number(value) and _is_number(typical)):
        return f"{name} is {_shown(value)} (typically {_shown(typical)})"
    digits = next((d for d in range(4, 17) if _shown(value, d) != _shown(typical, d)), 17)
    side = "above" if value > typical else "below"
    return f"{name} is {_shown(value, digits)}, {side} the typical {_shown(typical, digits)}"


def headline(decision: Decision, has_labels: bool) -> str:
    if not has_labels:
        return f"The prediction is {_shown(decision.label)}"
    if decision.confidence is None:
        return f"The decision is {decision.label}"
    percent = round(100 * decision.confidence)
    sure = "over 99%" if percent == 100 else "under 1%" if percent == 0 else f"{percent}%"
    return f"The decision is {decision.label} (probability {sure})"


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _shown(value: Any, digits: int = 4) -> str:
    if not _is_number(value):
        return "missing" if value is None else str(value)
    if 10 ** (digits - 1) <= abs(value) < 1e15 or type(value) is int:
        return f"{round(value):,}" if abs(value) >= 10_000 else str(round(value))
    return f"{value:.{digits}g}"
