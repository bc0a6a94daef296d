"""A plain function or an estimator, with a supplied gradient or finite differences."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from cuexplain.core.batching import batches
from cuexplain.core.device import CPU, Array, Device, choose_device, is_device_array, to_host
from cuexplain.core.errors import InputTypeError, ModelError
from cuexplain.data.features import Features
from cuexplain.data.table import FrameTable, SparseTable
from cuexplain.gradients.inputs import Reference
from cuexplain.models.predictor import Predictor

_MOST_SHIFTED_BYTES = 2**24  # the function's own working memory is unknown, so calls stay modest


class Function:
    """Calls a function on float64 rows of the user's kind. See ``Differentiable``."""

    def __init__(
        self,
        predictor: Predictor,
        gradient: Callable[[Any], Any] | None,
        reference: Reference,
        device: str,
        memory_budget: int,
    ) -> None:
        if gradient is not None and not callable(gradient):
            raise InputTypeError("gradient must be a function of rows, or None.")
        rows = reference.rows
        choose_device(device)
        self._predictor = predictor
        self._gradient, self._row_shape = gradient, rows.row_shape
        self._shifted_bytes = min(memory_budget // 8, _MOST_SHIFTED_BYTES)
        self.is_gpu = self._predictor.is_gpu_model
        self._device = CPU
        if self.is_gpu:
            self._device = choose_device(device if "cuda" in device else "cuda", rows.device)
        self._template = rows.table
        if rows.table is not None:
            table = rows.table.rows(slice(0, 1))
            self._template = table if self.is_gpu else table.on_host()
        self.bytes_per_row = 32 * math.prod(rows.row_shape)
        with self.running():
            first = self._as_given(self.put(rows.block(slice(0, 1))))
            self._n_outputs = self._predictor(first).shape[1]
            is_single = "32" in str(getattr(self._predictor.unchecked(first), "dtype", ""))
        self.eps = float(np.finfo(np.float32 if is_single else np.float64).eps)
        self.gradient_eps = self.eps if gradient else self.eps ** (2 / 3)

    def running(self) -> contextlib.AbstractContextManager[Any]:
        return self._device.active()

    def put(self, array: Array) -> Array:
        return self._device.put(array, np.float64)

    def export(self, array: Array, device: Device) -> Array:
        return device.put(array)

    def zeros(self, *shape: int) -> Array:
        return self._device.xp.zeros(shape)

    def add_rows(self, total: Array, positions: np.ndarray, rows: Array) -> None:
        if len(positions):
            xp, size = self._device.xp, total[0].size
            cells = self._device.put(positions)[:, None] * size + xp.arange(size)
            total += xp.bincount(cells.ravel(), rows.ravel(), total.size).reshape(total.shape)

    def outputs(self, points: Array) -> np.ndarray:
        return to_host(self._predictor(self._as_given(points.copy())))

    def gradients(self, points: Array, spans: Array, chosen: np.ndarray) -> Array:
        flat = points.reshape(-1, points.shape[-1])
        if self._gradient is None:
            found = self._differences(flat, spans.repeat(points.shape[1], axis=0), chosen)
        else:
            found = self._supplied(self._gradient, flat)[..., chosen]
        return found.reshape(*points.shape, len(chosen)).transpose(3, 0, 1, 2)

    def _supplied(self, gradient: Callable[[Any], Any], points: Array) -> Array:
        found = gradient(self._as_given(points))
        if nw.dependencies.is_into_dataframe(found):
            columns = Features(getattr(self._template, "names", None), points.shape[1])
            found = columns.align(found, "The gradient").table.numbers()
        found = self.put(found if is_device_array(found) else np.asarray(found))
        wanted = (len(points), *self._row_shape, self._n_outputs)
        if found.shape != wanted and (*found.shape, 1) != wanted:
            raise ModelError(
                f"gradient returned shape {found.shape}. It must return "
                f"{wanted if self._n_outputs > 1 else wanted[:-1]}: the shape of the rows, "
                "with a last axis for outputs if there are several."
            )
        return found.reshape(*points.shape, self._n_outputs)

    def _differences(self, points: Array, spans: Array, chosen: np.ndarray) -> Array:
        """Central differences, for the features that move.

        Each step is a small share of its feature's own span, so units do not matter and the
        function is not called far beyond the values between the row and the baseline.
        """
        xp, width = self._device.xp, points.shape[1]
        found = xp.zeros((*points.shape, len(chosen)))
        all_rows, all_columns = xp.nonzero(spans)
        for part in batches(len(all_rows), self._shifted_bytes // (16 * width)):
            rows, columns = all_rows[part], all_columns[part]
            center, count = points[rows, columns], len(rows)
            step = abs(spans[rows, columns]) * self.eps ** (1 / 3)
            step = xp.maximum(step, abs(center) * 2.0**-48)  # or rounding would undo it
            ends = xp.concatenate([center + step, center - step])
            shifted = points[xp.concatenate([rows, rows])]
            shifted[xp.arange(2 * count), xp.concatenate([columns, columns])] = ends
            outputs = self.put(self._predictor(self._as_given(shifted)))[:, chosen]
            run = ends[:count] - ends[count:]
            found[rows, columns] = (outputs[:count] - outputs[count:]) / run[:, None]
        return found

    def _as_given(self, points: Array) -> Any:
        """Points as the kind of table that the baselines were. No other dtype could hold them."""
        template = self._template
        if isinstance(template, SparseTable):
            return type(template.native)(to_host(points))
        if not isinstance(template, FrameTable):
            return points.reshape(len(points), *self._row_shape)
        points = template.device.put(points)
        if template.is_pandas_like:
            return type(template.native)(points, columns=template.native.columns)
        columns = dict(zip(template.keys, np.ascontiguousarray(points.T), strict=True))
        return nw.from_dict(columns, backend=template.frame.implementation).to_native()
