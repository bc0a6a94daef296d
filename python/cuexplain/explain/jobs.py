"""What jobs over many rows share, on Dask, on Spark and in the command line."""

from __future__ import annotations

import collections
import math
import pickle
import threading
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cuexplain.core.device import Array, to_host
from cuexplain.core.errors import InputError, InputTypeError, listing, require
from cuexplain.core.memo import Memo
from cuexplain.explain.explanation import Explanation, summary_frame

# A cluster may drop or spill its copy of the pickle between tasks; what was built from it stays.
_opened = Memo(4)
_opening = threading.Lock()


class Shared:
    """An object as it was when the job was made, which each process unpickles once."""

    def __init__(self, content: Any) -> None:
        self.key = f"explainer-{uuid.uuid4().hex}"
        try:
            self._pickled = require("cloudpickle").dumps(content)
        except (pickle.PicklingError, TypeError) as error:
            raise InputTypeError(
                f"The explainer cannot be sent to workers ({error}). Its model must pickle."
            ) from error

    def open(self, threads: int = 1) -> Any:
        """A cluster runs a task on each core already, so "every core" comes to mean ``threads``."""

        def unpickled() -> Any:
            content = pickle.loads(self._pickled)
            if hasattr(content, "limit_threads"):
                content.limit_threads(threads)
            return content

        with _opening:
            return _opened.get(self.key, unpickled)

    def __sizeof__(self) -> int:
        return len(self._pickled)


def check_explainer(explainer: Any) -> None:
    if not hasattr(explainer, "shap_values"):
        raise InputTypeError(
            f"{type(explainer).__name__} has no shap_values. Pass an explainer, such as "
            "cuexplain.Explainer(model, background)."
        )


def value_titles(empty: Explanation) -> list[str]:
    """A column for each feature, or each ``feature:output``, and then those of the base values."""
    return [*empty._by_feature()[0], *output_titles(empty, "base_value")]


def output_titles(empty: Explanation, title: str) -> list[str]:
    """``title``, or ``title:output`` for each of several outputs."""
    return [f"{title}:{k}" for k in empty.output_labels] if "output" in empty.axes else [title]


def value_columns(values: np.ndarray, base_values: np.ndarray) -> list[np.ndarray]:
    """The columns of :func:`value_titles` for (rows, features, ...) values."""
    by_column = np.ascontiguousarray(values.reshape(len(values), -1).T, np.float64)
    return [*by_column, *(np.full(len(values), base) for base in base_values)]


def kept_titles(
    kept: Sequence[str], titles: Sequence[str], fold: Callable[[str], str]
) -> list[str]:
    """``_value`` is added to a kept column whose name, once folded, is one of ``titles``."""
    taken = set(map(fold, titles))
    names = [f"{name}_value" if fold(name) in taken else name for name in kept]
    if repeated := [name for name, n in collections.Counter([*names, *titles]).items() if n > 1]:
        raise InputError(f"The output would have two columns {listing(repeated)}. Rename one.")
    return names


def partial_sums(values: Array) -> np.ndarray:
    """One row: the sums of absolute values, the sums of values, and the count of rows."""
    flat = values.reshape(len(values), math.prod(values.shape[1:]))
    sums = [to_host(part.sum(axis=0, dtype=np.float64)) for part in (abs(flat), flat)]
    return np.concatenate([*sums, [len(flat)]])[None]


def summary_of_sums(empty: Explanation, totals: np.ndarray, library: str | None) -> Any:
    """``Explanation.summary()`` from the total of :func:`partial_sums`."""
    if not totals[-1]:
        raise InputError("The collection has no rows, so its values have no mean.")
    mean_abs, mean = (totals[:-1] / totals[-1]).reshape(2, -1)
    return summary_frame(empty._by_feature()[0], mean_abs, mean, library)
