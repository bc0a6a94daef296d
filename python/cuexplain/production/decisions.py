"""From a model's outputs to decisions, and to what their reasons must push toward."""

from __future__ import annotations

import dataclasses
import math
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from cuexplain.core.device import to_host
from cuexplain.core.errors import ChangedModelError, InputError, ModelError, listing
from cuexplain.data.columns import as_levels, positions_in
from cuexplain.data.features import Aligned
from cuexplain.data.table import ArrayTable, FrameTable
from cuexplain.decisions.reasons import Direction, find_toward
from cuexplain.explain.base import BaseExplainer
from cuexplain.models.output import PROBABILITY, Output
from cuexplain.models.returned import as_labels
from cuexplain.models.rows import as_codes
from cuexplain.models.verification import fork_safe
from cuexplain.production.rows import json_value

_FEW_ROWS = 1024


@dataclasses.dataclass(frozen=True)
class Decisions:
    """What was decided for some rows.

    Attributes
    ----------
    outputs, responses
        (rows, outputs) of the live model: in the explained scale, and as probabilities or
        predictions.
    labels, confidences
        Each row's decision, and its probability or None, as plain Python objects.
    classes
        The position of each decision among the labels, or -1.
    explained
        The output that each row's decision rests on.
    scores
        The response of the output that the reasons are for; of two classes, the second's.
    direction, is_toward_decision
        What each row's reasons push toward, and whether that is its decision.
    """

    outputs: np.ndarray
    responses: np.ndarray
    labels: list[Any]
    confidences: list[float | None]
    classes: np.ndarray
    explained: np.ndarray
    scores: np.ndarray
    direction: Direction
    is_toward_decision: np.ndarray


