"""Writing files whole or not at all, and no more widely readable than what they came from."""

import os
import shutil
import signal
import stat
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# What a closed terminal, `kill`, Ctrl-\ and a limit on CPU time send. Python does not handle them.
ENDING_SIGNALS = [
    getattr(signal, name)
    for name in ("SIGHUP", "SIGTERM", "SIGQUIT", "SIGXCPU")
    if hasattr(signal, name)
]

_hidden_folders: dict[str, int] = {}  # with the process that made each, as a fork inherits them


@dataclass(frozen=True)
class Access:
    """Who, besides its owner, may read an output: only those who may read all of its inputs."""

    groups: frozenset[int] | None = None  # None for everyone

    @classmethod
    def of(cls, inputs: Iterable[str | os.PathLike[str]]) -> "Access":
        groups: frozenset[int] | None = None
        for status in map(os.stat, inputs):
            is_folder = stat.S_ISDIR(status.st_mode)
            others, group = (0o001, 0o010) if is_folder else (0o004, 0o040)
            if not status.st_mode & others:
                own = frozenset([status.st_gid] if status.st_mode & group else [])
                groups = own if groups is None else groups & own
        return cls(groups)

    def restrict(self, path: Path) -> None:
        if self.groups is not None:
            status = path.stat()
            allowed = stat.S_IRWXU | (stat.S_IRWXG if status.st_gid in self.groups else 0)
            if status.st_mode & 0o777 & ~allowed:
                path.chmod(status.st_mode & allowed)


@contextmanager
def replacing(path: str | os.PathLike[str], access: Access | None = None) -> Iterator[Path]:
    """Yield a temporary path that takes the place of ``path`` if the block succeeds.

    The temporary path does not exist yet, and has the target's name. A new file gets the
    permissions that ``open`` would give it, and a replaced file keeps those it had, less any that
    ``access`` forbids. A symbolic link is written through.
    """
    target = Path(os.path.realpath(Path(path).expanduser()))
    if target.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give the name of a file to write.")
    if target.exists() and not target.is_file():
        raise OSError(f"{path} is a device or a pipe. Give the name of a file to write.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {target.parent}.")
    with hidden_folder(target.parent) as folder:
        temporary = folder / target.name
        yield temporary
        with temporary.open("r+b") as written:
            os.fsync(written.fileno())
        if target.exists():
            _inherit_permissions(target, temporary)
        if access is not None:
            access.restrict(temporary)
        os.replace(temporary, target)


def _inherit_permissions(old: Path, new: Path) -> None:
    if (group := old.stat().st_gid) != new.stat().st_gid:
        with suppress(OSError):
            os.chown(new, -1, group)
    shutil.copymode(old, new)
    Access.of([old]).restrict(new)  # the old group's rights must not pass to another group


@contextmanager
def hidden_folder(parent: Path) -> Iterator[Path]:
    """Yield a private folder for unfinished files, which goes even if a signal ends the process."""
    is_main = threading.current_thread() is threading.main_thread()
    unhandled = [n for n in ENDING_SIGNALS if is_main and signal.getsignal(n) == signal.SIG_DFL]
    folder = tempfile.mkdtemp(prefix=".cuexplain-", dir=parent)
    try:
        _hidden_folders[folder] = os.getpid()
        for number in unhandled:
            signal.signal(number, _remove_folders_and_end)
        yield Path(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        _hidden_folders.pop(folder, None)
        for number in unhandled:
            signal.signal(number, signal.SIG_DFL)


def _remove_folders_and_end(number: int, frame: Any) -> None:
    for folder, process in list(_hidden_folders.items()):
        if process == os.getpid():
            shutil.rmtree(folder, ignore_errors=True)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    raise SystemExit(128 + number)  # a container's first process outlives the signal
