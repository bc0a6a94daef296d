"""One HTML file that a reviewer can read, print and sign, and that needs no network."""

from __future__ import annotations

import base64
import datetime
import hashlib
import os
from collections.abc import Iterator, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from cuexplain import __version__
from cuexplain.core import wording
from cuexplain.core.errors import InputTypeError, check_count, require
from cuexplain.core.files import replacing
from cuexplain.explain.explanation import Explanation
from cuexplain.plots.inputs import Attributions, attributions, descending, explanation_of, mean_abs
from cuexplain.reporting import comparisons, features, markup, performance
from cuexplain.reporting import rows as single_rows
from cuexplain.reporting.evidence import Evidence, identity, settings
from cuexplain.reporting.markup import Html, escape, tag

_MOST_OUTPUTS = 6
_ROUNDING = 1e-3  # of the totals' range: more than float32 models and devices differ by
# Even if some text escaped its quoting, the page could run no other script and fetch nothing.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def report(
    explanation: Any,
    path: str | os.PathLike[str],
    *,
    model: Any = None,
    y: Any = None,
    by: Any = None,
    reference: Any = None,
    rows: Any = None,
    title: str | None = None,
    notes: Any = None,
    data: Any = None,
    sample_weight: Any = None,
    total_rows: int | None = None,
    max_display: int = 12,
    output: Any = None,
) -> Path:
    """Write a validation pack for a model as one HTML file.

    The file appears whole or not at all. It shows no single row unless ``rows`` is given.

    Parameters
    ----------
    explanation : Explanation
        Of the rows to report on.
    path : str or path
    model : estimator, booster or function, optional
        Adds its identity, partial dependence, and a check that the explanation is of this model.
    y : array-like of shape (rows,), optional
        What happened to each row. Adds the model's performance.
    by : array-like of shape (rows,), or str, optional
        Each row's group, or a feature's name. Adds the gaps between groups.
    reference : Explanation or DriftMonitor, optional
        Of earlier rows, by the same explainer. Adds drift.
    rows : True, int, list, slice or mask, optional
        The rows whose waterfalls a reader may look up by index label: all, the first so many,
        those with these labels, or those at these positions. At most 100,000.
    title : str, default "Model explanation"
    notes : str, list of str or dict, optional
        The author's paragraphs, as plain text. A dict's keys are headings.
    data : table, optional
        The explained rows as the model takes them. Needed only if the explanation does not hold
        them, as when it has groups of columns or other names.
    sample_weight : array-like of shape (rows,), optional
        Each row's weight, such as its exposure, in importances, performance, effects and groups.
    total_rows : int, optional
        If ``explanation`` is a sample, how many rows it was drawn from. The page then says so.
    max_display : int, default 12
        How many features the beeswarm and the open part of the table show.
    output : class label or int, optional
        The one output to report. By default it is the second of two, or each of the six whose
        contributions are largest.

    Returns
    -------
    pathlib.Path
        The path written.

    Examples
    --------
    >>> import tempfile, cuexplain
    >>> e = cuexplain.Explanation([[0.4, -0.1], [-0.3, 0.2]], 1.5, index=["A-17", "A-18"])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     page = cuexplain.report(e, f"{folder}/report.html", rows=["A-18"]).read_text("utf-8")
    >>> "A-17" in page, "A-18" in page
    (False, True)
    """
    require("matplotlib", "plot")
    source = explanation_of(explanation)
    check_count("max_display", max_display)
    if total_rows is not None:
        check_count("total_rows", total_rows, source.size("row"))
    evidence = Evidence(source, model, data, sample_weight)
    labels = _outputs(source, output)
    outputs = [attributions(evidence.flat, label, evidence.weights) for label in labels]
    outcomes = None if y is None else performance.Outcomes.of(evidence, y)
    positions = single_rows.chosen_rows(source, 0 if rows is None else rows, len(outputs))
    suffixes = [f": output {wording.short(label)}" * (len(labels) > 1) for label in labels]

    # Whatever can refuse an argument comes before the slow drawing.
    sections = [("Notes", None if notes is None else _notes(notes))]
    drift = None if reference is None else comparisons.drift(evidence, reference, max_display)
    groups = [
        (f"Groups{suffix}", comparisons.groups(evidence, by, label, outcomes, max_display))
        for label, suffix in zip(labels, suffixes, strict=True)
        if by is not None
    ]
    if outcomes is not None:
        is_called = evidence.table is not None
        sections += [("Performance", performance.section(outcomes, evidence.weights, is_called))]
    for given, label, suffix in zip(outputs, labels, suffixes, strict=True):
        sections += [
            (f"What matters most{suffix}", features.importance(given, max_display)),
            (f"Effects{suffix}", features.effects(evidence, given, label, 2 if suffix else 6)),
            (f"Strongest interactions{suffix}", features.interactions(evidence, given, label)),
        ]
    sections += [*groups, ("Drift", drift)]
    if len(positions):
        sections += [("Single rows", single_rows.section(source, outputs, positions))]
    blanks = [[role, "", "", ""] for role in ("Prepared by", "Reviewed by")]
    sections += [
        (
            "Method and limits",
            tag("ul", *(tag("li", limit) for limit in _limits(evidence, outputs[0]))),
        ),
        ("Sign-off", markup.table(["", "Name", "Date", "Signature"], blanks)),
    ]
    header = _header(evidence, outputs, total_rows)
    page = _page(
        "Model explanation" if title is None else title, header, sections, len(positions) > 0
    )
    with replacing(path, source.access) as temporary:
        temporary.write_bytes(page.encode())  # the script's hash must survive any platform
    return Path(path).expanduser()


