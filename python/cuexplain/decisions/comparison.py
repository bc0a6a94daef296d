"""Where two models differ on the same rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cuexplain.core.device import manages_device, to_host
from cuexplain.core.errors import InputError, check_count
from cuexplain.data.features import spelled_as
from cuexplain.data.frames import make_frame
from cuexplain.decisions.contributions import Contributions, positions_of
from cuexplain.explain.explanation import Explanation

_SHOWN_FEATURES = 8
_CHECKED_ROWS = 1000
_FEWEST_CHECKED_ROWS = 10


@dataclass(repr=False, eq=False)
class Comparison:
    """Two models' contributions to the same rows. Every difference is the second less the first.

    Attributes
    ----------
    names : tuple of str
        What the two models are called.
    feature_names : list of str
        The features of either model. One that a model lacks contributes 0 to it.
    difference : Explanation
        The differences of the values and of the base values, which any plot takes.
    outputs : ndarray of shape (2, rows)
        Each model's output, in ``scale``.
    mean_abs : ndarray of shape (2, features)
        Each model's mean absolute contributions.
    correlations : ndarray of shape (features,)
        Between the two models' contributions, or NaN where one is constant.
    scale : str
    """

    names: tuple[str, str]
    feature_names: list[str]
    difference: Explanation
    outputs: np.ndarray
    mean_abs: np.ndarray
    correlations: np.ndarray
    scale: str

    def to_frame(self, library: str | None = None) -> Any:
        """List the features, first those on which the models differ most.

        Parameters
        ----------
        library : str, optional
            ``"pandas"``, ``"polars"``, ``"pyarrow"`` or ``"cudf"``. By default, the first
            installed.

        Returns
        -------
        data frame
            The columns are ``feature``, ``mean_abs_difference``, ``mean_difference``,
            ``mean_abs_1``, ``mean_abs_2``, ``rank_1``, ``rank_2`` and ``correlation``.
        """
        values = self.difference.values
        gaps = abs(values).mean(axis=0)
        order = np.argsort(-gaps, kind="stable")
        ranks = np.argsort(np.argsort(-self.mean_abs, axis=1, kind="stable"), axis=1) + 1
        columns = {
            "feature": [self.feature_names[position] for position in order],
            "mean_abs_difference": gaps[order],
            "mean_difference": values.mean(axis=0)[order],
            "mean_abs_1": self.mean_abs[0, order],
            "mean_abs_2": self.mean_abs[1, order],
            "rank_1": ranks[0, order],
            "rank_2": ranks[1, order],
            "correlation": self.correlations[order],
        }
        return make_frame(columns, library)

    def rows(self, top: int | None = 10, library: str | None = None) -> Any:
        """List the rows whose outputs differ most, with their index.

        Parameters
        ----------
        top : int or None, default=10
            How many rows to list. None lists all.
        library : str, optional
            ``"pandas"``, ``"polars"``, ``"pyarrow"`` or ``"cudf"``. By default, the first
            installed.

        Returns
        -------
        data frame
            The columns are ``row`` (its position), ``output_1``, ``output_2``, ``difference``, and
            the ``feature`` that adds most to that difference, with its ``feature_difference``.
        """
        gaps = self.outputs[1] - self.outputs[0]
        order = np.argsort(-abs(gaps), kind="stable")
        order = order if top is None else order[: check_count("top", top)]
        values, index = self.difference.values[order], self.difference.index
        leading = (values * np.where(gaps[order] < 0, -1, 1)[:, None]).argmax(axis=1)
        columns = {
            "row": order,
            "output_1": self.outputs[0, order],
            "output_2": self.outputs[1, order],
            "difference": gaps[order],
            "feature": [self.feature_names[position] for position in leading],
            "feature_difference": values[np.arange(len(order)), leading],
        }
        return make_frame(columns, library, order if index is None else index[order])

    def __repr__(self) -> str:
        gaps, by_feature = self.outputs[1] - self.outputs[0], abs(self.difference.values).mean(0)
        shown = np.argsort(-by_feature, kind="stable")[:_SHOWN_FEATURES]
        width = max(len(self.feature_names[feature]) for feature in shown)
        lines = [
            f"{self.names[1]} less {self.names[0]} on {len(gaps):,} rows, in {self.scale}",
            f"Outputs differ by {abs(gaps).mean():.4g} on average ({gaps.mean():+.4g} with signs), "
            f"and by {abs(gaps).max():.4g} at most.",
            "Mean absolute difference by feature:",
        ]
        lines += [f"  {self.feature_names[f]:<{width}}  {by_feature[f]:.4g}" for f in shown]
        return "\n".join(lines)


@manages_device
def compare(
    explanation_1: Explanation,
    explanation_2: Explanation,
    *,
    output: Any = None,
    names: Sequence[str] = ("champion", "challenger"),
) -> Comparison:
    """Show where a second model differs from a first, by feature and by row.

    Parameters
    ----------
    explanation_1, explanation_2 : Explanation
        Two models' explanations of the same rows, in the same scale. Features are matched by name,
        and rows by their index if it is in another order.
    output : class label or int, optional
        The output to compare, if there are several. Of two classes, the default is the second.
    names : pair of str, default=("champion", "challenger")
        What to call the two models.

    Returns
    -------
    Comparison
        ``to_frame()`` has a row for each feature, and ``rows()`` the rows that differ most.

    Examples
    --------
    >>> import cuexplain
    >>> old = cuexplain.Explanation([[1.0, 0.0], [2.0, 1.0]], feature_names=["income", "age"])
    >>> new = cuexplain.Explanation([[1.0, 0.5], [2.0, 4.0]], feature_names=["income", "age"])
    >>> cuexplain.compare(old, new).rows(1)[["row", "difference", "feature"]].values.tolist()
    [[1, 3.0, 'age']]
    """
    if isinstance(names, str) or len(names) != 2:
        raise InputError(f"names must be a pair such as ('old', 'new'), not {names!r}.")
    first = Contributions(explanation_1, "explanation_1")
    second = Contributions(explanation_2, "explanation_2")
    if (order := positions_of(first.index, second.index)) is not None:
        explanation_2 = explanation_2[order]
        second = Contributions(explanation_2, "explanation_2")
    _check_rows(first, second)
    chosen = first.one_output(output), second.one_output(output)
    scale = _shared_scale(first, second, chosen)
    spelled = spelled_as(second.names, first.names)
    own = spelled_as(first.names, spelled)
    place = {name: p for p, name in enumerate(dict.fromkeys([*own, *spelled]))}
    places = [np.array([place[name] for name in listed]) for listed in (own, spelled)]
    _check_data(explanation_1, explanation_2, places[1])

    values = np.zeros((2, first.n_rows, len(place)))
    for matrix, found, columns, k in zip(values, (first, second), places, chosen, strict=True):
        for part, block in found.blocks():
            matrix[part, columns] = block[..., k]
    bases = np.array([first.base[:, chosen[0]], second.base[:, chosen[1]]])
    difference = Explanation(
        values[1] - values[0],
        bases[1] - bases[0],
        feature_names=list(place),
        index=first.index,
        method=f"{names[1]} less {names[0]}",
        scale=f"difference in {scale}",
    )
    if len(place) == len(first.names) and "row" in explanation_1.axes:
        host = explanation_1.to_host()
        difference = difference.replaced(encoded=host.encoded, fields=host.fields)
    outputs, mean_abs = values.sum(axis=2) + bases, np.array([abs(v).mean(0) for v in values])
    pair = str(names[0]), str(names[1])
    correlations = _correlations(values[0], values[1])
    return Comparison(pair, list(place), difference, outputs, mean_abs, correlations, scale)


def _check_rows(first: Contributions, second: Contributions) -> None:
    advice = "Explain the same rows with both models."
    if first.n_rows != second.n_rows:
        raise InputError(
            f"explanation_1 has {first.n_rows:,} rows and explanation_2 has {second.n_rows:,}. "
            + advice
        )
    if not first.n_rows:
        raise InputError(f"The explanations have no rows. {advice}")
    has_labels = first.index is not None and second.index is not None
    if has_labels and not np.array_equal(np.asarray(first.index), np.asarray(second.index)):
        raise InputError(f"The explanations' rows have different index labels. {advice}")


def _check_data(first: Explanation, second: Explanation, places: np.ndarray) -> None:
    """Models may scale a feature differently, but then it still rises and falls in both."""
    if first.fields is None or second.fields is None or first.size("row") < _FEWEST_CHECKED_ROWS:
        return
    shared = [
        (own, other)
        for other, own in enumerate(places.tolist())
        if own < len(first.fields)
        and first.fields[own].levels is second.fields[other].levels is None
    ]
    if shared:
        rows = (
            np.nan_to_num(to_host(e.encoded[:_CHECKED_ROWS])[:, list(columns)], posinf=0, neginf=0)
            for e, columns in zip((first, second), zip(*shared, strict=True), strict=True)
        )
        alike = abs(_correlations(*rows))
        if (alike == alike).any() and np.nanmax(alike) < 0.9:
            raise InputError(
                "The explanations hold different data in every feature that they share. "
                "Explain the same rows, in the same order, with both models."
            )


def _correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    varies = (np.ptp(first, axis=0) > 0) & (np.ptp(second, axis=0) > 0)
    first, second = first - first.mean(axis=0), second - second.mean(axis=0)
    both, own, other = (
        np.einsum("rf,rf->f", *pair) for pair in ((first, second), (first, first), (second, second))
    )
    with np.errstate(all="ignore"):
        return np.where(varies, np.clip(both / np.sqrt(own * other), -1, 1), np.nan)


def _shared_scale(first: Contributions, second: Contributions, chosen: tuple[int, int]) -> str:
    """Raises unless the two add up to the same quantity, as far as each says."""
    scales = first.scale(chosen[0]), second.scale(chosen[1])
    units = {found.output.unit.removeprefix("rescaled ") for found in (first, second)}
    labels = [f.labels[k] for f, k in zip((first, second), chosen, strict=True) if f.classes]
    if len(units) > 1 or (labels and labels[0] != labels[-1]):
        raise InputError(
            f"The scales differ: {scales[0]} and {scales[1]}. Explain both models in one scale, "
            "for example with model_output='probability' and the same background."
        )
    return scales[0]
