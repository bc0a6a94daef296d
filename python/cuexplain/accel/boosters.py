"""shap's ``TreeExplainer`` on XGBoost, LightGBM and CatBoost models, which cuexplain reads itself.

shap's constructor parses such a model in Python, which can take longer than all the rest. Here it
is stopped at that point, and finished only if something reads ``explainer.model``.
"""

from __future__ import annotations

import contextvars
import copy
import functools
import warnings
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
import shap
from shap.utils import safe_isinstance

from cuexplain.accel.dispatch import Unsupported, attempt, need
from cuexplain.core.memo import Memo
from cuexplain.models.adapters import as_model
from cuexplain.models.containers import is_container, open_rows
from cuexplain.models.offsets import read_offsets
from cuexplain.shapley.tree import TreeExplainer

# The classes that shap knows, and the way from each to its booster.
_CLASSES: list[tuple[str, list[str], Callable[[Any], Any]]] = [
    ("xgboost", ["core.Booster"], lambda model: model),
    (
        "xgboost",
        ["sklearn.XGBClassifier", "sklearn.XGBRegressor", "sklearn.XGBRanker"],
        lambda model: model.get_booster(),
    ),
    ("lightgbm", ["basic.Booster"], lambda model: model),
    (
        "lightgbm",
        ["sklearn.LGBMClassifier", "sklearn.LGBMRegressor", "sklearn.LGBMRanker"],
        lambda model: model.booster_,
    ),
    ("catboost", ["core.CatBoost"], lambda model: model),
]


@dataclass
class _Source:
    """A booster, and how shap calls it."""

    library: str
    booster: Any
    missing: float | None = None
    tree_limit: int | None = None

    @classmethod
    def of_model(cls, model: Any) -> _Source | None:
        for library, names, booster_of in _CLASSES:
            if safe_isinstance(model, [f"{library}.{name}" for name in names]):
                need(as_model(model).overridden is None, "its predict is overridden")
                source = cls(library, booster_of(model), getattr(model, "missing", None))
                if library == "xgboost" and hasattr(source.booster, "best_iteration"):
                    source.tree_limit = (source.booster.best_iteration + 1) * source.round_size()
                return source
        return None

    @classmethod
    def of_parsed(cls, parsed: Any) -> _Source:
        need(parsed.model_type in {row[0] for row in _CLASSES}, "the model is not a booster")
        missing = getattr(parsed, "_xgb_dmatrix_props", {}).get("missing")
        return cls(parsed.model_type, parsed.original_model, missing, parsed.tree_limit)

    def round_size(self) -> int:
        """How many trees XGBoost adds in a round."""
        return len(self.booster[:1].get_dump())

    def revision(self) -> Any:
        """What changes when the booster is trained on in place."""
        if self.library == "catboost":
            return self.booster.tree_count_, self.booster.get_metadata().get("model_guid")
        is_xgboost = self.library == "xgboost"
        return self.booster.num_boosted_rounds() if is_xgboost else self.booster.num_trees()

    def explainer(self, data: np.ndarray | None, tree_limit: int | None) -> TreeExplainer:
        booster, limit = self.booster, (self.tree_limit if tree_limit is None else tree_limit) or -1
        is_limited = limit > 0
        need(self.missing is None or np.isnan(self.missing), "the model has its own missing value")
        if self.library == "xgboost" and is_limited:
            rounds = limit // self.round_size()
            need(0 < rounds <= self.revision(), "tree_limit is outside the model's rounds")
            booster = booster[:rounds]
        elif self.library == "lightgbm":
            header = booster.model_to_string(num_iteration=1).partition("Tree=")[0]
            need("average_output" not in header, "LightGBM's values of a forest are no means")
            stopped = 0 < booster.best_iteration < booster.current_iteration()
            need(not stopped, "the booster has trees past its best iteration")
            if is_limited:
                booster = type(booster)(model_str=booster.model_to_string(num_iteration=limit))
        elif self.library == "catboost":
            need(not is_limited, "shap takes no tree_limit for CatBoost")
        if data is None:
            return TreeExplainer(booster)
        # shap reads a background as bare numbers, and has its own rules for categories among them.
        model = as_model(booster)
        trees = model.trees()
        has_categories = len(trees.nodes.listing_nodes) or trees.inputs.levels
        need(not has_categories and not model.category_columns(), "the model has categories")
        return TreeExplainer(model, _numbers(data))


