"""Anchors: short IF-THEN rules under which a prediction holds."""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import betaincinv

from cuexplain.core.batching import Advance, batches, progress, run_threads
from cuexplain.core.device import manages_device, to_host
from cuexplain.core.errors import TooLargeError, check_count
from cuexplain.data.features import Aligned
from cuexplain.data.table import Table
from cuexplain.explain.calling import CallingExplainer
from cuexplain.explain.mixer import Mixer
from cuexplain.local.candidates import Candidates, Pool, Rule
from cuexplain.local.outcomes import Outcome, Outcomes
from cuexplain.local.quantities import Quantities
from cuexplain.local.rules import Anchor, Anchors, Condition, within
from cuexplain.local.sampling import PROBE_ROWS, check_number, dense_background
from cuexplain.models.output import Output

_ROUNDS = 10
# A test takes enough samples to expect this many misses from a rule right at the target. A rule
# with _AIM times as many misses then passes at least four times in five.
_EXPECTED_MISSES, _AIM = 150, 0.78
_MOST_CELLS = 2**26  # one test's samples are held at once: 512 MiB
_USUAL_ROUNDS = 2
_ROWS_PER_STEP = 512  # rows that are searched together, and share the tests of equal rules


@dataclass
class _Search:
    """One explained row, its rule so far, and that rule's latest test."""

    row: np.ndarray
    outcome: Outcome
    levels: np.ndarray
    rule: Rule = ()
    precision: float = 0.0
    bound: float = 0.0


