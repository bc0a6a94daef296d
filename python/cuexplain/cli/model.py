"""A model file: which columns it needs, how to read each, and its explainer."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

import cuexplain
from cuexplain.cli.catboost_levels import hashed_levels, load_model
from cuexplain.cli.cells import Kind, holds_words, is_text
from cuexplain.cli.request import Request
from cuexplain.core.errors import InputError, ModelError, UnsupportedModelError, listing
from cuexplain.models.ensemble import Ensemble
from cuexplain.models.libraries import column_names, fitted_model, is_a
from cuexplain.models.readers import read_ensemble
from cuexplain.models.readers.lightgbm import LightGBMInputs

_PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib")


class Model:
    """``names`` and ``n_columns`` are None where the model does not record them."""

    def __init__(self, request: Request) -> None:
        self._request, self._loaded = request, None
        self._ensemble: Ensemble | None = None
        has_background = request.background is not None
        if not _is_pickle(request.model):
            self._ensemble = read_ensemble(request.model, allow_own_values=not has_background)
        else:
            self._loaded = _unpickled(request)
            with contextlib.suppress(UnsupportedModelError):
                self._ensemble = read_ensemble(self._loaded, allow_own_values=not has_background)
        if self._ensemble is None and not has_background:
            raise InputError(
                f"This {type(self._loaded).__name__} cannot be explained from trees, so it needs "
                "rows to compare with. Pass some training rows as --background FILE."
            )
        inputs = self._ensemble.inputs if self._ensemble else None
        self.names = inputs.names if inputs else column_names(self._loaded)
        self.drops_spaces = isinstance(inputs, LightGBMInputs)  # it stores "a b" as "a_b"
        self.n_columns = (
            inputs.n_columns if inputs else getattr(self._loaded, "n_features_in_", None)
        )

    @property
    def form(self) -> str:
        """The kind of table to pass. A model that is called needs the kind it was trained on."""
        if self._ensemble is not None and not is_a(self._loaded, "Pipeline"):
            return "arrow"
        return "numpy" if self.names is None and self.n_columns is not None else "pandas"

    def explainer(self, background: Any) -> Any:
        request = self._request
        options = {"device": request.device, "n_jobs": request.jobs, "silent": True}
        options["model_output"] = request.model_output
        if self._ensemble is not None:
            return cuexplain.TreeExplainer(self._ensemble, background, **options)
        return cuexplain.Explainer(self._loaded, background, **options)

    def kinds(self, first_rows: pa.Table, declared: Collection[int]) -> list[Kind]:
        """How to read each column. The user or the file calls those in ``declared`` categories."""
        inputs = self._ensemble.inputs if self._ensemble else None
        if inputs is None or self.form != "arrow":
            encoded = dict(_encoded_columns(self._loaded, range(first_rows.num_columns)))
            return [
                encoded.get(p) or _guess(first_rows, p, p in declared)
                for p in range(first_rows.num_columns)
            ]
        levels = inputs.levels
        if unplaced := getattr(inputs, "unplaced_levels", None):
            levels = _place(unplaced, first_rows, declared)
        kinds = [Kind("number")] * inputs.n_columns
        if getattr(inputs, "categorical", ()):
            model = load_model(self._request.model) if self._loaded is None else self._loaded
            for position, kind in _encoded_columns(model, range(inputs.n_columns)):
                kinds[position] = kind
        if inputs.categories_are_codes and (coded := sorted(set(declared) - levels.keys())):
            raise InputError(
                f"Column {first_rows.column_names[coded[0]]!r} holds categories, but the model "
                "records no names for them. Store the numbers or codes that it was trained on."
            )
        for position, names in levels.items():
            kinds[position] = Kind("category", _known(names))
        return kinds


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
    return fitted_model(model)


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


def _encoded_columns(step: Any, positions: Sequence[int]) -> Iterator[tuple[int, Kind]]:
    """The columns that a scikit-learn pipeline or CatBoost encodes as categories."""
    if is_a(step, "Pipeline"):
        for _, part in step.steps:
            yield from _encoded_columns(part, positions)
            if not (part is None or is_a(part, "SimpleImputer", "str")):
                break  # any other step may change or move columns
    elif is_a(step, "ColumnTransformer") and step.n_features_in_ == len(positions):
        for name, part, _ in step.transformers_:
            given = step._transformer_to_input_indices[name]
            yield from _encoded_columns(part, [positions[p] for p in given])
    elif hasattr(step, "get_cat_feature_indices"):
        yield from ((positions[p], Kind("text", hashed=known)) for p, known in hashed_levels(step))
    elif len(getattr(step, "categories_", ())) == len(positions) > 0:
        for position, levels in zip(positions, map(_known, step.categories_), strict=True):
            is_named = any(isinstance(level, str) for level in levels)
            yield position, Kind("text", levels) if is_named else Kind("number")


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
