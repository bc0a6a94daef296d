"""Whatever a plot is given, as one host matrix of rows by features for one output."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cuexplain.core.device import to_host
from cuexplain.core.errors import InputError, InputTypeError, check_count, listing
from cuexplain.data.players import find_column
from cuexplain.data.rows import row_weights
from cuexplain.data.schema import Field
from cuexplain.data.table import as_table
from cuexplain.explain.explanation import Explanation
from cuexplain.explain.operations import Deferred
from cuexplain.models.output import find_output, of_class
from cuexplain.plots import wording

_CHUNK_CELLS = 1 << 18  # temporaries of this size stay in cache


@dataclass(frozen=True)
class Feature:
    """A feature's values as numbers with NaN for missing, and what the numbers stand for."""

    name: str
    numbers: np.ndarray
    field: Field


@dataclass(frozen=True)
class Attributions:
    values: np.ndarray
    names: list[str]
    scale: str
    base: np.ndarray | None = None
    errors: np.ndarray | None = None
    encoded: Any = None
    fields: tuple[Field, ...] | None = None
    has_rows: bool = True
    partner: str | None = None
    weights: np.ndarray | None = None
    is_logarithm: bool = False

    @property
    def n_rows(self) -> int:
        return len(self.values)

    @functools.cached_property
    def mean_abs(self) -> np.ndarray:
        return mean_abs(self.values, self.weights)

    @functools.cached_property
    def totals(self) -> np.ndarray:
        """Each row's base value plus its contributions."""
        return self.values.sum(axis=1, dtype=np.float64) + self.starts

    @property
    def starts(self) -> np.ndarray:
        return np.zeros(self.n_rows) if self.base is None else self.base

    @property
    def axis_label(self) -> str:
        if self.partner is not None:
            return f"Interaction with {wording.short(self.partner)}, in {self.scale}"
        return f"Contribution to {self.scale}"

    def column(self, position: int) -> np.ndarray:
        return self.values[:, position].astype(np.float64)

    def feature(self, position: int, rows: Any = slice(None)) -> Feature | None:
        """None if the explanation has no data."""
        if self.encoded is None:
            return None
        if hasattr(self.encoded, "toarray"):
            cells = self.encoded[:, [position]].toarray()[rows, 0]
        else:
            cells = self.encoded[rows, position]
        field = Field("float") if self.fields is None else self.fields[position]
        return Feature(self.names[position], cells.astype(np.float64), field)

    def take(self, rows: Any = slice(None), features: Any = slice(None)) -> Attributions:
        def cut(matrix: Any) -> Any:
            return None if matrix is None else matrix[rows][:, features]

        kept = np.arange(len(self.names))[features]
        return dataclasses.replace(
            self,
            values=cut(self.values),
            errors=cut(self.errors),
            encoded=cut(self.encoded),
            base=None if self.base is None else self.base[rows],
            weights=None if self.weights is None else self.weights[rows],
            names=[self.names[position] for position in kept],
            fields=self.fields and tuple(self.fields[position] for position in kept),
        )

    def ranked(self, max_display: int | None, order: Any = None, rest: bool = True) -> Ranking:
        return Ranking.of(self.names, self.mean_abs, max_display, self.resolved(order), rest)

    def resolved(self, order: Any) -> Any:
        """``order``, with steps such as ``Explanation.abs.max(0)`` applied to these values."""
        if not isinstance(order, Deferred):
            return order
        found = order.apply(Explanation(self.values, feature_names=self.names))
        return found.mean(0) if getattr(found, "axes", ()) == ("row", "feature") else found

    def columns(self, ranking: Ranking) -> list[np.ndarray]:
        """Each shown feature's values, then the sum of the others if there are any."""
        columns = [self.column(position) for position in ranking.shown]
        if len(ranking.rest):
            in_rest = np.zeros(len(self.names), self.values.dtype)
            in_rest[ranking.rest] = 1
            columns.append((self.values @ in_rest).astype(np.float64))
        return columns

    def row_labels(self, ranking: Ranking) -> list[str]:
        """``name = value`` for the first row."""
        labels = ranking.labels(self.names)
        for place, position in enumerate(ranking.shown):
            if (feature := self.feature(position, slice(1))) is not None:
                value = feature.field.value(feature.numbers[0])
                # Not "missing": a group of columns has no value either.
                shown = wording.short(wording.cell(value), 20)
                labels[place] += " (no value)" if value is None else f" = {shown}"
        return labels


