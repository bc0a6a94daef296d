"""Which categories a CatBoost model has seen. It keeps only their hashes."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from cuexplain.models.readers.catboost_json import to_document
from cuexplain.models.readers.catboost_statistics import hashes, keys_of, read_table


@dataclass(frozen=True)
class HashedLevels:
    """The keys of a column's recorded categories.

    A column that is one-hot encoded records only the categories that a tree asks for, so its
    record is not complete.
    """

    keys: frozenset[int]
    is_complete: bool

    def among(self, names: Sequence[str]) -> set[str]:
        keys = keys_of(hashes(names)).tolist()
        return {name for name, key in zip(names, keys, strict=True) if key in self.keys}


def hashed_levels(model: Any) -> Iterator[tuple[int, HashedLevels]]:
    """For each categorical column, its position and its record."""
    if not model.get_cat_feature_indices():
        return
    document, tables = to_document(model), {}
    for identifier, table in (document.get("ctr_data") or {}).items():
        first, *others = json.loads(identifier)["identifier"]
        if not others:
            tables[first["cat_feature_index"]] = read_table(table)[0].tolist()
    for column in document["features_info"]["categorical_features"]:
        index, asked_for = column["feature_index"], keys_of(column.get("values") or []).tolist()
        keys = frozenset([*asked_for, *tables.get(index, ())])
        yield column["flat_feature_index"], HashedLevels(keys, index in tables)
