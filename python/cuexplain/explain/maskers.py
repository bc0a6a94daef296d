"""shap's spelling of a background."""

from __future__ import annotations

from typing import Any

from cuexplain.core.errors import check_count
from cuexplain.data.background import Background, draw
from cuexplain.data.table import as_table


class Independent(Background):
    """A background of all of ``data``, or of ``max_samples`` random rows if that is given."""

    def __init__(self, data: Any, max_samples: int | None = None, random_state: int = 0) -> None:
        weights = data.weights if isinstance(data, Background) else None
        table = data.table if isinstance(data, Background) else as_table(data, "The background")
        if max_samples is not None:
            chosen = draw(table.n_rows, check_count("max_samples", max_samples), random_state)
            table, weights = table.rows(chosen), None if weights is None else weights[chosen]
        super().__init__(table, weights)
