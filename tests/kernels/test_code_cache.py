"""Each test edits a small package, and imports it afresh as a new process would."""

import errno
import importlib
import sys
from pathlib import Path

import numba
import pytest

from cuexplain.kernels import code_cache

SOURCES = {
    "__init__": "",
    "constants": "STEP = 1\nSCALE = 10\n",
    "unrelated": "def plain():\n    return 1\n",
    "records": "import collections\nPair = collections.namedtuple('Pair', 'low high')\n",
    "inner": """
from numba.extending import register_jitable
from toy.constants import STEP

@register_jitable
def bump(x):
    return x + STEP
""",
    "helpers": """
from cuexplain.kernels.jit import jit
from toy.inner import bump

@jit(inline="always")
def twice(x):
    return 2 * bump(x)
""",
    "kernel": """
from cuexplain.kernels.jit import jit
from toy import constants
from toy.helpers import twice
from toy.unrelated import plain

@jit
def run(pair):
    return twice(pair.low) * constants.SCALE

def adder(step):
    return jit(lambda x: x + step)
""",
}


class Toy:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        for name, text in SOURCES.items():
            (folder / f"{name}.py").write_text(text)

    def edit(self, name, old, new):
        path = self.folder / f"{name}.py"
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def forget(self):
        for name in [name for name in sys.modules if name.partition(".")[0] == "toy"]:
            del sys.modules[name]
        code_cache._file_digest.cache_clear()
        importlib.invalidate_caches()

    def load(self):
        self.forget()
        return importlib.import_module("toy.kernel")

    def run(self, kernel=None):
        """The result, and whether it came from the cache."""
        function = (kernel or self.load()).run
        pair = importlib.import_module("toy.records").Pair(3, 4)
        return function(pair), bool(function.stats.cache_hits)

    def entries(self):
        return sorted((self.folder / "__pycache__").iterdir())


@pytest.fixture
def toy(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    package = Toy(tmp_path / "toy")
    yield package
    package.forget()


@pytest.mark.parametrize(
    ("name", "old", "new", "result"),
    [
        ("kernel", "* constants", "+ constants", 18),
        ("helpers", "2 *", "3 *", 120),
        ("inner", "x + STEP", "x - STEP", 40),
        ("constants", "STEP = 1", "STEP = 2", 100),
        ("constants", "SCALE = 10", "SCALE = 11", 88),
        ("records", "low high", "high low", 100),
    ],
)
def test_a_change_that_reaches_the_code_replaces_it(toy, name, old, new, result):
    assert toy.run() == (80, False)
    toy.edit(name, old, new)
    assert toy.run() == (result, False)
    assert toy.run() == (result, True)
    assert len(toy.entries()) == 1 + (name == "records")


def test_other_changes_cost_no_compilation(toy):
    toy.run()
    toy.edit("unrelated", "return 1", "return 2")
    toy.edit("helpers", "twice", "twice")
    assert toy.run() == (80, True)


def test_an_upgrade_under_a_running_process_leaves_no_old_code(toy):
    running = toy.load()
    toy.edit("inner", "x + STEP", "x - STEP")
    assert toy.run(running) == (80, False)
    assert toy.run() == (40, False)


def test_closures_are_kept_apart(toy):
    for is_cached in (False, True):
        adders = [toy.load().adder(step) for step in (1, 2)]
        assert [add(0) for add in adders] == [1, 2]
        assert [bool(add.stats.cache_hits) for add in adders] == [is_cached] * 2


def test_code_of_removed_functions_and_modules_is_deleted(toy):
    toy.load().adder(1)(0)
    for name in ("gone.f-1.py312.nbi", "kernel.run-7.py312.1.nbc"):
        (toy.folder / "__pycache__" / name).touch()
    toy.edit("kernel", "adder", "renamed")
    toy.run()
    assert [".run-" in path.name for path in toy.entries()] == [True]


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-99], lambda b: b[:900] + bytes(64) + b[964:]]
)
def test_a_damaged_entry_is_compiled_again(toy, damage):
    toy.run()
    for path in toy.entries():
        path.write_bytes(damage(path.read_bytes()))
    assert toy.run() == (80, False)
    assert toy.run() == (80, True)


def test_a_full_disk_fails_no_run_and_leaves_no_scraps(toy, monkeypatch):
    def write_part(path, content):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_part)
    assert toy.run() == (80, False)
    assert toy.entries() == []


def test_no_writable_folder_fails_no_run(toy, monkeypatch):
    (toy.folder / "__pycache__").touch()
    for variable in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(toy.folder / "__pycache__"))
    assert toy.run() == toy.run() == (80, False)
