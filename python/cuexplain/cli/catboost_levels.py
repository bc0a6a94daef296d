"""Which categories a CatBoost model has seen. It keeps only their hashes, so it must be asked."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cuexplain.core.errors import require
from cuexplain.models.readers.catboost_json import from_document, to_document

_KEY_FACTOR = 0x4906BA494954CB65  # CatBoost's tables are keyed by a hash times its square
_EMPTY_KEY = str(2**64 - 1)


@dataclass(frozen=True)
class HashedLevels:
    """``probe`` is a model of one column that predicts 1 for a recorded category, and else 0.

    A column that is one-hot encoded records only the categories that a tree asks for, so its
    record is not complete.
    """

    probe: Any
    is_complete: bool

    def among(self, names: Sequence[str]) -> set[str]:
        if not names:
            return set()
        cells = np.array(names, object)
        pool = require("catboost").Pool(cells[:, None], cat_features=[0], thread_count=1)
        return set(cells[self.probe.predict(pool, thread_count=1) > 0.5])


def hashed_levels(model: Any) -> Iterator[tuple[int, HashedLevels]]:
    """For each categorical column, its position and its record."""
    if not model.get_cat_feature_indices():
        return
    document, tables = to_document(model), {}
    for identifier, table in (document.get("ctr_data") or {}).items():
        first, *others = json.loads(identifier)["identifier"]
        if not others:
            tables[first["cat_feature_index"]] = table["hash_map"][:: table["hash_stride"]]
    for column in document["features_info"]["categorical_features"]:
        keys = {str(value * _KEY_FACTOR**2 % 2**64) for value in column.get("values") or ()}
        keys.update(tables.get(column["feature_index"], ()))
        probe = from_document(_probe(keys - {_EMPTY_KEY}))
        yield column["flat_feature_index"], HashedLevels(probe, column["feature_index"] in tables)


def _probe(keys: set[str]) -> dict[str, Any]:
    """One stump on a count that is 1 for ``keys``."""
    elements = [{"cat_feature_index": 0, "combination_element": "cat_feature_value"}]
    identifier = json.dumps({"identifier": elements, "type": "Counter"}, separators=(",", ":"))
    count = {"ctr_type": "Counter", "elements": elements, "identifier": identifier}
    prior = {"prior_numerator": 0, "prior_denomerator": 1, "scale": 1, "shift": 0}
    table = [cell for key in keys or ["0"] for cell in (key, 1)]
    split = {"border": 0.5, "ctr_target_border_idx": 0, "split_index": 0, "split_type": "OnlineCtr"}
    return {
        "features_info": {
            "categorical_features": [{"feature_index": 0, "flat_feature_index": 0}],
            "ctrs": [{**count, **prior, "borders": [0.5], "target_border_idx": 0}],
        },
        "ctr_data": {identifier: {"counter_denominator": 0, "hash_map": table, "hash_stride": 2}},
        "oblivious_trees": [{"leaf_values": [0, 1], "leaf_weights": [1, 1], "splits": [split]}],
    }
