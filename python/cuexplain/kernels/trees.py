"""The compiled form of an ensemble, which the CPU and CUDA kernels both walk."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cuexplain.core.errors import TooLargeError
from cuexplain.kernels.jit import jit
from cuexplain.kernels.nodes import Nodes, corrupt, starts_of
from cuexplain.kernels.resident import Resident
from cuexplain.kernels.thresholds import Edges, Tests

LEAF, TWIG, BRANCH = 0, 1, 2  # what a child is; a twig is a split with two leaves
MAX_DEPTH = 32_000  # two stack slots a level must fit 16 bits

# One split, in one cache line. cpp_kernels/trees.cuh declares the same record.
SPLIT = np.dtype(
    [
        ("feature", "u4"),  # the test: see kernels.thresholds.Tests
        ("low", "u4"),  # at a categorical split, 1 inverts the test
        ("span", "u4"),
        ("slot", "u4"),  # where its credit goes: one slot for each player and output
        ("right", "u4"),  # the right child, if it is a split; the left one is the next record
        ("edge", "u2"),  # the edge that leads here: 2 * depth, plus 1 for a right child
        ("earlier", "u2"),  # the last edge above that is on the same player, or 0
        ("position", "u2"),  # the player's number among the distinct players of the path
        ("known", "u2"),  # how many distinct players the path has above this split
        ("left_kind", "u1"),
        ("right_kind", "u1"),
        ("words", "u2"),  # of a categorical test's bits, up to 255; 0 at a numeric split
        ("share", "f8"),  # of the cover that goes left
        ("cover", "f8"),  # the product of the shares along earlier edges on the same player
        ("left_value", "f8"),
        ("right_value", "f8"),
    ],
    align=True,
)


@dataclass
class Trees(Resident):
    """Single-output trees, each as its splits in pre-order with the taller child on the left.

    A tree with vector leaves becomes one tree per output. Subtrees whose leaves all agree are
    leaves here. Values are relative to their tree's mean, so that float32 spends no digits on an
    offset, and a tree that is one leaf is only in ``expected``.
    """

    splits: np.ndarray
    category_bits: np.ndarray
    starts: np.ndarray
    output: np.ndarray  # of each tree, never falling
    source: np.ndarray  # each tree's number in the model
    players_on_path: np.ndarray  # the most distinct players on one path of each tree
    slot_player: np.ndarray
    slot_output: np.ndarray
    expected: np.ndarray  # per output: the sum of the trees' cover-weighted means
    magnitude: np.ndarray  # per output: a bound on the sum of the trees
    depth: int
    edges: Edges

    @property
    def n_outputs(self) -> int:
        return len(self.expected)

    @property
    def n_slots(self) -> int:
        return len(self.slot_player)


def no_trees(n_outputs: int) -> Trees:
    """An ensemble whose sums are all 0."""
    none, zeros, start = np.zeros(0, np.int64), np.zeros(n_outputs), np.zeros(1, np.int64)
    edges = Edges(none, start, np.zeros(0), np.zeros((0, 2)))
    tests = np.zeros(0, SPLIT), np.zeros(1, np.uint32)
    return Trees(*tests, start, none, none, none, none, none, zeros, zeros, 0, edges)


def compile_trees(
    nodes: Nodes,
    tests: Tests,
    player_of_feature: np.ndarray,
    tree_output: np.ndarray,
    n_outputs: int,
) -> Trees:
    """Compile the trees whose ``tree_output`` is not negative, for outputs below ``n_outputs``."""
    outputs = tree_output[:, None] + np.arange(nodes.value.shape[1])
    source, column = np.nonzero((tree_output >= 0)[:, None] & (outputs < n_outputs))
    order = np.argsort(outputs[source, column], kind="stable")
    source, column = source[order], column[order]
    output = outputs[source, column]
    players, player = np.unique(player_of_feature[tests.edges.features], return_inverse=True)

    sizes = np.diff(nodes.starts)
    largest = int(sizes.max(initial=1))
    # Pages that pruning leaves unwritten are never mapped.
    splits = np.empty(int((sizes[source] // 2).sum()), SPLIT)
    counts, paths, depths = np.zeros((3, len(source)), np.int64)
    means, bounds = np.zeros((2, len(source)))
    slot_of = np.full((n_outputs, len(players)), -1, np.int32)
    fault = _flatten(
        (nodes.starts, nodes.left, nodes.right, nodes.cover, nodes.value),
        (tests.feature, tests.low, tests.span, tests.words),
        (source, column, output, player),
        (splits, slot_of, counts, paths, depths, means, bounds),
        np.empty((6, largest + 1), np.int64),
        np.empty((2, largest + 1)),
        np.zeros(len(players), np.int64),
    )
    if fault == _NOT_A_TREE:
        raise corrupt("a node has two parents or is its own ancestor")
    if fault == _TOO_DEEP:
        raise TooLargeError(f"A tree is more than {MAX_DEPTH:,} levels deep. Limit its depth.")
    slot_output, slot_player = np.nonzero(slot_of >= 0)
    by_slot = np.argsort(slot_of[slot_output, slot_player])
    kept = counts > 0
    return Trees(
        splits=splits[: counts.sum()],
        category_bits=tests.category_bits,
        starts=starts_of(counts[kept]),
        output=output[kept].astype(np.int64),
        source=source[kept],
        players_on_path=paths[kept],
        slot_player=players[slot_player[by_slot]].astype(np.int64),
        slot_output=slot_output[by_slot],
        expected=np.bincount(output, means, n_outputs).astype(np.float64),
        magnitude=np.bincount(output, bounds, n_outputs).astype(np.float64),
        depth=int(depths.max(initial=0)),
        edges=tests.edges,
    )


_NOT_A_TREE, _TOO_DEEP = 1, 2


@jit(_nrt=False)
def _flatten(
    nodes: tuple,
    tests: tuple,
    wanted: tuple,
    results: tuple,
    integers: np.ndarray,
    floats: np.ndarray,
    latest_edge: np.ndarray,
) -> int:
    """Write the splits of each wanted tree. Returns a fault's number, or 0."""
    starts, left, right, cover, value = nodes
    feature, low, span, words = tests
    source, column, output, player_of = wanted
    splits, slot_of, counts, paths, depths, means, bounds = results
    queue, height, size, index_of, path, path_player = (
        integers[0],
        integers[1],
        integers[2],
        integers[3],
        integers[4],
        integers[5],
    )
    mean, left_share = floats[0], floats[1]
    written = n_slots = 0
    for tree in range(len(source)):
        root, n_nodes = starts[source[tree]], starts[source[tree] + 1] - starts[source[tree]]

        # Parents before children. In anything but a tree, some node would be queued twice.
        for node in range(n_nodes):
            height[node] = -1
        queue[0], height[0], head, tail = 0, 0, 0, 1
        while head < tail:
            node = queue[head]
            head += 1
            if left[root + node] >= 0:
                for child in (left[root + node], right[root + node]):
                    if height[child] >= 0:
                        return _NOT_A_TREE
                    queue[tail], height[child] = child, 0
                    tail += 1

        for head in range(tail - 1, -1, -1):
            node = queue[head]
            a, b = left[root + node], right[root + node]
            size[node] = 0
            if a < 0:
                mean[node] = value[root + node, column[tree]]
                bounds[tree] = max(bounds[tree], abs(mean[node]))
                continue
            both = cover[root + a] + cover[root + b]
            left_share[node] = cover[root + a] / both if both > 0 else 0.5
            mean[node] = mean[b] + left_share[node] * (mean[a] - mean[b])
            if height[a] + height[b] > 0 or mean[a] != mean[b]:
                height[node], size[node] = 1 + max(height[a], height[b]), 1 + size[a] + size[b]
        means[tree], counts[tree], depths[tree] = mean[0], size[0], height[0]
        if height[0] > MAX_DEPTH:
            return _TOO_DEEP

        # Pre-order. index_of[i] is the node of the tree's i-th split, and path holds its ancestors.
        if size[0]:
            index_of[0], splits[written].edge = 0, 0
        depth = -1
        for i in range(size[0]):
            node, split = index_of[i], splits[written + i]
            level = split.edge // 2
            while depth >= level:
                latest_edge[path_player[depth]] = splits[path[depth]].earlier
                depth -= 1
            split.known = 0
            if level:
                parent = splits[path[depth]]
                latest_edge[path_player[depth]] = split.edge
                split.known = max(parent.known, parent.position + 1)
            depth, at = level, root + node
            player = player_of[feature[at]]
            path[depth], path_player[depth] = written + i, player
            split.earlier, split.position, split.cover = latest_edge[player], split.known, 1.0
            if split.earlier:
                above = splits[path[split.earlier // 2 - 1]]
                split.position = above.position
                split.cover = above.cover * (1 - above.share if split.earlier % 2 else above.share)
            paths[tree] = max(paths[tree], split.position + 1)
            if slot_of[output[tree], player] < 0:
                slot_of[output[tree], player] = n_slots
                n_slots += 1
            split.slot = slot_of[output[tree], player]

            a, b = left[at], right[at]
            split.feature, split.words = feature[at], words[at]
            split.low, split.span, split.share = low[at], span[at], left_share[node]
            if height[a] < height[b]:
                a, b, split.share = b, a, 1 - split.share
                if words[at]:
                    split.low = 1
                else:  # the other ranks also form one range, which wraps around
                    split.low, split.span = low[at] + span[at] + 1, 0xFFFFFFFE - span[at]
            split.left_kind, split.right_kind = min(height[a], BRANCH), min(height[b], BRANCH)
            split.left_value, split.right_value = mean[a] - mean[0], mean[b] - mean[0]
            split.right = written + i + 1 + size[a]
            if size[a]:
                index_of[i + 1], splits[written + i + 1].edge = a, 2 * level + 2
            if size[b]:
                index_of[i + 1 + size[a]], splits[split.right].edge = b, 2 * level + 3
        for level in range(depth + 1):
            latest_edge[path_player[level]] = 0
        written += size[0]
    return 0