def _page(title: str, header: Html, sections: list[tuple[str, Html | None]], has_rows: bool) -> str:
    files = resources.files(__package__)
    policy, script = _POLICY, ""
    if has_rows:
        code = files.joinpath("rows.js").read_text("utf-8")
        digest = base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()
        policy, script = f"{policy}; script-src 'sha256-{digest}'", f"<script>{code}</script>"
    links, body = [], []
    for place, (name, content) in enumerate(s for s in sections if s[1] is not None):
        anchor = "sign-off" if name == "Sign-off" else f"section-{place}"
        links.append(f'<a href="#{anchor}">{escape(name)}</a>')
        body.append(f'<section id="{anchor}">{tag("h2", name)}\n{content}</section>')
    lines = [
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        tag("title", title),
        f"<style>\n{files.joinpath('report.css').read_text('utf-8')}</style>\n</head>\n<body>",
        tag("header", tag("h1", title), header),
        f"<nav>{''.join(links)}</nav>",
    ]
    return "\n".join([*lines, *body, script, "</body>\n</html>\n"])


def _outputs(source: Explanation, output: Any) -> list[Any]:
    if output is not None or source.size("output") <= 2:
        return [output]
    sizes = mean_abs(source.values.reshape(-1, source.size("output")))
    return [source.output_labels[p] for p in np.sort(descending(sizes)[:_MOST_OUTPUTS])]


def _notes(notes: Any) -> Html:
    if isinstance(notes, Mapping):
        return markup.joined(
            p
            for k, v in notes.items()
            for p in (tag("h3", k), _notes(v if isinstance(v, list) else str(v)))
        )
    if not isinstance(notes, (str, list, tuple)):
        raise InputTypeError(
            "notes must be text, a list of paragraphs, or a dict of them by heading."
        )
    paragraphs = [notes] if isinstance(notes, str) else notes
    return markup.joined(
        tag("p", markup.joined(str(p).splitlines()), css="note") for p in paragraphs
    )


def _header(evidence: Evidence, outputs: list[Attributions], total_rows: int | None) -> Html:
    source, given, size = evidence.source, outputs[0], evidence.source.background_size
    is_sample = total_rows is not None and total_rows > given.n_rows
    facts = {} if evidence.model is None else identity(evidence.model)
    facts |= {
        "Date": datetime.date.today().isoformat(),
        "Method": source.method or "not recorded",
        "Scale": source.scale if len(outputs) > 1 else given.scale,
        "Background": "none recorded" if size is None else f"{size:,} row{'s' * (size != 1)}",
        "Rows": f"{given.n_rows:,}" + (f", a sample of {total_rows:,}" if is_sample else ""),
        "Features": f"{len(given.names):,}",
    }
    if evidence.weights is not None:
        facts["Total weight"] = wording.number(evidence.weights.sum())
    if len(outputs) > 1:
        facts["Outputs shown"] = f"{len(outputs)} of {source.size('output'):,}"
    elif given.base is not None:
        name = "Mean base value" if np.ptp(given.base) else "Base value"
        facts[name] = wording.number(given.base.mean(), given.mean_abs.max())
    if given.errors is not None and len(outputs) == 1:
        facts["Mean standard error"] = wording.number(float(given.errors.mean()))
    if source.scores is not None:
        facts["Mean surrogate R²"] = wording.number(float(np.mean(source.scores)))
    parts = [markup.facts(facts)]
    if evidence.model is not None and (chosen := settings(evidence.model)):
        parts.append(tag("p", f"Settings: {chosen}"))
    if evidence.model is not None and evidence.table is None:
        words = (
            "The model could not be called on these rows, so nothing below is checked against it."
        )
        parts.append(tag("p", words, css="warning"))
    gap, is_exact = evidence.largest_gap, source.scores is None
    if (
        gap
        and is_exact
        and gap > _ROUNDING * (np.ptp(evidence.totals) + abs(evidence.totals).max() / 100)
    ):
        words = (
            f"The contributions do not add up to this model's output: they are off by up to "
            f"{wording.number(gap)}. They may be of another model, of some features only, or of a "
            "method that does not add up."
        )
        parts.append(tag("p", words, css="warning"))
    return markup.joined(parts)


def _limits(evidence: Evidence, given: Attributions) -> Iterator[str]:
    source, size = evidence.source, evidence.source.background_size
    yield (
        "A contribution is how far a feature moves a row's result from the base value, in "
        f"{source.scale}. The method is {source.method or 'not recorded'}."
    )
    if size is None:
        yield (
            "No background is recorded. Without one, a tree model's rows are compared with its "
            "training data, as its trees counted it."
        )
    else:
        yield (
            f"Rows are compared with a background of {size:,}. Another background would give other"
            " contributions."
        )
    if given.errors is not None:
        yield (
            "The contributions are estimates. Features whose importances differ by less than the "
            "standard error may swap places."
        )
    if source.scores is not None:
        yield (
            "The contributions are those of a simple model fitted near each row. They can be "
            "trusted only as far as its R² is near 1."
        )
    if evidence.largest_gap is not None:
        yield (
            "On up to 1,000 rows, the base value plus the contributions is within "
            f"{evidence.largest_gap:.1g} of the model's own output."
        )
    if evidence.weights is not None:
        yield (
            "Importances, performance, effects and groups are weighted. The beeswarm, the "
            "shading, interactions and drift are not."
        )
    yield (
        "Contributions describe the model, not causes in the world. Correlated features share "
        "their credit, and a feature with none may still be stood in for by others."
    )
    yield (
        "A gap between groups does not show that the model is unfair, and no gap does not show "
        "that it is fair."
    )
    yield (
        f"Made with cuexplain {__version__}. Outside any section of single rows, a category is "
        f"named only if at least {features.LEAST_ROWS} rows have it, or if it is one of the groups"
        " compared."
    )
