"""Steps, costs and a cap on changes, against every allowed row."""

import datetime
import itertools
import threading

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import cuexplain
from cuexplain import CounterfactualExplainer
from cuexplain.core.batching import run_threads

RNG = np.random.default_rng(0)
X = np.c_[RNG.normal(size=(300, 2)), RNG.integers(0, 7, 300), RNG.integers(0, 3, 300)]
Y = X[:, 0] - X[:, 1] + X[:, 2] / 3 + (X[:, 3] == 1) + RNG.normal(size=300) > 2
STEPS, COSTS = {0: 0.7, 1: 0.45, 2: 2}, np.array([1, 3, 0.5, 0.8])
MODELS = {
    "boosted": GradientBoostingClassifier(n_estimators=15, random_state=0),
    "forest": make_pipeline(
        StandardScaler(), RandomForestClassifier(5, max_depth=5, random_state=0)
    ),
}


def allowed_rows(row, low, dtype):
    columns = []
    for column, step in STEPS.items():
        values = (row[column].item() + step * np.arange(-20, 21)).astype(dtype)
        is_inside = (values >= low[column]) & (values <= X[:, column].astype(dtype).max())
        columns.append(values[is_inside])
    return np.array(list(itertools.product(*columns, range(3))), dtype)


def distances(rows, row):
    sizes = abs(rows - row.astype(float)) / X.std(axis=0)
    sizes[:, 3] = sizes[:, 3] > 0
    return sizes @ COSTS


@pytest.mark.parametrize("cap", [None, 1, 2])
@pytest.mark.parametrize(
    ("name", "dtype", "floor"),
    [("boosted", float, None), ("boosted", np.float32, 4), ("forest", float, None), ("", float, 4)],
)
def test_answers_are_the_nearest_allowed(name, dtype, floor, cap):
    data = X.astype(dtype)
    model = MODELS[name or "boosted"].fit(data, Y)
    explainer = CounterfactualExplainer(
        model if name else lambda rows: model.predict_proba(rows),
        data,
        steps=STEPS,
        costs=dict(enumerate(COSTS)),
        max_changes=cap,
        categorical=[3],
        ranges=floor and {2: (floor, None)},
    )
    rows, low = data[~model.predict(data)][: 12 if name else 4], data.min(axis=0)
    low[2] = floor or 0
    for row, found in zip(rows, explainer(rows, 1, k=2), strict=True):
        others = allowed_rows(row, low, dtype)
        others = others[(others != row).sum(axis=1) <= (cap or 4)]
        others = others[model.predict(others)]
        assert found.proved == bool(name) and bool(len(found)) == bool(len(others))
        assert all((others == answer).all(axis=1).any() for answer in found.rows)
        if len(others):
            np.testing.assert_allclose(found.distances, distances(found.rows, row), rtol=1e-5)
            assert found.distances[0] == pytest.approx(distances(others, row).min(), rel=1e-5)


def test_steps_of_times_and_of_missing_values():
    frame = pd.DataFrame({"due": pd.date_range("2024-01-01", periods=40), "pay": np.arange(40.0)})

    def model(rows):
        return 1.0 * ((rows.due >= "2024-01-10") & (rows.pay > 22))

    steps = {"due": datetime.timedelta(weeks=1), "pay": 10}
    (found,) = CounterfactualExplainer(model, frame, steps=steps)(frame[:1].assign(pay=np.nan), 1)
    assert found.rows.values.tolist() == [[pd.Timestamp("2024-01-15"), 30]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": {0: 0}}, "step of 'Feature 0'"),
        ({"steps": {3: 1}, "categorical": [3]}, "categories"),
        ({"costs": {1: -1}}, "cost of 'Feature 1'"),
        ({"costs": {"pay": 1}}, "'pay'"),
        ({"max_changes": 0}, "max_changes"),
        ({"max_changes": 1, "ranges": {0: (8, 9), 1: (8, 9)}}, "max_changes is 1"),
        ({"steps": {0: 100}, "ranges": {0: (8, 9)}}, "no step ends there"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(cuexplain.CuexplainError, match=message):
        CounterfactualExplainer(lambda rows: rows[:, 0], X, **options)(X[:1], (1, None))


def test_running_threads_are_told_of_ctrl_c():
    stop, started, told = threading.Event(), threading.Event(), []

    def work(task):
        if task == 0:
            started.wait(60)
            raise KeyboardInterrupt
        started.set()
        told.append(stop.wait(60))

    with pytest.raises(KeyboardInterrupt):
        run_threads(work, [0, 1], 2, stop.set)
    assert told == [True]
