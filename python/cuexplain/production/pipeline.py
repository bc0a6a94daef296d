"""Explanations for a service: JSON for two audiences, with a cache, a timeout and a fallback."""

from __future__ import annotations

import functools
import logging
import math
import numbers
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cuexplain.core.batching import MIB
from cuexplain.core.errors import (
    InputError,
    InputTypeError,
    ModelError,
    TooLargeError,
    check_choice,
    check_count,
)
from cuexplain.core.memo import Memo
from cuexplain.data.background import as_background, sample
from cuexplain.data.table import Table, as_table
from cuexplain.models.inputs import rows_from
from cuexplain.production import overview
from cuexplain.production.cache import Cache, MemoryCache, SQLiteCache
from cuexplain.production.deadline import Workers
from cuexplain.production.decisions import Decider, Decision, describe, headline
from cuexplain.production.rows import json_value, read_cells, row_keys
from cuexplain.production.served import ChangedModelError, ServedCalls, ServedTrees, serve

_AUDIENCES = ("technical", "business")
_CALLERS_FAULTS = (InputError, InputTypeError, TooLargeError, ChangedModelError)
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
        cache_bytes: int = 64 * MIB,
        workers: int = 2,
    ) -> None:
        is_number = isinstance(timeout, numbers.Real) and not isinstance(timeout, bool)
        if timeout is not None and not (is_number and timeout > 0):
            raise InputError(f"timeout must be None or seconds above 0, not {timeout!r}.")
        self.explainer, self.timeout = explainer, timeout
        self._served = served = serve(explainer)
        self._decider = Decider(served, labels, threshold, output)
        self._workers = Workers(check_count("workers", workers))
        self._layouts = Memo(8)
        # Outputs summed from values are off by rounding, which must not break a forest's ties.
        is_single = getattr(explainer, "dtype", None) is np.float32
        is_single |= str(getattr(explainer, "device", "")).startswith("cuda")
        self._rounding = 1e-6 if is_single else 1e-12
        self._reference = served.background if reference is None else as_background(reference)
        self._reference_table: Any = self._reference and served.ordered(
            self._reference.table, "the reference"
        )
        self._coded = set(served.ensemble.inputs.levels if isinstance(served, ServedTrees) else ())
        self._typical: dict[int, Any] = {}
        self._importances = self._global_importances(reference is not None)
        self._cache = _open_cache(cache, check_count("cache_bytes", cache_bytes, 1024))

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
        layout = self._layouts.get((table.names, table.n_columns), lambda: self._layout(table))
        if not table.n_rows:
            return []
        host = table.on_host() if table.device.is_gpu else table
        cells = read_cells(host, self._served.absent)
        answers, trouble = self._answers(table, host, cells, deadline)
        results, shape = [], (-1, len(self._served.base))
        rounding = 1e-6 if table.device.is_gpu else self._rounding
        for row, stored in zip(cells, answers, strict=True):
            answer = np.frombuffer(stored).reshape(shape)
            decision = self._decider.decide(*answer[:2].tolist(), rounding)  # type: ignore[call-arg]
            result = {"decision": decision.label, "confidence": decision.confidence}
            if audience == "technical":
                result |= self._technical(layout, row, answer, decision)
            if len(answer) == 2:
                result |= self._fallback(layout, decision, trouble, audience, top)
            elif audience == "business":
                result |= self._business(layout, row, answer, decision, top)
            result["fallback"] = len(answer) == 2
            results.append(result)
        return results

    def _layout(self, table: Table) -> _Layout:
        order = self._served.order(table)
        ours = self._served.players(table if order is None else table.select(order))
        players, _ = ours.seen_from(order)
        members: list[list[int]] = [[] for _ in players.names]
        for column, player in enumerate(players.of_column.tolist()):
            members[player].append(column)
        return _Layout(
            list(map(str, players.names)),
            self._served.labels(table),
            members,
            list(range(table.n_columns)) if order is None else np.argsort(order).tolist(),
        )

    def _answers(
        self, table: Table, host: Table, cells: list[Any], deadline: float | None
    ) -> tuple[list[Any], str]:
        """Each row's answer as bytes, only its first two lines for a fallback; and why, if so."""
        served = self._served
        # Digesting a live model is worth its cost only to a cache.
        needs_state = type(self._cache) is not Cache or isinstance(served, ServedTrees)
        state = served.state() if needs_state else None
        keys = None if state is None else row_keys(state, host, cells)
        answers: list[Any] = [None] * len(cells) if keys is None else self._cache.get(keys)
        missing = [row for row, answer in enumerate(answers) if answer is None]
        if not missing:
            return answers, ""
        rows = _take(table, missing)
        # Calling the model first makes bad input raise, and has the fallback ready in time.
        predictions = served.predict(rows) if isinstance(served, ServedCalls) else None
        found: list[bytes] = []
        keys = keys and [keys[row] for row in missing]
        rows = rows if deadline is None else rows.copy()  # late work outlives the caller's table
        job = functools.partial(self._work, rows, predictions, state, keys, found, deadline)
        trouble = "timeout"
        try:
            job() if deadline is None else self._workers.run(job, deadline)
        except _CALLERS_FAULTS:
            raise
        except Exception as error:
            _log.warning("The explainer failed, so rows get a fallback.", exc_info=True)
            trouble = type(error).__name__  # its message may quote other people's data
        done = found.copy()
        if len(done) < len(missing):
            late = slice(len(done), None)
            predictions = (
                served.predict(rows.rows(late)) if predictions is None else predictions[late]
            )
            done += [prediction.tobytes() for prediction in predictions]
        for row, answer in zip(missing, done, strict=True):
            answers[row] = answer
        return answers, trouble

    def _work(
        self,
        table: Table,
        predictions: np.ndarray | None,
        state: bytes | None,
        keys: list[bytes] | None,
        found: list[bytes],
        deadline: float | None,
    ) -> None:
        """Add answers to ``found``. Batches double, so late work at most doubles the time spent."""
        served, n_rows = self._served, table.n_rows
        while (start := len(found)) < n_rows and (deadline is None or time.monotonic() < deadline):
            stop = n_rows if deadline is None else min(n_rows, 2 * start + served.first_rows)
            rows = table if stop - start == n_rows else table.rows(slice(start, stop))
            own = None if predictions is None else predictions[start:stop]
            with rows_from(start):
                answers = served.answer(rows, own)
            if not math.isfinite(np.add.reduce(answers, None)):
                raise ModelError("The explainer returned NaN or infinity.")
            stored = [answer.tobytes() for answer in answers]
            may_keep = served.confirm(state, rows, own)
            found += stored
            if may_keep and keys is not None:
                self._cache.put(list(zip(keys[start:stop], stored, strict=True)))

    def _technical(
        self, layout: _Layout, cells: Sequence[Any], answer: np.ndarray, decision: Decision
    ) -> dict[str, Any]:
        prediction, _, *contributions = answer[:, decision.output].tolist()
        return {
            "prediction": prediction,
            "base_value": float(self._served.base[decision.output]),
            "scale": self._served.scale,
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
        answer: np.ndarray,
        decision: Decision,
        top: int,
    ) -> dict[str, Any]:
        pushes = self._decider.pushes(answer, decision)
        noise = self._rounding * max(map(abs, pushes))
        reasons = []
        for player in sorted(range(len(pushes)), key=pushes.__getitem__, reverse=True)[:top]:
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
                        "strength": pushes[player],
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
                self._reference_table, self._reference.weights, column, self._coded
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
        served, table = self._served, self._reference_table
        if is_reference_given:
            values = served.values(as_table(sample(table, _REFERENCE_ROWS)))
            totals = np.zeros(table.n_columns)
            totals[served.players(table).first_columns] = abs(values).sum(axis=(0, 2))
        elif isinstance(served, ServedTrees) and served.ensemble.has_cover:
            totals = overview.split_importances(served.ensemble)
        else:
            players = served.players(table)
            if len(players) > _MOST_SWAPPED:
                return []
            try:
                totals = overview.swap_importances(
                    lambda rows: served.predict(rows)[:, 0], self._reference, table, players
                )
            except Exception:  # a model that is down for now must not stop a service from starting
                _log.warning("Fallbacks will have no global importances.", exc_info=True)
                return []
        return (totals / totals.sum()).tolist() if totals.any() else []


def _take(table: Table, rows: list[int]) -> Table:
    return table if len(rows) == table.n_rows else table.rows(np.array(rows))


def _open_cache(cache: Any, most_bytes: int) -> Cache:
    if cache is None or cache is True:
        return MemoryCache(most_bytes)
    if cache is False:
        return Cache()
    if not isinstance(cache, (str, os.PathLike)):
        raise InputTypeError(f"cache must be None, False or a path, not {type(cache).__name__}.")
    return SQLiteCache(cache, most_bytes)
