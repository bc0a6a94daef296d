"""Columns that are very fine, very small, very large or very many."""

import numpy as np
import pandas as pd
import pytest

from cuexplain import AnchorExplainer, LimeExplainer
from cuexplain.core.device import to_host

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 2))
COUNTS = RNG.integers(0, 10**16, 400)


def fine(kind):
    """A frame whose first column no float holds, and that column in days."""
    origin = pd.Timestamp("2020-01-01").as_unit("ns") if kind == "time" else 2**62
    column = origin + (pd.to_timedelta(COUNTS, "ns") if kind == "time" else COUNTS)
    frame = pd.DataFrame({"t": column, "x": X[:, 0]})
    return frame, lambda rows: (rows["t"] - origin).astype("int64").to_numpy() / 864e11


@pytest.mark.parametrize("kind", ["time", "integer"])
def test_lime_fits_slopes_to_columns_that_no_float_holds(kind, device):
    frame, days = fine(kind)

    def model(rows):
        assert rows["t"].isin(frame["t"]).all()
        return days(rows) + rows["x"].to_numpy()

    e = LimeExplainer(model, frame[3:], nsamples=300, device=device)(frame[:5])
    terms = np.column_stack([days(frame), X[:, 0]])
    np.testing.assert_allclose(to_host(e.values), terms[:5] - terms[3:].mean(axis=0), rtol=1e-6)
    binned = LimeExplainer(model, frame, nsamples=300, discretize="quartile", device=device)
    assert binned(frame[:1]).scores > 0.1
    quartiles = np.quantile(frame["t"].astype("int64"), [0.25, 0.5, 0.75])
    np.testing.assert_allclose(binned.bin_edges["t"], quartiles, atol=2e14)


@pytest.mark.parametrize("kind", ["time", "integer"])
def test_anchors_give_them_ranges(kind):
    frame, days = fine(kind)
    late = np.flatnonzero(days(frame)[:100] > 90)[:1]
    anchor = AnchorExplainer(lambda rows: days(rows) > 60, frame[100:])(frame.iloc[late])[0]
    assert anchor.confirmed
    assert anchor.rule.startswith("t >= 2020-0" if kind == "time" else "t >= 46")
    assert (anchor.covers(frame) == (days(frame) > 60)).mean() > 0.95
    assert anchor.covers(frame[100:]).mean() == pytest.approx(anchor.coverage)


@pytest.mark.parametrize("size", [1e-300, 1e-200, 1e200, 1e300])
def test_the_size_of_a_column_or_of_the_output_does_not_matter(size, device):
    def model(rows):
        return rows[:, 0] / size + rows[:, 1]

    scaled, truth = X * [size, 1], X[:2] - X.mean(axis=0)
    explainer = LimeExplainer(model, scaled, nsamples=200, device=device)
    np.testing.assert_allclose(explainer(scaled[:2]).values, truth)
    np.testing.assert_allclose(explainer.slopes(scaled[0]).values, [1 / size, 1])
    curved = [
        LimeExplainer(lambda rows, by=by: np.sin(rows[:, 0]) * by, X, nsamples=200, device=device)(
            X[0]
        )
        for by in (1, size)
    ]
    assert curved[1].scores == pytest.approx(curved[0].scores)
    anchor = AnchorExplainer(lambda rows: rows[:, 0] > 0, scaled)(abs(scaled).max(axis=0))[0]
    assert anchor.confirmed
    assert anchor.coverage == pytest.approx((X[:, 0] > 0).mean(), abs=0.04)


def test_a_row_far_outside_the_background_still_gets_its_slope():
    slopes = LimeExplainer(lambda rows: 3 * rows[:, 0], X, nsamples=200).slopes([1e30, 0.0])
    assert slopes.values[0] == pytest.approx(3)


def test_the_defaults_serve_the_widest_table():
    wide = RNG.normal(size=(8, 2000))
    assert LimeExplainer(lambda rows: rows[:, 0], wide).nsamples == 8004
