"""What a reader must be able to tell from a plot."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import cuexplain
from cuexplain import CuexplainError, Explanation, plots
from tests.plots.reading import columns, keys, widths

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*non-interactive")


@pytest.fixture
def houses():
    rng = np.random.default_rng(0)
    names = [f"{kind}_of_the_property_at_the_last_valuation" for kind in ("area", "tax", "price")]
    X = pd.DataFrame(rng.uniform(1e5, 9e5, (60, 3)).round(), columns=names)
    X.iloc[0, 0] = np.nan
    return Explanation(rng.normal(0, 3e5, X.shape), 540_000.0, X, scale="price")


@pytest.mark.parametrize("name", ["waterfall", "force", "bar", "beeswarm", "decision", "scatter"])
def test_no_labels_overlap_on_six_digits_and_long_names(name, houses):
    source = {"waterfall": houses[1], "force": houses[1], "bar": houses[1], "scatter": houses[:, 0]}
    ax = getattr(plots, name)(source.get(name, houses))
    ax.figure.draw_without_rendering()
    low, high = ax.get_xlim()
    ticks = [t for t in ax.get_xticklabels(which="both") if low <= t.get_position()[0] <= high]
    labels = [t for t in (*ticks, *ax.get_yticklabels(), *ax.texts) if t.get_text()]
    if name == "scatter":
        labels = ticks
    assert len(ticks) >= 2
    for one, other in itertools.combinations(labels, 2):
        assert not one.get_window_extent().overlaps(other.get_window_extent()), (one, other)
    for label in labels:
        assert all(
            ax.figure.bbox.contains(*corner) for corner in label.get_window_extent().corners()
        )


def test_an_ordered_category_keeps_its_order_and_its_ends():
    grades = [f"{letter}{step}" for letter in "GFEDCBA" for step in range(1, 9)]
    codes = np.r_[0, 55, np.repeat(np.arange(1, 55), 3)]  # the ends are the rarest
    X = pd.DataFrame({"grade": pd.Categorical.from_codes(codes, grades, ordered=True)})
    e = Explanation(np.sin(codes)[:, None], 0.0, X)
    ax = plots.scatter(e[:, 0], color=e[:, 0])
    for names in (columns(ax), keys(ax)):
        assert (names[0], names[-1]) == ("G1", "A8")
    assert columns(ax) == sorted(columns(ax), key=grades.index)
    curve = cuexplain.partial_dependence(lambda Z: Z["grade"].cat.codes, X, "grade")
    assert_allclose(plots.effect(curve).lines[-1].get_ydata(), np.arange(56))


def test_the_beeswarm_names_and_colours_levels():
    X = pd.DataFrame({"home": ["own", "rent", "own", None]})
    ax = plots.beeswarm(Explanation([[1.0], [-1], [1], [0]], 0.0, X))
    names = [box.get_children()[0] for box in ax.artists[0].offsetbox.get_children()]
    assert [name.get_text() for name in names] == ["rent", "missing", "own"]
    swarm = ax.collections[0]
    to_rgba = pytest.importorskip("matplotlib.colors").to_rgba
    for x, paint in zip(swarm.get_offsets()[:, 0], swarm.get_facecolors(), strict=True):
        assert tuple(paint) == to_rgba(names[int(x) + 1].get_color())


def test_a_log_links_waterfall_shows_relativities():
    e = Explanation(np.log([1.12, 0.5]), np.log(200), scale="log of the prediction")
    notes = [note.get_text().strip() for note in plots.waterfall(e).texts]
    assert notes == ["×0.500", "×1.12", "200.0", "112.0"]
    assert plots.waterfall(e, relativities=False).texts[0].get_text() == "−0.693"
    with pytest.raises(CuexplainError, match="log scale"):
        plots.waterfall(e.replaced(scale="probability"), relativities=True)


def test_weighted_bars(small):
    assert widths(plots.bar(small, sample_weight=[3, 1])) == [2.5, 1, 0.5]


def test_classes_are_named_as_classes(binary):
    ax = plots.bar(binary.replaced(classes=["paid", "lost"]))
    assert ax.get_xlabel().endswith("probability of 'lost'")


def test_effects_of_two_models_share_a_plot():
    X = pd.DataFrame({"x": [0.0, 1, 2], "job": list("abb")})
    models = {"old": lambda Z: Z["x"], "new": lambda Z: 2 * Z["x"] + (Z["job"] == "b")}
    by_x, by_job = (
        {name: cuexplain.partial_dependence(f, X, feature) for name, f in models.items()}
        for feature in X
    )
    ax = plots.effect(by_x)
    assert keys(ax) == ["old", "new"]
    assert_allclose([line.get_ydata() for line in ax.lines], [[0, 1, 2], np.r_[0, 2, 4] + 2 / 3])
    assert_allclose([line.get_ydata() for line in plots.effect(by_job).lines], [[1, 1], [2, 3]])
    with pytest.raises(CuexplainError, match="same single feature"):
        plots.effect([by_x["old"], by_job["old"]])
