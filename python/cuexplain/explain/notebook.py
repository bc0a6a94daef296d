"""An explanation as a small HTML table, which notebooks show."""

from __future__ import annotations

import html
import numbers
from typing import TYPE_CHECKING, Any

import numpy as np

from cuexplain.core import wording
from cuexplain.core.device import to_host
from cuexplain.data.schema import Field
from cuexplain.explain.trends import Trend

if TYPE_CHECKING:
    from cuexplain.explain.explanation import Explanation

_FEATURES_SHOWN = 10
_CELLS_READ = 2_000_000  # showing a result should not take as long as computing it
_LEFT = 'style="text-align:left"'


def as_html(e: Explanation, title: str) -> str | None:
    """None where there is no table of features, so that the notebook prints the arrays."""
    if "feature" not in e.axes or "position" in e.axes or 0 in e.shape:
        return None
    notes = [title]
    if "row" in e.axes and (count := max(100, _CELLS_READ * len(e) // e.values.size)) < len(e):
        e, notes = e.sample(count), [title, f"From a sample of {count:,} rows."]
    e = e.to_host()
    if "partner" in e.axes:
        e, notes = e.sum(e.axes.index("partner")), [*notes, "Summed over partners."]
    if "output" in e.axes:
        sizes = abs(e.values).reshape(-1, e.size("output")).mean(axis=0)
        output = int(sizes.argmax()) if len(sizes) > 2 else len(sizes) - 1
        e, notes = e[..., output], [*notes, f"Showing output {e.output_labels[output]}."]
    values = np.atleast_2d(e.values).astype(np.float64)
    if not np.isfinite(values).all():
        return None
    has_rows = "row" in e.axes
    lengths = abs(values).mean(axis=0) if has_rows else values[0]
    order = np.argsort(-abs(lengths), kind="stable")
    span = abs(lengths).max() or 1.0
    lines = []
    for position in order[:_FEATURES_SHOWN]:
        length = lengths[position]
        paint = "#7A8590" if has_rows else "#D55E00" if length > 0 else "#0072B2"
        bar = f'<div style="width:{90 * abs(length) / span:.0f}px;height:10px;background:{paint}">'
        about = _about(e, position, values[:, position])
        lines.append(
            f"<tr><td {_LEFT}>{_text(e.feature_names[position])}</td>"
            f"<td {_LEFT}>{_text(about)}</td>"
            f"<td>{wording.number(length, span, signed=not has_rows)}</td><td>{bar}</div></td></tr>"
        )
    if len(order) > _FEATURES_SHOWN:
        notes.append(f"{len(order) - _FEATURES_SHOWN:,} smaller features are not listed.")
    if not has_rows and e.encoded is not None and isinstance(e.base_values, numbers.Real):
        base, total = (
            wording.number(x, span) for x in float(e.base_values) + np.array([0, values.sum()])
        )
        notes.append(f"Base value {base}, total {total}.")
    heads = ("Direction", "Mean absolute") if has_rows else ("Value", "Contribution")
    head = (
        f"<tr><th {_LEFT}>Feature</th><th {_LEFT}>{heads[0]}</th><th>{heads[1]}</th><th></th></tr>"
    )
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><b>{_text(notes[0])}</b>'
        f"<table><thead>{head}</thead><tbody>{''.join(lines)}</tbody></table>"
        f"<small>{_text(' '.join(notes[1:]))}</small></div>"
    )


def _text(value: Any) -> str:
    return html.escape(wording.short(value, 200))


def _about(e: Explanation, position: int, contributions: np.ndarray) -> str:
    if e.encoded is None:
        return ""
    cells = e.encoded[:, [position]] if "row" in e.axes else e.encoded[[position]]
    cells = (cells.toarray() if hasattr(cells, "toarray") else to_host(cells)).astype(float).ravel()
    field = e.fields[position] if e.fields else Field("float")
    if "row" in e.axes:
        return Trend.of(cells, field, contributions).direction
    return wording.cell(field.value(cells[0]))
