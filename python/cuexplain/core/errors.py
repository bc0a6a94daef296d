"""Every error that cuexplain raises, and small checks that raise them."""

from __future__ import annotations

import importlib
import numbers
from collections.abc import Collection, Iterable
from typing import Any


class CuexplainError(Exception):
    """The base class of every error that cuexplain raises.

    Each subclass is also a ``ValueError`` or a ``TypeError``. An exception from your own model
    passes through unchanged.

    Examples
    --------
    >>> import cuexplain
    >>> try:
    ...     cuexplain.sample([[1.0]], nsamples=0)
    ... except cuexplain.CuexplainError as error:
    ...     print(error)
    nsamples must be a whole number of at least 1, not 0.
    """


class InputError(CuexplainError, ValueError):
    """A table, option or file has a value that cannot be used."""


class InputTypeError(CuexplainError, TypeError):
    """An argument is of a kind that cannot be used."""


class UnsupportedModelError(CuexplainError, TypeError, ValueError):
    """The chosen method cannot explain this model."""


class MixingStepError(UnsupportedModelError):
    """A pipeline step turns out to make a feature from several columns, or from other rows."""


class ModelError(CuexplainError, ValueError):
    """The model is unfitted or corrupt, or returned something unusable."""


class ChangedModelError(ModelError):
    """The model was fitted again, or edited, after the explainer was made."""

    def __str__(self) -> str:
        return super().__str__() or (
            "The model no longer gives the outputs that it gave when the explainer was made. "
            "Make a new explainer."
        )


class DeviceError(CuexplainError, ValueError):
    """The requested device cannot be used."""


class AdditivityError(CuexplainError, ValueError):
    """Values do not add up to the model's output."""


class TooLargeError(CuexplainError, ValueError):
    """The job is past a stated limit, or its result would not fit in memory."""


class MissingLibraryError(CuexplainError, ImportError, ValueError):
    """An optional library is needed and not installed."""


class DeviceWarning(UserWarning):
    """Warns that work which was meant for a GPU ran on the CPU.

    Examples
    --------
    >>> import warnings, cuexplain
    >>> warnings.simplefilter("error", cuexplain.DeviceWarning)  # raise instead
    """


def require(module: str, extra: str | None = None) -> Any:
    """Import an optional library, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        library = module.partition(".")[0]
        way = f"Install cuexplain's [{extra}] extra" if extra else f"Run `pip install {library}`"
        raise MissingLibraryError(f"This needs {library} ({error}). {way}.") from error


def listing(items: Iterable[Any], limit: int = 8) -> str:
    """Items for a message, cut short when there are many."""
    items = [item.item() if hasattr(item, "item") else item for item in items]
    shown = ", ".join(map(repr, items[:limit]))
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit} more"


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        raise InputError(f"{name} must be one of {listing(choices, 20)}, not {value!r}.")


def check_count(name: str, value: Any, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    return int(value)
