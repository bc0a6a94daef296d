"""Which columns act together as one player."""

from __future__ import annotations

import difflib
import functools
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from cuexplain.core.errors import InputError, InputTypeError, listing

Groups: TypeAlias = Mapping[str, Sequence[str | int]] | None


@dataclass(frozen=True)
class Players:
    """Players in the order of their first columns. ``of_column`` gives each column's player."""

    names: list[str]
    of_column: np.ndarray

    @staticmethod
    def of(
        labels: Sequence[str], groups: Groups = None, find: Callable[[Any], int] | None = None
    ) -> Players:
        """``find`` gives the position of a group's member; by default it looks in ``labels``."""
        find = find or functools.partial(pick_column, labels)
        groups = members_of(groups)
        if not groups:
            return Players(list(labels), np.arange(len(labels)))
        leader, names = np.arange(len(labels)), list(labels)
        owner: dict[int, str] = {}
        for name, members in groups.items():
            positions = sorted(set(map(find, members)))
            if not positions:
                raise InputError(f"Group {name!r} is empty. List its columns or leave it out.")
            for position in positions:
                if owner.setdefault(position, name) != name:
                    raise InputError(
                        f"Column {labels[position]!r} is in groups {owner[position]!r} and "
                        f"{name!r}. Put it in one."
                    )
            leader[positions], names[positions[0]] = positions[0], str(name)
        leaders, of_column = np.unique(leader, return_inverse=True)
        names = [names[position] for position in leaders]
        if clashes := [str(name) for name in groups if names.count(str(name)) > 1]:
            raise InputError(
                f"Group {listing(clashes)} is named as a column outside it. Rename it."
            )
        return Players(names, of_column)

    def __len__(self) -> int:
        return len(self.names)

    @property
    def first_columns(self) -> np.ndarray:
        return np.unique(self.of_column, return_index=True)[1]

    def seen_from(self, order: np.ndarray | None) -> tuple[Players, np.ndarray | None]:
        """The players of a table whose column ``order[j]`` is our column ``j``.

        Also returns our number for each of them, with which to put results in that table's order.
        """
        if order is None:
            return self, None
        ours = self.of_column[np.argsort(order)]
        taken = ours[np.sort(np.unique(ours, return_index=True)[1])]
        return Players([self.names[p] for p in taken], np.argsort(taken)[ours]), taken


def members_of(groups: Groups) -> dict[str, list[Any]]:
    """A copy of ``groups`` in which a lone column is a list too."""
    if groups is not None and not isinstance(groups, Mapping):
        raise InputTypeError("groups must be a dict such as {'name': ['column', ...]}.")
    listed = {
        name: list(members)
        if isinstance(members, Iterable) and not isinstance(members, str)
        else [members]
        for name, members in (groups or {}).items()
    }
    for name, members in listed.items():
        if not all(isinstance(member, (str, numbers.Integral)) for member in members):
            raise InputTypeError(
                f"Group {name!r} must list column names or positions, not {members}."
            )
    return listed


def pick_column(labels: Sequence[str], key: Any, what: str = "column") -> int:
    """:func:`find_column` for a user's key, which may be a frame's integer label."""
    if isinstance(key, numbers.Integral) and str(key) in labels:
        named = list(labels).index(str(key))
        if named != int(key):
            raise InputError(
                f"{what.capitalize()} {key} may be a position, or the label of the one at position "
                f"{named}. Give labels as text, such as '{key}'."
            )
    return find_column(labels, key, what)


def find_column(labels: Sequence[str], key: Any, what: str = "column") -> int:
    """The position of a column given by name or by position."""
    if isinstance(key, numbers.Integral) and not isinstance(key, bool):
        if -len(labels) <= int(key) < len(labels):
            return int(key) % len(labels)
        raise InputError(f"There is no {what} {key}: positions run from 0 to {len(labels) - 1}.")
    if key in labels:
        return list(labels).index(key)
    close = difflib.get_close_matches(str(key), list(map(str, labels)), 1)
    hint = f"Did you mean {close[0]!r}?" if close else f"There are {listing(labels)}."
    raise InputError(f"There is no {what} {key!r}. {hint}")
