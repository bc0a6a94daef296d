"""Finds which columns make each feature of a step that we do not know, by trying it on rows.

The belief is that a feature depends on its ``sources`` alone. Rows are mixed as an explainer would
mix them. Where two rows agree on a feature's sources and yet differ in it, one is turned into the
other a column at a time, and each column at which the feature moves is a new source.
"""

from __future__ import annotations

import threading

import numpy as np

from cuexplain.core.batching import CELLS, batches
from cuexplain.core.device import to_host
from cuexplain.core.errors import InputError, MixingStepError, listing
from cuexplain.data.schema import Schema
from cuexplain.data.table import Table, as_table
from cuexplain.models.ensemble import Ensemble
from cuexplain.models.inputs import Combination, Inputs
from cuexplain.models.libraries import library_root
from cuexplain.models.structures import Structure, linear_of, trees_of

_FEWEST_PAIRS = 1024  # of a row and a partner; each is mixed both ways
_MOST_PARTNERS = 4096
_MOST_ROUNDS = 64
_MOST_COMBINED = 8  # columns; the cost of exact values doubles with each
_NO_PATHS = (
    "so it needs background rows. Pass some training rows as data=, or use "
    "cuexplain.Explainer(model, background)."
)
_learning = threading.Lock()


def probe(
    structure: Structure | None,
    table: Table,
    partners: Table | None = None,
    *,
    may_combine: bool = False,
) -> None:
    """Make sure that each feature in use has its columns, for every mix of these rows.

    ``partners`` are the background, by default ``table`` itself. Raises ``MixingStepError`` if a
    feature depends on several columns, or with ``may_combine`` on more than a few.
    """
    trees, linear = trees_of(structure), linear_of(structure)
    rest = (table, partners or table, _MOST_COMBINED if may_combine else 1)
    if trees is not None and trees.inputs.unknown_steps:
        _probe(trees.inputs, trees.used_features, *rest)
    if linear is not None and linear.inputs.unknown_steps:
        _probe(linear.inputs, np.flatnonzero(linear.coef.any(axis=1)), *rest)
    if trees is not None and not may_combine and trees.combinations:
        raise MixingStepError("Some of this model's splits combine several columns.")


def check_needs_no_background(trees: Ensemble) -> None:
    """Those of scikit-learn's own steps that are not known to be column-wise mix columns."""
    for step in trees.inputs.unknown_steps:
        if library_root(step) == "sklearn" and step.__name__ != "FunctionTransformer":
            raise MixingStepError(f"The pipeline step {step.__name__} may mix columns, {_NO_PATHS}")


def check_determined(structure: Structure) -> None:
    """Path-dependent values also credit a feature that is the same in all the rows seen so far."""
    trees = trees_of(structure)
    if trees is not None and trees.inputs.unknown_steps:
        if not all(each.credited for each in trees.combinations.values()):
            raise MixingStepError(f"A feature of {_steps(trees.inputs)} mixes columns, {_NO_PATHS}")
        sources = trees.inputs.known_sources()
        if not all(sources[feature] for feature in trees.used_features):
            raise InputError(
                f"These rows vary too little to show which columns {_steps(trees.inputs)} reads. "
                "Explain more rows at once, or pass some training rows as data=."
            )


def _steps(inputs: Inputs) -> str:
    return "the pipeline step " + " or ".join(
        dict.fromkeys(s.__name__ for s in inputs.unknown_steps)
    )


