"""Shapley values, reason codes and summaries of Spark DataFrames."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cuexplain.core.batching import MIB
from cuexplain.core.device import Device, cupy, gpu_problem, to_host
from cuexplain.core.errors import InputError, InputTypeError, listing, require
from cuexplain.data.features import spelled_as
from cuexplain.data.table import default_names
from cuexplain.decisions.codebook import Codebook
from cuexplain.explain import jobs
from cuexplain.explain.explanation import Explanation
from cuexplain.models.adapters.pyspark import quoted
from cuexplain.models.libraries import is_a
from cuexplain.production.decisions import Decider
from cuexplain.production.table import DecisionTable

__all__ = ["reason_codes", "shap_values", "summary"]

_BATCH_BYTES = 32 * MIB  # of values. Spark's own batches are too small to repay a model's tables.
_NUMBERS = ("byte", "short", "integer", "long", "float", "double", "decimal", "boolean", "void")
_TIMES = ("date", "timestamp", "timestamp_ntz")


def shap_values(
    explainer: Any, frame: Any, keep: str | Sequence[str] = (), *, check_additivity: bool = True
) -> Any:
    """Lazy Shapley values of every row of a Spark DataFrame.

    Parameters
    ----------
    explainer : explainer
        Any cuexplain explainer of table rows that has ``shap_values``. It is sent to each executor
        once, as it is now.
    frame : pyspark.sql.DataFrame
        Holds the model's columns, by name. Others are ignored. If the model has no column names,
        every column that is not kept is one of its columns, in order.
    keep : str or list of str, default=()
        Columns to copy to the result, such as an id.
    check_additivity : bool, default=True
        Whether a tree explainer checks its values.

    Returns
    -------
    pyspark.sql.DataFrame
        The kept columns, one column for each feature (or each ``feature:class``), and then
        ``base_value``. A kept column that is also a feature gets ``_value`` after its name.

    Examples
    --------
    >>> import cuexplain, pyspark.sql  # doctest: +SKIP
    >>> spark = pyspark.sql.SparkSession.builder.getOrCreate()  # doctest: +SKIP
    >>> explainer = cuexplain.LinearExplainer(([2.0, -1.0], 0.0), [[0.0, 0.0]])  # doctest: +SKIP
    >>> frame = spark.createDataFrame([(7, 1.0, 3.0)], ["id", "a", "b"])  # doctest: +SKIP
    >>> cuexplain.spark.shap_values(explainer, frame, keep="id").first()  # doctest: +SKIP
    Row(id=7, a=2.0, b=-3.0, base_value=0.0)
    """
    job = _Job.of(explainer, frame, keep)
    options = {} if check_additivity else {"check_additivity": False}
    columns = dict.fromkeys(jobs.value_titles(job.empty), np.zeros(0))
    return job.mapped(_Values(explainer, options), columns)


def reason_codes(
    explainer: Any,
    frame: Any,
    keep: str | Sequence[str] = (),
    top: int = 4,
    *,
    toward: Any = None,
    codes: Any = None,
    exclude: Any = (),
    labels: Any = None,
    threshold: float | None = None,
) -> Any:
    """Lazy scores, decisions and reasons for every row of a Spark DataFrame.

    Parameters
    ----------
    explainer, frame, keep
        As for ``shap_values``.
    top : int, default=4
        The most reasons for a row.
    toward : class label, "higher" or "lower", optional
        What the reasons push toward. By default, each row's own decision.
    codes, exclude
        As for ``cuexplain.reason_codes``.
    labels, threshold
        As for ``ExplanationPipeline``.

    Returns
    -------
    pyspark.sql.DataFrame
        The kept columns, ``score``, ``decision`` if the model or a ``threshold`` gives one, and
        the columns of ``cuexplain.reason_codes``.

    Examples
    --------
    >>> import cuexplain, pyspark.sql  # doctest: +SKIP
    >>> spark = pyspark.sql.SparkSession.builder.getOrCreate()  # doctest: +SKIP
    >>> explainer = cuexplain.LinearExplainer(([2.0, -1.0], 0.0), [[0.0, 0.0]])  # doctest: +SKIP
    >>> frame = spark.createDataFrame([(7, 1.0, 3.0)], ["id", "a", "b"])  # doctest: +SKIP
    >>> cuexplain.spark.reason_codes(explainer, frame, keep="id", top=1).first()  # doctest: +SKIP
    Row(id=7, score=-1.0, reason_1='b', contribution_1=-3.0)
    """
    job = _Job.of(explainer, frame, keep)
    decider = Decider(explainer, labels, threshold, toward=toward)
    table = DecisionTable(decider, Codebook(job.empty.feature_names, codes, exclude), top)
    return job.mapped(_Reasons(explainer, {}, table), table.empty())


def summary(explainer: Any, frame: Any, *, library: str | None = None) -> Any:
    """Compute ``Explanation.summary()`` of all rows. Only sums leave the executors.

    Parameters
    ----------
    explainer, frame
        As for ``shap_values``.
    library : str, optional
        ``"pandas"``, ``"polars"``, ``"pyarrow"`` or ``"cudf"``. By default, the first installed.

    Returns
    -------
    data frame
        Each ``feature``'s ``mean_abs`` and signed ``mean``, largest first, on the driver.

    Examples
    --------
    >>> import cuexplain, pyspark.sql  # doctest: +SKIP
    >>> spark = pyspark.sql.SparkSession.builder.getOrCreate()  # doctest: +SKIP
    >>> explainer = cuexplain.LinearExplainer(([2.0, -1.0], 0.0), [[0.0, 0.0]])  # doctest: +SKIP
    >>> frame = spark.createDataFrame([(1.0, 3.0)], ["a", "b"])  # doctest: +SKIP
    >>> cuexplain.spark.summary(explainer, frame)["mean"].tolist()  # doctest: +SKIP
    [-3.0, 2.0]
    """
    job = _Job.of(explainer, frame, ())
    width = jobs.partial_sums(job.empty.values).size
    sums = job.mapped(_Sums(explainer, {}), {"place": np.zeros(0, int), "sum": np.zeros(0)})
    totals = np.zeros(width)
    for place, total in sums.groupBy("place").sum("sum").collect():
        totals[place] = total
    return jobs.summary_of_sums(job.empty, totals, library)


@dataclass
class _Values:
    """Turns an Arrow table of the model's columns into columns of the result, on an executor."""

    explainer: Any
    options: dict[str, Any]

    def limit_threads(self, count: int) -> None:
        self.explainer.limit_threads(count)

    def values(self, rows: Any) -> np.ndarray:
        return to_host(self.explainer.shap_values(rows, silent=True, **self.options))

    def __call__(self, rows: Any) -> list[Any]:
        return jobs.value_columns(self.values(rows), np.atleast_1d(self.explainer.expected_value))


