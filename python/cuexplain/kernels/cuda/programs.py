"""Trees as lists of steps, which a block of threads stages and follows for a tile of rows."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from cuexplain.kernels.jit import jit
from cuexplain.kernels.nodes import starts_of
from cuexplain.kernels.pairs import Pairs
from cuexplain.kernels.resident import Resident
from cuexplain.kernels.trees import Trees

Value = TypeVar("Value")

# cpp_kernels/steps.cuh declares the same records. Each kernel has its own actions.
STEP = np.dtype([(name, "u4") for name in ("action", "split", "line", "argument")])
# One walk of one tree. Its output has the slots slot_of_line[first_line : first_line + lines].
RUN = np.dtype(
    [(name, "i8") for name in ("first_step", "last_step", "first_line", "lines", "root", "item")]
)
# A line of float32 credit is emptied into its float64 sum after about this many additions, which
# keeps their rounding near 2e-7 and the float64 arithmetic rare.
ADDITIONS = 64


@dataclass
class Program(Resident):
    """What a kernel does for one model."""

    steps: np.ndarray
    runs: np.ndarray
    work: np.ndarray  # steps, summed up to each run
    slot_of_line: np.ndarray
    most_lines: int  # of one output
    has_categories: bool


class Lines:
    """Numbers each output's slots from 0, the busiest first, which get the fastest memory."""

    def __init__(self, trees: Trees, pairs: Pairs | None) -> None:
        if pairs is None:
            output, used = trees.slot_output, trees.splits["slot"]
        else:
            output, used = trees.slot_output[pairs.members[:, 0]], pairs.slot
        self.slot = np.lexsort((-np.bincount(used, minlength=len(output)), output))
        self.starts = starts_of(np.bincount(output, minlength=trees.n_outputs))
        self.of_slot = np.argsort(self.slot) - self.starts[output]
        self.has_categories = bool(trees.splits["words"].any())

    def program(
        self,
        trees: Trees,
        tree: np.ndarray,
        item: np.ndarray,
        steps: np.ndarray,
        step_starts: np.ndarray,
    ) -> Program:
        """Run ``i`` walks ``tree[i]``, by the steps from ``step_starts[tree[i]]``."""
        runs, output = np.empty(len(tree), RUN), trees.output[tree]
        runs["first_step"], runs["last_step"] = step_starts[tree], step_starts[tree + 1]
        runs["first_line"], runs["lines"] = self.starts[output], np.diff(self.starts)[output]
        runs["root"], runs["item"] = trees.starts[tree], item
        return Program(
            steps[: step_starts.max()].copy(),
            runs,
            starts_of(runs["last_step"] - runs["first_step"]),
            self.slot.astype(np.uint32),
            int(runs["lines"].max(initial=0)),
            self.has_categories,
        )


def lines_of(trees: Trees, pairs: Pairs | None) -> Lines:
    return kept_with(trees if pairs is None else pairs, "lines", lambda: Lines(trees, pairs))


@jit
def put_step(steps: np.ndarray, n: int, action: int, split: int, line: int, argument: int) -> int:
    step = steps[n]
    step.action, step.split, step.line, step.argument = action, split, line, argument
    return n + 1


_kept: dict[tuple[int, Hashable], Any] = {}


def kept_with(owner: object, key: Hashable, build: Callable[[], Value]) -> Value:
    """What ``build`` returns, kept for as long as ``owner`` lives.

    Threads that race all get the same value, so none frees what another's kernel is reading.
    """
    place = (id(owner), key)
    if place not in _kept:
        _kept.setdefault(place, build())
        weakref.finalize(owner, _kept.pop, place, None)
    return _kept[place]  # type: ignore[no-any-return]
