"""The model behind an explainer: its columns, its predictions, and whether it has changed."""

from __future__ import annotations

import abc
import contextlib
import dataclasses
import operator
import os
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import expit

import cuexplain
from cuexplain.core.device import to_host
from cuexplain.core.errors import InputError, InputTypeError, ModelError, UnsupportedModelError
from cuexplain.data.players import Players
from cuexplain.data.table import FrameTable, Table
from cuexplain.explain.mixer import Mixer
from cuexplain.models import libraries
from cuexplain.models.compiled import CompiledModel
from cuexplain.models.ensemble import Ensemble
from cuexplain.models.linear import read_linear
from cuexplain.models.predictor import Predictor
from cuexplain.models.readers import read_ensemble
from cuexplain.models.trust import on_fresh_thread
from cuexplain.production.fingerprint import fingerprint
from cuexplain.shapley.games import logit

_TOLERANCE = 1e-5  # of the largest output: a float32 model may round otherwise in another batch


class ChangedModelError(ModelError):
    def __init__(self, *message: str) -> None:
        super().__init__(
            *message
            or [
                "The model no longer gives the outputs that it gave when the explainer was made. "
                "Make a new explainer and a new pipeline; they can use the same cache."
            ]
        )


class Served(abc.ABC):
    """An *answer* is a (2 + players, outputs) matrix for one row: the prediction in the explained
    scale, the model's response (for a classifier, probabilities), and then the contributions.

    Attributes
    ----------
    classes
        The labels, if the outputs decide between classes.
    has_probabilities
        Whether the responses are probabilities.
    absent
        What a sparse matrix's missing entries mean.
    """

    classes: list[Any] | None = None
    has_probabilities = False
    absent = 0.0
    first_rows: int  # to explain before looking at the clock
    _columns: tuple[str, ...] | None
    _n_columns: int

    def __init__(self, explainer: Any) -> None:
        self.explainer, self.background = explainer, explainer.background
        self.scale: str = getattr(explainer, "scale", "model output")
        self.base = np.atleast_1d(to_host(explainer.expected_value)).astype(np.float64)

    def order(self, table: Table, what: str = "X") -> np.ndarray | None:
        """Where each of the explainer's columns stands in ``table``; None if they are in order."""
        return libraries.match_model_columns(table, self._columns, self._n_columns, what)

    def ordered(self, table: Table, what: str = "X") -> Table:
        order = self.order(table, what)
        return table if order is None else table.select(order)

    def labels(self, table: Table) -> list[str]:
        return list(table.names or self._columns or table.labels)

    @abc.abstractmethod
    def players(self, ordered: Table) -> Players:
        """The players as the explainer names them, for a table in its column order."""

    @abc.abstractmethod
    def state(self) -> bytes | None:
        """What the explainer computes with now, as a key; None if that cannot be known."""

    @abc.abstractmethod
    def predict(self, table: Table) -> np.ndarray:
        """The first two lines of each row's answer, without the explainer."""

    @abc.abstractmethod
    def answer(self, table: Table, predictions: np.ndarray | None) -> np.ndarray:
        """``predictions`` are those of :meth:`predict`, if the values do not give them."""

    def confirm(self, key: bytes | None, table: Table, predictions: Any) -> bool:
        """After explaining, whether the answers may be kept under ``key``."""
        return True

    def values(self, table: Table) -> np.ndarray:
        is_whole = table.names is None or isinstance(table, FrameTable)
        values = to_host(self.explainer.shap_values(table.native if is_whole else table))
        return values.reshape(table.n_rows, -1, len(self.base))


