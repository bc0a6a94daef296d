"""CatBoost models to and from their JSON form, which cannot hold an infinite border."""

from __future__ import annotations

import json
import struct
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from cuexplain.core.errors import require
from cuexplain.models.readers import unsupported

# What stands for each infinite border in JSON. A model that has one of these is refused.
_STAND_INS = {-np.inf: float(np.float32(-3.402817e38)), np.inf: float(np.float32(3.402817e38))}
_INFINITIES = {stand_in: border for border, stand_in in _STAND_INS.items()}


def to_document(model: Any) -> dict[str, Any]:
    """The model as JSON. Read its borders with :func:`true_border`."""
    if any(border in _INFINITIES for found in model.get_borders().values() for border in found):
        raise unsupported(model, "it has a border that is all but infinite")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        try:
            _with_borders(model, _STAND_INS).save_model(str(path), format="json")
        except require("catboost").CatBoostError as error:
            raise unsupported(model, f"CatBoost cannot write its trees out ({error})") from error
        return json.loads(path.read_bytes())  # type: ignore[no-any-return]


def from_document(document: dict[str, Any]) -> Any:
    """The model that a document of :func:`to_document`, or a part of one, describes."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        path.write_text(json.dumps({**document, "model_info": {}}))
        model = require("catboost").CatBoost().load_model(str(path), format="json")
    return _with_borders(model, _INFINITIES)


def true_border(border: float) -> float:
    """The border that a number in a document stands for."""
    return _INFINITIES.get(border, border)


def _with_borders(model: Any, replacements: dict[float, float]) -> Any:
    """The model, or a copy with some borders replaced. CatBoost has no call that sets them."""
    lists = [found for found in model.get_borders().values() if replacements.keys() & set(found)]
    if not lists:
        return model
    blob = bytes(model._serialize_model())
    for found in lists:
        layout, others = f"<I{len(found)}f", [replacements.get(b, b) for b in found]
        blob = blob.replace(
            struct.pack(layout, len(found), *found), struct.pack(layout, len(found), *others)
        )
    return require("catboost").CatBoost().load_model(blob=blob)
