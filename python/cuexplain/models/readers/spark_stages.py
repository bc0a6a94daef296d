"""The stages of a Spark ML pipeline, redone in NumPy so that they run with no JVM."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cuexplain.core.device import Array, to_host
from cuexplain.core.errors import InputError
from cuexplain.data.columns import as_levels, positions_in
from cuexplain.data.table import Table, as_table
from cuexplain.models.ensemble import Ensemble
from cuexplain.models.inputs import CellError, Inputs
from cuexplain.models.readers import unsupported

Step = tuple[Any, ...]  # a function of one column's numbers, and its other arguments


@dataclass(frozen=True)
class Entry:
    """One number that Spark computes: a column, or a place in a vector column, after some steps.

    ``labels`` are the categories of a column that is indexed first, and ``keeps`` says that any
    other value gets the next code.
    """

    source: str | int
    steps: tuple[Step, ...] = ()
    labels: tuple[str, ...] | None = None
    keeps: bool = False

    def then(self, *step: Any) -> Entry:
        return dataclasses.replace(self, steps=(*self.steps, step))


@dataclass
class SparkInputs(Inputs):
    entries: tuple[Entry, ...] = ()
    entry_column: tuple[int, ...] = ()
    final: Inputs | None = None

    def matrix(self, table: Table, features: np.ndarray) -> tuple[Array, np.ndarray]:
        assert self.final is not None
        table, found = table.on_host(), {}
        assembled = np.empty((len(self.entries), table.n_rows))
        for row, entry, position in zip(assembled, self.entries, self.entry_column, strict=True):
            key, name = (position, entry.labels, entry.keeps), table.label(position)
            if key not in found:
                found[key] = _numbers(table, position, entry)
            values = found[key]
            for function, *arguments in entry.steps:
                values = function(values, name, *arguments)
            row[:] = values
        return self.final.matrix(as_table(assembled.T), features)

    def spark_columns(self, table: Table) -> list[list[Any]]:
        """The cells for Spark: floats, or text as its labels spell it where a column is indexed."""
        columns = []
        for position in range(table.n_columns):
            column, labels = table.column(position), self.levels.get(position)
            if labels is None:
                columns.append(column.numbers(table.label(position)).astype(np.float64).tolist())
                continue
            column, known = column.with_levels(), tuple(labels)
            assert column.levels is not None
            codes = [_code(level, known) for level in column.levels]
            texts = [
                str(own) if c < 0 else known[c] for own, c in zip(column.levels, codes, strict=True)
            ]
            columns.append(as_levels([*texts, None])[column.values].tolist())
        return columns


def _numbers(table: Table, position: int, entry: Entry) -> np.ndarray:
    column, name = table.column(position), table.label(position)
    if entry.labels is None:
        if column.kind == "datetime":
            raise InputError(f"Column {name!r} holds times, but Spark was given numbers there.")
        return to_host(column.numbers(name)).astype(np.float64)
    column = column.with_levels()
    assert column.levels is not None
    codes = column.look_up(np.array([_code(level, entry.labels) for level in column.levels]))
    return _valid(codes, name, codes >= 0, len(entry.labels) if entry.keeps else None)


def _code(level: Any, labels: tuple[str, ...]) -> int:
    """Spark indexes a number by its text, which depends on a type that pandas may have lost."""
    spellings = [str(level).lower() if isinstance(level, (bool, np.bool_)) else str(level)]
    if not isinstance(level, (str, bool, np.bool_)) and float(level).is_integer():
        spellings += [str(int(level)), str(float(level))]
    return int(positions_in(spellings, labels).max())


def _valid(values: np.ndarray, name: Any, is_valid: np.ndarray, spare: float | None) -> np.ndarray:
    if spare is None and not is_valid.all():
        raise CellError(
            f"Column {name!r} holds a missing or unseen value, which the Spark pipeline rejects. "
            "Fill it in, or fit its stages with handleInvalid='keep'.",
            np.flatnonzero(~is_valid),
        )
    return values if spare is None else np.where(is_valid, values, spare)


def _present(values: np.ndarray, name: Any) -> np.ndarray:
    return _valid(values, name, values == values, None)


def _is_code(values: np.ndarray, name: Any, code: int, size: int, keeps: bool) -> np.ndarray:
    is_valid = (values >= 0) & (values < size)
    return np.trunc(_valid(values, name, is_valid, size if keeps else None)) == code  # type: ignore[no-any-return]


def _recoded(values: np.ndarray, name: Any, codes: dict[float, int], keeps: bool) -> np.ndarray:
    known = np.array(sorted(codes))
    places = np.minimum(np.searchsorted(known, values), len(known) - 1)
    found = np.array([codes[value] for value in known], np.float64)[places]
    return _valid(found, name, known[places] == values, len(codes) if keeps else None)


def _bucket(values: np.ndarray, name: Any, splits: list[float], keeps: bool) -> np.ndarray:
    _valid(values, name, ~((values < splits[0]) | (values > splits[-1])), None)
    found = np.minimum(np.searchsorted(splits, values, "right"), len(splits) - 1) - 1.0
    return _valid(found, name, values == values, len(splits) - 1 if keeps else None)


def _filled(values: np.ndarray, name: Any, missing: float, filler: float) -> np.ndarray:
    return np.where((values != values) | (values == missing), filler, values)


def _scaled(values: np.ndarray, name: Any, centre: float, factor: float) -> np.ndarray:
    return (values - centre) * factor


def _columns(stage: Any, side: str) -> list[str]:
    for name in (f"{side}Cols", f"{side}Col"):
        if stage.hasParam(name) and stage.isSet(name):
            names = stage.getOrDefault(name)
            return [names] if isinstance(names, str) else list(names)
    return [stage.getOutputCol()] if side == "output" and stage.hasParam("outputCol") else []


class _Tracer:
    """Follows a column back through the stages to the columns that the pipeline is given."""

    def __init__(self, stages: Sequence[Any]) -> None:
        self._makers = {name: stage for stage in stages for name in _columns(stage, "output")}
        self.vector: str | None = None  # a vector column that the pipeline is given

    def entries(self, name: str, width: int | None = None) -> list[Entry]:
        """``width`` is given where the column is known to be a vector."""
        if (stage := self._makers.get(name)) is None:
            if width is None:
                return [Entry(name)]
            self.vector = name
            return [Entry(place) for place in range(width)]
        trace: Callable[..., list[Entry]] | None = getattr(self, f"_{type(stage).__name__}", None)
        if trace is None or not type(stage).__module__.startswith("pyspark."):
            raise unsupported(None, f"cuexplain does not know its stage {type(stage).__name__}")
        keeps = stage.hasParam("handleInvalid") and stage.getHandleInvalid() == "keep"
        return trace(stage, _columns(stage, "output").index(name), keeps)

    def _given(self, stage: Any, place: int) -> Entry:
        (entry,) = self.entries(_columns(stage, "input")[place])
        return entry

    def _VectorAssembler(self, stage: Any, place: int, keeps: bool) -> list[Entry]:
        entries = [entry for name in stage.getInputCols() for entry in self.entries(name)]
        return entries if keeps else [entry.then(_present) for entry in entries]

    def _StringIndexerModel(self, stage: Any, place: int, keeps: bool) -> list[Entry]:
        entry, labels = self._given(stage, place), tuple(stage.labelsArray[place])
        if entry.steps or entry.labels:
            codes = {float(label): code for code, label in enumerate(labels)}
            return [entry.then(_recoded, codes, keeps)]
        return [dataclasses.replace(entry, labels=labels, keeps=keeps)]

    def _OneHotEncoderModel(self, stage: Any, place: int, keeps: bool) -> list[Entry]:
        entry, size = self._given(stage, place), stage.categorySizes[place]
        width = size + keeps - stage.getDropLast()
        return [entry.then(_is_code, code, size, keeps) for code in range(width)]

    def _Bucketizer(self, stage: Any, place: int, keeps: bool) -> list[Entry]:
        splits = stage.getSplitsArray()[place] if stage.isSet("inputCols") else stage.getSplits()
        return [self._given(stage, place).then(_bucket, list(splits), keeps)]

    def _ImputerModel(self, stage: Any, place: int, keeps: bool) -> list[Entry]:
        filler = stage.surrogateDF.first()[_columns(stage, "input")[place]]
        return [self._given(stage, place).then(_filled, stage.getMissingValue(), filler)]

    def _VectorIndexerModel(self, stage: Any, place: int, keeps: bool) -> list[Entry]:
        entries, maps = self.entries(stage.getInputCol(), stage.numFeatures), stage.categoryMaps
        return [
            entry.then(_recoded, dict(maps[place]), keeps) if place in maps else entry
            for place, entry in enumerate(entries)
        ]

    def _StandardScalerModel(self, stage: Any, place: int, keeps: bool) -> list[Entry]:
        deviations = stage.std.toArray()
        centres = stage.mean.toArray() * stage.getWithMean()
        factors = np.divide(1, deviations, out=np.zeros(len(deviations)), where=deviations > 0)
        factors = factors if stage.getWithStd() else np.ones(len(factors))
        entries = self.entries(stage.getInputCol(), len(factors))
        return [e.then(_scaled, *own) for e, *own in zip(entries, centres, factors, strict=False)]


def behind_stages(
    trees: Ensemble, stages: Sequence[Any], features: str | Sequence[str]
) -> tuple[Ensemble, str | None]:
    """The trees on the pipeline's own columns, and the vector column that holds those, if any.

    ``features`` is the vector column that the trees read, or a list of numeric columns.
    """
    tracer, final = _Tracer(stages), trees.inputs
    if isinstance(features, str):
        entries = tracer.entries(features, final.n_columns)
    else:
        entries = [entry for name in features for entry in tracer.entries(name)]
    sources = list(dict.fromkeys(entry.source for entry in entries))
    if len(entries) != final.n_columns or len(set(map(type, sources))) > 1:
        raise unsupported(
            None, "its pipeline assembles a vector column that none of its stages makes"
        )
    columns = positions_in([entry.source for entry in entries], sources)
    inputs = SparkInputs(
        len(sources),
        None if tracer.vector else tuple(map(str, sources)),
        columns[final.feature_column],
        final.missing_range,
        levels={
            column: as_levels(entry.labels)
            for entry, column in zip(entries, columns.tolist(), strict=True)
            if entry.labels is not None
        },
        arrays_hold_codes=False,
        extra_columns=2 * len(entries),
        is_transformed=True,
        entries=tuple(entries),
        entry_column=tuple(columns.tolist()),
        final=final,
    )
    return dataclasses.replace(trees, inputs=inputs), tracer.vector
