"""Every plot on every kind of input."""

import io
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import cuexplain
from cuexplain import CuexplainError, Explanation, plots
from cuexplain.plots import wording
from tests.plots.reading import dots, keys, pixels, rows, widths

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*non-interactive")

CALLS = {
    "waterfall": lambda e, **k: plots.waterfall(e[0], **k),
    "force": lambda e, **k: plots.force(e[0], **k),
    "stacked force": plots.force,
    "scatter": lambda e, **k: plots.scatter(e[:, 0], color=e[:, 1], **k),
    **{
        name: getattr(plots, name)
        for name in ("bar", "beeswarm", "heatmap", "violin", "decision", "histogram")
    },
}
each_plot = pytest.mark.parametrize("draw", CALLS.values(), ids=CALLS)


@pytest.fixture
def bare(pyplot):
    """Axes with no layout engine, which draw several times faster."""
    return lambda: pyplot.figure(figsize=(6, 4)).add_subplot()


@each_plot
def test_the_positive_class_is_the_default(draw, binary, bare):
    before = binary.values.copy()
    ax = bare()
    assert draw(binary, ax=ax) is ax
    labels = " ".join(a.get_xlabel() + a.get_ylabel() for a in ax.figure.axes).replace("\n", " ")
    assert "robability (output lost)" in labels
    assert_array_equal(pixels(ax), pixels(draw(binary[..., 1], ax=bare())))
    assert_array_equal(binary.values, before)


@each_plot
def test_one_row_of_zeros_on_a_device(draw, cupy, bare):
    e = Explanation(cupy.zeros((1, 2)), cupy.zeros(1), cupy.ones((1, 2)))
    assert pixels(draw(e, ax=bare())).std() > 0


def test_device_and_sparse_data_draw_what_dense_data_does(cupy):
    X = np.array([[0.0, 2], [3, 0], [1, 1]])
    for values, data in ((cupy.asarray(-X), cupy.asarray(X)), (-X, scipy.sparse.csr_matrix(X))):
        ax = cuexplain.dependence_plot(0, values, data)
        assert sorted(dots(ax).tolist()) == [[0, 0], [1, -1], [3, -3]]
        assert rows(plots.waterfall(Explanation(values, 0.0, data)[1]))[1] == "Feature 0 = 3"


def test_every_kind_of_column_as_position_and_as_colour(binary, bare):
    names = binary.feature_names
    for name, color in zip(names, names[1:] + names[:1], strict=True):
        ax = plots.scatter(binary[:, name], color=binary[:, color], ax=bare())
        assert sorted(dots(ax)[:, 1]) == sorted(binary[:, name, 1].values)
        assert ax.get_xlabel().startswith(name) and pixels(ax).std() > 0


@pytest.mark.parametrize(
    "column",
    [
        np.array(["NaT"] * 3, "M8[s]"),
        np.array(["2020-01-01", "9999-12-31", "NaT"], "M8[s]"),
        np.array(["0001-01-01", "2020-01-01", "NaT"], "M8[s]"),
        np.array(["9999-12-31"] * 3, "M8[s]"),
        np.array([0.3, 0.1 + 0.2, 0.3]),
    ],
    ids=["no dates", "never", "always", "only never", "constant but for rounding"],
)
def test_columns_at_the_edge_of_an_axis(column):
    e = Explanation([[1.0], [2.0], [3.0]], 0, pd.DataFrame({"x": column}))
    ax = plots.scatter(e[:, 0], color=e[:, 0], show=False)
    pixels(ax)
    assert sorted(dots(ax)[:, 1]) == [1, 2, 3]


def test_a_date_as_a_limit():
    e = Explanation([[1.0], [2.0], [3.0]], 0, pd.DataFrame({"x": pd.date_range("2020", periods=3)}))
    ax = plots.scatter(e[:, 0], xmax=pd.Timestamp("2020-01-02"), show=False)
    assert sorted(dots(ax)[:, 1]) == [1, 2]


def test_names_that_are_not_text(small):
    e = small.replaced(feature_names=[2, ("a", 1), 0])
    ax = plots.bar(e, order=e.max(0), color=np.array([1.0, 0, 0]), show=False)
    assert rows(ax) == ["('a', 1)", "2", "0"]


def test_colour_by_an_array_and_several_panels(small):
    assert keys(plots.scatter(small[:, "age"], color=pd.Series(["u", "v"]))) == ["u", "v"]
    assert [ax.get_xlabel() for ax in plots.scatter(small, color=small)] == small.feature_names


@each_plot
def test_names_stay_text(draw, pyplot, bare):
    names = [r"_a $\no$ <b>", "$x_1$ & 'y\""]
    X = pd.DataFrame({names[0]: [1.0, 2.0], names[1]: [r"_$\bad$", "b\x00"]})
    e = Explanation(np.array([[2.0, 1], [-3, 1]]), 0.0, X, scale=r"$\oops$")
    picture = io.BytesIO()
    with pyplot.rc_context({"svg.fonttype": "none"}):
        draw(e, ax=bare()).figure.savefig(picture, format="svg")
    shown = "".join(ElementTree.fromstring(picture.getvalue()).itertext())
    assert all(words in shown for words in [*names, e.scale])


