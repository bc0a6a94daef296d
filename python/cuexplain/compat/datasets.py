"""``shap.datasets``. The data sets are shap's own, so these names need shap installed."""

from __future__ import annotations

from typing import Any

from cuexplain.core.errors import require


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return getattr(require("shap.datasets"), name)
