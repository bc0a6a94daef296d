"""LIME for documents and images: a linear surrogate on which parts are kept."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import comb

from cuexplain.core.batching import batches
from cuexplain.core.errors import InputError, check_count
from cuexplain.explain.explanation import Explanation
from cuexplain.explain.masked_model import MaskedModel, MaskerExplainer
from cuexplain.explain.maskers.base import Masker, PartValues
from cuexplain.local import surrogates
from cuexplain.local.sampling import MOST_COLUMNS, check_number

_KERNEL_WIDTH = 0.25  # in cosine distance, as in the lime package
_MOST_CELLS = 256  # of an image's grid
_MOST_TERMS_PER_SAMPLE = 0.8  # past this, neighbouring parts share a term
_SAMPLES_AT_ONCE = 1024


class PartsLime(MaskerExplainer):
    """What ``LimeExplainer`` gives for a masker of text or images; see there for the parameters."""

    method = "LIME"

    def __init__(
        self,
        model: Any,
        data: Masker,
        *,
        nsamples: int | None = None,
        kernel_width: float | None = None,
        num_features: int | None = None,
        discretize: str | None = None,
        **shared: Any,
    ) -> None:
        if discretize is not None:
            raise InputError(f"discretize is for tables, not for {data.noun}s.")
        super().__init__(model, data, **shared)
        nsamples = surrogates.DEFAULT_SAMPLES if nsamples is None else nsamples
        self.nsamples = check_count("nsamples", nsamples, 2 * surrogates.SAMPLES_PER_TERM)
        width = _KERNEL_WIDTH if kernel_width is None else kernel_width
        self.kernel_width = check_number("kernel_width", width, 0)
        self.num_features = (
            None if num_features is None else check_count("num_features", num_features)
        )

    def __call__(
        self, X: Any, *, outputs: Any = None, top: int | None = None, silent: bool = False
    ) -> Explanation:
        """The surrogate's coefficients, with its weighted R² as ``scores``.

        ``base_values`` plus an input's values is the surrogate's prediction, not the model's.
        ``outputs`` and ``top`` choose outputs, as in ``Explainer``.
        """
        return self._explanation(X, self.nsamples, outputs, top, silent)

    def _most_parts(self, budget: int) -> int:
        return min(_MOST_CELLS, budget // surrogates.SAMPLES_PER_TERM)

    def _explain(self, model: MaskedModel, *, budget: int) -> PartValues:  # type: ignore[override]
        count = min(model.width, MOST_COLUMNS, int(_MOST_TERMS_PER_SAMPLE * (budget - 2)))
        parts = model.parts
        clusters = parts.hierarchy.clusters(count) if count < len(parts) else np.arange(count)
        distances = 1 - np.sqrt(np.arange(count + 1) / count)
        # Even a narrow kernel must leave some weight on samples that differ from the input.
        exponents = 0.5 * (distances / max(self.kernel_width, distances[-2] / 4)) ** 2
        of_size = np.exp(-exponents)
        whole = model.explained_outputs[0]
        sums = surrogates.Sums(count, len(whole))
        sums.add(np.zeros((1, count)), np.zeros((1, len(whole))), of_size[-1:])
        sums.add(np.ones((1, count)), model.background_outputs - whole, of_size[:1])
        for kept, weights in self._samples(of_size, budget - 2):
            outputs = model.predict(len(kept), functools.partial(_by_part, kept, clusters))
            sums.add(~kept, outputs - whole, weights)
        is_crowded = count * surrogates.SAMPLES_PER_TERM > budget and 2**count > budget
        if is_crowded and (self.num_features or count) >= count:
            slopes, intercepts, scores = sums.fit_shrunk(budget - 1)
        else:
            slopes, intercepts, scores = sums.fit(self.num_features)
        base_values = whole + intercepts + slopes.sum(axis=0)
        return PartValues(
            "LIME", parts.shared_out(0 - slopes, clusters), base_values, scores=scores
        )

    def _samples(self, of_size: np.ndarray, budget: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Masks that keep some parts but not all, and their weights, given that of each size."""
        count = len(of_size) - 1
        if 2**count - 2 <= budget:
            for batch in batches(2**count - 2, _SAMPLES_AT_ONCE):
                codes = np.arange(batch.start, batch.stop)[:, None] + 1
                kept = (codes >> np.arange(count)) & 1 == 1
                sizes = kept.sum(axis=1)
                yield kept, of_size[sizes] / comb(count, sizes)
            return
        # Sizes are drawn in proportion to their weight, so that every sample counts equally.
        rng, ends = np.random.default_rng(self._seed), of_size[1:-1].cumsum()
        for batch in batches(budget, _SAMPLES_AT_ONCE):
            points = (np.arange(batch.start, batch.stop) + 0.5) / budget
            sizes = 1 + np.searchsorted(ends, points * ends[-1])
            kept = rng.permuted(np.arange(count) < sizes[:, None], axis=1)
            yield kept, np.full(len(kept), ends[-1] / budget)


def _by_part(kept: np.ndarray, clusters: np.ndarray, batch: slice) -> np.ndarray:
    return kept[batch].take(clusters, axis=1)