@dataclass
class _Deferred:
    """What one of shap's explainers has in place of its parsed model."""

    source: _Source
    ours: TreeExplainer
    settings: tuple[Any, ...]
    construct: Callable[[Any], None]


class _Stop(Exception):
    """Leaves shap's constructor."""


_deferred: weakref.WeakKeyDictionary[Any, _Deferred] = weakref.WeakKeyDictionary()
_others: weakref.WeakKeyDictionary[Any, Memo] = weakref.WeakKeyDictionary()
_before_parsing: contextvars.ContextVar[Callable[[], None] | None] = contextvars.ContextVar(
    "before_parsing", default=None
)


def constructor(original: Callable[..., None]) -> Callable[..., None]:
    """``TreeExplainer.__init__``, which checks its arguments and cuts the background as ever."""

    @functools.wraps(original)
    def __init__(
        self: Any,
        model: Any,
        data: Any = None,
        model_output: Any = "raw",
        *arguments: Any,
        **options: Any,
    ) -> None:
        def defer() -> _Deferred:
            source = _Source.of_model(model)
            need(source and model_output == "raw", "shap's parsed model is needed")
            assert source is not None
            if self.data is not None:
                is_interventional = self.feature_perturbation == "interventional"
                need(is_interventional and source.library != "catboost", "shap's parse is needed")
            # A later fit gives a wrapper a new booster, which shap would not have seen.
            kept, masker = model if source.booster is model else copy.copy(model), self.masker
            return _Deferred(
                source,
                source.explainer(self.data, None),
                _settings(self, source),
                lambda blank: original(blank, kept, masker, model_output, *arguments, **options),
            )

        def stop_if_deferred() -> None:
            if deferred := attempt(defer):
                _deferred[self] = deferred
                raise _Stop

        _deferred.pop(self, None)
        token = _before_parsing.set(stop_if_deferred)
        try:
            original(self, model, data, model_output, *arguments, **options)
        except _Stop:
            del self.model
            self.model_output = model_output
            expected = np.array(_deferred[self].ours.expected_value, ndmin=int(self.data is None))
            self.expected_value = expected[()]
        finally:
            _before_parsing.reset(token)

    return __init__


def parser(original: Callable[..., None]) -> Callable[..., None]:
    """``TreeEnsemble.__init__``."""

    @functools.wraps(original)
    def __init__(self: Any, *arguments: Any, **options: Any) -> None:
        if (hook := _before_parsing.get()) is not None:
            _before_parsing.set(None)
            hook()
        original(self, *arguments, **options)

    return __init__


def supports(original: Callable[[Any, Any], bool]) -> Any:
    """``TreeExplainer.supports_model_with_masker``, which in shap parses the model to find out."""

    def is_booster(model: Any) -> bool:
        source = _Source.of_model(model)
        # Of a fitted model of these libraries, shap fails to parse only some of XGBoost's.
        return source is not None and (source.library != "xgboost" or bool(as_model(model).trees()))

    @functools.wraps(original)
    def supports_model_with_masker(model: Any, masker: Any) -> bool:
        takes_masker = masker is None or isinstance(masker, shap.maskers.Independent)
        return (takes_masker and attempt(is_booster, model)) or original(model, masker)

    return staticmethod(supports_model_with_masker)


def parse(explainer: Any) -> None:
    """Finish shap's constructor, if it was stopped."""
    deferred = _deferred.get(explainer)
    if deferred is None:
        return
    blank = object.__new__(shap.TreeExplainer)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the first run has given them
        deferred.construct(blank)
    if explainer.data is deferred.settings[0]:
        explainer.data, explainer.data_missing = blank.data, blank.data_missing
    for name, value in vars(blank).items():
        vars(explainer).setdefault(name, value)
    _deferred.pop(explainer, None)


def parse_all() -> None:
    for explainer in list(_deferred):
        parse(explainer)


def missing_attribute(explainer: Any, name: str) -> Any:
    if name in ("model", "full_tree_expected_value"):
        parse(explainer)
    return object.__getattribute__(explainer, name)


