"""Integrated gradients, and expected gradients when there are several baselines."""

from __future__ import annotations

import copy
import importlib.util
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from cuexplain.core.batching import batches, check_n_jobs
from cuexplain.core.device import Array
from cuexplain.core.errors import InputError, TooLargeError, check_count
from cuexplain.gradients import estimators
from cuexplain.gradients.base import MEMORY_BUDGET, GradientMethod
from cuexplain.gradients.comparison import BaselineComparison
from cuexplain.gradients.functions import Function
from cuexplain.gradients.inputs import Reference
from cuexplain.gradients.quadrature import Paths
from cuexplain.models.libraries import is_from
from cuexplain.models.predictor import Predictor

_MOST_STEPS = 10_000  # finding the nodes takes time that grows with their square
_MOST_PATHS = 16_384  # at once, which bounds the lists of segments that await refinement


class IntegratedGradients(GradientMethod):
    """Explain a smooth model by integrating its gradient from each baseline to the row.

    With several baselines the values are expected gradients, as from shap's ``GradientExplainer``.

    Parameters
    ----------
    model : object
        A torch module, a smooth fitted estimator, or a function of rows. A function is
        differentiated by torch if ``baselines`` is a tensor, else by ``gradient`` or by finite
        differences. Tree models are refused.
    baselines : table, Background, array or tensor, optional
        One row, or several to average over. The rows of an array or tensor may have any shape.
    steps : int, optional
        The number of Gauss-Legendre nodes on each path. By default paths are refined until
        ``tolerance`` is met, and an error is raised if it cannot be.
    tolerance : float, default=0.001
        How far a path's values may miss the change in output, as a share of the sum of their
        absolute values.
    gradient : callable, optional
        A function of rows that returns the model's gradient: shaped as the rows, with a last axis
        for outputs if there are several.
    feature_names : list of str, optional
        Names for the first axis of a row.
    response : {"auto", "probability", "raw"}, default="auto"
        The output to explain. ``"auto"`` is a classifier's probabilities, else ``predict``.
    is_gpu_model : bool, optional
        Whether a plain function takes device arrays. By default it does if ``baselines`` is one.
    device : str, default="auto"
        ``"auto"`` is where a module lives; another device gets a copy of it. The work for a plain
        function is done where it takes its rows.
    memory_budget : int, default=512 MiB
        About how many bytes of working memory to use, beside the inputs and the result.
    n_jobs : int, optional
        Threads for torch during a call. None leaves torch's own setting.
    data : table, Background, array or tensor, optional
        Another name for ``baselines``.

    Attributes
    ----------
    expected_value : float or numpy.ndarray
        The mean output over the baselines.
    background : Background or None
        The baselines as a ``Background`` if rows are those of a table, else None.

    Examples
    --------
    >>> import numpy as np, cuexplain
    >>> explainer = cuexplain.IntegratedGradients(lambda X: X[:, 0] * X[:, 1], np.zeros((1, 2)))
    >>> explainer.shap_values(np.array([[2.0, 3.0]])).round(3)
    array([[3., 3.]])
    """

    method = "integrated gradients"

    def __init__(
        self,
        model: Any,
        baselines: Any = None,
        *,
        steps: int | None = None,
        tolerance: float = 1e-3,
        gradient: Callable[[Any], Any] | None = None,
        feature_names: Any = None,
        response: str = "auto",
        is_gpu_model: bool | None = None,
        device: str = "auto",
        memory_budget: int = MEMORY_BUDGET,
        n_jobs: int | None = None,
        data: Any = None,
    ) -> None:
        estimators.refuse_trees(model)
        check_n_jobs(n_jobs)
        self.steps = None if steps is None else check_count("steps", steps)
        if (self.steps or 0) > _MOST_STEPS:
            raise TooLargeError(f"steps can be {_MOST_STEPS:,} at most. Use tolerance= instead.")
        if not (isinstance(tolerance, numbers.Real) and 0 < float(tolerance) < 1):
            raise InputError(f"tolerance must be a number between 0 and 1, not {tolerance!r}.")
        if baselines is not None and data is not None:
            raise InputError("Pass the baselines as baselines= or as data=, not as both.")
        self.tolerance: float = float(tolerance)
        data = data if baselines is None else baselines
        predictor = Predictor(model, response, is_gpu_model)
        reference = Reference(data, predictor.model, feature_names)
        if is_gpu_model is None:
            predictor.is_gpu_model = predictor.model.takes_device_arrays(
                reference.rows.device.is_gpu
            )
        if gradient is None and _suits_torch(predictor, data):
            function = estimators.as_network(predictor, reference, data, response, device, n_jobs)
        else:
            budget = check_count("memory_budget", memory_budget)
            function = Function(predictor, gradient, reference, device, budget)
        super().__init__(predictor, function, reference, response, memory_budget)

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"steps": self.steps, "tolerance": self.tolerance}

    def allowed_error(self, size: float) -> float:
        return max(super().allowed_error(size), 10 * self.tolerance * size)

    def shap_values(
        self, X: Any, *, output: Any = None, outputs: Any = None, silent: bool = False
    ) -> Array:
        """Compute the integrated gradients (Aumann-Shapley values) as a plain array.

        Parameters
        ----------
        X : table, array or tensor
            Rows that are shaped as the baselines.
        output, outputs : class label, int or list, optional
            The outputs to explain, by default all. The two names mean the same.
        silent : bool, default=False
            Whether to hide the progress bar.

        Returns
        -------
        array
            Shaped as ``X``, with a last axis for outputs if there are several.
        """
        return self(X, output=output, outputs=outputs, silent=silent).values

    def compare_baselines(
        self,
        X: Any,
        baselines: Mapping[Any, Any] | Sequence[Any] | None = None,
        *,
        output: Any = None,
        outputs: Any = None,
        silent: bool = False,
    ) -> BaselineComparison:
        """Explain ``X`` against several baselines, and find the values whose sign flips.

        Parameters
        ----------
        X : table, array or tensor
            Rows that are shaped as the baselines.
        baselines : dict, list, table or array, optional
            A dict or a list of alternatives, each one row or a background. In a table or an array
            each row is an alternative. By default, each of this explainer's own baselines.
        output, outputs : class label, int or list, optional
            The outputs to explain, by default all. The two names mean the same.
        silent : bool, default=False
            Whether to hide the progress bar.

        Returns
        -------
        BaselineComparison
            With the ``.explanations``, and the names of the ``.flipped`` features.
        """
        if not isinstance(baselines, (Mapping, list, tuple)):
            rows = (self._reference if baselines is None else self._alike(baselines)).rows
            take = rows.source.rows if rows.table else rows.source.__getitem__
            baselines = [take(slice(row, row + 1)) for row in range(len(rows))]
        named = baselines.items() if isinstance(baselines, Mapping) else enumerate(baselines)
        explanations = {}
        for name, baseline in named:
            other = copy.copy(self)
            other._use(self._alike(baseline))
            explanations[name] = other(X, output=output, outputs=outputs, silent=silent)
        return BaselineComparison(explanations, self.tolerance)

    def _alike(self, baselines: Any) -> Reference:
        """Other baselines, matched to this explainer's columns or shape."""
        if self.background is None:
            baselines = self._reference.match(baselines).source
        return Reference(baselines, self.adapter, features=self.features)

    def _points_per_call(self, n_outputs: int) -> int:
        return self._batch_size(self._function.bytes_per_row + 24 * n_outputs * self._width)

    def _paths_at_once(self, n_outputs: int) -> int:
        most = self.memory_budget // 2 // (8 * self._width * (3 * n_outputs + 2) + 4096 * n_outputs)
        return max(1, min(most, self._points_per_call(n_outputs), _MOST_PATHS))

    def _rows_per_block(self, n_outputs: int) -> int:
        return max(1, self._paths_at_once(n_outputs) // len(self._origins))

    def _attribute(self, points: Any, predicted: np.ndarray, chosen: np.ndarray) -> Any:
        function, n_rows = self._function, len(points)
        values = function.zeros(n_rows, len(chosen), self._width)
        for part in batches(len(self._origins), self._paths_at_once(len(chosen))):
            rows, against = np.divmod(
                np.arange(n_rows * (part.stop - part.start)), part.stop - part.start
            )
            against += part.start
            origins = self._origins[against]
            paths = Paths(
                function,
                origins,
                points[rows] - origins,
                self._origin_outputs[np.ix_(against, chosen)],
                predicted[rows],
                chosen,
                self._noise[chosen],
                self._points_per_call(len(chosen)),
            )
            found = paths.integrate(self.steps) if self.steps else paths.refine(self.tolerance)
            found *= function.put(self._reference.weights[against, None, None])
            values += found.reshape(n_rows, -1, *found.shape[1:]).sum(1)
        return values


def _suits_torch(predictor: Predictor, baselines: Any) -> bool:
    if estimators.is_mlp(predictor):
        return importlib.util.find_spec("torch") is not None
    model = predictor.model
    is_function = model.bound_method == "__call__"
    return is_from(model.estimator, "torch") or (is_function and is_from(baselines, "torch"))