class ServedTrees(Served):
    """The explainer has its own copy of the trees, so the key is made once."""

    first_rows = 256

    def __init__(self, explainer: Any) -> None:
        if explainer.model_output == "log_loss":
            raise InputError("A loss is no prediction. Use model_output='raw' or 'probability'.")
        super().__init__(explainer)
        self.ensemble: Ensemble = explainer.ensemble
        inputs, link, n_outputs = self.ensemble.inputs, self.ensemble.link, len(self.base)
        self._columns = inputs.names or (self.background and self.background.table.names)
        self._n_columns, self.absent = inputs.n_columns, inputs.absent
        self._compiled = CompiledModel(self.ensemble)
        self._is_raw = explainer.model_output == "raw"
        self.has_probabilities = link.kind in ("logistic", "softmax", "probability")
        classes = self.ensemble.classes
        if classes is None and link.kind == "softmax":
            classes = list(range(n_outputs))
        is_multilabel = link.kind == "logistic" and n_outputs > 1
        if classes is not None and len(classes) == max(n_outputs, 2) and not is_multilabel:
            self.classes = classes
        self._trees = _tree_fingerprint(self.ensemble)
        options = ("model_output", "groups", "feature_names", "dtype", "device", "background")
        parts = [cuexplain.__version__, self._trees, self.ensemble.own_values]
        self._key = self._trees and fingerprint(parts + [getattr(explainer, o) for o in options])
        self._watch: _Watch | None = None
        self.state()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_watch": None}

    def players(self, ordered: Table) -> Players:
        names = self.explainer.feature_names or ordered.names or self._columns or ordered.labels
        return Players.of(names, self.explainer.groups)

    def state(self) -> bytes | None:
        if self._watch is None or self._watch.is_touched():
            model = self.explainer.model
            is_live = not isinstance(model, (str, os.PathLike, Ensemble))
            watch = _Watch(model if is_live else None)
            if is_live and self._trees != _tree_fingerprint(
                read_ensemble(model, allow_own_values=True)
            ):
                raise ChangedModelError
            self._watch = watch
        return self._key

    def predict(self, table: Table) -> np.ndarray:
        ensemble, table = self.ensemble, self.ordered(table).on_host()
        if ensemble.own_margins is None:
            margins = self._compiled.margins(table, "cpu")
        else:
            if ensemble.own_values is None:
                ensemble.inputs.matrix(table, self._compiled.edges.features)  # refuses bad rows
            margins = to_host(on_fresh_thread(ensemble.own_margins, table))
        margins = margins.astype(np.float64).reshape(table.n_rows, -1)
        responses = ensemble.link(margins)
        return np.stack([margins if self._is_raw else responses, responses], axis=1)

    def answer(self, table: Table, predictions: np.ndarray | None) -> np.ndarray:
        values = self.values(table)  # the explainer checks that they add up
        answers = np.empty((len(values), values.shape[1] + 2, values.shape[2]))
        answers[:, 2:] = values
        answers[:, 0] = outputs = np.add.reduce(values, 1, np.float64) + self.base
        answers[:, 1] = self.ensemble.link(outputs) if self._is_raw else outputs
        return answers


def _tree_fingerprint(ensemble: Ensemble) -> bytes | None:
    return fingerprint(dataclasses.replace(ensemble, own_margins=None, own_values=None))


class _Watch:
    """A quick sign of a refit: fitting rebinds or lengthens attributes, or adds boosting rounds."""

    def __init__(self, model: Any) -> None:
        self._attributes: list[tuple[dict[str, Any], list[Any]]] = []
        self._counts: list[tuple[Callable[[], int], int]] = []
        parts = [] if model is None else [model]
        for part in parts:
            attributes = getattr(part, "__dict__", {})
            self._attributes.append((attributes, list(attributes.values())))
            counters = [v.__len__ for v in attributes.values() if isinstance(v, list)]
            if libraries.is_a(part, "Booster"):
                counters.append(getattr(part, "num_boosted_rounds", None) or part.num_trees)
            self._counts += [(count, count()) for count in counters]
            parts += [step[1] for step in attributes.get("steps", ())]
            inner = [
                "best_estimator_",
                "_Booster",
                *["estimator"] * libraries.is_a(part, "FrozenEstimator"),
            ]
            parts += [attributes[name] for name in inner if name in attributes]

    def is_touched(self) -> bool:
        for attributes, seen in self._attributes:
            if len(attributes) != len(seen) or any(map(operator.is_not, attributes.values(), seen)):
                return True
        return any(count() != seen for count, seen in self._counts)


