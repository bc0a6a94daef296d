"""Where arrays live and where work runs."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import re
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from cuexplain.core.errors import DeviceError

Array: TypeAlias = Any  # a NumPy or a CuPy array

_PROBE = 'extern "C" __global__ void probe(int* flag) { *flag = 1; }'


def cupy() -> Any:
    return importlib.import_module("cupy")


def is_device_array(array: Any) -> bool:
    return not isinstance(array, np.ndarray) and hasattr(array, "__cuda_array_interface__")


def array_module(array: Any) -> Any:
    """``cupy`` for a device array, else ``numpy``."""
    return cupy() if is_device_array(array) else np


def to_host(array: Any) -> np.ndarray:
    return cupy().asnumpy(array) if is_device_array(array) else np.asarray(array)


@dataclass(frozen=True)
class Device:
    """The CPU, or one GPU by its number."""

    gpu: int | None = None

    @staticmethod
    def of(array: Any) -> Device:
        return Device(cupy().asarray(array).device.id) if is_device_array(array) else CPU

    @property
    def is_gpu(self) -> bool:
        return self.gpu is not None

    @property
    def xp(self) -> Any:
        return cupy() if self.is_gpu else np

    def active(self) -> contextlib.AbstractContextManager[Any]:
        """A context in which new arrays and launches go to this device."""
        return cupy().cuda.Device(self.gpu) if self.is_gpu else contextlib.nullcontext()

    def put(self, array: Any, dtype: Any = None) -> Array:
        """``array`` on this device and C-contiguous, copied only if it is not both already."""
        if not self.is_gpu:
            return np.asarray(to_host(array), dtype=dtype, order="C")
        with self.active():
            return cupy().asarray(array, dtype=dtype, order="C")

    def free_bytes(self) -> int:
        """Memory that a new array could take: on the host, all that the process may use."""
        if not self.is_gpu:
            return _host_bytes()
        with self.active():
            pooled = cupy().get_default_memory_pool().free_bytes()
            return int(cupy().cuda.runtime.memGetInfo()[0] + pooled)

    def total_bytes(self) -> int:
        """The most that one array could take. An RMM pool's free room counts as used to CUDA."""
        if not self.is_gpu:
            return _host_bytes()
        with self.active():
            return int(cupy().cuda.runtime.memGetInfo()[1])

    def __str__(self) -> str:
        return f"cuda:{self.gpu}" if self.is_gpu else "cpu"


CPU = Device()


def _host_bytes() -> int:
    limits = [2**62]
    with contextlib.suppress(AttributeError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with contextlib.suppress(OSError, ValueError), open("/sys/fs/cgroup/memory.max") as file:
        limits.append(int(file.read()))
    return min(limits)


def gpu_problem(gpu: int | None = None) -> str | None:
    """Why a GPU (by default the current one) cannot be used, or None if it can."""
    return _probe(gpu, os.getpid())  # CUDA does not survive a fork, so a child asks again


@functools.cache
def _probe(gpu: int | None, process: int) -> str | None:
    try:
        library = cupy()
    except ImportError as error:
        return f"CuPy cannot be imported ({error}). Install cuexplain's [cuda12] or [cuda13] extra."
    try:
        count = library.cuda.runtime.getDeviceCount()
    except Exception as error:
        return f"CUDA finds no GPU ({error}). Check the NVIDIA driver with nvidia-smi."
    if (gpu or 0) >= count:
        return f"There is no GPU {gpu or 0}: CUDA sees {count}. Check CUDA_VISIBLE_DEVICES."
    # Importing CuPy and making a module both succeed without NVRTC; only a launch tells.
    try:
        with library.cuda.Device(gpu):
            flag = library.zeros(1, np.int32)
            library.RawModule(code=_PROBE).get_function("probe")((1,), (1,), (flag,))
            flag.get()
    except Exception as error:
        return f"A test kernel failed ({error}). Check that NVRTC is installed and fits the driver."
    return None


def choose_device(request: str, data: Device = CPU, *, repays_transfer: bool = False) -> Device:
    """Resolve a ``device=`` argument for a job whose input is on ``data``.

    ``"auto"`` follows device data, and moves host data to a working GPU if ``repays_transfer``.
    Constructors call this with the request alone, so that a bad one raises at once.
    """
    if request == "cpu":
        return CPU
    if request == "auto":
        if data.is_gpu or not repays_transfer or gpu_problem():
            return data
        request = "cuda"
    match = re.fullmatch(r"cuda(?::(\d+))?", str(request))
    if match is None:
        raise DeviceError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {request!r}.")
    gpu = int(match[1]) if match[1] else data.gpu
    if problem := gpu_problem(gpu):
        raise DeviceError(f"device={request!r} cannot be used. {problem} Or pass device='cpu'.")
    return Device(cupy().cuda.runtime.getDevice() if gpu is None else gpu)
