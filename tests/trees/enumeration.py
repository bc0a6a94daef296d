"""Shapley values straight from their definitions, and hand-built trees to try them on."""

import itertools
import math

import numpy as np
import pandas as pd
import scipy.sparse

from cuexplain.kernels.nodes import Nodes, starts_of
from cuexplain.models.ensemble import Ensemble
from cuexplain.models.inputs import Inputs
from cuexplain.models.links import Link


def coalitions(player_of):
    """For each coalition, numbered by its bits, which columns are known."""
    player_of = np.asarray(player_of)
    return [(s >> player_of & 1).astype(bool) for s in range(2 ** (player_of.max() + 1))]


def shapley(worth, banzhaf=False):
    """From (coalitions, rows, outputs) to (rows, players, outputs)."""
    m = len(worth).bit_length() - 1
    values = np.zeros((m, *worth[0].shape))
    for s, j in itertools.product(range(2**m), range(m)):
        if not s >> j & 1:
            weight = 2.0 ** (1 - m) if banzhaf else 1 / (m * math.comb(m - 1, s.bit_count()))
            values[j] += weight * (worth[s | 1 << j] - worth[s])
    return np.moveaxis(values, 0, 1)


def interactions(worth):
    """From (coalitions, rows, outputs) to (rows, players, players, outputs)."""
    m = len(worth).bit_length() - 1
    pairs = np.zeros((m, m, *worth[0].shape))
    for s, (i, j) in itertools.product(range(2**m), itertools.permutations(range(m), 2)):
        a, b = 1 << i, 1 << j
        if not s & (a | b):
            joint = worth[s | a | b] - worth[s | a] - worth[s | b] + worth[s]
            pairs[i, j] += joint / (2 * (m - 1) * math.comb(m - 2, s.bit_count()))
    pairs = np.moveaxis(pairs, 2, 0)
    pairs[:, range(m), range(m)] = shapley(worth) - pairs.sum(axis=2)
    return pairs


def taylor(worth):
    """As :func:`interactions`, for the Shapley-Taylor index of order 2."""
    m = len(worth).bit_length() - 1
    pairs = np.zeros((m, m, *worth[0].shape))
    for s, (i, j) in itertools.product(range(2**m), itertools.combinations(range(m), 2)):
        a, b = 1 << i, 1 << j
        if not s & (a | b):
            joint = worth[s | a | b] - worth[s | a] - worth[s | b] + worth[s]
            pairs[i, j] += joint / (m * math.comb(m - 1, s.bit_count()))
    pairs = pairs + pairs.swapaxes(0, 1)
    pairs[range(m), range(m)] = worth[1 << np.arange(m)] - worth[0]
    return np.moveaxis(pairs, 2, 0)


def path_mean(ensemble, X, known):
    """The expected margins of a hand-built ensemble when only the ``known`` columns are."""
    nodes = ensemble.nodes
    listings = dict(zip(nodes.listing_nodes, itertools.pairwise(nodes.listed_starts), strict=True))

    def mean(root, node):
        at = root + node
        left, right = nodes.left[at], nodes.right[at]
        if left < 0:
            return np.tile(nodes.value[at], (len(X), 1))
        both = nodes.cover[root + left] + nodes.cover[root + right]
        share = nodes.cover[root + left] / both if both else 0.5
        if known[nodes.feature[at]]:
            x = X[:, nodes.feature[at], None]
            goes_left = x <= nodes.threshold[at]
            if at in listings:
                low, high = nodes.listed[slice(*listings[at])].T
                goes_left = ((x >= low) & (x <= high)).any(axis=1, keepdims=True)
            share = np.where(np.isnan(x), nodes.missing_left[at], goes_left)
        return share * mean(root, left) + (1 - share) * mean(root, right)

    total = np.tile(ensemble.intercept, (len(X), 1))
    for root, output in zip(nodes.starts, ensemble.tree_output, strict=False):
        total[:, output : output + nodes.value.shape[1]] += mean(root, 0)
    return total


def path_game(ensemble, X, player_of):
    return np.array([path_mean(ensemble, X, known) for known in coalitions(player_of)])


def take(table, rows):
    return (
        table.iloc[rows].reset_index(drop=True) if isinstance(table, pd.DataFrame) else table[rows]
    )


