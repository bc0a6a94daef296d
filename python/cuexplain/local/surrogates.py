"""Many small least-squares fits at once."""

from __future__ import annotations

import numpy as np

from cuexplain.core.device import Array, array_module

_NEGLIGIBLE = 1e-12  # of a variance: below this, rounding decides


def fit(terms: Array, outputs: Array, most_terms: int | None) -> tuple[Array, Array, Array]:
    """Coefficients (rows, terms, outputs), and intercepts and R², each (rows, outputs).

    ``terms`` is (rows, terms, samples) and is overwritten; ``outputs`` is (rows, samples, outputs).
    """
    xp = array_module(terms)
    centres = terms.mean(axis=2, keepdims=True)
    terms -= centres
    outputs = xp.ascontiguousarray(outputs.transpose(0, 2, 1))
    first = outputs[:, :, :1]
    outputs = outputs - first  # a constant output becomes exactly 0
    level = outputs.mean(axis=2, keepdims=True)
    outputs -= level
    gram = terms @ terms.transpose(0, 2, 1)
    diagonal = xp.arange(gram.shape[1])
    norms = xp.sqrt(gram[:, diagonal, diagonal])
    norms = xp.where(norms > 0, norms, 1)[:, :, None]
    gram /= norms * norms.transpose(0, 2, 1)
    gram[:, diagonal, diagonal] = 1 + _NEGLIGIBLE  # a term that never varies gets 0
    moments = terms @ outputs.transpose(0, 2, 1) / norms
    total = xp.square(outputs).sum(axis=2)
    if most_terms is None or most_terms >= gram.shape[1]:
        scaled = xp.linalg.solve(gram, moments)
    else:
        each = range(moments.shape[2])
        scaled = xp.stack([_forward(gram, moments[..., k], most_terms) for k in each], axis=2)
    explained = (scaled * moments).sum(axis=1)
    scores = xp.where(total > 0, explained / xp.where(total > 0, total, 1), 1)
    coefficients = scaled / norms
    intercepts = (first + level)[:, :, 0] - (coefficients * centres).sum(axis=1)
    return coefficients, intercepts, xp.clip(scores, 0, 1)


def _forward(gram: Array, moments: Array, count: int) -> Array:
    """Forward selection: ``count`` times, add the term that explains most of what is left."""
    xp = array_module(gram)
    rows = xp.arange(len(gram))
    factor = xp.zeros((len(gram), count, gram.shape[1]))  # rows of a pivoted Cholesky factor
    chosen = xp.zeros((len(gram), count), np.int64)
    is_free, variances, left = xp.ones(moments.shape, bool), xp.ones(moments.shape), moments.copy()
    for step in range(count):
        variances = xp.maximum(variances, _NEGLIGIBLE)
        best = xp.where(is_free, xp.square(left) / variances, -1).argmax(axis=1)
        pivot = xp.sqrt(variances[rows, best])[:, None]
        shared = (factor[rows, :, best][:, :, None] * factor).sum(axis=1)
        factor[:, step] = (gram[rows, best] - shared) / pivot
        left -= factor[:, step] * (left[rows, best][:, None] / pivot)
        variances -= xp.square(factor[:, step])
        chosen[:, step], is_free[rows, best] = best, False
    small = gram[rows[:, None, None], chosen[:, :, None], chosen[:, None, :]]
    solved = xp.linalg.solve(small, moments[rows[:, None], chosen][:, :, None])
    coefficients = xp.zeros(moments.shape)
    coefficients[rows[:, None], chosen] = solved[:, :, 0]
    return coefficients
