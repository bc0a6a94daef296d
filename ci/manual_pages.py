"""MkDocs hooks that add the pages which are not kept in docs/.

Those are the README, the changelog, and a reference made from the package's public names.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

import cuexplain

ROOT = Path(__file__).parents[1]

# Each page of the reference, with the subpackages whose top-level names it holds.
SUBPACKAGES = {
    "Shapley values": ["shapley", "gradients"],
    "Results and backgrounds": ["explain", "data", "core"],
    "Effects and importance": ["effects", "importance"],
    "Local explanations": ["local"],
    "Decisions and serving": ["decisions", "production", "reporting"],
    "shap's spellings": ["compat"],
}
MODULES = {
    "Results and backgrounds": ["maskers"],
    "Plots": ["plots"],
    "Dask and Spark": ["dask", "spark"],
    "The accelerator": ["accel"],
    "shap's spellings": ["utils", "links"],
}


def reference_pages() -> dict[str, list[str]]:
    """The dotted paths that each page documents."""
    page_of = {part: title for title, parts in SUBPACKAGES.items() for part in parts}
    pages: dict[str, list[str]] = {title: [] for title in SUBPACKAGES | MODULES}
    for name in cuexplain.__all__:
        home = cuexplain._HOMES[name]
        pages[page_of[home.split(".")[0]]].append(f"cuexplain.{home}.{name}")
    for title, modules in MODULES.items():
        pages[title] += [f"cuexplain.{cuexplain._MODULES[module]}" for module in modules]
    return pages


def address(title: str) -> str:
    return "reference/" + re.sub(r"\W+", "-", title.lower()) + ".md"


def on_config(config: Any) -> None:
    reference = [{title: address(title)} for title in reference_pages()]
    config.nav.insert(-1, {"Reference": [*reference, "result-classes.md"]})


def on_files(files: Files, config: Any) -> Files:
    pages = {
        name: (ROOT / source).read_text("utf-8").replace("](docs/", "](")
        for name, source in [("index.md", "README.md"), ("CHANGELOG.md",) * 2, ("LICENSE",) * 2]
    }
    for title, paths in reference_pages().items():
        pages[address(title)] = "\n\n".join([f"# {title}", *(f"::: {path}" for path in paths)])
    for name, content in pages.items():
        files.append(File.generated(config, name, content=content))
    return files
