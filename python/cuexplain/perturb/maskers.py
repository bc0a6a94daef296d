"""shap's spelling of a background."""

from __future__ import annotations

from typing import Any

from cuexplain.perturb.background import Background, sample


class Independent(Background):
    """A background of all of ``data``, or of ``max_samples`` random rows if that is given."""

    def __init__(self, data: Any, max_samples: int | None = None, random_state: int = 0) -> None:
        weights = data.weights if isinstance(data, Background) else None
        data = data.table if isinstance(data, Background) else data
        if max_samples is not None:
            data = sample(data, max_samples, random_state)
            if weights is not None:  # the same seed draws the same rows
                weights = sample(weights[:, None], max_samples, random_state)[:, 0]
        super().__init__(data, weights)