class _Sums(_Values):
    def __call__(self, rows: Any) -> list[Any]:
        (sums,) = jobs.partial_sums(self.values(rows))
        return [np.arange(len(sums)), sums]


@dataclass
class _Reasons(_Values):
    table: DecisionTable

    def __call__(self, rows: Any) -> list[Any]:
        aligned = self.explainer.features.align(rows)
        values = self.values(rows).reshape(len(rows), len(aligned.players), -1)
        return list(self.table.columns(self.table.decider.decide(aligned), values).values())


@dataclass
class _Job:
    """A frame of the kept columns and then the model's, checked on the driver."""

    selected: Any
    kept: list[Any]  # Spark's fields
    names: list[str]
    empty: Explanation

    @staticmethod
    def of(explainer: Any, frame: Any, keep: str | Sequence[str]) -> _Job:
        jobs.check_explainer(explainer)
        functions = require("pyspark.sql.functions", "spark")
        if not hasattr(frame, "mapInArrow"):
            raise InputTypeError(
                f"Pass a Spark DataFrame, not {type(frame).__name__}. For rows in memory, call "
                "explainer.shap_values."
            )
        kept = _fields(frame, list(dict.fromkeys([keep] if isinstance(keep, str) else keep)))
        if (vector := getattr(explainer.adapter, "vector_column", None) or "") in frame.columns:
            names, columns = _vector_places(frame, vector, explainer.features.count)
        else:
            fields = _model_fields(explainer, frame, kept)
            names, columns = [field.name for field in fields], list(map(_column, fields))
            if explainer.features.columns is not None:  # in place of another letter case
                names = list(spelled_as(explainer.features.columns, names))
        chosen = [*(functions.col(quoted(field.name)) for field in kept), *columns]
        selected = frame.select([column.alias(f"_{n}") for n, column in enumerate(chosen)])
        schema = require("pyspark.sql.pandas.types").to_arrow_schema(selected.schema)
        no_rows = schema.empty_table().select(range(len(kept), len(chosen))).rename_columns(names)
        return _Job(selected, kept, names, explainer(no_rows))

    def mapped(self, work: _Values, columns: dict[str, np.ndarray]) -> Any:
        """``columns`` are those that ``work`` gives, with no rows."""
        types, arrow = require("pyspark.sql.types"), require("pyarrow", "spark")
        own = arrow.schema(
            (title, arrow.string() if own.dtype == object else arrow.from_numpy_dtype(own.dtype))
            for title, own in columns.items()
        )
        titles = jobs.kept_titles([field.name for field in self.kept], list(columns), str.casefold)
        kept = [types.StructField(t, f.dataType) for t, f in zip(titles, self.kept, strict=True)]
        made = require("pyspark.sql.pandas.types").from_arrow_schema(own)
        shared: Any = jobs.Shared(work)
        if "connect" not in type(self.selected).__module__:  # Spark Connect has no broadcast
            shared = self.selected.sparkSession.sparkContext.broadcast(shared)
        width = max(len(self.names), self.empty.size("feature") * self.empty.size("output"))
        task = functools.partial(
            _task, shared, self.names, titles, own, _BATCH_BYTES // (8 * width)
        )
        return self.selected.mapInArrow(task, types.StructType([*kept, *made]))


