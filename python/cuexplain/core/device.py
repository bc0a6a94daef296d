"""Where arrays live and where work runs."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import importlib
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeAlias, TypeVar

import numpy as np

from cuexplain.core.errors import (
    AdditivityError,
    CuexplainError,
    DeviceError,
    DeviceWarning,
    TooLargeError,
)

Array: TypeAlias = Any  # a NumPy or a CuPy array
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_NO_CONTEXT = contextlib.nullcontext()
_PROBE_FAILED = "A test kernel failed"
_PROBE = 'extern "C" __global__ void probe(int* flag) { *flag = 1; }'


def cupy() -> Any:
    return importlib.import_module("cupy")


def is_device_array(array: Any) -> bool:
    return not isinstance(array, np.ndarray) and hasattr(array, "__cuda_array_interface__")


def array_module(array: Any) -> Any:
    """``cupy`` for a device array, else ``numpy``."""
    return cupy() if is_device_array(array) else np


def as_cupy(array: Any) -> Array:
    """Any library's device array or tensor as a CuPy view, on the GPU that holds it.

    DLPack makes CuPy's current stream wait for the work that fills the array. Torch's CUDA array
    interface names no stream, so reading through it could see unfinished values.
    """
    library = cupy()
    if isinstance(array, library.ndarray):
        return array
    array = array.detach() if hasattr(array, "detach") else array
    with Device.of(array).active():
        return (library.from_dlpack if hasattr(array, "__dlpack__") else library.asarray)(array)


def to_host(array: Any) -> np.ndarray:
    if type(array) is np.ndarray:
        return array
    return as_cupy(array).get() if is_device_array(array) else np.asarray(array)


@dataclass(frozen=True)
class Device:
    """The CPU, or one GPU by its number."""

    gpu: int | None = None

    @staticmethod
    def of(array: Any) -> Device:
        """The device that holds ``array``, whichever GPU is current."""
        if isinstance(array, np.ndarray):
            return CPU
        if getattr(array, "is_cuda", None) is True:  # a torch tensor
            return Device(int(array.__dlpack_device__()[1]))
        if not is_device_array(array):
            return CPU
        if isinstance(array, cupy().ndarray):
            return Device(array.device.id)
        pointer, runtime = array.__cuda_array_interface__["data"][0], cupy().cuda.runtime
        return Device(
            runtime.pointerGetAttributes(pointer).device if pointer else runtime.getDevice()
        )

    @property
    def is_gpu(self) -> bool:
        return self.gpu is not None

    @property
    def xp(self) -> Any:
        return cupy() if self.is_gpu else np

    def active(self) -> contextlib.AbstractContextManager[Any]:
        """A context in which new arrays and launches go to this device."""
        return _NO_CONTEXT if self.gpu is None else cupy().cuda.Device(self.gpu)

    def put(self, array: Any, dtype: Any = None) -> Array:
        """``array`` on this device and C-contiguous, copied only if it is not both already."""
        if not self.is_gpu:
            return np.asarray(to_host(array), dtype=dtype, order="C")
        array = as_cupy(array) if is_device_array(array) else array
        source = Device.of(array)
        is_between_gpus = source.is_gpu and source != self
        if is_between_gpus:  # no stream orders one GPU's work with another's
            source.synchronize()
        with self.active():
            uploaded = cupy().asarray(array, dtype=dtype, order="C")
        if is_between_gpus:
            self.synchronize()
        return uploaded

    def synchronize(self) -> None:
        """Wait for the work that is queued on this device's current stream."""
        if self.is_gpu:
            with self.active():
                cupy().cuda.get_current_stream().synchronize()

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
        return f"{_PROBE_FAILED} ({error}). Check that NVRTC is installed and fits the driver."
    return None


def has_working_gpu() -> bool:
    """For a job that ``"auto"`` would move. Warns if there is a GPU and it does not work."""
    problem = gpu_problem()
    if problem and problem.startswith(_PROBE_FAILED):
        warnings.warn(
            f"This runs on the CPU, as the GPU does not work. {problem}", DeviceWarning, 2
        )
    return problem is None


def cuda_is_started() -> bool:
    """Whether this process has already paid for importing CuPy and making a context."""
    if (library := sys.modules.get("cupy")) is None:
        return False
    if _probe.cache_info().currsize:
        return True
    try:
        return bool(library.cuda.driver.ctxGetCurrent())
    except Exception:  # the driver is missing, or has not been initialised
        return False


