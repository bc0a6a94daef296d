"""The last step of a pipeline, and the columns that it sees."""

from __future__ import annotations

from typing import Any

from cuexplain.data.table import default_names
from cuexplain.models import libraries


def split_pipeline(model: Any) -> tuple[list[Any], Any]:
    """The steps that transform rows, and the fitted model at the end."""
    model = libraries.fitted_model(model)
    if not libraries.is_a(model, "Pipeline"):
        return [], model
    steps, final = split_pipeline(model.steps[-1][1])
    return [step for _, step in model.steps[:-1] if hasattr(step, "transform")] + steps, final


def names_after(steps: list[Any], final: Any, count: int) -> list[str]:
    names = None
    try:
        for step in steps:
            names = step.get_feature_names_out(names)
    except (AttributeError, ValueError):  # a step that cannot name its columns
        names = None
    if names is None:
        names = libraries.column_names(final) or default_names(count)
    return [str(name) for name in names]
