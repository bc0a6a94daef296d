"""One reader for each library. Each gives an ``Ensemble``, for that library's adapter."""

from __future__ import annotations

import os
from typing import Any

from cuexplain.core.errors import UnsupportedModelError


def unsupported(model: Any, reason: str) -> UnsupportedModelError:
    name = (
        "model" if model is None or isinstance(model, (str, os.PathLike)) else type(model).__name__
    )
    return UnsupportedModelError(
        f"This {name} cannot be explained from its trees: {reason}. "
        "Use cuexplain.Explainer(model, background), which takes any model."
    )
