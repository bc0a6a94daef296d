"""The command line's Parquet output, read back as an explanation.

Its columns are the kept ones, one for each feature, and ``base_value``, perhaps among others. The
file's metadata says which is which. Files from version 0.1.0 have none, and are read by position.
"""

from __future__ import annotations

import contextlib
import importlib.util
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from cuexplain.explain.literals import from_json, to_json

_KEY = b"cuexplain.table"
_DETAILS = ("feature_names", "output_names", "method", "scale", "background_size", "classes")
_BASE = "base_value"


def metadata(empty: Any, kept: Sequence[str], titles: Sequence[str]) -> dict[bytes, str]:
    """Describes a table, given an explanation of no rows and its ``jobs.value_titles``."""
    details = {name: to_json(getattr(empty, name)) for name in _DETAILS}
    count = empty.size("output")
    columns = {"kept": list(kept), "values": titles[:-count], "bases": titles[-count:]}
    return {_KEY: json.dumps(columns | {"details": details})}


def is_value_table(schema: Any) -> bool:
    last = schema.names[-1] if schema.names else ""
    return _KEY in (schema.metadata or {}) or last.partition(":")[0] == _BASE


def read(table: Any) -> dict[str, Any]:
    """The attributes of the explanation in a PyArrow table. The kept columns are its index."""
    stored = (table.schema.metadata or {}).get(_KEY)
    layout = _inferred_layout(table) if stored is None else json.loads(stored)
    attributes = {name: from_json(value) for name, value in layout["details"].items()}
    n_outputs = len(layout["bases"])
    outputs = (n_outputs,) * (n_outputs > 1)
    shape = len(table), len(attributes["feature_names"]), *outputs
    return attributes | {
        "values": _matrix(table, layout["values"]).reshape(shape),
        "base_values": _matrix(table, layout["bases"]).reshape(len(table), *outputs),
        "axes": ("row", "feature", "output")[: len(shape)],
        "index": _index(table, layout["kept"]),
    }


def _matrix(table: Any, titles: Sequence[str]) -> np.ndarray:
    matrix = np.empty((len(table), len(titles)))
    for position, title in enumerate(titles):
        if table[title].null_count:
            raise ValueError(f"its column {title!r} has gaps")
        matrix[:, position] = table[title].to_numpy()
    return matrix


def _index(table: Any, kept: Sequence[str]) -> Any:
    if not kept:
        return None
    if not importlib.util.find_spec("pandas"):
        cells = [table[title].to_pylist() for title in kept]
        labels = cells[0] if len(kept) == 1 else zip(*cells, strict=True)
        return np.fromiter(labels, object, len(table))
    import pandas

    levels = [pandas.Index(_labels(table[t]), name=t, tupleize_cols=False) for t in kept]
    return levels[0] if len(kept) == 1 else pandas.MultiIndex.from_arrays(levels)


def _labels(column: Any) -> Any:
    if column.type.num_fields:  # a list or a record cannot be a label
        return list(map(str, column.to_pylist()))
    return column.to_pandas(integer_object_nulls=True)  # a float would change a long id


def _inferred_layout(table: Any) -> dict[str, Any]:
    names = table.column_names
    start = len(names) - 1
    while names[-1] != _BASE and start and names[start - 1].startswith(f"{_BASE}:"):
        start -= 1
    suffixes = [name.removeprefix(_BASE) for name in names[start:]]
    first, features = start, list[str]()
    while first >= len(suffixes):
        titles = names[first - len(suffixes) : first]
        feature = titles[0].removesuffix(suffixes[0])
        is_feature = titles == [feature + suffix for suffix in suffixes]
        if not is_feature or not all(_may_hold_values(table[title]) for title in titles):
            break
        first -= len(suffixes)
        features.append(feature)
    features.reverse()
    if len(suffixes) == 1:
        n_kept = _leading_kept(table, features)
        first, features = first + n_kept, features[n_kept:]
    if not features:
        raise ValueError("it has no column of values")
    details = {"feature_names": to_json(features)}
    if len(suffixes) > 1:
        labels: list[Any] = [suffix[1:] for suffix in suffixes]
        with contextlib.suppress(ValueError):
            labels = [int(x) for x in labels] if all(str(int(x)) == x for x in labels) else labels
        details["output_names"] = to_json(labels)
    columns = {"kept": names[:first], "values": names[first:start], "bases": names[start:]}
    return columns | {"details": details}


def _may_hold_values(column: Any) -> bool:
    is_float = str(column.type) == "double" and not column.null_count
    return is_float and bool(np.isfinite(column.to_numpy()).all())


def _leading_kept(table: Any, titles: list[str]) -> int:
    """How many of these columns of floats were kept: copies of a feature, and whole numbers."""
    count = 0
    for position, title in enumerate(titles):
        copied = title.removesuffix("_value").casefold()
        if title.endswith("_value") and copied in map(str.casefold, titles[position + 1 :]):
            count = position + 1
    for position in range(count, len(titles)):
        cells = table[titles[position]].to_numpy()
        if (cells % 1).any() or not cells.any():
            return position
    return count  # if all are whole, so may the values be
