"""The public explainer: it picks a search, and has the model check what comes back."""

from __future__ import annotations

import numbers
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cuexplain.core.batching import BRIEF_STEPS, batches, progress, run_threads
from cuexplain.core.device import manages_device, to_host
from cuexplain.core.errors import (
    ChangedModelError,
    InputError,
    TooLargeError,
    UnsupportedModelError,
    check_count,
)
from cuexplain.data.background import as_background
from cuexplain.data.features import Aligned
from cuexplain.data.schema import Schema
from cuexplain.data.table import SparseTable, Table, as_table
from cuexplain.explain.calling import CallingExplainer
from cuexplain.kernels.counterfactual_cells import nearest
from cuexplain.local.counterfactuals.batched import BatchedSearch
from cuexplain.local.counterfactuals.constraints import Constraints, RowConstraints, single_columns
from cuexplain.local.counterfactuals.effort import Effort, Found
from cuexplain.local.counterfactuals.evaluator import Evaluator
from cuexplain.local.counterfactuals.goal import Goal, read_goal
from cuexplain.local.counterfactuals.result import Counterfactuals
from cuexplain.local.counterfactuals.trees import LinearGoal, TreeSearch, search_cells
from cuexplain.models.adapters import as_model
from cuexplain.models.structures import trees_of

_MOST_COLUMNS = 5000
_MOST_SPARSE_CELLS = 250_000_000
_SAMPLE_ROWS = 512  # real rows from which searches may set out
_REFERENCE_ROWS = 200  # real rows whose isolation plausibility is a percentile of
_ROWS_AT_ONCE = 256
_PROBE_ROWS = 64


