"""Machine code on disk, in place of numba's own cache.

numba looks for changes only in a function's own file, so it keeps running an old copy of a helper
or constant from another. It also fails on a damaged file or a full disk.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import pickle
import re
import sys
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, NoneType
from typing import Any

import numba
import numpy as np
from numba.core.caching import CompileResultCacheImpl, NullCache
from numba.core.cpu import CPUContext
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

_CHECKSUM_LENGTH = 32


class CodeCache(NullCache):
    """One file for each signature of a function, so processes share no index to race over.

    A file starts with a checksum of its content and of everything that the code was compiled
    from. A stale or damaged file fails that one check, and is compiled and written again.
    """

    def __init__(self, function: Callable[..., Any], options: Mapping[str, Any]) -> None:
        self._function, self._options = function, options
        self._source = Path(function.__code__.co_filename)
        self._package = function.__module__.partition(".")[0]

    @functools.cached_property
    def _format(self) -> Any:
        """numba's serialiser and its choice of folder. Raises if no folder is writable."""
        return CompileResultCacheImpl(self._function)

    def load_overload(self, signature: Any, context: Any) -> Any:
        with contextlib.suppress(Exception):  # whatever is wrong, compiling mends it
            stored = self._path(signature, context.codegen()).read_bytes()
            checksum, content = stored[:_CHECKSUM_LENGTH], stored[_CHECKSUM_LENGTH:]
            if checksum == self._checksum(signature, content):
                compiled_for, code = pickle.loads(content)
                if compiled_for == signature:
                    _prepare_to_load(context, content)
                    return self._format.rebuild(context, code)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(Exception):  # the next process will compile again
            if not self._format.check_cachable(compiled):
                return
            path = self._path(signature, compiled.codegen)
            content = dumps((signature, self._format.reduce(compiled)))
            self._format.locator.ensure_cache_path()
            self._remove_outdated(path.parent)
            unfinished = path.with_suffix(f".{uuid.uuid4().hex[:8]}.nbc")
            try:
                unfinished.write_bytes(self._checksum(signature, content) + content)
                os.replace(unfinished, path)
            finally:
                unfinished.unlink(missing_ok=True)

    def has_code(self) -> bool:
        """Whether some signature has a file, which is likely but not sure to load."""
        with contextlib.suppress(Exception):
            return any(Path(self._format.locator.get_cache_path()).glob(f"{self._stem}-*.nbc"))
        return False

    @property
    def _stem(self) -> str:
        name = re.sub(r"[<>]", "", self._function.__qualname__)
        return f"{_prefix(self._source)}{name}-{self._function.__code__.co_firstlineno}"

    def _path(self, signature: Any, codegen: Any) -> Path:
        """The name tells apart the versions of a function that may be in use at once."""
        variant = (signature, codegen.magic_tuple(), self._options, _closure(self._function))
        name = f"{self._stem}-{self._digest(variant)[:16]}.{sys.implementation.cache_tag}.nbc"
        return Path(self._format.locator.get_cache_path(), name)

    def _checksum(self, signature: Any, content: bytes) -> bytes:
        origin = (numba.__version__, np.__version__, signature, self._function)
        return hashlib.sha256(self._digest(origin).encode() + content).digest()

    def _digest(self, value: Any) -> str:
        parts = "\0".join(_describe(value, self._package, {}))
        return hashlib.sha256(parts.encode(errors="replace")).hexdigest()

    def _remove_outdated(self, folder: Path) -> None:
        """Delete the code of modules that have since changed or gone."""
        for path in folder.glob("*.nb[ci]"):
            source = self._source.with_name(f"{path.name.partition('.')[0]}.py")
            is_own = source == self._source
            if not (path.name.startswith(_prefix(source)) if is_own else source.exists()):
                with contextlib.suppress(OSError):
                    path.unlink()


def _prepare_to_load(context: Any, code: bytes) -> None:
    """Give LLVM the symbols that the code needs. numba itself would import all that it can
    compile, which takes longer than loading every kernel. Only hashing needs more than this."""
    if not isinstance(context, CPUContext):  # a CUDA kernel brings all that it needs
        return
    rtsys.initialize(context)
    if b"_numba_hashsecret" in code:
        context.refresh()


def _prefix(source: Path) -> str:
    return f"{source.stem}.{_file_digest(str(source))}."


@functools.cache
def _file_digest(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()[:16]


def _closure(function: Any) -> list[Any]:
    return [cell.cell_contents for cell in function.__closure__ or ()]


def _describe(value: Any, package: str, seen: dict[int, Any]) -> Iterator[str]:
    """Text that changes whenever ``value`` would compile differently.

    A constant counts by its value. A function or class of ``package`` counts by its whole file,
    which may register types and operators, and a function also by all that it names.
    """
    parts: Any = ()
    if isinstance(value, (int, float, str, bytes, NoneType)):
        yield repr(value)
    elif isinstance(value, numba.types.Type):
        # A named tuple's type does not spell out the order of its fields.
        yield _without_addresses(f"{value}{getattr(value, 'fields', '')}")
        parts = value.types if isinstance(value, numba.types.BaseTuple) else ()
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype}{value.shape}{value.tobytes().hex()}"
    elif isinstance(value, (tuple, list, dict)):
        yield f"{len(value)}{getattr(value, '_fields', '')}"
        parts = value.items() if isinstance(value, dict) else value
    elif isinstance(value, (set, frozenset)):
        parts = sorted(map(repr, value))
    elif isinstance(value, CodeType):  # the file may have been replaced since it was imported
        yield f"{value.co_code.hex()}{value.co_names}"
        parts = value.co_consts
    elif isinstance(value, ModuleType):
        yield value.__name__
    elif hasattr(value, "__wrapped__"):  # a compiled function or an intrinsic
        parts = value.__wrapped__, getattr(value, "targetoptions", None)
    elif isinstance(value, (FunctionType, type)):
        yield f"{value.__module__}.{value.__qualname__}"
        if _is_in(package, value.__module__) and id(value) not in seen:
            seen[id(value)] = value
            parts = _reached_from(value, package)
    else:
        yield _without_addresses(repr(value))
    for part in parts:
        yield from _describe(part, package, seen)


def _reached_from(definition: Any, package: str) -> Iterator[Any]:
    module = vars(sys.modules[definition.__module__])
    yield _file_digest(module["__file__"])
    # An operator or overload that the file registers may use constants that no kernel names.
    yield str([v for name, v in module.items() if name.isupper() and isinstance(v, (int, float))])
    if isinstance(definition, FunctionType):
        yield definition.__code__, definition.__defaults__, _closure(definition)
        names = sorted(_names(definition.__code__))
        scopes = [definition.__globals__]
        for scope in scopes:
            for value in (scope[name] for name in names if name in scope):
                yield value
                is_ours = isinstance(value, ModuleType) and _is_in(package, value.__name__)
                if is_ours and not any(vars(value) is known for known in scopes):
                    scopes.append(vars(value))


def _names(code: CodeType) -> set[str]:
    inner = (_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)


def _is_in(package: str, module: str | None) -> bool:
    return (module or "").partition(".")[0] == package


def _without_addresses(text: str) -> str:
    return re.sub(r" at 0x[0-9a-fA-F]+", "", text)
