"""Every example in the manual runs, and every link in it leads somewhere."""

import re
from pathlib import Path

import pytest

import cuexplain

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLES = {
    page.name: re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
    for page in PAGES
}


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
@pytest.mark.parametrize("page", [page for page, blocks in EXAMPLES.items() if blocks])
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in EXAMPLES[page]:
        if re.search(r"^(import|from) torch", block, re.M):
            pytest.importorskip("torch")
        for name in re.findall(r'"((?:distilbert|microsoft)/[\w-]+)"', block):
            try:
                pytest.importorskip("transformers").AutoModel.from_pretrained(name)
            except OSError as error:
                pytest.skip(f"{name} cannot be had: {error}")
        exec(compile(block, page, "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_public_name_loads_and_is_in_the_api_page():
    text = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert [name for name in cuexplain.__all__ if name not in text] == []
    assert all(callable(getattr(cuexplain, name)) for name in cuexplain.__all__)