def test_long_names_stay_distinct():
    names = [f"{'customer_' * 5}{kind}{'_amount' * 5}" for kind in ("paid", "owed")]
    assert len(set(wording.short_names(names))) == 2
    assert len(wording.short(names[0])) <= 30


def test_other_scripts_get_a_font_that_has_them():
    if wording._family_with("年") is None:
        pytest.skip("no Chinese font is installed")
    ax = plots.bar(Explanation(np.ones((1, 2)), feature_names=["年収", "Доход"]))
    assert pixels(ax).std() > 0  # matplotlib warns of any letter that it cannot draw


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (plots.waterfall, "shows one row"),
        (plots.interactions, "interactions=True"),
        (plots.effect, "partial_dependence"),
        (plots.importance, "plots.bar"),
        (lambda e: plots.bar(e[:0]), "nothing to draw"),
        (lambda e: plots.bar(e, 0), "max_display"),
        (lambda e: plots.bar("values"), "take an Explanation"),
        (lambda e: plots.bar(e, output=1), "has one output"),
        (lambda e: plots.force([1, 2, 3], e), "base values do not fit"),
        (lambda e: plots.decision(e, highlight=2), "highlight must pick"),
        (lambda e: plots.heatmap(e, np.array([0.5, 0.1])), "instance_order must pick"),
        (lambda e: plots.scatter(e[:, 0], xmin="percentile(top)"), "A limit must be"),
        (lambda e: plots.force(0.5), "base value followed by"),
        (lambda e: plots.scatter(e.values), "features' values"),
        (lambda e: plots.scatter(e[:, 0], color=e[:1, 1]), "each of the 2 rows"),
        (lambda e: plots.scatter(e[:, 0], color="income"), "not a colour"),
        (lambda e: plots.beeswarm(e.replaced(values=e.values * np.nan)), "not all finite"),
        (lambda e: cuexplain.dependence_plot("incom", e), "Did you mean 'income'"),
        (lambda e: cuexplain.summary_plot(e.values, np.ones((3, 3))), "data has shape"),
    ],
)
def test_errors_say_what_to_do(call, message, small):
    with pytest.raises(CuexplainError, match=message):
        call(small)


def test_showing_and_reusing_figures(small, pyplot, monkeypatch):
    shown = []
    monkeypatch.setattr(pyplot, "show", lambda: shown.append(True))
    waiting = pyplot.figure()
    assert plots.bar(small, show=False).figure is waiting
    plots.bar(small, ax=pyplot.subplots()[1])
    assert not shown
    assert len(cuexplain.summary_plot(small, plot_type="bar").patches) == 3
    assert shown == [True] and len(pyplot.get_fignums()) == 3


def test_without_matplotlib_import_works_and_use_says_what_to_install():
    script = """
import sys
sys.modules["matplotlib"] = None
import cuexplain
for call in (cuexplain.plots.bar, lambda values: cuexplain.report(values, "unwritten.html")):
    try:
        call([[1.0, 2.0]])
    except cuexplain.CuexplainError as error:
        print(error)
assert all(callable(getattr(cuexplain.plots, name)) for name in cuexplain.plots.__all__)
"""
    script = f"import sys; sys.path[:0] = {sys.path!r}{script}"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout.count("[plot] extra") == 2


@pytest.mark.filterwarnings("ignore")
def test_to_shap_in_shaps_plots_and_back_in_ours(binary, pyplot):
    shap = pytest.importorskip("shap")
    ours = binary[:40, ["income", "home", "late", "insured"]]
    theirs = ours.to_shap()[..., 1]
    sizes = sorted(abs(ours.values[..., 1]).mean(0))
    assert sorted(widths(shap.plots.bar(theirs, show=False))) == pytest.approx(sizes)
    assert sorted(widths(plots.bar(ours.to_shap()))) == pytest.approx(sizes)
    assert widths(plots.waterfall(theirs[0])) == widths(plots.waterfall(ours[0]))
    assert len(dots(plots.scatter(theirs[:, "late"], color=theirs))) == 40
    for draw in (
        lambda: shap.plots.waterfall(ours[0, :, 1].to_shap(), show=False),
        lambda: shap.plots.force(theirs[0], matplotlib=True, show=False),
        lambda: shap.plots.beeswarm(theirs, show=False),
        lambda: shap.plots.heatmap(theirs, instance_order=np.arange(40), show=False),
        lambda: shap.plots.scatter(ours[:, "late", 1].to_shap(), show=False),
        lambda: shap.plots.violin(ours[:, ["income", "late"], 1].to_shap(), show=False),
    ):
        pyplot.close("all")
        draw()
        assert pyplot.gcf().axes[0].has_data()
