"""A loaded ONNX model, which is read as its file is."""

from __future__ import annotations

from typing import Any

from cuexplain.models.libraries import is_a
from cuexplain.models.model import Model
from cuexplain.models.readers import onnx as reader
from cuexplain.models.stored import StoredTrees


def adapt(candidate: Any) -> Model | None:
    return StoredTrees(reader.read(candidate)) if is_a(candidate, "ModelProto") else None
