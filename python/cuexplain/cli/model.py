"""A model file: which columns it needs, how to read each, and its explainer."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

import cuexplain
from cuexplain.cli.catboost_levels import hashed_levels
from cuexplain.cli.cells import Kind, holds_words, is_text
from cuexplain.cli.request import Request
from cuexplain.core.errors import InputError, ModelError, UnsupportedModelError, listing
from cuexplain.models.adapters import as_model
from cuexplain.models.ensemble import Ensemble
from cuexplain.models.readers.lightgbm import LightGBMInputs

_PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib")


class ModelFile:
    """``names`` and ``n_columns`` are None where the model does not record them."""

    def __init__(self, request: Request) -> None:
        self._request, has_background = request, request.background is not None
        is_pickle = _is_pickle(request.model)
        self._model = model = as_model(_unpickled(request) if is_pickle else request.model)
        self._ensemble: Ensemble | None = None
        with contextlib.suppress(*[UnsupportedModelError] * is_pickle):
            self._ensemble = model.trees()
        if self._ensemble is None and not has_background:
            raise InputError(
                f"This {model.name} cannot be explained from trees, so it needs "
                "rows to compare with. Pass some training rows as --background FILE."
            )
        inputs = self._ensemble.inputs if self._ensemble else None
        self.names = inputs.names if inputs else model.columns
        self.drops_spaces = isinstance(inputs, LightGBMInputs)  # it stores "a b" as "a_b"
        self.n_columns = inputs.n_columns if inputs else model.n_columns

    @property
    def form(self) -> str:
        """The kind of table to pass. A model that is called needs the kind it was trained on."""
        if self._ensemble is not None and not self._model.steps:
            return "arrow"
        return "numpy" if self.names is None and self.n_columns is not None else "pandas"

    def explainer(self, background: Any) -> Any:
        request = self._request
        options: dict[str, Any] = {"device": request.device, "n_jobs": request.jobs, "silent": True}
        options["model_output"] = request.model_output
        if self._ensemble is not None:
            return cuexplain.TreeExplainer(self._model, background, **options)
        return cuexplain.Explainer(self._model, background, **options)

    def kinds(self, first_rows: pa.Table, declared: Collection[int]) -> list[Kind]:
        """How to read each column. The user or the file calls those in ``declared`` categories."""
        inputs = self._ensemble.inputs if self._ensemble else None
        if inputs is None or self.form != "arrow":
            encoded = dict(self._encoded_columns())
            return [
                encoded.get(p) or _guess(first_rows, p, p in declared)
                for p in range(first_rows.num_columns)
            ]
        levels = inputs.levels
        if unplaced := getattr(inputs, "unplaced_levels", None):
            levels = _place(unplaced, first_rows, declared)
        kinds = [Kind("number")] * inputs.n_columns
        for position, kind in self._encoded_columns():
            kinds[position] = kind
        if inputs.categories_are_codes and (coded := sorted(set(declared) - levels.keys())):
            raise InputError(
                f"Column {first_rows.column_names[coded[0]]!r} holds categories, but the model "
                "records no names for them. Store the numbers or codes that it was trained on."
            )
        for position, names in levels.items():
            kinds[position] = Kind("category", _known(names))
        return kinds

    def _encoded_columns(self) -> Iterator[tuple[int, Kind]]:
        """The columns that a scikit-learn pipeline or CatBoost encodes as categories."""
        columns = self._model.category_columns()
        is_hashed = any(levels is None for levels in columns.values())
        hashed = dict(hashed_levels(self._model.final.estimator)) if is_hashed else {}
        for position, levels in columns.items():
            if levels is None:
                yield position, Kind("text", hashed=hashed.get(position))
            elif any(isinstance(level, str) for level in levels):
                yield position, Kind("text", _known(levels))
            else:
                yield position, Kind("number")


def _is_pickle(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(1)
    return start == b"\x80" or any(suffix.lower() in _PICKLE_SUFFIXES for suffix in path.suffixes)


def _unpickled(request: Request) -> Any:
    if not request.allow_pickle:
        raise ModelError(
            f"{request.model} is a pickle, and loading one runs code. If you trust it, add "
            "--allow-pickle. Or save the model with its library's save_model."
        )
    import joblib

    try:
        model = joblib.load(request.model)
    except Exception as error:
        raise ModelError(
            f"Cannot unpickle {request.model} ({type(error).__name__}: {error}). It must be whole, "
            "and the libraries that made it installed."
        ) from error
    return model


def _known(levels: Any) -> tuple[Any, ...]:
    return tuple(level for level in levels.tolist() if level is not None and level == level)


def _has_words(column: Any) -> bool:
    return is_text(column.type) and holds_words(column)


def _place(levels: Sequence[Any], rows: pa.Table, declared: Collection[int]) -> dict[int, Any]:
    """LightGBM may list its categories without saying whose they are."""
    found = [p for p, column in enumerate(rows.columns) if p in declared or _has_words(column)]
    if len(found) != len(levels):
        raise InputError(
            f"The model has {len(levels)} category columns but does not say which. The data has "
            f"{len(found)} ({listing(rows.column_names[p] for p in found)}). Name each with "
            "--category COLUMN, and check that the other columns hold only numbers."
        )
    return dict(zip(found, levels, strict=True))


def _guess(rows: pa.Table, position: int, is_declared: bool) -> Kind:
    """For a column of which the model says nothing. A later cell that does not fit is an error."""
    column, name = rows.column(position), rows.column_names[position]
    if not is_text(column.type):
        is_number = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
        is_number |= pa.types.is_boolean(column.type)
        return Kind("number") if is_number else Kind("stored", stored_as=column.type)
    if is_declared or holds_words(column):
        return Kind("text")
    padded = pc.match_substring_regex(column.cast(pa.string()), r"^0\d+$")
    if pc.any(padded).as_py():
        raise InputError(
            f"Column {name!r} holds {column.filter(padded)[0].as_py()!r}, which may be a number or "
            f"a code. Pass --category {name!r} if it is a code, or else remove the leading zeros."
        )
    return Kind("number")
