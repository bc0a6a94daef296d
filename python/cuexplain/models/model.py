"""What every method may ask of a model. Each library's adapter subclasses :class:`Model`."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from cuexplain.core.errors import ModelError, UnsupportedModelError
from cuexplain.data.features import Features
from cuexplain.data.players import Groups
from cuexplain.data.table import Table
from cuexplain.models.compiled import CompiledModel
from cuexplain.models.ensemble import Ensemble
from cuexplain.models.frame_or_array import as_array, first_call, is_frame
from cuexplain.models.heads import BOTH_CLASSES, Head
from cuexplain.models.libraries import class_labels, column_names, is_a, library_root, reads_text
from cuexplain.models.linear import Linear, read_linear
from cuexplain.models.links import Link
from cuexplain.models.output import PROBABILITY, UNKNOWN, Output
from cuexplain.models.readers import unsupported
from cuexplain.models.returned import as_labels, as_matrix
from cuexplain.models.structures import Structure

Decomposition: TypeAlias = tuple[Structure, Head]

RESPONSES = ("auto", "raw", "probability")
_PREDICTING = re.compile(r"predict|decision_function|score_samples|^_?apply$")
_is_predicting = functools.lru_cache(maxsize=1024)(_PREDICTING.search)


class Model:
    """A fitted model behind one interface. Make one with ``as_model``.

    This class serves any estimator with scikit-learn's methods. An adapter overrides what its
    library does otherwise. Rows and tables must have their columns in the model's order.

    Attributes
    ----------
    given
        What the user passed: an estimator, a bound method, a function or a path.
    estimator
        The object that is called. It is the user's own, so calls follow any later refit.
    bound_method
        The name of the method, if the user passed a bound method.
    libraries
        The libraries whose prediction code the adapter knows.
    has_margin
        Whether :meth:`call` takes ``"margin"``, for a margin that no method of its own gives.
    absent
        What an entry that a sparse matrix does not store means to the model.
    is_live
        Whether a library computes the margins, so that our reading can be checked against them.
    takes_codes
        Whether the library takes an array of category codes in place of a frame.
    takes_host_rows
        Whether a model that prefers device arrays also takes host rows, as every library's does.
    gives_both_classes
        Whether ``predict_proba`` has two columns for two classes, and not only the second's.
    """

    libraries: tuple[str, ...] = ()
    has_margin = False
    absent = 0.0
    is_live = True
    takes_codes = False
    takes_host_rows = True
    gives_both_classes = True
    bound_method: str | None = None

    def __init__(self, estimator: Any) -> None:
        self.given = self.estimator = estimator

    @property
    def name(self) -> str:
        return type(self.estimator).__name__

    def bind(self, method: Any) -> None:
        """Stand for one bound method of the estimator."""
        self.given, self.bound_method = method, method.__name__

    def not_fitted(self) -> ModelError:
        return ModelError(f"This {self.name} is not fitted. Call its fit method first.")

    # Columns

    @property
    def columns(self) -> tuple[str, ...] | None:
        """The names of the columns that the model was trained on, if it kept any."""
        return column_names(self.estimator)

    @property
    def n_columns(self) -> int | None:
        return getattr(self.estimator, "n_features_in_", None) or None

    def features(
        self,
        data: Table | None,
        *,
        feature_names: Sequence[Any] | None = None,
        groups: Groups = None,
        what: str = "the background",
    ) -> Features:
        """The model's columns. Without ``data`` the model must be a sum of trees."""
        if self.takes_documents:
            raise UnsupportedModelError(
                f"This {self.name} takes documents, not the rows of a table. Explain it with "
                "Explainer(model, maskers.Text()) or LimeExplainer(model, maskers.Text())."
            )
        columns, count = self.columns, self.n_columns
        if data is None:
            inputs = self.trees().inputs
            columns, count = inputs.names, inputs.n_columns
        elif not self.is_stock and self.is_live:
            # Other code may invent names, or list only the columns that it kept. Such a model
            # gets the data as it is, and may reject it.
            fits = set(columns or ()) == set(data.names or columns or ())
            columns, count = columns if fits and count in (None, data.n_columns) else None, None
        features = Features(
            columns, count, data, feature_names=feature_names, groups=groups, what=what
        )
        self.adopt_columns(features.columns, features.count)
        return features

    def adopt_columns(self, names: tuple[str, ...] | None, count: int) -> None:
        """Tell a model that does not record its columns which ones it is given."""
        return

    @property
    def takes_documents(self) -> bool:
        """Whether the model is known to take a list of strings."""
        return any(map(reads_text, self.steps[:1]))

    def use_tokenizer(self, tokenizer: Any) -> None:
        """Offer a masker's tokenizer to a model that takes token ids."""
        return

    def category_columns(self) -> dict[int, Sequence[Any] | None]:
        """The columns that the model encodes as categories, with their levels where known."""
        return {}

    @property
    def steps(self) -> list[Any]:
        """The transformers that rows pass through before :attr:`final`."""
        return []

    @property
    def final(self) -> Model:
        """The model inside any pipelines and searches."""
        return self

    def final_columns(self) -> tuple[str, ...] | None:
        """The names of the columns that :attr:`final` sees, if the steps can tell."""
        names = None
        with contextlib.suppress(AttributeError, ValueError):
            for step in self.steps:
                names = step.get_feature_names_out(names)
            if names is not None:
                return tuple(map(str, names))
        return self.final.columns

    # Calling

    @property
    def classes(self) -> list[Any] | None:
        """The labels of a classifier with one target, else None."""
        return class_labels(self.estimator)

    @property
    def decisions(self) -> list[Any] | None:
        """The labels that :meth:`decide` chooses from, or None if it gives a quantity."""
        return self.classes

    @property
    def is_regressor(self) -> bool:
        """Whether the model is known to predict quantities. A function may predict anything."""
        return self.classes is None and is_a(self.estimator, "RegressorMixin")

    def has(self, method: str) -> bool:
        if method == "margin":
            return self.has_margin and self.overridden is None
        return hasattr(self.estimator, method)

    def method_for(self, response: str) -> str:
        """The method that gives ``"auto"``, ``"raw"`` or ``"probability"``."""
        scores = ["decision_function"] * (self.classes is not None)
        preferred = {
            "auto": ["predict_proba", *scores, "predict"],
            "raw": ["margin", "decision_function", "predict_proba", "predict"],
            "probability": ["predict_proba"],
        }[response]
        for method in filter(self.has, preferred):
            return method
        raise UnsupportedModelError(
            f"This {self.name} gives no probability: it has no {preferred[0]}. "
            "Pass another response, or a function."
        )

    def call(self, method: str, rows: Any) -> Any:
        """Whatever the method returns for ``rows``. The model's own exceptions pass through."""
        return getattr(self.estimator, method)(rows)

    def rows_for(self, table: Table) -> Any:
        """Any table that the model's structure takes, as the library takes it."""
        return table.native

    @property
    def predicts_slowly(self) -> bool:
        """Whether the library takes several times as long over many rows as the compiled trees."""
        return False

    def takes_device_arrays(self, data_on_gpu: bool) -> bool:
        return data_on_gpu

    def output(self, method: str, count: int) -> Output:
        """What the ``count`` outputs of ``method`` mean."""
        if method == "predict_proba":
            return Output("probability", count, PROBABILITY, self.classes)
        if method == "predict_log_proba":
            return Output("log probability", count, Link("exp"), self.classes)
        if method in ("margin", "decision_function"):
            return self.margin_output(count)
        return Output("class label" if self.gives_labels(method) else "model output", count)

    def gives_labels(self, method: str) -> bool:
        return method == "predict" and self.classes is not None

    def decide(self, rows: Any) -> np.ndarray:
        """The model's own prediction for each row: a label for a classifier, on the host."""
        return as_labels(self.call("predict", rows), rows.shape[0])

    def favoured(self, method: str, rows: Any) -> np.ndarray:
        """The class that the scores of ``method`` favour for each row."""
        scores = as_matrix(self.call(method, rows), rows.shape[0], on_host=True)
        return np.take(self.classes or [], self.output(method, scores.shape[1]).winners(scores))

    @property
    def decides_by_score(self) -> bool:
        """Whether :meth:`decide` is known to give the class that the scores favour."""
        return self.is_stock

    @property
    def probability_threshold(self) -> float | None:
        """The probability of the second class from which :meth:`decide` gives it, if it says."""
        return None

    # Structure

    @functools.cached_property
    def overridden(self) -> str | None:
        """The name of a prediction method of the library's that other code has replaced."""
        bases = type(self.estimator).__mro__
        known = [cls for cls in bases if library_root(cls) in self.libraries]
        for owner in (self.estimator, *(cls for cls in bases if cls not in known)):
            for name, value in list(getattr(owner, "__dict__", {}).items()):
                is_method = _is_predicting(name) and (callable(value) or hasattr(value, "__get__"))
                if is_method and any(name in vars(cls) for cls in known):
                    return name
        return None

    @functools.cached_property
    def is_stock(self) -> bool:
        """Whether the model predicts with nothing but its library's own code."""
        owner = next((cls for cls in type(self.estimator).__mro__ if "predict" in vars(cls)), None)
        return self.overridden is None and library_root(owner) in self.libraries

    def check_not_overridden(self) -> None:
        if self.overridden is not None:
            raise unsupported(self.estimator, f"its {self.overridden} is overridden")

    def read(self) -> Structure:
        """A copy of the trees or coefficients. Raises ``UnsupportedModelError`` if it has none."""
        if hasattr(self.estimator, "coef_") and hasattr(self.estimator, "intercept_"):
            return read_linear(self.estimator)
        raise unsupported(self.given, "it is not a tree model of a library that cuexplain reads")

    @functools.cached_property
    def _reading(self) -> Structure | str:
        try:
            self.check_not_overridden()
            return self.read()
        except KeyError as error:
            reason = f"this version of its library stores it without {error}; please report that"
            return str(unsupported(self.estimator, reason))
        except UnsupportedModelError as error:
            return str(error)

    def structure(self) -> Structure | None:
        """The trees or coefficients as they were when first asked for; None if there are none.

        Use them only once ``models.verification`` has found that they agree with the model.
        """
        return None if isinstance(self._reading, str) else self._reading

    def required_structure(self) -> Structure:
        """The structure, or an ``UnsupportedModelError`` that says why there is none."""
        if isinstance(self._reading, str):
            raise UnsupportedModelError(self._reading)
        return self._reading

    def decomposition(self, method: str) -> Decomposition:
        """A structure, and the head that turns its margins into what ``method`` gives."""
        structure, link = self.required_structure(), self.link_to(method)
        if isinstance(structure, Ensemble):
            structure = self.trees()
        elif not self.is_stock:
            raise unsupported(self.estimator, "it predicts with code of its own")
        if link is None:
            raise unsupported(
                self.estimator, f"its {method} is not a known function of its margins"
            )
        head: Head = () if link.kind in ("identity", "probability") else (link,)
        is_mirrored = method == "predict_proba" and structure.n_outputs == 1
        return structure, (*head, BOTH_CLASSES) if is_mirrored and self.gives_both_classes else head

    def trees(self) -> Ensemble:
        """The structure if it is a sum of trees. If not, raises an error that says why."""
        reading = self.required_structure()
        if not isinstance(reading, Ensemble):
            raise unsupported(self.estimator, "it is not a sum of trees")
        return reading

    def linear(self) -> Linear:
        """The structure if it is linear. If not, raises an error that says why."""
        if isinstance(self._reading, Linear):
            return self._reading
        why = "is not a linear model with coef_ and intercept_"
        if self.overridden is not None:
            why = f"overrides {self.overridden}, so its coefficients may not describe it"
        elif hasattr(self.estimator, "coef_") and hasattr(self.estimator, "intercept_"):
            raise UnsupportedModelError(self._reading)
        raise UnsupportedModelError(
            f"This {self.name} {why}. Use Explainer, which picks a method, or pass "
            "(coef, intercept)."
        )

    @functools.cached_property
    def compiled(self) -> CompiledModel:
        """The trees, ready to run."""
        return CompiledModel(self.trees())

    @property
    def link(self) -> Link:
        """How the margins become the model's probabilities or its prediction."""
        structure = self.structure()
        return UNKNOWN if structure is None else structure.link

    def margins(self, table: Table) -> np.ndarray:
        """The live model's own (rows, outputs) of what the structure adds up to."""
        returned = self.call(self.method_for("raw"), self.rows_for(table))
        return as_matrix(returned, table.n_rows, on_host=True)

    def margin_output(self, count: int) -> Output:
        """What :meth:`margins` mean."""
        return Output(self.link.margin_unit, count, self.link, self.classes)

    def link_to(self, method: str) -> Link | None:
        """How the margins become what ``method`` gives, or None if that is not known."""
        link = self.link
        if method in ("margin", "decision_function"):
            return Link()
        if method == "predict_proba":
            return link if Output(link=link).gives_probabilities else None
        return link if method == "predict" and self.classes is None and link != UNKNOWN else None

    def gains(self) -> tuple[np.ndarray, str]:
        """What the splits on each column gained in training, in any unit, and its name."""
        if not hasattr(self.estimator, "feature_importances_"):
            raise self.no_gains()
        gains = as_matrix(np.nan_to_num(self.estimator.feature_importances_)[None], 1)
        return gains[0], "impurity decrease"

    def no_gains(self) -> UnsupportedModelError:
        return UnsupportedModelError(
            f"This {self.name} records no gains of splits. "
            "Use permutation_importance, which takes any model."
        )


