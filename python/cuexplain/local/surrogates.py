"""Many small least-squares fits at once."""

from __future__ import annotations

import numpy as np

from cuexplain.core.device import Array, array_module

DEFAULT_SAMPLES = 5000
SAMPLES_PER_TERM = 4  # with fewer the surrogate fits noise, and its R² means nothing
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
    sizes = abs(outputs).max(axis=2, keepdims=True)
    outputs /= xp.where(sizes > 0, sizes, 1)  # the squares of tiny or huge ones have no float
    gram, moments = terms @ terms.transpose(0, 2, 1), terms @ outputs.transpose(0, 2, 1)
    coefficients, scores = _solve(gram, moments, xp.square(outputs).sum(axis=2), most_terms)
    coefficients *= sizes.transpose(0, 2, 1)
    intercepts = (first + level)[:, :, 0] - (coefficients * centres).sum(axis=1)
    return coefficients, intercepts, scores


class Sums:
    """One weighted fit whose samples come a batch at a time, and are not kept."""

    def __init__(self, n_terms: int, n_outputs: int) -> None:
        self._gram = np.zeros((n_terms + 1, n_terms + 1))  # the first term is the constant
        self._moments, self._squares = np.zeros((n_terms + 1, n_outputs)), np.zeros(n_outputs)

    def add(self, terms: np.ndarray, outputs: np.ndarray, weights: np.ndarray) -> None:
        """(samples, terms), (samples, outputs) and (samples,)."""
        roots = np.sqrt(weights)[:, None]
        terms, outputs = np.hstack([roots, terms * roots]), outputs * roots
        self._gram += terms.T @ terms
        self._moments += terms.T @ outputs
        self._squares += np.square(outputs).sum(axis=0)

    def fit(self, most_terms: int | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Coefficients (terms, outputs), and intercepts and R², each (outputs,)."""
        gram, moments, total = self._centred()
        coefficients, scores = _solve(gram[None], moments[None], total[None], most_terms)
        return coefficients[0], self._intercepts(coefficients[0]), scores[0]

    def fit_shrunk(self, n_samples: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """:meth:`fit` for few samples a term: a ridge as strong as the noise, and adjusted R²."""
        gram, moments, _ = self._centred()
        freedom = n_samples - 1 - len(gram)
        noise = (1 - self.fit(None)[2]) * (n_samples - 1) / freedom  # as a share of the total
        typical = np.clip(np.median(noise), _NEGLIGIBLE, 0.9)
        ridge = np.trace(gram) / n_samples * typical / (1 - typical)
        coefficients = np.linalg.solve(gram + ridge * np.eye(len(gram)), moments)
        return coefficients, self._intercepts(coefficients), np.maximum(1 - noise, 0)

    def _centred(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        weight, sums = self._gram[0, 0], self._gram[1:, :1]
        level = self._moments[0] / weight
        gram = self._gram[1:, 1:] - sums * sums.T / weight
        return gram, self._moments[1:] - sums * level, self._squares - weight * level**2

    def _intercepts(self, coefficients: np.ndarray) -> np.ndarray:
        return (self._moments[0] - self._gram[0, 1:] @ coefficients) / self._gram[0, 0]  # type: ignore[no-any-return]


def _solve(
    gram: Array, moments: Array, total: Array, most_terms: int | None
) -> tuple[Array, Array]:
    """Coefficients and R² from centred sums of products, of which ``gram`` is overwritten."""
    xp = array_module(gram)
    diagonal = xp.arange(gram.shape[1])
    norms = xp.sqrt(gram[:, diagonal, diagonal])
    norms = xp.where(norms > 0, norms, 1)[:, :, None]
    gram /= norms * norms.transpose(0, 2, 1)
    gram[:, diagonal, diagonal] = 1 + _NEGLIGIBLE  # a term that never varies gets 0
    moments = moments / norms
    if most_terms is None or most_terms >= gram.shape[1]:
        scaled = xp.linalg.solve(gram, moments)
    else:
        each = range(moments.shape[2])
        scaled = xp.stack([_forward(gram, moments[..., k], most_terms) for k in each], axis=2)
    explained = (scaled * moments).sum(axis=1)
    scores = xp.where(total > 0, explained / xp.where(total > 0, total, 1), 1)
    return scaled / norms, xp.clip(scores, 0, 1)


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
