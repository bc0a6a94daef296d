"""Models that are only their structure: model files, and bare coefficients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from cuexplain.core.device import to_host
from cuexplain.data.table import Table, as_table
from cuexplain.models.adapters import as_model
from cuexplain.models.ensemble import Ensemble
from cuexplain.models.linear import Linear, read_linear
from cuexplain.models.model import Booster, Model


class _Stored(Booster):
    is_live = False
    is_stock = True
    overridden = None

    def takes_device_arrays(self, data_on_gpu: bool) -> bool:
        return False

    def rows_for(self, table: Table) -> Any:
        return table

    def call(self, method: str, rows: Any) -> Any:
        table = as_table(rows)
        return self.margins(table) if method == "margin" else super().call(method, table.native)


class StoredTrees(_Stored):
    """A model file or an ``Ensemble``. Where a library loads the file, it gives the margins."""

    def __init__(self, source: Any) -> None:
        super().__init__(source)
        if not isinstance(source, Ensemble):
            from cuexplain.models.readers import files

            source = files.load(source)
        self._loaded: Model | None = None if isinstance(source, Ensemble) else as_model(source)
        self._trees = source if self._loaded is None else self._loaded.trees()
        self.is_live, self.absent = self._loaded is not None, self._trees.inputs.absent

    @property
    def name(self) -> str:
        return "model"

    @property
    def columns(self) -> tuple[str, ...] | None:
        return self._trees.inputs.names

    @property
    def n_columns(self) -> int:
        return self._trees.inputs.n_columns

    @property
    def classes(self) -> list[Any] | None:
        return self._trees.classes

    @property
    def final(self) -> Model:
        return self._loaded or self

    def category_columns(self) -> dict[int, Sequence[Any] | None]:
        return {} if self._loaded is None else self._loaded.category_columns()

    def read(self) -> Ensemble:
        return self._trees

    def margins(self, table: Table) -> np.ndarray:
        if self._loaded is not None:
            return self._loaded.margins(table)
        return to_host(self.compiled.margins(table, "cpu"))


class StoredCoefficients(_Stored):
    """``(coef, intercept)``, or an object that has ``coef_`` and ``intercept_`` and no more."""

    @property
    def n_columns(self) -> int:
        return len(self.linear().coef)

    def read(self) -> Linear:
        return read_linear(self.estimator)

    def margins(self, table: Table) -> np.ndarray:
        return self.linear().margins(table)
