"""Partial dependence and individual conditional expectation."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cuexplain.core.batching import Advance, allocate_result, batches, progress
from cuexplain.core.device import Array, manages_device
from cuexplain.core.errors import InputError, TooLargeError, check_choice, check_count, listing
from cuexplain.effects.from_trees import TreeCurves
from cuexplain.effects.grids import Axis, narrowest_float
from cuexplain.effects.model_on_table import ModelOnTable, as_keys
from cuexplain.effects.result import Effect

MAX_GRID_POINTS = 1_000_000
_ROWS_CALLED_BLINDLY = 4096  # before the number of outputs is known


@manages_device
def partial_dependence(
    model: Any,
    X: Any,
    features: Any,
    *,
    grid: Any = None,
    grid_resolution: int = 50,
    kind: str = "average",
    centered: bool = False,
    response: str = "auto",
    percentiles: tuple[float, float] = (0.05, 0.95),
    categorical: Sequence[str | int] = (),
    sample_weight: Any = None,
    is_gpu_model: bool | None = None,
    device: str = "auto",
    n_jobs: int | None = None,
    silent: bool = False,
) -> Effect:
    """Compute the model's mean output when every row is given each value of a feature in turn.

    Parameters
    ----------
    model : object
        A fitted estimator or booster, a torch module, or a function of rows.
    X : table
        The rows to average over.
    features : str, int, or a pair of them
        The feature or features, by name or position.
    grid : list, pair of lists, or dict, optional
        The values to try: a list, a pair of lists for a pair, or a dict by feature. By default
        every category, every value if there are at most ``grid_resolution``, else that many even
        steps between the ``percentiles``, rounded for an integer column.
    grid_resolution : int, default=50
        The most points in a default grid of numbers.
    kind : {"average", "individual", "both"}, default="average"
        ``"individual"`` and ``"both"`` also keep each row's own curve (ICE).
    centered : bool, default=False
        Subtract from every curve its value at the first grid point.
    response : {"auto", "probability", "raw"}, default="auto"
        ``"raw"``, ``"probability"``, or ``"auto"``: a classifier's probability (of the positive
        class if it has two), else ``predict``.
    percentiles : pair of float, default=(0.05, 0.95)
        The ends of a default grid, as quantiles of the column.
    categorical : list of str or int, default=()
        Columns of numbers that are codes of categories.
    sample_weight : array of shape (rows,), optional
        A weight for each row in the average, such as its exposure. The grid does not depend on it.
    is_gpu_model : bool, optional
        Whether the model takes GPU arrays. By default, inferred from the model and the data.
    device : str, default="auto"
        Where to compute: ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"cuda:N"``.
    n_jobs : int, optional
        The number of CPU threads. By default, one for each core.
    silent : bool, default=False
        Whether to hide the progress bar.

    Returns
    -------
    Effect
        The curve as ``.grid`` and ``.average``, and each row's as ``.individual``.

    Examples
    --------
    >>> import numpy as np, cuexplain
    >>> X = np.array([[0.0, 1.0], [1.0, 3.0]])
    >>> cuexplain.partial_dependence(lambda X: X[:, 0] * X[:, 1], X, 0, grid=[0, 1, 2]).average
    array([0., 2., 4.])
    """
    check_choice("kind", kind, ("average", "individual", "both"))
    setup = ModelOnTable(
        model, X, response, categorical, is_gpu_model, device, n_jobs, sample_weight
    )
    keys = as_keys(features)
    if len(keys) not in (1, 2):
        raise InputError(
            f"features must be one feature or a pair, not {len(keys)}. "
            "For a curve of each of many features, use partial_dependences."
        )
    if grid is not None and not isinstance(grid, Mapping):
        if len(keys) == 2 and not (hasattr(grid, "__len__") and len(grid) == 2):
            raise InputError("A pair of features needs a pair of grids, or a dict by feature.")
        grid = dict(zip(keys, grid if len(keys) == 2 else [grid], strict=True))
    axes = _axes(setup, keys, grid, grid_resolution, percentiles)
    return _effects(setup, [axes], kind, centered, silent)[0]


@manages_device
def partial_dependences(
    model: Any,
    X: Any,
    features: Sequence[str | int] | None = None,
    *,
    grid: Mapping[Any, Any] | None = None,
    grid_resolution: int = 50,
    kind: str = "average",
    centered: bool = False,
    response: str = "auto",
    percentiles: tuple[float, float] = (0.05, 0.95),
    categorical: Sequence[str | int] = (),
    sample_weight: Any = None,
    is_gpu_model: bool | None = None,
    device: str = "auto",
    n_jobs: int | None = None,
    silent: bool = False,
) -> dict[str, Effect]:
    """Compute the partial dependence of many features, each on its own.

    A tree model and the rows are read once for all of them.

    Parameters
    ----------
    model : object
        A fitted estimator or booster, a torch module, or a function of rows.
    X : table
        The rows to average over.
    features : list of str or int, optional
        The features, by name or position. By default, every column that is not wholly missing.
    grid : dict, optional
        The values to try, by feature. Other features get the default grid.
    grid_resolution, kind, centered, response, percentiles, categorical, sample_weight
        As for ``partial_dependence``.
    is_gpu_model : bool, optional
        Whether the model takes GPU arrays. By default, inferred from the model and the data.
    device : str, default="auto"
        Where to compute: ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"cuda:N"``.
    n_jobs : int, optional
        The number of CPU threads. By default, one for each core.
    silent : bool, default=False
        Whether to hide the progress bar.

    Returns
    -------
    dict of Effect
        Each feature's result, by name.

    Examples
    --------
    >>> import pandas as pd, cuexplain
    >>> X = pd.DataFrame({"age": [20.0, 40.0], "debt": [1.0, 3.0]})
    >>> cuexplain.partial_dependences(lambda X: X["age"] - X["debt"], X)["debt"].average
    array([29., 27.])
    """
    check_choice("kind", kind, ("average", "individual", "both"))
    if grid is not None and not isinstance(grid, Mapping):
        raise InputError("grid must be a dict such as {'feature': [values]}.")
    setup = ModelOnTable(
        model, X, response, categorical, is_gpu_model, device, n_jobs, sample_weight
    )
    keys = setup.rows.shown.names if features is None else as_keys(features)
    axes = _axes(setup, keys, grid, grid_resolution, percentiles, skips_empty=features is None)
    effects = _effects(setup, [[axis] for axis in axes], kind, centered, silent) if axes else []
    return {effect.features[0]: effect for effect in effects}


def _axes(
    setup: ModelOnTable,
    keys: list[Any],
    grid: Any,
    resolution: int,
    percentiles: Any,
    *,
    skips_empty: bool = False,
) -> list[Axis]:
    if check_count("grid_resolution", resolution, 2) > MAX_GRID_POINTS:
        raise TooLargeError(f"grid_resolution can be at most {MAX_GRID_POINTS:,}. Lower it.")
    ends = as_keys(percentiles)
    is_pair = len(ends) == 2 and all(isinstance(share, numbers.Real) for share in ends)
    if not (is_pair and 0 <= ends[0] < ends[1] <= 1):
        raise InputError(f"percentiles must be a rising pair from 0 to 1, not {percentiles!r}.")
    positions = [setup.position(key) for key in keys]
    if len(set(positions)) < len(positions):
        raise InputError(f"features names one column twice: {listing(keys)}. Name each once.")
    given = {setup.position(key): v for key, v in (grid or {}).items()}
    if surplus := [setup.labels[at] for at in given if at not in positions]:
        raise InputError(f"grid has {listing(surplus)}, which is not in features. Leave it out.")
    axes = []
    with setup.table.device.active():
        for position in positions:
            values = given.get(position)
            feature = setup.feature(position, values)
            if values is not None:
                axes.append(feature.axis(feature.given_points(values)))
            elif len(feature.sorted) or not skips_empty:
                axes.append(feature.axis(feature.default_points(resolution, (ends[0], ends[1]))))
    return axes


def _effects(
    setup: ModelOnTable, jobs: list[list[Axis]], kind: str, centered: bool, silent: bool
) -> list[Effect]:
    sizes = [math.prod(len(axis.points) for axis in axes) for axes in jobs]
    if max(sizes) > MAX_GRID_POINTS:
        raise TooLargeError(
            f"The grid has {max(sizes):,} points, and the most is {MAX_GRID_POINTS:,}. "
            "Pass a smaller grid or grid_resolution."
        )
    from_trees = TreeCurves.of(setup, [axis for axes in jobs for axis in axes])
    curves = from_trees or functools.partial(_from_calls, setup)
    effects = []
    with progress(setup.table.n_rows * sum(sizes), silent) as advance:
        for axes in jobs:
            average, each = curves(axes, kind != "average", advance)
            if centered:
                first = (slice(0, 1),) * len(axes)
                with setup.mixer.device.active():
                    average = average - average[first]
                    if each is not None:
                        each -= each[:, *first].copy()
            effects.append(setup.effect("partial dependence", axes, average, each, centered))
    return effects


def _from_calls(
    setup: ModelOnTable, axes: Sequence[Axis], keeps_rows: bool, advance: Advance
) -> tuple[Array, Array | None]:
    shape, table = tuple(len(axis.points) for axis in axes), setup.table
    mixer = setup.mixer.for_job(table.n_rows * math.prod(shape)).in_cache(table.n_rows)
    device = mixer.device
    points = np.stack(np.meshgrid(*(axis.points for axis in axes), indexing="ij"), -1)
    points, columns = points.reshape(-1, len(axes)), [axis.position for axis in axes]
    is_kept = np.ones(mixer.width, bool)
    is_kept[columns] = False
    dtype, total, each = narrowest_float(points), None, None
    if table.n_rows * len(points) > _ROWS_CALLED_BLINDLY:  # batches shrink as outputs grow
        mixer.predict(mixer.encode(table.rows(slice(0, 1))))
    for part in batches(table.n_rows, mixer.batch_rows):
        matrix = mixer.encode(table.rows(part))
        weights = None if setup.weights is None else device.put(setup.weights[part])
        for some in batches(len(points), mixer.batch_rows):
            values: Array = np.zeros((len(points[some]), mixer.width), dtype)
            values[:, columns] = points[some]
            for rows, entries, block in mixer.cross_blocks(matrix, values, is_kept):
                block = setup.kept(block)
                if total is None:
                    total = allocate_result((len(points), block.shape[2]), device=device)
                    if keeps_rows:
                        each = allocate_result((table.n_rows, *total.shape), device=device)
                with device.active():
                    weighted = block if weights is None else block * weights[rows, None, None]
                    total[some][entries] += weighted.sum(axis=0)
                    if each is not None:
                        each[part, some][rows, entries] = block
                advance(block.shape[0] * block.shape[1])
    assert total is not None
    with device.active():
        average = total.reshape(*shape, -1) / table.n_rows
    return average, None if each is None else each.reshape(table.n_rows, *shape, -1)
