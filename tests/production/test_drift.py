import pickle

import numpy as np
import pytest
from scipy import stats

from cuexplain import CuexplainError, DriftMonitor, Explanation
from cuexplain.production.drift import _fisher_tail

DRAWS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "heavy": lambda rng, shape: rng.lognormal(0, 2, shape),
    "stuck": lambda rng, shape: np.where(rng.random(shape) < 0.03, 1e3, rng.normal(size=shape)),
    "tied": lambda rng, shape: rng.choice([-0.1, 0.3, 2.0], shape, p=[0.8, 0.18, 0.02]),
}


def check(before, after, **options):
    return DriftMonitor(Explanation(before), **options).check(Explanation(after))


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape)


@pytest.mark.parametrize("draw", DRAWS)
@pytest.mark.parametrize(
    ("features", "rows", "checks"), [(1, 300, 400), (10, 30, 100), (40, 200, 50)]
)
def test_false_alarms_stay_within_alpha(draw, features, rows, checks):
    rng = np.random.default_rng(0)
    reports = [
        check(*(DRAWS[draw](rng, (n, features)) for n in (300, rows)), min_effect=0)
        for _ in range(checks)
    ]
    assert np.mean([bool(report.drifted) for report in reports]) <= 0.02


@pytest.mark.parametrize(
    "change",
    [lambda v: v + 0.35, lambda v: v * 1.6, lambda v: v + 6 * (np.arange(len(v)) % 20 == 0)],
    ids=["shift", "spread", "a few rows"],
)
def test_a_planted_change_is_named_alone(change):
    hits = 0
    for seed in range(40):
        before, after = np.split(normal(seed, 2500, 10), [2000])
        after[:, 3] = change(after[:, 3])
        hits += check(before, after).drifted == ["Feature 3"]
    assert hits >= 36


def _outlier_in_the_batch(before, after):
    after[:, 0] += 2
    after[0, 0] = 1e9


def _outlier_in_the_reference(before, after):
    after[:, 0] += 2
    before[0, 0] = -1e9


def _outlier_in_another_feature(before, after):
    after[:, 0] += 2
    after[0, 1] = 1e12


def _wild_rows_on_both_sides(before, after):
    after[:, 0] += 2
    before[::30, 0] = after[::30, 0] = 1000


def _much_larger_feature(before, after):
    after[:, 0] += 2
    before[:, 1] *= 1e9
    after[:, 1] *= 1e9


@pytest.mark.parametrize("rows", [50, 2000])
@pytest.mark.parametrize(
    "change",
    [
        _outlier_in_the_batch,
        _outlier_in_the_reference,
        _outlier_in_another_feature,
        _wild_rows_on_both_sides,
        _much_larger_feature,
    ],
)
def test_nothing_hides_a_shift_of_every_row(change, rows):
    before, after = normal(0, 2 * rows, 3), normal(1, rows, 3)
    change(before, after)
    report = check(before, after)
    assert report.drifted == ["Feature 0"]
    assert 0.5 < report.effect_size[0] < 10


@pytest.mark.parametrize("value", [1000, -1000])
@pytest.mark.parametrize(("stuck", "rounding"), [(9, 0), (20, 0), (20, 1e-7), (60, 0)])
def test_a_few_rows_stuck_at_one_wild_value_are_named(value, stuck, rounding):
    for seed in range(10):
        before, after = np.split(normal(seed, 7000, 3), [5000])
        after[:stuck, 0] = value * (1 + rounding * after[:stuck, 0])
        assert "Feature 0" in check(before, after).drifted


def test_outliers_and_rare_values_make_no_trifle_large():
    before, after = normal(0, 100_000, 2), normal(1, 100_000, 2) + np.array([0.05, 0])
    after[0, 0] = 1e9
    before[:5000, 1] = after[:5600, 1] = 1e4
    report = check(before, after)
    assert (report.p_value < 0.02).all() and not report.drifted


def test_effect_size_and_frame():
    before, after = normal(0, 900, 3), normal(1, 700, 3) + np.array([0.5, 0, -2])
    report = check(before, after)
    distance = [stats.wasserstein_distance(*pair) for pair in zip(before.T, after.T, strict=True)]
    spread = np.sqrt((before.var(0) + after.var(0)) / 2)
    np.testing.assert_allclose(report.effect_size, distance / spread)
    frame = report.to_frame()
    assert report.drifted == frame["feature"][:2].tolist() == ["Feature 2", "Feature 0"]
    np.testing.assert_allclose(frame["current_mean"], after.mean(0)[[2, 0, 1]])
    assert frame["drifted"].tolist() == [True, True, False]


def test_the_tail_bound_is_never_below_fishers_and_close_where_it_counts():
    own, other = (grid.ravel() for grid in np.meshgrid(np.arange(41), np.arange(61)))
    exact, bound = (
        stats.hypergeom.sf(own - 1, 100, own + other, 40),
        _fisher_tail(own, other, 40, 60),
    )
    assert (bound >= exact * (1 - 1e-9)).all()
    assert (bound < 1.1 * exact)[exact < 1e-3].all()


def test_rounding_and_trifles_are_not_drift():
    before, after = np.split(DRAWS["tied"](np.random.default_rng(0), (600, 3)), 2)
    before[:, 0], after[:, 0] = 0, 1e-17
    assert check(before, after.astype(np.float32), min_effect=0).drifted == []
    assert check(np.zeros((9, 2)), np.zeros((9, 2))).effect_size.tolist() == [0, 0]
    before, after = normal(0, 100_000, 1), normal(1, 100_000, 1) + 0.05
    assert not check(before, after).drifted and check(before, after, min_effect=0).drifted


def test_a_feature_that_dies_or_wakes_is_named():
    before, after = normal(0, 200, 3), normal(1, 200, 3)
    before[:, 0] = after[:, 1] = 0
    assert set(check(before, after).drifted) == {"Feature 0", "Feature 1"}


def test_features_and_outputs_are_matched_by_name(cupy):
    values = normal(0, 400, 3, 2) + 3 * np.arange(6).reshape(3, 2)
    reference = Explanation(values.copy(), feature_names="abc", output_names=["no", "yes"])
    monitor = pickle.loads(pickle.dumps(DriftMonitor(reference)))
    np.testing.assert_array_equal(reference.values, values)
    values[:, 2, 0] += 1
    report = monitor.check(reference.replaced(values=cupy.asarray(values))[:, ::-1, ::-1])
    assert report.drifted == ["c"] and report.output[0] == "no"


def test_interactions_count_as_their_sums():
    values = normal(0, 50, 3, 3)
    report = DriftMonitor(Explanation(values, 0.0)).check(Explanation(values.sum(2)))
    np.testing.assert_allclose(report.effect_size, 0, atol=1e-12)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda e: e.values, "must be an Explanation"),
        (lambda e: e[0], "rows and features"),
        (lambda e: e[:0], "many rows"),
        (lambda e: e[:, :1], "lacks 'b'"),
        (lambda e: e.replaced(feature_names=["a", "z"]), "surplus 'z'"),
        (lambda e: e.replaced(scale="probability"), "same explainer"),
        (lambda e: e.replaced(values=e.values * [1, np.nan]), "NaN.*'b'"),
    ],
)
def test_what_cannot_be_compared_is_refused(spoil, message):
    reference = Explanation(normal(0, 20, 2), feature_names="ab", scale="log-odds")
    with pytest.raises(CuexplainError, match=message):
        DriftMonitor(reference).check(spoil(reference))
