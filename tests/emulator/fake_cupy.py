"""CuPy's interface over NumPy arrays, as strict as CuPy about mixing host and device data."""

import contextlib
import functools
import types

import numpy as np

from tests.emulator.host_kernels import RawModule  # noqa: F401

__version__ = "emulated"
memory_bytes = 2**30
downloaded = []  # the size in bytes of every copy to the host, for tests that forbid them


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


def _on_device(function):
    @functools.wraps(function)
    def call(*arguments, **options):
        options = {name: _unwrap(value) for name, value in options.items()}
        with np.errstate(all="ignore"):
            return _wrap(function(*_unwrap(arguments), **options))

    return call


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    device = types.SimpleNamespace(id=0)
    __hash__ = None

    def __init__(self, host):
        if host.dtype.kind not in "fiubc":
            raise ValueError(f"Unsupported dtype {host.dtype}")
        self.host = host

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
        if name.startswith("__") or name in ("host", "ctypes", "flat"):
            raise AttributeError(name)
        found = getattr(self.host, name)
        if name in ("T", "real"):
            return ndarray(found)
        return _on_device(found) if callable(found) and name not in ("item", "tolist") else found

    def __getitem__(self, key):
        return _wrap(self.host[_unwrap(key, allow_host=True)])

    def __setitem__(self, key, value):
        self.host[_unwrap(key, allow_host=True)] = _unwrap(value)

    def get(self, stream=None, order="C", out=None, blocking=True):
        downloaded.append(self.host.nbytes)
        if out is None:
            return np.array(self.host, order=order)
        assert (out.shape, out.dtype, out.flags.forc) == (self.shape, self.dtype, True)
        out[...] = self.host
        return out

    def set(self, array, stream=None):
        assert (array.shape, array.dtype, self.flags.forc) == (self.shape, self.dtype, True)
        self.host[...] = array

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __len__(self):
        return len(self.host)

    def __bool__(self):
        return bool(self.host)

    def __int__(self):
        return int(self.host)

    def __float__(self):
        return float(self.host)

    def __repr__(self):
        return f"emulated {self.host!r}"


def asarray(source, dtype=None, order=None):
    if isinstance(source, ndarray):
        host = np.asarray(source.host, dtype, order)
        return source if host is source.host else ndarray(host)
    return array(source, dtype, order=order or "K")


def array(source, dtype=None, copy=True, order="K"):
    return ndarray(np.array(_unwrap(source, allow_host=True), dtype, order=order))


def asnumpy(source):
    return source.get() if isinstance(source, ndarray) else np.asarray(source)


def empty(shape, dtype=float, order="C"):
    host = np.empty(shape, dtype, order)
    host.reshape(-1, order="A").view(np.uint8)[:] = 0xFF  # so that reading before writing shows
    return ndarray(host)


def get_default_memory_pool():
    return types.SimpleNamespace(free_bytes=lambda: 0)


class _Stream(contextlib.nullcontext):
    """Work here is never pending, so streams and events have nothing to wait for."""

    ptr = 0

    def __init__(self, *arguments, **options):
        super().__init__(self)

    def synchronize(self):
        pass

    def record(self, stream=None):
        return self

    def wait_event(self, event):
        pass


cuda = types.SimpleNamespace(
    Device=_Stream,
    Stream=_Stream,
    Event=_Stream,
    get_current_stream=_Stream,
    alloc_pinned_memory=bytearray,
    runtime=types.SimpleNamespace(
        getDeviceCount=lambda: 1,
        getDevice=lambda: 0,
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
    return _on_device(found) if callable(found) and not isinstance(found, type) else found
