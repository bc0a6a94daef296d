"""CatBoost's features of categories: a table look-up by the hash of one or several columns."""

from __future__ import annotations

import functools
import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cuexplain.core.errors import require
from cuexplain.kernels.jit import jit
from cuexplain.kernels.nodes import corrupt, starts_of
from cuexplain.models.readers.catboost_json import from_document
from cuexplain.models.readers.known import check_known

CATEGORY, ABOVE, EQUAL = range(3)  # what a column adds to a key: its hash, or a test's outcome
ELEMENT = np.dtype([("column", "i8"), ("kind", "i8"), ("value", "f8"), ("nan_passes", "i8")])
_FACTOR, _EMPTY = np.uint64(0x4906BA494954CB65), np.uint64(2**64 - 1)
_COUNTS, _MEANS = ("Counter", "FeatureFreq"), ("BinarizedTargetMeanValue", "FloatTargetMeanValue")
_MOST_HASHES_KEPT = 2**19
_known_hashes: dict[str | bytes, int] = {}


def hashes(names: Sequence[str | bytes]) -> np.ndarray:
    """CatBoost's hash of each name. It tells them only in a model that it saves with a Pool."""
    global _known_hashes
    known = _known_hashes = _known_hashes if len(_known_hashes) < _MOST_HASHES_KEPT else {}
    while new := list({name for name in names if name not in known}):  # again if two collide
        cells = np.array(new, object)[:, None]
        pool = require("catboost").Pool(cells, cat_features=[0], thread_count=1)
        with tempfile.TemporaryDirectory() as folder:
            _one_stump().save_model(str(path := Path(folder, "model.json")), "json", pool=pool)
            document = json.loads(path.read_bytes().decode(errors="surrogateescape"))
        found = {e["value"]: e["hash"] for e in document["features_info"]["cat_features_hash"]}
        texts = (n if isinstance(n, str) else n.decode(errors="surrogateescape") for n in new)
        told = {name: found[text] for name, text in zip(new, texts, strict=True) if text in found}
        if not told:
            raise corrupt("CatBoost does not tell the hashes of its categories")
        known.update(told)
    return np.array([known[name] for name in names], np.uint32).view(np.int32)


@functools.cache
def _one_stump() -> Any:
    split = {"cat_feature_index": 0, "split_index": 0, "split_type": "OneHotFeature", "value": 0}
    column = {"feature_index": 0, "flat_feature_index": 0, "values": [0]}
    tree = {"leaf_values": [0, 1], "leaf_weights": [1, 1], "splits": [split]}
    info = {"categorical_features": [column]}
    return from_document({"features_info": info, "oblivious_trees": [tree]})


def keys_of(category_hashes: Any) -> np.ndarray:
    """The keys of categories in a table of their column alone."""
    return np.array(category_hashes, np.int64).view(np.uint64) * _FACTOR * _FACTOR


