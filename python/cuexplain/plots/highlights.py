"""Documents as HTML, with each token coloured by its value."""

from __future__ import annotations

import html
import os
import re
from typing import Any

import numpy as np

from cuexplain.core import wording
from cuexplain.core.errors import InputError, InputTypeError, check_count, require
from cuexplain.core.files import Access, replacing
from cuexplain.explain.documents import DocumentsExplanation, TokensExplanation
from cuexplain.explain.explanation import Explanation
from cuexplain.plots.canvas import BLUE, ORANGE
from cuexplain.plots.inputs import one_output

_STRONGEST = 0.7  # opacity, under which black text stays readable
_NOT_HTML = re.compile("[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


class Html(str):
    """HTML that a notebook draws. It has no script and loads nothing."""

    access = Access()

    def _repr_html_(self) -> str:
        return str(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as a page of its own."""
        with replacing(path, self.access) as temporary, open(temporary, "wb") as file:
            file.write(f'<!doctype html>\n<meta charset="utf-8">\n{self}\n'.encode())


def text(
    explanation: Explanation,
    *,
    output: Any = None,
    max_display: int | None = 20,
    show: bool = False,
    display: bool = False,
) -> Html:
    """Documents with each token coloured: orange if it raises the output, blue if it lowers it.

    Parameters
    ----------
    explanation : Explanation
        Of one or more documents, from a ``maskers.Text``.
    output : label, optional
        By default the second of two classes, or else each document's highest.
    max_display : int or None, default 20
        The most documents.
    show, display : bool, default False
        Draw it in the notebook at once, as inside a loop. ``display`` is shap's name for this.

    Returns
    -------
    str
        HTML, which a notebook draws and ``.save(path)`` writes. A token's value is its tooltip.

    Examples
    --------
    >>> from cuexplain import Explainer, maskers, plots
    >>> e = Explainer(lambda texts: [len(text) for text in texts], maskers.Text())(["a <b> c"])
    >>> "<b>" in plots.text(e)
    False
    """
    limit = None if max_display is None else check_count("max_display", max_display)
    if isinstance(explanation, DocumentsExplanation):
        documents = [explanation[row] for row in range(len(explanation))[:limit]]
        hidden = len(explanation) - len(documents)
    elif isinstance(explanation, TokensExplanation) and "feature" in explanation.axes:
        documents, hidden = [explanation], 0
    else:
        raise InputTypeError("plots.text draws explanations of documents, from a maskers.Text.")
    parts = [_document(document, output) for document in documents]
    parts += [f"<small>{hidden:,} more are not shown.</small>"] * bool(hidden)
    page = Html(
        '<div class="tex2jax_ignore mathjax_ignore" style="font-family:sans-serif;color:#111;'
        f'background:#fff;padding:4px 10px">{"".join(parts)}</div>'
    )
    page.access = explanation.access
    if show or display:
        require("IPython.display").display(page)
    return page


def _document(e: Explanation, output: Any) -> str:
    if output is None and has_rival_outputs(e):
        base_values = 0 if e.base_values is None else e.base_values
        output = e.output_labels[int(np.argmax(e.values.sum(axis=0) + base_values))]
    e, scale = one_output(e, output)
    if not np.isfinite(e.values).all():
        raise InputError("The values are not all finite, so they cannot be drawn.")
    span = float(abs(e.values).max(initial=0)) or 1.0
    tokens = []
    for token, value in zip(e.feature_names, e.values.tolist(), strict=True):
        word = token.rstrip()
        color = f"{ORANGE if value > 0 else BLUE}{round(255 * _STRONGEST * abs(value) / span):02X}"
        tokens.append(
            f'<span title="{wording.number(value, span, signed=True)}" '
            f'style="background:{color};border-radius:3px;padding:2px 0">{_escaped(word)}</span>'
            + _escaped(token[len(word) :])
        )
    notes = [wording.sentence(scale)]
    if e.base_values is not None:
        ends = (wording.number(x, span) for x in (e.base_values, e.base_values + e.values.sum()))
        notes.append("from {} with no tokens to {}".format(*ends))
    if e.scores is not None:
        notes.append(f"R² {e.scores:.2f}")
    notes.append(f"darkest colour ±{wording.number(span)}")
    caption = _escaped(" · ".join(notes))
    return (
        f'<div style="color:#555;font-size:small;margin-top:8px">{caption}</div>'
        '<div dir="auto" style="white-space:pre-wrap;line-height:1.7;margin-bottom:12px">'
        f"{''.join(tokens)}</div>"
    )


def has_rival_outputs(e: Explanation) -> bool:
    """Whether there are several outputs, other than the two classes of which one tells all."""
    are_picked = e.output_names is not None and len(e.classes or ()) != 2
    return e.size("output") > (1 if are_picked else 2)


def _escaped(words: str) -> str:
    return html.escape(_NOT_HTML.sub("\ufffd", words))