class CounterfactualExplainer(CallingExplainer):
    """Finds the nearest rows for which a model gives a wanted class or response.

    Tree ensembles are searched among their thresholds, often with a proof that nothing is
    nearer. Other models are searched by batches of predictions. Every answer is checked with the
    model itself. Distance is L1 in standard deviations of ``data``, and 1 for a changed category.

    Parameters
    ----------
    model : object
        A fitted estimator, pipeline or booster, a torch module, or a function of rows.
    data : table or Background
        Real rows. They give each column's scale, categories and default range.
    immutable : list of str or int, default=()
        Columns that may not change, by name or position.
    directions : dict, optional
        ``{column: "increase" | "decrease"}``: the only way in which a column may change.
    ranges : dict, optional
        ``{column: (low, high)}``, or ``{column: [categories]}``: where an answer's value must lie.
    steps : dict, optional
        ``{column: size}``: the column changes only by whole steps from the row's own value. The
        step of a time is a timedelta.
    costs : dict, optional
        ``{column: factor}``: a change in the column counts so many times in the distance.
    max_changes : int, optional
        The most columns that one answer changes.
    response : {"auto", "probability", "raw"}, default="auto"
        What a target range refers to: ``"probability"``, ``"raw"``, or ``"auto"`` (a classifier's
        probability, else ``predict``).
    categorical : list of str or int, default=()
        Numeric columns whose numbers are labels.
    continuous : list of str or int, default=()
        Columns that may take fractions although ``data`` has only whole numbers in them.
    time_limit : float, optional
        Seconds for each row. With None the search does a small, fixed amount of work. With a number
        it goes on until it has a proof, stops improving, or runs out of time.
    is_gpu_model : bool, optional
        Whether the model takes GPU arrays. By default, inferred from the model and the data.
    device : str, default="auto"
        Where the model is called. The search itself runs on the CPU.
    n_jobs : int, optional
        Threads, over rows, for tree ensembles.
    random_state : int or None, default=0
        The same seed gives a row the same answers, in any batch.

    Attributes
    ----------
    model : object
        The model.
    background : Background
        The rows of ``data``.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> import cuexplain
    >>> X = pd.DataFrame({"amount": [1000, 2050, 3000, 4020]})
    >>> model = DecisionTreeClassifier().fit(X, ["approve", "approve", "refuse", "refuse"])
    >>> explainer = cuexplain.CounterfactualExplainer(model, X, steps={"amount": 100})
    >>> explainer(X[3:], "approve")[0].changes
    [{'amount': (4020, 2520)}]
    """

    method = "counterfactuals"

    @manages_device
    def __init__(
        self,
        model: Any,
        data: Any,
        *,
        immutable: Sequence[str | int] = (),
        directions: Mapping[Any, str] | None = None,
        ranges: Mapping[Any, Any] | None = None,
        steps: Mapping[Any, Any] | None = None,
        costs: Mapping[Any, float] | None = None,
        max_changes: int | None = None,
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
        background, adapter = as_background(data), as_model(model)
        if adapter.gives_labels(adapter.bound_method or ""):
            adapter.bound_method = None  # scores guide better than labels
        super().__init__(
            adapter,
            background,
            response=response,
            is_gpu_model=is_gpu_model,
            device=device,
            n_jobs=n_jobs,
            random_state=random_state,
        )
        self.time_limit, table = time_limit, self._data
        if table.n_columns > _MOST_COLUMNS:
            raise TooLargeError(
                f"data has {table.n_columns:,} columns, and counterfactuals take at most "
                f"{_MOST_COLUMNS:,}. Pass a function of the columns that may change."
            )
        self._evaluator = Evaluator(self._mixer)
        self._rows = _encoded(self._evaluator, table)
        chosen = np.random.default_rng(self._seed).permutation(table.n_rows)[:_SAMPLE_ROWS]
        self._sample, schema = self._rows[chosen], self._mixer.schema
        self._remember_fit(_PROBE_ROWS)
        self._outputs = self._probe[1]
        self.output = self.predictor.output(self._outputs.shape[1])
        self._trees = TreeSearch.of(self.predictor, table, schema, self._sample, self.output.count)
        if self._trees is None:  # only its outputs may show whether it gives labels or chances
            self._outputs = self._evaluator.outputs(self._sample)

        coded = [*self.adapter.category_columns()]
        coded += self._trees.categorical_columns if self._trees else []
        self._constraints = Constraints(
            table,
            self.features,
            schema,
            self._rows,
            self._weights,
            immutable=immutable,
            directions=directions,
            ranges=ranges,
            categorical=categorical,
            coded=coded,
            continuous=continuous,
            steps=steps,
            costs=costs,
            max_changes=max_changes,
        )
        own = chosen[:_REFERENCE_ROWS]
        self._isolation = np.sort(
            _nearest(self._rows[own], self._rows, own, self._constraints.weight)
        )

    @property
    def _expected(self) -> np.ndarray:  # type: ignore[override]
        self._check_fit()
        return self._weights @ self._evaluator.outputs(self._rows)  # type: ignore[no-any-return]

    def _probed(self, rows: Table) -> np.ndarray:
        return self._evaluator.outputs(_encoded(self._evaluator, rows))

    @manages_device
    def __call__(
        self, X: Any, target: Any, k: int = 1, *, output: Any = None, silent: bool = False
    ) -> list[Counterfactuals]:
        """Search for counterfactuals of each row of ``X``.

        Parameters
        ----------
        X : table
            The rows to change.
        target : class label or (low, high)
            A class label, or a ``(low, high)`` range of the response with None for an open end. For
            a binary classifier a range is of the second class.
        k : int, default=1
            How many answers to give. To keep them varied, each must leave unchanged some column
            that each earlier answer changed, or failing that, lie at least 0.25 from the earlier
            ones.
        output : class label or int, optional
            The class or output that a range is for, if there are several.
        silent : bool, default=False
            Whether to hide the progress bar.

        Returns
        -------
        list of Counterfactuals
            One for each row.
        """
        return self._run(X, target=target, k=check_count("k", k), output=output, silent=silent)[1]  # type: ignore[no-any-return]

    def _explain(  # type: ignore[override]
        self, rows: Aligned, *, target: Any, k: int, output: Any, silent: bool
    ) -> list[Counterfactuals]:
        table = rows.table
        if isinstance(table, SparseTable) != isinstance(self._data, SparseTable):
            raise InputError("X and data must both be sparse or both be dense. Convert one.")
        goal = read_goal(target, output, self.predictor, self._outputs)
        uses_trees = not (goal.label is not None and self._evaluator.has_own_labels)
        linear_goal = self._trees.linear_goal(goal) if self._trees and uses_trees else None
        if not table.n_rows:
            return []
        evaluator, is_single = Evaluator(self._mixer.prepared_for(rows)), single_columns(table)
        origins = _encoded(evaluator, table)
        row_limits = [
            self._constraints.for_row(origin, is_single, row) for row, origin in enumerate(origins)
        ]
        results: list[Counterfactuals] = []
        with progress(len(row_limits), silent) as advance:
            for part in batches(len(row_limits), _ROWS_AT_ONCE):
                job = _Job(self, evaluator, goal, linear_goal, row_limits[part], k)
                job.run(advance)
                results += job.results(table, rows.order, target)
        # No call to the model can confirm that no answer exists, so the trees are read again.
        if self._trees and any(result.proved and not len(result.distances) for result in results):
            try:
                now = trees_of(as_model(self.model).decomposition(self.predictor.method)[0])
            except UnsupportedModelError:
                now = None
            if now is None or not now.has_trees_of(self._trees.model.ensemble):
                raise ChangedModelError
        return results


def _nearest(
    rows: np.ndarray, data: np.ndarray, skip: np.ndarray, weight: np.ndarray
) -> np.ndarray:
    """``nearest``, in calls that are short enough for Ctrl-C."""
    found = np.empty(len(rows))
    for part in batches(len(rows), int(BRIEF_STEPS / 4 / data.size)):
        found[part] = nearest(rows[part], data, skip[part], weight)
    return found


def _encoded(evaluator: Evaluator, table: Table) -> np.ndarray:
    if isinstance(table, SparseTable) and table.n_rows * table.n_columns > _MOST_SPARSE_CELLS:
        raise TooLargeError(
            f"Counterfactuals hold sparse rows as dense ones, at most {_MOST_SPARSE_CELLS:,} "
            "cells. Pass fewer rows, for example with cuexplain.sample."
        )
    return np.ascontiguousarray(to_host(evaluator.mixer.encode(table)), np.float64)


class _Job:
    """Some rows' searches. Their answers go to the model together, since a call costs most."""

    def __init__(
        self,
        explainer: CounterfactualExplainer,
        evaluator: Evaluator,
        goal: Goal,
        linear_goal: LinearGoal | None,
        row_limits: list[RowConstraints],
        k: int,
    ) -> None:
        self.explainer, self.constraints, self.evaluator = (
            explainer,
            explainer._constraints,
            evaluator,
        )
        self.goal, self.linear_goal, self.row_limits, self.k = goal, linear_goal, row_limits, k
        self.origins = np.array([limits.origin for limits in row_limits])
        self.found = [Found() for _ in row_limits]
        self.spent, self.stop = [0.0] * len(row_limits), threading.Event()

    def run(self, advance: Any) -> None:
        rows = list(range(len(self.row_limits)))
        if self.linear_goal is not None:
            self._search_trees(rows, advance, safely=False)
            if rejected := self._check():  # on the very end of a range, the model rounded outward
                self._search_trees(rejected, lambda done: None, safely=True)
                self._check()
        else:
            self._check()
        short = [row for row in rows if self._wants_more(row)]
        for row in short:
            limits, found, effort = self.row_limits[row], self.found[row], self._effort(row)
            sample = self.explainer._sample
            search = BatchedSearch(
                self.evaluator, self.goal, self.constraints, limits, sample, self._rng()
            )
            search.search(self.k, effort, found)
            advance(self.linear_goal is None)
        if short:
            self._check()

    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(self.explainer._seed)

    def _effort(self, row: int) -> Effort:
        return Effort(self.explainer.time_limit, self.spent[row], self.stop)

    def _wants_more(self, row: int) -> bool:
        found = self.found[row]
        is_hopeless = found.proved and not found.rows
        return len(found.rows) < self.k and not is_hopeless and not self.is_there[row]

    def _search_trees(self, rows: list[int], advance: Any, *, safely: bool) -> None:
        trees, linear_goal = self.explainer._trees, self.linear_goal
        assert trees is not None and linear_goal is not None
        ranks = trees.ranks(self.origins, self.evaluator.mixer.schema)
        tables = {row: trees.cells(self.constraints, self.row_limits[row].grid) for row in rows}

        def search(row: int) -> None:
            if (cells := tables[row]) is not None:
                effort = self._effort(row)
                task = self.constraints, self.row_limits[row], ranks[row], linear_goal, self.k
                self.found[row] = search_cells(cells, *task, effort, self._rng(), safely=safely)
                self.spent[row] = effort.spent
            advance(1)

        run_threads(search, rows, self.explainer.n_jobs, self.stop.set)

    def _check(self) -> list[int]:
        """Have the model predict all rows and answers. Returns the rows that lost an answer."""
        answers = [answer for found in self.found for answer in found.rows]
        outputs, is_met = self.evaluator(np.vstack([self.origins, *answers]), self.goal)
        responses, count = outputs[:, self.goal.output], len(self.row_limits)
        self.before, self.after = responses[:count], []
        self.is_there = is_met[:count] & [limits.may_stay.all() for limits in self.row_limits]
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
        explainer, schema, width = self.explainer, self.evaluator.mixer.schema, like.n_columns
        shown = np.arange(width) if order is None else np.argsort(order)
        names = like.labels if like.names else self.constraints.labels
        results, answers = [], []
        for row, (limits, found) in enumerate(zip(self.row_limits, self.found, strict=True)):
            rows = np.reshape(found.rows, (-1, width))
            distances = self.constraints.distances(rows, limits.origin)
            ranking = np.argsort(distances, kind="stable")
            answers.append(rows := rows[ranking])
            gaps = _nearest(rows, explainer._rows, np.full(len(rows), -1), self.constraints.weight)
            plausibility = 100 * (explainer._isolation >= gaps[:, None]).mean(axis=1)
            changes = [
                {
                    names[c]: (
                        schema.fields[c].value(limits.origin[c]),
                        schema.fields[c].value(new[c]),
                    )
                    for c in shown[limits.moved(new)[shown]]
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
        found, limits = self.found[row], self.row_limits[row]
        if self.is_there[row]:
            return "The row already meets the target."
        if found.rows:
            is_short = len(found.rows) < self.k
            return f"Only {len(found.rows)} distinct answers were found." if is_short else None
        if (limits.low > limits.high).all():
            return "None exists: the constraints let no column change."
        if found.proved and self.constraints.max_changes < len(limits.origin):
            return "None exists within the constraints. Raise max_changes, or widen the ranges."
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
