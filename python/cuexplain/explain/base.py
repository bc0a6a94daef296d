"""The base of every explainer."""

from __future__ import annotations

import abc
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cuexplain.core.batching import CELLS, batches, check_n_jobs
from cuexplain.core.device import CPU, Array, Device, choose_device, manages_device
from cuexplain.core.options import float_dtype
from cuexplain.data.background import Background
from cuexplain.data.features import Aligned, Features
from cuexplain.data.players import Groups
from cuexplain.data.table import Table
from cuexplain.explain.explanation import Explanation, public_expected_value, public_shape
from cuexplain.models.model import Model
from cuexplain.models.output import Output

_TOLERANCE = 1e-5  # a float32 model may round otherwise in another batch


@dataclass
class Attributions:
    """What a method finds for some rows.

    Attributes
    ----------
    values, error_std
        (rows, players, outputs), or (rows, players, players, outputs) for interactions.
    base_values, scores
        (rows, outputs). Without ``base_values``, every row starts from the expected value.
    is_restored
        Whether the players already stand in the caller's order, and not in the model's.
    """

    values: Array
    error_std: Array | None = None
    base_values: Array | None = None
    scores: Array | None = None
    is_restored: bool = False


class BaseExplainer(abc.ABC):
    """Matches rows to the model, runs a method on them, and shapes its result.

    A method sets :attr:`output` and ``_expected``, and implements :meth:`_explain`. Serving, Dask
    and the command line use only the public attributes.

    Attributes
    ----------
    model : object
        What was given as the model.
    adapter : Model
        The model behind the one interface that every method uses.
    features : Features
        The model's columns, their names and their groups.
    background : Background or None
        The rows that stand for an unknown feature.
    output : Output
        What the values add up to.
    method, title : str
        The method's short name, and its name in results.
    """

    method: str
    output: Output
    output_type: str | None = None  # of shap_values: "numpy", "cupy", or None for where X is
    _expected: np.ndarray  # (outputs,)

    def __init__(
        self,
        adapter: Model,
        background: Background | None,
        *,
        feature_names: Sequence[Any] | None = None,
        groups: Groups = None,
        features: Features | None = None,
        device: str = "auto",
        dtype: Any = None,
        n_jobs: int | None = None,
        silent: bool = False,
    ) -> None:
        choose_device(device)
        self.adapter, self.background, self.silent = adapter, background, silent
        self.device, self.dtype, self.n_jobs = device, float_dtype(dtype), check_n_jobs(n_jobs)
        data = None if background is None else background.table
        self.features = features or adapter.features(
            data, feature_names=feature_names, groups=groups
        )
        if data is not None:
            self._data: Table = self.features.align(data).table  # in the model's column order

    @property
    def model(self) -> Any:
        return self.adapter.given

    @property
    def title(self) -> str:
        return self.method

    @property
    def scale(self) -> str:
        """What the values are measured in, such as ``"log-odds of 'repaid'"``."""
        return self.output.scale

    @property
    def expected_value(self) -> Any:
        """The mean output over the background, from which the values start."""
        return public_expected_value(self._expected)

    @property
    def feature_names(self) -> list[str]:
        """The names of the features and groups, in the background's order or else the model's."""
        if self.background is None:
            return list(self.features.players.names)
        return list(self.features.align(self.background.table).shown.names)

    def outputs(self, rows: Aligned) -> np.ndarray:
        """Call the live model, to check an explanation against it.

        Parameters
        ----------
        rows : Aligned
            Rows from ``features.align``.

        Returns
        -------
        numpy.ndarray
            (rows, outputs): what the base value and the values should add up to.
        """
        return self.adapter.margins(rows.table.on_host())

    def model_rows(self, rows: Aligned) -> Any:
        """Convert rows to the form that the model's own methods take.

        Parameters
        ----------
        rows : Aligned
            Rows from ``features.align``.

        Returns
        -------
        table
            The rows, with the model's columns in its order.
        """
        return self.adapter.rows_for(rows.table.on_host())

    def allowed_error(self, size: float) -> float:
        """Say how far a row's total may be from ``outputs``.

        Parameters
        ----------
        size : float
            The rough size of the terms that are added.

        Returns
        -------
        float
            The largest difference that counts as numerical error.
        """
        return _TOLERANCE * size

    def settings(self) -> dict[str, Any]:
        """List everything that decides a row's values, apart from the model.

        Returns
        -------
        dict
            The settings by name, from which cache keys are made.
        """
        background = self.background and (self.background.data, self.background.weights)
        names = ("title", "output", "device", "dtype")
        shared = {"features": self.features.settings(), "background": background}
        return shared | {name: getattr(self, name) for name in names}

    def limit_threads(self, count: int) -> None:
        """Use ``count`` threads in place of every core, unless ``n_jobs`` gave a number.

        Parameters
        ----------
        count : int
            The number of threads.
        """
        if self.n_jobs is None or self.n_jobs < 0:
            self.n_jobs = count

    @abc.abstractmethod
    def _explain(self, rows: Aligned, **options: Any) -> Any:
        """The method itself. One that gives a number for each feature returns ``Attributions``."""

    def _check_fit(self) -> None:
        """Raise if the model has changed in a way that would mix two fits."""
        return

    def _run(self, X: Any, **options: Any) -> tuple[Aligned, Any]:
        rows = self.features.align(X)
        self._check_fit()
        found = self._explain(rows, **options)
        if isinstance(found, Attributions):
            taken = None if found.is_restored else rows.taken
            found.values = self._restored(found.values, taken, rows.given)
            if found.error_std is not None:
                found.error_std = self._restored(found.error_std, taken, rows.given)
        return rows, found

    def _restored(self, array: Array, taken: np.ndarray | None, given: Table) -> Array:
        if taken is not None:
            with Device.of(array).active():  # in place: a result may fill most of the memory
                for part in batches(len(array), CELLS // math.prod(array.shape[1:])):
                    block = array[part][:, taken]
                    array[part] = block if array.ndim == 3 else block[:, :, taken]
        return given.device.put(array, self.dtype or np.float64)

    @manages_device
    def _values(self, X: Any, as_list: bool = False, **options: Any) -> Any:
        """The values alone, in the shapes that the API promises."""
        rows, found = self._run(X, **options)
        values, table = found.values, rows.given
        if self.output_type is not None:
            is_device = self.output_type == "cupy"
            values = (choose_device("cuda", table.device) if is_device else CPU).put(values)
        if as_list and values.shape[-1] > 1:
            return [public_shape(values[..., k : k + 1], table) for k in range(values.shape[-1])]
        return public_shape(values, table)

    @manages_device
    def _explanation(self, X: Any, **options: Any) -> Explanation:
        rows, found = self._run(X, **options)
        base_values = self._expected if found.base_values is None else found.base_values
        return Explanation.of(
            rows.given,
            rows.shown,
            found.values,
            base_values if self.dtype is None else rows.given.device.put(base_values, self.dtype),
            error_std=found.error_std,
            scores=found.scores,
            **self._details(),
        )

    def _details(self) -> dict[str, Any]:
        """What every ``Explanation`` says about how it was made."""
        return {
            "output_names": self.output.names,
            "classes": self.output.classes,
            "method": self.title,
            "scale": self.scale,
            "background_size": None if self.background is None else len(self.background),
        }
