"""Trees and linear terms of several models as one structure on the same columns."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from cuexplain.core.device import Array, to_host
from cuexplain.data.table import Table
from cuexplain.kernels.nodes import Nodes, starts_of
from cuexplain.models.ensemble import Ensemble
from cuexplain.models.heads import Affine
from cuexplain.models.inputs import Inputs
from cuexplain.models.linear import Linear
from cuexplain.models.links import Link

Structure: TypeAlias = Ensemble | Linear


def trees_of(structure: Structure | None) -> Ensemble | None:
    return structure if isinstance(structure, Ensemble) else None


def linear_of(structure: Structure | None) -> Linear | None:
    return structure.linear if isinstance(structure, Ensemble) else structure


@dataclass
class JoinedInputs(Inputs):
    """The features of several models on the same columns, end to end."""

    parts: tuple[Inputs, ...] = ()

    @staticmethod
    def of(parts: Sequence[Inputs]) -> Inputs:
        if len(parts) == 1:
            return parts[0]
        unknown = tuple(step for part in parts for step in part.unknown_steps)
        starts = starts_of([len(part.feature_column) for part in parts]).tolist()
        return JoinedInputs(
            parts[0].n_columns,
            next((part.names for part in parts if part.names), None),
            np.concatenate([part.feature_column for part in parts]),
            np.concatenate([part.missing_range for part in parts]),
            absent=parts[0].absent,
            levels={column: own for part in parts for column, own in part.levels.items()},
            extra_columns=sum(part.extra_columns + len(part.feature_column) for part in parts),
            is_transformed=any(part.is_transformed for part in parts),
            unknown_steps=unknown,
            sources=[set(own) for part in parts for own in part.known_sources()]
            if unknown
            else None,
            combinations={
                start + feature: each
                for part, start in zip(parts, starts, strict=False)
                for feature, each in part.combinations.items()
            },
            parts=tuple(parts),
        )

    def matrix(self, table: Table, features: np.ndarray) -> tuple[Array, np.ndarray]:
        starts = starts_of([len(part.feature_column) for part in self.parts])
        joined = np.empty((len(features), table.n_rows))
        for part, start, stop in zip(self.parts, starts, starts[1:], strict=False):
            own = np.flatnonzero((features >= start) & (features < stop))
            matrix, places = part.matrix(table, features[own] - start)
            joined[own] = to_host(matrix[:, places]).T
        return joined.T, np.arange(len(features))


def stacked(structures: Sequence[Structure]) -> Structure:
    """One structure whose outputs are those of ``structures``, side by side."""
    if len(structures) == 1:
        return structures[0]
    starts = starts_of([structure.n_outputs for structure in structures]).tolist()
    places = np.eye(starts[-1])
    moved = [
        mapped(structure, Affine(places[start : start + structure.n_outputs]))
        for structure, start in zip(structures, starts, strict=False)
    ]
    linears = [linear for linear in map(linear_of, moved) if linear is not None]
    linear = _summed_linear(linears) if linears else None
    ensembles = [trees for trees in map(trees_of, moved) if trees is not None]
    if not ensembles:
        assert linear is not None
        return linear
    return _summed_trees(ensembles, linear)


def mapped(structure: Structure, affine: Affine) -> Any:
    """A structure whose outputs are an affine function of those of ``structure``."""
    weights = affine.weights
    intercept = structure.intercept @ weights + affine.intercept
    if isinstance(structure, Linear):
        coef = structure.coef @ weights
        return dataclasses.replace(structure, coef=coef, intercept=intercept, link=Link())
    nodes, n_outputs = structure.nodes, weights.shape[1]
    # Each tree adds to as short a run of the new outputs as holds all that it reaches.
    blocks = {
        first: weights[first : first + nodes.value.shape[1]]
        for first in np.unique(structure.tree_output).tolist()
    }
    reached = {first: np.flatnonzero(block.any(axis=0)) for first, block in blocks.items()}
    width = max([int(np.ptp(own)) + 1 for own in reached.values() if len(own)], default=1)
    output, value = np.zeros_like(structure.tree_output), np.zeros((len(nodes.left), width))
    first_of_node = np.repeat(structure.tree_output, np.diff(nodes.starts))
    for first, block in blocks.items():
        start = min(int(reached[first].min(initial=n_outputs)), n_outputs - width)
        output[structure.tree_output == first], own = start, first_of_node == first
        value[own] = nodes.value[own] @ block[:, start : start + width]
    return dataclasses.replace(
        structure,
        nodes=dataclasses.replace(nodes, value=value),
        tree_output=output,
        intercept=intercept,
        link=Link(),
        classes=None,
        sums_to_one=False,
        default_offset=np.broadcast_to(structure.default_offset, len(weights)) @ weights,
        linear=structure.linear and mapped(structure.linear, Affine(weights)),
    )


def _summed_linear(parts: list[Linear]) -> Linear:
    return Linear(
        np.concatenate([part.coef for part in parts]),
        np.sum([part.intercept for part in parts], axis=0),
        Link(),
        max(part.precision for part in parts),
        JoinedInputs.of([part.inputs for part in parts]),
    )


def _summed_trees(parts: list[Ensemble], linear: Linear | None) -> Ensemble:
    all_nodes, n_outputs = [part.nodes for part in parts], parts[0].n_outputs
    width = max(nodes.value.shape[1] for nodes in all_nodes)
    first_nodes = starts_of([len(nodes.left) for nodes in all_nodes])
    first_features = starts_of([len(part.inputs.feature_column) for part in parts])
    outputs = [np.minimum(part.tree_output, n_outputs - width) for part in parts]
    value = np.zeros((first_nodes[-1], width))
    for part, output, first in zip(parts, outputs, first_nodes, strict=False):
        own = part.nodes.value
        shift = np.repeat(part.tree_output - output, np.diff(part.nodes.starts))
        value[first + np.arange(len(own))[:, None], shift[:, None] + np.arange(own.shape[1])] = own

    def joined(name: str, shifts: Any = None) -> np.ndarray:
        arrays = [getattr(nodes, name) for nodes in all_nodes]
        return np.concatenate(arrays if shifts is None else list(map(np.add, arrays, shifts)))

    nodes = Nodes(
        starts_of(np.concatenate([np.diff(nodes.starts) for nodes in all_nodes])),
        joined("left"),
        joined("right"),
        feature=joined("feature", first_features),
        threshold=joined("threshold"),
        missing_left=joined("missing_left"),
        cover=joined("cover"),
        value=value,
        listing_nodes=joined("listing_nodes", first_nodes),
        listed_starts=starts_of(np.concatenate([np.diff(own.listed_starts) for own in all_nodes])),
        listed=joined("listed"),
    )
    return Ensemble(
        nodes,
        JoinedInputs.of([part.inputs for part in parts]),
        np.concatenate(outputs),
        np.concatenate([part.tree_round for part in parts]),
        np.sum([part.intercept for part in parts], axis=0),
        Link(),
        has_cover=all(part.has_cover for part in parts),
        precision=max(linear.precision if linear else 0, *(part.precision for part in parts)),
        linear=linear,
        default_offset=sum(part.default_offset for part in parts),
    )
