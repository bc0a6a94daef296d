"""Shapley values of Dask collections, past one machine or one GPU."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from cuexplain.core.device import Array, array_module
from cuexplain.core.errors import InputError, InputTypeError, listing, require
from cuexplain.explain.explanation import Explanation
from cuexplain.explain.jobs import Shared, check_explainer, partial_sums, summary_of_sums

__all__ = ["shap_values", "summary"]


def delayed(content: Any) -> Any:
    """One key of a graph, on which tasks depend instead of each carrying a copy of ``content``."""
    shared = Shared(content)
    return require("dask", "dask").delayed(shared, name=shared.key, traverse=False)


def shap_values(
    explainer: Any,
    collection: Any,
    *,
    check_additivity: bool = True,
    tree_limit: int | None = None,
    approximate: bool = False,
    nsamples: int | str | None = None,
    max_evals: int | str | None = None,
    npermutations: int | None = None,
    l1_reg: Any = None,
    silent: bool = True,
) -> Any:
    """Compute Shapley values lazily, partitioned like ``collection``.

    Options that you set go to ``explainer.shap_values``, which must take them.

    Parameters
    ----------
    explainer : explainer
        Any explainer that has ``shap_values``. Each task uses one thread, unless it was made with a
        positive ``n_jobs``.
    collection : Dask array or frame
        A two-dimensional Dask array, a Dask DataFrame or a dask-cudf frame.
    check_additivity : bool, default=True
        Whether a tree explainer checks that its values add up.
    tree_limit : int, optional
        For a tree explainer, how many of the first rounds to explain.
    approximate : bool, default=False
        Accepted only as False, for code written for shap.
    nsamples, max_evals, npermutations : int, optional
        The budget of a sampled method, under the name that its ``shap_values`` uses.
    l1_reg : str or float, optional
        As for ``KernelExplainer.shap_values``.
    silent : bool, default=True
        Whether to hide each task's progress bar.

    Returns
    -------
    Dask array or frame
        For an array, an array of (rows, features) or (rows, features, outputs). For a frame, a
        frame with the same index and one column for each feature, or for each ``feature:output``.

    Examples
    --------
    >>> import dask.array as da, cuexplain
    >>> explainer = cuexplain.LinearExplainer(([2.0, -1.0], 0.0), [[0.0, 0.0]])
    >>> values = cuexplain.dask.shap_values(explainer, da.ones((1000, 2), chunks=(250, 2)))
    >>> values.sum(axis=0).compute()
    array([ 2000., -1000.])
    """
    options = _given(
        check_additivity,
        approximate,
        tree_limit=tree_limit,
        nsamples=nsamples,
        max_evals=max_evals,
        npermutations=npermutations,
        l1_reg=l1_reg,
        silent=silent,
    )
    return _lazy_values(explainer, collection, options)[0]


def summary(
    explainer: Any,
    collection: Any,
    *,
    library: str | None = None,
    check_additivity: bool = True,
    tree_limit: int | None = None,
    approximate: bool = False,
    nsamples: int | str | None = None,
    max_evals: int | str | None = None,
    npermutations: int | None = None,
    l1_reg: Any = None,
    silent: bool = True,
) -> Any:
    """Compute ``Explanation.summary()`` of all rows. Only sums leave the workers.

    Parameters
    ----------
    explainer, collection
        As for ``shap_values``.
    library : str, optional
        ``"pandas"``, ``"polars"``, ``"pyarrow"`` or ``"cudf"``. By default, the first installed.
    check_additivity, tree_limit, approximate, silent
        As for ``shap_values``.
    nsamples, max_evals, npermutations, l1_reg
        As for ``shap_values``.

    Returns
    -------
    data frame
        Each ``feature``'s ``mean_abs`` and signed ``mean``, largest first.

    Examples
    --------
    >>> import dask.array as da, cuexplain
    >>> explainer = cuexplain.LinearExplainer(([2.0, -1.0], 0.0), [[0.0, 0.0]])
    >>> cuexplain.dask.summary(explainer, da.ones((1000, 2), chunks=(250, 2)))["mean"].tolist()
    [2.0, -1.0]
    """
    options = _given(
        check_additivity,
        approximate,
        tree_limit=tree_limit,
        nsamples=nsamples,
        max_evals=max_evals,
        npermutations=npermutations,
        l1_reg=l1_reg,
        silent=silent,
    )
    values, empty = _lazy_values(explainer, collection, options)
    titles = empty._by_feature()[0]
    values = values.to_dask_array() if hasattr(values, "to_dask_array") else values
    sums = values.map_blocks(
        partial_sums,
        drop_axis=[2] if values.ndim == 3 else None,
        chunks=((1,) * values.numblocks[0], (2 * len(titles) + 1,)),
        meta=np.empty((0, 0)),
    )
    return summary_of_sums(empty, sums.sum(axis=0).compute(), library)


def _given(check_additivity: bool, approximate: bool, **others: Any) -> dict[str, Any]:
    """The options that are not at their defaults: no explainer takes all of them."""
    others["check_additivity"] = None if check_additivity else False
    others["approximate"] = approximate or None
    return {name: value for name, value in others.items() if value is not None}


def _lazy_values(
    explainer: Any, collection: Any, options: dict[str, Any]
) -> tuple[Any, Explanation]:
    """The values, and an explanation of no rows, which tells their shape and checks the columns."""
    check_explainer(explainer)
    if not require("dask", "dask").is_dask_collection(collection) or not hasattr(
        type(collection), "ndim"
    ):
        raise InputTypeError(
            f"Pass a Dask array or frame, not {type(collection).__name__}. "
            "For rows in memory, call explainer.shap_values."
        )
    if collection.ndim != 2 or math.isnan(collection.shape[1]):
        raise InputError("The collection must have rows and a known number of columns.")
    build = _frame_values if hasattr(type(collection), "columns") else _array_values
    return build(explainer, collection, options)


def _array_values(explainer: Any, array: Any, options: dict[str, Any]) -> tuple[Any, Explanation]:
    xp = array_module(array._meta)
    empty = explainer(xp.zeros((0, array.shape[1]), array.dtype))
    values = array.rechunk({1: -1}).map_blocks(
        _explain_block,
        delayed(explainer),
        options,
        new_axis=[2] if len(empty.shape) == 3 else None,
        chunks=(array.chunks[0], *((size,) for size in empty.shape[1:])),
        meta=xp.empty((0,) * len(empty.shape), empty.values.dtype),
    )
    return values, empty


def _explain_block(block: Any, shared: Shared, options: dict[str, Any]) -> Array:
    return shared.open().shap_values(block, **options)


def _frame_values(explainer: Any, frame: Any, options: dict[str, Any]) -> tuple[Any, Explanation]:
    _check_category_codes(explainer, frame._meta)
    empty = explainer(frame._meta)
    titles, matrix = empty._by_feature()
    values = frame.map_partitions(
        _explain_partition,
        delayed(explainer),
        list(frame.columns),
        titles,
        options,
        meta=type(frame._meta)(matrix, columns=titles, index=frame._meta.index),
    )
    return values, empty


def _explain_partition(
    rows: Any,
    shared: Shared,
    columns: list[Any],
    titles: list[str],
    options: dict[str, Any],
) -> Any:
    if list(rows.columns) != columns:
        if differing := set(rows.columns) ^ set(columns):
            raise InputError(
                "The partitions' columns differ: not all have "
                f"{listing(sorted(differing, key=str))}. Give every partition the same columns."
            )
        rows = rows[columns]
    values = shared.open().shap_values(rows, **options)
    return type(rows)(values.reshape(len(rows), len(titles)), columns=titles, index=rows.index)


def _check_category_codes(explainer: Any, meta: Any) -> None:
    """Some models know categories only by code, and Dask numbers each partition's on its own."""
    inputs = getattr(getattr(explainer, "ensemble", None), "inputs", None)
    if inputs is None or not inputs.categories_are_codes:
        return
    from dask.dataframe.utils import has_known_categories

    table = explainer.features.align(meta).table
    named = inputs.levels_for(table)
    for position, (name, dtype) in enumerate(table.native.dtypes.items()):
        is_coded = str(dtype) == "category" and position not in named
        if is_coded and not has_known_categories(meta[name]):
            raise InputError(
                f"The model does not record the categories of column {name!r}, and their codes "
                "may differ between partitions. Call cat.set_categories with those of training."
            )
