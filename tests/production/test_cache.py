import contextlib
import hashlib
import os
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

import cuexplain
from cuexplain.production.cache import MemoryCache, SQLiteCache


def entry(number, size=100):
    key = hashlib.sha256(str(number).encode()).digest()
    return key, (key * size)[:size]


def query(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).fetchall()


def test_memory_drops_the_longest_unused():
    cache, entries = MemoryCache(1100), [entry(n) for n in range(4)]
    cache.put(entries[:3])
    cache.get([entries[0][0]])
    cache.put(entries[3:])
    found = cache.get([key for key, _ in entries])
    assert found == [entries[0][1], None, entries[2][1], entries[3][1]]


@pytest.mark.parametrize("size", [50, 2100, 9000])
def test_the_file_stays_within_its_bound(size, tmp_path):
    cache = SQLiteCache(tmp_path / "cache", 200_000)
    for start in range(0, 2000, 10):
        cache.put([entry(n, size) for n in range(start, start + 10)])
    cache.put([entry(-1, 300_000)])
    wanted = [None, entry(1999, size)[1], None]
    assert cache.get([entry(n)[0] for n in (0, 1999, -1)]) == wanted
    cache.close()
    assert (tmp_path / "cache").stat().st_size <= 200_000


@pytest.mark.skipif(os.name != "posix", reason="file modes")
@pytest.mark.parametrize("exists", [False, True])
def test_only_the_owner_can_read_it(exists, tmp_path):
    if exists:
        (tmp_path / "cache").touch(0o644)
    cache = SQLiteCache(tmp_path / "cache", 10_000)
    cache.put([entry(0)])
    assert [file.stat().st_mode & 0o777 for file in tmp_path.iterdir()] == [0o600] * 3


def test_other_files_are_refused_and_left_alone(tmp_path):
    query(tmp_path / "shop.db", "CREATE TABLE entries (price)")
    (tmp_path / "notes.txt").write_text("not a database " * 50)
    for path in (tmp_path / "shop.db", tmp_path / "notes.txt"):
        before = path.read_bytes(), path.stat().st_mode
        with pytest.raises(cuexplain.CuexplainError, match="Name a new file"):
            SQLiteCache(path, 10_000)
        assert (path.read_bytes(), path.stat().st_mode) == before
    with pytest.raises(cuexplain.CuexplainError, match="Name a new file"):
        SQLiteCache(tmp_path / "no folder" / "cache", 10_000)


@pytest.mark.parametrize("damage", ["halved", "zeroed", "header only"])
def test_a_damaged_file_costs_only_its_entries(damage, tmp_path):
    path, entries = tmp_path / "cache", [entry(number) for number in range(300)]
    cache = SQLiteCache(path, 10**6)
    cache.put(entries)
    cache.close()
    whole = path.read_bytes()
    left = {"halved": whole[: len(whole) // 2], "header only": whole[:100]}
    path.write_bytes(left.get(damage, bytes(len(whole))))
    cache = SQLiteCache(path, 10**6)
    assert cache.get([entries[0][0]]) == [None]
    cache.put(entries[:1])
    assert cache.get([entries[0][0]]) == [None if damage == "zeroed" else entries[0][1]]


def test_a_damaged_entry_or_table_is_a_miss(tmp_path):
    cache, (key, value) = SQLiteCache(tmp_path / "cache", 10_000), entry(0)
    cache.put([(key, value)])
    query(tmp_path / "cache", "UPDATE entries SET value = zeroblob(100)")
    assert cache.get([key]) == [None]
    cache.put([(key, value)])
    assert cache.get([key]) == [value]
    query(tmp_path / "cache", "DROP TABLE entries")
    cache.put([(key, value)])
    assert cache.get([key]) == [None]


WRITER = """
import hashlib, itertools, sys
from cuexplain.production.cache import SQLiteCache
cache = SQLiteCache(sys.argv[1], 10**6)
for step in itertools.count():
    keys = [hashlib.sha256(str(100 * step + n).encode()).digest() for n in range(100)]
    cache.put([(key, (key * 100)[:100]) for key in keys])
    if step == 30:
        print(flush=True)
"""


def test_writers_that_are_killed_leave_a_sound_file(tmp_path):
    path = tmp_path / "cache"
    environment = {**os.environ, "PYTHONPATH": str(Path(cuexplain.__file__).parents[1])}
    command = [sys.executable, "-c", WRITER, path]
    with contextlib.ExitStack() as stack:
        writers = [
            stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, env=environment))
            for _ in range(2)
        ]
        for writer in writers:
            stack.callback(writer.kill)
        for writer in writers:
            assert writer.stdout.readline()
            writer.kill()
    cache = SQLiteCache(path, 10**6)
    assert query(path, "PRAGMA integrity_check") == [("ok",)]
    keys = [key for (key,) in query(path, "SELECT key FROM entries")]
    assert len(keys) > 100 and cache.get(keys) == [(key * 100)[:100] for key in keys]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_shares_the_file(tmp_path):
    cache = SQLiteCache(tmp_path / "cache", 10_000)
    cache.put([entry(0)])
    if not (child := os.fork()):
        try:
            cache.put([entry(1)])
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert cache.get([entry(0)[0], entry(1)[0]]) == [entry(0)[1], entry(1)[1]]
