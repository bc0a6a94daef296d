"""PyTorch modules, called in eval mode and left as they were found."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from cuexplain.core.device import is_device_array
from cuexplain.data.table import FrameTable, as_table
from cuexplain.models.libraries import is_a
from cuexplain.models.model import Function, Model

# Training flags and torch's settings are shared by all threads, so one call at a time changes them.
TORCH_LOCK = threading.RLock()


def adapt(candidate: Any) -> Model | None:
    return Module(candidate) if is_a(candidate, "Module") else None


class Module(Function):
    takes_host_rows = True

    def bind(self, method: Any) -> None:
        self.given = method
        self.bound_method = "__call__" if method.__name__ == "forward" else method.__name__

    def takes_device_arrays(self, data_on_gpu: bool) -> bool:
        return any(parameter.is_cuda for parameter in self.estimator.parameters())

    def call(self, method: str, rows: Any) -> Any:
        if method != "__call__":
            return super().call(method, rows)
        import torch

        module, array = self.estimator, rows
        if getattr(rows, "ndim", 2) <= 2:  # not images
            table = as_table(rows)
            array = table.native if table.is_numeric and not isinstance(table, FrameTable) else None
            array = table.numbers() if array is None or hasattr(array, "toarray") else array
        tensor = torch.from_dlpack(array) if is_device_array(array) else torch.tensor(array)
        like = next(module.parameters(), tensor)
        with evaluating(module):
            return module(tensor.to(like.device, like.dtype))


@contextlib.contextmanager
def evaluating(module: Any) -> Iterator[None]:
    """No gradients, and no dropout or batch statistics, which would tie rows to each other."""
    import torch

    with TORCH_LOCK, torch.no_grad():
        training = [part for part in module.modules() if part.training]
        try:
            for part in training:
                part.training = False
            yield
        finally:
            for part in training:
                part.training = True
