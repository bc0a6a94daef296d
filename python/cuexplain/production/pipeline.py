"""Explanations for a service: JSON for two audiences, with a cache, a timeout and a fallback."""

from __future__ import annotations

import copy
import numbers
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from cuexplain.core.batching import MIB, batches
from cuexplain.core.errors import InputError, InputTypeError, check_choice, check_count
from cuexplain.core.memo import Memo
from cuexplain.data.features import Aligned
from cuexplain.data.frames import make_frame
from cuexplain.data.table import Table
from cuexplain.decisions.codebook import Codebook
from cuexplain.explain.base import BaseExplainer
from cuexplain.models.inputs import rows_from
from cuexplain.production.answers import Answers
from cuexplain.production.decisions import Decider
from cuexplain.production.overview import Overview
from cuexplain.production.requests import RequestReader
from cuexplain.production.rows import json_value, read_cells
from cuexplain.production.table import DecisionTable
from cuexplain.production.values import ValueSource, shap_values

_AUDIENCES = ("technical", "business")
_CELLS_AT_ONCE = 2**20  # as Python objects
_TABLE_CELLS_AT_ONCE = 2**22  # as numbers


class ExplanationPipeline:
    """Turns rows into decisions and explanations that are ready for ``json.dumps``.

    One pipeline may serve many threads, and may be pickled or forked.

    Parameters
    ----------
    explainer : explainer
        A cuexplain explainer that has ``shap_values``.
    cache : path or False, optional
        None keeps answers in memory, a path keeps them in an SQLite file, and False keeps none.
    timeout : float, optional
        Seconds after which the rows that are not explained yet get a fallback.
    labels : list or dict, optional
        What to call the decisions: a list in the order of the classes, or a dict by class. With a
        ``threshold`` on any other output, the labels for below it and for at or above it.
    threshold : float, optional
        The probability of the second class at or above which it is decided. For a model without
        probabilities, the same for its output. By default the model's own ``predict`` decides.
    output : class label or int, optional
        The name or position of the output to decide on, for a model with several.
    reference : table, optional
        Rows that give typical values and global importances, in place of the background.
    codes : dict, optional
        ``{feature: code}`` or ``{feature: (code, wording)}``, as in ``reason_codes``.
    exclude : list, default=()
        Features or codes that are never given as reasons.
    toward : label or str, optional
        A label, a class, ``"higher"`` or ``"lower"`` that reasons push toward, in place of each
        row's own decision.
    id_column : str, optional
        A column, or a key of dicts, that is copied to each answer. By default ``"id"``, if the rows
        have one and the model does not.
    version : str, optional
        Names this version of the model, so that other pipelines and processes can share its cached
        answers. Tree models need none.
    cache_bytes : int, default=64 MiB
        The most bytes that the cache holds.
    workers : int, default=2
        With a ``timeout``, how many requests are explained at once, late ones included.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> import cuexplain
    >>> X = pd.DataFrame({"income": [20, 30, 60, 80], "age": [30, 50, 30, 50]})
    >>> model = DecisionTreeClassifier().fit(X, ["decline", "decline", "approve", "approve"])
    >>> pipeline = cuexplain.ExplanationPipeline(
    ...     cuexplain.TreeExplainer(model), codes={"income": ("R01", "Income is too low")}
    ... )
    >>> (answer,) = pipeline.explain({"id": "A7", "income": 25, "age": 41}, "business")
    >>> answer["id"], answer["summary"]
    ('A7', 'The decision is decline (probability over 99%). Main reasons: Income is too low.')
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
        codes: Mapping[Any, Any] | None = None,
        exclude: Sequence[Any] = (),
        toward: Any = None,
        id_column: str | None = None,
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
        self._decider = decider = Decider(explainer, labels, threshold, output, toward)
        self._codes, self._exclude = copy.copy(codes), copy.copy(exclude)
        if explainer.features.is_named:  # a position means the same in every request
            book = Codebook(explainer.feature_names, codes, exclude)
            self._codes, self._exclude = book.by_name()
        self._overview = Overview(explainer, reference)
        self._reader = RequestReader(explainer, id_column)
        self._answers = Memo(8)
        cache_bytes = check_count("cache_bytes", cache_bytes, 1024)
        workers = check_count("workers", workers)
        self._values = ValueSource(explainer, decider.base, cache, cache_bytes, version, workers)

    def explain(self, X: Any, audience: str = "technical", top: int = 3) -> list[dict[str, Any]]:
        """One dict for each row of ``X``.

        Parameters
        ----------
        X : table, dict or list of dict
            Rows. A dict is one row, with None for a missing value.
        audience : {"technical", "business"}, default="technical"
            ``"technical"`` gives every feature's value and contribution. ``"business"`` gives the
            reasons for the decision in words.
        top : int, default=3
            The most reasons that a business answer lists.

        Returns
        -------
        list of dict
            Each has ``score``, ``decision``, ``confidence`` and ``fallback``, and the row's id if
            it has one. Where ``fallback`` is true, the row was not explained, and
            ``global_importances`` describes the model instead.
        """
        deadline = None if self.timeout is None else time.monotonic() + self.timeout
        if not (type(top) is int and top > 0 and type(audience) is str and audience in _AUDIENCES):
            check_choice("audience", audience, _AUDIENCES)
            top = check_count("top", top)
        table, ids = self._reader.read(X)
        results: list[dict[str, Any]] = []
        for start, rows in self._batches(table, _CELLS_AT_ONCE):
            with rows_from(start):
                results += self._explain(rows, audience, top, deadline)
        if ids is None:
            return results
        key = self._reader.id_column
        return [{key: json_value(own)} | result for own, result in zip(ids, results, strict=True)]

    def _explain(
        self, rows: Aligned, audience: str, top: int, deadline: float | None
    ) -> list[dict[str, Any]]:
        table, answers = rows.given, self._answers_for(rows)
        # Calling the model first makes bad input raise, and has the fallback ready in time.
        decisions = self._decider.decide(rows)
        host = table.on_host() if table.device.is_gpu else table
        cells = read_cells(host, self.explainer.adapter.absent)
        values, trouble = self._values.get(table, cells, decisions.outputs, deadline)
        return answers.write(decisions, cells, values, trouble, audience, top)

    def reason_codes(self, X: Any, top: int = 4, library: str | None = None) -> Any:
        """A table of decisions and their reasons, for many rows at once.

        It does not use the cache, and has no timeout and no fallback.

        Parameters
        ----------
        X : table, dict or list of dict
            At least one row.
        top : int, default=4
            The most reasons for a row.
        library : str, optional
            ``"pandas"``, ``"polars"``, ``"pyarrow"`` or ``"cudf"``. By default, the first
            installed.

        Returns
        -------
        DataFrame
            With the index of ``X``: the id if there is one, ``score``, ``decision``, and the
            columns of ``cuexplain.reason_codes``.
        """
        table, ids = self._reader.read(X)
        if table is None or not table.n_rows:
            raise InputError("X has no rows. Pass at least one.")
        parts = []
        for start, rows in self._batches(table, _TABLE_CELLS_AT_ONCE):
            layout = DecisionTable(self._decider, self._answers_for(rows).codebook, top)
            with rows_from(start):
                decisions = self._decider.decide(rows)
                parts.append(layout.columns(decisions, shap_values(self.explainer, rows.given)))
        columns = {title: np.concatenate([part[title] for part in parts]) for title in parts[0]}
        first = {} if ids is None else {self._reader.id_column: ids}
        return make_frame(first | columns, library, table.index)

    def _batches(self, table: Table | None, most_cells: int) -> Iterator[tuple[int, Aligned]]:
        if table is None:
            return
        whole = self.explainer.features.align(table)
        for part in batches(table.n_rows, most_cells // max(table.n_columns, 1)):
            is_whole = part.stop - part.start == table.n_rows
            yield part.start, whole if is_whole else self.explainer.features.align(table.rows(part))

    def _answers_for(self, rows: Aligned) -> Answers:
        def build() -> Answers:
            names = list(map(str, rows.shown.names))
            codebook = Codebook(names, self._codes, self._exclude)
            return Answers(self.explainer, self._decider, self._overview, codebook, rows)

        return self._answers.get((rows.given.names, rows.given.n_columns), build)
