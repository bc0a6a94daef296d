import numpy as np
import pandas as pd
import pytest
from scipy import stats

import cuexplain
from cuexplain import Explanation, compare, group_differences

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(RNG.normal(size=(90, 3)), np.arange(90) * 2, list("abc"))
BY = np.array(["south", "north", "north"] * 30)
VALUES = RNG.normal(size=(90, 3)) * [1, 3, 0] + (BY == "south")[:, None] * [2, 0, 0]
E = Explanation(VALUES, 0.5, DATA)


def test_differences_and_intervals_are_welchs():
    found = group_differences(E, BY, confidence=0.9)
    table = found.to_frame().set_index("feature")
    south, north = VALUES[BY == "south"], VALUES[BY == "north"]
    assert (found.groups, found.sizes.tolist()) == (["north", "south"], [60, 30])
    np.testing.assert_allclose(table.difference[list("abc")], south.mean(0) - north.mean(0))
    for column, name in enumerate("ab"):
        test = stats.ttest_ind(south[:, column], north[:, column], equal_var=False)
        np.testing.assert_allclose(
            table.loc[name, ["low", "high"]].tolist(), test.confidence_interval(0.9)
        )
    assert table.loc["c", ["low", "high"]].tolist() == [0, 0]
    test = stats.ttest_ind(south.sum(1), north.sum(1), equal_var=False)
    np.testing.assert_allclose([*found.gap_low, *found.gap_high], test.confidence_interval(0.9))
    assert "south (30 rows) less north (60 rows)" in repr(found)


@pytest.mark.parametrize(
    "spell",
    [
        list,
        pd.Categorical,
        pd.Index,
        lambda by: by == "south",
        lambda by: pd.Series(by, DATA.index)[::-1],
        lambda by: pd.DataFrame({"region": by}),
        lambda by: pytest.importorskip("polars").Series(by),
        lambda by: pytest.importorskip("pyarrow").array(by),
    ],
)
def test_every_kind_of_column(spell):
    wanted = group_differences(E, BY).differences
    np.testing.assert_allclose(group_differences(E, spell(BY)).differences, wanted)


def test_many_groups_weights_offsets_and_missing():
    by, weights = np.array([3, 1, 2, None, 1, 2] * 15), RNG.random(90)
    e = Explanation(VALUES, np.arange(90.0), DATA.assign(c=by))
    found = group_differences(e, "c", reference=2, weights=weights)
    means = {g: np.average(VALUES[by == g], 0, weights[by == g]) for g in (1, 2, 3)}
    assert (found.groups, found.n_missing, len(found.to_frame())) == ([2, 1, 3], 15, 6)
    np.testing.assert_allclose(found.differences, [means[1] - means[2], means[3] - means[2]])
    np.testing.assert_allclose(found.differences.sum(1) + found.base_gaps, found.gaps)
    assert abs(found.base_gaps).min() > 0.1
    assert np.isnan(group_differences(E, np.arange(90) == 0).low).all()


@pytest.mark.parametrize(
    ("by", "message"), [(BY[1:], "89 values.*90 rows"), ([1] * 90, "two or more"), ("x", "'x'")]
)
def test_bad_groups(by, message):
    with pytest.raises(cuexplain.CuexplainError, match=message):
        group_differences(E, by)


def test_compare_matches_features_and_rows():
    new = VALUES[:, [1, 0]] + 0.0
    new[7, 0] -= 50
    new = np.c_[new, np.full(90, 0.25)]
    data = DATA[["b", "a"]].assign(d=1.0)
    found = compare(E, Explanation(new[::-1], 1.0, data[::-1]))
    table = found.to_frame().set_index("feature")
    assert table.index.tolist() == ["b", "d", "a", "c"]
    np.testing.assert_allclose(table.mean_difference, [-50 / 90, 0.25, 0, 0])
    assert table.correlation.b == pytest.approx(np.corrcoef(VALUES[:, 1], new[:, 0])[0, 1])
    worst = found.rows(2)
    assert (worst.index[0], worst.row.iloc[0], worst.feature.tolist()) == (14, 7, ["b", "d"])
    np.testing.assert_allclose(worst.difference, [-49.25, 0.75])
    np.testing.assert_allclose(found.outputs[1], new.sum(1) + 1)
    assert "challenger less champion" in repr(found)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (E[1:], "89"),
        (E.replaced(scale="log-odds"), "scales differ"),
        (E.replaced(index=DATA.index + 1), "index"),
        (Explanation(VALUES, 0, RNG.normal(size=(90, 3)), list("abc")), "different data"),
        (VALUES, "must be an Explanation"),
    ],
)
def test_what_cannot_be_compared(other, message):
    with pytest.raises(cuexplain.CuexplainError, match=message):
        compare(E, other)


def test_an_ordered_feature_keeps_its_order():
    size = pd.Categorical(["small", "large"] * 2 + [None], ["small", "large"], ordered=True)
    e = Explanation([[1.0], [4.0], [3.0], [6.0], [9.0]], data=pd.DataFrame({"size": size}))
    gap = group_differences(e, "size")
    assert (gap.groups, gap.gaps.tolist(), gap.n_missing) == (["small", "large"], [3.0], 1)
