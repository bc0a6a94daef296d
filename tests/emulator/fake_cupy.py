"""CuPy's interface over NumPy arrays, as strict as CuPy about hosts, devices and streams."""

import functools
import math
import types
import zlib

import numpy as np

from tests.emulator import host_kernels, streams
from tests.emulator.streams import Memory, faults  # noqa: F401

__version__ = "emulated"
memory_bytes = 2**30
largest_allocation = math.inf  # in bytes; tests lower it to run out of memory
downloaded = []  # the size in bytes of every copy to the host, for tests that forbid them
_WRITE_IN_PLACE = ("at", "copyto", "fill", "fill_diagonal", "put", "putmask")


class OutOfMemoryError(MemoryError):
    pass


def _wrap(result):
    if isinstance(result, (np.ndarray, np.generic)):
        return ndarray(np.asarray(result))
    if isinstance(result, (tuple, list)):
        return tuple(map(_wrap, result))
    return result


def _unwrap(value, allow_host=False):
    if isinstance(value, ndarray):
        return value.host
    if isinstance(value, np.ndarray) and value.ndim and not allow_host:
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, (tuple, list)):
        return type(value)(_unwrap(item, allow_host) for item in value)
    return value


def _use(value, **how):
    if isinstance(value, ndarray):
        value.memory.use(**how)
    elif isinstance(value, (tuple, list)):
        for item in value:
            _use(item, **how)


def _is_view(result, source):
    return getattr(result, "memory", None) is getattr(source, "memory", False)