class Function(Model):
    """A plain function of rows, which is explained as it is."""

    bound_method: str | None = "__call__"
    takes_host_rows = False
    _needs_arrays: bool | None = None  # unknown until it has been given a frame

    @property
    def name(self) -> str:
        return "function"

    def call(self, method: str, rows: Any) -> Any:
        function = getattr(self.estimator, method)
        if self._needs_arrays is False or not is_frame(rows):
            return function(rows)
        if self._needs_arrays:
            return function(as_array(rows))
        returned, self._needs_arrays = first_call(function, rows)
        return returned

    def has(self, method: str) -> bool:
        return method == "__call__"

    def decide(self, rows: Any) -> np.ndarray:
        return as_labels(self.call(self.bound_method or "__call__", rows), rows.shape[0])


class Booster(Model):
    """A model without scikit-learn's interface, whose objective says what its numbers mean.

    A subclass gives :attr:`link`, :attr:`classes` and the ``"margin"``, from which the other
    outputs follow.
    """

    has_margin = True
    gives_both_classes = False

    @property
    def predict_gives(self) -> str:
        """Which of our methods the library's own ``predict`` is."""
        return "predict"

    def bind(self, method: Any) -> None:
        super().bind(method)
        if self.bound_method == "predict":
            self.bound_method = self.predict_gives

    @property
    def is_regressor(self) -> bool:
        return self.classes is None and not self.has("predict_proba")

    def has(self, method: str) -> bool:
        if self.overridden:
            return method == self.predict_gives
        if method == "predict_proba":
            return Output(link=self.link).gives_probabilities
        return method in ("margin", "predict")

    def call(self, method: str, rows: Any) -> Any:
        if self.gives_labels(method):
            return self.favoured("predict_proba" if self.has("predict_proba") else "margin", rows)
        if method not in ("predict", "predict_proba"):
            return Model.call(self, method, rows)
        return self.link(as_matrix(self.call("margin", rows), rows.shape[0]))
