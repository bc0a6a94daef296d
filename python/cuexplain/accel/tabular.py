"""shap's Kernel, Permutation, Exact and Linear explainers."""

from __future__ import annotations

import contextlib
import copy
import inspect
import re
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
import shap
from shap.utils._masked_model import link_reweighting
from sklearn.linear_model import lars_path_gram

from cuexplain.accel.dispatch import Unsupported, need
from cuexplain.core.errors import CuexplainError
from cuexplain.data.background import Background
from cuexplain.models.adapters import as_model
from cuexplain.shapley.auto import Explainer
from cuexplain.shapley.exact import ExactExplainer
from cuexplain.shapley.kernel import KernelExplainer
from cuexplain.shapley.linear import LinearExplainer
from cuexplain.shapley.permutation import PermutationExplainer

_MOST_ENUMERATED = 11  # features whose coalitions all fit in shap's default nsamples
_KERNEL_STEPS = ("explain", "varying_groups", "allocate", "addsample", "run", "solve")


def kernel_values(explainer: Any, X: Any, kwargs: dict[str, Any]) -> np.ndarray:
    _need_stock(explainer, shap.KernelExplainer, *_KERNEL_STEPS)
    data, link = explainer.data, str(explainer.link)
    need(not explainer.keep_index, "keep_index=True")
    need(type(explainer.link).__module__.startswith("shap."), "its link is the user's own")
    columns = [list(group) for group in data.groups or ()]
    need(columns == [[column] for column in range(len(columns))], "its features are grouped")
    l1_reg = kwargs.get("l1_reg", "num_features(10)")
    most_kept = re.fullmatch(r"num_features\(([1-9]\d*)\)", str(l1_reg))
    need(most_kept or l1_reg in (False, 0), f"l1_reg={l1_reg!r} depends on shap's own coalitions")

    names, order = getattr(explainer, "_background_columns", None), slice(None)
    need(not isinstance(X, pd.DataFrame) or X.columns.is_unique, "X repeats a column name")
    if isinstance(X, pd.DataFrame) and names is not None:  # from 0.54 on, shap matches them
        need(set(X.columns) == set(names), "X has other columns")
        X, order = X.loc[:, names], names.get_indexer(X.columns)
    rows = X.values if isinstance(X, (pd.DataFrame, pd.Series)) else X
    need(type(rows) is np.ndarray or scipy.sparse.issparse(rows), "X is not a table")
    need(rows.ndim in (1, 2) and rows.shape[0], "X is not a table")

    background = Background(data.data, data.weights)
    model, nsamples = _model(explainer.model.f, None), kwargs.get("nsamples", "auto")
    ours = _from_structure(model, background) if link == "identity" else None
    if ours is None:
        if nsamples == "auto" and _count_varying(rows, data.data) <= _MOST_ENUMERATED:
            nsamples = 2**_MOST_ENUMERATED
        ours = KernelExplainer(model, background, link=link, nsamples=nsamples, seed=_seed())
    values = ours.shap_values(rows, silent=kwargs.get("silent", False))
    values = values.reshape(-1, rows.shape[-1], explainer.D)
    if most_kept and int(most_kept[1]) < rows.shape[-1]:
        each = rows.tolil() if scipy.sparse.issparse(rows) else np.atleast_2d(rows)
        for row, own in enumerate(values):
            varying = explainer.varying_groups(each[row : row + 1])
            for output in own.T:
                output[varying] = _selected(output[varying], int(most_kept[1]))
    values = values[:, order] if explainer.vector_out else values[:, order, 0]
    return values if rows.ndim == 2 else values[0]


