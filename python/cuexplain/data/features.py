"""A model's columns: matching tables to them, naming them, and grouping them into players."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cuexplain.core.errors import InputError, listing
from cuexplain.core.memo import Memo
from cuexplain.data.players import Groups, Players, find_column, members_of, pick_column
from cuexplain.data.table import Table, as_table, default_names


class Aligned(NamedTuple):
    """A caller's table, matched to a model.

    Attributes
    ----------
    given, table
        The rows as the caller gave them, and with their columns in the model's order.
    order
        Where each of the model's columns stands in ``given``; None if they stand in order.
    players, shown
        The players in the model's order, and in the caller's.
    taken
        The position in ``players`` of each of ``shown``; None if they stand in order.
    """

    given: Table
    table: Table
    order: np.ndarray | None
    players: Players
    shown: Players
    taken: np.ndarray | None

    @property
    def columns(self) -> np.ndarray:
        """The model's position for each of the caller's columns."""
        return np.arange(self.table.n_columns) if self.order is None else np.argsort(self.order)

    def restore(self, values: Any) -> Any:
        """``values``, whose first axis runs over ``players``, in the caller's order."""
        return values if self.taken is None else values[self.taken]


class Features:
    """The columns that a model takes, in its order, with their names and groups.

    Parameters
    ----------
    columns, count
        The model's column names and their number. Those of ``data`` stand in for unknown ones.
    data
        The table that came with the model, such as a background. ``feature_names`` and positions
        refer to its columns, or to the model's if there is none.
    feature_names
        Names to show in place of the columns' own.
    groups
        ``{"name": [columns]}``. A column is given by its own name, its shown name or its position.
    what
        What to call ``data`` in errors.
    """

    def __init__(
        self,
        columns: Sequence[str] | None,
        count: int | None,
        data: Table | None = None,
        *,
        feature_names: Sequence[Any] | None = None,
        groups: Groups = None,
        what: str = "the background",
    ) -> None:
        self.columns = None if columns is None else tuple(columns)
        count = count if columns is None else len(columns)
        self._owner = what if count is None else "the model"
        if count is None:
            assert data is not None
            count = data.n_columns
        self.count, self.groups = count, members_of(groups)
        self._data_order = None if data is None else self.order(data, what)
        if data is not None and data.names is not None:
            own = _taken(data.names, self._data_order)
            if self.columns is None or not _is_numbering(own):
                self._owner = what if self.columns is None else self._owner
                self.columns = own
        self._shown_names = self._read_names(feature_names)
        self._aligned = Memo(4)
        if data is not None or self.is_named:
            _ = self.players  # so that a bad group raises now

    def _read_names(self, feature_names: Sequence[Any] | None) -> tuple[str, ...] | None:
        if feature_names is None:
            return None
        names = tuple(map(str, feature_names))
        if len(names) != self.count:
            raise InputError(f"feature_names has {len(names)} names for {self.count} columns.")
        if self.columns is not None and set(names) == set(self.columns):
            return None  # a column is never shown under another column's name
        return _taken(names, self._data_order)

    @property
    def is_named(self) -> bool:
        """Whether the columns have names before any rows are explained."""
        return bool(self._shown_names or self.columns)

    @property
    def labels(self) -> list[str]:
        """The name to show for each column."""
        return list(self._shown_names or self.columns or default_names(self.count))

    @functools.cached_property
    def players(self) -> Players:
        """The players, in the model's order."""
        return self._players_named(self.columns)

    def _players_named(self, names: Sequence[str] | None) -> Players:
        labels = self._shown_names or names or default_names(self.count)
        return Players.of(labels, self.groups, functools.partial(self.position, names=names))

    def position(self, key: Any, what: str = "column", names: Sequence[str] | None = None) -> int:
        """The model's position for a column that a user gave by name or by position."""
        names = names or self.columns or default_names(self.count)
        if isinstance(key, numbers.Integral):
            if self._data_order is None:
                return pick_column(names, key, what)
            own = np.argsort(self._data_order)
            return int(own[pick_column(_taken(names, own), key, what)])
        if isinstance(key, str) and key not in names:
            if key in (self._shown_names or ()):
                return self.labels.index(key)
            names = spelled_as(names, [key])
        return find_column(names, key, what)

    def order(self, table: Table, what: str = "X") -> np.ndarray | None:
        """Where each of the model's columns stands in ``table``; None if they stand in order.

        Columns are matched by name when both sides have names, else by position.
        """
        own, names, owner = table.names, self.columns, self._owner
        if own is not None and names is not None and own != names:
            # XGBoost joins the levels of a pandas MultiIndex with spaces.
            tuples = [key for key in getattr(table, "keys", ()) if isinstance(key, tuple)]
            joined = {" ".join(map(str, key)): str(key) for key in tuples}
            names = spelled_as([joined.get(name, name) for name in names], own)
            wanted, position = set(names), {name: p for p, name in enumerate(own)}
            if wanted == position.keys():
                order = np.array([position[name] for name in names], np.intp)
                return None if own == names else order
            if not (wanted.isdisjoint(own) and (_is_numbering(own) or _is_numbering(names))):
                missing = [name for name in names if name not in position]
                surplus = [name for name in own if name not in wanted]
                faults = [f"lacks {listing(missing)}"] * bool(missing)
                faults += [f"has surplus {listing(surplus)}"] * bool(surplus)
                raise InputError(
                    f"The columns of {what} differ from those of {owner}: it "
                    f"{' and '.join(faults)}. Pass exactly the columns of {owner}, in any order."
                )
        if table.n_columns != self.count:
            raise InputError(
                f"{what} has {table.n_columns} columns but {owner} has {self.count}. "
                f"Pass the same columns as {owner} has."
            )
        return None

    def align(self, X: Any, what: str = "X") -> Aligned:
        """Match a table to the model's columns, or raise an error that names the difference."""
        given = as_table(X, what)

        def match() -> tuple[Any, ...]:
            order = self.order(given, what)
            names = given.names and _taken(given.names, order)
            if self.columns is not None and (not names or _is_numbering(names)):
                names = self.columns
            players = self.players if names == self.columns else self._players_named(names)
            return order, players, *players.seen_from(order)

        order, *players = self._aligned.get((given.names, given.n_columns), match)
        return Aligned(given, given if order is None else given.select(order), order, *players)

    def settings(self) -> tuple[Any, ...]:
        """All that decides how columns become players, as plain values."""
        return self.columns, self._shown_names, self.groups, self._data_order


def spelled_as(names: Sequence[str], wanted: Sequence[str]) -> tuple[str, ...]:
    """A model's ``names``, with ``a_b`` as ``a b`` where that is wanted: LightGBM drops spaces."""
    own = set(wanted)
    spelled = {name.replace(" ", "_"): name for name in own.difference(names)}
    return tuple(name if name in own else spelled.get(name, name) for name in names)


def _taken(names: Sequence[str], order: np.ndarray | None) -> tuple[str, ...]:
    return tuple(names) if order is None else tuple(names[position] for position in order)


def _is_numbering(names: Sequence[str]) -> bool:
    """Whether these are the labels that pandas gives to the columns of a bare array."""
    return all(name == str(position) for position, name in enumerate(names))