def choose_device(request: str, data: Device = CPU, *, repays_transfer: bool = False) -> Device:
    """Resolve a ``device=`` argument for a job whose input is on ``data``.

    ``"auto"`` follows device data, and moves host data to a working GPU if ``repays_transfer``.
    Constructors call this with the request alone, so that a bad one raises at once.
    """
    if request == "cpu":
        return CPU
    if request == "auto":
        if data.is_gpu or not repays_transfer or not has_working_gpu():
            return chosen_automatically(data)
        return chosen_automatically(Device(cupy().cuda.runtime.getDevice()))
    match = re.fullmatch(r"cuda(?::(\d+))?", str(request))
    if match is None:
        raise DeviceError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {request!r}.")
    gpu = int(match[1]) if match[1] else data.gpu
    if problem := gpu_problem(gpu):
        raise DeviceError(f"device={request!r} cannot be used. {problem} Or pass device='cpu'.")
    return Device(cupy().cuda.runtime.getDevice() if gpu is None else gpu)


@dataclass
class _Attempt:
    """One run of a function under :func:`manages_device`."""

    avoids_gpu: bool = False
    moves_data: bool = False  # the GPU cannot even hold the CPU's answer
    has_moved_data: bool = False
    chosen: Device = CPU  # the GPU that "auto" took, if any


_attempt: contextvars.ContextVar[_Attempt | None] = contextvars.ContextVar("attempt", default=None)


def chosen_automatically(device: Device) -> Device:
    """``device``, which ``"auto"`` prefers, or the CPU if a GPU has failed during this call.

    An object that keeps a device which ``"auto"`` chose must read it through this on every use.
    """
    attempt = _attempt.get()
    if attempt is None or not device.is_gpu:
        return device
    if attempt.avoids_gpu:
        return CPU
    attempt.chosen = device
    return device


def rescued(data: Any) -> Any:
    """A caller's array or frame, copied to the host if this call has had to give up its GPU."""
    attempt = _attempt.get()
    if attempt is None or not attempt.moves_data:
        return data
    is_cudf = type(data).__module__.partition(".")[0] == "cudf"
    if not (is_cudf or Device.of(data).is_gpu):
        return data
    attempt.has_moved_data = True
    return data.to_pandas() if is_cudf else as_cupy(data).get()


def manages_device(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorator for every public call that may compute on a GPU.

    The GPU that holds the first device argument is current during the call. If ``"auto"`` chose a
    GPU and the call fails, it runs again on the CPU, and warns if that succeeds. So the function
    must change nothing that outlasts a failure.
    """

    def run(attempt: _Attempt, arguments: Any, options: Any) -> Result:
        token = _attempt.set(attempt)
        try:
            if "cupy" not in sys.modules:  # so there is no device to make current
                return function(*arguments, **options)
            with _home_of((*arguments, *options.values())).active():
                return function(*arguments, **options)
        finally:
            _attempt.reset(token)

    @functools.wraps(function)
    def managed(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        outer = _attempt.get()
        if outer is not None:  # the outermost call starts again, so no result mixes devices
            return run(outer, arguments, options)
        attempt = _Attempt()
        try:
            return run(attempt, arguments, options)
        except Exception as error:
            if not (attempt.chosen.is_gpu and _may_be_the_gpus_fault(error)):
                raise
            failure = f"Device '{attempt.chosen}' failed ({type(error).__name__}: {error})"
            attempt = _Attempt(avoids_gpu=True, moves_data=isinstance(error, TooLargeError))
        while True:  # outside the handler, whose traceback holds on to device memory
            try:
                result = run(attempt, arguments, options)
                break
            except Exception as error:
                is_from_cuda = isinstance(error, (MemoryError, RuntimeError, TooLargeError))
                if attempt.moves_data or not is_from_cuda:
                    error.add_note(f"{failure}, and this came from trying again on the CPU.")
                    raise
                attempt.moves_data = True
        where = " The result is in host memory." * attempt.has_moved_data
        advice = "Pass device='cuda' to get the error, or device='cpu' to skip the GPU."
        warnings.warn(f"{failure}, so this ran on the CPU.{where} {advice}", DeviceWarning, 2)
        return result

    return managed


def _may_be_the_gpus_fault(error: Exception) -> bool:
    """CuPy, RMM, numba and NVRTC share no base class, so only our own refusals are ruled out."""
    is_ours = isinstance(error, CuexplainError)
    return not is_ours or isinstance(error, (AdditivityError, DeviceError, TooLargeError))


def _home_of(arguments: Iterable[Any]) -> Device:
    if (library := sys.modules.get("cupy")) is None:
        return CPU
    for argument in arguments:
        if isinstance(argument, library.ndarray) or getattr(argument, "is_cuda", None) is True:
            return Device.of(argument)
        held = getattr(argument, "device", None)  # of a table or an explanation
        if isinstance(held, Device) and held.is_gpu:
            return held
    return CPU