def _probe(inputs: Inputs, features: np.ndarray, table: Table, partners: Table, most: int) -> None:
    if not (table.n_rows and len(features)):
        return
    rng = np.random.default_rng(0)
    partners = partners.rows(np.sort(rng.permutation(partners.n_rows)[:_MOST_PARTNERS])).on_host()
    width = table.n_columns + len(features)
    for part in batches(table.n_rows, max(CELLS // (4 * width), 16)):
        rows = table.rows(part).on_host()
        schema = Schema.of(partners).widened(rows)
        trial = _Trial(inputs, features, schema, max(16, CELLS // width), most)
        n_pairs = max(rows.n_rows, partners.n_rows, min(_FEWEST_PAIRS, CELLS // (4 * width)))
        trial.run(rows, partners, n_pairs if part.start == 0 else rows.n_rows, rng)


class _Trial:
    def __init__(
        self, inputs: Inputs, features: np.ndarray, schema: Schema, batch: int, most: int
    ) -> None:
        self.inputs, self.features, self.schema, self.batch = inputs, features, schema, batch
        self.most = most  # columns of one feature

    def values(self, rows: np.ndarray) -> np.ndarray:
        """The (rows, features) of encoded rows."""
        matrix, places = self.inputs.matrix(
            as_table(self.schema.decode(rows.copy())), self.features
        )
        return to_host(matrix)[:, places]

    def run(self, table: Table, partners: Table, n_pairs: int, rng: np.random.Generator) -> None:
        own, others = (self.schema.encode(side).astype(np.float64) for side in (table, partners))
        first, second = np.arange(n_pairs) % len(own), rng.permutation(n_pairs) % len(others)
        # Most pairs take half of the columns from each row, and the rest take only a few.
        share = np.where(rng.random((n_pairs, 1)) < 0.75, 0.5, 1.5 / own.shape[1])
        masks = rng.random((n_pairs, own.shape[1])) < share
        masks, first, second = np.vstack([masks, ~masks]), np.tile(first, 2), np.tile(second, 2)
        mixed = np.where(masks, own[first], others[second])
        # The rows go in a call of their own, which shows up a step that looks at its whole batch.
        of_own, of_rest = self.values(own), self.values(np.vstack([others, mixed]))
        of_mixed = of_rest[len(others) :]
        for parents, values in ((own[first], of_own[first]), (others[second], of_rest[second])):
            self.explain(_differ(mixed, parents, 0), _differ(of_mixed, values), mixed, parents)
        self.check_few()

    def explain(
        self, changed: np.ndarray, moved: np.ndarray, mixed: np.ndarray, parents: np.ndarray
    ) -> None:
        """Add sources until every feature that ``moved`` has a source that ``changed``."""
        for _ in range(_MOST_ROUNDS):
            sources, witnesses = self.inputs.known_sources(), set()
            for place, feature in enumerate(self.features.tolist()):
                surprises = moved[:, place] & ~changed[:, list(sources[feature])].any(axis=1)
                if surprises.any():
                    witnesses.add(int(surprises.argmax()))
            if not witnesses:
                return
            pairs = np.array(sorted(witnesses))
            if not self.learn(parents[pairs], mixed[pairs]):
                break
            self.check_few()
        raise MixingStepError(
            f"What {_steps(self.inputs)} gives for a row is random, or depends on the other rows."
        )

    def learn(self, starts: np.ndarray, ends: np.ndarray) -> bool:
        """Walk from each start to its end. Returns whether that showed a new source."""
        width = starts.shape[1]
        is_taken = np.arange(width + 1)[:, None] > np.arange(width)
        found = np.zeros((width, len(self.features)), bool)
        for part in batches(len(starts), self.batch // (width + 1)):
            walks = np.where(is_taken, ends[part, None], starts[part, None])
            values = self.values(walks.reshape(-1, width)).reshape(
                -1, width + 1, len(self.features)
            )
            found |= _differ(values[:, 1:], values[:, :-1]).any(axis=0)
        with _learning:
            before = self.inputs.known_sources()
            sources = list(map(set, before))
            for column, place in zip(*np.nonzero(found), strict=True):
                sources[self.features[place]].add(int(column))
            columns, combinations = self.inputs.feature_column.copy(), {**self.inputs.combinations}
            for feature, own in enumerate(sources):
                if own != before[feature]:
                    columns[feature] = min(own)
                    if len(own) > 1:
                        combinations[feature] = Combination(tuple(sorted(own)))
            self.inputs.feature_column, self.inputs.combinations = columns, combinations
            self.inputs.sources = sources
        return sources != before

    def check_few(self) -> None:
        sources, names = self.inputs.known_sources(), self.schema.template.labels
        for feature in self.features.tolist():
            if len(sources[feature]) > self.most:
                columns = listing([names[column] for column in sorted(sources[feature])], 4)
                raise MixingStepError(
                    f"A feature of {_steps(self.inputs)} mixes columns {columns}. "
                    "Use cuexplain.Explainer(model, background), which takes any model."
                )


def _differ(first: np.ndarray, second: np.ndarray, last_digits: int = 8) -> np.ndarray:
    """Vector and scalar code may round one function differently, so the last digits may differ."""
    slack = last_digits * np.finfo(first.dtype).eps
    return ~np.isclose(first, second, rtol=slack, atol=0, equal_nan=True)
