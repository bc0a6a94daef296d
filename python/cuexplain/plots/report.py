"""One HTML file that tells the story of an explanation and needs no network."""

from __future__ import annotations

import base64
import html
import io
import os
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from cuexplain.core.errors import check_count, require
from cuexplain.core.files import replacing
from cuexplain.explain.explanation import Explanation
from cuexplain.plots import canvas, wording
from cuexplain.plots.dependence import scatter
from cuexplain.plots.inputs import Attributions, attributions, descending, explanation_of, mean_abs
from cuexplain.plots.predictions import waterfall
from cuexplain.plots.spread import beeswarm

_MOST_OUTPUTS = 6
_MOST_LISTED = 1000
# Even if some text escaped its quoting, the page could neither run a script nor fetch anything.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def report(
    explanation: Any,
    path: str | os.PathLike[str],
    *,
    rows: int | None = None,
    title: str | None = None,
    total_rows: int | None = None,
    max_display: int = 12,
    output: Any = None,
) -> Path:
    """Write importances, a beeswarm, dependence plots and notable rows as one HTML file.

    The file appears whole or not at all. It shows single rows only if ``rows`` is given.

    Parameters
    ----------
    title
        The page's heading.
    total_rows
        If ``explanation`` is a sample, how many rows it was drawn from. The page then says so.
    max_display
        How many features the beeswarm and the open part of the table show.
    output
        The one output to report. By default it is the second of two, or each of the six whose
        contributions are largest.

    Returns
    -------
    The path written.
    """
    require("matplotlib", "plot")
    source = explanation_of(explanation)
    check_count("max_display", max_display)
    if total_rows is not None:
        check_count("total_rows", total_rows, source.size("row"))
    is_sample = total_rows is not None and total_rows > source.size("row")
    outputs = _outputs(source, output)
    heading = _escape("Model explanation" if title is None else title)
    style = resources.files(__package__).joinpath("report.css").read_text("utf-8")
    body = []
    for place, label in enumerate(outputs):
        given = attributions(source, label)
        suffix = f": output {_escape(label)}" if len(outputs) > 1 else ""
        if place == 0:
            scale = source.scale if len(outputs) > 1 else given.scale
            body += [_facts(source, given, scale, total_rows if is_sample else None, outputs)]
        sections = _sections(given, source, max_display, 6 if len(outputs) == 1 else 2, is_sample)
        sections = (s for s in sections if rows is not None or s[0] != "Notable rows")
        body += [f'<section id="output-{place}">']
        body += [f"<h2>{name}{suffix}</h2>\n{content}" for name, content in sections]
        body += ["</section>"]
    page = "\n".join(
        [
            '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{heading}</title>\n<style>\n{style}</style>\n</head>\n<body>",
            f"<h1>{heading}</h1>",
            *body,
            "</body>\n</html>\n",
        ]
    )
    with replacing(path, source.access) as temporary:
        temporary.write_text(page, "utf-8")
    return Path(path).expanduser()


def _escape(value: Any) -> str:
    return html.escape(wording.printable(value))


def _outputs(source: Explanation, output: Any) -> list[Any]:
    if output is not None or source.size("output") <= 2:
        return [output]
    sizes = mean_abs(source.values.reshape(-1, source.size("output")))
    return [source.output_labels[p] for p in np.sort(descending(sizes)[:_MOST_OUTPUTS])]


def _facts(
    source: Explanation, given: Attributions, scale: str, total_rows: int | None, outputs: list[Any]
) -> str:
    size = source.background_size
    facts = {
        "Method": source.method or "not recorded",
        "Scale": scale,
        "Background": "none recorded" if size is None else f"{size:,} row{'s' * (size != 1)}",
        "Rows": f"{given.n_rows:,}" + (f", a sample of {total_rows:,}" if total_rows else ""),
        "Features": f"{len(given.names):,}",
    }
    if len(outputs) > 1:
        facts["Outputs shown"] = f"{len(outputs)} of {source.size('output'):,}"
    elif given.base is not None:
        name = "Mean base value" if np.ptp(given.base) else "Base value"
        facts[name] = wording.number(given.base.mean(), given.mean_abs.max())
    if given.errors is not None and len(outputs) == 1:
        facts["Mean standard error"] = wording.number(float(given.errors.mean()))
    if source.scores is not None:
        facts["Mean surrogate R²"] = wording.number(float(np.mean(source.scores)))
    items = "".join(f"<div><dt>{k}</dt><dd>{_escape(v)}</dd></div>" for k, v in facts.items())
    links = "".join(f'<a href="#output-{p}">Output {_escape(o)}</a>' for p, o in enumerate(outputs))
    return (
        f"<dl>{items}</dl>\n<p>A contribution is how far a feature moves a row's result from the "
        "base value. It describes the model, not causes in the world, and correlated features "
        "share their credit."
        + " Every figure below is of the sample." * bool(total_rows)
        + "</p>"
        + f"<nav>{links}</nav>" * (len(outputs) > 1)
    )


