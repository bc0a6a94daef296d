"""A small weighted background that stands for a large table."""

from __future__ import annotations

import dataclasses
import math
import warnings
from collections.abc import Iterator
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from cuexplain.core.batching import MIB, check_n_jobs, thread_count
from cuexplain.core.costs import Cost
from cuexplain.core.device import (
    Array,
    Device,
    array_module,
    choose_device,
    manages_device,
    to_host,
)
from cuexplain.core.errors import DeviceWarning, InputError, check_count
from cuexplain.data.background import Background, generator
from cuexplain.data.clustering import Clustering, check_kernels
from cuexplain.data.columns import Column
from cuexplain.data.schema import Field, Schema
from cuexplain.data.table import ArrayTable, SparseTable, Table, as_table

_LEVEL_DIMENSIONS = 16  # more levels than this get random directions in place of an axis each
# For "auto". A step is one coordinate of one row against one centre, in one pass.
_USUAL_PASSES, _FEW_STEPS = 10, 1e8
_STEP_SECONDS, _STEP_CYCLES = 5e-11, 0.1  # on a core, and on a multiprocessor
_CELL_SECONDS = 3e-8  # to standardise a cell and round to it, on one thread
_START_SECONDS = 4e-3  # of the small launches that seed one centre on a GPU
_STATES = np.array([0, np.nan, np.inf, -np.inf])  # of a number; the first stands for "finite"


@manages_device
def kmeans(
    X: Any,
    k: int,
    round_values: bool = True,
    *,
    random_state: int | None = 0,
    device: str = "auto",
    n_jobs: int | None = None,
    silent: bool = False,
) -> Background:
    """Summarise a table by ``k`` cluster centres, each weighted by its share of the rows.

    Parameters
    ----------
    X : table
        The rows. Columns are standardised for clustering, so their units do not matter.
    k : int
        The number of rows wanted. There are fewer if ``X`` has fewer distinct rows.
    round_values : bool, default=True
        Move each number to the nearest one in its column. Categories, booleans and times are always
        values that occur.
    random_state : int or None, default=0
        The seed.
    device : str, default="auto"
        Where to compute: ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"cuda:N"``.
    n_jobs : int, optional
        The number of CPU threads. By default, one for each core.
    silent : bool, default=False
        Whether to hide the progress bar.

    Returns
    -------
    Background
        ``.data`` is the same kind of table as ``X``, and ``.weights`` sum to 1.

    Examples
    --------
    >>> import cuexplain
    >>> background = cuexplain.kmeans([[0.0], [1.0], [2.0], [100.0]], 2)
    >>> sorted(background.data[:, 0].tolist()), sorted(background.weights.tolist())
    ([1.0, 100.0], [0.25, 0.75])
    """
    centres, sizes, _ = _summarise(
        _as_rows(X), k, round_values, random_state, device, n_jobs, silent
    )
    return Background(centres, sizes)


@manages_device
def kmeans_sampling(
    X: Any,
    k: int,
    round_values: bool = True,
    detailed: bool = False,
    random_state: int | None = 0,
    *,
    device: str = "auto",
    n_jobs: int | None = None,
    silent: bool = False,
) -> Any:
    """cuML's form of ``kmeans``, which returns the centres without their weights.

    Parameters
    ----------
    X : table
        The rows to summarise.
    k : int
        The number of rows wanted. There are fewer if ``X`` has fewer distinct rows.
    round_values : bool, default=True
        Whether to move each number to the nearest one in its column.
    detailed : bool, default=False
        Whether to return the column names and each row's cluster too.
    random_state : int or None, default=0
        The seed.
    device : str, default="auto"
        Where to compute: ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"cuda:N"``.
    n_jobs : int, optional
        The number of CPU threads. By default, one for each core.
    silent : bool, default=False
        Whether to hide the progress bar.

    Returns
    -------
    table or tuple
        The centres, as the same kind of table as ``X``. With ``detailed``, a tuple of the centres,
        the column names, and for each row of ``X`` the position of its centre.

    Examples
    --------
    >>> import numpy as np, cuexplain
    >>> cuexplain.kmeans_sampling(np.arange(40.0).reshape(20, 2), 3).shape
    (3, 2)
    """
    table = _as_rows(X)
    centres, _, labels = _summarise(table, k, round_values, random_state, device, n_jobs, silent)
    if not detailed:
        return centres
    names = getattr(table, "keys", None) or table.names or map(str, range(table.n_columns))
    return centres, list(names), table.device.put(labels)


