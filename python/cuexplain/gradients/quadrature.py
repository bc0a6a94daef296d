"""Integrals of gradients along straight paths, by Gauss-Legendre rules on segments of them."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cuexplain.core.batching import batches
from cuexplain.core.device import CPU
from cuexplain.core.errors import AdditivityError, ModelError
from cuexplain.gradients.base import Differentiable

NODES_PER_SEGMENT = 8
_NARROWEST = 2.0**-30
_MOST_PIECES = 32
_SPLIT_MARGIN = 1.25  # extra pieces, so that most of them pass
_MOST_SEGMENTS = 4096  # of one path at one depth: ReLU networks need about a hundred
_MOST_ATTEMPTS = 5
# On ReLU networks, more slack lets the errors of single features grow while their sum holds.
_ROUGHNESS_SLACK = 2


@functools.lru_cache(maxsize=8)
def _rule(count: int, with_roughness: bool) -> tuple[np.ndarray, np.ndarray]:
    """Nodes in [0, 1] and rows of weights: the integral's, then the two highest harmonics'."""
    from scipy.special import eval_legendre, roots_legendre

    nodes, weights = roots_legendre(count)
    degrees = np.array([0, count - 2, count - 1] if with_roughness else [0])
    return (nodes + 1) / 2, weights / 2 * eval_legendre(degrees[:, None], nodes)


class Segments(NamedTuple):
    """Stretches of paths, with the chosen outputs at both ends of each."""

    paths: np.ndarray
    starts: np.ndarray
    widths: np.ndarray
    before: np.ndarray
    after: np.ndarray


@dataclass
class Paths:
    """Straight paths ``origins + t * spans``, with the chosen outputs at both ends."""

    function: Differentiable
    origins: Any
    spans: Any
    first: np.ndarray
    last: np.ndarray
    chosen: np.ndarray
    noise: np.ndarray  # what rounding inside the model does to each chosen output
    batch_size: int  # points in one call of the model

    def integrate(self, steps: int) -> Any:
        """(paths, outputs, features) values from one rule of ``steps`` nodes."""
        count = len(self.first)
        values = self.function.zeros(count, len(self.chosen), self.spans.shape[1])
        for part, sums in self._sums(self._whole(np.arange(count)), _rule(steps, False)):
            values[part] = sums[:, :, 0]
        moved = abs(self.last - self.first) > self._rounding(self.first, self.last)
        if moved.any() and not self._host(abs(values).sum(-1)).any():
            raise AdditivityError(
                "The output changes but its gradient is zero at every step. Leave steps out to "
                "have them refined; if the model is made of jumps, use KernelExplainer."
            )
        return values

    def refine(self, tolerance: float) -> Any:
        """Values whose sum is within ``tolerance`` times their absolute sum of the true change."""
        values = self.function.zeros(len(self.first), len(self.chosen), self.spans.shape[1])
        paths, sizes = np.arange(len(self.first)), np.full_like(self.first, np.inf)
        for attempt in range(_MOST_ATTEMPTS):
            values[paths] = 0
            rounding = self._subdivide(values, paths, tolerance / 3**attempt, sizes)
            sizes = self._host(abs(values).sum(-1))
            errors = abs(self._host(values.sum(-1)) - (self.last - self.first))
            paths = paths[(errors > tolerance * sizes + rounding)[paths].any(axis=1)]
            if not len(paths):
                return values
        raise _no_convergence()

    def _subdivide(
        self, values: Any, paths: np.ndarray, tolerance: float, sizes: np.ndarray
    ) -> np.ndarray:
        """Add to ``values`` each segment that is accurate, and split the others.

        A segment's sum must match the change of the output across it, and its gradient must look
        smooth feature by feature, since errors can cancel in the sum. The allowance shrinks with
        the root of the width, as errors of random sign add in squares. ``sizes`` caps the absolute
        sum that it is relative to. Returns how much error rounding explains on each path.
        """
        segments, squared_rounding = self._whole(paths), np.zeros_like(self.first)
        while True:
            excess = np.zeros(len(segments.paths))
            for part, sums in self._sums(segments, _rule(NODES_PER_SEGMENT, True)):
                own, _, widths, before, after = (array[part] for array in segments)
                widths, change = widths[:, None], after - before
                magnitudes = self._host(abs(sums).sum(-1))
                if not np.isfinite(magnitudes).all():
                    raise ModelError(
                        "The gradient is NaN or infinite between a row and a baseline. Look for a "
                        "log, a root or a division at zero, or choose another baseline."
                    )
                if widths[0, 0] == 1:
                    sizes[own] = np.maximum(np.minimum(sizes[own], magnitudes[..., 0]), abs(change))
                rounding = self._rounding(before, after)
                rounding += self._input_rounding(own, sums[:, :, 0]) / widths
                error = abs(self._host(sums[:, :, 0].sum(-1)) - change)
                error = np.maximum(error, magnitudes[..., 1:].mean(-1) / _ROUGHNESS_SLACK)
                excess[part] = (error / (tolerance * widths**0.5 * sizes[own] + rounding)).max(1)
                done = np.flatnonzero(excess[part] <= 1)
                self.function.add_rows(values, own[done], sums[done, :, 0])
                np.add.at(squared_rounding, own[done], rounding[done] ** 2)
            if not (failed := excess > 1).any():
                return 2 * np.sqrt(squared_rounding)
            # Among many kinks the excess falls as the width does, so this skips hopeless widths.
            pieces = np.ceil(np.minimum(_SPLIT_MARGIN * excess[failed], _MOST_PIECES)).astype(int)
            segments = self._split(Segments(*(array[failed] for array in segments)), pieces)

    def _whole(self, paths: np.ndarray) -> Segments:
        starts = np.zeros(len(paths))
        return Segments(paths, starts, starts + 1, self.first[paths], self.last[paths])

    def _split(self, segments: Segments, pieces: np.ndarray) -> Segments:
        crowded = np.bincount(segments.paths, pieces).max() > _MOST_SEGMENTS
        if crowded or segments.widths.min() < _NARROWEST:
            raise _no_convergence()
        parents = np.repeat(np.arange(len(pieces)), pieces)
        paths, starts, widths, before, after = (array[parents] for array in segments)
        rank = np.arange(len(parents)) - (pieces.cumsum() - pieces)[parents]
        widths /= pieces[parents]
        starts += rank * widths
        inner = np.flatnonzero(rank)
        before[inner] = after[inner - 1] = self._outputs(paths[inner], starts[inner])
        return Segments(paths, starts, widths, before, after)

    def _rounding(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """The error that rounding may cause in a segment's sum or in the change across it."""
        share = max(self.function.gradient_eps * self.spans.shape[1] ** 0.5, 8 * self.function.eps)
        return share * (abs(before) + abs(after)) + self.noise + 1e-30

    def _input_rounding(self, paths: np.ndarray, values: Any) -> np.ndarray:
        """How far the output moves when the points themselves are rounded, times the width."""
        spans = abs(self.spans[paths])
        coarseness = abs(self.origins[paths]) / (spans + (spans == 0))
        return self.function.eps * self._host((abs(values) * coarseness[:, None]).sum(-1))

    def _sums(self, segments: Segments, rule: tuple[Any, Any]) -> Iterator[tuple[slice, Any]]:
        """For batches of segments, (segments, outputs, rows of weights, features)."""
        nodes, weights = rule[0], self.function.put(rule[1])
        for part in batches(len(segments.paths), self.batch_size // len(nodes)):
            paths, starts, widths = (array[part] for array in segments[:3])
            origins, spans = self.origins[paths], self.spans[paths]
            moves = spans * self.function.put(widths[:, None])
            total: Any = 0
            for some in batches(len(nodes), self.batch_size):
                times = self.function.put(starts[:, None] + widths[:, None] * nodes[some])
                points = origins[:, None] + times[:, :, None] * spans[:, None]
                total = total + weights[:, some] @ self.function.gradients(
                    points, moves, self.chosen
                )
            yield part, (total * moves[:, None]).swapaxes(0, 1)

    def _outputs(self, paths: np.ndarray, times: np.ndarray) -> np.ndarray:
        found = []
        for part in batches(len(paths), self.batch_size):
            steps = self.function.put(times[part, None]) * self.spans[paths[part]]
            found.append(self.function.outputs(self.origins[paths[part]] + steps)[:, self.chosen])
        return np.concatenate(found)

    def _host(self, array: Any) -> np.ndarray:
        return self.function.export(array, CPU)


def _no_convergence() -> AdditivityError:
    return AdditivityError(
        "The gradients do not add up to the change in the output, however fine the steps. The "
        "model jumps, as trees and rounding do (use TreeExplainer or KernelExplainer), or its "
        "gradient is wrong or noisy. Pass a larger tolerance, or steps= to see the error."
    )