@dataclass(frozen=True)
class Ranking:
    """The features that get a row of their own, from the top, and those that share the last."""

    shown: np.ndarray
    rest: np.ndarray

    @staticmethod
    def of(
        names: Sequence[str],
        weight: np.ndarray,
        max_display: int | None,
        order: Any = None,
        rest: bool = True,
    ) -> Ranking:
        limit = len(names) if max_display is None else check_count("max_display", max_display)
        first = arrangement(order, names) if order is not None else descending(weight)
        shown = first[: max(1, limit - 1) if rest and len(names) > limit else limit]
        return Ranking(shown, np.setdiff1d(np.arange(len(names) if rest else 0), shown))

    def labels(self, names: Sequence[str]) -> list[str]:
        others = f"{len(self.rest):,} other feature{'s' * (len(self.rest) > 1)}"
        own = wording.short_names([names[position] for position in self.shown])
        return own + [others] * bool(len(self.rest))

    def fold(self, values: np.ndarray) -> np.ndarray:
        """The shown features along the last axis, then the sum of the others."""
        others = values[..., self.rest].sum(axis=-1, keepdims=True, dtype=np.float64)
        return np.concatenate([values[..., self.shown], *[others] * bool(len(self.rest))], axis=-1)


def descending(weight: np.ndarray) -> np.ndarray:
    return np.argsort(-weight, kind="stable")


def arrangement(order: Any, names: Sequence[str]) -> np.ndarray:
    """Feature positions from a list of names or positions, or from a score for each feature."""
    if isinstance(order, Explanation):
        if order.axes != ("feature",) or sorted(map(str, order.feature_names)) != sorted(names):
            raise InputError("order needs one number for each feature, such as e.abs.max(0).")
        order = [str(order.feature_names[p]) for p in descending(to_host(order.values))]
    if isinstance(order, str) or not hasattr(order, "__len__") or not len(order):
        raise InputTypeError("order must list features, or score them as e.abs.max(0) does.")
    keys = order if isinstance(order, (list, tuple)) else to_host(order).tolist()
    return np.array(list(dict.fromkeys(find_column(names, key, "feature") for key in keys)))


def row_positions(key: Any, n_rows: int, what: str) -> np.ndarray:
    """The rows that positions, a slice or a mask pick."""
    try:
        is_plain = isinstance(key, (slice, list))
        return np.atleast_1d(np.arange(n_rows)[key if is_plain else to_host(key)])
    except IndexError as error:
        raise InputError(f"{what} must pick among {n_rows:,} rows by position or mask.") from error


