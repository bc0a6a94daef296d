"""Runs shap's own explainers on cuexplain, with no change to the code that calls them."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

from cuexplain.accel import log
from cuexplain.accel.importing import AfterImport
from cuexplain.accel.log import AccelWarning

__all__ = ["AccelWarning", "enabled", "install", "uninstall"]

# A new Python process runs startup/sitecustomize.py, which reads the log level from this variable.
_VARIABLE = "CUEXPLAIN_ACCEL"
_STARTUP = str(Path(__file__).with_name("startup"))
_enabled = False


def install(log_level: str = "warn") -> None:
    """Switch the accelerator on, here and in the Python processes that this one starts.

    shap may be imported before or after. Calling this again only changes the log level.

    Parameters
    ----------
    log_level : {"error", "warn", "info", "debug"}, default "warn"
        ``"warn"`` reports an untested shap and any failure of cuexplain. ``"info"`` also says where
        each call ran and why, ``"debug"`` adds tracebacks, and ``"error"`` is silent.

    Examples
    --------
    >>> import cuexplain.accel
    >>> cuexplain.accel.install()
    >>> cuexplain.accel.enabled()
    True
    >>> cuexplain.accel.uninstall()
    """
    global _enabled
    log.set_level(log_level)
    os.environ[_VARIABLE] = log_level
    os.environ["PYTHONPATH"] = os.pathsep.join([_STARTUP, *_other_paths()])
    if _enabled:
        return
    _enabled = True
    if "shap" in sys.modules:
        _patch()
    else:
        sys.meta_path.insert(0, AfterImport("shap", _patch))


def uninstall() -> None:
    """Switch the accelerator off. Explainers that exist keep working, on shap's own code.

    Examples
    --------
    >>> import cuexplain
    >>> cuexplain.accel.uninstall()
    >>> cuexplain.accel.enabled()
    False
    """
    global _enabled
    if not _enabled:
        return
    _enabled = False
    os.environ.pop(_VARIABLE, None)
    os.environ["PYTHONPATH"] = os.pathsep.join(_other_paths())
    if not os.environ["PYTHONPATH"]:
        del os.environ["PYTHONPATH"]
    sys.meta_path[:] = [finder for finder in sys.meta_path if not isinstance(finder, AfterImport)]
    if patches := sys.modules.get(f"{__name__}.patches"):
        patches.remove()


def enabled() -> bool:
    """Tell whether the accelerator is on.

    Returns
    -------
    bool
        True after ``install``, until ``uninstall``.

    Examples
    --------
    >>> import cuexplain
    >>> cuexplain.accel.enabled()
    False
    """
    return _enabled


def load_ipython_extension(shell: Any) -> None:
    """What ``%load_ext cuexplain.accel`` calls."""
    if not _enabled:
        install()


def unload_ipython_extension(shell: Any) -> None:
    """What ``%unload_ext cuexplain.accel`` calls."""
    uninstall()


def _other_paths() -> list[str]:
    paths = os.environ.get("PYTHONPATH")
    return [path for path in paths.split(os.pathsep) if path != _STARTUP] if paths else []


def _patch() -> None:
    from cuexplain.accel import patches

    patches.apply(sys.modules["shap"])