def _as_rows(X: Any) -> Table:
    """One axis alone is a column here, as in cuML: a single row needs no summary."""
    if nw.dependencies.is_into_series(X) and hasattr(X, "to_frame"):
        return as_table(X.to_frame())
    table = as_table(X)
    return as_table(table.native.T) if table.is_row else table


def _summarise(
    table: Table,
    k: int,
    round_values: bool,
    random_state: int | None,
    request: str,
    n_jobs: int | None,
    silent: bool,
) -> tuple[Any, np.ndarray, Array]:
    """The centres as a table of the user's kind, the clusters' sizes, and each row's cluster."""
    k = min(check_count("k", k), table.n_rows)
    check_n_jobs(n_jobs)
    if not (table.n_rows and table.n_columns):
        raise InputError("X is empty. Pass at least one row and one column.")
    rng, schema = generator(random_state), Schema.of(table)
    if isinstance(table, SparseTable):
        if choose_device(request).is_gpu:
            message = "k-means of a sparse matrix runs on the CPU. Pass dense rows to use the GPU."
            warnings.warn(message, DeviceWarning, stacklevel=5)
        labels, sizes = _renumbered(_sparse_labels(table.native, k, rng))
        return schema.decode(_sparse_centres(table, labels, sizes, round_values)), sizes, labels
    repays = request == "auto" and _repays_transfer(table, k, n_jobs)
    device = choose_device(request, table.device, repays_transfer=repays)
    check_kernels(device)
    # A table too large to stay on the GPU is standardised where it is, and sent in batches.
    fits = not device.is_gpu or _held_bytes(table) < device.free_bytes()
    home = device if fits else table.device
    with home.active():
        features = list(map(_Feature, _columns_on(home, table), schema.fields))
        space = _Space(features, table.n_rows, home)
        labels = Clustering(space.embed, table.n_rows, device, rng, n_jobs).labels(k, silent)
        labels, sizes = _renumbered(home.put(labels))
        cells = [feature.centres(labels, sizes, round_values) for feature in features]
        centres = table.device.put(home.xp.stack(cells, axis=1))
    return schema.decode(centres), sizes, labels


def _repays_transfer(table: Table, k: int, n_jobs: int | None) -> bool:
    cells = table.n_rows * table.n_columns
    steps = _USUAL_PASSES * cells * k
    if steps < _FEW_STEPS:
        return False
    seconds = cells * _CELL_SECONDS + steps * _STEP_SECONDS / thread_count(n_jobs)
    return Cost(seconds - k * _START_SECONDS, steps * _STEP_CYCLES, 8 * cells).repays_transfer()


def _held_bytes(table: Table) -> int:
    """The columns, and room for the working arrays of one."""
    return 8 * table.n_rows * (table.n_columns + 8) + 512 * MIB


def _columns_on(device: Device, table: Table) -> Iterator[Column]:
    if isinstance(table, ArrayTable) and table.is_numeric and table.device != device:
        array = table.native  # in one piece, as gathering each column would keep the host busy
        table = as_table(device.put(array.T).T if array.flags.f_contiguous else device.put(array))
    for position in range(table.n_columns):
        with table.device.active():
            column = table.column(position)
        if table.device != device:
            column = dataclasses.replace(column, values=device.put(column.values))
        yield column


def _renumbered(labels: Array) -> tuple[Array, np.ndarray]:
    """Labels that skip no number, and how many rows have each."""
    xp = array_module(labels)
    sizes = xp.bincount(labels)
    return (xp.cumsum(sizes > 0) - 1).astype(np.int32)[labels], to_host(sizes[sizes > 0])


