"""Recording what a network does to one row, as steps without mutation or shared memory.

The recording happens at torch's dispatcher, so modules, functional calls and tensor methods all
look alike. A tensor is known by the memory that it covers, which makes in-place writes show
through every view of that memory.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from cuexplain.gradients import operations, rules
from cuexplain.gradients.network import Network, override
from cuexplain.gradients.rules import Step, Tensor

Layout = tuple[tuple[int, ...], tuple[int, ...], int, Any]  # shape, strides, offset, dtype


@dataclass
class _Memory:
    """What one storage holds: the writes to it in order, and the views read since the last."""

    owner: Tensor  # kept alive so that no other tensor gets its address
    writes: list[tuple[Layout, Any]] = field(default_factory=list)
    views: dict[Layout, Any] = field(default_factory=dict)


@dataclass
class Trace:
    source: Step
    result: Any  # a step, or a tensor if the output does not depend on the input
    steps: list[Step]
    eps: float  # of the coarsest float type on the way, down to float32
    reads_values: bool  # whether Python code looked at a value, and so may have branched on it


def trace(network: Network, point: Tensor) -> Trace:
    """Record ``network`` on a (1, features) ``point``."""
    with contextlib.ExitStack() as stack:
        # Fused attention and recurrent kernels would hide the operations inside them.
        override(stack, torch.backends.mkldnn, "enabled", False)
        override(stack, torch.backends.cudnn, "enabled", False)
        stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        stack.callback(
            torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled()
        )
        torch.backends.mha.set_fastpath_enabled(False)
        try:
            return _Recorder(network).run(functools.partial(network.forward, alone=True), point)
        except (IndexError, RuntimeError, ValueError):  # it may need more than one row in a batch
            return _Recorder(network).run(network.forward, point)


def _layout(tensor: Tensor) -> Layout:
    return tuple(tensor.shape), tuple(tensor.stride()), tensor.storage_offset(), tensor.dtype


def _address(tensor: Any) -> int | None:
    """What identifies the storage behind a tensor, and so is shared by all its views."""
    has_memory = torch.is_tensor(tensor) and tensor.layout == torch.strided and tensor.numel()
    return tensor.untyped_storage()._cdata if has_memory else None


def _first(output: Any) -> Tensor:
    return output[0] if isinstance(output, (tuple, list)) else output


def _pick(positions: Tensor, *parts: Tensor) -> Tensor:
    flat = torch.cat([part.reshape(-1) for part in parts])
    return flat.index_select(0, positions.reshape(-1)).reshape(positions.shape)


def _blend(condition: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    return condition * chosen + (1 - condition) * other


def _pool_winners(pool: Callable[[Tensor], Any], pooled_axes: int, x: Tensor) -> Tensor:
    within_plane = pool(x)[1].flatten(-pooled_axes).flatten(0, -2)
    planes = torch.arange(len(within_plane), device=x.device)
    return within_plane + planes[:, None] * math.prod(x.shape[-pooled_axes:])


def _last_axis_winners(x: Tensor) -> Tensor:
    within_line = x.argmax(-1).reshape(-1)
    return within_line + torch.arange(len(within_line), device=x.device) * x.shape[-1]


class _Recorder(TorchDispatchMode):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.device, self.dtype, self.eps = network.device, network.dtype, network.eps
        self.steps: list[Step] = []
        self.memory: dict[int | None, _Memory] = {}
        self.reads_values = False
        self.weights = {_address(p) for part in network.parts for p in part.parameters(False)}

    def run(self, forward: Callable[[Tensor], Tensor], point: Tensor) -> Trace:
        point = point.clone()
        source = Step("input", tuple(point.shape))
        self._write(point, source)
        with self:
            output = forward(point)
        return Trace(source, self._read(output), self.steps, self.eps, self.reads_values)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        varies = any(_address(leaf) in self.memory for leaf in tree_leaves((args, kwargs)))
        is_random = torch.Tag.nondeterministic_seeded in func.tags
        if not (varies or is_random) or name in operations.SHAPE_ONLY:
            return func(*args, **kwargs)
        if torch.Tag.inplace_view in func.tags:
            return func(*args, **kwargs)
        if name not in operations.KEPT_WHOLE:
            with self:
                output = func.decompose(*args, **kwargs)
            if output is not NotImplemented:
                return output
        if name.endswith("_") and func._schema.is_mutable:
            return self._in_place(func, name[:-1], args, kwargs)

        output = func(*args, **kwargs)
        tensors = [leaf for leaf in tree_leaves(output) if torch.is_tensor(leaf)]
        if not tensors:
            self.reads_values = True
            return output
        if tensors[0].dtype == torch.float32:
            self.eps = torch.finfo(torch.float32).eps
        values = [] if "out" in kwargs else self._record(func, name, args, kwargs, tensors[0])
        for position, tensor in enumerate(tensors):
            value = values[position] if position < len(values) else None
            if _address(tensor) in self.memory and "out" not in kwargs:
                if value is not None:  # any other view is worked out from its layout when read
                    self.memory[_address(tensor)].views[_layout(tensor)] = value
            else:
                self._write(tensor, self._unknown(func, tensor) if value is None else value)
        return output

    def _in_place(self, func: Any, name: str, args: Any, kwargs: Any) -> Any:
        pure = getattr(getattr(torch.ops.aten, name, None), func._overloadname, None)
        if not torch.is_tensor(args[0]):
            pure = None
        value = None
        is_random = torch.Tag.nondeterministic_seeded in func.tags
        if pure is not None and (not is_random or name in operations.REWRITES):
            with self:
                result = pure(*args, **kwargs)
            value = self._read(result)
        output = func(*args, **kwargs)
        for target in tree_leaves(args[0]):
            self._write(target, self._unknown(func, target) if value is None else value)
        return output

    def _record(self, func: Any, name: str, args: Any, kwargs: Any, output: Tensor) -> list[Any]:
        """The values of the operation's first outputs, as many as there is a rule for."""
        if func.namespace != "aten" or not output.numel():
            return []
        leaves = tree_leaves((args, kwargs))
        varying = [leaf for leaf in leaves if self._varies(leaf)]

        def step(rule: type[rules.Rule], detail: Any = None, call: Any = func) -> list[Any]:
            return [self._step(str(func), rule, call, args, kwargs, output.shape, detail)]

        def rewritten(rewrite: Callable[..., Any]) -> list[Any]:
            with self:
                results = rewrite(*args, **kwargs)
            return [] if results is NotImplemented else [*map(self._read, tree_leaves(results))]

        if not varying:  # a random tensor, or memory that has been overwritten with constants
            is_random = torch.Tag.nondeterministic_seeded in func.tags
            return [] if is_random else [self._constant(output)]
        if name == "_to_copy" and not output.is_floating_point() and args[0].is_floating_point():
            to_bool = output.dtype == torch.bool
            return rewritten(lambda x, **_: x != 0 if to_bool else x.trunc())
        if name in operations.RESHAPES and func._overloadname != "dtype":
            value = self._read(args[0])
            if value.shape != tuple(output.shape):
                value = self._add(Step(str(func), tuple(output.shape), [value], rules.Reshape))
            return [value]
        if name in ("mm", "addmm") and len(varying) == 1 and varying[0] is args[-2] and not kwargs:
            return step(rules.Dense, self._read(args[-1]))
        if name in ("amax", "logsumexp") and list(args[1:]) == [[-1], True]:
            if name == "amax":
                return step(rules.Maximum, _last_axis_winners)
            return step(rules.LogSumExp, -1)
        if name in operations.REWRITES:
            return rewritten(operations.REWRITES[name])
        if name in operations.LOGIC_REWRITES and all(x.dtype == torch.bool for x in args):
            return rewritten(operations.LOGIC_REWRITES[name])
        if name in operations.PAIR_REWRITES and len(varying) == 2:
            return rewritten(operations.PAIR_REWRITES[name])
        if name == "where" and self._varies(args[0]):
            return step(rules.Product, call=_blend)
        if name in operations.INDEXING:
            return step(rules.Linear) if all(x.is_floating_point() for x in varying) else []
        if name == "div" and not self._varies(args[1]) and not kwargs.get("rounding_mode"):
            return step(rules.Linear)
        if name in operations.LINEAR:
            return step(rules.Linear)
        if name in operations.PRODUCTS:
            return step(rules.Linear if len(varying) == 1 else rules.Product)
        if name in ("_softmax", "_safe_softmax"):
            return step(rules.Softmax, args[1] % output.ndim - output.ndim)
        if name in operations.MAX_POOLS:

            def pool(x: Tensor) -> Any:
                return func(x, *args[1:], **kwargs)

            winners = functools.partial(_pool_winners, pool, operations.MAX_POOLS[name])
            return step(rules.Maximum, winners)
        if name == "relu":
            return step(rules.Relu)
        if len(varying) == 1 and (
            name in operations.ELEMENTWISE or torch.Tag.pointwise in func.tags
        ):
            if varying[0].shape == output.shape:
                return step(rules.Rescale)
            return rewritten(
                lambda *xs, **options: func(
                    *(x.expand(output.shape) if x is varying[0] else x for x in xs), **options
                )
            )
        return []

    def _step(
        self,
        name: str,
        rule: type[rules.Rule],
        function: Any,
        args: Any,
        kwargs: Any,
        shape: Sequence[int],
        detail: Any = None,
    ) -> Step:
        leaves, structure = tree_flatten((args, kwargs))
        leaves = [self._read(leaf) if torch.is_tensor(leaf) else leaf for leaf in leaves]
        slots = [slot for slot, leaf in enumerate(leaves) if isinstance(leaf, Step)]
        dtype = self.dtype

        def call(*values: Tensor) -> Tensor:
            filled = list(leaves)
            for slot, value in zip(slots, values, strict=True):
                filled[slot] = value
            positional, named = tree_unflatten(filled, structure)
            return _first(function(*positional, **named)).to(dtype)

        return self._add(Step(name, tuple(shape), [leaves[s] for s in slots], rule, call, detail))

    def _unknown(self, func: Any, tensor: Tensor) -> Step:
        return self._add(Step(str(func), tuple(tensor.shape)))

    def _add(self, step: Step) -> Step:
        self.steps.append(step)
        return step

    def _varies(self, leaf: Any) -> bool:
        return _address(leaf) in self.memory and isinstance(self._read(leaf), Step)

    def _constant(self, tensor: Tensor) -> Tensor:
        # Only weights are sure not to be written to later in the pass.
        dtype = self.dtype if tensor.is_floating_point() else tensor.dtype
        return tensor.detach().to(self.device, dtype, copy=_address(tensor) not in self.weights)

    def _write(self, tensor: Tensor, value: Any) -> None:
        if (address := _address(tensor)) is not None:
            memory = self.memory.setdefault(address, _Memory(tensor))
            memory.writes.append((_layout(tensor), value))
            memory.views = {_layout(tensor): value}

    def _read(self, tensor: Tensor) -> Any:
        """The step whose value ``tensor`` holds now, or a copy of it if it is constant."""
        if (memory := self.memory.get(_address(tensor))) is None:
            return self._constant(tensor)
        if (layout := _layout(tensor)) not in memory.views:
            memory.views[layout] = self._assemble(tensor, memory)
        return memory.views[layout]

    def _assemble(self, tensor: Tensor, memory: _Memory) -> Any:
        """A view as a selection from the writes that last touched each of its cells."""
        if any(layout[3] != tensor.dtype for layout, _ in memory.writes):
            return self._unknown("aten.view.dtype", tensor)
        n_cells = tensor.untyped_storage().nbytes() // tensor.element_size()
        cells = torch.arange(n_cells, device="cpu")
        wanted = cells.as_strided(*_layout(tensor)[:3])
        positions, parts, taken = torch.full_like(wanted, -1), [], 0
        for layout, value in [*reversed(memory.writes), (_layout(tensor), None)]:
            written = cells.as_strided(*layout[:3]).reshape(-1)
            place = torch.full_like(cells, -1)
            place[written] = torch.arange(len(written), device="cpu")
            found = (positions < 0) & (place[wanted] >= 0)
            if found.any():
                positions = torch.where(found, place[wanted] + taken, positions)
                parts.append(self._constant(tensor) if value is None else value)
                taken += len(written)
        if not any(isinstance(part, Step) for part in parts):
            return self._constant(tensor)
        arguments = (positions.to(self.device), *parts)
        return self._step("view", rules.Linear, _pick, arguments, {}, tensor.shape)
