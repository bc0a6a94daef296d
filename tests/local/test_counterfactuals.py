import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier, StackingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from cuexplain import CounterfactualExplainer
from cuexplain.core.device import to_host
from cuexplain.core.errors import InputError

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

DATA = np.random.default_rng(0).uniform(-1, 1, (300, 5)) * [1, 2, 3, 4, 5]
SLOPES = np.array([3, -1, 0.5, 0.2, 0])


def linear(rows):
    return rows[:, 0] * 3 - rows[:, 1] + rows[:, 2] * 0.5 + rows[:, 3] * 0.2


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(1)
    X = pd.DataFrame(
        {
            "income": rng.normal(50, 10, 300),
            "loans": rng.integers(0, 6, 300),
            "home": rng.choice(["own", "rent", "inn"], 300),
            "term": rng.choice([36, 60], 300),
        }
    )
    y = np.where(X.income / 10 - X.loans + 2 * (X.home == "own") - X.term / 48 > 2, "yes", "no")
    steps = make_column_transformer((OneHotEncoder(), ["home", "term"]), remainder="passthrough")
    model = make_pipeline(steps, LogisticRegression(solver="newton-cholesky")).fit(X, y)
    return X, model, X[model.predict(X) == "no"][:3]


@pytest.mark.parametrize("level", [2.0, 5.5])
def test_linear_model_against_its_linear_program(level):
    from scipy.optimize import linprog

    row, scale = DATA[np.argmin(linear(DATA))], DATA.std(axis=0)
    room = np.concatenate([DATA.max(axis=0) - row, row - DATA.min(axis=0)])
    best = linprog(
        np.tile(1 / scale, 2),
        A_ub=[np.concatenate([-SLOPES, SLOPES])],
        b_ub=[row @ SLOPES - level],
        bounds=[(0, most) for most in room],
    )
    (result,) = CounterfactualExplainer(linear, DATA)(row, (level, None))
    assert linear(result.rows)[0] >= level and not result.proved
    assert best.fun <= result.distances[0] <= 1.005 * best.fun
    assert result.distances[0] == pytest.approx((abs(result.rows[0] - row) / scale).sum())
    assert "Feature 4" not in result.changes[0]


def test_a_narrow_range_and_a_target_that_needs_two_columns():
    explainer = CounterfactualExplainer(lambda rows: rows[:, 0] * rows[:, 1], DATA)
    (result,) = explainer(np.zeros(5), (0.5, 0.501))
    least = 2 * np.sqrt(0.5 / DATA.std(axis=0)[:2].prod())
    assert 0.5 <= result.predictions[0] <= 0.501
    assert least <= result.distances[0] <= 1.03 * least


def test_constraints_and_diversity_on_a_pipeline(people):
    X, model, asked = people
    before = asked.copy()
    explainer = CounterfactualExplainer(
        model, X, immutable=["home"], directions={"loans": "decrease"}, ranges={"income": (0, 70)}
    )
    for (_, row), result in zip(asked.iterrows(), explainer(asked, "yes", k=3), strict=True):
        rows = result.rows
        assert len(rows) == 3 and (model.predict(rows) == "yes").all()
        assert rows.dtypes.equals(X.dtypes) and rows.term.isin([36, 60]).all()
        assert ((rows.home == row.home) & (rows.loans <= row.loans) & (rows.income <= 70)).all()
        assert (np.diff(result.distances) >= 0).all() and len(rows.drop_duplicates()) == 3
        assert result.to_frame().n_changed.tolist() == (rows != row).sum(axis=1).tolist()
        assert all(name in repr(result) for name in result.changes[0])
    assert asked.equals(before)


