"""Pieces of the page. Every string is escaped unless it is an :class:`Html`."""

from __future__ import annotations

import html
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from cuexplain.core import wording
from cuexplain.plots import canvas
from cuexplain.plots.pictures import image_tag


class Html(str):
    """Markup of our own."""


class Number(str):
    """A figure, which tables align on the right."""


def escape(value: Any) -> str:
    return value if isinstance(value, Html) else html.escape(wording.printable(value))


def tag(name: str, *content: Any, css: str = "") -> Html:
    return Html(f"<{name}{f' class={css}' * bool(css)}>{''.join(map(escape, content))}</{name}>")


def joined(parts: Iterable[Any]) -> Html:
    return Html("\n".join(map(escape, parts)))


def number(value: float, span: float | None = None, *, signed: bool = False) -> Number:
    return Number("" if value != value else wording.number(float(value), span, signed=signed))


def count(value: float) -> Number:
    return Number(f"{value:,}")


def bar(share: float) -> Html:
    return Html(f'<i class=bar style="width:{100 * share:.1f}%"></i>')


def facts(items: Mapping[str, Any]) -> Html:
    return tag("dl", *(tag("div", tag("dt", k), tag("dd", v)) for k, v in items.items()))


def table(head: Sequence[str], rows: Sequence[Sequence[Any]]) -> Html:
    """The first cell of each row names it."""
    styles: dict[type, str] = {Number: "number", Html: "wide"}
    kinds = [styles.get(type(cell), "") for cell in rows[0]]
    titles = (tag("th", title, css=css) for title, css in zip(head, kinds, strict=True))
    lines = (
        tag(
            "tr",
            tag("th", tag("bdi", row[0])),
            *(tag("td", c, css=k) for c, k in zip(row[1:], kinds[1:], strict=True)),
        )
        for row in rows
    )
    return tag(
        "div",
        tag("table", tag("thead", tag("tr", *titles)), tag("tbody", joined(lines))),
        css="scroll",
    )


def grid(figures: Iterable[Html]) -> Html:
    return tag("div", joined(figures), css="grid")


def figure(
    caption: str | None,
    about: str,
    draw: Callable[..., Any],
    height: float = 3.3,
    width: float = 5.4,
) -> Html:
    """What ``draw(ax=...)`` draws, in matplotlib's default style whatever the user has set."""
    with canvas.library("style").context("default"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        picture = canvas.library("figure").Figure(
            (width, height), layout=canvas.layout().YieldingLayout()
        )
        draw(ax=picture.add_subplot())
        image = Html(image_tag(picture, about))
    return tag("figure", "" if caption is None else tag("figcaption", caption), image)
