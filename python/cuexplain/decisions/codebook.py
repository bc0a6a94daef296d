"""The user's codes for features, and the one ranking of reasons that every interface uses."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cuexplain.core.errors import InputError, InputTypeError, listing
from cuexplain.data.columns import as_levels
from cuexplain.data.features import spelled_as
from cuexplain.data.players import find_column, pick_column

EXCLUDED = "has_excluded_reason"
_ROUNDING = 1e-9  # of a row's largest push: anything smaller is no reason
_FEW = 8  # up to so many reasons, repeated argmax beats a sort


@dataclass(frozen=True)
class Reasons:
    """Each row's reasons, strongest first.

    Attributes
    ----------
    positions, strengths
        (rows, top): each reason's place in ``Codebook.codes`` and how hard it pushed; -1 and NaN
        where there are fewer.
    has_excluded
        (rows,): whether an excluded feature would have been among the reasons.
    """

    positions: np.ndarray
    strengths: np.ndarray
    has_excluded: np.ndarray


class Codebook:
    """Which features share a code, what each code says, and which features are never named.

    Parameters
    ----------
    names
        The features, in the order of the contributions.
    codes
        ``{feature: code}`` or ``{feature: (code, wording)}``. Other features stand for themselves.
    exclude
        Features, or codes, that may not be given as reasons.

    Attributes
    ----------
    codes, wordings
        Each distinct code, and its wording or None.
    is_named
        Whether each code is the user's, and not a feature's own name.
    """

    def __init__(self, names: Sequence[str], codes: Any = None, exclude: Any = ()) -> None:
        given = _entries(names, codes)
        self._names, self._given, self.n_features = names, given, len(names)
        place: dict[str, int] = {}  # by text, so that 7 and "7" are one code
        self.codes: list[Any] = []
        self.wordings: list[str | None] = []
        self._code_of = np.empty(len(names), np.intp)
        for feature, name in enumerate(names):
            code, wording = given.get(feature, (name, None))
            self._code_of[feature] = own = place.setdefault(str(code), len(place))
            if own == len(self.codes):
                self.codes.append(code)
                self.wordings.append(wording)
            elif self.wordings[own] is None:
                self.wordings[own] = wording
            elif wording not in (None, self.wordings[own]):
                raise InputError(
                    f"The code {code!r} has two wordings, {self.wordings[own]!r} and {wording!r}. "
                    "Give it one, or use two codes."
                )
        if any(isinstance(code, str) for code in self.codes):  # a column has one type
            self.codes = list(place)
        self.is_named = np.zeros(len(place), bool)
        self.is_named[self._code_of[list(given)]] = True
        self._is_excluded = np.zeros(len(names), bool)
        is_one = isinstance(exclude, str) or not isinstance(exclude, Iterable)
        for key in () if exclude is None else [exclude] if is_one else exclude:
            if str(key) in place and str(key) not in names:
                self._is_excluded |= self._code_of == place[str(key)]
            else:
                self._is_excluded[_feature(names, key, "exclude")] = True
        self.excludes = bool(self._is_excluded.any())
        self.has_wordings = any(wording is not None for wording in self.wordings)
        self._order = np.argsort(self._code_of, kind="stable")
        self._starts = np.searchsorted(self._code_of[self._order], np.arange(len(place) + 1))

    def by_name(self) -> tuple[dict[str, Any], list[str]]:
        """``codes`` and ``exclude`` with features' names only, for features in any order."""
        codes = {self._names[feature]: entry for feature, entry in self._given.items()}
        return codes, list(itertools.compress(self._names, self._is_excluded))

    def is_excluded(self, feature: int) -> bool:
        return bool(self._is_excluded[feature])

    def members(self, code: int) -> list[int]:
        """The features behind a code, without the excluded ones."""
        own = self._order[self._starts[code] : self._starts[code + 1]]
        return own[~self._is_excluded[own]].tolist()  # type: ignore[no-any-return]

    def rank(self, pushes: np.ndarray, top: int) -> Reasons:
        """The ``top`` codes that push hardest, given each row's push from each feature."""
        noise = _ROUNDING * abs(pushes).max(axis=1, initial=0, keepdims=True)
        totals = self._by_code(pushes)
        positions, strengths = _strongest(totals, top, noise)
        if not self.excludes:
            return Reasons(positions, strengths, np.zeros(len(pushes), bool))
        hidden = self._by_code(pushes * self._is_excluded)
        helped = (np.take_along_axis(hidden, positions, axis=1) > noise) & (positions >= 0)
        allowed = self._by_code(pushes * ~self._is_excluded)
        return Reasons(*_strongest(allowed, top, noise), helped.any(axis=1))

    def _by_code(self, pushes: np.ndarray) -> np.ndarray:
        if len(self.codes) == pushes.shape[1]:
            return pushes
        return np.add.reduceat(pushes[:, self._order], self._starts[:-1], axis=1)

    def columns(self, reasons: Reasons, signs: np.ndarray) -> dict[str, np.ndarray]:
        """The table of reasons. ``signs`` turn each row's strengths back into contributions."""
        texts = {"reason": self.codes}
        if self.has_wordings:
            texts["wording"] = self.wordings
        table = {
            f"{title}_{number}": as_levels([*cells, None])[column]
            for title, cells in texts.items()
            for number, column in enumerate(reasons.positions.T, 1)
        }
        for number, column in enumerate(reasons.strengths.T, 1):
            table[f"contribution_{number}"] = column * signs
        return table | ({EXCLUDED: reasons.has_excluded} if self.excludes else {})


