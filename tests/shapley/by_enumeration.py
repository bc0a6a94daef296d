"""Shapley values from their definition, for the explainers that only call the model."""

import itertools
import math

import numpy as np


def game(model, row, background, weights=None, of_column=None, link=lambda mean: mean):
    """The value of every coalition, by its set of players."""
    of_column = np.arange(len(row)) if of_column is None else np.asarray(of_column)
    players = range(of_column.max() + 1)
    return {
        frozenset(members): link(
            np.average(model(np.where(np.isin(of_column, members), row, background)), 0, weights)
        )
        for size in range(len(players) + 1)
        for members in itertools.combinations(players, size)
    }


def shapley(model, X, *arguments, **options):
    values = []
    for row in X:
        worth = game(model, row, *arguments, **options)
        n = max(map(len, worth))
        values.append(
            [
                sum(
                    (worth[others | {i}] - worth[others]) / (n * math.comb(n - 1, len(others)))
                    for others in worth
                    if i not in others
                )
                for i in range(n)
            ]
        )
    return np.array(values)


def interaction(worth, i, j):
    n = max(map(len, worth))
    return sum(
        (worth[s | {i, j}] - worth[s | {i}] - worth[s | {j}] + worth[s])
        / (2 * (n - 1) * math.comb(n - 2, len(s)))
        for s in worth
        if not s & {i, j}
    )


def curved(rows):
    """Two outputs in which all features interact, in any array library."""
    first = np.tanh(rows.sum(axis=1) / 2) + rows[:, 0] * rows[:, 1] * rows[:, 2]
    return np.stack([first, np.cos(rows[:, ::2].sum(axis=1)) * rows[:, 1]], axis=1)


class Products:
    """A sum of products of a few columns each, whose values have a closed form at any width."""

    def __init__(self, width, seed=0):
        rng = np.random.default_rng(seed)
        self.terms = [rng.permutation(width)[: rng.integers(1, 6)] for _ in range(2 * width)]

    def __call__(self, rows):
        return sum(rows[:, term].prod(axis=1) for term in self.terms)

    def values(self, X, background):
        values = np.zeros(X.shape)
        points, weights = np.polynomial.legendre.leggauss(3)
        for term, (point, weight) in itertools.product(
            self.terms, zip(points, weights, strict=True)
        ):
            step = X[:, None, term] - background[:, term]
            factors = background[:, term] + (point + 1) / 2 * step
            slopes = factors.prod(axis=2, keepdims=True) / factors * step
            values[:, term] += weight / 2 * slopes.mean(axis=1)
        return values
