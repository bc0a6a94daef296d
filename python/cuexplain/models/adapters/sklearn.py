"""scikit-learn: its estimators, and the pipelines and searches that hold other models."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from cuexplain.core.errors import ModelError
from cuexplain.data.table import SparseTable, Table, as_table
from cuexplain.models.adapters import as_model
from cuexplain.models.heads import Affine
from cuexplain.models.libraries import is_a, library_root, predicts
from cuexplain.models.links import Link
from cuexplain.models.model import Decomposition, Model
from cuexplain.models.output import UNKNOWN, Output
from cuexplain.models.readers import sklearn as reader
from cuexplain.models.readers import unsupported
from cuexplain.models.readers.pipeline import behind_steps
from cuexplain.models.rows import for_sklearn
from cuexplain.models.structures import Structure
from cuexplain.models.wrappers import Wrapper

_OWN_LABEL_RULE = ("BaseSVC", "OneVsOneClassifier", "OutlierMixin")
_BINARIZERS = ("label_binarizer_", "_label_binarizer")
_SMALL_TREE_NODES = 1000  # in a larger tree, testing every split is no faster than a walk


def adapt(candidate: Any) -> Model | None:
    if not predicts(candidate):
        return None
    if is_a(candidate, "Pipeline"):
        return Pipeline(candidate)
    if is_a(candidate, "FrozenEstimator"):
        return _Holder(candidate, "estimator")
    if is_a(candidate, "BaseSearchCV") and hasattr(candidate, "best_estimator_"):
        return _Holder(candidate, "best_estimator_")
    if is_a(candidate, "BaseThresholdClassifier"):
        return _Threshold(
            candidate, "estimator_" if hasattr(candidate, "estimator_") else "estimator"
        )
    if is_a(candidate, "SelfTrainingClassifier") and hasattr(candidate, "estimator_"):
        return _Holder(candidate, "estimator_")
    if is_a(candidate, "RFE") and hasattr(candidate, "estimator_"):
        return _Selection(candidate)
    if is_a(candidate, "OutlierMixin"):
        return OutlierDetector(candidate)
    from cuexplain.models.adapters.sklearn_combinations import ADAPTERS

    for cls in type(candidate).__mro__:
        if cls.__name__ in ADAPTERS and library_root(cls) == "sklearn":
            return ADAPTERS[cls.__name__](candidate)
    return Estimator(candidate)


class Estimator(Model):
    libraries: tuple[str, ...] = ("sklearn",)

    def __init__(self, estimator: Any) -> None:
        super().__init__(estimator)
        self.has_margin = is_a(estimator, "HistGradientBoostingRegressor")
        if is_a(estimator, "BaseSearchCV") and hasattr(estimator, "cv_results_"):
            raise ModelError("This search kept no best estimator. Fit it with refit=True.")
        # A user's own estimator need not follow the trailing-underscore rule.
        if library_root(type(estimator)) in self.libraries and not is_fitted(estimator):
            raise self.not_fitted()

    def call(self, method: str, rows: Any) -> Any:
        return super().call("_raw_predict" if method == "margin" else method, rows)

    def rows_for(self, table: Table) -> Any:
        is_dense_only = (
            is_a(self.estimator, "BaseHistGradientBoosting", "_PLS")
            or getattr(self.estimator, "_sparse", None) is False
        )
        if isinstance(table, SparseTable) and is_dense_only:
            table = as_table(table.numbers())
        return for_sklearn(table, self.columns)

    @property
    def predicts_slowly(self) -> bool:
        if is_a(self.estimator, "BaseForest"):
            return self.estimator.estimators_[0].tree_.node_count <= _SMALL_TREE_NODES  # type: ignore[no-any-return]
        return is_a(self.estimator, "BaseHistGradientBoosting")

    def takes_device_arrays(self, data_on_gpu: bool) -> bool:
        return False

    def output(self, method: str, count: int) -> Output:
        is_by_pairs = getattr(self.estimator, "decision_function_shape", None) == "ovo"
        if method == "decision_function" and is_by_pairs and count > 1:
            return Output("margin between a pair of classes", count, UNKNOWN)
        return super().output(method, count)

    @property
    def decides_by_score(self) -> bool:
        inner = getattr(self.estimator, "final_estimator_", None)
        if inner is not None and not as_model(inner).decides_by_score:
            return False
        binarizers = (getattr(self.estimator, name, None) for name in _BINARIZERS)
        if any(getattr(own, "y_type_", "").startswith("multilabel") for own in binarizers):
            return False
        is_voted = getattr(self.estimator, "voting", None) == "hard"
        return self.is_stock and not (is_voted or is_a(self.estimator, *_OWN_LABEL_RULE))

    def read(self) -> Structure:
        estimator = self.estimator
        if hasattr(estimator, "coef_") and hasattr(estimator, "intercept_"):
            return super().read()
        members = getattr(estimator, "estimators_", None)
        first = members[0] if isinstance(members, list) and members else None
        if is_a(first, "BaseDecisionTree") and (name := as_model(first).overridden):
            raise unsupported(estimator, f"its members override {name}")
        return reader.read(estimator)

    def margins(self, table: Table) -> np.ndarray:
        margins = super().margins(table)
        is_mean = self.link.kind == "exp" and not self.has_margin  # a generalised linear model's
        return np.log(margins) if is_mean else margins

    def gains(self) -> tuple[np.ndarray, str]:
        estimator = self.estimator
        if is_a(estimator, "BaseHistGradientBoosting"):
            nodes = np.concatenate([tree.nodes for own in estimator._predictors for tree in own])
            splits = nodes[nodes["is_leaf"] == 0]
            columns = self.trees().inputs.feature_column[splits["feature_idx"]]
            return np.bincount(columns, splits["gain"], estimator.n_features_in_), "total gain"
        if not is_a(estimator, "BaseBagging") or is_a(estimator, "IsolationForest"):
            return super().gains()
        gains = np.zeros(estimator.n_features_in_)
        for member, own in zip(estimator.estimators_, estimator.estimators_features_, strict=True):
            np.add.at(gains, own, as_model(member).gains()[0])
        return gains, "impurity decrease"


class OutlierDetector(Estimator):
    """``predict`` gives 1 for an inlier and -1 for an outlier. Higher scores are more normal."""

    def method_for(self, response: str) -> str:
        has_score = response != "probability" and self.has("decision_function")
        return "decision_function" if has_score else super().method_for(response)

    def output(self, method: str, count: int) -> Output:
        if method in ("decision_function", "score_samples"):
            return Output("inlier score", count, UNKNOWN)
        return super().output(method, count)

    @property
    def decisions(self) -> list[Any]:
        return [-1, 1]

    def margins(self, table: Table) -> np.ndarray:
        if not is_a(self.estimator, "IsolationForest"):
            return super().margins(table)
        scores = self.estimator.score_samples(self.rows_for(table))
        usual = reader.mean_path_length(np.array(self.estimator.max_samples_))
        return -np.log2(-scores)[:, None] * usual  # type: ignore[no-any-return]

    def margin_output(self, count: int) -> Output:
        is_forest = is_a(self.estimator, "IsolationForest")
        return Output("path length" if is_forest else "inlier score", count, UNKNOWN)

    def decomposition(self, method: str) -> Decomposition:
        forest = self.estimator
        if not is_a(forest, "IsolationForest") or method not in (
            "decision_function",
            "score_samples",
        ):
            return super().decomposition(method)
        usual = float(reader.mean_path_length(np.array(forest.max_samples_)))
        offset = forest.offset_ if method == "decision_function" else 0.0
        return self.trees(), (
            Link("exp", -np.log(2) / max(usual, 1e-300)),
            Affine(-np.eye(1), -offset),
        )

    def link_to(self, method: str) -> Link | None:
        is_margin = method == "decision_function" and not is_a(self.estimator, "IsolationForest")
        return Link() if is_margin else None


class _Holder(Wrapper):
    """A search or a frozen estimator, which predicts as the model inside it does."""

    libraries = ("sklearn",)

    def __init__(self, estimator: Any, attribute: str) -> None:
        self._attribute = attribute
        super().__init__(estimator)

    def inner_estimator(self) -> Any:
        return getattr(self.estimator, self._attribute)


class _Threshold(_Holder):
    """Has the scores of the model inside it, and labels of its own."""

    decides_by_score = False

    @property
    def probability_threshold(self) -> float | None:
        estimator = self.estimator
        least = getattr(estimator, "best_threshold_", getattr(estimator, "threshold", "auto"))
        if isinstance(least, str) or estimator.response_method == "decision_function":
            return None
        is_of_first = getattr(estimator, "pos_label", None) == (self.classes or [0])[0]
        return float(1 - least if is_of_first else least)

    def call(self, method: str, rows: Any) -> Any:
        return self.estimator.predict(rows) if method == "predict" else super().call(method, rows)


class Pipeline(Wrapper):
    libraries: tuple[str, ...] = ("sklearn",)
    _adopted: tuple[tuple[str, ...] | None, int | None] = None, None

    def inner_estimator(self) -> Any:
        return self.estimator.steps[-1][1]

    @property
    def _own_steps(self) -> list[Any]:
        """Samplers act only in training, and have no transform."""
        return [step for _, step in self.estimator.steps[:-1] if hasattr(step, "transform")]

    @property
    def steps(self) -> list[Any]:
        return self._own_steps + self.inner.steps

    @property
    def _recorded(self) -> tuple[tuple[str, ...] | None, int | None]:
        first = Model(self._own_steps[0]) if self._own_steps else self.inner
        count = first.n_columns or (first.columns and len(first.columns))
        return (first.columns, count) if count else self._adopted

    @property
    def columns(self) -> tuple[str, ...] | None:
        return self._recorded[0]

    @property
    def n_columns(self) -> int | None:
        return self._recorded[1]

    def adopt_columns(self, names: tuple[str, ...] | None, count: int) -> None:
        self._adopted = names, count
        if not self._own_steps:
            super().adopt_columns(names, count)

    def category_columns(self) -> dict[int, Sequence[Any] | None]:
        if not self._own_steps:
            return self.inner.category_columns()
        return dict(_encoded(self.estimator, range(self.n_columns or 0)))

    def call(self, method: str, rows: Any) -> Any:
        if method != "margin" and (self.overridden or hasattr(self.inner.estimator, method)):
            return Model.call(self, method, rows)
        return self.inner.call(method, self._transform(rows))

    def _transform(self, rows: Any) -> Any:
        for step in self._own_steps:
            rows = step.transform(rows)
        return rows

    def rows_for(self, table: Table) -> Any:
        if not self._own_steps:
            return self.inner.rows_for(table)
        return for_sklearn(table, self.columns).copy()  # a step may work in place

    def takes_device_arrays(self, data_on_gpu: bool) -> bool:
        if not self._own_steps:
            return self.inner.takes_device_arrays(data_on_gpu)
        library = library_root(type(self._own_steps[0]))
        return library == "cuml" or (data_on_gpu and not is_a(self._own_steps[0], "BaseEstimator"))

    def read(self) -> Structure:
        return self._behind_steps(super().read())

    def decomposition(self, method: str) -> Decomposition:
        structure, head = super().decomposition(method)
        is_own = structure is self.inner.structure()
        return self.required_structure() if is_own else self._behind_steps(structure), head

    def _behind_steps(self, structure: Structure) -> Structure:
        if not self._own_steps:
            return structure
        if self.n_columns is None:
            raise unsupported(self.estimator, "its first step does not say which columns it takes")
        return behind_steps(structure, self._own_steps, self.columns, self.n_columns)

    def margins(self, table: Table) -> np.ndarray:
        rows = as_table(self._transform(self.rows_for(table))) if self._own_steps else table
        return self.inner.margins(rows)


class _Selection(Pipeline):
    """Recursive feature elimination, which is its own first step."""

    def inner_estimator(self) -> Any:
        return self.estimator.estimator_

    @property
    def _own_steps(self) -> list[Any]:
        return [self.estimator]

    def category_columns(self) -> dict[int, Sequence[Any] | None]:
        return {}


def is_fitted(estimator: Any) -> bool:
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    try:
        check_is_fitted(estimator)
    except NotFittedError:
        return False
    return True


def _encoded(step: Any, positions: Sequence[int]) -> Iterator[tuple[int, Sequence[Any] | None]]:
    """Those of ``positions`` that reach an encoder with no more than their gaps filled."""
    if is_a(step, "Pipeline"):
        for _, part in step.steps:
            yield from _encoded(part, positions)
            if not (part is None or is_a(part, "SimpleImputer", "str")):
                break  # any other step may change or move columns
    elif is_a(step, "ColumnTransformer") and step.n_features_in_ == len(positions):
        for name, part, _ in step.transformers_:
            yield from _encoded(
                part, [positions[p] for p in step._transformer_to_input_indices[name]]
            )
    elif len(getattr(step, "categories_", ())) == len(positions) > 0:
        yield from zip(positions, step.categories_, strict=True)
    elif predicts(step) and len(positions):
        yield from ((positions[p], own) for p, own in as_model(step).category_columns().items())