class _Feature:
    """A column as a number and a state. The state is its category, or which of ``_STATES``."""

    def __init__(self, column: Column, field: Field) -> None:
        self.values, self.field = column.values, field
        self.has_levels = column.levels is not None
        self.is_number = not self.has_levels and column.kind != "boolean"
        self.xp = array_module(column.values)
        self.has_states = not self.is_number or not bool(self.xp.isfinite(self.values).all())

    def states(self, rows: Any = slice(None)) -> Array:
        xp, values = self.xp, self.values[rows]
        if self.is_number:
            return xp.isnan(values) + 2 * (values == np.inf) + 3 * (values == -np.inf)
        if not self.has_levels:
            values = xp.where(values == values, values, -1)
        return values.astype(np.int64) + 1

    def finite(self) -> Any:
        return self.xp.isfinite(self.values) if self.has_states else slice(None)

    def centres(self, labels: Array, sizes: np.ndarray, round_values: bool) -> Array:
        """This column's cell in each centre, as the schema encodes it."""
        xp = self.xp
        if not self.has_states:
            return self._typical(self.values, labels, len(sizes), round_values)
        states = _shared_out(self.states(), labels, sizes)
        if not self.is_number:
            return xp.asarray(np.where(states > 0, states - 1, np.nan))
        cells, finite = xp.asarray(_STATES[states]), self.finite()
        if states.all():
            return cells
        typical = self._typical(self.values[finite], labels[finite], len(sizes), round_values)
        return xp.where(cells == 0, typical, cells)

    def _typical(self, values: Array, labels: Array, k: int, round_values: bool) -> Array:
        xp, values = self.xp, self.xp.ascontiguousarray(values)
        # Measured from one of its members, a cluster of equal values has exactly that mean.
        means, sizes = _one_of_each(values, labels, k), xp.bincount(labels, minlength=k)
        means += _sums(values - means[labels], labels, k) / xp.maximum(sizes, 1)
        if not (round_values or self.field.kind == "datetime" or self.field.levels is not None):
            exact = means.astype(values.dtype) if values.dtype.kind == "f" else means
            return exact.astype(np.float64)
        # Integers too long for a float are encoded by their position among the distinct ones.
        by_position = self.field.levels is not None
        occurring = (xp.unique(values) if by_position else xp.sort(values)).astype(np.float64)
        above = xp.minimum(xp.searchsorted(occurring, means), len(occurring) - 1)
        below = xp.maximum(above - 1, 0)
        nearest = xp.where(means - occurring[below] < occurring[above] - means, below, above)
        return nearest.astype(np.float64) if by_position else occurring[nearest]


def _one_of_each(values: Array, labels: Array, k: int) -> Array:
    """The value of each cluster's last member, or 0 if it has none."""
    xp = array_module(values)
    if xp is np:
        chosen = np.zeros(k)
        chosen[labels] = values
        return chosen
    last = xp.zeros(k, np.uint64)  # counted from 1; of several writes, a GPU would keep any
    xp.maximum.at(last, labels, xp.arange(1, len(values) + 1, dtype=np.uint64))
    return xp.where(last > 0, values[last.astype(np.int64) - 1].astype(np.float64), 0)


def _sums(values: Array, labels: Array, k: int) -> Array:
    """Each cluster's sum, with the same bits on every run.

    A GPU adds in no fixed order. So there the values are cut into slices of their digits, each
    coarse enough that its sums are exact.
    """
    xp = array_module(values)
    if xp is np:
        return np.bincount(labels, values, minlength=k)
    digits, sums = 52 - len(values).bit_length(), xp.zeros(k)
    exponent = math.frexp(float(abs(values).max()))[1]
    for _ in range(3):
        exponent -= digits
        unit = math.ldexp(1, max(exponent, -1074))
        coarse = xp.rint(values / unit) * unit
        sums += xp.bincount(labels, coarse, minlength=k)
        values = values - coarse
    return sums


def _shared_out(states: Array, labels: Array, sizes: np.ndarray) -> np.ndarray:
    """A state for each cluster, from among its own, such that each keeps its share of the rows.

    Taking every cluster's commonest would erase whatever is a minority everywhere. So the purest
    clusters choose first, and a state that has had its share is passed over.
    """
    xp = array_module(states)
    owed = to_host(xp.bincount(states))
    found = xp.unique(labels.astype(np.int64) * len(owed) + states, return_counts=True)
    (cluster_of, state_of), counts = np.divmod(to_host(found[0]), len(owed)), to_host(found[1])
    starts = np.searchsorted(cluster_of, np.arange(len(sizes) + 1))
    purity = np.maximum.reduceat(counts, starts[:-1]) / sizes
    chosen = np.empty(len(sizes), np.int64)
    for cluster in np.argsort(-purity, kind="stable"):
        own = slice(starts[cluster], starts[cluster + 1])
        due = owed[state_of[own]]
        has_room = 2 * due >= sizes[cluster]
        best = np.argmax(counts[own] * has_room if has_room.any() else due)
        chosen[cluster] = state_of[own][best]
        owed[chosen[cluster]] -= sizes[cluster]
    return chosen