def mean_abs(values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """The mean absolute value over the first axis, without a copy of the whole array."""
    step = max(1, _CHUNK_CELLS // max(1, values[0].size))
    if weights is not None:
        starts = range(0, len(values), step)
        return (
            sum(weights[at : at + step] @ abs(values[at : at + step]) for at in starts)
            / weights.sum()
        )
    parts = (abs(values[at : at + step]) for at in range(0, len(values), step))
    return np.asarray(sum(part.sum(axis=0, dtype=np.float64) for part in parts)) / len(values)


def explanation_of(
    source: Any, data: Any = None, names: Sequence[Any] | None = None, base: Any = None
) -> Explanation:
    """A host ``Explanation`` from ours, shap's, an array, or a list with an array per class."""
    is_list = isinstance(data, list) or type(data).__name__ == "Index"
    if names is None and is_list and all(isinstance(name, str) for name in data):
        data, names = None, data  # shap takes names in the place of the table
    if base is not None and np.size(base) == 1:
        base = to_host(base).item()
    if not isinstance(source, Explanation):
        if hasattr(source, "base_values"):
            source = _from_shap(source)
        else:
            source = _from_array(source, data, base)
            data = base = None
    if source._display is not None:
        shown = source._display
        source = source.replaced(encoded=shown.encoded, fields=shown.fields, _display=None)
    if data is not None:
        source = _with_data(source, data)
    if base is not None:
        try:
            base = Explanation(source.values, base, axes=source.axes).base_values
        except ValueError as error:
            raise InputError(f"The base values do not fit values of {source.shape}.") from error
        source = source.replaced(base_values=base)
    if names is not None:
        if len(names) != source.size("feature"):
            raise InputError(f"There are {len(names)} names for {source.size('feature')} features.")
        names = [str(name) for name in names]
        source = source.replaced(feature_names=names if "feature" in source.axes else names[0])
        if "partner" in source.axes and len(names) == source.size("partner"):
            source = source.replaced(partner_names=names)
    if 0 in source.shape:
        raise InputError(f"There is nothing to draw: the values have shape {source.shape}.")
    return source.to_host()


def _with_data(source: Explanation, data: Any) -> Explanation:
    """``source`` with the values of ``data``, matched by name if it has the same names."""
    table, names = as_table(data, "features"), source.feature_names
    names = list(map(str, names)) if isinstance(names, list) else names
    if table.names and isinstance(names, list) and sorted(table.names) == sorted(names):
        table = table.select([table.names.index(name) for name in names])
    elif table.names and source.encoded is not None and not set(table.names).isdisjoint(names):
        raise InputError(f"features must have the explanation's columns: {listing(names)}.")
    given = Explanation(source.values, data=table, axes=source.axes)
    if source.encoded is None and table.names:
        source = explanation_of(source, names=table.names)
    return source.replaced(encoded=given.encoded, fields=given.fields)


def _from_shap(source: Any) -> Explanation:
    values, names, outputs = source.values, source.feature_names, source.output_names
    data = source.data if source.display_data is None else source.display_data
    if isinstance(names, str):  # one feature of many rows
        data = None if data is None else np.asarray(data)[:, None]
        return Explanation(values[:, None], source.base_values, data, [names])[:, 0]
    result = _from_array(values, data, source.base_values)
    result = result.replaced(output_names=outputs if np.ndim(outputs) == 0 else list(outputs))
    return explanation_of(result, names=names)


def _from_array(values: Any, data: Any, base: Any) -> Explanation:
    per_class = isinstance(values, list) and len(values) > 0 and np.ndim(values[0]) >= 2
    names = getattr(values, "columns", None)
    array = np.stack([to_host(v) for v in values], axis=-1) if per_class else to_host(values)
    if array.dtype.kind not in "fiu" or not array.ndim:
        raise InputTypeError(
            f"Plots take an Explanation or an array of attributions, not {type(values).__name__}."
        )
    axes: tuple[str, ...] | None = None
    if array.ndim == 3 and not per_class:
        axes = ("row", "feature", _last_axis(array[:100]))
    elif array.ndim == 2 and data is not None and as_table(data).is_row and len(array) > 1:
        axes = ("feature", _last_axis(array[None]))
    try:
        base = None if base is None else to_host(base)
        result = Explanation(array, base, None, None if names is None else list(names), axes=axes)
    except ValueError as error:
        raise InputError(f"These arguments do not fit values of {array.shape}: {error}") from None
    return result if data is None else _with_data(result, data)


def _last_axis(rows: np.ndarray) -> str:
    """Matrices of interactions are symmetric, which those of features by outputs are not."""
    is_square = rows.shape[1] == rows.shape[2] > 1 and rows.any()
    slack = 1e-4 * abs(rows).max(initial=0)
    is_mirrored = is_square and np.allclose(rows, rows.swapaxes(1, 2), rtol=0, atol=slack)
    return "partner" if is_mirrored else "output"


def output_position(labels: Sequence[Any], output: Any) -> int:
    """Where ``output`` stands; by default the second of two."""
    if output is None and len(labels) > 2:
        raise InputError(f"Choose what to draw with output=, one of {listing(labels, 12)}.")
    return len(labels) - 1 if output is None else find_output(labels, output)


def scale_label(scale: str, output: Any, is_class: bool) -> str:
    if output is not None and not scale.endswith(of_class("", output)):
        name = wording.short(output, 24) if isinstance(output, str) else output
        scale = of_class(scale, name) if is_class else f"{scale} (output {name})"
    return wording.printable(scale)


def one_output(source: Explanation, output: Any) -> tuple[Explanation, str]:
    """``source`` without an output axis, and words for its scale that name the output."""
    label = source.output_names
    if "output" in source.axes:
        position = output_position(source.output_labels, output)
        label = source.output_labels[position]
        source = source[(slice(None),) * source.axes.index("output") + (position,)]
    else:
        label = label[-1] if isinstance(label, list) else label  # one margin for two classes
        is_named = source.scale.endswith(of_class("", output))
        if output is not None and output != label and not is_named:
            raise InputError(f"This explanation has one output, so output={output!r} is not in it.")
    return source, scale_label(source.scale, label, source.classes is not None)


def attributions(source: Any, output: Any = None, sample_weight: Any = None) -> Attributions:
    if isinstance(source, Attributions):
        return source
    e, scale = one_output(explanation_of(source), output)
    if "position" in e.axes:
        raise InputError("Plots draw tables. Sum over the tensor's further axes first: e.sum(-1).")
    values, errors = np.asarray(e.values), e.error_std
    if "partner" in e.axes:
        if "row" not in e.axes and e.encoded is None:
            raise InputError("Draw a matrix of interactions with plots.interactions.")
        values, errors = values.sum(axis=e.axes.index("partner")), None
    shape = (e.size("row"), e.size("feature"))
    names = e.feature_names if "feature" in e.axes else [e.feature_names or "All features"]
    is_dense = e.encoded is not None and not hasattr(e.encoded, "toarray")
    base = np.ravel(np.asarray(() if e.base_values is None else e.base_values, float))
    result = Attributions(
        np.asarray(values, None if values.dtype.kind == "f" else float).reshape(shape),
        [str(name) for name in names],
        scale,
        # After `e.values = e.values[..., 1]` alone, the base values are of no use.
        base=np.resize(base, shape[0]) if len(base) in (1, shape[0]) else None,
        errors=None if errors is None else np.reshape(errors, shape),
        encoded=np.reshape(e.encoded, shape) if is_dense else e.encoded,
        fields=e.fields,
        has_rows="row" in e.axes,
        partner=e.partner_names if isinstance(e.partner_names, str) else None,
        weights=None if sample_weight is None else row_weights(sample_weight, shape[0]),
        is_logarithm=e.is_logarithm,
    )
    if not (finite := np.isfinite(result.mean_abs)).all():
        bad = [name for name, good in zip(result.names, finite, strict=True) if not good]
        raise InputError(f"The values of {listing(bad)} are not all finite. Drop those rows first.")
    return result
