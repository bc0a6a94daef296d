"""Explanations for a service: JSON for two audiences, with a cache, a timeout and a fallback."""

from __future__ import annotations

import functools
import hashlib
import logging
import math
import numbers
import os
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import cuexplain
from cuexplain.core.batching import MIB, batches
from cuexplain.core.device import to_host
from cuexplain.core.errors import (
    AdditivityError,
    ChangedModelError,
    InputError,
    InputTypeError,
    ModelError,
    TooLargeError,
    check_choice,
    check_count,
)
from cuexplain.core.memo import Memo
from cuexplain.data.background import as_background, sample
from cuexplain.data.features import Aligned
from cuexplain.data.table import FrameTable, Table, as_table
from cuexplain.explain.base import BaseExplainer
from cuexplain.models.inputs import rows_from
from cuexplain.production import overview
from cuexplain.production.cache import Cache, MemoryCache, SQLiteCache
from cuexplain.production.deadline import Workers
from cuexplain.production.decisions import Decider, Decision, describe, headline
from cuexplain.production.rows import json_value, read_cells, row_keys

_AUDIENCES = ("technical", "business")
_NEVER_A_FALLBACK = (InputError, InputTypeError, TooLargeError, ChangedModelError, AdditivityError)
_CELLS_AT_ONCE = 2**20  # as Python objects
_FIRST_ROWS, _FIRST_TREE_ROWS = 4, 256  # explained before looking at the clock
_ROUNDING = 1e-6  # of a row's largest contribution: anything smaller is no reason
_REFERENCE_ROWS = 100  # explained for the global importances
_MOST_SWAPPED = 2000  # players; each costs a call to the model when the pipeline is made
_log = logging.getLogger("cuexplain")


@dataclass(frozen=True)
class _Layout:
    """The players of a request, in the order of its columns."""

    names: list[str]
    labels: list[str]  # of the columns
    members: list[list[int]]  # each player's columns
    own_columns: list[int]  # the explainer's position for each column

    def value(self, player: int, cells: Sequence[Any]) -> Any:
        members = self.members[player]
        if len(members) == 1:
            return json_value(cells[members[0]])
        return {self.labels[column]: json_value(cells[column]) for column in members}

    def values(self, cells: Sequence[Any]) -> Any:
        if len(self.names) == len(cells):
            return map(json_value, cells)
        return [self.value(player, cells) for player in range(len(self.names))]


