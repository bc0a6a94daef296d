"""A model and a table, as both kinds of effect see them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cuexplain.core.device import Array
from cuexplain.data.rows import row_weights, whole_table
from cuexplain.data.schema import Schema
from cuexplain.effects.grids import Axis, Feature, with_room_for
from cuexplain.effects.result import Effect
from cuexplain.explain.mixer import Mixer
from cuexplain.models.predictor import Predictor


def as_keys(features: Any) -> list[Any]:
    """One name or position, or several, as a list."""
    is_one = isinstance(features, str) or not hasattr(features, "__iter__")
    return [features] if is_one else list(features)


class ModelOnTable:
    """Checks the arguments that effects share, and shapes their results.

    ``table`` and all positions are in the model's column order.
    """

    def __init__(
        self,
        model: Any,
        X: Any,
        response: str,
        categorical: Sequence[str | int],
        is_gpu_model: bool | None,
        device: str,
        n_jobs: int | None,
        sample_weight: Any = None,
    ) -> None:
        given = whole_table(X)
        self.weights = None  # on the host, with a mean of 1
        if sample_weight is not None:
            weights = row_weights(sample_weight, given.n_rows)
            self.weights = weights / weights.mean()
        self.predictor = Predictor(model, response, is_gpu_model, given)
        self.features = self.predictor.model.features(given, what="X")
        self.rows = self.features.align(given)
        self.table, self.labels = self.rows.table, self.features.labels
        self.first_row = self.table.rows(slice(0, 1))
        self.mixer = Mixer(self.predictor, self.table, device, n_jobs)
        self._categorical = set(
            map(self.position, [] if categorical is None else as_keys(categorical))
        )

    def position(self, key: Any) -> int:
        return self.features.position(key, "feature")

    def feature(self, at: int, grid: Any = None) -> Feature:
        schema = self.mixer.schema
        if grid is not None:
            fields = list(schema.fields)
            fields[at] = with_room_for(grid, fields[at], self.labels[at])
            self.mixer.schema = Schema(schema.template, tuple(fields))
        with self.table.device.active():
            return Feature(
                self.table, self.mixer.schema, at, self.labels[at], at in self._categorical
            )

    def kept(self, outputs: Array) -> Array:
        """Of a binary classifier's two outputs, that of the positive class."""
        return outputs[..., 1:] if self.predictor.output(outputs.shape[-1]).is_binary else outputs

    def effect(
        self,
        method: str,
        axes: Sequence[Axis],
        average: Array,
        individual: Array | None,
        centered: bool,
    ) -> Effect:
        """The result, from arrays that still have an axis for the outputs."""
        n_outputs, put = average.shape[-1], self.table.device.put

        output = self.predictor.output(n_outputs)

        def public(values: Array) -> Array:
            return put(values[..., 0] if n_outputs == 1 else values)

        return Effect(
            method,
            tuple(axis.name for axis in axes),
            axes[0].shown if len(axes) == 1 else tuple(axis.shown for axis in axes),
            tuple(axis.is_categorical for axis in axes),
            public(average),
            None if individual is None else public(individual),
            centered,
            output.scale,
            output.names,
            tuple(axis.distribution for axis in axes),
            tuple(axis.is_ordered for axis in axes),
        )