def _selected(values: np.ndarray, count: int) -> np.ndarray:
    """What shap's ``l1_reg="num_features(count)"`` makes of these Shapley values.

    shap takes the first features of a LARS path. Over all coalitions of M features, its regression
    has the Gram matrix ``I + (M - 2) / M`` and the Shapley values as its solution, so the path
    needs no coalitions. A refit then shares the others' values evenly among those taken.
    """
    if len(values) <= count or not values.any():
        return values
    order, coupling = np.argsort(values), 1 - 2 / len(values)
    ends = np.union1d(order[:count], order[-count:])  # the path takes from the extremes
    moments = (values[ends] + coupling * values.sum()) / abs(values).max()
    gram = np.eye(len(ends)) + coupling
    kept = ends[lars_path_gram(moments, gram, n_samples=1, max_iter=count)[1]]
    selected = np.zeros_like(values)
    selected[kept] = values[kept] + (values.sum() - values[kept].sum()) / len(kept)
    return selected


def linear_values(explainer: Any, X: Any) -> np.ndarray:
    need(explainer.feature_perturbation == "interventional", "its features are correlated")
    rows = X.values if isinstance(X, (pd.DataFrame, pd.Series)) else X
    parts = rows, explainer.mean, explainer.coef
    need(all(map(_is_numeric_array, parts)), "it is not of dense arrays of numbers")
    need(rows.ndim in (1, 2) and explainer.mean.ndim == 1, "X is not a table")
    ours = LinearExplainer((explainer.coef, np.zeros(explainer.coef.shape[:-1])), parts[1][None])
    values = ours.shap_values(rows).reshape(*rows.shape, *explainer.coef.shape[:-1])
    return values.astype(np.result_type(*parts), copy=False)


def explanation(explainer: Any, args: tuple[Any, ...], **options: Any) -> Any:
    """``Explainer.__call__``, through which all but the Tree and Kernel explainers go."""
    started = time.time()
    kinds = shap.LinearExplainer, shap.ExactExplainer, shap.PermutationExplainer
    kind = next((kind for kind in kinds if isinstance(explainer, kind)), None)
    need(kind, "cuexplain does not stand in for this explainer")
    _need_stock(explainer, kind, "explain_row")
    need(len(args) == 1, "the model takes several inputs")
    need(explainer.output_names is None, "it has output_names")
    X, names = args[0], copy.deepcopy(explainer.feature_names)
    if isinstance(X, pd.DataFrame):
        X, names = X.to_numpy(), list(X.columns)
    need(_is_numeric_array(X) and X.ndim == 2 and len(X), "X is not a dense table of numbers")
    need(names is None or np.ndim(names) == 1, "its feature_names are nested")
    fields: dict[str, Any]
    if kind is shap.LinearExplainer:
        values, expected = linear_values(explainer, X), explainer.expected_value
        fields = {"main_effects": values.reshape(*X.shape, -1).copy()}
    else:
        values, expected = _masked_values(explainer, X, **options)
        labels = getattr(explainer.model, "output_names", None)
        fields = {"output_names": None if labels is None else np.array(labels)}
    return shap.Explanation(
        values.reshape(X.shape) if values.size == X.size else values.reshape(*X.shape, -1),
        np.repeat(np.asarray(expected)[None], len(X), axis=0),
        X,
        feature_names=[f"Feature {i}" for i in range(X.shape[1])] if names is None else names,
        compute_time=time.time() - started,
        **fields,
    )