def _on_device(function):
    @functools.wraps(function)
    def call(*arguments, **options):
        host_options = {name: _unwrap(value) for name, value in options.items()}
        with np.errstate(all="ignore"):
            result = _wrap(function(*_unwrap(arguments), **host_options))
        target = arguments[0] if function.__name__ in _WRITE_IN_PLACE else options.get("out")
        is_query = function.__name__ in ("ndim", "result_type", "shape", "size")
        if target is not None or not (is_query or (arguments and _is_view(result, arguments[0]))):
            _use((*arguments, *options.values()))
            _use(target, writes=True)
        return result

    return call


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    __hash__ = None

    def __init__(self, host):
        if host.dtype.kind not in "fiubc":
            raise ValueError(f"Unsupported dtype {host.dtype}")
        owner = host
        while getattr(owner, "base", None) is not None:
            owner = owner.base
        self.host, self.memory = host, streams.memory_of.get(id(owner))
        if self.memory is None:
            if host.nbytes > largest_allocation:
                raise OutOfMemoryError(f"Out of memory allocating {host.nbytes:,} bytes")
            self.memory = Memory(owner)
            self.memory.use(writes=True)

    def __reduce__(self):
        return array, (self.get(),)

    @property
    def device(self):
        return streams.Device(self.memory.device_id)

    @property
    def __cuda_array_interface__(self):
        return self.host.__array_interface__

    def __array__(self, *arguments, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use `.get()`.")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return _on_device(getattr(ufunc, method))(*inputs, **options)

    def __array_function__(self, function, kinds, arguments, options):
        return _on_device(function)(*arguments, **options)

    def __getattr__(self, name):
        if name.startswith("__") or name in ("host", "memory", "ctypes", "flat"):
            raise AttributeError(name)
        found = getattr(self.host, name)
        if name in ("T", "real"):
            return ndarray(found)
        if name in ("item", "tolist"):
            return getattr(self._awaited(), name)
        if callable(found):
            return functools.partial(_on_device(getattr(np.ndarray, name)), self)
        return found

    def __getitem__(self, key):
        parts = _unwrap(key if isinstance(key, tuple) else (key,), allow_host=True)
        is_basic = not any(isinstance(part, (np.ndarray, list)) for part in parts)
        if is_basic:  # with an ellipsis, even a single cell is a view
            return ndarray(self.host[parts if Ellipsis in parts else (*parts, ...)])
        _use((self, key))
        try:
            return _wrap(self.host[parts])
        except IndexError as error:
            if "out of bounds" in str(error):
                streams.fail(f"CuPy would wrap this position without a word: {error}")
            raise

    def __setitem__(self, key, value):
        _use((key, value))
        self.memory.use(writes=True)
        self.host[_unwrap(key, allow_host=True)] = _unwrap(value)

    def _awaited(self):
        with self.device:
            self.memory.use()
            streams.current_stream().synchronize()
        return self.host

    def get(self, stream=None, order="C", out=None, blocking=True):
        downloaded.append(self.host.nbytes)
        out = np.empty_like(self.host, order=order) if out is None else out
        assert (out.shape, out.dtype, out.flags.forc) == (self.shape, self.dtype, True)
        with self.device, stream or streams.current_stream() as queue:
            if blocking:
                out[...] = self._awaited()
            else:  # the values arrive only once the host has waited for them
                self.memory.use()
                queue.downloads.append((_poisoned(out), self.host.copy()))
        return out

    def set(self, array, stream=None):
        assert (array.shape, array.dtype, self.flags.forc) == (self.shape, self.dtype, True)
        with self.device, stream or streams.current_stream():
            self.memory.use(writes=True)
        self.host[...] = array

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __len__(self):
        return len(self.host)

    def __bool__(self):
        return bool(self._awaited())

    def __int__(self):
        return int(self._awaited())

    def __float__(self):
        return float(self._awaited())

    def __repr__(self):
        return f"emulated {self.host!r}"


class Tensor:
    """Stands in for a torch tensor, which a stream of its own is still filling."""

    is_cuda = True

    def __init__(self, values):
        with streams.Stream(non_blocking=True) as self.stream:
            self.array = array(values)
        self.__cuda_array_interface__ = self.array.__cuda_array_interface__

    def detach(self):
        return self

    def double(self):
        return self

    def __dlpack_device__(self):
        return 2, self.array.device.id

    def __dlpack__(self, stream):
        stream.wait_event(self.stream.record())
        self.array.memory.pool = stream  # CuPy's view keeps it until its own work is queued
        return self.array


def from_dlpack(source):
    return source.__dlpack__(stream=streams.current_stream())


def asarray(source, dtype=None, order=None):
    source = source.array if isinstance(source, Tensor) else source  # with no wait, as in CuPy
    is_here = isinstance(source, ndarray) and source.device.id == streams.current_device()
    if is_here and np.asarray(source.host, dtype, order) is source.host:
        return source
    return array(source, dtype, order=order or "K")


def array(source, dtype=None, copy=True, order="K"):
    _use(source, from_any_device=True)
    return ndarray(np.array(_unwrap(source, allow_host=True), dtype, order=order))


def asnumpy(source):
    return source.get() if isinstance(source, ndarray) else np.asarray(source)


def _poisoned(host):
    host.reshape(-1, order="A").view(np.uint8)[:] = 0xFF  # so that reading before writing shows
    return host


def empty(shape, dtype=float, order="C"):
    return ndarray(_poisoned(np.empty(shape, dtype, order)))


def get_default_memory_pool():
    return types.SimpleNamespace(free_bytes=lambda: 0)


class _Kernel:
    """Counts a launch as pending work on its arrays. Attributes are the host kernel's."""

    def __init__(self, kernel):
        vars(self)["kernel"] = kernel

    def __getattr__(self, name):
        return getattr(self.kernel, name)

    def __setattr__(self, name, value):
        setattr(self.kernel, name, value)

    def __call__(self, grid, block, arguments, **options):
        def checksum(array):
            return array.memory.is_being_written() or zlib.crc32(np.ascontiguousarray(array.host))

        arrays = [argument for argument in arguments if isinstance(argument, ndarray)]
        _use(arrays)
        before = list(map(checksum, arrays))
        self.kernel(grid, block, arguments, **options)
        for array, earlier in zip(arrays, before, strict=True):
            array.memory.use(writes=earlier is True or earlier != checksum(array))


class RawModule(host_kernels.RawModule):
    def get_function(self, name):
        return _Kernel(super().get_function(name))


def _pointer_attributes(pointer):
    for memory in list(streams.memory_of.values()):
        low, high = np.lib.array_utils.byte_bounds(memory.owner)
        if low <= pointer < high:
            return types.SimpleNamespace(device=memory.device_id)
    raise RuntimeError("cudaErrorInvalidValue: not a device pointer")


cuda = types.SimpleNamespace(
    Device=streams.Device,
    Stream=streams.Stream,
    get_current_stream=streams.current_stream,
    alloc_pinned_memory=lambda size: np.empty(size, np.uint8),
    set_allocator=lambda allocator: None,
    set_pinned_memory_allocator=lambda allocator: None,
    memory=types.SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
    driver=types.SimpleNamespace(ctxGetCurrent=lambda: 0),
    runtime=types.SimpleNamespace(
        getDeviceCount=lambda: streams.N_DEVICES,
        getDevice=streams.current_device,
        pointerGetAttributes=_pointer_attributes,
        memGetInfo=lambda: (memory_bytes, memory_bytes),
        getDeviceProperties=lambda gpu: {
            "name": b"Emulated GPU",
            "multiProcessorCount": 2,
            "totalGlobalMem": memory_bytes,
            "major": 9,
            "minor": 0,
        },
    ),
)
linalg = types.SimpleNamespace(
    **{
        name: _on_device(getattr(np.linalg, name))
        for name in ("cholesky", "eigh", "inv", "lstsq", "norm", "pinv", "qr", "solve", "svd")
    }
)


def __getattr__(name):
    if name.startswith("__") or name in ("errstate", "random"):
        raise AttributeError(name)
    found = getattr(np, name)
    if isinstance(found, np.ufunc):
        function = _on_device(found)
        function.at = _on_device(found.at)
        return function
    return _on_device(found) if callable(found) and not isinstance(found, type) else found
