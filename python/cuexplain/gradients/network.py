"""A torch module as a function of flat rows, left as it was found after every use."""

from __future__ import annotations

import contextlib
import copy
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from cuexplain.core.batching import check_n_jobs, thread_count
from cuexplain.core.device import Array, Device, as_cupy, is_device_array, to_host
from cuexplain.core.errors import DeviceError, ModelError
from cuexplain.gradients.inputs import Reference
from cuexplain.models.adapters.torch import TORCH_LOCK


class Network:
    """A module, or a function of tensors. See ``Differentiable`` for the methods."""

    def __init__(
        self, module: Any, reference: Reference, data: Any, device: str, n_jobs: int | None
    ) -> None:
        self.row_shape, self.n_jobs = reference.rows.row_shape, check_n_jobs(n_jobs)
        self.module = module
        state = (t for top in self.parts[:1] for t in (*top.parameters(), *top.buffers()))
        like = next((tensor for tensor in state if tensor.is_floating_point()), None)
        has_weights = like is not None
        if like is None:
            first = reference.rows.block(slice(0, 1))
            like = data if torch.is_tensor(data) else torch.tensor(to_host(first))
        self.device = choose_torch_device(device, like.device)
        self.dtype = torch.float64 if like.dtype == torch.float64 else torch.float32
        if has_weights and (like.device, like.dtype) != (self.device, self.dtype):
            # Half precision is too coarse for differences of activations.
            with torch.inference_mode(False):
                self.module = copy.deepcopy(module)
                self.parts[0].to(self.device, self.dtype)
        self.is_gpu = self.device.type == "cuda"
        self.eps = self.gradient_eps = torch.finfo(self.dtype).eps
        with self.running():
            self.bytes_per_row = self._measure(self.put(reference.rows.block(slice(0, 1))))

    @property
    def parts(self) -> list[Any]:
        """The module and all within it; for a bound method, those of its owner."""
        owner = getattr(self.module, "__self__", self.module)
        return list(owner.modules()) if isinstance(owner, torch.nn.Module) else []

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with TORCH_LOCK, contextlib.ExitStack() as stack:
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.no_grad())
            stack.enter_context(torch.autocast("cuda" if self.is_gpu else "cpu", enabled=False))
            for part in self.parts:
                override(stack, part, "training", False)
            if self.n_jobs is not None:
                stack.callback(torch.set_num_threads, torch.get_num_threads())
                torch.set_num_threads(thread_count(self.n_jobs))
            if self.is_gpu:
                # TF32 keeps three digits, too few for values that must add up.
                for backend in (torch.backends.cudnn, torch.backends.cuda.matmul):
                    with contextlib.suppress(RuntimeError):  # set through the per-operator API
                        override(stack, backend, "allow_tf32", False)
                if any(isinstance(part, torch.nn.RNNBase) for part in self.parts):
                    override(stack, torch.backends.cudnn, "enabled", False)  # no backward in eval
            yield

    def forward(self, points: Any, *, alone: bool = False) -> Any:
        """(points, outputs). A single row goes in twice unless ``alone``.

        Many modules call ``squeeze()``, which would drop the row axis of a batch of one.
        """
        if len(points) == 1 and not alone:
            return self.forward(points.repeat(2, 1))[:1]
        output = self.module(points.reshape(len(points), *self.row_shape).clone())
        if not torch.is_tensor(output) or not output.is_floating_point():
            kind = output.dtype if torch.is_tensor(output) else type(output).__name__
            raise ModelError(
                f"The module returned {kind}, not one tensor of floats. Wrap it in a module "
                "that returns the scores to explain."
            )
        if not output.numel() or (not alone and output.shape[:1] != points.shape[:1]):
            raise ModelError(
                f"The module returned shape {tuple(output.shape)} for {len(points)} rows. "
                "The first axis of its output must run over the rows."
            )
        return output.reshape(len(points), -1)

    def _measure(self, point: Any) -> int:
        """Bytes that a forward and a backward pass take for each further row."""

        def saved_bytes(n_rows: int) -> int:
            sizes = []

            def note(tensor: Any) -> None:
                sizes.append(tensor.numel() * tensor.element_size())

            # The hook keeps nothing: this graph is never run backward.
            with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, note):
                self.forward(point.repeat(n_rows, 1).requires_grad_())
            return sum(sizes)

        own = math.prod(self.row_shape) * point.element_size()
        return 2 * max(saved_bytes(3) - saved_bytes(2), 0) + 4 * own

    def put(self, array: Array) -> Any:
        if is_device_array(array) and self.is_gpu:
            return torch.from_dlpack(array.copy()).to(self.device, self.dtype)
        return torch.from_numpy(np.array(to_host(array), order="C")).to(self.device, self.dtype)

    def export(self, array: Any, device: Device) -> Array:
        if device.is_gpu and self.is_gpu:
            return as_cupy(array.to(str(device), torch.float64).contiguous())
        return device.put(array.cpu().double().numpy())

    def zeros(self, *shape: int) -> Any:
        return torch.zeros(shape, dtype=torch.float64, device=self.device)

    def add_rows(self, total: Any, positions: np.ndarray, rows: Any) -> None:
        total.index_add_(0, torch.as_tensor(positions, device=self.device), rows.to(total.dtype))

    def outputs(self, points: Any) -> np.ndarray:
        outputs = self.export(self.forward(points).detach(), Device())
        if not np.isfinite(outputs).all():
            raise ModelError(
                "The module returned NaN or infinity. It must give finite numbers for the rows, "
                "the background and the points between them."
            )
        return outputs

    def gradients(self, points: Any, spans: Any, chosen: np.ndarray) -> Any:
        flat = points.flatten(0, 1).requires_grad_()
        with torch.enable_grad():
            outputs = self.forward(flat)
        found = []
        for position, output in enumerate(chosen, 1):
            seed = torch.zeros_like(outputs)
            seed[:, output] = 1
            gradient = None
            if outputs.requires_grad:
                (gradient,) = torch.autograd.grad(
                    outputs, flat, seed, retain_graph=position < len(chosen), allow_unused=True
                )
            if gradient is None:
                raise ModelError(
                    "No gradient reaches the module's input. Remove detach(), no_grad() or casts "
                    "to integers from it; for an embedding, explain the layers that follow it."
                )
            found.append(gradient.reshape(points.shape))
        return torch.stack(found) if len(found) > 1 else found[0][None]


def override(stack: contextlib.ExitStack, owner: Any, name: str, value: Any) -> None:
    """Set an attribute until ``stack`` closes."""
    if (before := getattr(owner, name, value)) != value:
        stack.callback(setattr, owner, name, before)
        setattr(owner, name, value)


def choose_torch_device(request: str, home: Any) -> Any:
    """Resolve ``device=`` for a module that lives on ``home``. torch itself must see the GPU."""
    if request == "auto" or request == home.type:
        return home
    if not re.fullmatch(r"cpu|cuda(:\d+)?", str(request)):
        raise DeviceError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {request!r}.")
    device = torch.device(request)
    if device.type == "cpu":
        return device
    if (device.index or 0) >= torch.cuda.device_count():
        raise DeviceError(
            f"device={request!r} cannot be used: torch {torch.__version__} sees "
            f"{torch.cuda.device_count()} GPUs. Check the NVIDIA driver and that this is a CUDA "
            "build of torch. Or pass device='cpu'."
        )
    return torch.device("cuda", torch.cuda.current_device()) if device.index is None else device
