"""``cuexplain explain``: from files to an explainer and a plan, and then to the output."""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import cuexplain
from cuexplain.cli.cells import Converter, Kind
from cuexplain.cli.csv_source import CsvSource
from cuexplain.cli.faults import naming_row
from cuexplain.cli.header import locate, loose, with_spaces
from cuexplain.cli.model import ModelFile
from cuexplain.cli.outcomes import Outcomes
from cuexplain.cli.parquet_source import ParquetSource, is_parquet
from cuexplain.cli.request import Request, check_apart
from cuexplain.cli.stream import Plan, in_form
from cuexplain.cli.writing import table_writer
from cuexplain.core.batching import progress
from cuexplain.core.errors import InputError, listing
from cuexplain.core.files import Access, replacing

Source = CsvSource | ParquetSource

_FIRST_ROWS = 8192  # looked at only for columns of which the model says nothing
_SAVED_INDEXES = r"\s*|__index_level_\d+__|__null_dask_index__|Unnamed: 0"


def explain_file(request: Request) -> None:
    with contextlib.ExitStack() as stack:
        model = ModelFile(request)
        source = _open(request.data, request, model)
        background = _open(request.background, request, model) if request.background else None
        features = _features(model, background or source, request.keep)
        kinds = _kinds(model, background or source, features, request.categories)
        convert = Converter(source.path, kinds, source.delimiter, request.decimal)
        kept = _kept(source, request.keep)
        columns = _spelled(source, features) + _spelled(source, [field.name for field in kept])
        explainer, plan = _prepare(model, background, columns, features, kept, kinds, request)
        sample = plan.new_sample() if request.report else None
        access = Access.of([request.model, *_paths(source), *_paths(background)])
        report = request.report and stack.enter_context(replacing(request.report, access))
        rejects = request.rejects and stack.enter_context(replacing(request.rejects, access))
        with contextlib.ExitStack() as writers:
            reject = None
            if rejects and request.rejects:
                writer = table_writer(rejects, request.rejects.suffix, plan.rejects_schema)
                reject = writers.enter_context(writer)
            if request.scheduler is None:
                output = stack.enter_context(replacing(request.output, access))
                write = writers.enter_context(
                    table_writer(output, request.output.suffix, plan.schema)
                )
                advance = writers.enter_context(progress(source.n_rows, request.quiet))
                if isinstance(source, CsvSource):
                    cells = source.batches(plan.columns, plan.batch_rows, lenient=bool(rejects))
                else:
                    cells = source.batches(plan.columns, plan.batch_rows)
                counts = plan.run(explainer, cells, convert, write, reject, sample, advance)
            else:
                from cuexplain.cli import cluster

                job = plan, convert, sample
                counts = cluster.run(request, source, explainer, job, reject, access, stack)
        n_rows = counts.explained
        if counts.first_reject and not n_rows:
            row, cause = counts.first_reject
            raise InputError(f"The model can take none of the rows. {convert.where(row)}: {cause}")
        if report and sample:
            if not n_rows:
                raise InputError(f"{source.path} has no rows, so there is nothing to report.")
            sampled = plan.explanation(sample)
            cuexplain.report(sampled, report, rows=request.report_rows, total_rows=n_rows)
    _print_notes(source, convert)
    if counts.rejected:
        print(f"note: rejected {counts.rejected:,} rows. See {request.rejects}.", file=sys.stderr)
    if not request.quiet:
        written = " and ".join(map(str, request.targets))
        what = f"{plan.empty.method}, {plan.empty.scale}"
        print(f"Explained {n_rows:,} rows ({what}). Wrote {written}.", file=sys.stderr)


def _print_notes(source: Source, convert: Converter) -> None:
    if source.empty_rows:
        print(f"note: skipped {source.empty_rows:,} empty rows of {source.path}.", file=sys.stderr)
    for _, note in sorted(convert.notes.values()):
        print(f"note: {note}", file=sys.stderr)


