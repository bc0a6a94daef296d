import base64
import json
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss, roc_auc_score

from cuexplain import CuexplainError, Explanation, TreeExplainer, report
from cuexplain.core import wording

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


@pytest.fixture
def undrawn(monkeypatch):
    """Drawing takes most of a report's time, and these tests read its text."""
    monkeypatch.setattr("cuexplain.reporting.markup.figure", lambda *arguments: "")


@pytest.fixture
def write(tmp_path):
    return lambda e, **options: Page(report(e, tmp_path / "report.html", **options))


@pytest.fixture(scope="module")
def loans():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"debt": rng.random(300), "late": rng.integers(0, 3, 300)})
    X["home"] = pd.Categorical(rng.choice(["own", "rent"], 300))
    risk = X["debt"] * X["late"] + 0.3 * (X["home"] == "rent") + rng.normal(0, 0.2, 300)
    y = pd.Series(np.where(risk > 0.7, "bad", "good"))
    model = HistGradientBoostingClassifier(max_iter=10, max_depth=3).fit(X, y)
    return model, X, y, TreeExplainer(model)(X)


def test_report_states_what_was_explained(small, write, pyplot):
    page = write(small.replaced(method="TreeSHAP", background_size=100), total_rows=5000)
    assert page.after("Method") + page.after("Scale") == ["TreeSHAP", "log-odds"]
    assert page.after("Background") + page.after("Rows") == ["100 rows", "2, a sample of 5,000"]
    assert page.after("Direction", 6) == ["income", "3.00", "67%", "age", "1.00", "22%"]
    assert not pyplot.get_fignums()


def test_by_default_nothing_points_to_a_row(tmp_path):
    rng, people = np.random.default_rng(0), [f"user{i}@example.com" for i in range(120)]
    X = pd.DataFrame({"ssn": 123_450_000 + np.arange(120), "mail": people}, index=people)
    X["job"] = pd.Categorical(["astronaut", *["cook"] * 60, *["nurse"] * 59])
    X["pay"] = [987_654, *rng.integers(1, 4, 119)]
    e = Explanation(rng.normal(size=X.shape), 0.0, X)
    page = Page(path := report(e, tmp_path / "r.html", model=lambda Z: Z["ssn"] % 2))
    everything = path.read_text("utf-8").replace(",", "")
    everything = re.sub(r"base64[^\"]+", "", everything)
    everything += "".join(w for p in page.pictures for w in p.itertext()).replace(",", "")
    assert not re.search("example|user|12345\\d|astronaut|987654", everything)
    assert "nurse" in everything and "script" not in page.tags


def test_the_whole_pack(loans, write):
    model, X, y, e = loans
    by = np.where(X["debt"] > 0.5, "south", "north")
    earlier = TreeExplainer(model)(X.assign(debt=X["debt"] / 3))
    page = write(e, model=model, y=y, by=by, reference=earlier, notes={"Use": "New loans."})
    chances = model.predict_proba(X)[:, 1]
    assert page.after("Model") + page.after("Trees") == [type(model).__name__, "10"]
    assert page.after("AUC") == [f"{roc_auc_score(y == 'good', chances):.3f}"]
    assert page.after("debt", 3)[2] == "higher values lower it"
    assert page.after("home", 3)[2] == "highest for own, lowest for rent"
    assert page.after("Pair", 2)[1] == "debt × late"
    assert page.after("south", 5)[4] == wording.number((y[by == "south"] == "good").mean())
    assert page.after("Mean now", 2) == ["debt", "yes"] and page.after("Use") == ["New loans."]
    assert len(page.pictures) == 2 + 1 + 2 * 3 + 1
    assert all(link.startswith(("data:", "#")) for link in page.links)
    assert not any("do not add up" in words for words in page.words)


def test_performance_needs_no_model_and_follows_labels_and_weights(loans, write, undrawn):
    model, X, y, e = loans
    weights = np.arange(300) % 3
    page = write(e, y=y[::-1], sample_weight=weights)
    loss = log_loss(y, model.predict_proba(X), sample_weight=weights)
    assert page.after("Log loss") == [wording.number(loss)]


def test_another_models_explanation_is_flagged(loans, write, undrawn):
    model, _, _, e = loans
    assert any("do not add up" in words for words in write(e * 1.1, model=model).words)
    with pytest.warns(UserWarning, match="data="):
        write(e.replaced(feature_names=list("abc")), model=model)


def test_a_log_link_gets_relativities(write, undrawn):
    x = np.repeat([0.0, 1], 20)
    e = Explanation(np.log(1 + x / 4)[:, None], 0.0, x[:, None], scale="log of the prediction")
    page = write(e, y=1 + x / 4)
    assert "×1.000 to ×1.25" in page.words and page.after("R²") == ["1.000"]


def test_names_and_values_stay_text(write):
    name, value = "<script>$x$\"'</script>", "<i>&amp;年\x0b"
    X = pd.DataFrame({name: [value] * 12}, index=["<u>"] * 12)
    e = Explanation(np.ones((12, 1)), 0.0, X, method="<em>", scale="<s>")
    page = write(e, title="</title><b>", notes={"<q>": "<b>"}, by=["<u>", "<b>"] * 6)
    assert not page.tags & {"script", "u", "em", "s", "b", "q"}
    assert name in page.words and page.words[0] == "</title><b>"
    assert name in "".join(page.pictures[0].itertext())


def test_each_class_has_a_section(write):
    e = Explanation(np.arange(3.0).reshape(1, 1, 3), np.zeros(3), output_names=list("xyz"))
    page = write(e[0], rows=True)
    assert [w[-1] for w in page.words if w.startswith("What matters most")] == list("xyz") * 2


@pytest.mark.parametrize(
    ("rows", "ids"),
    [
        (2, [30, 10]),
        ([20, 30], [20, 30]),
        (pd.Index([10]), [10]),
        (range(1, 3), [10, 20]),
        (slice(2, None), [20]),
        (np.array([False, True, False]), [10]),
        (True, [30, 10, 20]),
    ],
)
def test_ways_to_pick_rows(rows, ids, write):
    page = write(Explanation(np.ones((3, 1)), index=pd.Index([30, 10, 20])), rows=rows)
    assert json.loads(next(w for w in page.words if '"ids"' in w))["ids"] == list(map(str, ids))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"rows": ["nobody"]}, "rows names 'nobody'"),
        ({"by": [1, 2, 3]}, "by has 3 values"),
        ({"y": [1]}, "2 rows but y"),
        ({"reference": np.ones((2, 3))}, "must be an Explanation"),
        ({"notes": 5}, "notes must be"),
    ],
)
def test_bad_arguments_name_the_cause(options, cause, small, write):
    with pytest.raises(CuexplainError, match=cause):
        write(small, **options)


def test_a_failure_leaves_the_old_file(small, tmp_path):
    path = tmp_path / "report.html"
    path.write_text("old")
    with pytest.raises(CuexplainError, match="total_rows"):
        report(small, path, total_rows=1)
    with pytest.raises(CuexplainError, match="not all finite"):
        report(small.replaced(values=small.values * np.inf), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