def _strongest(totals: np.ndarray, top: int, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of equal pushes, the earlier code comes first."""
    count = min(top, totals.shape[1])
    positions, strengths = np.full((len(totals), top), -1), np.full((len(totals), top), np.nan)
    if count > _FEW:
        positions[:, :count] = np.argsort(-totals, axis=1, kind="stable")[:, :count]
    else:
        left, rows = totals.copy(), np.arange(len(totals))
        for place in range(count):
            positions[:, place] = best = left.argmax(axis=1)
            left[rows, best] = -np.inf
    strengths[:, :count] = np.take_along_axis(totals, positions[:, :count], axis=1)
    is_none = ~(strengths > noise)
    positions[is_none], strengths[is_none] = -1, np.nan
    return positions, strengths


def _feature(names: Sequence[str], key: Any, option: str) -> int:
    try:
        if isinstance(key, str):
            return find_column(spelled_as(names, [key]), key, "feature")
        return pick_column(names, key, "feature")
    except InputError as error:
        raise InputError(f"{option} names an unknown feature. {error}") from None


def _entries(names: Sequence[str], codes: Any) -> dict[int, tuple[Any, str | None]]:
    if codes is None:
        return {}
    if not isinstance(codes, Mapping) and getattr(codes, "ndim", None) != 1:  # or a Series
        raise InputTypeError(
            f"codes must be a dict such as {{'income': 'R01'}}, not {type(codes).__name__}."
        )
    position = {name: place for place, name in enumerate(names)}
    entries: dict[int, tuple[Any, str | None]] = {}
    unknown: dict[Any, InputError] = {}
    for key, value in codes.items():
        is_pair = isinstance(value, (tuple, list)) and len(value) == 2
        code, wording = value if is_pair else (value, None)
        is_code = isinstance(code, numbers.Integral) or (isinstance(code, str) and code.strip())
        if not is_code or not (wording is None or isinstance(wording, str)):
            raise InputError(
                f"The code of {key!r} must be text, a whole number or (code, wording), "
                f"not {value!r}."
            )
        try:
            feature = position[key] if key in position else _feature(names, key, "codes")
        except InputError as error:
            unknown[key] = error
            continue
        entry = code if isinstance(code, str) else int(code), wording
        if entries.setdefault(feature, entry) != entry:
            raise InputError(f"codes gives the feature {names[feature]!r} two codes. Keep one.")
    if unknown:
        first, *others = unknown
        more = f" Also unknown: {listing(others)}." if others else ""
        raise InputError(f"{unknown[first]}{more}")
    return entries