def _open(path: Path, request: Request, model: ModelFile) -> Source:
    if not is_parquet(path):
        wanted = [*(model.names or ()), *request.keep]
        return CsvSource(path, request.encoding, wanted, model.n_columns or sys.maxsize)
    source = ParquetSource(path)
    for file in source.files:  # a folder may hold links to files elsewhere
        for target in request.targets:
            check_apart(file, target)
    return source


def _paths(source: Source | None) -> set[Path]:
    """Its files, and the folders that lead to them from the one that was named."""
    if source is None:
        return set()
    folders = {folder for file in source.files for folder in file.parents}
    return {*source.files, *(f for f in folders if f.is_relative_to(source.path))}


def _spelled(source: Source, names: Sequence[str]) -> list[str]:
    return [source.header[place] for place in locate(names, source.header, source.path)]


def _features(model: ModelFile, source: Source, keep: Sequence[str]) -> list[str]:
    """The names of the model's columns, in its order."""
    if model.names is not None:
        found = _spelled(source, model.names)
        return list(map(with_spaces, model.names, found) if model.drops_spaces else model.names)
    named = [name for name in source.header if not re.fullmatch(_SAVED_INDEXES, name)]
    features = [name for name in named if loose(name) not in map(loose, keep)]
    if model.n_columns not in (None, len(features)):
        raise InputError(
            f"The model has no column names, so takes its {model.n_columns} columns by position, "
            f"but {source.path} has {len(features)} that are not kept: {listing(features)}. "
            "Name any that are not the model's with --keep."
        )
    return features


def _kinds(
    model: ModelFile, source: Source, features: list[str], named: Sequence[str]
) -> list[Kind]:
    if unknown := [name for name in named if loose(name) not in map(loose, features)]:
        raise InputError(f"--category names {listing(unknown)}, but the model has no such column.")
    categories = set(map(loose, [*named, *source.declared_categories]))
    declared = {position for position, name in enumerate(features) if loose(name) in categories}
    no_rows = pa.table({name: pa.nulls(0) for name in features})
    return model.kinds(next(source.batches(features, _FIRST_ROWS), no_rows), declared)


def _kept(source: Source, keep: Sequence[str]) -> list[pa.Field]:
    names = list(dict.fromkeys(keep))
    if isinstance(source, CsvSource):
        return [pa.field(name, pa.string()) for name in names]
    types = map(source.common_type, _spelled(source, names))
    return [pa.field(*named) for named in zip(names, types, strict=True)]


def _prepare(
    model: ModelFile,
    background: Source | None,
    columns: list[str],
    features: list[str],
    kept: list[pa.Field],
    kinds: list[Kind],
    request: Request,
) -> tuple[Any, Plan]:
    if background is None:
        empty_columns = (
            pa.array([], pa.float64() if kind.name == "number" else pa.string()) for kind in kinds
        )
        rows = pa.table(list(empty_columns), names=features)
        explainer = model.explainer(None)
    else:
        convert = Converter(background.path, kinds, background.delimiter, request.decimal)
        parts = [
            convert(cells) for cells in background.batches(features, _FIRST_ROWS) if len(cells)
        ]
        if not parts:
            raise InputError(f"The background {background.path} has no rows.")
        rows = pa.concat_tables(parts, promote_options="permissive")
        _print_notes(background, convert)
        explainer = naming_row(
            lambda part: model.explainer(in_form(part, model.form)), rows, convert.where
        )
    empty = explainer(in_form(rows.slice(0, 0), model.form)).replaced(feature_names=features)
    base_values = np.atleast_1d(explainer.expected_value).astype(np.float64)
    is_called = getattr(explainer, "method", "tree") not in ("tree", "linear")
    added = Outcomes(request, explainer, empty), not request.no_values
    return explainer, Plan(
        columns, features, kept, model.form, empty, base_values, is_called, *added
    )
