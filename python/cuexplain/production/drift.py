"""Which features' attributions have moved away from a reference."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import gammaln

from cuexplain.core.errors import InputError, InputTypeError, listing
from cuexplain.data.frames import make_frame
from cuexplain.data.table import default_names
from cuexplain.explain.explanation import Explanation

# Where the two samples are compared, as shares of their pooled rows. The tails get most of the
# cuts, because a fault that touches few rows shows only there.
_TAIL = np.array([0.002, 0.01, 0.03, 0.08, 0.18, 0.33])
_CUTS = np.concatenate([_TAIL, [0.5], 1 - _TAIL[::-1]])
_ROUNDING = 1e-5  # of a large attribution: more than devices and precisions differ by
_NIL = 1e-13  # of a large attribution: what double precision leaves on an unused feature
_SMALL_PART = 1e-3  # of a feature's own range: too little to hide a move
_UNSTATED_SCALE = "model output"
_NUMBER = (int, float, np.number)


@dataclass(frozen=True)
class DriftReport:
    """Which features drifted. Each list or array has an entry for each feature that was checked.

    Attributes
    ----------
    feature_names : list
        The features, in the order of the explanation that was checked.
    is_drifted : numpy.ndarray of bool
        Whether the change is both significant and large enough.
    effect_size : numpy.ndarray
        How far the attributions moved (the Wasserstein distance), in standard deviations. Outliers
        are clipped so that they do not inflate the standard deviation.
    p_value : numpy.ndarray
        Already corrected for the number of features and outputs.
    reference_mean, current_mean : numpy.ndarray
        The mean attribution in the reference and in the batch.
    reference_mean_abs, current_mean_abs : numpy.ndarray
        The mean absolute attribution in each.
    output : list or None
        With several outputs, the one that each feature's figures describe.
    """

    feature_names: list[Any]
    is_drifted: np.ndarray
    effect_size: np.ndarray
    p_value: np.ndarray
    reference_mean: np.ndarray
    current_mean: np.ndarray
    reference_mean_abs: np.ndarray
    current_mean_abs: np.ndarray
    output: list[Any] | None = None

    def _order(self) -> np.ndarray:
        return np.lexsort((-self.effect_size, ~self.is_drifted))

    @property
    def drifted(self) -> list[Any]:
        """The names of the features that moved, largest effect first."""
        return [self.feature_names[p] for p in self._order() if self.is_drifted[p]]

    def to_frame(self, library: str | None = None) -> Any:
        """Convert the report to a data frame.

        Parameters
        ----------
        library : str, optional
            ``"pandas"``, ``"polars"``, ``"pyarrow"`` or ``"cudf"``. By default, the first
            installed.

        Returns
        -------
        data frame
            A row for each feature: those that drifted first, then by effect size.
        """
        order, columns = self._order(), dict(vars(self))
        names, drifted = columns.pop("feature_names"), columns.pop("is_drifted")
        columns = {"feature": names, "drifted": drifted, **columns}
        ordered = {
            title: [cells[p] for p in order] if isinstance(cells, list) else cells[order]
            for title, cells in columns.items()
            if cells is not None
        }
        return make_frame(ordered, library)

    def __repr__(self) -> str:
        names = f": {listing(self.drifted)}" if self.drifted else ""
        return f"DriftReport({len(self.drifted)} of {len(self.feature_names)} drifted{names})"


class DriftMonitor:
    """Detect features whose attributions have moved away from those of a reference period.

    Parameters
    ----------
    reference_explanation : Explanation
        An explanation of many rows from a period that counts as normal.
    alpha : float, default=0.02
        The highest allowed chance of flagging any feature when nothing has changed.
    min_effect : float, default=0.1
        The smallest effect size to flag, so that a huge batch does not flag a tiny change.

    Examples
    --------
    >>> import numpy as np
    >>> from cuexplain import DriftMonitor, Explanation
    >>> values = np.random.default_rng(0).normal(size=(500, 2))
    >>> monitor = DriftMonitor(Explanation(values, feature_names=["age", "debt"]))
    >>> monitor.check(Explanation(values + [0, 1], feature_names=["age", "debt"])).drifted
    ['debt']
    """

    def __init__(
        self, reference_explanation: Explanation, *, alpha: float = 0.02, min_effect: float = 0.1
    ) -> None:
        if not (isinstance(alpha, _NUMBER) and 0 < alpha < 1):
            raise InputError(f"alpha must be a number between 0 and 1, not {alpha!r}.")
        if not (isinstance(min_effect, _NUMBER) and min_effect >= 0):
            raise InputError(f"min_effect must be a number of at least 0, not {min_effect!r}.")
        self.alpha, self.min_effect = alpha, min_effect
        self._reference = _sorted_values(reference_explanation, "The reference")
        self.feature_names = list(reference_explanation.feature_names)
        self._outputs = _outputs(reference_explanation)
        self._scale = reference_explanation.scale

    def check(self, explanation: Explanation) -> DriftReport:
        """Compare a batch with the reference.

        Parameters
        ----------
        explanation : Explanation
            Many rows, explained by the same explainer as the reference.

        Returns
        -------
        DriftReport
            Its ``.drifted`` names the features that moved.

        Raises
        ------
        InputError
            If the features, the outputs or the scale differ from the reference's.
        """
        current = _sorted_values(explanation, "The explanation")
        names, outputs = list(explanation.feature_names), _outputs(explanation)
        if len({explanation.scale, self._scale} - {_UNSTATED_SCALE}) > 1:
            raise InputError(
                f"The explanation is in {explanation.scale!r} but the reference is in "
                f"{self._scale!r}. Explain both with the same explainer."
            )
        features = _matched(names, self.feature_names, "features")
        reference = self._reference[np.ix_(features, _matched(outputs, self._outputs, "outputs"))]
        slack = _slack(reference, current)

        shape = current.shape[:2]
        effect, p_value = np.empty(shape), np.empty(shape)
        for cell in np.ndindex(shape):
            samples = reference[cell], current[cell]
            effect[cell], p_value[cell] = _compare(*samples, slack.item(cell))
        p_value = np.minimum(1, p_value * p_value.size)
        drifted = (p_value <= self.alpha) & (effect >= self.min_effect)

        worst = np.where(drifted | ~drifted.any(axis=1, keepdims=True), effect, -1)
        # The two classes of a binary model tie but for rounding; the positive one is reported.
        output = shape[1] - 1 - worst.round(6)[:, ::-1].argmax(axis=1)
        chosen = np.arange(shape[0]), output
        before, after = reference[chosen], current[chosen]
        return DriftReport(
            names,
            drifted[chosen],
            effect[chosen],
            p_value[chosen],
            before.mean(axis=1),
            after.mean(axis=1),
            abs(before).mean(axis=1),
            abs(after).mean(axis=1),
            [outputs[position] for position in output] if shape[1] > 1 else None,
        )


def _sorted_values(explanation: Explanation, what: str) -> np.ndarray:
    """A copy of the attributions as (features, outputs, rows), sorted along the rows."""
    if not isinstance(explanation, Explanation):
        raise InputTypeError(
            f"{what} must be an Explanation, not {type(explanation).__name__}. "
            "Pass explainer(X), or wrap an array as Explanation(values)."
        )
    if "partner" in explanation.axes:  # a feature's interactions add up to its attribution
        explanation = explanation.sum(explanation.axes.index("partner"))
    if explanation.axes not in (("row", "feature"), ("row", "feature", "output")):
        raise InputError(f"{what} has axes {explanation.axes}. Pass one of rows and features.")
    if len(explanation) < 2 or not explanation.values.size:
        raise InputError(f"{what} has shape {explanation.shape}. Pass a batch of many rows.")
    values = np.atleast_3d(explanation.to_host().values).transpose(1, 2, 0)
    values = np.array(values, np.float64, order="C")
    values.sort()
    if (bad := ~np.isfinite(values[..., [0, -1]]).all(axis=(1, 2))).any():
        names = listing(explanation.feature_names[p] for p in np.flatnonzero(bad))
        raise InputError(f"{what} has NaN or infinite attributions for {names}. Drop those rows.")
    return values


def _inner_ends(values: np.ndarray, share: float) -> np.ndarray:
    """The ends of sorted values without the outer ``share``, and at least one row, on each side."""
    count = values.shape[-1]
    outer = min(max(1, int(share * count)), (count - 1) // 2)
    return values[..., [outer, -1 - outer]]


def _slack(reference: np.ndarray, current: np.ndarray) -> np.ndarray:
    """For each feature and output, the difference that counts as rounding.

    The largest feature sets how large rounding can be, but may not hide a small feature's values.
    """
    ends = np.stack([_inner_ends(sample, 0.01) for sample in (reference, current)])
    sizes = abs(ends).max(axis=-1)
    largest = sizes.max(axis=(0, 1))
    own = _SMALL_PART * np.ptp(ends, axis=-1).max(axis=0) + _ROUNDING * sizes.max(axis=0)
    is_unused = sizes.min(axis=0) <= _NIL * largest  # so the other side may be all rounding
    return np.clip(np.where(is_unused, np.inf, own), _NIL * largest, _ROUNDING * largest)


def _outputs(explanation: Explanation) -> list[Any]:
    return explanation.output_labels if "output" in explanation.axes else [0]


def _matched(names: list[Any], known: list[Any], what: str) -> list[int]:
    """Where each of ``names`` stands in the reference; by position if either side has none."""
    positions = list(range(len(known)))
    place = {name: position for position, name in enumerate(known)}
    if names != known and len(names) == len(known) == len(place) and set(names) == place.keys():
        return [place[name] for name in names]
    unnamed = (positions, list(default_names(len(known))))
    if len(names) == len(known) and (names == known or names in unnamed or known in unnamed):
        return positions
    given = set(names)
    missing, surplus = [n for n in known if n not in given], [n for n in names if n not in place]
    faults = [f"lacks {listing(missing)}"] * bool(missing)
    faults += [f"has surplus {listing(surplus)}"] * bool(surplus)
    raise InputError(
        f"The explanation's {what} differ from the reference's: it "
        f"{' and '.join(faults) or 'repeats a name'}. Explain both with the same explainer."
    )


def _compare(before: np.ndarray, after: np.ndarray, slack: float) -> tuple[float, float]:
    """The effect size and p-value for two sorted samples."""
    pooled = np.concatenate([before, after])
    order = pooled.argsort(kind="stable")
    pooled = pooled[order]
    lead = abs(np.cumsum(np.where(order < len(before), 1 / len(before), -1 / len(after)))[:-1])

    def effect(for_distance: np.ndarray, for_spread: np.ndarray) -> float:
        distance = lead @ np.diff(pooled.clip(*for_distance))
        variance = (before.clip(*for_spread).var() + after.clip(*for_spread).var()) / 2
        return distance / max(np.sqrt(variance), slack) if distance else 0.0

    # Values far outside the reference are a move, not a spread, unless there are only one or two.
    usual = _fences(before[[0, -1]] if before[-1] - before[0] > slack else pooled[[0, -1]])
    third = pooled[[2, -3]]
    sizes = [effect(np.array([min(usual[0], third[0]), max(usual[1], third[1])]), usual)]
    # Wild values on either side swell the spread, and would hide a move of all the other rows.
    for share in (0.01, 0.1):
        fences = _fences(np.concatenate([_inner_ends(side, share) for side in (before, after)]))
        if np.ptp(fences) > 100 * slack and (pooled[0] < fences[0] or fences[1] < pooled[-1]):
            sizes.append(effect(fences, fences))
    return max(sizes), _p_value(before, after, pooled, slack)


def _fences(ends: np.ndarray) -> np.ndarray:
    """The bounds past which a value is wild, for values that usually lie within ``ends``."""
    return np.array([ends.min(), ends.max()]) + 2 * np.ptp(ends) * np.array([-1, 1])


def _p_value(before: np.ndarray, after: np.ndarray, pooled: np.ndarray, slack: float) -> float:
    """At each cut, Fisher's test asks whether one sample has too many rows below it.

    The cuts depend only on the pooled rows, so that holds for any distribution. ``slack`` counts
    near ties against the alarm.
    """
    places = (_CUTS * len(pooled)).astype(np.intp)
    cuts = pooled[places]
    # A cut falls after all the rows that tie with it. If they are many, another goes before them.
    firsts = pooled.searchsorted(cuts - slack - _ROUNDING * abs(cuts))
    has_many = places - firsts > np.minimum(places, len(pooled) - places) / 10
    widest_gap = np.diff(pooled).argmax()  # sets wild values apart, however few they are
    cuts = np.unique(pooled[[*places, *(firsts[has_many & (firsts > 0)] - 1), widest_gap]])
    near_cuts, least = cuts + slack + _ROUNDING * abs(cuts), 1.0
    for own, other in ((before, after), (after, before)):
        below = own.searchsorted(cuts, "right"), other.searchsorted(near_cuts, "right")
        least = min(least, _fisher_tail(*below, len(own), len(other)).min())
    return least * 2 * len(cuts)


def _fisher_tail(own: np.ndarray, other: np.ndarray, n_own: int, n_other: int) -> np.ndarray:
    """The chance that ``own`` or more of ``own + other`` marked rows fall in the first sample.

    The terms of this hypergeometric tail shrink ever faster, so a geometric series bounds it:
    closely where it is small, and at a cost that does not grow with the samples.
    """
    log_first = _log_choose(n_own, own) + _log_choose(n_other, other)
    first = np.exp(log_first - _log_choose(n_own + n_other, own + other))
    ratio = (n_own - own) / (own + 1) * other / (n_other - other + 1)
    return np.divide(first, 1 - ratio, out=np.ones(len(first)), where=ratio < 1)


def _log_choose(total: int, chosen: np.ndarray) -> np.ndarray:
    return gammaln(total + 1) - gammaln(chosen + 1) - gammaln(total - chosen + 1)
