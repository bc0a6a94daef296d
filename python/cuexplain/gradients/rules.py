"""DeepLIFT's rules: how each kind of operation passes multipliers from its output to its inputs.

Every rule keeps ``sum(multiplier * (row - reference))`` the same on both sides of its operation.
Multipliers have shape (outputs, rows, references, *shape), where the rows or the references may
be 1 until a rule depends on them. What ``keep`` returns for a batch comes back to ``back`` shaped
(rows, 1, ...) for the rows and (1, references, ...) for the references.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch.func import vjp, vmap

Tensor: TypeAlias = Any
Tensors: TypeAlias = Sequence[Tensor]


@dataclass(eq=False)
class Step:
    """One operation of a network on a single row. Without a rule it cannot be explained."""

    name: str
    shape: tuple[int, ...]
    inputs: Sequence[Step] = ()
    rule: type[Rule] | None = None
    call: Any = None  # takes the values of ``inputs``; constant arguments are already bound
    detail: Any = None  # whatever else the rule needs

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Rule:
    def __init__(self, step: Step, like: Tensor) -> None:
        self.step = step

    def forward(self, inputs: Tensors) -> Tensor:
        return vmap(self.step.call)(*inputs)

    def keep(self, inputs: Tensors, output: Tensor) -> Tensors:
        return ()

    def back(self, multiplier: Tensor, row: Tensors, reference: Tensors) -> Tensors:
        raise NotImplementedError


class Reshape(Rule):
    def forward(self, inputs: Tensors) -> Tensor:
        return inputs[0].reshape(len(inputs[0]), *self.step.shape)

    def back(self, multiplier: Tensor, row: Tensors, reference: Tensors) -> Tensors:
        return [multiplier.reshape(*multiplier.shape[:3], *self.step.inputs[0].shape)]


class Dense(Rule):
    """A product with the constant matrix ``detail``: the commonest step, so it skips autograd."""

    def back(self, multiplier: Tensor, row: Tensors, reference: Tensors) -> Tensors:
        flat = multiplier.reshape(-1, multiplier.shape[-1]) @ self.step.detail.T
        return [flat.reshape(*multiplier.shape[:-1], -1)]


class Linear(Rule):
    """Any affine operation: its gradient is the same everywhere."""

    def __init__(self, step: Step, like: Tensor) -> None:
        super().__init__(step, like)
        _, self._pull = vjp(step.call, *(like.new_zeros(source.shape) for source in step.inputs))

    def back(self, multiplier: Tensor, row: Tensors, reference: Tensors) -> Tensors:
        pulled = vmap(self._pull)(multiplier.flatten(0, 2))
        return [part.unflatten(0, multiplier.shape[:3]) for part in pulled]


class Product(Rule):
    """A product of two varying tensors: the gradient half way is exact, and fair to both."""

    def keep(self, inputs: Tensors, output: Tensor) -> Tensors:
        return [value / 2 for value in inputs]

    def back(self, multiplier: Tensor, row: Tensors, reference: Tensors) -> Tensors:
        middles = [ours + theirs for ours, theirs in zip(row, reference, strict=True)]
        output, pull = vjp(vmap(vmap(self.step.call)), *middles)
        return vmap(pull)(multiplier.expand(len(multiplier), *output.shape))


class Rescale(Rule):
    """An element-wise function: the slope of the line through its two points."""

    def keep(self, inputs: Tensors, output: Tensor) -> Tensors:
        slope = torch.zeros_like(output)
        # A comparison, or any other function without a derivative, is flat where it is defined.
        with torch.enable_grad(), contextlib.suppress(RuntimeError):
            point = inputs[0].detach().requires_grad_()
            (slope,) = torch.autograd.grad(self.forward([point]).sum(), point)
        rounding = output.abs() * (2 * torch.finfo(output.dtype).eps)
        return inputs[0], output, slope.nan_to_num(0, 0, 0) / 2, rounding

    def back(self, multiplier: Tensor, row: Tensors, reference: Tensors) -> Tensors:
        run, rise = row[0] - reference[0], row[1] - reference[1]
        tangent = row[2] + reference[2]
        # Close points give a noisy quotient. The tangent replaces it only where that changes the
        # rise by no more than rounding, which needs no threshold in the units of the input.
        differs = torch.addcmul(rise, tangent, run, value=-1).abs_() > row[3] + reference[3]
        return [multiplier * torch.where(differs & (run != 0), rise.div_(run), tangent)]


class Relu(Rule):
    """``Rescale`` for ReLU, as a quotient of sums that needs no special case for close points."""

    def forward(self, inputs: Tensors) -> Tensor:
        return inputs[0].relu()

    def keep(self, inputs: Tensors, output: Tensor) -> Tensors:
        return output, inputs[0].abs().clamp_(min=torch.finfo(output.dtype).tiny)

    def back(self, multiplier: Tensor, row: Tensors, reference: Tensors) -> Tensors:
        return [multiplier * (row[0] + reference[0]).div_(row[1] + reference[1])]


class Softmax(Rule):
    """Softmax along axis ``detail``, counted from the end.

    With ``slope`` the change of each probability over the change of its logarithm, the changes
    of the probabilities sum to zero. So the log of the normaliser changes by the mean change of
    the inputs, weighted by ``slope``. For two classes this is ``Rescale`` on a sigmoid.
    """

    def keep(self, inputs: Tensors, output: Tensor) -> Tensors:
        # Masked inputs are minus infinity, which has no differences.
        return [inputs[0].log_softmax(self.step.detail).nan_to_num(torch.finfo(output.dtype).min)]

    def _slopes(self, row: Tensors, reference: Tensors) -> tuple[Tensor, Tensor]:
        tiny = torch.finfo(row[0].dtype).tiny
        gap = (row[0] - reference[0]).abs_().clamp_(min=tiny**0.5).neg_()
        slope = torch.maximum(row[0], reference[0]).exp_() * gap.expm1().div_(gap)
        return slope, slope / slope.sum(self.step.detail, keepdim=True).clamp_(min=tiny)

    def back(self, multiplier: Tensor, row: Tensors, reference: Tensors) -> Tensors:
        slope, share = self._slopes(row, reference)
        direct = multiplier * slope
        return [direct - share * direct.sum(self.step.detail, keepdim=True)]


class LogSumExp(Softmax):
    """The log of softmax's normaliser, with its axis kept."""

    def back(self, multiplier: Tensor, row: Tensors, reference: Tensors) -> Tensors:
        return [multiplier * self._slopes(row, reference)[1]]


class Maximum(Rule):
    """Maxima over windows. ``detail`` gives the flat position that each of them came from.

    The change goes to the input that holds the larger of the two maxima. That input changes at
    least as much as the output, so the multiplier lies between 0 and 1.
    """

    def keep(self, inputs: Tensors, output: Tensor) -> Tensors:
        winners: Callable[[Tensor], Tensor] = vmap(self.step.detail)
        return [part.reshape(len(output), -1) for part in (inputs[0], output, winners(inputs[0]))]

    def back(self, multiplier: Tensor, row: Tensors, reference: Tensors) -> Tensors:
        rise = row[1] - reference[1]
        winner = torch.where(rise >= 0, row[2], reference[2])
        pairs = (*rise.shape[:2], -1)
        run = row[0].expand(pairs).gather(2, winner) - reference[0].expand(pairs).gather(2, winner)
        share = torch.where(run == 0, 1, rise / run).nan_to_num_(0).clamp_(0, 1)
        passed = multiplier.reshape(*multiplier.shape[:3], -1) * share
        source = self.step.inputs[0]
        total = passed.new_zeros(*passed.shape[:3], source.size)
        total.scatter_add_(3, winner.expand_as(passed), passed)
        return [total.reshape(*passed.shape[:3], *source.shape)]
