"""Finds out whether a user's function was written for frames or for arrays.

shap's ``KernelExplainer`` and cuML pass an array even where the background is a frame, so many
functions expect one. A function that works on frames never sees an array here.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from cuexplain.core.errors import ModelError, listing
from cuexplain.models.returned import as_labels

# Not ValueError: with that a model rejects a frame's columns, and an array would slip past it.
_ARRAY_CODE_RAISES = (AttributeError, LookupError, TypeError, ModelError)


def is_frame(rows: Any) -> bool:
    return not isinstance(rows, np.ndarray) and nw.dependencies.is_into_dataframe(rows)


def as_array(frame: Any) -> Any:
    return frame.to_cupy() if hasattr(frame, "to_cupy") else np.array(frame)


def first_call(function: Callable[[Any], Any], frame: Any) -> tuple[Any, bool]:
    """What the function returns for these rows, and whether it needs them as an array."""
    pandas = sys.modules.get("pandas")
    causes = (*_ARRAY_CODE_RAISES, *([pandas.errors.InvalidIndexError] if pandas else []))
    # A copy, since the function may write into its rows before it fails.
    own = frame.copy() if hasattr(frame, "iloc") else frame
    unknown: list[Any] = []
    try:
        with _watching_for_relabelling(own, unknown):
            returned = function(own)
        as_labels(returned, frame.shape[0])
        if not unknown:
            return returned, False
    except Exception as error:
        if not (unknown or isinstance(error, causes)):
            raise
        failure = error
    with contextlib.suppress(Exception):
        returned = function(as_array(frame))
        as_labels(returned, frame.shape[0])
        return returned, True
    if not unknown:
        raise failure
    raise ModelError(
        f"The model function rebuilds its frame with columns {listing(unknown)}, which the "
        "background lacks, so pandas fills them with NaN. Use the same names in both."
    )


@contextlib.contextmanager
def _watching_for_relabelling(frame: Any, unknown: list[Any]) -> Iterator[None]:
    """Collects the names in any ``pandas.DataFrame(frame, columns=names)`` that ``frame`` lacks.

    That call names the columns of an array, but selects those of a frame, and fills the ones that
    it does not find with NaN. It gives no other sign, so it is watched for as a profiler would.
    """
    outer: Any = sys.getprofile()
    restore = getattr(outer, "enable", lambda: sys.setprofile(outer))  # cProfile's is no function
    if not nw.dependencies.is_pandas_dataframe(frame):
        yield
        return
    kind, labels = sys.modules["pandas"].DataFrame, list(frame.columns)

    def watch(call: Any, event: str, argument: Any) -> None:
        if event == "call" and call.f_code is kind.__init__.__code__:
            data, names = call.f_locals["data"], call.f_locals["columns"]
            is_ours = isinstance(data, kind) and list(data.columns) == labels
            if is_ours and hasattr(names, "__len__") and len(names) == len(labels):
                unknown.extend(name for name in names if name not in data.columns)

    sys.setprofile(watch)
    try:
        yield
    finally:
        restore()
