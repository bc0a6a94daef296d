"""Whether a job on host data would end sooner on a GPU.

The constants are estimates from published specifications and simulated cycles, not GPU timings.
"""

from __future__ import annotations

from dataclasses import dataclass

from cuexplain.core.device import cuda_is_started, cupy, has_working_gpu

_START_SECONDS = 1.0  # importing CuPy, making a context and loading cached kernels
_CALL_SECONDS = 0.01  # allocations, launches and waits
_BYTES_PER_SECOND = 5e9  # PCIe 3.0, with the host's share of each copy
_USUAL_KILOHERTZ = 1.5e6  # CUDA 13 leaves the clock out of a device's properties
_FAST_FLOAT64 = {(7, 0), (8, 0), (9, 0), (10, 0)}  # V100, A100, H100 and B200
_FLOAT64_SLOWDOWN = {True: 2, False: 32}


@dataclass(frozen=True)
class Cost:
    """What a job takes on each side.

    ``gpu_cycles`` are those of one multiprocessor doing it all in float32, and ``moved_bytes``
    count both directions.
    """

    cpu_seconds: float
    gpu_cycles: float
    moved_bytes: float
    is_float64: bool = False

    def repays_transfer(self) -> bool:
        """Whether the current GPU would finish first. A small job never starts CUDA to ask."""
        overhead = _CALL_SECONDS + self.moved_bytes / _BYTES_PER_SECOND
        if self.cpu_seconds <= overhead:
            return False
        if not cuda_is_started() and self.cpu_seconds <= overhead + _START_SECONDS:
            return False
        if not has_working_gpu():
            return False
        return overhead + self.gpu_cycles / _cycles_per_second(self.is_float64) < self.cpu_seconds


def _cycles_per_second(is_float64: bool) -> float:
    runtime = cupy().cuda.runtime
    properties = runtime.getDeviceProperties(runtime.getDevice())
    hertz = 1e3 * (properties.get("clockRate") or _USUAL_KILOHERTZ)
    is_fast = (properties["major"], properties["minor"]) in _FAST_FLOAT64
    slowdown = _FLOAT64_SLOWDOWN[is_fast] if is_float64 else 1
    return float(properties["multiProcessorCount"] * hertz / slowdown)
