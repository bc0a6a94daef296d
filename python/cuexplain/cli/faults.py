"""Finding the rows that a model refuses: the first, for an error, or all, for ``--rejects``."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from cuexplain.core.errors import (
    AdditivityError,
    ChangedModelError,
    DeviceError,
    InputError,
    TooLargeError,
    UnsupportedModelError,
)
from cuexplain.core.wording import printable
from cuexplain.models.inputs import CellError

Call = Callable[[pa.Table], Any]

_NOT_OF_A_ROW = (DeviceError, ImportError, MemoryError, TooLargeError, UnsupportedModelError)
_LONGEST_CAUSE = 400


def sifting(
    call: Call, rows: pa.Table, positions: np.ndarray, causes: np.ndarray, trusts_cells: bool
) -> Iterator[Any]:
    """``call`` on runs of the rows at ``positions``, in order, without those that it refuses.

    Each of those gets its entry in ``causes``. With ``trusts_cells``, a ``CellError`` is about
    the very rows that were passed, which spares halving.
    """
    waiting, has_failed = [positions], False
    while waiting:
        if not len(own := waiting.pop()):
            continue
        is_run = own[-1] - own[0] + 1 == len(own)
        try:
            result = call(rows.slice(own[0], len(own)) if is_run else rows.take(own))
        except (*_NOT_OF_A_ROW, AdditivityError, ChangedModelError):
            raise
        except Exception as error:
            if not has_failed and _refusal(call, rows[:0]):
                raise
            has_failed = True
            if trusts_cells and isinstance(error, CellError):
                causes[own[error.rows]] = cause(error.fault)
                stop = error.rows[-1] + 1
                waiting += [own[stop:], np.delete(own[:stop], error.rows)]
            elif len(own) == 1:
                causes[own] = cause(getattr(error, "fault", None) or str(error) or repr(error))
            else:
                waiting += [own[len(own) // 2 :], own[: len(own) // 2]]
        else:
            yield result


def cause(message: str) -> str:
    return " ".join(printable(message).split())[:_LONGEST_CAUSE]


def naming_row(call: Call, rows: pa.Table, where: Callable[[int], str], first_row: int = 0) -> Any:
    """``call(rows)``. If the model refuses some row, halving finds the first for the error.

    A fault that shows with the first row, the last, and none at all, is not that of a row.
    """
    try:
        return call(rows)
    except Exception as error:
        if isinstance(error, _NOT_OF_A_ROW):
            raise
        start, stop = 0, len(rows)
        while stop - start > 1:
            middle = (start + stop) // 2
            start, stop = (start, middle) if _refusal(call, rows[start:middle]) else (middle, stop)
        own = _refusal(call, rows[start:stop])
        if own is None or (not start and all(_refusal(call, r) for r in (rows[-1:], rows[:0]))):
            raise
        fault = getattr(own, "fault", own)  # without a CellError's place in the batch
        raise InputError(f"{where(first_row + start)}: {fault}") from error


def _refusal(call: Call, rows: pa.Table) -> Exception | None:
    try:
        call(rows)
    except Exception as error:
        return error
    return None