def _task(
    shared: Any, names: list[str], kept: list[str], own: Any, size: int, batches: Iterator[Any]
) -> Iterator[Any]:
    import pyarrow as pa
    from pyspark import TaskContext

    context = TaskContext.get()
    work = getattr(shared, "value", shared).open(max(1, int(context.cpus())))
    with _given_gpu(context).active():
        for table in _regrouped(batches, size):
            rows = table.select(range(len(kept), table.num_columns)).rename_columns(names)
            made = [
                pa.array(column, field.type, from_pandas=True)
                for column, field in zip(work(rows), own, strict=True)
            ]
            columns = [*table.columns[: len(kept)], *made]
            yield from pa.table(columns, names=[*kept, *own.names]).to_batches()


def _regrouped(batches: Iterator[Any], size: int) -> Iterator[Any]:
    """Tables of ``size`` rows, but for the last."""
    import pyarrow as pa

    waiting, count = [], 0
    for batch in batches:
        waiting.append(batch)
        count += batch.num_rows
        while count >= max(size, 1):
            table = pa.Table.from_batches(waiting)
            yield table.slice(0, max(size, 1))
            rest = table.slice(max(size, 1))
            waiting, count = rest.to_batches(), rest.num_rows
    if count:
        yield pa.Table.from_batches(waiting)


def _given_gpu(context: Any) -> Device:
    """The GPU that Spark gave this task, which ``"auto"`` and ``"cuda"`` then mean."""
    given = context.resources().get("gpu")
    if given is None or not given.addresses or gpu_problem():
        return Device()
    with contextlib.suppress(ValueError):
        # A task that is shown only its own GPU sees it as number 0.
        if (address := int(given.addresses[0])) < cupy().cuda.runtime.getDeviceCount():
            return Device(address)
    return Device(0)


