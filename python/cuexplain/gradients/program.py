"""A recorded network, run forward on batches of rows and backward on pairs of them."""

from __future__ import annotations

import numpy as np
import torch

from cuexplain.core.errors import UnsupportedModelError, listing
from cuexplain.gradients.network import Network
from cuexplain.gradients.rules import Step, Tensor, Tensors
from cuexplain.gradients.tracing import trace

Activations = list[Tensors]  # what each step's rule keeps of a batch

_KEPT_PER_VALUE = 5  # a value, and the four tensors that Rescale keeps of it
_SCRATCH_PER_VALUE = 6  # tensors that a rule has at once for each pair


class Program:
    """The steps of a network that lead to its output. Refuses one that has no rule."""

    def __init__(self, network: Network, point: Tensor) -> None:
        self.trace = trace(network, point)
        needed = {self.trace.result} if isinstance(self.trace.result, Step) else set()
        for step in reversed(self.trace.steps):
            if step in needed:
                needed.update(step.inputs)
        steps = [step for step in self.trace.steps if step in needed]
        if unknown := [step.name for step in steps if step.rule is None]:
            raise UnsupportedModelError(_no_rule(list(dict.fromkeys(unknown))))
        self.rules = [step.rule(step, point) for step in steps if step.rule is not None]
        sizes = [step.size * point.element_size() for step in (self.trace.source, *steps)]
        self.widest_bytes = max(sizes)
        self.bytes_per_row = _KEPT_PER_VALUE * sum(sizes)
        self.bytes_per_pair = sum(sizes) + _SCRATCH_PER_VALUE * max(sizes)

    def forward(self, points: Tensor) -> Activations:
        values, kept = {self.trace.source: points[:, None]}, []
        for rule in self.rules:
            inputs = [values[source] for source in rule.step.inputs]
            values[rule.step] = rule.forward(inputs)
            kept.append(rule.keep(inputs, values[rule.step]))
        return kept

    def multipliers(
        self,
        rows: Activations,
        which_rows: slice,
        references: Activations,
        which_references: slice,
        chosen: np.ndarray,
        like: Tensor,
    ) -> Tensor:
        """(outputs, rows, references, features); the middle axes are 1 if they do not matter."""
        source, result = self.trace.source, self.trace.result
        if not isinstance(result, Step):
            return like.new_zeros(len(chosen), 1, 1, source.size)
        seed = like.new_zeros(len(chosen), result.size)
        seed[torch.arange(len(chosen)), torch.as_tensor(chosen)] = 1
        pending = {result: seed.reshape(len(chosen), 1, 1, *result.shape)}
        for rule, row, reference in zip(
            self.rules[::-1], rows[::-1], references[::-1], strict=True
        ):
            passed = rule.back(
                pending.pop(rule.step),
                [kept[which_rows, None] for kept in row],
                [kept[None, which_references] for kept in reference],
            )
            for step, part in zip(rule.step.inputs, passed, strict=True):
                pending[step] = pending[step] + part if step in pending else part
        return pending[source].flatten(3)


def _no_rule(names: list[str]) -> str:
    text = " ".join(names)
    advice = "Rewrite it with supported operations, or use IntegratedGradients or KernelExplainer."
    if "embedding" in text:
        advice = "Explain the layers after the embedding, with embedded rows as their input."
    elif any(word in text for word in ("bernoulli", "dropout", "rand", "normal", "uniform")):
        advice = "The module is random even in eval mode. Pass training=self.training to dropout."
    return f"DeepExplainer has no rule for {listing(names)} as this module uses it. {advice}"