class ServedCalls(Served):
    """The explainer calls a live model, so the state of both is read on every request."""

    first_rows = 4

    def __init__(self, explainer: Any) -> None:
        super().__init__(explainer)
        table, model = self.background.table, explainer.model
        self._is_linear = getattr(explainer, "method", None) == "linear"
        self._is_logit = getattr(explainer, "link", None) == "logit"
        self._mixer: Any = None if self._is_linear else getattr(explainer, "_mixer", None)
        if self._mixer is None and not self._is_linear:
            self._mixer = self._matching_mixer(model)
        estimator = model if self._is_linear else self._mixer.predictor.estimator
        estimator = libraries.fitted_model(estimator)
        self._columns = table.names or libraries.column_names(estimator)
        self._n_columns = table.n_columns
        self._probabilities: Mixer | None = None
        if self.scale == "margin":
            if len(self.base) > 1 and libraries.scores_pairs(estimator):
                raise ModelError(
                    "This model's margins compare pairs of classes, so none of them decides. "
                    "Set its decision_function_shape to 'ovr', and make a new explainer."
                )
            with contextlib.suppress(UnsupportedModelError):
                self._probabilities = Mixer(Predictor(estimator, "probability"), table)
        n_outputs = len(self.base)
        is_distribution = n_outputs > 1 and self.base.min() >= 0 and abs(self.base.sum() - 1) < 1e-6
        self.has_probabilities = (
            self.scale in ("probability", "log-odds", "log probability")
            or self._probabilities is not None
            or (bool(is_distribution) and self.scale == "model output")
        )
        classes = libraries.class_labels(estimator)
        if classes is None and self.has_probabilities:
            shares = self._responses(self.base)
            classes = list(range(n_outputs)) if abs(shares.sum() - 1) < 1e-6 else None
        is_score = self.has_probabilities or self.scale == "margin"
        if is_score and classes is not None and len(classes) == max(n_outputs, 2):
            self.classes = classes
        self._checked: tuple[bytes | None, bytes | None] = None, None  # a state, and its key

    def _matching_mixer(self, model: Any) -> Mixer:
        for response in ("auto", "raw"):
            self._mixer = Mixer(Predictor(model, response), self.background.table)
            if self._fits_background():
                return self._mixer  # type: ignore[no-any-return]
        raise ChangedModelError

    def players(self, ordered: Table) -> Players:
        explainer = self.explainer
        players = getattr(explainer, "_players", None)
        if players is not None and (explainer._is_named or ordered.names is None):
            return players  # type: ignore[no-any-return]
        labels = getattr(explainer, "_labels", None) if self._columns or not ordered.names else None
        labels = labels or ordered.labels
        if players is None:
            return Players.of(labels)
        own = zip(players.names, players.first_columns.tolist(), strict=True)
        groups = explainer._groups or {}
        return Players([n if n in groups else labels[c] for n, c in own], players.of_column)

    def _fingerprint(self) -> bytes | None:
        return fingerprint([cuexplain.__version__, self.explainer])

    def state(self) -> bytes | None:
        state, (checked, key) = self._fingerprint(), self._checked
        return key if state is not None and state == checked else state

    def confirm(self, key: bytes | None, table: Table, predictions: Any) -> bool:
        # A model may change its own state when called, by counting its calls, say. If its outputs
        # stay as they were, the new state takes over the key. A change between requests never does.
        if key is not None and self._checked[1] == key and self._checked[0] == self._fingerprint():
            return True
        if not self._fits_background():
            raise ChangedModelError
        if key is None or not np.array_equal(self.predict(table), predictions):
            return False
        self._checked = self._fingerprint(), key
        return True

    def _fits_background(self) -> bool:
        """Whether what the explainer took from the model when it was made still holds."""
        explainer, table = self.explainer, self.background.table
        if self._is_linear:
            coef = read_linear(explainer.model).coef_for(table)
            if not np.array_equal(coef, explainer._coef):
                return False
        elif libraries.is_a(explainer.model, "BaseSearchCV") and (
            libraries.fitted_model(explainer.model) is not self._mixer.predictor.estimator
        ):
            return False  # refitting a search makes a new estimator
        outputs = self._outputs(table)
        if hasattr(explainer, "_mixer"):
            now, before = outputs, explainer._outputs
        else:
            now, before = self.background.weights @ outputs, self.base
        slack = _TOLERANCE * abs(outputs).max()
        return bool(now.shape == before.shape and abs(now - before).max() <= slack)

    def _outputs(self, table: Table) -> np.ndarray:
        if not self._is_linear:
            return _call(self._mixer, table)
        linear = read_linear(self.explainer.model)
        coef = linear.coef_for(self.background.table)
        outputs = to_host(table.numbers()) @ coef + linear.intercept
        if not np.isfinite(outputs).all():
            raise InputError("X has missing or infinite values, which a linear model cannot take.")
        return outputs  # type: ignore[no-any-return]

    def _responses(self, predictions: np.ndarray) -> np.ndarray:
        inverse: Any = {"log-odds": expit, "log probability": np.exp}.get(self.scale)
        return predictions if inverse is None else inverse(predictions)

    def predict(self, table: Table) -> np.ndarray:
        table = self.ordered(table)
        outputs = self._outputs(table)
        if outputs.shape[1] != len(self.base):
            raise ChangedModelError
        predictions = logit(outputs) if self._is_logit else outputs
        responses = self._responses(predictions)
        if self._probabilities is not None:
            responses = _call(self._probabilities, table)[:, -len(self.base) :]
        return np.stack([predictions, responses], axis=1)

    def answer(self, table: Table, predictions: np.ndarray | None) -> np.ndarray:
        assert predictions is not None
        return np.concatenate([predictions, self.values(table)], axis=1)


def _call(mixer: Mixer, table: Table) -> np.ndarray:
    mixer = mixer.widened(table)
    return to_host(mixer.predict(mixer.encode(table)))


def serve(explainer: Any) -> Served:
    explainer = getattr(explainer, "explainer", explainer)  # the one that Explainer chose
    needed = ("shap_values", "expected_value", "model", "background")
    if all(hasattr(explainer, name) for name in needed):
        if hasattr(explainer, "ensemble"):
            return ServedTrees(explainer)
        if explainer.background is not None:
            return ServedCalls(explainer)
    raise InputTypeError(
        f"A pipeline needs a cuexplain explainer of table rows that has shap_values, not a "
        f"{type(explainer).__name__}. Pass cuexplain.Explainer(model, background)."
    )
