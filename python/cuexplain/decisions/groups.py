"""The gap between groups' mean outputs, split by feature."""

from __future__ import annotations

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from cuexplain.core.device import manages_device, to_host
from cuexplain.core.errors import InputError, TooLargeError, listing
from cuexplain.data.columns import Column
from cuexplain.data.frames import make_frame
from cuexplain.data.table import as_table
from cuexplain.decisions.contributions import Contributions, positions_of
from cuexplain.explain.explanation import Explanation

_MOST_GROUPS = 1000
_SHOWN_FEATURES, _SHOWN_GROUPS = 8, 6


@dataclass(repr=False, eq=False)
class GroupDifferences:
    """How far each group's mean output is from the reference group's, and through which features.

    Attributes
    ----------
    groups : list
        The groups, the reference first and the others in sorted order.
    sizes : ndarray of shape (groups,)
        The number of rows in each.
    feature_names : list of str
    means : ndarray of shape (groups, features)
        Each feature's mean contribution in each group.
    differences, low, high : ndarray of shape (groups - 1, features)
        Each other group's mean less the reference's, and its interval. The interval is NaN if a
        group has one row.
    gaps, gap_low, gap_high : ndarray of shape (groups - 1,)
        The same for the model's output. A gap is the sum of its differences and its ``base_gaps``.
    base_gaps : ndarray of shape (groups - 1,)
        The part of a gap that comes from base values, which is 0 unless rows have offsets.
    confidence : float
    scale : str
    n_missing : int
        The number of rows that have no group, and are left out.
    """

    groups: list[Any]
    sizes: np.ndarray
    feature_names: list[str]
    means: np.ndarray
    differences: np.ndarray
    low: np.ndarray
    high: np.ndarray
    gaps: np.ndarray
    gap_low: np.ndarray
    gap_high: np.ndarray
    base_gaps: np.ndarray
    confidence: float
    scale: str
    n_missing: int

    def to_frame(self, library: str | None = None) -> Any:
        """Convert the differences to a data frame.

        Parameters
        ----------
        library : str, optional
            ``"pandas"``, ``"polars"``, ``"pyarrow"`` or ``"cudf"``. By default, the first
            installed.

        Returns
        -------
        data frame
            A row for each feature and group other than the reference, largest difference first. The
            columns are ``feature``, ``difference``, ``low``, ``high``, ``group``, ``size``,
            ``mean``, ``reference``, ``reference_size`` and ``reference_mean``.
        """
        feature = np.argsort(-abs(self.differences), axis=1, kind="stable").ravel()
        other = np.repeat(np.arange(len(self.gaps)), len(self.feature_names))
        labels = self.groups if len(set(map(type, self.groups))) == 1 else [*map(str, self.groups)]
        columns = {
            "feature": [self.feature_names[position] for position in feature],
            "difference": self.differences[other, feature],
            "low": self.low[other, feature],
            "high": self.high[other, feature],
            "group": [labels[position + 1] for position in other],
            "size": self.sizes[other + 1],
            "mean": self.means[other + 1, feature],
            "reference": [labels[0]] * len(other),
            "reference_size": np.full(len(other), self.sizes[0]),
            "reference_mean": self.means[0, feature],
        }
        return make_frame(columns, library)

    def __repr__(self) -> str:
        lines = [f"Differences in {self.scale}, with {100 * self.confidence:g}% intervals"]
        for other, group in enumerate(self.groups[1 : 1 + _SHOWN_GROUPS]):
            lines.append(
                f"{group} ({self.sizes[other + 1]:,} rows) less {self.groups[0]} "
                f"({self.sizes[0]:,} rows): {self.gaps[other]:+.4g} "
                f"[{self.gap_low[other]:+.4g}, {self.gap_high[other]:+.4g}]"
            )
            shown = np.argsort(-abs(self.differences[other]), kind="stable")[:_SHOWN_FEATURES]
            width = max((len(self.feature_names[feature]) for feature in shown), default=0)
            lines += [
                f"  {self.feature_names[f]:<{width}}  {self.differences[other, f]:+.4g} "
                f"[{self.low[other, f]:+.4g}, {self.high[other, f]:+.4g}]"
                for f in shown
            ]
        if len(self.gaps) > _SHOWN_GROUPS or len(self.feature_names) > _SHOWN_FEATURES:
            lines.append("to_frame() has the rest.")
        if self.n_missing:
            lines.append(f"{self.n_missing:,} rows have no group and are left out.")
        return "\n".join(lines)


