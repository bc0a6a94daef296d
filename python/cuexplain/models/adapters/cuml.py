"""cuML's estimators. Its forests are read through Treelite."""

from __future__ import annotations

from typing import Any

import numpy as np

from cuexplain.core.errors import require
from cuexplain.data.table import Table
from cuexplain.models.adapters.treelite import Treelite
from cuexplain.models.libraries import predicts
from cuexplain.models.model import Model
from cuexplain.models.readers import treelite as reader
from cuexplain.models.structures import Structure


def adapt(candidate: Any) -> Model | None:
    return CuML(candidate) if predicts(candidate) else None


class CuML(Model):
    libraries = ("cuml", "sklearn")

    @property
    def _is_forest(self) -> bool:
        return hasattr(self.estimator, "as_treelite")

    @property
    def decides_by_score(self) -> bool:
        return self.is_stock and "SVC" not in self.name

    def rows_for(self, table: Table) -> Any:
        rows = table.numbers()  # it warns if names are lacking
        return require("pandas").DataFrame(rows, columns=self.columns) if self.columns else rows

    def takes_device_arrays(self, data_on_gpu: bool) -> bool:
        return True

    def read(self) -> Structure:
        return reader.read(self.estimator) if self._is_forest else super().read()

    def margins(self, table: Table) -> np.ndarray:
        if self._is_forest and hasattr(self.estimator, "score_samples"):  # which is no sum of trees
            return Treelite(self.estimator.as_treelite()).margins(table)
        return super().margins(table)

    def link_to(self, method: str) -> Any:
        return None if hasattr(self.estimator, "score_samples") else super().link_to(method)
