"""Matches a caller's table to the model's columns, and its columns to players."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cuexplain.core.memo import Memo
from cuexplain.data.players import Groups, Players, column_labels, members_of
from cuexplain.data.table import Table, default_names
from cuexplain.models.containers import open_rows
from cuexplain.models.ensemble import Ensemble
from cuexplain.models.libraries import match_model_columns, spelled_as


@dataclass
class Rows:
    given: Table
    ordered: Table  # in the model's column order
    offset: np.ndarray | None  # what a DMatrix or a Pool adds to each row's margins
    players: Players  # in the caller's order
    grouping: np.ndarray | None  # each model column's player, if there are groups
    places: np.ndarray | None  # of each such player in ``players``, if the order differs


class Matcher:
    """A model without column names takes those of the background, or else of each table."""

    def __init__(
        self,
        ensemble: Ensemble,
        background: Table | None,
        feature_names: Sequence[str] | None,
        groups: Groups,
    ) -> None:
        self._ensemble, self._n_columns = ensemble, ensemble.inputs.n_columns
        self._members = members_of(groups)
        self._names = ensemble.inputs.names or (background.names if background else None)
        self._shown = None
        if feature_names is not None:
            self._shown = column_labels(default_names(self._n_columns), feature_names)
        self._memo = Memo(2)

    def ordered(self, table: Table, what: str = "X") -> tuple[Table, np.ndarray | None]:
        order = match_model_columns(table, self._names, self._n_columns, what)
        return (table if order is None else table.select(order)), order

    def early_grouping(self) -> np.ndarray | None:
        """The grouping, if there is one and it can be told before any table has been seen."""
        named = [m for members in self._members.values() for m in members if isinstance(m, str)]
        if not self._members or (named and not (self._shown or self._names)):
            return None
        names = self._shown or spelled_as(self._names or default_names(self._n_columns), named)
        return Players.of(names, self._members).of_column

    def open(self, X: Any) -> Rows:
        table, offset = open_rows(X, self._ensemble)
        ordered, order = self.ordered(table)

        def find_players() -> tuple[Players, np.ndarray | None, np.ndarray | None]:
            named = [m for members in self._members.values() for m in members if isinstance(m, str)]
            names = self._shown or ordered.names or spelled_as(self._names or ordered.labels, named)
            ours = Players.of(names, self._members)
            players, taken = ours.seen_from(order)
            places = None if taken is None else np.argsort(taken)
            return players, ours.of_column if self._members else None, places

        return Rows(table, ordered, offset, *self._memo.get((table.names,), find_players))