@manages_device
def group_differences(
    explanation: Explanation,
    by: Any,
    *,
    reference: Any = None,
    output: Any = None,
    weights: Any = None,
    confidence: float = 0.95,
) -> GroupDifferences:
    """Split the gap between groups' mean outputs by feature.

    Parameters
    ----------
    explanation : Explanation
        The result of calling an explainer on the rows of all groups.
    by : array-like of shape (rows,), or str
        Each row's group, or the name of a feature that holds it. A pandas Series that has the
        explanation's index in another order is matched by label. Rows whose group is missing are
        left out.
    reference : group label, optional
        The group that the others are compared with. By default it is the first in sorted order.
    output : class label or int, optional
        The output to compare, if there are several. Of two classes, the default is the second.
    weights : array-like of shape (rows,), optional
        Each row's weight in the means, such as its exposure.
    confidence : float, default=0.95
        The level of the intervals, which are Welch's.

    Returns
    -------
    GroupDifferences
        Its ``to_frame()`` has a row for each feature, with ``difference``, ``low`` and ``high``.

    Examples
    --------
    >>> import cuexplain
    >>> values = [[1.0, 0.0], [3.0, 1.0], [5.0, 0.0], [7.0, 2.0]]
    >>> e = cuexplain.Explanation(values, feature_names=["income", "age"])
    >>> gap = cuexplain.group_differences(e, by=["north", "north", "south", "south"])
    >>> gap.to_frame()[["feature", "difference"]].values.tolist()
    [['income', 4.0], ['age', 0.5]]
    """
    from scipy.special import stdtrit

    if not (isinstance(confidence, numbers.Real) and 0 < confidence < 1):
        raise InputError(f"confidence must be between 0 and 1, such as 0.95, not {confidence!r}.")
    found = Contributions(explanation)
    chosen = found.one_output(output)
    by = _feature(explanation, by) if isinstance(by, str) else by
    groups, codes = _groups(_per_row(by, found, "by"), reference)
    shares = _shares(weights, found, groups, codes)
    means, variances, freedom = _moments(found, chosen, codes, shares, len(groups))
    differences, spread = means[1:] - means[0], variances[1:] + variances[0]
    with np.errstate(all="ignore"):
        parts = (variances[1:] / spread) ** 2 / freedom[1:] + (
            variances[0] / spread
        ) ** 2 / freedom[0]
        reach = np.where(spread == 0, 0, stdtrit(1 / parts, (1 + confidence) / 2) * np.sqrt(spread))
    low, high = differences - reach, differences + reach
    return GroupDifferences(
        groups=groups,
        sizes=np.bincount(codes[codes >= 0]),
        feature_names=found.names,
        means=means[:, :-2],
        differences=differences[:, :-2],
        low=low[:, :-2],
        high=high[:, :-2],
        gaps=differences[:, -1],
        gap_low=low[:, -1],
        gap_high=high[:, -1],
        base_gaps=differences[:, -2],
        confidence=float(confidence),
        scale=found.scale(chosen),
        n_missing=int((codes < 0).sum()),
    )


