"""The marks stand where the numbers say."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from cuexplain import CuexplainError, Explanation, dependence_plot, plots, summary_plot
from cuexplain.plots import wording
from tests.plots.reading import columns, dots, keys, pixels, rows, widths

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*non-interactive")


def test_waterfall_runs_from_the_base_value_to_the_total(small):
    ax = plots.waterfall(small[0], max_display=2)
    assert rows(ax) == ["Base value", "income = 1500.5", "2 other features", "Total"]
    assert [(bar.get_x(), bar.get_width()) for bar in ax.patches] == [(10, 2), (12, 1.5)]
    assert [note.get_text().strip() for note in ax.texts] == ["+2.00", "+1.50", "10.00", "13.50"]
    assert ax.get_xlabel() == "Log-odds"


def test_a_group_is_not_said_to_be_missing(small):
    assert rows(plots.waterfall(small[1]))[1:4] == ["income (no value)", "age = 50", "home = rent"]


def test_bars(small):
    ax = plots.bar(small)
    assert (rows(ax), widths(ax)) == (["income", "age", "home"], [3, 1, 0.5])
    assert widths(plots.bar(small, signed=True)) == [-1, 0, 0.5]
    assert widths(plots.bar(small, 2)) == [3, 1.5]
    assert widths(plots.bar(small[1])) == [-4, -1, 0.5]
    assert widths(plots.bar(small.abs.max(0))) == [4, 1, 0.5]
    assert rows(plots.bar(small, order=small.mean(0))) == ["home", "age", "income"]
    assert rows(plots.bar(small, order=["home"])) == ["home", "2 other features"]


def test_cohorts_are_matched_by_name(small):
    ax = plots.bar({"a": small[:1], "b": small[1:, ["home", "age", "income"]]})
    assert widths(ax) == [2, 1, 0.5, 4, 1, 0.5]
    with pytest.raises(CuexplainError, match="same features and scale"):
        plots.bar({"a": small, "b": small.replaced(scale="probability")})


def test_classes_are_stacked_or_chosen_by_label():
    e = Explanation(np.arange(6.0).reshape(1, 2, 3), np.zeros(3), output_names=[1, 2, 3])
    ax = summary_plot(e)
    assert [(b.get_x(), b.get_width()) for b in ax.patches[::2]] == [(0, 3), (3, 4), (7, 5)]
    assert keys(ax) == ["1", "2", "3"]
    assert widths(plots.waterfall(e[0], output=1)) == [3, 0]
    for output in (None, 0):
        with pytest.raises(CuexplainError, match="output=, one of 1, 2, 3"):
            plots.beeswarm(e, output=output)


def test_force_meets_at_the_total(small):
    ax = plots.force(small[1])
    spans = [(bar.get_x(), bar.get_x() + bar.get_width()) for bar in ax.patches]
    assert spans == [(5.5, 5), (5.5, 9.5), (9.5, 10.5)]
    notes = plots.force(-1.0, np.array([3.0, -2.0]), link="logit").texts
    assert [note.get_text() for note in notes[-2:]] == ["Base value 0.269", "Total 0.500"]
    assert_allclose(plots.force(small).patches[-1].get_data().values, [5.5, 13.5])


def test_decision_lines_accumulate(small):
    lines = plots.decision(10.0, small.values, highlight=0).collections[0].get_segments()
    assert_allclose([line[:, 0] for line in lines], [[10, 10.5, 9.5, 5.5], [10, 10.5, 11.5, 13.5]])


def test_names_may_stand_in_for_the_table(small):
    assert rows(plots.decision(10.0, small.values, list("xyz"))) == ["y", "x", "z"]


def test_heatmap_sorts_rows(small):
    assert_allclose(plots.heatmap(small).images[0].get_array(), [[-4, 2], [-1, 1], [0.5, 0.5]])
    ax = plots.heatmap(small, small[:, "age"].replaced(values=np.array([0, 1])))
    assert_allclose(ax.images[0].get_array()[0], [2, -4])


def test_histogram_counts_every_row_on_its_side_of_zero(binary):
    values = binary.values[:, 0, 1]
    below, above = plots.histogram(binary[:, "income"]).patches
    assert below.get_data().values.sum() == (values < 0).sum()
    assert above.get_data().values.sum() == (values >= 0).sum()


def test_beeswarm_colours_follow_the_values(small):
    ax = plots.beeswarm(small, color="gray")
    assert sorted(dots(ax)[:, 0]) == sorted(small.values.ravel())
    age = plots.beeswarm(small, color="viridis").collections[1]
    is_yellow = age.get_facecolors()[:, 0] > 0.9
    assert age.get_offsets()[is_yellow, 0].tolist() == [-1]  # the older applicant


def test_violin_is_widest_at_the_mode():
    values = np.random.default_rng(0).gamma(3, size=(50_000, 1))
    outline = plots.violin(values).collections[0].get_coordinates()[1]
    assert outline[outline[:, 1].argmax(), 0] == pytest.approx(2, abs=0.25)


def test_scatter_sorts_categories_and_sets_missing_values_apart():
    X = pd.DataFrame({"home": ["b", None, "a", "b"], "x": [1.0, 2.0, np.nan, 4.0]})
    e = Explanation(np.array([[5.0, 1], [0, 2], [-3, 3], [7, 4]]), 0.0, X)
    ax = plots.scatter(e[:, "home"], x_jitter=0)
    assert columns(ax) == ["a", "missing", "b"]
    assert sorted(dots(ax).tolist()) == [[0, -3], [1, 0], [2, 5], [2, 7]]
    ax = plots.scatter(e[:, "x"], color=e[:, "home"], x_jitter=0)
    (aside,) = ax.get_xticks(minor=True)
    assert sorted(dots(ax).tolist()) == [[aside, 3], [1, 1], [2, 2], [4, 4]]
    assert aside < 1 and keys(ax) == ["b", "a", "missing"]


def test_automatic_colour_finds_the_interacting_feature():
    X = np.random.default_rng(0).normal(size=(1000, 5))
    values = X * 3
    values[:, 1] = X[:, 1] * X[:, 3]
    ax = dependence_plot("b", values, X, list("abcde"))
    assert ax.figure.axes[1].get_ylabel() == "d"
    ax = dependence_plot("rank(4)", values, X, list("abcde"), interaction_index=None)
    assert (ax.get_xlabel(), len(ax.figure.axes)) == ("b", 1)


def test_a_table_is_matched_to_an_explanation_by_name(small):
    X = pd.DataFrame({"home": ["x", "y"], "income": [1.0, 2.0], "age": [3.0, 4.0]})
    assert sorted(dots(dependence_plot("age", small, X, x_jitter=0)).tolist()) == [[3, 1], [4, -1]]


def test_interactions():
    row = np.array([[9.0, 0, -1], [0, 5, 2], [-1, 2, 1]])
    X = pd.DataFrame(np.arange(6.0).reshape(2, 3), columns=list("abc"))
    e = Explanation(np.stack([row, -3 * row]), 0.0, X)
    expected = 2 * abs(row)[::-1, ::-1]
    for ax in (plots.interactions(e), plots.interactions(e.abs.mean(0)), summary_plot(e.values, X)):
        assert rows(ax) == columns(ax) == ["c", "b", "a"]
        assert_allclose(ax.images[0].get_array().data, expected)
    assert plots.interactions(e[0]).images[0].get_array()[0, 2] == -1
    assert widths(plots.waterfall(e[0])) == [8, 7, 2]
    ax = dependence_plot(("b", "c"), e.values, X)
    assert sorted(dots(ax)[:, 1]) == [-6, 2] and "Interaction with c" in ax.get_ylabel()


def test_many_rows_are_thinned_but_keep_their_order_and_extremes():
    X = np.random.default_rng(0).normal(size=(200_000, 2))
    values = X * [1.0, 0.9]
    values[[7, 8, 9], 1] = 30_000, -500, 9000  # too rare for a sample, yet they decide the order
    e = Explanation(values, 0.0, X, ["common", "rare"])
    for ax, axis in ((plots.beeswarm(e), 0), (plots.scatter(e[:, "rare"]), 1)):
        assert len(dots(ax)) < 10_000
        assert {30_000, -500, 9000} <= set(dots(ax)[:, axis])
    assert rows(plots.beeswarm(e)) == ["rare", "common"]
    assert_allclose(widths(plots.bar(e)), abs(values).mean(0)[::-1])
    assert_allclose(plots.heatmap(e).images[0].get_array().mean(1), values.mean(0)[::-1])
    ends = [line[-1, 0] for line in plots.decision(e).collections[0].get_segments()]
    assert len(ends) < 300 and max(ends) == pytest.approx(values.sum(1).max())


def effect(**changes):
    curves = np.array([[0.0, 1, 4], [2, 3, 4]])
    plain = {
        "method": "partial dependence",
        "features": ("x",),
        "grid": np.array([1.0, 2, 5]),
        "categorical": (False,),
        "average": curves.mean(0),
        "individual": curves,
        "centered": False,
        "scale": "probability",
        "output_names": None,
        "distribution": (np.linspace(1, 5, 9),),
    }
    return SimpleNamespace(**plain | changes)


def test_effect_curves():
    ax = plots.effect(effect())
    assert [line.get_ydata().tolist() for line in ax.lines] == [[0, 1, 4], [2, 3, 4], [1, 2, 4]]
    classes = effect(average=np.eye(3), individual=np.ones((2, 3, 3)), output_names=list("abc"))
    assert keys(plots.effect(classes)) == ["a", "b", "c"]
    assert plots.effect(classes, output="b").lines[-1].get_ydata().tolist() == [0, 1, 0]
    days = np.array(["1970-01-02", "1970-01-03", "1970-02-01"], "M8[s]")
    ax = plots.effect(effect(grid=days, distribution=(days,)))
    assert ax.lines[-1].get_xdata().tolist() == [1, 2, 31]


def test_effect_of_a_pair_with_categories():
    pair = effect(
        features=("x", "home"),
        grid=(np.array([1.0, 2, 5]), np.array(["own", None], object)),
        categorical=(False, True),
        average=np.arange(6.0).reshape(3, 2),
        individual=None,
        distribution=(np.linspace(1, 5, 9), np.array([0.999, 0.001])),
    )
    ax = plots.effect(pair)
    assert rows(ax) == ["own (100%)", "missing (<1%)"]
    assert_allclose(ax.collections[-1].get_array(), [[0, 2, 4], [1, 3, 5]])
    assert pixels(ax).std() > 0


def test_importance_keeps_large_negative_values(cupy):
    result = SimpleNamespace(
        method="coefficients",
        scale="per standard deviation",
        feature_names=list("abc"),
        importances_mean=cupy.asarray([0.1, -2.0, 1.0]),
        importances_std=cupy.asarray([0.1, 0.2, 0.3]),
    )
    ax = plots.importance(result, 2)
    assert (rows(ax), widths(ax)) == (["c", "b"], [1, -2])
    assert_allclose(ax.collections[0].get_segments()[0][:, 0], [0.7, 1.3])
    assert ax.get_title() == "Coefficients, top 2 of 3"


@pytest.mark.parametrize(
    ("value", "span", "shown"),
    [
        (1000000.123, 0.5, "1,000,000.123"),
        (-2500.4, None, "−2,500"),
        (3.21e-9, None, "3.21e−09"),
        (0.0, None, "0"),
    ],
)
def test_numbers_keep_the_digits_that_matter(value, span, shown):
    assert wording.number(value, span) == shown
