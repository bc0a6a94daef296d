"""Reason codes: for each row, the features that pushed hardest toward an outcome."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cuexplain.core.device import manages_device
from cuexplain.core.errors import InputError, TooLargeError, check_count, listing
from cuexplain.data.frames import make_frame
from cuexplain.decisions.codebook import Codebook, Reasons
from cuexplain.decisions.contributions import Contributions
from cuexplain.explain.explanation import Explanation
from cuexplain.models.output import Output, find_output

_SIDES = {"higher": 1, "lower": -1}
_MOST_EMPTY_REASONS = 100


class Direction(NamedTuple):
    """What the reasons of some rows push toward.

    ``outputs`` and ``signs`` are each row's explained output, and the sign of a contribution to it
    that helps. ``margins`` are the (rows, classes) margins if a class must also beat its rivals.
    """

    outputs: np.ndarray
    signs: np.ndarray
    margins: np.ndarray | None = None

    @staticmethod
    def fixed(output: int, sign: int, n_rows: int) -> Direction:
        return Direction(np.full(n_rows, output), np.full(n_rows, sign))

    def of(self, rows: Any) -> Direction:
        """That of some of the rows."""
        margins = None if self.margins is None else self.margins[rows]
        return Direction(self.outputs[rows], self.signs[rows], margins)

    def pushes(self, values: np.ndarray) -> np.ndarray:
        """(rows, features) of how much each feature helps, from (rows, features, outputs)."""
        rows = np.arange(len(values))
        own = values[..., 0] if values.shape[2] == 1 else values[rows, :, self.outputs]
        if self.margins is not None:
            # Raising a class's margin only helps it if the margins of its rivals rise less.
            rivals = self.margins.copy()
            rivals[rows, self.outputs] = -np.inf
            odds = np.exp(rivals - rivals.max(axis=1, keepdims=True))
            own = own - np.einsum("rfo,ro->rf", values, odds / odds.sum(axis=1, keepdims=True))
        return own * self.signs[:, None]  # type: ignore[no-any-return]


def find_toward(
    toward: Any, output: Output, labels: Sequence[Any], chosen: int | None = None
) -> tuple[int, int]:
    """The output and the sign that ``toward`` means. ``labels`` name the outputs, if any do."""
    classes = output.classes or list(labels)
    if isinstance(toward, str) and toward in _SIDES and toward not in classes:
        if chosen is None and output.count > 1 and not output.is_binary:
            raise InputError(
                f"There are {output.count} outputs, so toward={toward!r} does not say which. "
                f"Pass one of {listing(labels)}, or select one as in explanation[..., 0]."
            )
        return output.count - 1 if chosen is None else chosen, _SIDES[toward]
    try:
        label = classes[find_output(classes, toward)] if classes else None
    except InputError:
        label = None
    is_position = label is not None and label != toward and str(label) != str(toward)
    if label is None or (is_position and output.count == 1):
        known = f"one of {listing(classes)}, " if classes else ""
        raise InputError(f"toward must be {known}'higher' or 'lower', not {toward!r}.")
    return (list(labels).index(label), 1) if label in labels else (0, -1)


def check_top(top: Any, n_features: int) -> int:
    if check_count("top", top) > max(n_features, _MOST_EMPTY_REASONS):
        raise TooLargeError(f"top is {top:,}, but there are only {n_features:,} features.")
    return int(top)


def _own_direction(found: Contributions, values: np.ndarray, base: np.ndarray) -> Direction:
    """Toward the class that each row's scores favour, or toward its side of the base value."""
    output, totals = found.output, values.sum(axis=1) + base
    if output.count == 1:
        is_class = output.classes is not None and output.unit != "class label"
        is_up = output.winners(totals) > 0 if is_class else (totals >= base)[:, 0]
        return Direction(np.zeros(len(totals), np.intp), np.where(is_up, 1, -1))
    if output.classes is None:
        raise InputError(
            f"The explanation has {output.count} outputs that are not known to be rival classes. "
            f"Pass toward=, one of {listing(found.labels)}."
        )
    winners = output.winners(totals)
    if output.is_binary:
        return Direction(np.ones_like(winners), 2 * winners - 1)
    return Direction(winners, np.ones_like(winners), totals if output.unit == "margin" else None)


@manages_device
def reason_codes(
    explanation: Explanation,
    top: int = 4,
    *,
    toward: Any = None,
    codes: Mapping[Any, Any] | None = None,
    exclude: Sequence[Any] = (),
    library: str | None = None,
) -> Any:
    """List the features that pushed each row hardest toward an outcome.

    Parameters
    ----------
    explanation : Explanation
        The result of calling an explainer on some rows.
    top : int, default=4
        The most reasons for a row.
    toward : class label, "higher" or "lower", optional
        The outcome to give reasons for. By default it is each row's own: its likeliest class, or
        for a regression, its side of the base value.
    codes : dict, optional
        ``{feature: code}`` or ``{feature: (code, wording)}``. Features that share a code count as
        one, by the sum of their contributions. A feature without a code keeps its name.
    exclude : list, default=()
        Features or codes that are never given as reasons.
    library : str, optional
        ``"pandas"``, ``"polars"``, ``"pyarrow"`` or ``"cudf"``. By default, the first installed.

    Returns
    -------
    DataFrame
        One row for each explained row, with the explanation's index. ``reason_1`` ... hold the
        codes, strongest first, and ``contribution_1`` ... their signed contributions. Both are
        null where fewer features push that way. With wordings there are also ``wording_1`` ....
        With ``exclude``, ``has_excluded_reason`` is true where an excluded feature would have
        been among the reasons.

    Examples
    --------
    >>> import cuexplain
    >>> e = cuexplain.Explanation([[0.5, -2.0, 1.5]], feature_names=["debt", "income", "loans"])
    >>> codes = {"debt": "D1", "loans": "D1"}
    >>> table = cuexplain.reason_codes(e, top=1, toward="higher", codes=codes)
    >>> table.to_dict("records")
    [{'reason_1': 'D1', 'contribution_1': 2.0}]
    """
    found = Contributions(explanation)
    book, n_rows = Codebook(found.names, codes, exclude), found.n_rows
    top = check_top(top, len(found.names))
    labels = found.labels if found.has_labels else []
    fixed = None if toward is None else find_toward(toward, found.output, labels)
    reasons = Reasons(np.empty((n_rows, top), int), np.empty((n_rows, top)), np.empty(n_rows, bool))
    signs = np.empty(n_rows)
    for part, values in found.blocks():
        if fixed is None:
            direction = _own_direction(found, values, found.base[part])
        else:
            direction = Direction.fixed(*fixed, len(values))
        own, signs[part] = book.rank(direction.pushes(values), top), direction.signs
        reasons.positions[part], reasons.strengths[part] = own.positions, own.strengths
        reasons.has_excluded[part] = own.has_excluded
    return make_frame(book.columns(reasons, signs), library, found.index)