def pair_games(predict, X, background, player_of):
    """(coalitions, rows, background rows, outputs), by calling ``predict`` on mixed rows."""
    n, m = X.shape[0], background.shape[0]
    ours, theirs = take(X, np.repeat(range(n), m)), take(background, np.tile(range(m), n))

    def mixed(known):
        if isinstance(ours, pd.DataFrame):
            return theirs.assign(**{name: ours[name] for name in ours.columns[known]})
        if scipy.sparse.issparse(ours):
            return scipy.sparse.csr_matrix(np.where(known, ours.toarray(), theirs.toarray()))
        return np.where(known, ours, theirs)

    return np.array(
        [np.reshape(predict(mixed(k)), (n, m, -1)) for k in coalitions(player_of)], float
    )


def background_game(predict, X, background, player_of, weights=None):
    return np.average(pair_games(predict, X, background, player_of), axis=2, weights=weights)


def ensemble_of(trees, n_columns, n_outputs=1, outputs=None, link=None):
    """A tree is a leaf ``(cover, values)``, or ``(column, test, missing_left, left, right)`` whose
    test is a threshold or a list of the codes that go left."""
    rows, sizes, listings = [], [], {}
    for tree in trees:
        queue, first = [tree], len(rows)
        for node in queue:
            if len(node) == 2:
                rows.append([-1, -1, 0, 0.0, False, node[0], np.atleast_1d(node[1])])
                continue
            column, test, missing_left, *children = node
            if isinstance(test, list):
                listings[len(rows)], test = test, 0.0
            rows.append([len(queue), len(queue) + 1, column, test, missing_left, 0.0, None])
            queue += children
        for row in reversed(rows[first:]):
            if row[0] >= 0:
                row[5], row[6] = rows[first + row[0]][5] + rows[first + row[1]][5], 0 * rows[-1][6]
        sizes.append(len(queue))
    codes = [code for listed in listings.values() for code in listed]
    nodes = Nodes(
        starts_of(sizes),
        *map(np.array, zip(*rows, strict=True)),
        listing_nodes=np.array(list(listings)),
        listed_starts=starts_of([len(listed) for listed in listings.values()]),
        listed=np.stack([codes, codes], axis=1),
    )
    outputs = np.zeros(len(trees)) if outputs is None else outputs
    inputs, intercept = Inputs.plain(n_columns, None), np.linspace(0.5, 1, n_outputs)
    return Ensemble(nodes, inputs, outputs, np.arange(len(trees)), intercept, link or Link())


def random_ensemble(rng, n_columns, depth, n_outputs=1, link=None):
    """Repeated features, categories, branches that no row reached, equal leaves and lone leaves."""
    width = rng.choice([1, n_outputs])

    def grow(depth):
        if depth == 0:
            return rng.choice([0, 1, rng.random(), rng.random()]), rng.normal(size=width).round(1)
        column, test = rng.integers(n_columns), float(rng.integers(6))
        if column == 0:
            test = np.flatnonzero(rng.random(70) < 0.5).tolist()
        children = [grow(depth - 1), grow(rng.integers(depth))]
        return (
            column,
            test,
            rng.random() < 0.5,
            *(children if rng.random() < 0.5 else children[::-1]),
        )

    trees = [grow(d) for d in (depth, depth, rng.integers(depth + 1), 1, 0)]
    return ensemble_of(
        trees, n_columns, n_outputs, rng.integers(n_outputs - width + 1, size=5), link
    )


def awkward_rows(rng, n_rows, n_columns):
    """On thresholds, beside them, missing, infinite, and in categories that no split lists."""
    X = rng.integers(-1, 7, (n_rows, n_columns)) + rng.choice(
        [0, 0, 1e-15, -0.5], (n_rows, n_columns)
    )
    X[:, 0] = rng.integers(-2, 75, n_rows)
    odd = rng.random(X.shape) < 0.15
    X[odd] = rng.choice([np.nan, np.nan, np.inf, -np.inf], odd.sum())
    return X


def assert_close(got, want, tolerance, scale=None):
    """Within ``tolerance`` of the largest value, or of ``scale``."""
    got, want = got.get() if hasattr(got, "get") else got, np.asarray(want)
    scale = np.abs(want).max(initial=1e-3) if scale is None else scale
    assert np.size(got) == want.size
    np.testing.assert_allclose(np.reshape(got, want.shape), want, rtol=0, atol=tolerance * scale)


def precision(device):
    """What the API promises for each device's default."""
    return 1e-10 if device == "cpu" else 2e-6
