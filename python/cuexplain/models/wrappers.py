"""A model that holds another, and by default is that other in every respect."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import Any

import numpy as np

from cuexplain.data.table import Table
from cuexplain.models.adapters import as_model
from cuexplain.models.links import Link
from cuexplain.models.model import Decomposition, Model
from cuexplain.models.output import Output
from cuexplain.models.structures import Structure


class Wrapper(Model, abc.ABC):
    """If other code overrides the wrapper's own methods, only those are called."""

    def __init__(self, estimator: Any) -> None:
        super().__init__(estimator)
        self._inner = as_model(self.inner_estimator())
        self.absent = self._inner.absent

    @abc.abstractmethod
    def inner_estimator(self) -> Any:
        """The object that the wrapper holds now."""

    @property
    def inner(self) -> Model:
        if (estimator := self.inner_estimator()) is not self._inner.given:  # a refit replaced it
            self._inner = as_model(estimator)
        return self._inner

    @property
    def columns(self) -> tuple[str, ...] | None:
        return self.inner.columns

    @property
    def n_columns(self) -> int | None:
        return self.inner.n_columns

    def adopt_columns(self, names: tuple[str, ...] | None, count: int) -> None:
        self.inner.adopt_columns(names, count)

    def category_columns(self) -> dict[int, Sequence[Any] | None]:
        return self.inner.category_columns()

    @property
    def steps(self) -> list[Any]:
        return self.inner.steps

    @property
    def final(self) -> Model:
        return self.inner.final

    @property
    def classes(self) -> list[Any] | None:
        return self.inner.classes

    @property
    def decisions(self) -> list[Any] | None:
        return self.inner.decisions

    @property
    def is_regressor(self) -> bool:
        return self.inner.is_regressor

    def has(self, method: str) -> bool:
        return super().has(method) if self.overridden else self.inner.has(method)

    def method_for(self, response: str) -> str:
        return super().method_for(response) if self.overridden else self.inner.method_for(response)

    def call(self, method: str, rows: Any) -> Any:
        is_own = self.overridden or not self.inner.has(method)
        return super().call(method, rows) if is_own else self.inner.call(method, rows)

    def rows_for(self, table: Table) -> Any:
        return self.inner.rows_for(table)

    @property
    def predicts_slowly(self) -> bool:
        return self.inner.predicts_slowly

    def takes_device_arrays(self, data_on_gpu: bool) -> bool:
        return self.inner.takes_device_arrays(data_on_gpu)

    def output(self, method: str, count: int) -> Output:
        return self.inner.output(method, count)

    @property
    def probability_threshold(self) -> float | None:
        return self.inner.probability_threshold

    @property
    def decides_by_score(self) -> bool:
        return self.overridden is None and self.inner.decides_by_score

    @property
    def is_stock(self) -> bool:
        return self.overridden is None and self.inner.is_stock

    def read(self) -> Structure:
        return self.inner.required_structure()

    def decomposition(self, method: str) -> Decomposition:
        self.check_not_overridden()
        return self.inner.decomposition(method)

    @property
    def link(self) -> Link:
        return self.inner.link

    def margins(self, table: Table) -> np.ndarray:
        return self.inner.margins(table)

    def margin_output(self, count: int) -> Output:
        return self.inner.margin_output(count)

    def link_to(self, method: str) -> Link | None:
        return self.inner.link_to(method)
