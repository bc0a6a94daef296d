"""What partial dependence and accumulated local effects return."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from cuexplain.core.device import Array, to_host
from cuexplain.core.errors import InputError
from cuexplain.data.frames import make_frame


@dataclass(frozen=True, repr=False, eq=False)
class Effect:
    """A model's output along one feature or two: a partial dependence or an ALE curve.

    Attributes
    ----------
    method, scale : str
        What was computed, and the unit of the response, in words.
    features : tuple of str
        One name or two.
    grid : numpy.ndarray, or a pair of them
        The feature's values on the host, or a pair of such arrays. Among categories, None is the
        missing value.
    categorical : tuple of bool
        For each feature, whether its grid holds labels.
    average : array
        (grid,) or (grid 1, grid 2), with a last axis for a model with several outputs.
    individual : array or None
        The same with a first axis for the rows, if it was asked for.
    centered : bool
        Whether the curves are differences, and not the response itself.
    output_names : list or None
        The class of each output, if the outputs are classes.
    distribution : tuple of numpy.ndarray
        For each feature its nine deciles, or the share of rows at each category of its grid.
    ordered : tuple of bool
        For each feature, whether its grid runs from low to high.
    """

    method: str
    features: tuple[str, ...]
    grid: Any
    categorical: tuple[bool, ...]
    average: Array
    individual: Array | None
    centered: bool
    scale: str
    output_names: list[Any] | None
    distribution: tuple[np.ndarray, ...]
    ordered: tuple[bool, ...] = ()

    def to_frame(self, library: str | None = None, *, individual: bool = False) -> Any:
        """Convert the curve to a data frame.

        Parameters
        ----------
        library : str, optional
            ``"pandas"``, ``"polars"``, ``"pyarrow"`` or ``"cudf"``. By default, the first
            installed.
        individual : bool, default=False
            Whether to give each row's own curve in place of the average.

        Returns
        -------
        data frame
            A row for each grid point, with a column for each feature and each output. With
            ``individual``, those rows for every row of the data.
        """
        if individual and self.individual is None:
            raise InputError("This result has no individual curves. Ask for kind='both'.")
        values = to_host(self.individual if individual else self.average)
        axes = list(self.grid) if len(self.features) == 2 else [self.grid]
        names = list(self.features)

        def unused(name: str) -> str:
            return unused(f"{name}_") if name in self.features else name

        if individual:
            axes, names = [np.arange(len(values)), *axes], [unused("row"), *names]
        places = np.indices(values.shape[: len(axes)]).reshape(len(axes), -1)
        columns: dict[str, Any] = {
            name: axis[at].tolist() if axis.dtype == object else axis[at]
            for name, axis, at in zip(names, axes, places, strict=True)
        }
        titles = ["individual" if individual else "average"]
        if values.ndim > len(axes):
            titles = [f"{titles[0]}_{k}" for k in self.output_names or range(values.shape[-1])]
        columns.update(zip(map(unused, titles), values.reshape(-1, len(titles)).T, strict=True))
        return make_frame(columns, library)

    def __repr__(self) -> str:
        points = " x ".join(map(str, self.average.shape[: len(self.features)]))
        curves = "" if self.individual is None else f", {len(self.individual):,} individual curves"
        return (
            f"Effect({self.method} of {' and '.join(self.features)} at {points} points: "
            f"{'centered ' * self.centered}{self.scale} from {float(self.average.min()):.4g} "
            f"to {float(self.average.max()):.4g}{curves})"
        )
