"""``cupy.RawModule`` on the host: builds CUDA source with a C++ compiler, checks each launch."""

import ctypes
import hashlib
import os
import re
import subprocess
import threading
from pathlib import Path

import numpy as np

HEADER = Path(__file__).with_name("cuda_on_host.h")
BUILDS = Path(__file__).parents[2] / "build" / "emulator"
SANITIZE = "libasan" in os.environ.get("LD_PRELOAD", "")
_ONE_LAUNCH_AT_A_TIME = threading.Lock()  # threadIdx and its like are globals

_EXPORTS = """
extern "C" const char* signature_{0}() {{ return host::signature({0}); }}
extern "C" int launch_{0}(const long long* shape, void** arguments) {{
  return host::launch({0}, shape, arguments);
}}
"""


def _compiler(*arguments, text):
    command = [os.environ.get("CXX", "c++"), "-std=c++17", "-x", "c++", *arguments, "-"]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def _build(code):
    header = HEADER.read_text()
    flags = ["-O1", "-g", "-fsanitize=address"] if SANITIZE else ["-O1"]
    library = BUILDS / f"{hashlib.sha256(repr((header, code, flags)).encode()).hexdigest()[:20]}.so"
    if not library.exists():
        expanded = _compiler("-E", "-D__launch_bounds__(...)=", text=code)
        kernels = re.findall(r"__global__\s+void\s+(\w+)", expanded)
        BUILDS.mkdir(parents=True, exist_ok=True)
        partial = library.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
        text = header + code + "".join(map(_EXPORTS.format, kernels))
        _compiler(*flags, "-shared", "-fPIC", "-fno-gnu-unique", "-o", str(partial), text=text)
        partial.replace(library)
    return ctypes.CDLL(str(library))


class RawModule:
    def __init__(self, code, options=()):
        self.library = _build(code)
        self.needs_fibers = bool(re.search(r"__syncthreads|__syncwarp|__shfl", code))

    def get_function(self, name):
        signature = getattr(self.library, f"signature_{name}")
        signature.restype = ctypes.c_char_p
        parameters = signature().decode().split()

        def launch(grid, block, arguments, shared_mem=0):
            grid = (*grid, 1, 1)[:3]
            assert len(block) == 1 and 0 < block[0] <= 1024, f"{name}: block {block}"
            assert min(grid) > 0 and grid[0] < 2**31 and max(grid[1:]) < 2**16, f"{name}: {grid}"
            assert shared_mem <= 48 * 1024, f"{name}: {shared_mem} bytes of shared memory"
            assert len(arguments) == len(parameters), f"{name} takes {parameters}"
            cells = [
                _cell(argument, parameter, f"argument {position} of {name}")
                for position, (argument, parameter) in enumerate(
                    zip(arguments, parameters, strict=True)
                )
            ]
            pointers = (ctypes.c_void_p * len(cells))(*(cell.ctypes.data for cell in cells))
            shape = (ctypes.c_longlong * 6)(*grid, block[0], shared_mem, self.needs_fibers)
            with _ONE_LAUNCH_AT_A_TIME:
                failed = getattr(self.library, f"launch_{name}")(shape, pointers)
            assert not failed, f"{name}: threads wait at different barriers"

        return launch


def _cell(argument, parameter, where):
    """The bytes of one argument, if it has the parameter's type."""
    if not parameter.startswith("*"):
        assert isinstance(argument, np.generic), f"{where} must be a NumPy scalar"
        assert argument.dtype.str[1:] == parameter, f"{where} is {argument.dtype}, not {parameter}"
        return np.array(argument)
    assert hasattr(argument, "__cuda_array_interface__"), f"{where} must be a device array"
    array = argument.host
    assert array.flags.c_contiguous, f"{where} must be C-contiguous"
    if parameter.startswith("*V"):  # CuPy has no record arrays, so structs travel as rows of bytes
        assert array.shape[-1] * array.itemsize == int(parameter[2:]), f"{where} is not {parameter}"
    else:
        assert array.dtype.str[1:] == parameter[1:], f"{where} is {array.dtype}, not {parameter}"
    return np.array(array.ctypes.data, np.uint64)
