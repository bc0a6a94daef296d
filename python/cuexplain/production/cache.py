"""Bounded stores of bytes by key: one in memory, one in an SQLite file."""

from __future__ import annotations

import collections
import contextlib
import errno
import logging
import os
import sqlite3
import threading
import time
import weakref
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from cuexplain.core.errors import InputError

Entries = Sequence[tuple[bytes, bytes]]

_ENTRY_BYTES = 256  # what a key and the bookkeeping take beside each value
_APPLICATION_ID = int.from_bytes(b"cuex", "big")
_WAIT_SECONDS = 1.0  # for another writer; past this an entry is not worth storing
_OPENING_SECONDS = 10.0
_log = logging.getLogger("cuexplain")

# A fork must find no cache in mid-change, and no connection open: SQLite's locks do not survive it.
_registry_lock = threading.RLock()
_caches: weakref.WeakSet[Cache] = weakref.WeakSet()
_paused: list[Cache] = []


class Cache:
    """Keeps nothing. Subclasses keep at most ``most_bytes``."""

    def __init__(self, most_bytes: int = 0) -> None:
        self._most_bytes, self._lock = most_bytes, threading.RLock()
        with _registry_lock:
            _caches.add(self)

    def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        return [None] * len(keys)

    def put(self, entries: Entries) -> None:
        """Store what fits, and drop older entries to make room."""

    def close(self) -> None:
        """Release any file. The cache opens it again when next used."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._most_bytes,)


class MemoryCache(Cache):
    """Drops the entry that has gone unused for longest."""

    def __init__(self, most_bytes: int) -> None:
        self._values: collections.OrderedDict[bytes, bytes] = collections.OrderedDict()
        self._bytes = 0
        super().__init__(most_bytes)

    def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        with self._lock:
            for key in filter(self._values.__contains__, keys):
                self._values.move_to_end(key)
            return list(map(self._values.get, keys))

    def put(self, entries: Entries) -> None:
        with self._lock:
            for key, value in entries:
                if key not in self._values:
                    self._values[key] = value
                    self._bytes += len(value) + _ENTRY_BYTES
                while self._bytes > self._most_bytes:
                    self._bytes -= len(self._values.popitem(last=False)[1]) + _ENTRY_BYTES


class SQLiteCache(Cache):
    """Drops the oldest entry, so that reading never writes. A fault of the file is only a miss.

    An entry's ``reach`` is the count of bytes stored up to and including it. That makes eviction
    one range of the primary key, with no total to keep in step.
    """

    def __init__(self, path: str | os.PathLike[str], most_bytes: int) -> None:
        self._path = Path(os.path.realpath(Path(path).expanduser()))
        self._connection: sqlite3.Connection | None = None
        super().__init__(most_bytes)
        give_up = time.monotonic() + _OPENING_SECONDS
        while True:
            try:
                with _registry_lock, self._lock:
                    self._open()
                return
            except (OSError, sqlite3.Error) as error:
                # SQLite does not wait for a process that is switching the same new file to WAL.
                if _code(error) == sqlite3.SQLITE_BUSY and time.monotonic() < give_up:
                    time.sleep(0.01)
                    continue
                is_full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
                if not is_full and (isinstance(error, OSError) or _is_text(self._path)):
                    raise InputError(
                        f"Cannot keep the cache in {path}: {error}. Name a new file in a folder "
                        "that you can write to."
                    ) from error
                return self._pass_over(error)

    def __reduce__(self) -> tuple[Any, ...]:
        return SQLiteCache, (self._path, self._most_bytes)

    def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        values: list[bytes | None] = [None] * len(keys)
        with self._forgiving():
            connection = self._open()
            for position, key in enumerate(keys):
                query = "SELECT value, checksum FROM entries WHERE key = ?"
                for value, checksum in connection.execute(query, (key,)).fetchall():
                    if isinstance(value, bytes) and zlib.crc32(key + value) == checksum:
                        values[position] = value
        return values

    def put(self, entries: Entries) -> None:
        with self._forgiving(), self._open() as connection:
            connection.execute("BEGIN IMMEDIATE")
            reach = connection.execute("SELECT max(reach) FROM entries").fetchone()[0] or 0
            rows, start = [], reach
            for key, value in entries:
                size = 2 * len(value) + _ENTRY_BYTES  # a page may be left half empty
                if reach + size - start <= self._most_bytes:
                    reach += size
                    rows.append((reach, key, value, zlib.crc32(key + value)))
            if reach > self._most_bytes:
                connection.execute(
                    "DELETE FROM entries WHERE reach <= "
                    "(SELECT min(reach) FROM entries WHERE reach >= ?)",
                    (reach - self._most_bytes,),
                )
            connection.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?)", rows)

    def close(self) -> None:
        with self._lock:
            if self._connection is not None:
                self._connection.close()
                self._connection = None

    def __del__(self) -> None:
        self.close()

    def _open(self) -> sqlite3.Connection:
        self._connection = self._connection or _connect(self._path)
        return self._connection

    @contextlib.contextmanager
    def _forgiving(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except (OSError, sqlite3.Error) as error:
                self._pass_over(error)

    def _pass_over(self, error: Exception) -> None:
        """Log a fault. A damaged file that is plainly ours is removed, so that it is refilled."""
        _log.warning("The cache in %s was not used: %s", self._path, error)
        if _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            self.close()
            with contextlib.suppress(OSError):
                if _start_of(self._path)[68:72] == _APPLICATION_ID.to_bytes(4, "big"):
                    for suffix in ("", "-wal", "-shm"):
                        Path(f"{self._path}{suffix}").unlink(missing_ok=True)


def _code(error: Exception) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(100)


def _is_text(path: Path) -> bool:
    """A text file was named by mistake, where any other may be a damaged cache."""
    start = _start_of(path)
    return len(start) > 16 and start.isascii() and b"\0" not in start


def _connect(path: Path) -> sqlite3.Connection:
    with contextlib.suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    if not path.is_file():
        raise OSError("it is not a file")
    if hasattr(os, "geteuid") and path.stat().st_uid != os.geteuid():
        raise OSError("it belongs to another user")
    connection = sqlite3.connect(path, _WAIT_SECONDS, isolation_level=None, check_same_thread=False)
    try:
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            owner = connection.execute("PRAGMA application_id").fetchone()[0]
            if owner != _APPLICATION_ID:
                if owner or connection.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
                    raise OSError("it is another program's database")
                connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                connection.execute(
                    "CREATE TABLE entries "
                    "(reach INTEGER PRIMARY KEY, key BLOB UNIQUE, value BLOB, checksum INTEGER)"
                )
        for suffix in ("", "-wal", "-shm"):
            with contextlib.suppress(FileNotFoundError):
                os.chmod(f"{path}{suffix}", 0o600)
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = NORMAL")  # a power cut may lose the newest entries
        connection.execute(f"PRAGMA journal_size_limit = {4 * 2**20}")
    except BaseException:
        connection.close()
        raise
    return connection


def _pause() -> None:
    _registry_lock.acquire()
    _paused.extend(_caches)
    for cache in _paused:
        cache._lock.acquire()
        cache.close()


def _resume() -> None:
    while _paused:
        _paused.pop()._lock.release()
    _registry_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_pause, after_in_parent=_resume, after_in_child=_resume)
