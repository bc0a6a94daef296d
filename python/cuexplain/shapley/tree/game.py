"""What the two meanings of "feature unknown" have in common."""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cuexplain.core.device import Array, Device
from cuexplain.core.memo import Memo
from cuexplain.data.table import Table
from cuexplain.kernels.layout import Sharing
from cuexplain.kernels.pairs import Pairs, list_pairs
from cuexplain.kernels.quadrature import Weighting
from cuexplain.kernels.trees import Trees
from cuexplain.models.compiled import CompiledModel

# Takes some credit, and the output that all of it goes to, or None for each slot's own.
Emit = Callable[[Array, int | None], None]


@dataclass(frozen=True)
class Job:
    n_rows: int
    device: Device
    interactions: bool
    weighting: Weighting
    dtype: Any
    n_jobs: int | None

    @property
    def planned_rows(self) -> int:
        """Midway between the powers of two around ``n_rows``, so like jobs share their tables."""
        return (3 << max(self.n_rows, 1).bit_length()) // 4


@dataclass
class Stage:
    """One pass over the rows. The stages' credit adds up to the values.

    ``run(ranks, n_rows, threads, y, emit)`` emits credit, and returns sums of the rows' leaves.
    Between them, the stages return each leaf once. With ``needs_rows``, ``run`` also gets the
    rows themselves, as a last argument.
    """

    run: Callable[..., Array | None]
    row_bytes: int
    row_steps: int
    share: float = 1.0  # of all the work
    needs_rows: bool = False


class Game(abc.ABC):
    """One set of compiled trees, and what has been prepared for them."""

    sharing: Sharing | None = None  # if a player of the trees stands for several in the result

    def __init__(self, model: CompiledModel, trees: Trees) -> None:
        self.model, self.trees = model, trees
        self.intercept = model.ensemble.intercept[: trees.n_outputs] + trees.expected
        self.magnitude = float((trees.magnitude + abs(self.intercept)).max())
        self.memo = Memo(16)

    def pairs(self, job: Job) -> Pairs | None:
        return self.memo.get("pairs", lambda: list_pairs(self.trees)) if job.interactions else None

    def credit_bytes(self, job: Job) -> int:
        pairs = self.pairs(job)
        return (
            8 * (self.trees.n_slots if pairs is None else len(pairs.members))
            + 24 * self.trees.n_outputs
        )

    def place(self, job: Job, request: str, table: Table) -> Job:
        """A job for the CPU, moved to the device that ``request`` resolves to."""
        steps = self.row_steps(job.n_rows) * (4 if job.interactions else 1)
        options = (job.n_jobs, job.dtype, lambda: self.cpu_cycles(job))
        device = self.model.choose_device(request, table, steps, *options)
        return replace(job, device=device) if device.is_gpu else job

    @abc.abstractmethod
    def cpu_cycles(self, job: Job) -> float | None:
        """One row's cost if the CPU would use tables, their filling included. Else None."""

    @abc.abstractmethod
    def base_values(self, y: Array | None) -> np.ndarray:
        """What values start from: (outputs,), or (rows, outputs) if that depends on ``y``."""

    @abc.abstractmethod
    def row_steps(self, n_rows: int) -> float:
        """A rough cost of one row without the CPU's tables, in steps of the sweep."""

    @abc.abstractmethod
    def stages(self, job: Job, n_rows: int) -> Iterator[Stage]:
        """The stages for the job's next ``n_rows``. What one stage prepares is kept for the rest;
        several stages cannot all be kept, so they must repay themselves on these rows alone."""
