import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from cuexplain import CuexplainError, Explanation, report

pytestmark = pytest.mark.filterwarnings("error")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.words = set(), [], []
        self.feed(path.read_text("utf-8"))
        pictures = [link.partition(",")[2] for link in self.links if link.startswith("data:")]
        self.pictures = [ElementTree.fromstring(base64.b64decode(p)) for p in pictures]

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.words += [data] * bool(data.strip())

    def after(self, words, count=1):
        return self.words[self.words.index(words) + 1 :][:count]


def test_report_states_what_was_explained(small, tmp_path, pyplot):
    e = small.replaced(method="TreeSHAP", background_size=100, index=pd.Index(["ann", "bob"]))
    page = Page(report(e, tmp_path / "report.html", total_rows=5000, rows=2))
    assert page.after("Method") + page.after("Scale") == ["TreeSHAP", "log-odds"]
    assert page.after("Background") + page.after("Rows") == ["100 rows", "2, a sample of 5,000"]
    assert page.after("Signed mean", 6) == ["income", "3.00", "−1.000", "age", "1.00", "0"]
    assert "Lowest total, largest single contribution: row bob" in page.words
    assert len(page.pictures) == 1 + 3 + 2
    assert all(link.startswith("data:") for link in page.links)
    assert not pyplot.get_fignums()


def test_names_and_values_stay_text(tmp_path):
    name, value = "<script>$x$\"'</script>", "<i>&amp;年\x0b"
    X = pd.DataFrame({name: [value, value]}, index=["<u>", "<u>"])
    e = Explanation(np.ones((2, 1)), 0.0, X, method="<em>", scale="<s>")
    page = Page(report(e, tmp_path / "report.html", title="</title><b>", rows=1))
    assert not page.tags & {"script", "u", "em", "s", "b"}
    assert name in page.words and page.words[0] == "</title><b>"
    assert f"{name} = <i>&amp;年" in "".join(page.pictures[-1].itertext())


def test_each_class_has_a_section(tmp_path):
    e = Explanation(np.arange(3.0).reshape(1, 1, 3), np.zeros(3), output_names=list("xyz"))
    page = Page(report(e[0], tmp_path / "report.html", rows=1))
    assert [w[-1] for w in page.words if w.startswith("What matters most")] == list("xyz")
    assert len(page.pictures) == 3


def test_a_failure_leaves_the_old_file(small, tmp_path):
    path = tmp_path / "report.html"
    path.write_text("old")
    with pytest.raises(CuexplainError, match="total_rows"):
        report(small, path, total_rows=1)
    with pytest.raises(CuexplainError, match="not all finite"):
        report(small.replaced(values=small.values * np.inf), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
