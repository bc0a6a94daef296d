"""What the accelerator tells the user."""

from __future__ import annotations

import logging
import sys
import warnings

from cuexplain.core.errors import check_choice

_LEVELS = {
    "error": logging.ERROR,
    "warn": logging.WARNING,
    "info": logging.INFO,
    "debug": logging.DEBUG,
}


class AccelWarning(UserWarning):
    """Warns that shap ran its own code, because its version is untested or cuexplain failed.

    Examples
    --------
    >>> import warnings, cuexplain
    >>> warnings.simplefilter("error", cuexplain.accel.AccelWarning)  # raise instead
    """


class _ToStandardError(logging.Handler):
    """Follows ``sys.stderr`` when a notebook or a test replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(f"[cuexplain.accel] {self.format(record)}", file=sys.stderr)


logger = logging.getLogger("cuexplain.accel")
logger.addHandler(_ToStandardError())
logger.propagate = False
warned: set[str] = set()


def set_level(name: str) -> None:
    check_choice("log_level", name, _LEVELS)
    logger.setLevel(_LEVELS[name])


def warn_once(topic: str, message: str) -> None:
    if topic not in warned and logger.isEnabledFor(logging.WARNING):
        warned.add(topic)
        warnings.warn(message, AccelWarning, stacklevel=4)