def test_column_order_batch_and_pickle_change_nothing(people):
    X, model, asked = people
    explainer = CounterfactualExplainer(model, X)
    whole = explainer(asked, "yes")[1]
    (alone,) = pickle.loads(pickle.dumps(explainer))(asked.iloc[1:2, ::-1], "yes")
    assert alone.rows.equals(whole.rows.iloc[:, ::-1]) and alone.changes == whole.changes
    assert explainer(asked.iloc[1], "yes")[0].changes == whole.changes
    assert explainer(asked[:0], "yes") == []
    assert explainer.expected_value == pytest.approx(model.predict_proba(X).mean(axis=0))


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
def test_other_frames_stay_what_they_are(people, library):
    module, (X, model, asked) = pytest.importorskip(library), people
    convert = module.from_pandas if library == "polars" else module.Table.from_pandas
    explainer = CounterfactualExplainer(
        lambda t: model.predict_proba(t.to_pandas()), convert(X), categorical="term"
    )
    given = convert(asked.reset_index(drop=True))
    result = explainer(given, 1)[0]
    assert result.rows.schema == given.schema
    assert model.predict(result.rows.to_pandas()).tolist() == ["yes"]


def test_sparse_rows():
    data = sparse.csr_matrix(np.where(DATA > 0, DATA, 0))
    model = RandomForestClassifier(9, random_state=0).fit(data, linear(DATA) > 0)
    result = CounterfactualExplainer(model, data)(data[~model.predict(data)][:1], True)[0]
    assert sparse.issparse(result.rows) and result.optimal and model.predict(result.rows).all()


def test_device_rows_give_device_results(cupy):
    explainer = CounterfactualExplainer(linear, cupy.asarray(DATA))
    (result,) = explainer(cupy.asarray(DATA[:1]), (5, None))
    (on_host,) = CounterfactualExplainer(linear, DATA)(DATA[:1], (5, None))
    assert isinstance(result.rows, cupy.ndarray) and isinstance(result.distances, cupy.ndarray)
    np.testing.assert_allclose(to_host(result.rows), on_host.rows)


def test_dates_ordered_categories_and_missing_values():
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(100), "D")
    grades = pd.Categorical.from_codes(np.arange(100) % 3, ["low", "mid", "high"], ordered=True)
    X = pd.DataFrame({"opened": days, "grade": grades, "note": np.arange(100.0)})
    asked = X[1:2].assign(note=np.nan)

    def model(rows):
        return (rows.opened > "2020-02-10 06:00") & (rows.grade != "mid")

    explainer = CounterfactualExplainer(
        model, X, directions={"grade": "increase"}, ranges={"opened": (None, "2020-03-01")}
    )
    (answer,) = explainer(asked, True)[0].rows.itertuples()
    assert (answer.opened, answer.grade) == (pd.Timestamp("2020-02-11"), "high")
    assert np.isnan(answer.note)


@pytest.mark.parametrize(
    "model",
    [
        FixedThresholdClassifier(LogisticRegression(), threshold=0.9),
        FixedThresholdClassifier(GradientBoostingClassifier(n_estimators=30), threshold=0.8),
        RidgeClassifier(),
    ],
)
def test_the_class_is_the_one_that_predict_gives(model):
    model.fit(DATA, np.where(linear(DATA) > 0, "up", "down"))
    for result in CounterfactualExplainer(model.predict, DATA)(DATA[linear(DATA) < -1][:2], "up"):
        assert model.predict(result.rows).tolist() == ["up"]


def test_a_range_for_one_of_three_classes():
    model = GradientBoostingClassifier(n_estimators=20).fit(
        DATA, np.digitize(linear(DATA), [-1, 1])
    )
    explainer = CounterfactualExplainer(model, DATA)
    with pytest.raises(InputError, match="output="):
        explainer(DATA[:1], (0.6, 1))
    (result,) = explainer(DATA[np.argmin(linear(DATA))], (0.6, 1), output=2)
    assert model.predict_proba(result.rows)[0, 2] >= 0.6


def test_plausibility_is_a_percentile_of_real_rows_isolation():
    data = DATA[:150] / DATA[:150].std(axis=0)
    (result,) = CounterfactualExplainer(linear, data)(data[0], (linear(data)[0] + 2, None), k=2)
    isolation = np.sort(cdist(data, data, "cityblock"), axis=1)[:, 1]
    gaps = cdist(result.rows, data, "cityblock").min(axis=1)
    assert result.plausibility == pytest.approx([100 * (isolation >= gap).mean() for gap in gaps])


