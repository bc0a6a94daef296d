"""Accumulated local effects: each row moves only as far as the edges of its own bin."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from cuexplain.core.batching import batches, progress
from cuexplain.core.device import Array, array_module, manages_device, to_host
from cuexplain.core.errors import InputError, check_count
from cuexplain.effects.grids import Feature, narrowest_float
from cuexplain.effects.model_on_table import ModelOnTable
from cuexplain.effects.result import Effect

_CATEGORIES_COMPARED = 16  # of another column, when ordering a feature's categories


@manages_device
def accumulated_local_effects(
    model: Any,
    X: Any,
    feature: str | int,
    *,
    grid: Any = None,
    grid_resolution: int = 50,
    response: str = "auto",
    categorical: Sequence[str | int] = (),
    sample_weight: Any = None,
    is_gpu_model: bool | None = None,
    device: str = "auto",
    n_jobs: int | None = None,
    silent: bool = False,
) -> Effect:
    """Compute a feature's accumulated local effects (ALE), which move each row only slightly.

    Prefer it to partial dependence when the feature is correlated with others. The curve has a
    mean of zero over the rows. Rows where a numeric feature is missing are left out.

    Parameters
    ----------
    model : object
        A fitted estimator or booster, a torch module, or a function of rows.
    X : table
        The rows to average over.
    feature : str or int
        The feature, by name or position.
    grid : list, optional
        The edges of the bins, or categories in the order in which to step through them. Rows
        outside it are left out. By default at most ``grid_resolution`` quantiles, or every
        category, with those whose rows are alike as neighbours unless the column is ordered.
    grid_resolution : int, default=50
        The most points in a default grid of numbers.
    response : {"auto", "probability", "raw"}, default="auto"
        The output to use. ``"auto"`` is a classifier's probability (of the positive class if it has
        two), else ``predict``.
    categorical : list of str or int, default=()
        Columns of numbers that are codes of categories.
    sample_weight : array of shape (rows,), optional
        A weight for each row.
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
        The curve as ``.grid`` and ``.average``.

    Examples
    --------
    >>> import numpy as np, cuexplain
    >>> X = np.array([[0.0, 5.0], [1.0, 6.0], [2.0, 9.0]])
    >>> cuexplain.accumulated_local_effects(lambda X: 2 * X[:, 0] + X[:, 1], X, 0).average
    array([-2.,  0.,  2.])
    """
    check_count("grid_resolution", grid_resolution, 2)
    if isinstance(feature, (list, tuple)):
        if len(feature) != 1:
            raise InputError("This takes one feature. For a pair, use partial_dependence.")
        feature = feature[0]
    setup = ModelOnTable(
        model, X, response, categorical, is_gpu_model, device, n_jobs, sample_weight
    )
    column = setup.feature(setup.position(feature), grid)
    with setup.table.device.active():
        if column.is_categorical:
            points, curve = _of_categories(setup, column, grid, silent)
        else:
            points, curve = _of_numbers(setup, column, grid, grid_resolution, silent)
        axis = column.axis(points)
    return setup.effect("accumulated local effects", [axis], curve, None, True)


def _of_numbers(
    setup: ModelOnTable, column: Feature, grid: Any, resolution: int, silent: bool
) -> tuple[np.ndarray, Array]:
    if grid is not None:
        edges = np.unique(column.given_points(grid))
        if not np.isfinite(edges).all():
            raise InputError("The edges in grid must be finite. Leave out the others.")
    elif 0 < len(column.distinct) <= resolution:
        edges = to_host(column.distinct)
    else:
        edges = np.unique(column.quantiles(np.linspace(0, 1, min(resolution, len(column.values)))))
    xp, values = array_module(column.values), column.values
    inside = (values >= edges[0]) & (values <= edges[-1])
    _demand_rows(inside, column)
    bins = xp.maximum(xp.searchsorted(xp.asarray(edges), values), 1) - 1
    curve = _accumulate(setup, column, edges, [xp.where(inside, bins, -1)], silent)
    at, known, weights = xp.asarray(edges), values[inside], _weights(setup)[inside]
    level = xp.stack([xp.interp(known, at, line) @ weights for line in curve.T.copy()])
    return edges, curve - level / weights.sum()


def _of_categories(
    setup: ModelOnTable, column: Feature, grid: Any, silent: bool
) -> tuple[np.ndarray, Array]:
    points = column.categories() if grid is None else column.given_points(grid)
    if len(np.unique(points)) < len(points):
        raise InputError("grid has a category twice. List each once.")
    place = _places(column.values, points)
    xp, order = array_module(place), np.arange(len(points))
    _demand_rows(place >= 0, column)
    if grid is None and len(points) > 2 and not column.field.is_ordered:
        order = _by_likeness(setup, column, place, len(points))
        place = xp.asarray(np.argsort(order))[place]
    # The step between two neighbours is measured on the rows of both.
    curve = _accumulate(setup, column, points[order], [place, place - 1], silent)
    counts = xp.bincount(place[place >= 0], _weights(setup)[place >= 0], minlength=len(points))
    return points, (curve - (counts / counts.sum()) @ curve)[np.argsort(order)]


def _weights(setup: ModelOnTable) -> Array:
    device = setup.table.device
    return (
        device.xp.ones(setup.table.n_rows) if setup.weights is None else device.put(setup.weights)
    )


def _demand_rows(inside: Array, column: Feature) -> None:
    if not inside.any():
        raise InputError(f"No row has {column.name!r} within the grid. Widen it.")


def _places(values: Array, points: np.ndarray) -> Array:
    """Where each value stands in ``points``, or -1. NaN matches NaN."""
    xp, keys = array_module(values), np.where(np.isnan(points), np.inf, points)
    values, order = xp.where(values == values, values, np.inf), np.argsort(keys)
    ordered = xp.asarray(keys[order])
    at = xp.minimum(xp.searchsorted(ordered, values), len(keys) - 1)
    return xp.where(ordered[at] == values, xp.asarray(order)[at], -1)


def _by_likeness(setup: ModelOnTable, column: Feature, place: Array, count: int) -> np.ndarray:
    """The categories along the first principal axis of their means in the other columns."""
    xp, profiles = array_module(place), []

    def add_means(values: Array) -> None:
        known = xp.isfinite(values)
        values, owner = values[known], place[known]
        if len(values) and (spread := float(values.std())) > 0:
            sums = xp.bincount(owner, (values - values.mean()) / spread, minlength=count)
            profiles.append(to_host(sums / xp.maximum(xp.bincount(owner, minlength=count), 1)))

    for position in range(setup.table.n_columns):
        if position != column.position:
            other = setup.feature(position)
            if not other.is_categorical:
                add_means(other.values)
                continue
            axis = other.axis(other.categories())
            for point in axis.points[np.argsort(-axis.distribution)[:_CATEGORIES_COMPARED]]:
                add_means((other.values == point).astype(np.float64))
    if not profiles:
        return np.arange(count)
    means = np.array(profiles).T
    scores = np.linalg.svd(means - means.mean(axis=0), full_matrices=False)[0][:, 0]
    return np.argsort(scores * np.sign(scores[abs(scores).argmax()]), kind="stable")


def _accumulate(
    setup: ModelOnTable,
    column: Feature,
    points: np.ndarray,
    steps_of_rows: list[Array],
    silent: bool,
) -> Array:
    """(points, outputs) from 0. Step ``s`` is the mean change from point ``s`` to the next, over
    the rows that any of ``steps_of_rows`` assigns to it."""
    table, xp = setup.table, setup.table.device.xp
    mixer = setup.mixer.for_job(2 * table.n_rows * len(steps_of_rows))
    is_kept = np.arange(mixer.width) != column.position
    n_outputs = setup.kept(mixer.predict(mixer.encode(setup.first_row))).shape[1]
    sums, counts = xp.zeros((len(points), n_outputs)), xp.zeros(len(points))
    at, dtype, weights = xp.asarray(points), narrowest_float(points), _weights(setup)
    with progress(table.n_rows, silent) as advance:
        for part in batches(table.n_rows, mixer.batch_rows):
            matrix = mixer.encode(table.rows(part))
            for assigned in steps_of_rows:
                rows = xp.flatnonzero((assigned[part] >= 0) & (assigned[part] < len(points) - 1))
                if not len(rows):
                    continue
                steps, ends = assigned[part][rows], []
                moved = xp.zeros((len(rows), mixer.width), dtype)
                for end in (steps, steps + 1):
                    moved[:, column.position] = at[end]
                    outputs = mixer.paired(matrix, moved, is_kept, first_rows=rows)
                    ends.append(table.device.put(setup.kept(outputs)))
                counts += xp.bincount(steps + 1, weights[part][rows], len(points))
                for output, change in enumerate((ends[1] - ends[0]).T.copy()):
                    sums[:, output] += xp.bincount(
                        steps + 1, change * weights[part][rows], len(points)
                    )
            advance(part.stop - part.start)
    if (empty := np.flatnonzero(to_host(counts)[1:] == 0)).size:
        low, high = (column.field.value(point) for point in points[empty[0] : empty[0] + 2])
        raise InputError(
            f"No row has {column.name!r} from {low!r} to {high!r}, so the effect there is unknown. "
            "Leave one of the two out of grid."
        )
    return xp.cumsum(sums / xp.where(counts > 0, counts, 1)[:, None], axis=0)