class Decider:
    """Decides by the live model. See ``ExplanationPipeline`` for the options.

    Attributes
    ----------
    base
        The expected value of each output.
    output_names
        The class of each output, or else its position; None for a lone output without a class.
    labels
        What the decisions are called, or None if they are quantities.
    """

    def __init__(
        self,
        explainer: BaseExplainer,
        labels: Any = None,
        threshold: Any = None,
        output: Any = None,
        toward: Any = None,
    ) -> None:
        is_number = isinstance(threshold, numbers.Real) and not isinstance(threshold, bool)
        if threshold is not None and not (is_number and math.isfinite(threshold)):
            raise InputError(f"threshold must be a finite number, not {threshold!r}.")
        if callable(explainer.expected_value):
            raise InputError("A loss is no prediction. Use model_output='raw' or 'probability'.")
        self.explainer, self._model = explainer, explainer.adapter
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
        self.labels = None if classes is None else _labels(classes, labels)
        self._is_by_class = threshold is None and self._classes is not None
        self._is_score = scores.unit != "class label"
        self._least = threshold
        if threshold is None and self._classes == self._model.classes:
            self._least = self._model.probability_threshold
        self.toward = toward
        self._fixed = None if toward is None else self._find_toward(toward)

    @property
    def has_labels(self) -> bool:
        return self.labels is not None

    def needed_probability(self, position: int) -> float | None:
        """The threshold that one of two labels had to pass, if there is one."""
        if self._least is None or position < 0:
            return None
        return float(self._least if position else 1 - self._least)

    def _find_toward(self, toward: Any) -> tuple[int, int]:
        for known in (self.labels, self._classes):
            texts = list(map(str, known or ()))
            if known and (str(toward) in texts or (np.ndim(toward) == 0 and toward in known)):
                position = texts.index(str(toward)) if str(toward) in texts else known.index(toward)
                if self._scores.is_binary and self._classes is not None:
                    return position, 1
                outputs, signs = self._direction_of(np.array([position]))[:2]
                return int(outputs[0]), int(signs[0])
        scores = self._scores
        named = scores.labels if scores.count > 1 or scores.classes else []
        return find_toward(toward, scores, named, self._output)

    def _direction_of(self, classes: np.ndarray) -> Direction:
        """Toward the labels at these positions."""
        if self._output is None:
            return Direction(classes, np.ones_like(classes))
        raising = self._output if self._is_by_class and len(self.base) > 1 else 1
        return Direction(np.full_like(classes, self._output), 2 * (classes == raising) - 1)

    def decide(self, rows: Aligned) -> Decisions:
        """Call the live model on at least one row."""
        outputs = self.explainer.outputs(self._lightened(rows))
        if outputs.shape[1] != len(self.base):
            raise ChangedModelError
        responses, n_rows = self._responses(rows, outputs), len(outputs)
        confidences: list[Any] = [None] * n_rows
        if self.labels is None:
            classes, labels = np.full(n_rows, -1), responses[:, self._output].tolist()
            direction = self._away_from_base(outputs)
        else:
            classes, labels = self._classify(rows, outputs, responses)
            # A rule of the model's own may give a label that is none of its classes.
            is_other = classes < 0
            nearest = np.where(is_other, self._scores.winners(outputs), classes)
            direction = self._direction_of(nearest)
            if self._is_by_class and not self._is_score:
                direction = self._away_from_base(outputs)
            elif self._has_probabilities:
                chances = self._chances(responses, nearest).astype(object)
                confidences = np.where(is_other, None, chances).tolist()  # type: ignore[call-overload]
            if self._output is None and self._scores.unit == "margin":
                direction = direction._replace(margins=outputs)
        explained, is_own = direction.outputs, np.ones(n_rows, bool)
        if self._fixed is not None:
            is_same, is_along = explained == self._fixed[0], direction.signs == self._fixed[1]
            is_own = is_same == is_along if self._scores.is_binary else is_same & is_along
            direction = Direction.fixed(*self._fixed, n_rows)
        scores = responses[
            np.arange(n_rows), explained if self._scores.is_binary else direction.outputs
        ]
        return Decisions(
            outputs, responses, labels, confidences, classes, explained, scores, direction, is_own
        )

    def _lightened(self, rows: Aligned) -> Aligned:
        """A booster takes ten times as long to convert a small frame as to predict from codes.

        The explainer's own checks still hand it frames, and so hold the codes against it.
        """
        model, table = self._model, rows.table
        is_small_frame = isinstance(table, FrameTable) and table.n_rows <= _FEW_ROWS
        is_booster = self.explainer.method == "tree" and model.final.takes_codes and not model.steps
        if not (is_small_frame and is_booster):
            return rows
        return rows._replace(table=ArrayTable(as_codes(table.on_host(), model.trees())))

    def _away_from_base(self, outputs: np.ndarray) -> Direction:
        k = self._output
        assert k is not None
        return Direction(np.full(len(outputs), k), 2 * (outputs[:, k] >= self.base[k]) - 1)

    def _classify(
        self, rows: Aligned, outputs: np.ndarray, responses: np.ndarray
    ) -> tuple[np.ndarray, list[Any]]:
        """Each row's position among the labels, or -1, and its label."""
        assert self.labels is not None
        k, scores = self._output, self._scores
        if self._is_by_class:
            is_scored = scores.classes == self._classes
            own = self._own_labels(rows, outputs) if is_scored else self._call("predict", rows)
            if own.ndim > 1:
                raise InputError(
                    "The model gives several labels for a row. Choose one with output=."
                )
            classes = positions_in(own.tolist(), self._classes)
        elif self._threshold is None and scores.classes is not None and k is not None:
            own = self._own_labels(rows, outputs)  # one class or the rest
            classes = (own == scores.labels[k]).astype(np.intp)
        else:
            own = responses[:, k] >= (0.5 if self._threshold is None else self._threshold)
            classes = own.astype(np.intp)
        return classes, [
            json_value(own[row]) if position < 0 else self.labels[position]
            for row, position in enumerate(classes.tolist())
        ]

    def _chances(self, responses: np.ndarray, classes: np.ndarray) -> np.ndarray:
        if self._is_by_class and len(self.base) > 1:
            chances = responses[np.arange(len(classes)), classes]
        else:
            chances = responses[:, self._output].astype(np.float64)
            chances = np.where(classes, chances, 1 - chances)
        return np.minimum(1.0, np.maximum(0.0, chances))  # type: ignore[no-any-return]

    def _call(self, method: str, rows: Aligned) -> np.ndarray:
        own = self.explainer.model_rows(rows)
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
        is_implied = self.explainer.method in ("tree", "linear") and model.decides_by_score
        if model.decisions is not None and not is_implied:
            return self._call("predict", rows)
        labels = as_levels(scores.classes)[scores.winners(outputs)]
        tied = scores.nearly_tied(outputs)
        if len(tied) and model.decisions is not None:
            close = self.explainer.features.align(rows.given.rows(tied))
            labels[tied] = as_levels(self._call("predict", close))
        return labels  # type: ignore[no-any-return]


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
