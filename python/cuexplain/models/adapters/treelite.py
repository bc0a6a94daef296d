"""Treelite's models, which predict through its own interpreter."""

from __future__ import annotations

from typing import Any

import numpy as np

from cuexplain.core.errors import require
from cuexplain.data.table import SparseTable, Table, as_table
from cuexplain.models.ensemble import Ensemble
from cuexplain.models.model import Booster, Model
from cuexplain.models.readers import treelite as reader


def adapt(candidate: Any) -> Model | None:
    return Treelite(candidate) if hasattr(candidate, "get_tree_accessor") else None


class Treelite(Booster):
    libraries = ("treelite",)
    absent = np.nan
    is_stock = True

    def __getstate__(self) -> dict[str, Any]:
        """Treelite's models do not pickle, so the bytes stand in for one."""
        return vars(self) | {"given": None, "estimator": self.estimator.serialize_bytes()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.given = self.estimator = require("treelite").Model.deserialize_bytes(self.estimator)

    @property
    def n_columns(self) -> int:
        return int(self.estimator.num_feature)

    def takes_device_arrays(self, data_on_gpu: bool) -> bool:
        return False

    def rows_for(self, table: Table) -> Any:
        if isinstance(table, SparseTable):
            return require("scipy.sparse").csr_matrix(
                table.native.astype(self.estimator.input_type)
            )
        return np.ascontiguousarray(table.numbers(), self.estimator.input_type)

    def call(self, method: str, rows: Any) -> Any:
        if method != "margin":
            return super().call(method, rows)
        rows = self.rows_for(as_table(rows))
        margins = require("treelite").gtil.predict(
            self.estimator, rows, nthread=1, pred_margin=True
        )
        return margins.reshape(rows.shape[0], -1)

    def read(self) -> Ensemble:
        return reader.read(self.estimator)
