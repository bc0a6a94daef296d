"""Single rows, which the page's script searches and draws."""

from __future__ import annotations

import json
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from cuexplain.core import wording
from cuexplain.core.batching import CELLS, batches
from cuexplain.core.device import to_host
from cuexplain.core.errors import InputError, TooLargeError, check_count, listing
from cuexplain.data.columns import as_levels, positions_in
from cuexplain.explain.explanation import Explanation
from cuexplain.plots.inputs import Attributions, row_positions
from cuexplain.reporting.markup import Html, joined, tag

MOST_ROWS = 100_000  # times the outputs shown; the page is then about 25 MB
_STEPS = 10


def chosen_rows(source: Explanation, rows: Any, n_outputs: int) -> np.ndarray:
    """The positions that ``rows=`` means."""
    count = source.size("row")
    if rows is True or (isinstance(rows, str) and rows == "all"):
        positions = np.arange(count)
    elif isinstance(rows, numbers.Integral):
        positions = np.arange(min(count, check_count("rows", int(rows), 0)))
    elif isinstance(rows, slice):
        positions = row_positions(rows, count, "rows")
    else:
        positions = _by_label(source, [rows] if isinstance(rows, str) else rows)
    if len(positions) * n_outputs > MOST_ROWS:
        raise TooLargeError(
            f"rows picks {len(positions):,} rows, and a report holds at most "
            f"{MOST_ROWS // n_outputs:,}. Pick fewer, or write several reports."
        )
    return positions


def _by_label(source: Explanation, rows: Any) -> np.ndarray:
    if not hasattr(rows, "__iter__") or len(getattr(rows, "shape", (0,))) != 1:
        raise InputError("rows must be True, a number of rows, a list of ids, or a mask.")
    wanted, count = _listed(rows), source.size("row")
    if wanted and all(isinstance(key, (bool, np.bool_)) for key in wanted):
        return row_positions(wanted, count, "rows")
    labels = as_levels(_labels(source))
    is_known = positions_in(wanted, labels) >= 0
    if is_known.all():  # every row with such a label, in the order asked for
        rank = positions_in(labels, dict.fromkeys(wanted))
        return np.flatnonzero(rank >= 0)[np.argsort(rank[rank >= 0], kind="stable")]
    are_positions = all(isinstance(key, (int, np.integer)) and 0 <= key < count for key in wanted)
    if are_positions and (isinstance(rows, range) or not is_known.any()):
        return np.array(wanted, np.intp)
    unknown = [key for key, known in zip(wanted, is_known, strict=True) if not known]
    raise InputError(
        f"rows names {listing(unknown)}, which the explanation's index lacks. Index the data by "
        "its ids before explaining it, or pick positions with a slice or a mask."
    )


def _listed(values: Any) -> list[Any]:
    if isinstance(values, np.ndarray) and values.dtype.kind in "Mm":
        return list(values)
    return values.tolist() if hasattr(values, "tolist") else list(values)


def _labels(source: Explanation) -> list[Any]:
    if "row" not in source.axes:
        return [0 if source.index is None else source.index]
    index = range(len(source)) if source.index is None else source.index
    return _listed(to_host(index) if hasattr(index, "__cuda_array_interface__") else index)


def section(source: Explanation, outputs: Sequence[Attributions], positions: np.ndarray) -> Html:
    labels = _labels(source)
    ids = (labels[position] for position in positions)
    content = {
        "ids": [
            wording.printable(", ".join(map(str, i)) if isinstance(i, tuple) else i) for i in ids
        ],
        "names": list(map(wording.printable, outputs[0].names)),
        "outputs": [
            {
                "scale": wording.sentence(given.scale),
                "factors": given.is_logarithm,
                "rows": _steps(given, positions),
            }
            for given in outputs
        ],
    }
    # With no "<" in it, no text of the user's can end the element.
    packed = json.dumps(content, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")
    words = (
        f"This file holds {len(positions):,} single row{'s' * (len(positions) > 1)}, with the "
        "values of their most influential features. Share it as you would share the data."
    )
    search = "<label class=screen>Find a row by its id <input id=find type=search></label>"
    return joined(
        [
            tag("p", words),
            Html(search),
            Html("<noscript><p>Showing rows needs JavaScript.</p></noscript>"),
            Html("<p id=found class=screen role=status></p><div id=matches class=screen></div>"),
            Html("<div id=waterfalls class=grid></div>"),
            Html(f'<script id=row-data type="application/json">{packed}</script>'),
        ]
    )


def _steps(given: Attributions, positions: np.ndarray) -> list[list[Any]]:
    """For each row its base value, the sum of the features left out, and its largest steps."""
    width = len(given.names)
    count = width if width <= _STEPS else _STEPS - 1
    rows = []
    for part in batches(len(positions), max(1, CELLS // width)):
        some = given.take(positions[part])
        top = np.argsort(-abs(some.values), axis=1, kind="stable")[:, :count]
        steps = np.take_along_axis(some.values, top, axis=1).astype(np.float64)
        texts = np.full(top.shape, None)
        for position in np.unique(top) if some.encoded is not None else ():
            at = np.nonzero(top == position)
            feature = some.feature(position, at[0])
            assert feature is not None
            values = map(feature.field.value, feature.numbers)
            texts[at] = [None if v is None else wording.short(wording.cell(v), 40) for v in values]
        rest = some.values.sum(axis=1, dtype=np.float64) - steps.sum(axis=1)
        for base, others, *columns in zip(
            some.starts, rest, top.tolist(), texts, steps, strict=True
        ):
            own = [[p, text, float(f"{step:.8g}")] for p, text, step in zip(*columns, strict=True)]
            rows.append([float(f"{base:.12g}"), float(f"{others:.8g}"), own])
    return rows
