"""The public explainer: it picks a search, and has the model check what comes back."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cuexplain.core.batching import batches, check_n_jobs, progress, run_threads
from cuexplain.core.device import manages_device, to_host
from cuexplain.core.errors import InputError, TooLargeError, check_count
from cuexplain.core.options import seed_from
from cuexplain.data.background import as_background
from cuexplain.data.rows import labels_for
from cuexplain.data.schema import Schema
from cuexplain.data.table import SparseTable, Table, as_table
from cuexplain.kernels.counterfactual_cells import nearest
from cuexplain.local.counterfactuals.batched import BatchedSearch
from cuexplain.local.counterfactuals.effort import Effort, Found
from cuexplain.local.counterfactuals.goal import Goal, read_goal
from cuexplain.local.counterfactuals.judge import Judge
from cuexplain.local.counterfactuals.result import Counterfactuals
from cuexplain.local.counterfactuals.space import Room, Space, single_columns
from cuexplain.local.counterfactuals.trees import Demands, TreeSearch, search_cells

_MOST_COLUMNS = 5000
_MOST_SPARSE_CELLS = 250_000_000
_SAMPLE_ROWS = 512  # real rows from which searches may set out
_REFERENCE_ROWS = 200  # real rows whose isolation plausibility is a percentile of
_ROWS_AT_ONCE = 256


class CounterfactualExplainer:
    """Finds the nearest rows for which a model gives a wanted class or response.

    Tree ensembles are searched among their thresholds, often with a proof that nothing is
    nearer. Other models are searched by batches of predictions. Every answer is checked with the
    model itself. Distance is L1 in standard deviations of ``data``, and 1 for a changed category.

    Parameters
    ----------
    model
        A fitted estimator, pipeline or booster, a torch module, or a function of rows.
    data
        Real rows. They give each column's scale, categories and default range.
    immutable
        Columns that may not change, by name or position.
    directions
        ``{column: "increase" | "decrease"}``: the only way in which a column may change.
    ranges
        ``{column: (low, high)}``, or ``{column: [categories]}``: where an answer's value must lie.
    response
        What a target range refers to: ``"probability"``, ``"raw"``, or ``"auto"`` (a
        classifier's probability, else ``predict``).
    categorical
        Numeric columns whose numbers are labels.
    continuous
        Columns that may take fractions although ``data`` has only whole numbers in them.
    time_limit
        Seconds for each row. With None the search does a small, fixed amount of work. With a
        number it goes on until it has a proof, stops improving, or runs out of time.
    is_gpu_model, device
        Where the model is called. The search itself runs on the CPU.
    n_jobs
        Threads, over rows, for tree ensembles.
    random_state
        The same seed gives a row the same answers, in any batch.

    Attributes
    ----------
    model, background
        The model, and ``data`` as a ``Background``.
    """

    @manages_device
    def __init__(
        self,
        model: Any,
        data: Any,
        *,
        immutable: Sequence[str | int] = (),
        directions: Mapping[Any, str] | None = None,
        ranges: Mapping[Any, Any] | None = None,
        response: str = "auto",
        categorical: Sequence[str | int] = (),
        continuous: Sequence[str | int] = (),
        time_limit: float | None = None,
        is_gpu_model: bool | None = None,
        device: str = "auto",
        n_jobs: int | None = None,
        random_state: int | None = 0,
    ) -> None:
        if time_limit is not None and not (isinstance(time_limit, numbers.Real) and time_limit > 0):
            raise InputError(f"time_limit must be None or seconds above 0, not {time_limit!r}.")
        self.model, self.background = model, as_background(data)
        self.time_limit, self.n_jobs = time_limit, check_n_jobs(n_jobs)
        self._seed = seed_from(random_state)
        table, weights = self.background.table, self.background.weights
        if table.n_columns > _MOST_COLUMNS:
            raise TooLargeError(
                f"data has {table.n_columns:,} columns, and counterfactuals take at most "
                f"{_MOST_COLUMNS:,}. Pass a function of the columns that may change."
            )
        self._judge = judge = Judge(model, table, response, is_gpu_model, device)
        self._data = _encoded(judge, table)
        chosen = np.random.default_rng(self._seed).permutation(table.n_rows)[:_SAMPLE_ROWS]
        self._sample, schema = self._data[chosen], judge.mixer.schema
        self._outputs = judge.outputs(self._sample)
        self._trees = TreeSearch.of(judge.predictor.estimator, schema, self._sample, self._outputs)

        order = judge.predictor.column_order(table)
        coded = [int(c if order is None else order[c]) for c in judge.encoded_columns]
        coded += self._trees.categorical_columns if self._trees else []
        self._space = Space(
            table,
            labels_for(table, judge.predictor.column_names),
            schema,
            self._data,
            weights,
            immutable=immutable,
            directions=directions,
            ranges=ranges,
            categorical=categorical,
            coded=coded,
            continuous=continuous,
        )
        own = chosen[:_REFERENCE_ROWS]
        self._isolation = np.sort(nearest(self._data[own], self._data, own, self._space.weight))

    @functools.cached_property
    def expected_value(self) -> Any:
        """The mean response over ``data``: a float, or one for each output."""
        mean = self.background.weights @ self._judge.outputs(self._data)
        return float(mean[0]) if len(mean) == 1 else mean

    @manages_device
    def __call__(
        self, X: Any, target: Any, k: int = 1, *, output: Any = None, silent: bool = False
    ) -> list[Counterfactuals]:
        """Search for each row of ``X``.

        Parameters
        ----------
        target
            A class label, or a ``(low, high)`` range of the response with None for an open end.
            For a binary classifier a range is of the second class.
        k
            How many answers to give. Each is sought among rows that leave alone a column of every
            earlier answer; when there are none, among rows at least 0.25 from them.
        output
            The class or output that a range is for, if there are several.

        Returns
        -------
        list of Counterfactuals
            One for each row.
        """
        k, given, data = check_count("k", k), as_table(X), self.background.table
        predictor = self._judge.predictor
        order = self.background.match(given, predictor.column_names)
        if isinstance(given, SparseTable) != isinstance(data, SparseTable):
            raise InputError("X and data must both be sparse or both be dense. Convert one.")
        table = given if order is None else given.select(order)
        goal = read_goal(target, output, predictor, self._outputs, self._judge.is_regressor)
        uses_trees = self._trees and not (goal.label is not None and self._judge.has_own_labels)
        demands = self._trees.demands(goal) if self._trees and uses_trees else None
        if not table.n_rows:
            return []
        judge, is_single = self._judge.widened(table), single_columns(table)
        origins = _encoded(judge, table)
        rooms = [self._space.room(origin, is_single, row) for row, origin in enumerate(origins)]
        results: list[Counterfactuals] = []
        with progress(len(rooms), silent) as advance:
            for part in batches(len(rooms), _ROWS_AT_ONCE):
                job = _Job(self, judge, goal, demands, rooms[part], k)
                job.run(advance)
                results += job.results(table, order, target)
        return results


def _encoded(judge: Judge, table: Table) -> np.ndarray:
    if isinstance(table, SparseTable) and table.n_rows * table.n_columns > _MOST_SPARSE_CELLS:
        raise TooLargeError(
            f"Counterfactuals hold sparse rows as dense ones, at most {_MOST_SPARSE_CELLS:,} "
            "cells. Pass fewer rows, for example with cuexplain.sample."
        )
    return np.ascontiguousarray(to_host(judge.mixer.encode(table)), np.float64)


class _Job:
    """Some rows' searches. Their answers go to the model together, since a call costs most."""

    def __init__(
        self,
        explainer: CounterfactualExplainer,
        judge: Judge,
        goal: Goal,
        demands: Demands | None,
        rooms: list[Room],
        k: int,
    ) -> None:
        self.explainer, self.space, self.judge = explainer, explainer._space, judge
        self.goal, self.demands, self.rooms, self.k = goal, demands, rooms, k
        self.origins = np.array([room.origin for room in rooms])
        self.found = [Found() for _ in rooms]
        self.spent = [0.0] * len(rooms)

    def run(self, advance: Any) -> None:
        rows = list(range(len(self.rooms)))
        if self.demands is not None:
            self._search_trees(rows, advance, safely=False)
            if rejected := self._check():  # on the very end of a range, the model rounded outward
                self._search_trees(rejected, lambda done: None, safely=True)
                self._check()
        else:
            self._check()
        short = [row for row in rows if self._wants_more(row)]
        for row in short:
            room, found, effort = self.rooms[row], self.found[row], self._effort(row)
            sample = self.explainer._sample
            search = BatchedSearch(self.judge, self.goal, self.space, room, sample, self._rng())
            search.search(self.k, effort, found)
            advance(self.demands is None)
        if short:
            self._check()

    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(self.explainer._seed)

    def _effort(self, row: int) -> Effort:
        return Effort(self.explainer.time_limit, self.spent[row])

    def _wants_more(self, row: int) -> bool:
        found = self.found[row]
        is_hopeless = found.proved and not found.rows
        return len(found.rows) < self.k and not is_hopeless and not self.is_there[row]

    def _search_trees(self, rows: list[int], advance: Any, *, safely: bool) -> None:
        trees, demands = self.explainer._trees, self.demands
        assert trees is not None and demands is not None
        ranks = trees.ranks(self.origins, self.judge.mixer.schema)
        tables = {row: trees.cells(self.space, self.rooms[row].grid) for row in rows}

        def search(row: int) -> None:
            if (cells := tables[row]) is not None:
                effort = self._effort(row)
                task = self.space, self.rooms[row], ranks[row], demands, self.k
                self.found[row] = search_cells(cells, *task, effort, self._rng(), safely=safely)
                self.spent[row] = effort.spent
            advance(1)

        run_threads(search, rows, self.explainer.n_jobs)

    def _check(self) -> list[int]:
        """Have the model predict all rows and answers. Returns the rows that lost an answer."""
        answers = [answer for found in self.found for answer in found.rows]
        outputs, is_met = self.judge(np.vstack([self.origins, *answers]), self.goal)
        responses, count = outputs[:, self.goal.output], len(self.rooms)
        self.before, self.after = responses[:count], []
        self.is_there = is_met[:count] & [room.may_stay.all() for room in self.rooms]
        rejected, stop = [], count
        for row, found in enumerate(self.found):
            own = np.arange(stop, stop := stop + len(found.rows))
            if self.is_there[row]:
                found.rows, found.proved, own = [self.origins[row]], True, np.array([row])
            elif not is_met[own].all():
                found.rows = [
                    answer for answer, i in zip(found.rows, own, strict=True) if is_met[i]
                ]
                found.proved, own = found.proved and bool(is_met[own[0]]), own[is_met[own]]
                rejected.append(row)
            self.after.append(responses[own])
        return rejected

    def results(self, like: Table, order: np.ndarray | None, target: Any) -> list[Counterfactuals]:
        explainer, schema, width = self.explainer, self.judge.mixer.schema, like.n_columns
        shown = np.arange(width) if order is None else np.argsort(order)
        names = like.labels if like.names else self.space.labels
        results, answers = [], []
        for row, (room, found) in enumerate(zip(self.rooms, self.found, strict=True)):
            rows = np.reshape(found.rows, (-1, width))
            distances = self.space.distances(rows, room.origin)
            ranking = np.argsort(distances, kind="stable")
            answers.append(rows := rows[ranking])
            gaps = nearest(rows, explainer._data, np.full(len(rows), -1), self.space.weight)
            plausibility = 100 * (explainer._isolation >= gaps[:, None]).mean(axis=1)
            changes = [
                {
                    names[c]: (
                        schema.fields[c].value(room.origin[c]),
                        schema.fields[c].value(new[c]),
                    )
                    for c in shown[room.moved(new)[shown]]
                }
                for new in rows
            ]
            results.append(
                Counterfactuals(
                    rows=None,
                    predictions=like.device.put(self.after[row][ranking]),
                    original_prediction=float(self.before[row]),
                    distances=like.device.put(distances[ranking]),
                    changes=changes,
                    plausibility=like.device.put(plausibility),
                    proved=found.proved,
                    reason=self._reason(row),
                    target=target,
                )
            )
        for result, table in zip(results, _as_tables(answers, schema, like), strict=True):
            result.rows = (table if order is None else table.select(shown)).native
        return results

    def _reason(self, row: int) -> str | None:
        found, room = self.found[row], self.rooms[row]
        if self.is_there[row]:
            return "The row already meets the target."
        if found.rows:
            is_short = len(found.rows) < self.k
            return f"Only {len(found.rows)} distinct answers were found." if is_short else None
        if (room.low > room.high).all():
            return "None exists: the constraints let no column change."
        if found.proved:
            return (
                "None exists within the constraints. Free more columns, or widen their ranges, "
                "which by default are those of the data."
            )
        return "None was found, though one may exist. Loosen the constraints or raise time_limit."


def _as_tables(answers: list[np.ndarray], schema: Schema, like: Table) -> list[Table]:
    """Encoded rows as tables with the kind and dtypes of ``like``."""
    own, tables = Schema.of(like), []
    for rows in answers:
        if own.is_plain and schema.is_plain:
            tables.append(as_table(own.decode(rows)))
        else:  # the two may number their categories differently
            table = as_table(schema.decode(rows))
            wider = own.widened(table)
            tables.append(as_table(wider.decode(wider.encode(table))))
    return tables