def _fields(frame: Any, names: Sequence[str]) -> list[Any]:
    """Spark matches names without regard to their letter case, and so do we."""
    exact = {field.name: field for field in frame.schema}
    folded = {name.casefold(): field for name, field in exact.items()}
    found = [exact.get(name) or folded.get(str(name).casefold()) for name in names]
    if missing := [name for name, field in zip(names, found, strict=True) if field is None]:
        raise InputError(f"The frame lacks {listing(missing)}. It has {listing(exact)}.")
    return found


def _model_fields(explainer: Any, frame: Any, kept: list[Any]) -> list[Any]:
    features = explainer.features
    if features.columns is not None:
        fields = _fields(frame, spelled_as(features.columns, frame.columns))
    elif len(fields := [field for field in frame.schema if field not in kept]) != features.count:
        raise InputError(
            f"The model has no column names, so takes its {features.count} columns by position, "
            f"but the frame has {len(fields)} that are not kept. Select the model's columns."
        )
    for field, wanted in zip(fields, _wanted_kinds(explainer), strict=True):
        kind = field.dataType.typeName()
        found = "numbers" if kind in _NUMBERS else "times" if kind in _TIMES else None
        found = "text" if kind in ("string", "varchar", "char") else found
        if found is None or (wanted not in (None, found) and kind != "void"):
            raise InputError(
                f"Column {field.name!r} is of type {field.dataType.simpleString()}, but the model "
                f"takes {wanted or 'numbers, text or times'} there. Cast it as for training."
            )
    return fields


def _wanted_kinds(explainer: Any) -> list[str | None]:
    """``"numbers"``, ``"text"`` or ``"times"`` for each of the model's columns, where known."""
    model, count = explainer.adapter, explainer.features.count

    def kind_of(levels: Any) -> str | None:
        is_text = {
            isinstance(level, str) for level in (() if levels is None else levels) if level == level
        }
        return None if len(is_text) != 1 else "text" if True in is_text else "numbers"

    if explainer.background is not None:
        table = explainer.features.align(explainer.background.table).table.rows(slice(0, 4096))
        columns = map(table.on_host().column, range(count))
        return [
            "times"
            if own.kind == "datetime"
            else "numbers"
            if own.levels is None
            else kind_of(own.levels)
            for own in columns
        ]
    inputs = model.trees().inputs
    known = inputs.levels | model.category_columns()
    is_open = model.steps or getattr(inputs, "unplaced_levels", None)
    kinds = [
        kind_of(known[c]) if c in known else None if is_open else "numbers" for c in range(count)
    ]
    # Spark indexes a number by its text, so either will do.
    return (
        [None if c in known else kind for c, kind in enumerate(kinds)]
        if is_a(model, "SparkModel")
        else kinds
    )


def _column(field: Any) -> Any:
    column = require("pyspark.sql.functions").col(quoted(field.name))
    return column.cast("double") if field.dataType.typeName() in ("decimal", "void") else column


def _vector_places(frame: Any, name: str, count: int) -> tuple[list[str], list[Any]]:
    """A column for each place of a vector, named as the assembler that made it recorded."""
    field = frame.schema[name]
    recorded = field.metadata.get("ml_attr", {})
    if recorded.get("num_attrs", count) != count:
        raise InputError(f"Column {name!r} holds {recorded['num_attrs']} features, not {count}.")
    column = require("pyspark.sql.functions").col(quoted(name))
    if is_a(field.dataType, "VectorUDT"):
        column = require("pyspark.ml.functions").vector_to_array(column)
    elif field.dataType.typeName() != "array":
        raise InputError(
            f"Column {name!r} is of type {field.dataType.simpleString()}, not a vector."
        )
    names = list(default_names(count))
    for attribute in (own for group in recorded.get("attrs", {}).values() for own in group):
        names[attribute["idx"]] = attribute.get("name", names[attribute["idx"]])
    return names, [column[place] for place in range(count)]