def _masked_values(
    explainer: Any,
    X: np.ndarray,
    max_evals: Any,
    error_bounds: bool,
    silent: bool,
    kwargs: dict[str, Any],
    **unused: Any,
) -> tuple[np.ndarray, np.ndarray]:
    """The values of the Exact or the Permutation explainer, and their expected value."""
    masker, is_exact = explainer.masker, isinstance(explainer, shap.ExactExplainer)
    need(type(masker) is shap.maskers.Independent, f"its masker is a {type(masker).__name__}")
    need(_is_numeric_array(masker.data), "its background is not a dense table of numbers")
    need(masker.data.shape[1:] == X.shape[1:], "X and the background differ in width")
    need(is_exact or not error_bounds, "error_bounds=True describes shap's own orders")
    order = kwargs.get("interactions", 1) if is_exact else 1
    need(order in (0, 1, 2), "it asks for interactions of more than two features")
    count = _count_varying(X, masker.data)
    if max_evals == "auto" or (is_exact and max_evals is None):
        max_evals = 2**count if is_exact else 20 * X.shape[1]
    need(max_evals >= (2**count if is_exact else 2 * count + 1), "max_evals may be too few")

    # The model gets what shap's masker gives: float64, as a frame if the background was one.
    def as_given(rows: np.ndarray) -> Any:
        rows = rows.astype(np.float64)
        return pd.DataFrame(rows, columns=masker.feature_names) if masker.output_dataframe else rows

    data, rows, wrapper = as_given(masker.data), as_given(X), explainer.model
    outputs = np.asarray(wrapper(data.copy()))
    is_plain = type(wrapper) is shap.models.Model and inspect.ismethod(wrapper.inner_model)
    model = _model(wrapper.inner_model if is_plain else wrapper, getattr(data, "columns", None))
    model, background, link = _linked(explainer, model, data, outputs)
    with_pairs = order is True or order == 2
    algorithms = ("tree",) if with_pairs else ("tree", "linear")
    ours: Any = _from_structure(model, background, algorithms) if link == "identity" else None
    if ours is None and is_exact:
        ours = ExactExplainer(model, background, link=link)
    elif ours is None:
        ours = PermutationExplainer(model, background, link=link, max_evals=max_evals, seed=_seed())
    if with_pairs:
        values = ours.shap_interaction_values(rows, method="shapley-taylor", silent=silent)
    else:
        values = ours(rows, silent=silent).values
    return values, np.reshape(ours.expected_value, outputs.shape[1:])


def _linked(explainer: Any, model: Any, data: Any, outputs: np.ndarray) -> tuple[Any, Any, str]:
    """The model, background and link that give the game of shap's masked model."""
    link = explainer.link
    if link is shap.links.identity:
        return model, Background(data), "identity"
    if not explainer.linearize_link:
        need(link is shap.links.logit, "its link is the user's own")
        return model, Background(data), "logit"
    # shap applies the link to each background row's output, and weighs the rows to make up for it.
    need(outputs.size == len(outputs), "it linearizes the link of several outputs")
    weights = link_reweighting(outputs.ravel(), link)
    return lambda rows: link(explainer.model(rows)), Background(data, weights), "identity"


def _model(function: Callable[[Any], Any], columns: Any) -> Any:
    """What cuexplain may call or read in place of ``function``, with no columns rearranged."""
    if inspect.ismethod(function):
        with contextlib.suppress(CuexplainError):
            names = as_model(function).columns
            if names is None or columns is None or names == tuple(map(str, columns)):
                return function
    return lambda rows: function(rows)


def _from_structure(
    model: Any, background: Background, algorithms: tuple[str, ...] = ("tree", "linear")
) -> Any:
    """An exact explainer of the model's trees or coefficients, if they add up to its output."""
    for algorithm in algorithms if inspect.ismethod(model) else ():
        with contextlib.suppress(CuexplainError):
            if as_model(model).is_stock:
                return Explainer(model, background, algorithm=algorithm)
    return None


def _need_stock(explainer: Any, kind: Any, *methods: str) -> None:
    for name in methods:
        if getattr(getattr(explainer, name), "__func__", None) is not getattr(kind, name):
            raise Unsupported(f"it has its own {name}")


def _is_numeric_array(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.kind in "fiub"


def _count_varying(rows: Any, data: Any) -> int:
    """At least as many as the columns in which any row differs from the background."""
    if not (_is_numeric_array(rows) and _is_numeric_array(data)) or rows.shape[-1] != data.shape[1]:
        return int(data.shape[1])
    return int(((data != data[0]).any(axis=0) | (np.atleast_2d(rows) != data[0]).any(axis=0)).sum())


def _seed() -> int:
    """shap samples from NumPy's global generator, so that ``np.random.seed`` repeats a result."""
    return int(np.random.randint(2**31 - 1))  # noqa: NPY002