class _Space:
    """Rows as points, in which each column's numbers, and its states, have variance 1."""

    def __init__(self, features: list[_Feature], n_rows: int, device: Device) -> None:
        self.n_rows, self.device, self.xp = n_rows, device, device.xp
        self.numbers: list[tuple[_Feature, float, float]] = []
        self.states: list[tuple[_Feature, Array]] = []
        for feature in features:
            if feature.is_number:
                self._add_number(feature)
            if feature.has_states:
                self._add_states(feature)

    def _add_number(self, feature: _Feature) -> None:
        values = feature.values[feature.finite()].astype(np.float64)
        low, high = (float(values.min()), float(values.max())) if len(values) else (0, 0)
        if low < high:
            size = max(-low, high)
            values /= size  # or squares could overflow or vanish
            self.numbers.append((feature, size * float(values.mean()), size * float(values.std())))

    def _add_states(self, feature: _Feature) -> None:
        counts = to_host(self.xp.bincount(feature.states()))
        present = np.flatnonzero(counts)
        if len(present) == 1:
            return
        directions: np.ndarray
        if len(present) <= _LEVEL_DIMENSIONS:
            directions = np.eye(1 if len(present) == 2 else len(present), len(present))
        else:
            shape = (_LEVEL_DIMENSIONS, len(present))
            directions = np.random.default_rng(0).standard_normal(shape, np.float32)
            directions /= np.linalg.norm(directions, axis=0)
        shares = counts[present] / counts.sum()
        directions -= (directions @ shares)[:, None]
        directions /= np.sqrt((directions**2).sum(axis=0) @ shares)
        of_state = np.zeros((len(directions), len(counts)), np.float32)
        of_state[:, present] = directions
        self.states.append((feature, self.xp.asarray(of_state)))

    def embed(self, rows: slice | np.ndarray) -> Array:
        xp, axis = self.xp, len(self.numbers)
        n_rows = len(range(self.n_rows)[rows] if isinstance(rows, slice) else rows)
        width = axis + sum(len(of_state) for _, of_state in self.states)
        with self.device.active():
            rows = rows if isinstance(rows, slice) else xp.asarray(rows)
            points = xp.zeros((max(1, width), n_rows), np.float32)
            for position, (feature, mean, spread) in enumerate(self.numbers):
                line = (feature.values[rows].astype(np.float64) - mean) / spread
                points[position] = xp.where(xp.isfinite(line), line, 0)
            for feature, of_state in self.states:
                points[axis : axis + len(of_state)] = of_state[:, feature.states(rows)]
                axis += len(of_state)
        return points


def _sparse_labels(matrix: Any, k: int, rng: np.random.Generator) -> np.ndarray:
    """scikit-learn clusters sparse rows, at a cost that follows the stored entries."""
    from scipy import sparse
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.preprocessing import StandardScaler, maxabs_scale

    points = sparse.csr_matrix(matrix.astype(np.float64))
    points.sum_duplicates()
    parts = [points]
    for is_state in (np.isnan, np.isposinf, np.isneginf):
        if (marked := is_state(points.data)).any():
            parts.append(points.copy())
            parts[-1].data = marked.astype(np.float64)
    points.data[~np.isfinite(points.data)] = 0
    points = sparse.hstack(parts, "csr")
    points.eliminate_zeros()
    points = StandardScaler(with_mean=False).fit_transform(maxabs_scale(points))
    # At variance 1, one entry in a nearly empty column would be worth a cluster of its own.
    points.data *= np.sqrt(points.getnnz(axis=0) / points.shape[0])[points.indices]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # there are fewer distinct rows than k
        seed = int(rng.integers(2**31))
        return KMeans(k, n_init=4, max_iter=30, random_state=seed).fit(points).labels_


def _sparse_centres(
    table: SparseTable, labels: np.ndarray, sizes: np.ndarray, round_values: bool
) -> np.ndarray:
    from scipy import sparse

    entries = table.native.tocoo(copy=True)
    entries.sum_duplicates()
    finite, shape = np.isfinite(entries.data), (len(sizes), table.n_columns)
    values, columns = entries.data[finite].astype(np.float64), entries.col[finite]
    totals = sparse.coo_matrix((values, (labels[entries.row[finite]], columns)), shape).tocsr()
    totals = totals.tocoo()
    means = totals.data / sizes[totals.row]
    if round_values and len(means):
        # Complex numbers sort by column and then by value, so one search serves every column.
        with_zeros = np.flatnonzero(np.bincount(columns, minlength=shape[1]) < table.n_rows)
        occurring = np.unique(np.concatenate([columns + 1j * values, with_zeros]))
        above = np.searchsorted(occurring, totals.col + 1j * means)
        around = occurring[np.clip([above - 1, above], 0, len(occurring) - 1)]
        gaps = np.where(around.real == totals.col, abs(around.imag - means), np.inf)
        means = np.where(gaps[0] < gaps[1], *around.imag)
    centres = np.zeros(shape, table.native.dtype if table.native.dtype.kind == "f" else np.float64)
    centres[totals.row, totals.col] = means
    for position in np.unique(entries.col[~finite]):
        feature = _Feature(table.column(position), Field("float"))
        centres[:, position] = feature.centres(labels, sizes, round_values)
    return centres
