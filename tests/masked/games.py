"""Values by their definitions, and small games to hold them against."""

import itertools

import numpy as np


def orders_of(tree):
    """Every order that keeps together each cluster of a tree of nested pairs."""
    if not isinstance(tree, tuple):
        return [[tree]]
    pairs = list(itertools.product(*map(orders_of, tree)))
    return [a + b for a, b in pairs] + [b + a for a, b in pairs]


def mean_steps(value, orders):
    """Each player's mean step, where ``value`` takes a list of 0 and 1."""
    orders = list(orders)
    totals = [0.0] * len(orders[0])
    for order in orders:
        kept = [0] * len(order)
        for player in order:
            before = value(kept)
            kept[player] = 1
            totals[player] = totals[player] + value(kept) - before
    return np.array(totals) / len(orders)


def shapley(value, count):
    return mean_steps(value, itertools.permutations(range(count)))


def linkage_of(tree):
    rows, count = [], len(orders_of(tree)[0])

    def join(node):
        if not isinstance(node, tuple):
            return node
        rows.append([*map(join, node), len(rows), 0])
        return count + len(rows) - 1

    join(tree)
    return np.array(rows, float)


def review(documents):
    """A score with interactions of two, three and more words."""
    scores = []
    for words in map(str.split, documents):
        has = [any(word.startswith(key) for word in words) for key in ("not", "very", "good")]
        scores.append(np.tanh(has[2] * (1 + has[1]) * (1 - 2 * has[0]) + 0.1 * len(words)))
    return np.array(scores)


class Recorded:
    def __init__(self, function):
        self.function, self.batches = function, []

    def __call__(self, batch):
        self.batches.append(batch)
        return self.function(batch)

    @property
    def count(self):
        return sum(map(len, self.batches))
