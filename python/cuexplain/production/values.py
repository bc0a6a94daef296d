"""A request's Shapley values: from the cache, or from the explainer before a deadline."""

from __future__ import annotations

import functools
import hashlib
import logging
import math
import os
import time
import uuid
from typing import Any

import numpy as np

import cuexplain
from cuexplain.core.device import to_host
from cuexplain.core.errors import (
    AdditivityError,
    ChangedModelError,
    InputError,
    InputTypeError,
    ModelError,
    TooLargeError,
)
from cuexplain.data.table import FrameTable, Table
from cuexplain.explain.base import BaseExplainer
from cuexplain.models.inputs import rows_from
from cuexplain.production.cache import Cache, MemoryCache, SQLiteCache
from cuexplain.production.deadline import Workers
from cuexplain.production.rows import row_keys

_NEVER_A_FALLBACK = (InputError, InputTypeError, TooLargeError, ChangedModelError, AdditivityError)
_FIRST_ROWS, _FIRST_TREE_ROWS = 4, 256  # explained before looking at the clock
_log = logging.getLogger("cuexplain")


def shap_values(explainer: Any, table: Table) -> np.ndarray:
    """Float64 (rows, players, outputs) on the host."""
    # A table says more than its contents where it names an array's columns or was a Series.
    says_more = table.names is not None and (table.is_row or not isinstance(table, FrameTable))
    is_kept = says_more or (explainer.method == "tree" and isinstance(table, FrameTable))
    values = to_host(explainer.shap_values(table if is_kept else table.native))
    values = values.astype(np.float64, copy=False)
    return values.reshape(table.n_rows, -1, np.size(explainer.expected_value))


def add_up(
    explainer: BaseExplainer, values: np.ndarray, base: np.ndarray, outputs: np.ndarray
) -> bool:
    """Whether (rows, players, outputs) lead from ``base`` to the live model's outputs."""
    sizes = (abs(values).sum(axis=1) + abs(base)).max(axis=1)
    errors = abs(values.sum(axis=1) + base - outputs).max(axis=1)
    doubtful = np.flatnonzero(~(errors <= explainer.allowed_error(float(sizes.min()))))
    return all(errors[row] <= explainer.allowed_error(float(sizes[row])) for row in doubtful)


def check_values(
    explainer: BaseExplainer, values: np.ndarray, base: np.ndarray, outputs: np.ndarray
) -> None:
    if not math.isfinite(np.add.reduce(values, None)):
        raise ModelError("The explainer returned NaN or infinity.")
    if not add_up(explainer, values, base, outputs):
        raise ChangedModelError(
            "The explanation does not add up to what the model gives now. Make a new "
            "explainer and a new pipeline if the model has changed."
        )


class ValueSource:
    """Gives values that add up to the live model's outputs. See ``ExplanationPipeline``."""

    def __init__(
        self,
        explainer: BaseExplainer,
        base: np.ndarray,
        cache: Any,
        cache_bytes: int,
        version: str | None,
        workers: int,
    ) -> None:
        self._explainer, self._base, self._workers = explainer, base, Workers(workers)
        self._cache = _open_cache(cache, cache_bytes)
        self._key = self._shared_key(version) if isinstance(self._cache, SQLiteCache) else b""

    def _shared_key(self, version: str | None) -> bytes:
        """Equal for pipelines that give equal answers, as far as that can be known."""
        import joblib

        explainer = self._explainer
        trees: Any = explainer.adapter.structure() if explainer.method == "tree" else None
        model = trees and trees.digest()
        if model is None and version is None:
            return uuid.uuid4().bytes
        parts = "contributions", cuexplain.__version__, model, version, explainer.settings()
        return hashlib.sha256(joblib.hash(parts, "sha1").encode()).digest()

    def get(
        self, table: Table, cells: list[Any], outputs: np.ndarray, deadline: float | None
    ) -> tuple[list[np.ndarray | None], str]:
        """Each row's (players, outputs), or None for a fallback; and why there is one."""
        keys = row_keys(self._key, table.on_host() if table.device.is_gpu else table, cells)
        values: list[np.ndarray | None] = [None] * len(keys)
        for row, stored in enumerate(self._cache.get(keys)):
            if stored is not None:
                kept = np.frombuffer(stored).reshape(-1, outputs.shape[1])
                if add_up(self._explainer, kept[None], self._base, outputs[row]):
                    values[row] = kept
        missing = [row for row, kept in enumerate(values) if kept is None]
        if not missing:
            return values, ""
        rows = table if len(missing) == table.n_rows else table.rows(np.array(missing))
        rows = rows if deadline is None else rows.copy()  # late work outlives the caller's table
        rows.is_row = table.is_row
        found: list[np.ndarray] = []
        keys = [keys[row] for row in missing]
        job = functools.partial(self._work, rows, outputs[missing], keys, found, deadline)
        trouble = "timeout"
        try:
            job() if deadline is None else self._workers.run(job, deadline)
        except _NEVER_A_FALLBACK:
            raise
        except Exception as error:
            _log.warning("The explainer failed, so rows get a fallback.", exc_info=True)
            trouble = type(error).__name__  # its message may quote other people's data
        for row, own in zip(missing, found.copy(), strict=False):
            values[row] = own
        return values, trouble

    def _work(
        self,
        table: Table,
        outputs: np.ndarray,
        keys: list[bytes],
        found: list[np.ndarray],
        deadline: float | None,
    ) -> None:
        """Add values to ``found``. Batches double, so late work at most doubles the time spent."""
        n_rows = table.n_rows
        first = _FIRST_TREE_ROWS if self._explainer.method == "tree" else _FIRST_ROWS
        while (start := len(found)) < n_rows and (deadline is None or time.monotonic() < deadline):
            stop = n_rows if deadline is None else min(n_rows, 2 * start + first)
            part = table if stop - start == n_rows else table.rows(slice(start, stop))
            with rows_from(start):
                values = shap_values(self._explainer, part)
            check_values(self._explainer, values, self._base, outputs[start:stop])
            found.extend(values)
            self._cache.put(
                [(k, v.tobytes()) for k, v in zip(keys[start:stop], values, strict=True)]
            )


def _open_cache(cache: Any, most_bytes: int) -> Cache:
    if cache is None or cache is True:
        return MemoryCache(most_bytes)
    if cache is False:
        return Cache()
    if not isinstance(cache, (str, os.PathLike)):
        raise InputTypeError(f"cache must be None, False or a path, not {type(cache).__name__}.")
    return SQLiteCache(cache, most_bytes)