def _sections(
    given: Attributions, source: Explanation, max_display: int, n_curves: int, is_sample: bool
) -> Iterable[tuple[str, str]]:
    yield "What matters most", _importance_tables(given, max_display)
    if given.n_rows > 1:
        height = canvas.height_of(min(max_display, len(given.names)), 0.33)
        about = "Beeswarm plot of each feature's contributions"
        swarm = _figure(None, about, height, partial(beeswarm, given, max_display, s=7), 7.0)
        words = (
            "Each dot is a row. Dots to the right raise its result; colour is the feature's value."
        )
        yield "How contributions are spread", f"<p>{words}</p>\n{swarm}"
    if given.n_rows > 1 and (curves := list(_dependence_figures(given, n_curves))):
        words = (
            "The most important features, coloured by the feature that best accounts for the "
            "vertical spread. Grey bars show where the data lie."
        )
        yield "How values drive contributions", f"<p>{words}</p>\n{_grid(curves)}"
    rows = []
    for row, why in _notable_rows(given).items():
        one = given.take(slice(row, row + 1))
        name = f"row {row:,}" + " of the sample" * is_sample
        if source.index is not None and "row" in source.axes:
            name = f"row {wording.short(source.index[row], 60)}"
        height = canvas.height_of(min(9, len(given.names)) + 2, 0.26)
        about = "Waterfall plot from the base value to the row's total"
        rows.append(_figure(f"{why}: {name}", about, height, partial(waterfall, one, 9)))
    words = "From the base value to the row's total. Orange raises it and blue lowers it."
    yield "Notable rows", f"<p>{words}</p>\n{_grid(rows)}"


def _importance_tables(given: Attributions, max_display: int) -> str:
    sizes, means = given.mean_abs, given.values.mean(axis=0, dtype=np.float64)
    top = sizes.max() or 1

    def line(position: int) -> str:
        size, mean = sizes[position], means[position]
        half = 50 * abs(mean) / top
        way, left = ("up", 50) if mean > 0 else ("down", 50 - half)
        signed = f'class="{way}" style="margin-left:{left:.1f}%;width:{half:.1f}%"'
        return (
            f'<tr><th scope="row"><bdi>{_escape(given.names[position])}</bdi></th>'
            f'<td><div><span>{wording.number(size, top)}</span><div class="track">'
            f'<i class="size" style="width:{100 * size / top:.1f}%"></i></div></div></td>'
            f"<td><div><span>{wording.number(mean, top / 10, signed=True)}</span>"
            f'<div class="track signed"><i {signed}></i></div></div></td></tr>'
        )

    def table(positions: np.ndarray) -> str:
        head = "<tr><th>Feature</th><th>Mean absolute</th><th>Signed mean</th></tr>"
        lines = "\n".join(map(line, positions))
        return f"<table><thead>{head}</thead><tbody>\n{lines}\n</tbody></table>"

    order = descending(sizes)
    parts = [
        f"<p>Contributions to {_escape(given.scale)}. The mean absolute value is how much a "
        "feature matters; the signed mean is which way it moves these rows on balance.</p>",
        table(order[:max_display]),
    ]
    if len(rest := order[max_display:_MOST_LISTED]):
        of = f" of {len(order) - max_display:,}" * (len(order) > _MOST_LISTED)
        parts += [f"<details><summary>{len(rest):,}{of} more</summary>{table(rest)}</details>"]
    return "\n".join(parts)


def _dependence_figures(given: Attributions, count: int) -> Iterable[str]:
    for position in descending(given.mean_abs)[:count]:
        feature = given.feature(position)
        if given.mean_abs[position] and feature is not None and not np.isnan(feature.numbers).all():
            one, color = given.take(features=[position]), given if len(given.names) > 1 else None
            about = "Scatter plot of the feature's contribution against its value"
            yield _figure(feature.name, about, 3.7, partial(scatter, one, color, dot_size=7))


def _notable_rows(given: Attributions) -> dict[int, str]:
    if given.n_rows == 1:
        return {0: "The one row explained"}
    totals, middle = given.totals, given.n_rows // 2
    largest = np.maximum(given.values.max(axis=1), -given.values.min(axis=1))
    reasons = {
        "Highest total": totals.argmax(),
        "Lowest total": totals.argmin(),
        "Median total": np.argpartition(totals, middle)[middle],
        "Largest single contribution": largest.argmax(),
    }
    rows: dict[int, str] = {}
    for why, row in reasons.items():
        rows[int(row)] = f"{rows[int(row)]}, {why.lower()}" if int(row) in rows else why
    return rows


def _grid(figures: list[str]) -> str:
    return '<div class="grid">\n' + "\n".join(figures) + "\n</div>"


def _figure(
    caption: str | None, about: str, height: float, draw: Callable[..., Any], width: float = 5.8
) -> str:
    """A plot as an SVG image whose text the browser sets, so any script that it knows shows."""
    settings = {"svg.fonttype": "none", "svg.hashsalt": "cuexplain", "font.size": 10}
    picture = io.BytesIO()
    with canvas.library("style").context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = canvas.library("figure").Figure((width, height), layout="constrained")
        draw(ax=figure.add_subplot())
        figure.savefig(picture, format="svg", dpi=160, metadata={"Date": None}, bbox_inches="tight")
    source = "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()
    heading = "" if caption is None else f"<figcaption>{_escape(caption)}</figcaption>"
    return f'<figure>{heading}<img alt="{_escape(about)}" src="{source}"></figure>'
