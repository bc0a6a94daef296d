"""The libraries' own model files.

XGBoost's and LightGBM's are parsed here, with no need of the library. ONNX's need its parser.
CatBoost's and Treelite's need their library, whose loader can crash on a damaged file, so a child
process tries it first.
"""

from __future__ import annotations

import json
import os
import struct
import subprocess
import sys
from pathlib import Path
from typing import Any

from cuexplain.core.errors import CuexplainError, InputError, ModelError, require
from cuexplain.kernels.nodes import corrupt
from cuexplain.models.readers import catboost, lightgbm, onnx, treelite, ubjson, xgboost

_MALFORMED = (
    ArithmeticError,
    AttributeError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
    struct.error,
)
_TRIAL = "import sys; from cuexplain.models.readers.files import _trial; _trial(*sys.argv[1:])"
_TRIAL_SECONDS = 60  # and as many again for each 100 MB


def load(path: str | os.PathLike[str]) -> Any:
    """The trees as an ``Ensemble``, or the library's own model where it takes one to load them."""
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise InputError(
            f"Cannot read the model file {os.fspath(path)!r}: {error.strerror}."
        ) from error
    try:
        return _read(os.fspath(path), data)
    except CuexplainError:
        raise
    except (*_MALFORMED, MemoryError) as error:
        raise corrupt(
            f"{os.fspath(path)!r} does not parse ({type(error).__name__}: {error})"
        ) from error


def _read(path: str, data: bytes) -> Any:
    start = data[:64].removeprefix(b"\xef\xbb\xbf").lstrip()
    if start.startswith(b"tree"):
        return lightgbm.read_text(data.decode("utf-8-sig").replace("\r\n", "\n"))
    if start[:1] == b"{" and start[1:2] in (b"L", b"l", b"I", b"i", b"U"):
        return xgboost.read_document(ubjson.loads(data))
    if start.startswith(b"{"):
        document = json.loads(data)
        if "learner" in document:
            return xgboost.read_document(document)
        if "features_info" in document:
            return _load_after_trial(path, "json", len(data))
    elif start.startswith(b"CBM1"):
        return _load_after_trial(path, "cbm", len(data))
    elif data.startswith(b"\x08") and (path.lower().endswith(".onnx") or b"ai.onnx" in data):
        return onnx.read_bytes(data)
    elif data.startswith(struct.pack("<i", 4)):
        return _load_after_trial(path, "treelite", len(data))
    is_pickle = data[:1] == b"\x80"
    raise ModelError(
        f"{path!r} is {'a pickle, which can run code' if is_pickle else 'not a known model file'}. "
        "Pass a loaded model, an ONNX file, or a file from XGBoost's (.json, .ubj), "
        "LightGBM's or CatBoost's save_model."
    )


def _load(path: str, form: str) -> Any:
    if form == "treelite":
        return require("treelite").Model.deserialize(path)
    return require("catboost").CatBoost().load_model(path, format=form)


def _trial(path: str, form: str) -> None:
    (treelite if form == "treelite" else catboost).read(_load(path, form))


def _load_after_trial(path: str, form: str, size: int) -> Any:
    reader = treelite if form == "treelite" else catboost
    require(reader.__name__.rpartition(".")[2])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    command, limit = (
        [sys.executable, "-P", "-c", _TRIAL, path, form],
        _TRIAL_SECONDS * (1 + size / 1e8),
    )
    try:
        trial = subprocess.run(
            command,
            capture_output=True,
            text=True,
            errors="replace",
            env=environment,
            timeout=limit,
        )
    except subprocess.TimeoutExpired:
        raise corrupt(f"its library hangs on {path!r}") from None
    if trial.returncode and "UnsupportedModelError" not in trial.stderr:
        reason = trial.stderr.strip().rpartition("\n")[2] or "it crashed"
        raise corrupt(f"its library cannot load {path!r} ({reason})")
    return _load(path, form)
