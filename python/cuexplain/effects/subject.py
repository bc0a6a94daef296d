"""A model and a table, as both kinds of effect see them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cuexplain.core.device import Array
from cuexplain.data.players import pick_column
from cuexplain.data.rows import labels_for, whole_table
from cuexplain.data.schema import Schema
from cuexplain.effects.grids import Axis, Feature, with_room_for
from cuexplain.effects.result import Effect
from cuexplain.explain.mixer import Mixer
from cuexplain.models.predictor import Predictor


def as_keys(features: Any) -> list[Any]:
    """One name or position, or several, as a list."""
    is_one = isinstance(features, str) or not hasattr(features, "__iter__")
    return [features] if is_one else list(features)


class Subject:
    """Checks the arguments that they share, and shapes their results."""

    def __init__(
        self,
        model: Any,
        X: Any,
        response: str,
        categorical: Sequence[str | int],
        is_gpu_model: bool | None,
        device: str,
        n_jobs: int | None,
    ) -> None:
        self.table = table = whole_table(X)
        self.predictor = Predictor(model, response, is_gpu_model, data_on_gpu=table.device.is_gpu)
        self.predictor.column_order(table)
        self.mixer = Mixer(self.predictor, table, device, n_jobs)
        self.labels = labels_for(table, self.predictor.column_names)
        keys = [] if categorical is None else as_keys(categorical)
        self._categorical = {pick_column(self.labels, key, "feature") for key in keys}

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
        is_binary = outputs.shape[-1] == 2 == len(self.predictor.classes or ())
        return outputs[..., 1:] if is_binary else outputs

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
            self.predictor.scale,
            self.predictor.output_names(n_outputs),
            tuple(axis.distribution for axis in axes),
        )