def read_table(table: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """The keys of an entry of ``ctr_data``, and a row of counts for each."""
    cells, stride = table["hash_map"], table["hash_stride"]
    keys = np.array(list(map(int, cells[::stride])), np.uint64)
    counts = np.array([cells[i::stride] for i in range(1, stride)], np.float64).T
    return keys[keys != _EMPTY], counts[keys != _EMPTY]


def statistic_values(statistic: dict[str, Any], table: dict[str, Any], counts: np.ndarray) -> Any:
    """The statistic of each row of ``counts``, and last that of an unseen key, in float32."""
    kind, target = statistic["ctr_type"], statistic["target_border_idx"]
    check_known(None, "kind of statistic", [kind], ("Borders", "Buckets", *_COUNTS, *_MEANS))
    counts = np.vstack([counts, np.zeros(counts.shape[1])])
    if kind in _COUNTS:
        good, total = counts[:, 0], table["counter_denominator"]
    elif kind in _MEANS:
        good, total = counts.T
    elif kind == "Buckets":
        good, total = counts[:, target], counts.sum(axis=1)
    else:
        good, total = counts[:, min(target + 1, counts.shape[1] - 1) :].sum(1), counts.sum(1)
    names = ("prior_numerator", "prior_denomerator", "shift", "scale")
    above, below, shift, scale = (np.float32(statistic[name]) for name in names)
    with np.errstate(divide="ignore", invalid="ignore"):
        return ((np.float32(good) + above) / (np.float32(total) + below) + shift) * scale


@dataclass
class Lookup:
    """One feature. Its value is ``passed[i]`` for ``keys[i]``, and ``passed[-1]`` for any other."""

    elements: list[tuple[int, int, float, bool]]  # as ELEMENT
    keys: np.ndarray
    passed: np.ndarray


class Lookups:
    """Hash tables for several features. Those that have one array of keys share its table."""

    def __init__(self, lookups: Sequence[Lookup]) -> None:
        self.elements = np.array([e for lookup in lookups for e in lookup.elements], ELEMENT)
        self.element_starts = starts_of([len(lookup.elements) for lookup in lookups])
        self.columns, self._place = np.unique(self.elements["column"], return_inverse=True)
        keys, passed, places, n_keys, n_passed = [], [], [], 0, 0
        tables: dict[int, tuple[int, int, np.ndarray]] = {}
        for lookup in lookups:
            if id(lookup.keys) not in tables:
                bits = max(2 * len(lookup.keys) - 1, 32).bit_length()
                order = _arrange(lookup.keys, bits)
                keys.append(np.append(lookup.keys, _EMPTY)[order])
                tables[id(lookup.keys)], n_keys = (n_keys, bits, order), n_keys + len(order)
            first, bits, order = tables[id(lookup.keys)]
            passed.append(lookup.passed.astype(np.uint16)[order])
            places.append((first, bits, n_passed))
            n_passed += len(order)
        self._tables = (np.array(places), np.concatenate(keys), np.concatenate(passed))

    def of_rows(self, features: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """(features, rows) for ``cells`` (``columns``, rows), which hold categories as hashes."""
        unknown = np.zeros(len(self.elements), np.int64)
        return self.of_mixes(features, unknown, 1, np.zeros((len(cells), 1)), cells)[:, 0, 0]

    def of_mixes(
        self, features: np.ndarray, bit: np.ndarray, n_mixes: int, own: Any, other: Any
    ) -> np.ndarray:
        """(features, mixes from 1 on, own rows, other rows). In mix ``m``, element ``e`` is from
        the own row if ``m & bit[e]``."""
        own, other = (np.array(cells, np.float64, order="C") for cells in (own, other))
        out = np.empty((len(features), n_mixes, own.shape[1], other.shape[1]), np.float32)
        elements = (self.element_starts, self.elements, self._place, bit)
        _look_up(np.array(features, np.int64), elements, self._tables, own, other, out)
        return out


@jit
def _arrange(keys: np.ndarray, bits: int) -> np.ndarray:
    """Which key is in each place of a table with open addressing, or -1."""
    order = np.full(1 << bits, -1)
    for i in range(len(keys)):
        at = np.int64(keys[i] >> np.uint64(64 - bits))
        while order[at] >= 0:
            at = (at + 1) & (len(order) - 1)
        order[at] = i
    return order


@jit
def _look_up(
    features: np.ndarray,
    all_elements: tuple,
    tables: tuple,
    own: np.ndarray,
    other: np.ndarray,
    out: np.ndarray,
) -> None:
    """A key is a sum of one term for each element, so each row's terms are worked out once."""
    starts, elements, place, bit = all_elements
    places, keys, passed = tables
    other_part = np.empty(other.shape[1], np.uint64)
    for nth, feature in enumerate(features):
        first, bits, first_passed = places[feature]
        table, counts = keys[first:], passed[first_passed:]
        shift, last = np.uint64(64 - bits), np.uint64((1 << bits) - 1)
        for mix in range(out.shape[1]):
            own_part, factor = np.zeros(own.shape[1], np.uint64), _FACTOR
            other_part[:] = 0
            for e in range(starts[feature + 1] - 1, starts[feature] - 1, -1):
                factor *= _FACTOR
                if (mix + 1) & bit[e]:
                    _add_terms(elements[e], own[place[e]], factor, own_part)
                else:
                    _add_terms(elements[e], other[place[e]], factor, other_part)
            for row in range(len(own_part)):
                line = out[nth, mix, row]
                for i in range(len(other_part)):
                    key = own_part[row] + other_part[i]
                    at = key >> shift
                    while (table[at] != key) & (table[at] != _EMPTY):
                        at = (at + np.uint64(1)) & last
                    line[i] = counts[at]


@jit(_nrt=False)
def _add_terms(element: Any, cells: np.ndarray, factor: Any, keys: np.ndarray) -> None:
    for i in range(len(cells)):
        if element.kind == CATEGORY:
            term = np.int64(cells[i])
        elif element.kind == EQUAL:
            term = np.int64(cells[i] == element.value)
        else:
            is_above = np.int64(np.float32(cells[i]) > element.value)
            term = is_above | element.nan_passes & (cells[i] != cells[i])
        keys[i] += factor * np.uint64(term)
