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
    """A model's response along one feature or two.

    Attributes
    ----------
    method, scale
        What was computed, and the unit of the response, in words.
    features
        One name or two.
    grid
        The feature's values on the host, or a pair of such arrays. Among categories, None is
        the missing value.
    categorical
        For each feature, whether its grid holds labels.
    average
        (grid,) or (grid 1, grid 2), with a last axis for a model with several outputs.
    individual
        The same with a first axis for the rows, if it was asked for.
    centered
        Whether the curves are differences, and not the response itself.
    output_names
        The class of each output, if the outputs are classes.
    distribution
        For each feature its nine deciles, or the share of rows at each category of its grid.
    ordered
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
        """A row for each grid point, with a column for each feature and for each output.

        With ``individual``, a row for each row of the data and each grid point.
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
