"""What the gradient explainers share: batching rows, checking the model and building results."""

from __future__ import annotations

import abc
import contextlib
import math
import numbers
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from cuexplain.core.batching import MIB, allocate_result, batches, progress
from cuexplain.core.device import Array, Device
from cuexplain.core.errors import InputError, ModelError, check_count, listing
from cuexplain.data.features import Aligned
from cuexplain.explain.base import BaseExplainer
from cuexplain.explain.explanation import Explanation
from cuexplain.gradients.estimators import mlp_margins
from cuexplain.gradients.inputs import Reference, Rows
from cuexplain.models.model import Function
from cuexplain.models.output import of_class
from cuexplain.models.predictor import Predictor
from cuexplain.models.returned import as_matrix

MEMORY_BUDGET = 512 * MIB
_CACHED_BYTES = 8 * MIB  # a CPU is fastest on batches that stay in its cache
_SERVED_ERROR = 1e-2  # of a row's absolute values: ten times what a path may miss by default
_EFFICIENT_ROWS = 32  # but below this, reading the weights costs more than the cache saves


class Differentiable(Protocol):
    """A model over flat rows. Its arrays are torch tensors, or NumPy or CuPy arrays."""

    eps: float  # the relative rounding error of an output
    gradient_eps: float  # and that of a gradient times a step, relative to the output
    bytes_per_row: int
    is_gpu: bool

    def running(self) -> contextlib.AbstractContextManager[Any]:
        """The context in which all other methods are called."""

    def put(self, array: Array) -> Any:
        """A NumPy or CuPy array as one of the model's, in its precision."""

    def export(self, array: Any, device: Device) -> Array:
        """One of the model's arrays as a float64 array on ``device``."""

    def zeros(self, *shape: int) -> Any:
        """Float64 zeros to add values to."""

    def add_rows(self, total: Any, positions: np.ndarray, rows: Any) -> None:
        """``total[positions] += rows``, where positions may repeat."""

    def outputs(self, points: Any) -> np.ndarray:
        """Finite float64 outputs, (points, outputs), on the host."""

    def gradients(self, points: Any, spans: Any, chosen: np.ndarray) -> Any:
        """(outputs, segments, nodes, features) at (segments, nodes, features) ``points``.

        ``spans`` holds how far each feature moves along each segment.
        """