class AnchorExplainer(CallingExplainer):
    """Find for each row a short IF-THEN rule under which the model keeps its prediction.

    A rule's precision is measured on background rows in which every value that breaks the rule is
    redrawn from that column's values that meet it.

    Parameters
    ----------
    model : object
        A fitted estimator, or a function of rows that returns labels, a score for each class, or
        one number.
    data : table or Background
        Background rows, such as the training set.
    precision : float, default=0.95
        The share of samples under the rule that must keep the prediction.
    confidence : float, default=0.95
        For each row, the chance of confirming a rule whose true precision is too low is at most ``1
        - confidence``, counting every rule that was tried.
    max_conditions : int, optional
        The most comparisons in a rule; a range counts as two. By default there is no limit.
    threshold, tolerance : float, optional
        For a model that returns a quantity, or for a binary classifier's probability: the
        prediction is kept if it stays on the same side of ``threshold``, or within ``tolerance``.
    response : {"auto", "probability", "raw"}, default="auto"
        The output to use. ``"auto"`` is a classifier's probabilities, else ``predict``.
    is_gpu_model : bool, optional
        Whether the model takes GPU arrays. By default, inferred from the model and the data.
    device : str, default="auto"
        Where the model's rows are made. The search itself runs on the CPU.
    n_jobs : int, optional
        The number of CPU threads. By default, one for each core.
    random_state : int or None, default=0
        The seed.
    silent : bool, default=False
        Whether to hide the progress bar.

    Examples
    --------
    >>> import numpy as np, cuexplain
    >>> X = np.random.default_rng(0).integers(0, 10, size=(200, 2))
    >>> explainer = cuexplain.AnchorExplainer(lambda X: np.where(X[:, 0] > 4, "yes", "no"), X)
    >>> anchor = explainer([[8, 3]])[0]
    >>> anchor.precision, anchor.covers([[9, 0], [1, 3]]).tolist()
    (1.0, [True, False])
    """

    method = "anchors"

    @manages_device
    def __init__(
        self,
        model: Any,
        data: Any,
        *,
        precision: float = 0.95,
        confidence: float = 0.95,
        max_conditions: int | None = None,
        threshold: float | None = None,
        tolerance: float | None = None,
        response: str = "auto",
        is_gpu_model: bool | None = None,
        device: str = "auto",
        n_jobs: int | None = None,
        random_state: int | None = 0,
        silent: bool = False,
    ) -> None:
        self.precision = check_number("precision", precision, 0, 1)
        self.confidence = check_number("confidence", confidence, 0, 1)
        super().__init__(
            model,
            dense_background(data),
            response=response,
            is_gpu_model=is_gpu_model,
            device=device,
            n_jobs=n_jobs,
            random_state=random_state,
            silent=silent,
        )
        mixer, weights = self._mixer.for_job(self._data.n_rows), self._weights
        self._n_samples = max(1000, round(_EXPECTED_MISSES / (1 - self.precision)))
        if self._n_samples * mixer.width > _MOST_CELLS:
            raise TooLargeError(
                f"Confirming precision={precision} takes {self._n_samples:,} samples for each "
                f"rule, too many for {mixer.width:,} columns. Ask for a lower precision."
            )
        if max_conditions is not None:
            check_count("max_conditions", max_conditions)
        self.max_conditions = max_conditions
        self._outcomes = Outcomes(self.predictor, threshold, tolerance)
        encoded, quantities = to_host(mixer.encode(self._data)), Quantities(mixer.schema.fields)
        self._host = quantities.measured(encoded)
        self._responses = self._outcomes.responses(mixer, encoded)
        self._outcomes.settle(self._responses)
        self._remember_fit(PROBE_ROWS)
        self._candidates = Candidates(self._host, weights, quantities.fields)
        cells = self._candidates.first_samples(np.random.default_rng([self._seed, 0]))
        responses = self._responses
        if not np.array_equal(cells.T, self._host, equal_nan=True):
            responses = self._outcomes.responses(mixer, quantities.encoded(cells.T))
        self._pool = self._candidates.pool(cells, responses)

    def _probed(self, rows: Table) -> np.ndarray:
        return self._outcomes.responses(self._mixer, to_host(self._mixer.encode(rows)))

    @functools.cached_property
    def output(self) -> Output:  # type: ignore[override]
        return self.predictor.output(len(self._expected))

    @functools.cached_property
    def _expected(self) -> np.ndarray:  # type: ignore[override]
        """For a model that gives only text labels, the share of each, in sorted order."""
        labels, is_score = self._outcomes.labels, self.predictor.output(2).classes is not None
        if labels and isinstance(labels[0], (str, bytes)) and not is_score:
            shares = np.bincount(self._responses.astype(np.intp), self._weights)
            return shares[np.argsort(labels[: len(shares)])]
        return super()._expected

    @manages_device
    def __call__(self, X: Any, *, silent: bool = False) -> Anchors:
        """Find a rule for each row of ``X``.

        Parameters
        ----------
        X : table
            The rows to explain.
        silent : bool, default=False
            Whether to hide the progress bar.

        Returns
        -------
        Anchors
            A list with an ``Anchor`` for each row, even if ``X`` is a single 1-D row.
        """
        return self._run(X, silent=silent)[1]  # type: ignore[no-any-return]

    def _explain(self, aligned: Aligned, *, silent: bool) -> Anchors:  # type: ignore[override]
        mixer, table = self._mixer.prepared_for(aligned), aligned.given
        mixer = mixer.for_job(_USUAL_ROUNDS * self._n_samples * table.n_rows)
        rows, anchors = to_host(mixer.encode(aligned.table)), Anchors()
        anchors.row_index = None if table.is_row else table.index
        columns, quantities = self.features.columns or table.names, Quantities(mixer.schema.fields)
        with progress(len(rows), silent or self.silent) as advance:
            for part in batches(len(rows), _ROWS_PER_STEP):
                responses = self._outcomes.responses(mixer, rows[part]).tolist()
                empty = np.zeros(2 * mixer.width, np.int64)
                searches = [
                    _Search(row.astype(np.float64), self._outcomes.outcome(response), empty)
                    for row, response in zip(
                        quantities.measured(rows[part]), responses, strict=True
                    )
                ]
                self._search(mixer, quantities, searches, advance)
                anchors.extend(self._anchors(mixer, quantities, searches, columns))
        return anchors

    def _search(
        self, mixer: Mixer, quantities: Quantities, searches: list[_Search], advance: Advance
    ) -> None:
        """Propose a rule and test it on fresh samples; if it fails, tighten it on those samples."""
        run_threads(functools.partial(self._propose, self._pool), searches, mixer.n_jobs)
        for attempt in range(1, _ROUNDS + 1):
            # These risks add up to less than 1 - confidence, however many rules a row tries.
            risk = (1 - self.confidence) / (attempt * (attempt + 1))
            sharing = collections.defaultdict(list)
            for search in searches:
                sharing[search.rule].append(search)
            searches = []
            for rule, cells, responses in self._sample(mixer, quantities, list(sharing), attempt):
                for search in sharing[rule]:
                    kept = int(np.count_nonzero(within(responses, *search.outcome[:2])))
                    search.precision = kept / len(responses)
                    search.bound = lower_bound(kept, len(responses), risk)
                failed = [search for search in sharing[rule] if search.bound < self.precision]
                failed = failed if attempt < _ROUNDS else []
                advance(len(sharing[rule]) - len(failed))
                if failed:
                    pool = self._candidates.pool(cells, responses)
                    run_threads(functools.partial(self._propose, pool), failed, mixer.n_jobs)
                    searches += failed
            if not searches:
                return

    def _propose(self, pool: Pool, search: _Search) -> None:
        search.levels = self._candidates.propose(
            search.row,
            pool,
            within(pool.responses, *search.outcome[:2]),
            search.levels,
            _AIM * (1 - self.precision),
            self.max_conditions or len(search.levels),
        )
        search.rule = self._candidates.rule(search.row, search.levels)

    def _sample(
        self, mixer: Mixer, quantities: Quantities, rules: list[Rule], attempt: int
    ) -> Iterator[tuple[Rule, np.ndarray, np.ndarray]]:
        """Each rule with its samples and their responses. Many rules share one model call."""
        rng, count = np.random.default_rng([self._seed, attempt]), self._n_samples
        base, positions = self._candidates.base_samples(rng, count)
        points = rng.random(base.shape)
        for part in batches(len(rules), mixer.batch_rows // count):
            cells = np.repeat(base[:, None], part.stop - part.start, axis=1)
            forced = zip(cells.swapaxes(0, 1), rules[part], strict=True)
            changed = np.flatnonzero([self._candidates.force(*pair, points) for pair in forced])
            # A sample that already met its rule is a background row, whose response is known.
            responses = np.tile(self._responses[positions], cells.shape[1])
            if len(changed):
                unknown = cells.reshape(len(base), -1).take(changed, axis=1)
                responses[changed] = self._outcomes.responses(mixer, quantities.encoded(unknown.T))
            yield from zip(
                rules[part], cells.swapaxes(0, 1), responses.reshape(-1, count), strict=True
            )

    def _anchors(
        self,
        mixer: Mixer,
        quantities: Quantities,
        searches: list[_Search],
        columns: tuple[str, ...] | None,
    ) -> Iterator[Anchor]:
        names, weights = columns or self.features.labels, self._weights

        @functools.cache
        def describe(rule: Rule, low: float, high: float) -> tuple[Any, float, float]:
            conditions, covered = [], np.ones(len(weights), bool)
            for column, *limits, _ in rule:
                first, last = (math.nan if limit is None else limit for limit in limits)
                covered &= within(self._host[:, column], first, last)
                if column in quantities.origins:
                    first, last = quantities.nearest(column, np.array([first, last]))[0].tolist()
                field = mixer.schema.fields[column]
                conditions.append(Condition(names[column], column, first, last, field))
            shares = weights[covered]
            kept = shares[within(self._responses[covered], low, high)].sum()
            coverage = float(shares.sum() / weights.sum())
            return tuple(conditions), coverage, float(kept / shares.sum()) if coverage else math.nan

        for search in searches:
            conditions, coverage, agreement = describe(search.rule, *search.outcome[:2])
            yield Anchor(
                conditions,
                search.outcome.prediction,
                search.outcome.text,
                search.precision,
                search.bound,
                self.precision,
                self._n_samples,
                coverage,
                agreement,
                columns,
                mixer.width,
            )

    def __repr__(self) -> str:
        return (
            f"AnchorExplainer({self.background!r}, precision={self.precision}, "
            f"confidence={self.confidence})"
        )


def lower_bound(kept: int, count: int, risk: float) -> float:
    """Clopper and Pearson's exact bound, which exceeds the true share with at most this risk."""
    return float(betaincinv(kept, count - kept + 1, risk)) if kept else 0.0
