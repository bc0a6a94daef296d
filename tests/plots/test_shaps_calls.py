"""Plotting code written for shap."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.cluster.hierarchy import linkage

import cuexplain as shap
from tests.plots.reading import dots, keys, rows, widths

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*non-interactive")


@pytest.mark.parametrize("name", ["summary_plot", "waterfall_plot", "scatter"])
def test_tight_layout_and_subplots_adjust_work_afterwards(name, small, pyplot):
    draw = getattr(shap, name, lambda e: shap.plots.scatter(e, color=e))
    draw(small[0] if name == "waterfall_plot" else small)
    pyplot.subplots_adjust(left=0.45)
    pyplot.gcf().canvas.draw()
    assert pyplot.gcf().axes[0].get_position().x0 == pytest.approx(0.45)
    pyplot.tight_layout()
    assert pyplot.gcf().axes[0].get_position().x0 < 0.4


def test_force_plot_is_html_unless_matplotlib_is_asked_for(small, pyplot, tmp_path):
    shap.initjs()
    plot = shap.force_plot(np.array([10.0]), small.values[0], small.data[0], plot_cmap="GnPR")
    assert not pyplot.get_fignums() and plot._repr_html_().startswith("<img")
    shap.save_html(tmp_path / "force.html", plot)
    shap.save_html(file := io.StringIO(), plot, full_html=False)
    assert file.getvalue().startswith("<img") and "<img" in (tmp_path / "force.html").read_text()
    figure = shap.force_plot(small[0], matplotlib=True, out_names="Risk", figsize=(12, 3))
    assert figure is pyplot.gcf() and figure.axes[0].texts[-1].get_text() == "Risk 13.50"


def test_decision_plot_orders_from_the_bottom_up(small):
    first = shap.decision_plot(10.0, small.values, list("abc"), return_objects=True)
    assert first.feature_idx.tolist() == [2, 0, 1]
    ax = shap.decision_plot(
        10.0,
        small.values[0],
        None,
        list("abc"),
        first.feature_idx,
        xlim=first.xlim,
        new_base_value=4,
    )
    assert rows(ax) == list("bac") and ax.get_xlim() == first.xlim
    assert_allclose(ax.collections[0].get_segments()[0][[0, -1], 0], [4, 13.5])
    pairs = np.array([[[1.0, 2], [2, 3]]])
    assert rows(shap.decision_plot(0, pairs, ["a", "b"])) == ["a × b", "b", "a"]
    ax = shap.multioutput_decision_plot(
        [1, 3], [small.values, -small.values], 0, legend_labels=["yes", "no"]
    )
    assert keys(ax) == ["yes", "no"]
    assert_allclose([line[-1, 0] for line in ax.collections[0].get_segments()], [4.5, -0.5])


def test_group_difference_is_the_group_less_the_others():
    values = np.array([[1.0, 0], [3, 0], [0, 5], [0, 7]])
    ax = shap.group_difference_plot(values, np.array([1, 1, 0, 0], bool), ["a", "b"])
    assert (rows(ax), widths(ax)) == (["b", "a"], [-6, 2])


def test_partial_dependence_plot():
    X = pd.DataFrame({"a": [0.0, 1, 2], "b": [1.0, 1, 4]})
    e = shap.Explanation([[2.0, 0]], 4.0, X[2:])
    _, ax = shap.plots.partial_dependence(
        "a", lambda Z: 2 * Z["a"] + Z["b"], X, npoints=3, ice=False, shap_values=e, show=False,
        model_expected_value=True, feature_expected_value=True,
    )  # fmt: skip
    curve, mean, centre, tip = ax.lines
    assert_allclose(curve.get_xydata(), [[0, 2], [1, 4], [2, 6]])
    assert (mean.get_ydata()[0], centre.get_xdata()[0], *tip.get_xydata()[0]) == (4, 1, 2, 6)


def test_clustered_features_stand_together(small):
    tree = linkage([0.9, 0.9, 0.1], "single")  # income with home
    ax = shap.plots.bar(small, clustering=tree)
    assert rows(ax) == ["income", "home", "age"]
    assert ax.lines[-1].get_ydata().tolist() == [0, 0, 1, 1]
    assert rows(shap.plots.bar(small, clustering=tree, clustering_cutoff=0.05))[1] == "age"


def test_shaps_keywords_and_colours(small):
    ax = shap.plots.beeswarm(small, order=shap.Explanation.abs.min(0), color="shap_red")
    assert_allclose(ax.collections[0].get_facecolor()[0, :3], shap.plots.colors.red_rgb)
    for kind in ("bar", "layered_violin", "dot"):
        style = {"cmap": shap.plots.colors.red_blue, "axis_color": "red", "color_bar": False}
        ax = shap.summary_plot(small.values, small.data, plot_type=kind, alpha=0.5, **style)
        assert ax.get_yticklabels()[0].get_color() == "red"
    age = small[:, "age"]
    assert dots(shap.plots.scatter(age, xmin=age.percentile(50), x_jitter=0)).tolist() == [[50, -1]]
    ax = shap.plots._waterfall.waterfall_legacy(10.0, small.values[0], feature_names=list("abc"))
    assert rows(ax)[1] == "b"