def _per_row(given: Any, found: Contributions, what: str) -> Column:
    """One value for each explained row, from any kind of column."""
    order = positions_of(found.index, getattr(given, "index", None))
    if hasattr(given, "to_pandas") and hasattr(given, "iloc"):
        given = given.to_pandas()
    if hasattr(given, "categories"):  # a bare Categorical
        given = given.to_series() if hasattr(given, "to_series") else _series(given)
    if hasattr(given, "to_frame"):
        cells = given.to_frame()
    elif hasattr(given, "to_pylist") or isinstance(given, (list, tuple)):
        listed = given.to_pylist() if hasattr(given, "to_pylist") else given
        cells = np.fromiter(listed, object, len(listed))[:, None]
    else:
        cells = to_host(given)
        cells = cells[:, None] if cells.ndim == 1 else cells
    if len(cells.shape) != 2 or cells.shape[1] != 1:
        raise InputError(f"{what} must be one column, with a value for each explained row.")
    if len(cells) != found.n_rows:
        raise InputError(
            f"{what} has {len(cells):,} values, but the explanation has {found.n_rows:,} rows. "
            "Its length must be the same."
        )
    table = as_table(cells, what)
    return (table if order is None else table.rows(order)).column(0)


def _feature(explanation: Any, name: str) -> Any:
    """A feature's values, as an ordered category if it was one."""
    one = explanation[:, name]
    if not (one.fields and one.fields[0].is_ordered):
        return one.data
    import pandas

    return pandas.Categorical(one.data, one.fields[0].levels, ordered=True)


def _series(cells: Any) -> Any:
    import pandas

    return pandas.Series(cells)


def _groups(column: Column, reference: Any) -> tuple[list[Any], np.ndarray]:
    """The groups with the reference first, and each row's position among them or -1."""
    column = column.with_levels()
    levels = column.levels
    assert levels is not None
    present = np.flatnonzero(column.present_levels()).tolist()
    if len(present) > _MOST_GROUPS:
        raise TooLargeError(
            f"by has {len(present):,} distinct values, and at most {_MOST_GROUPS:,} groups are "
            "compared. Cut a number into bands first."
        )
    if len(present) < 2:
        raise InputError(f"by must hold two or more groups, but has {len(present)}.")
    if column.kind != "category":  # categories sort in their own order, as in pandas
        present.sort(key=lambda level: (isinstance(levels[level], str), levels[level]))
    groups = [levels[level] for level in present]
    if reference is not None:
        if reference not in groups:
            raise InputError(f"reference is {reference!r}, but the groups are {listing(groups)}.")
        present.insert(0, present.pop(groups.index(reference)))
    place = np.full(len(levels) + 1, -1)
    place[present] = np.arange(len(present))
    return [levels[level] for level in present], place[column.values]


def _shares(weights: Any, found: Contributions, groups: list[Any], codes: np.ndarray) -> np.ndarray:
    """Each row's share of its group's weight."""
    own = np.ones(len(codes))
    if weights is not None:
        own = _per_row(weights, found, "weights").numbers("weights").astype(np.float64)
        if not (np.isfinite(own) & (own >= 0)).all():
            raise InputError("weights must be finite numbers of 0 or more.")
    own = np.where(codes < 0, 0, own)
    totals = np.bincount(np.maximum(codes, 0), own)
    if not totals.all():
        raise InputError(f"The weights of group {groups[totals.argmin()]!r} are all 0.")
    return own / totals[codes]  # type: ignore[no-any-return]


def _moments(
    found: Contributions, output: int, codes: np.ndarray, shares: np.ndarray, n_groups: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each group's means, their variances and their degrees of freedom.

    The columns are the features, then the base value, then the output.
    """
    from scipy.sparse import csc_array

    codes = np.maximum(codes, 0)  # a row without a group has no share

    def summed(weights: np.ndarray, centres: np.ndarray | None = None) -> np.ndarray:
        by_group = csc_array((weights, codes, np.arange(len(codes) + 1)), (n_groups, len(codes)))
        total = np.zeros((n_groups, len(found.names) + 2))
        for part, values in found.blocks():
            base, own = found.base[part, output], values[..., output]
            terms = np.column_stack([own, base, own.sum(axis=1) + base])
            terms = terms if centres is None else (terms - centres[codes[part]]) ** 2
            total += by_group[:, part] @ terms
        return total

    means = summed(shares)
    freedom = 1 / np.bincount(codes, shares**2)[:, None] - 1  # Kish's effective size, less one
    freedom[freedom < 1e-9] = np.nan
    return means, summed(shares**2, means) * (freedom + 1) / freedom, freedom
