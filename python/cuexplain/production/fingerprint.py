"""A digest of everything that an object computes with, the same in every process.

Pickle will not do. It names a function without its code or captured state, and its bytes vary with
string hashing, with which equal objects happen to be shared, and with the padding of records.
"""

from __future__ import annotations

import contextlib
import copyreg
import functools
import hashlib
import io
import sys
import threading
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from cuexplain.core.device import to_host

_LITERALS = (type(None), bool, int, float, complex, str, type(...))
# These order or report a model's work, and hold nothing that it computes with.
_INERT = (type(threading.Lock()), type(threading.RLock()), threading.Condition, io.TextIOWrapper)
_CLASS_MACHINERY = ("__dict__", "__weakref__", "__slotnames__", "__firstlineno__", "_abc_impl")
_IMMUTABLE_TYPE = 1 << 8  # the flag of a class that is written in C
_LIBRARIES = sys.stdlib_module_names | {
    *("_catboost", "catboost", "cudf", "cuexplain", "cuml", "cupy", "imblearn", "joblib"),
    *("lightgbm", "narwhals", "numba", "numpy", "pandas", "polars", "pyarrow", "scipy"),
    *("_loss", "sklearn", "statsmodels", "torch", "treelite", "xgboost"),
}


def fingerprint(value: Any) -> bytes | None:
    """32 bytes, or None if some of the state cannot be read, as a native handle's cannot."""
    try:
        return _Walk().digest(value)
    except Exception:  # an object's own pickling code may raise anything
        return None


class _Walk:
    def __init__(self) -> None:
        # Holding each object keeps its id from passing to another.
        self._seen: dict[int, tuple[Any, bytes]] = {}
        self._depth = 0

    def digest(self, value: Any) -> bytes:
        if type(value) in _LITERALS:
            return hashlib.sha256(ascii(value).encode()).digest()
        if id(value) in self._seen:
            return self._seen[id(value)][1]
        self._depth += 1
        self._seen[id(value)] = value, self.digest(f"cycle to depth {self._depth}")
        total = hashlib.sha256(b"\0" + type(value).__name__.encode() + b"\0")
        if type(value) in (bytes, bytearray, memoryview):
            total.update(value)
        elif isinstance(value, (set, frozenset)):
            total.update(b"".join(sorted(_Walk().digest(item) for item in value)))
        else:
            for part in _parts(value):
                total.update(self.digest(part))
        self._depth -= 1
        self._seen[id(value)] = value, total.digest()
        return total.digest()


def _parts(value: Any) -> Any:
    kind = type(value)
    if kind in (list, tuple):
        return list(value)
    if kind in (dict, types.MappingProxyType):
        return [part for pair in value.items() for part in pair]
    if kind in (np.ndarray, np.memmap) or isinstance(value, np.generic):
        return _array_parts(np.asarray(value))
    if isinstance(value, _INERT):
        return ()
    if isinstance(value, type):
        return _class_parts(value)
    if isinstance(value, types.ModuleType):
        return _origin(value.__name__)
    if kind is types.FunctionType:
        return _function_parts(value)
    if kind is types.CodeType:
        names = (value.co_names, value.co_varnames, value.co_freevars)
        return value.co_code, value.co_consts, value.co_exceptiontable, names
    if kind is types.MethodType:
        return value.__func__, value.__self__
    if kind in (staticmethod, classmethod):
        return (value.__func__,)
    if kind in (property, functools.cached_property):
        return (value.fget if kind is property else value.func,)
    if kind.__module__.startswith("numba.") and hasattr(value, "py_func"):
        return (value.py_func,)
    if kind.__module__.startswith("torch") and hasattr(kind, "detach"):
        tensor = value.detach().cpu()
        return str(tensor.dtype), (
            tensor.double() if tensor.is_floating_point() else tensor
        ).numpy()
    if kind.__module__ == "cupy" and kind.__name__ == "ndarray":
        return (to_host(value),)
    return _pickled_parts(value)


def _array_parts(array: np.ndarray) -> tuple[Any, ...]:
    if array.dtype.names:
        return array.dtype.names, *(array[name] for name in array.dtype.names)
    if array.dtype.kind in "OT":
        return array.shape, array.ravel().tolist()
    return array.shape, array.dtype.str, hashlib.sha256(array.tobytes()).digest()


def _pickled_parts(value: Any) -> tuple[Any, ...]:
    reducer: Any = copyreg.dispatch_table.get(type(value))  # type: ignore[attr-defined]
    reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(reduced, str):  # a global, which may be a decorator's wrapper
        module = getattr(value, "__module__", None) or ""
        return reduced, _origin(module), getattr(value, "__wrapped__", None)
    return *reduced[:3], *(items and list(items) for items in reduced[3:5])


def _class_parts(cls: type) -> tuple[Any, ...]:
    if _is_library(cls.__module__) or cls.__flags__ & _IMMUTABLE_TYPE:
        return cls.__qualname__, _origin(cls.__module__)
    skipped = (*_CLASS_MACHINERY, "__module__", "__annotations__", "__dataclass_fields__")
    members = {
        name: member
        for name, member in vars(cls).items()
        if name not in skipped and not isinstance(member, types.MemberDescriptorType)
    }
    return cls.__qualname__, cls.__bases__, members


def _function_parts(function: types.FunctionType) -> list[Any]:
    captured: list[Any] = [function.__defaults__, function.__kwdefaults__]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # not assigned yet
            captured.append(cell.cell_contents)
    module = function.__globals__.get("__name__", "")
    if _is_library(module):
        return [function.__qualname__, function.__code__.co_code, _origin(module), *captured]
    names = sorted(set(_names(function.__code__)))
    captured += [function.__globals__[name] for name in names if name in function.__globals__]
    captured += [sys.modules[name] for name in names if _is_users_module(sys.modules.get(name))]
    # A module of the user's own counts for the attributes that the code can name.
    modules = list(filter(_is_users_module, captured))
    for module in modules:
        used = [vars(module)[name] for name in names if name in vars(module)]
        modules += [part for part in used if _is_users_module(part) and part not in modules]
        captured += used
    return [function.__code__, vars(function), *captured]


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


def _is_users_module(value: Any) -> bool:
    return isinstance(value, types.ModuleType) and not _is_library(value.__name__)


def _is_library(module: str) -> bool:
    """Whether a version stands for the code. A user's own package may be installed too."""
    return module.partition(".")[0] in _LIBRARIES


def _origin(module: str) -> tuple[str, str]:
    root = sys.modules.get(module.partition(".")[0])
    return module, str(vars(root).get("__version__", "")) if root else ""