def test_no_answer_and_no_need_for_one():
    model = LinearRegression().fit(DATA, linear(DATA))
    (none,) = CounterfactualExplainer(model, DATA)(DATA[0], (50, None))
    assert none.rows.shape == (0, 5) and not none.proved and "may exist" in repr(none)
    assert len(none.to_frame()) == 0
    (frozen,) = CounterfactualExplainer(model, DATA, immutable=range(5))(DATA[0], (5, None))
    assert frozen.proved and not frozen.optimal and "no column" in frozen.reason
    (there,) = CounterfactualExplainer(model, DATA)(DATA[0], (-50, None), k=3)
    assert there.distances.tolist() == [0] and (there.rows == DATA[:1]).all()


def test_a_spent_time_limit_ends_the_search():
    calls = []
    explainer = CounterfactualExplainer(
        lambda rows: calls.append(1) or linear(rows), DATA, time_limit=1e-9
    )
    calls.clear()
    assert not explainer(DATA[0], (50, None))[0] and len(calls) <= 4


@pytest.mark.parametrize(
    ("options", "target", "message"),
    [
        ({"immutable": ["incom"]}, "yes", "Did you mean 'income'"),
        ({"directions": {"income": "up"}}, "yes", "direction of 'income'"),
        ({"directions": {"home": "increase"}}, "yes", "no order"),
        ({"immutable": ["loans"], "directions": {"loans": "increase"}}, "yes", "immutable"),
        ({"immutable": ["income"], "ranges": {"income": (0, 1)}}, "yes", "immutable"),
        ({"directions": {"income": "increase"}, "ranges": {"income": (0, 1)}}, "yes", "direction"),
        ({"ranges": {"income": (9, 1)}}, "yes", "empty"),
        ({"ranges": {"loans": (1.2, 1.8)}}, "yes", "whole numbers"),
        ({"ranges": {"home": ["boat"]}}, "yes", "boat"),
        ({"time_limit": 0}, "yes", "time_limit"),
        ({}, "maybe", "cannot produce the class 'maybe'"),
        ({}, (1.5, 2), "probability"),
        ({}, (0.9, 0.1), "empty"),
    ],
)
def test_errors_name_their_cause(people, options, target, message):
    X, model, asked = people
    with pytest.raises(InputError, match=message):
        CounterfactualExplainer(model, X, **options)(asked, target)


def test_a_regressor_needs_a_range():
    with pytest.raises(InputError, match="range"):
        CounterfactualExplainer(LinearRegression().fit(DATA, linear(DATA)), DATA)(DATA[0], 1)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_a_bare_array_as_data_takes_the_models_names():
    X = pd.DataFrame(DATA, columns=[*"abcde"])
    model = LinearRegression().fit(X, linear(DATA))
    explainer = CounterfactualExplainer(model, DATA, immutable=["a"])
    found = explainer(X[:1].iloc[:, ::-1], (2.5, None))[0]
    assert found.original_prediction == pytest.approx(linear(DATA)[0])
    assert list(found.rows) == [*"edcba"] and found.rows["a"][0] == DATA[0, 0]
    assert model.predict(found.rows[list(X)])[0] >= 2.5


@pytest.mark.parametrize("kind", ["catboost", "stack"])
def test_a_shifted_cut_off_inside_the_model_decides_the_class(kind):
    y = (linear(DATA) > 0).astype(int)
    if kind == "stack":
        last = FixedThresholdClassifier(LogisticRegression(), threshold=0.8)
        model = StackingClassifier([("first", LogisticRegression())], last).fit(DATA, y)
    else:
        catboost = pytest.importorskip("catboost")
        model = catboost.CatBoostClassifier(20, depth=3, verbose=0, allow_writing_files=False)
        model.fit(DATA, y).set_probability_threshold(0.8)
    for found in CounterfactualExplainer(model, DATA)(DATA[y == 0][:3], 1):
        assert model.predict(found.rows).tolist() == [1]


def test_a_direction_from_a_value_with_no_known_place_is_refused():
    ids = pd.DataFrame({"id": 2**60 + np.arange(0, 20, 2)})  # too long for a float: held as codes
    explainer = CounterfactualExplainer(
        lambda rows: rows["id"].to_numpy() - 2**60, ids, directions={"id": "decrease"}
    )
    assert not explainer(ids[1:2], (10, None))[0].changes
    with pytest.raises(InputError, match="place in the order"):
        explainer(ids[1:2] + 1, (10, None))
