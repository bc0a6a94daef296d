"""Models made of several others: means, votes, stacks and calibrations."""

from __future__ import annotations

import abc
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from cuexplain.core.errors import InputError
from cuexplain.data.table import Table
from cuexplain.models.adapters import as_model
from cuexplain.models.ensemble import Ensemble
from cuexplain.models.heads import Affine, Head, SideBySide, apply
from cuexplain.models.links import Link
from cuexplain.models.model import Decomposition, Model
from cuexplain.models.output import PROBABILITY, UNKNOWN, Output
from cuexplain.models.readers import unsupported
from cuexplain.models.returned import as_matrix
from cuexplain.models.rows import with_categories
from cuexplain.models.structures import Structure, mapped, stacked

Part: TypeAlias = Decomposition


def followed_by(part: Part, *steps: Any) -> Part:
    """``part`` with more steps in its head. Affine ones fold into the structure while they can."""
    structure, head = part
    for step in steps:
        if isinstance(step, Affine) and not head:
            structure = mapped(structure, step)
        else:
            head = (*head, step)
    return structure, head


def side_by_side(parts: Sequence[Part]) -> Part:
    """The outputs of all ``parts``, end to end."""
    structures, heads = zip(*parts, strict=True)
    widths = tuple(structure.n_outputs for structure in structures)
    head: Head = (SideBySide(heads, widths),) if any(heads) else ()
    return stacked(structures), heads[0] if len(parts) == 1 else head


def width_of(part: Part) -> int:
    return int(apply(part[1], np.zeros((1, part[0].n_outputs))).shape[1])


def mean_of(parts: Sequence[Part], shares: Any = None) -> Part:
    shares = np.ones(len(parts)) if shares is None else shares
    return followed_by(side_by_side(parts), Affine.mean(shares, width_of(parts[0])))


class Combination(Model, abc.ABC):
    """A subclass says how an output follows from its members'. If that is affine, and so are the
    members' own heads, the whole is one structure with exact Shapley values."""

    @abc.abstractmethod
    def member_estimators(self) -> Sequence[Any]: ...

    @abc.abstractmethod
    def combined(self, method: str) -> Part | None:
        """What ``method`` gives, from the members' decompositions; None if that is not known."""

    @functools.cached_property
    def members(self) -> list[Model]:
        return [as_model(estimator) for estimator in self.member_estimators()]

    def adopt_columns(self, names: tuple[str, ...] | None, count: int) -> None:
        for member in self.members:
            member.adopt_columns(names, count)

    def category_columns(self) -> dict[int, Sequence[Any] | None]:
        return {c: own for member in self.members for c, own in member.category_columns().items()}

    def rows_for(self, table: Table) -> Any:
        return with_categories(super().rows_for(table), self.structure())

    @property
    def predicts_slowly(self) -> bool:
        return all(member.predicts_slowly for member in self.members)

    def decomposition(self, method: str) -> Decomposition:
        self.check_not_overridden()
        part = None if self.gives_labels(method) else self.combined(method)
        if part is None:
            raise unsupported(
                self.estimator, f"its {method} is not a known function of its members"
            )
        return part

    def read(self) -> Structure:
        method = self.method_for("raw")
        structure, head = self.decomposition(method)
        if head:
            raise unsupported(self.estimator, f"its {method} is not linear in its members' margins")
        if isinstance(structure, Ensemble):
            return dataclasses.replace(structure, link=self.link, classes=self.classes)
        return dataclasses.replace(structure, link=self.link)

    @property
    def link(self) -> Link:
        return {"predict": Link(), "predict_proba": PROBABILITY}.get(
            self.method_for("raw"), UNKNOWN
        )

    def link_to(self, method: str) -> Link | None:
        is_raw = method == self.method_for("raw") and not self.gives_labels(method)
        return Link() if is_raw else None


class Mean(Combination):
    """The mean of several models' outputs, such as those of the folds of a cross-validation."""

    is_stock = True
    overridden = None

    def __init__(self, given: Any, estimators: Sequence[Any]) -> None:
        super().__init__(given)
        self._estimators = list(estimators)
        if not self._estimators:
            raise InputError("The list of models is empty. Pass at least one.")
        first, *others = self.members
        for other in others:
            for what in ("columns", "n_columns", "classes", "bound_method"):
                own, wanted = getattr(other, what), getattr(first, what)
                if own != wanted and (what in ("classes", "bound_method") or (own and wanted)):
                    raise InputError(
                        f"The models in the list differ in their {what.replace('_', ' ')}: "
                        f"{wanted} and {own}. Their mean needs them all alike."
                    )
        self.absent, self.bound_method = first.absent, first.bound_method
        self.is_live = any(member.is_live for member in self.members)
        self.takes_host_rows = all(member.takes_host_rows for member in self.members)

    def member_estimators(self) -> Sequence[Any]:
        return self._estimators

    @property
    def name(self) -> str:
        return "list of models"

    @property
    def columns(self) -> tuple[str, ...] | None:
        return next((member.columns for member in self.members if member.columns), None)

    @property
    def n_columns(self) -> int | None:
        return self.members[0].n_columns

    @property
    def classes(self) -> list[Any] | None:
        return self.members[0].classes

    @property
    def is_regressor(self) -> bool:
        return self.members[0].is_regressor

    def has(self, method: str) -> bool:
        if method == "margin":  # members of different kinds have no margin in common
            scales = {member.margin_output(1).unit for member in self.members}
            return len(scales) == 1 and all(map(_has_margin, self.members))
        return all(member.has(method) for member in self.members)

    def _own(self, member: Model, method: str) -> str:
        return member.method_for("raw") if method == "margin" else method

    def call(self, method: str, rows: Any) -> Any:
        if self.gives_labels(method):
            return self.favoured(self.method_for("auto"), rows)
        returned = (member.call(self._own(member, method), rows) for member in self.members)
        return _mean([as_matrix(own, rows.shape[0], on_host=True) for own in returned])

    def rows_for(self, table: Table) -> Any:
        return (
            self.members[0].rows_for(table)
            if len(set(map(type, self.members))) == 1
            else table.native
        )

    def takes_device_arrays(self, data_on_gpu: bool) -> bool:
        return all(member.takes_device_arrays(data_on_gpu) for member in self.members)

    @property
    def decides_by_score(self) -> bool:
        return self.method_for("raw") == self.method_for("auto")

    def combined(self, method: str) -> Part:
        return mean_of([member.decomposition(self._own(member, method)) for member in self.members])

    @property
    def link(self) -> Link:
        is_prediction = all(member.link == Link() for member in self.members)
        return Link() if is_prediction else super().link

    def link_to(self, method: str) -> Link | None:
        return Link() if method == "predict" and self.link == Link() else super().link_to(method)

    def margin_output(self, count: int) -> Output:
        own = (
            self.members[0].margin_output(count)
            if self.has("margin")
            else super().margin_output(count)
        )
        return dataclasses.replace(own, link=self.link)


def _has_margin(model: Model) -> bool:
    return not model.bound_method and model.method_for("raw") in ("margin", "decision_function")


def _mean(outputs: list[np.ndarray]) -> np.ndarray:
    if len({output.shape for output in outputs}) > 1:
        raise InputError("The models in the list give different numbers of outputs.")
    return np.mean(outputs, axis=0)  # type: ignore[no-any-return]