def state(explainer: Any) -> dict[str, Any]:
    """A pickle is a plain shap explainer, which opens where there is no cuexplain."""
    parse(explainer)
    return vars(explainer)


def values(
    explainer: Any, X: Any, tree_limit: int | None, approximate: bool, **options: Any
) -> np.ndarray:
    need(not approximate, "approximate=True is another method")
    source, ours = _ours(explainer, tree_limit)
    if explainer.data is not None:
        need(not is_container(X) and np.ndim(X) in (1, 2), "X is not a dense table")
        return ours.shap_values(_numbers(X), silent=True)
    table, expected = _open(source, ours, X)
    dtype = np.float32 if source.library == "xgboost" else np.float64
    found = ours.shap_values(table, silent=True).astype(dtype, copy=False)
    explainer.expected_value = _as_library_gives(expected.astype(dtype))
    return found


def pairs(explainer: Any, X: Any, tree_limit: int | None, **options: Any) -> Any:
    need(explainer.data is None, "shap's parsed model is needed")
    source, ours = _ours(explainer, tree_limit)
    need(tree_limit is None or source.library == "xgboost", "shap's parsed model is needed")
    table, expected = _open(source, ours, X)
    found = ours.shap_interaction_values(table, silent=True)
    if source.library == "catboost":
        return list(np.moveaxis(found, -1, 0)) if len(expected) > 1 else found
    dtype = np.float32 if source.library == "xgboost" else np.float64
    if source.library == "xgboost" or len(expected) > 1:
        explainer.expected_value = _as_library_gives(expected.astype(dtype))
    return found.astype(dtype, copy=False)


def _settings(explainer: Any, source: _Source) -> tuple[Any, ...]:
    return explainer.data, explainer.feature_perturbation, source.revision()


def _ours(explainer: Any, tree_limit: int | None) -> tuple[_Source, TreeExplainer]:
    deferred = _deferred.get(explainer)
    if deferred is not None and "model" not in vars(explainer):
        source, now = deferred.source, _settings(explainer, deferred.source)
        is_unchanged = now[0] is deferred.settings[0] and now[1:] == deferred.settings[1:]
        if is_unchanged and tree_limit is None:
            return source, deferred.ours
    else:
        source = _Source.of_parsed(explainer.model)
        need(explainer.model.model_output == "raw", "shap's parsed model is needed")
    is_path_dependent = explainer.feature_perturbation == "tree_path_dependent"
    need(explainer.data is None and is_path_dependent, "shap's parsed model is needed")
    key = (id(source.booster), source.revision(), source.tree_limit, tree_limit)
    kept = _others.setdefault(explainer, Memo(2))
    return kept.get(key, lambda: (source, source.explainer(None, tree_limit)))


def _open(source: _Source, ours: TreeExplainer, X: Any) -> tuple[Any, np.ndarray]:
    """The rows as the library reads them, and the first row's expected value."""
    need(is_container(X) or len(getattr(X, "shape", ())) == 2, "X is not a table")
    is_sparse = scipy.sparse.issparse(X)
    need(not is_sparse or source.library != "lightgbm", "LightGBM's values of sparse X are sparse")
    if isinstance(X, pd.DataFrame) and source.library != "catboost":
        X = X.set_axis(range(X.shape[1]), axis=1)  # these two ignore names
    table, offset = open_rows(X, ours.ensemble)
    need(table.n_rows and not table.device.is_gpu, "X has no rows on the host")
    need(ours.features.order(table) is None, "the columns of X are not in the model's order")
    added = 0 if offset is None else read_offsets(offset, table.n_rows, ours.ensemble)[0]
    return table, np.atleast_1d(ours.expected_value) + added


def _as_library_gives(expected: np.ndarray) -> Any:
    return list(expected) if len(expected) > 1 else expected[0]


def _numbers(rows: Any) -> np.ndarray:
    need(not scipy.sparse.issparse(rows), "the rows are sparse")
    if isinstance(rows, pd.DataFrame):
        need(not any(dtype == "category" for dtype in rows.dtypes), "the rows have categories")
    try:
        if isinstance(rows, (pd.DataFrame, pd.Series)):
            return rows.to_numpy(np.float64, na_value=np.nan)
        return np.asarray(rows, np.float64)
    except (TypeError, ValueError) as error:
        raise Unsupported("the rows are not all numbers") from error
