"""Arrays in, arrays out. ``cpu`` and ``cuda`` hold twins with the same signatures."""

from __future__ import annotations

import functools
import importlib
from typing import TYPE_CHECKING, Any, Literal, overload

from cuexplain.core.device import Device

if TYPE_CHECKING:
    from cuexplain.kernels import twins


@overload
def twin(name: Literal["chunks"], device: Device) -> twins.Chunks: ...
@overload
def twin(name: Literal["coalitions"], device: Device) -> twins.Coalitions: ...
@overload
def twin(name: Literal["kmeans"], device: Device) -> twins.KMeans: ...
@overload
def twin(name: Literal["mix"], device: Device) -> twins.Mix: ...
@overload
def twin(name: Literal["ranks"], device: Device) -> twins.Ranks: ...
@overload
def twin(name: Literal["scatter"], device: Device) -> twins.Scatter: ...
@overload
def twin(name: Literal["patterns", "sweep"], device: Device) -> Any: ...
def twin(name: str, device: Device) -> Any:
    """The kernel module called ``name`` that runs on ``device``."""
    return _module(name, device.is_gpu)


@functools.cache
def _module(name: str, is_gpu: bool) -> Any:
    return importlib.import_module(f"{__name__}.{'cuda' if is_gpu else 'cpu'}.{name}")