class ExplanationPipeline:
    """Turns rows into decisions and explanations that are ready for ``json.dumps``.

    One pipeline may serve many threads, and may be pickled or forked.

    Parameters
    ----------
    explainer
        A cuexplain explainer that has ``shap_values``.
    cache
        None keeps answers in memory, a path keeps them in an SQLite file, and False keeps none.
    timeout
        Seconds after which the rows that are not explained yet get a fallback.
    labels
        What to call the decisions: a list in the order of the classes, or a dict by class. With a
        ``threshold`` on any other output, the labels for below it and for at or above it.
    threshold
        The least probability of the second class that decides for it. For a model without
        probabilities, the least output.
    output
        The name or position of the output to decide on, for a model with several.
    reference
        Rows that give typical values and global importances, in place of the background.
    version
        Names this version of the model, so that other pipelines and processes can share its cached
        answers. Tree models need none.
    cache_bytes
        The most that the cache holds.
    workers
        With a ``timeout``, how many requests are explained at once, late ones included.
    """

    def __init__(
        self,
        explainer: Any,
        *,
        cache: str | os.PathLike[str] | bool | None = None,
        timeout: float | None = None,
        labels: Sequence[Any] | Mapping[Any, Any] | None = None,
        threshold: float | None = None,
        output: Any = None,
        reference: Any = None,
        version: str | None = None,
        cache_bytes: int = 64 * MIB,
        workers: int = 2,
    ) -> None:
        is_number = isinstance(timeout, numbers.Real) and not isinstance(timeout, bool)
        if timeout is not None and not (is_number and timeout > 0):
            raise InputError(f"timeout must be None or seconds above 0, not {timeout!r}.")
        is_explainer = isinstance(explainer, BaseExplainer) and hasattr(explainer, "shap_values")
        if not is_explainer or not (explainer.background or explainer.method == "tree"):
            raise InputTypeError(
                f"A pipeline needs a cuexplain explainer of table rows that has shap_values, not a "
                f"{type(explainer).__name__}. Pass cuexplain.Explainer(model, background)."
            )
        self.explainer, self.timeout = explainer, timeout
        self._decider = Decider(explainer, labels, threshold, output)
        self._workers = Workers(check_count("workers", workers))
        self._layouts = Memo(8)
        self._trees = explainer.adapter.structure() if explainer.method == "tree" else None
        self._reference = explainer.background if reference is None else as_background(reference)
        self._reference_rows: Any = self._reference and explainer.features.align(
            self._reference.table, "the reference"
        )
        self._coded = set(self._trees.inputs.levels if self._trees else ())
        self._typical: dict[int, Any] = {}
        self._importances = self._global_importances(reference is not None)
        self._cache = _open_cache(cache, check_count("cache_bytes", cache_bytes, 1024))
        is_shared = isinstance(self._cache, SQLiteCache)
        self._key = self._shared_key(version) if is_shared else b""

    def _shared_key(self, version: str | None) -> bytes:
        """Equal for pipelines that give equal answers, as far as that can be known."""
        import joblib

        model = self._trees and self._trees.digest()
        if model is None and version is None:
            return uuid.uuid4().bytes
        parts = "contributions", cuexplain.__version__, model, version, self.explainer.settings()
        return hashlib.sha256(joblib.hash(parts, "sha1").encode()).digest()

    def explain(self, X: Any, audience: str = "technical", top: int = 3) -> list[dict[str, Any]]:
        """One dict for each row of ``X``.

        Parameters
        ----------
        audience
            ``"technical"`` gives every feature's value and contribution. ``"business"`` gives the
            reasons for the decision in words.
        top
            The most reasons that a business answer lists.

        Returns
        -------
        list of dict
            Each has ``decision``, ``confidence`` and ``fallback``. Where ``fallback`` is true, the
            row was not explained, and ``global_importances`` describes the model instead.
        """
        deadline = None if self.timeout is None else time.monotonic() + self.timeout
        if not (type(top) is int and top > 0 and type(audience) is str and audience in _AUDIENCES):
            check_choice("audience", audience, _AUDIENCES)
            top = check_count("top", top)
        table = as_table(X)
        size = max(1, _CELLS_AT_ONCE // max(table.n_columns, 1))
        if table.n_rows <= size:
            return self._explain(table, audience, top, deadline)
        parts = (table.rows(part) for part in batches(table.n_rows, size))
        return [result for part in parts for result in self._explain(part, audience, top, deadline)]

    def _explain(
        self, table: Table, audience: str, top: int, deadline: float | None
    ) -> list[dict[str, Any]]:
        rows = self.explainer.features.align(table)
        if not table.n_rows:
            return []
        layout = self._layouts.get((table.names, table.n_columns), lambda: self._layout(rows))
        # Calling the model first makes bad input raise, and has the fallback ready in time.
        outputs, decisions = self._decider.decide(rows)
        host = table.on_host() if table.device.is_gpu else table
        cells = read_cells(host, self.explainer.adapter.absent)
        found, trouble = self._values(table, row_keys(self._key, host, cells), outputs, deadline)
        results = []
        for row, own, values, decision in zip(cells, outputs, found, decisions, strict=True):
            result = {"decision": decision.label, "confidence": decision.confidence}
            if audience == "technical":
                result |= self._technical(layout, row, own, values, decision)
            if values is None:
                result |= self._fallback(layout, decision, trouble, audience, top)
            elif audience == "business":
                pushes = self._decider.pushes(own, values, decision)
                result |= self._business(layout, row, pushes, decision, top)
            result["fallback"] = values is None
            results.append(result)
        return results

    def _layout(self, rows: Aligned) -> _Layout:
        members: list[list[int]] = [[] for _ in rows.shown.names]
        for column, player in enumerate(rows.shown.of_column.tolist()):
            members[player].append(column)
        labels = list(rows.given.names or self.explainer.features.labels)
        return _Layout(list(map(str, rows.shown.names)), labels, members, rows.columns.tolist())

    def _add_up(self, values: np.ndarray, outputs: np.ndarray) -> bool:
        """Whether one row's (players, outputs) lead to the live model's outputs."""
        base = self._decider.base
        allowed = self.explainer.allowed_error(float((abs(values).sum(axis=0) + abs(base)).max()))
        return bool(abs(values.sum(axis=0) + base - outputs).max() <= allowed)

    def _values(
        self, table: Table, keys: list[bytes], outputs: np.ndarray, deadline: float | None
    ) -> tuple[list[np.ndarray | None], str]:
        """Each row's (players, outputs), or None for a fallback; and why there is one."""
        values: list[np.ndarray | None] = [None] * len(keys)
        for row, stored in enumerate(self._cache.get(keys)):
            if stored is not None:
                kept = np.frombuffer(stored).reshape(-1, outputs.shape[1])
                values[row] = kept if self._add_up(kept, outputs[row]) else None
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
        n_rows, first = table.n_rows, _FIRST_TREE_ROWS if self._trees else _FIRST_ROWS
        while (start := len(found)) < n_rows and (deadline is None or time.monotonic() < deadline):
            stop = n_rows if deadline is None else min(n_rows, 2 * start + first)
            with rows_from(start):
                values = self._shap_values(
                    table if stop - start == n_rows else table.rows(slice(start, stop))
                )
            if not math.isfinite(np.add.reduce(values, None)):
                raise ModelError("The explainer returned NaN or infinity.")
            if not all(map(self._add_up, values, outputs[start:stop])):
                raise ChangedModelError(
                    "The explanation does not add up to what the model gives now. Make a new "
                    "explainer and a new pipeline if the model has changed."
                )
            found.extend(values)
            self._cache.put(
                [(k, v.tobytes()) for k, v in zip(keys[start:stop], values, strict=True)]
            )

    def _shap_values(self, table: Table) -> np.ndarray:
        # A table says more than its contents where it names an array's columns or was a Series.
        says_more = table.names is not None and (table.is_row or not isinstance(table, FrameTable))
        values = to_host(self.explainer.shap_values(table if says_more else table.native)).astype(
            np.float64, copy=False
        )
        return values.reshape(table.n_rows, -1, len(self._decider.base))

    def _technical(
        self,
        layout: _Layout,
        cells: Sequence[Any],
        outputs: np.ndarray,
        values: np.ndarray | None,
        decision: Decision,
    ) -> dict[str, Any]:
        contributions = [] if values is None else values[:, decision.output].tolist()
        return {
            "prediction": float(outputs[decision.output]),
            "base_value": float(self._decider.base[decision.output]),
            "scale": self.explainer.output.unit,
            "output": self._decider.output_names[decision.output],
            "features": [
                {"name": name, "value": value, "contribution": contribution}
                for name, value, contribution in zip(
                    layout.names, layout.values(cells), contributions, strict=False
                )
            ],
        }

    def _business(
        self,
        layout: _Layout,
        cells: Sequence[Any],
        pushes: np.ndarray,
        decision: Decision,
        top: int,
    ) -> dict[str, Any]:
        noise, reasons = _ROUNDING * abs(pushes).max(), []
        for player in np.argsort(-pushes, kind="stable")[:top].tolist():
            if pushes[player] > noise:
                name, value = layout.names[player], layout.value(player, cells)
                column = layout.own_columns[layout.members[player][0]]
                typical, is_category = (
                    (None, False) if isinstance(value, dict) else self._typical_value(column)
                )
                reasons.append(
                    {
                        "feature": name,
                        "value": value,
                        "typical": typical,
                        "strength": float(pushes[player]),
                        "text": describe(name, value, typical, is_category),
                    }
                )
        has_labels = self._decider.has_labels
        lead = "Main reasons"
        lead += (
            "" if has_labels else f" for being {'above' if decision.sign > 0 else 'below'} average"
        )
        why = f"{lead}: {'; '.join(reason['text'] for reason in reasons)}"
        why = why if reasons else "No feature pushed toward it"
        return {"reasons": reasons, "summary": f"{headline(decision, has_labels)}. {why}."}

    def _typical_value(self, column: int) -> tuple[Any, bool]:
        if self._reference is None:
            return None, False
        if column not in self._typical:
            value, is_category = overview.typical_value(
                self._reference_rows.table, self._reference.weights, column, self._coded
            )
            self._typical[column] = json_value(value), is_category
        return self._typical[column]  # type: ignore[no-any-return]

    def _fallback(
        self, layout: _Layout, decision: Decision, trouble: str, audience: str, top: int
    ) -> dict[str, Any]:
        shares = self._importances and [
            sum(self._importances[layout.own_columns[column]] for column in members)
            for members in layout.members
        ]
        ranked = sorted(zip(layout.names, shares, strict=False), key=lambda pair: -pair[1])
        ranked = ranked if audience == "technical" else [p for p in ranked[:top] if p[1] > 0]
        result: dict[str, Any] = {
            "fallback_reason": trouble,
            "global_importances": [{"feature": name, "share": share} for name, share in ranked],
        }
        if audience == "business":
            summary = headline(decision, self._decider.has_labels)
            summary += ". The reasons for this case are not available."
            if ranked:
                names = ", ".join(name for name, _ in ranked)
                summary += f" In general the model relies most on: {names}."
            result |= {"reasons": [], "summary": summary}
        return result

    def _global_importances(self, is_reference_given: bool) -> list[float]:
        """Each column's share, worked out now because a fallback has no time for it."""
        explainer, rows = self.explainer, self._reference_rows
        if is_reference_given:
            values = self._shap_values(as_table(sample(rows.table, _REFERENCE_ROWS)))
            totals = np.zeros(rows.table.n_columns)
            totals[rows.players.first_columns] = abs(values).sum(axis=(0, 2))
        elif self._trees and self._trees.has_cover:
            totals = overview.split_importances(self._trees)
        else:
            if len(rows.players) > _MOST_SWAPPED:
                return []
            try:
                totals = overview.swap_importances(
                    lambda table: explainer.outputs(explainer.features.align(table)),
                    self._reference,
                    rows.table,
                    rows.players,
                )
            except Exception:  # a model that is down for now must not stop a service from starting
                _log.warning("Fallbacks will have no global importances.", exc_info=True)
                return []
        return (totals / totals.sum()).tolist() if totals.any() else []


def _open_cache(cache: Any, most_bytes: int) -> Cache:
    if cache is None or cache is True:
        return MemoryCache(most_bytes)
    if cache is False:
        return Cache()
    if not isinstance(cache, (str, os.PathLike)):
        raise InputTypeError(f"cache must be None, False or a path, not {type(cache).__name__}.")
    return SQLiteCache(cache, most_bytes)
