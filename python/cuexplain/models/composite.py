"""Any output of a model as a head on the margins of some trees and linear terms."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cuexplain.core.device import Array
from cuexplain.core.errors import UnsupportedModelError
from cuexplain.data.table import Table
from cuexplain.models import heads
from cuexplain.models.compiled import CompiledModel
from cuexplain.models.linear import Linear
from cuexplain.models.predictor import Predictor
from cuexplain.models.probing import probe
from cuexplain.models.returned import as_matrix
from cuexplain.models.structures import Structure, linear_of, trees_of
from cuexplain.models.verification import fork_safe, rounding
from cuexplain.models.witnesses import witness_rows

_TOLERANCE = 1e-6  # of the largest output, which the model may give in float32


@dataclass
class Composite:
    """``head(compiled.margins(rows) + linear.margins(rows))`` is what ``predictor`` gives.

    Tables are in the model's column order. Make one with :func:`decompose`.

    Attributes
    ----------
    compiled, linear
        The trees and the linear terms, with the same margins. One of them may be None. Which
        column a feature comes from is settled only for rows that :meth:`check` has seen.
    background
        The rows that others are mixed with; by default, each other.
    """

    predictor: Predictor
    structure: Structure
    steps: heads.Head
    compiled: CompiledModel | None
    background: Table | None

    @property
    def linear(self) -> Linear | None:
        return linear_of(self.structure)

    def head(self, margins: Array) -> Array:
        """(..., outputs) for (..., margins) on either device."""
        return heads.apply(self.steps, margins)

    @property
    def calls_model(self) -> bool:
        """Whether the head runs a part of the model itself, on the host."""
        return heads.has_step(self.steps, heads.Called)

    @property
    def intercept(self) -> np.ndarray:
        """Of the trees and the linear terms together."""
        parts = trees_of(self.structure), self.linear
        return np.sum([part.intercept for part in parts if part is not None], axis=0)  # type: ignore[no-any-return]

    @property
    def positive_steps(self) -> heads.Head:
        """The head, less a last step that only adds the first of two classes' probabilities."""
        return (
            self.steps[:-1] if self.steps and self.steps[-1] is heads.BOTH_CLASSES else self.steps
        )

    def margins(self, table: Table, n_jobs: int | None = 1) -> np.ndarray:
        """(rows, margins) for a host table."""
        return read_margins(self.compiled, self.linear, table, n_jobs)

    def check(self, table: Table) -> None:
        """Raise ``UnsupportedModelError`` unless this gives the live model's output on ``table``,
        and each feature has one column in every mix of its rows with the background."""
        if not table.n_rows:
            return
        probe(self.structure, table, self.background)
        rows, model = table.rows(witness_rows(table)).on_host(), self.predictor.model
        returned = fork_safe(self.predictor.unchecked, model.rows_for(rows.copy()))
        self.compare(self.margins(rows), as_matrix(returned, rows.n_rows, on_host=True))

    def compare(self, margins: np.ndarray, own: np.ndarray) -> None:
        """Raise ``UnsupportedModelError`` unless the head of ``margins`` is the model's ``own``."""
        ours, allowed = self.head(margins.copy()), _TOLERANCE * abs(own).max()
        if ours.shape == own.shape:
            for other in self._roundings(margins):
                allowed = allowed + abs(other - ours)
                if (abs(ours - own) <= allowed).all():
                    return
        name, method = self.predictor.model.name, self.predictor.method
        raise UnsupportedModelError(f"The parts of this {name} do not give its {method}.")

    def _roundings(self, margins: np.ndarray) -> Iterator[np.ndarray]:
        """Outputs that the model's own rounding could give, which a steep head enlarges.

        An isotonic curve is steep in the margins, and a logit in a float32 probability near 1.
        """
        for sign in (1, -1):
            yield heads.apply(
                heads.rounded(self.steps, 2 * sign * self.structure.precision), margins
            )
        step = rounding(self.structure, float(abs(margins).max()) + 1)
        for shift in np.vstack([np.eye(margins.shape[1]), -np.eye(margins.shape[1])])[:64]:
            yield self.head(margins + step * shift)

    def agrees(self, table: Table) -> bool:
        """Whether :meth:`check` passes."""
        try:
            self.check(table)
        except UnsupportedModelError:
            return False
        return True


def read_margins(
    compiled: CompiledModel | None, linear: Linear | None, table: Table, n_jobs: int | None = 1
) -> np.ndarray:
    """The (rows, margins) of some trees and linear terms, for a host table."""
    trees = 0.0 if compiled is None else compiled.margins(table, "cpu", n_jobs)
    return np.asarray(trees if linear is None else trees + linear.margins(table))


def read_composite(predictor: Predictor, background: Table | None = None) -> Composite:
    """The predictor's output as a composite that is not checked yet.

    Raises ``UnsupportedModelError`` that names the part of the model that is in the way.
    """
    model = predictor.model
    structure, steps = model.decomposition(predictor.method)
    compiled = None
    if (trees := trees_of(structure)) is not None:
        compiled = model.compiled if trees is model.structure() else CompiledModel(trees)
    return Composite(predictor, structure, steps, compiled, background)


def decomposed(predictor: Predictor, table: Table) -> Composite:
    """As :func:`read_composite`, checked on ``table``, the background."""
    composite = read_composite(predictor, table)
    composite.check(table)
    return composite


def decompose(predictor: Predictor, table: Table) -> Composite | None:
    """As :func:`decomposed`, with None in place of an error."""
    try:
        return decomposed(predictor, table)
    except UnsupportedModelError:
        return None