class GradientMethod(BaseExplainer):
    """Explains rows against a reference, a batch at a time."""

    def __init__(
        self,
        predictor: Predictor,
        function: Differentiable,
        reference: Reference,
        response: str,
        memory_budget: int,
    ) -> None:
        super().__init__(predictor.model, reference.background, features=reference.features)
        self.predictor, self._function = predictor, function
        self.memory_budget = check_count("memory_budget, in bytes,", memory_budget, MIB)
        self._width = math.prod(reference.rows.row_shape)
        self._use(reference)
        margins = mlp_margins(predictor, len(self._expected)) if response == "raw" else None
        is_converted = hasattr(function, "module") and not isinstance(self.adapter, Function)
        self._is_hidden = is_converted and margins is not None
        self.output = (is_converted and margins) or predictor.output(len(self._expected))

    def outputs(self, rows: Aligned) -> np.ndarray:
        if self._is_hidden:
            raise InputError("An MLP does not give its margins, so leave out response='raw'.")
        if not isinstance(self.adapter, Function):
            returned = self.predictor.unchecked(self.model_rows(rows))
            return as_matrix(returned, rows.table.n_rows, on_host=True)
        with self._function.running():
            return self._outputs(
                self._function.put(Rows(rows.table).block(slice(0, rows.table.n_rows)))
            )

    def allowed_error(self, size: float) -> float:
        return _SERVED_ERROR * size + float(self._noise.max())

    def _use(self, reference: Reference) -> None:
        self._reference, self.background = reference, reference.background
        with self._function.running():
            self._origins = self._function.put(reference.rows.block(slice(0, len(reference))))
            self._origin_outputs = self._outputs(self._origins)
            self._noise = self._measure_noise()
        self._expected = reference.weights @ self._origin_outputs

    def _measure_noise(self) -> np.ndarray:
        """How far rounding inside the model can move each output.

        An output near zero is often a difference of larger numbers, so its size does not tell.
        Over steps this tiny, the fourth differences of a smooth function are rounding alone.
        """
        origin = self._host(self._origins[:1])
        direction = np.where(origin == 0, 1, -origin) * np.linspace(0.5, 1, self._width)
        steps = 32 * self._function.eps * np.arange(16)[:, None]
        try:
            outputs = self._outputs(self._function.put(origin + steps * direction))
        except ModelError:  # the row lies on the edge of the model's domain
            return np.zeros(self._origin_outputs.shape[1])
        # A quantile ignores a jump; the factor makes it ten standard deviations of the noise.
        return 1.5 * np.quantile(abs(np.diff(outputs, 4, axis=0)), 0.6, axis=0)

    def __call__(
        self, X: Any, *, output: Any = None, outputs: Any = None, silent: bool = False
    ) -> Explanation:
        """Explain the rows of ``X``.

        Parameters
        ----------
        X : table, array or tensor
            Rows that are shaped as the background's.
        output, outputs : class label, int or list, optional
            The class to explain, or else the position of an output; or a list of them. By default
            all. The two names mean the same.
        silent : bool, default=False
            Whether to hide the progress bar.

        Returns
        -------
        Explanation
            Values shaped as ``X``, with a last axis for outputs if there are several.
        """
        if output is not None and outputs is not None:
            raise InputError("outputs is another name for output. Pass one of them.")
        keys = outputs if output is None else output
        return self._explain(self._reference.match(X), chosen=self._choose(keys), silent=silent)

    def _explain(self, rows: Rows, *, chosen: np.ndarray, silent: bool) -> Explanation:  # type: ignore[override]
        values = allocate_result(
            (len(rows), self._width, len(chosen)),
            device=rows.device,
            advice="Explain fewer rows at a time, or fewer outputs with outputs=.",
        )
        errors = np.zeros((len(rows), len(chosen)))
        with self._function.running(), progress(len(rows), silent) as advance:
            for which, points, predicted in self._blocks(rows, len(chosen)):
                block = self._attribute(points, predicted[:, chosen], chosen)
                errors[which] = self._host(block.sum(-1)) - (predicted - self._expected)[:, chosen]
                if not np.isfinite(errors[which]).all():
                    raise ModelError(
                        "The model is undefined or infinitely steep between a row and the "
                        "background. Look for a log, a root or a division near zero."
                    )
                with rows.device.active():
                    values[which] = self._function.export(block, rows.device).swapaxes(1, 2)
                advance(len(points))
        details, output = self._details(), self.output
        if chosen.tolist() != list(range(output.count)):
            names = [output.labels[k] for k in chosen]
            details["output_names"] = names if len(names) > 1 else None
            if len(names) == 1:
                one = f"{output.unit} (output {names[0]})"
                details["scale"] = of_class(output.unit, names[0]) if output.classes else one
        details["background_size"] = len(self._reference)
        shown = self.features.labels if self.features.is_named else None
        with rows.device.active():
            return rows.explanation(values, self._expected[chosen], errors, shown, **details)

    @abc.abstractmethod
    def _attribute(self, points: Any, predicted: np.ndarray, chosen: np.ndarray) -> Any:
        """(rows, outputs, features) values for ``points``, whose outputs are ``predicted``."""

    @abc.abstractmethod
    def _rows_per_block(self, n_outputs: int) -> int: ...

    def _blocks(self, rows: Rows, n_outputs: int) -> Iterator[tuple[slice, Any, np.ndarray]]:
        for which in batches(len(rows), self._rows_per_block(n_outputs)):
            points = self._function.put(rows.block(which))
            predicted = self._outputs(points)
            if which.start == 0:
                self._check_repeatable(points, predicted)
            yield which, points, predicted

    def _check_repeatable(self, points: Any, predicted: np.ndarray) -> None:
        """A row and a background row, now in one batch, must give what they gave apart."""
        pair = points[[0, 0]]
        pair[1] = self._origins[0]
        before = np.stack([predicted[0], self._origin_outputs[0]])
        size = max(abs(predicted).max(), abs(self._origin_outputs).max())
        allowed = 10 * self._function.eps**0.5 * size + self._noise
        if (abs(self._function.outputs(pair) - before) > allowed).any():
            raise ModelError(
                "The model gave two different outputs for one row. If it has changed since this "
                "explainer was made, make a new one. Otherwise it is random or mixes the rows of "
                "a batch: turn off dropout and batch statistics."
            )

    def _outputs(self, points: Any) -> np.ndarray:
        parts = batches(len(points), self._batch_size(self._function.bytes_per_row))
        return np.concatenate([self._function.outputs(points[part]) for part in parts])

    def _batch_size(self, bytes_each: int) -> int:
        """How many items take half of the budget; on a CPU, no more than its cache likes."""
        most = max(1, self.memory_budget // 2 // bytes_each)
        if self._function.is_gpu:
            return most
        return min(most, max(_EFFICIENT_ROWS, _CACHED_BYTES // bytes_each))

    def _host(self, array: Any) -> np.ndarray:
        return self._function.export(array, Device())

    def _choose(self, outputs: Any) -> np.ndarray:
        if outputs is None:
            return np.arange(self.output.count)
        outputs = outputs.tolist() if hasattr(outputs, "tolist") else outputs
        keys = [outputs] if isinstance(outputs, (str, numbers.Number)) else list(outputs)
        if not keys:
            raise InputError(
                f"outputs is empty. Choose among {listing(self.output.labels)}, or pass None."
            )
        return np.array(list(map(self.output.position, keys)))
