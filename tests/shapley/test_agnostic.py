"""What KernelExplainer, PermutationExplainer and ExactExplainer promise alike."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.special
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from cuexplain import Background, ExactExplainer, KernelExplainer, PermutationExplainer
from cuexplain.core.device import is_device_array, to_host
from cuexplain.core.errors import InputError, ModelError, TooLargeError
from cuexplain.explain import mixer
from cuexplain.shapley import agnostic, games
from tests.shapley.by_enumeration import curved, game, interaction, shapley

SAMPLED = [KernelExplainer, PermutationExplainer]
every = pytest.mark.parametrize("kind", [*SAMPLED, ExactExplainer])
sampled = pytest.mark.parametrize("kind", SAMPLED)


def close(found, wanted):
    np.testing.assert_allclose(to_host(found), wanted, rtol=0, atol=1e-10, strict=True)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


@every
def test_values_are_exact_when_the_budget_covers_every_coalition(kind, device):
    background, X, weights = normal(5, 6).round(), normal(3, 6, seed=1).round(), [1, 2, 0, 4, 3]
    X[2] = background[0]
    explainer = kind(curved, Background(background, weights), device=device)
    result = explainer(X)
    close(result.values, shapley(curved, X, background, weights))
    close(explainer.expected_value, np.average(curved(background), 0, weights))
    assert (result.method, result.background_size) == (kind.method, 5)
    assert result.error_std is None or not result.error_std.any()


@every
def test_groups_and_the_logit_link(kind, device):
    def chance(rows):
        return scipy.special.expit(curved(rows))

    background, X = normal(4, 6), normal(2, 6, seed=1)
    explainer = kind(chance, background, link="logit", groups={"g": [4, 1]}, device=device)
    result = explainer(X)
    close(
        result.values, shapley(chance, X, background, None, [0, 1, 2, 3, 1, 4], scipy.special.logit)
    )
    assert result.feature_names[1] == "g" and result.scale == "log-odds"
    close(explainer.expected_value, scipy.special.logit(chance(background).mean(axis=0)))


def test_exact_interactions(device):
    background, X = normal(4, 5).round(), normal(2, 5, seed=1).round()
    X[1] = background[0] + np.eye(5)[0]
    found = ExactExplainer(curved, background, device=device).shap_interaction_values(X)
    close(found.sum(axis=2), shapley(curved, X, background))
    for row, matrix in zip(X, found, strict=True):
        worth = game(curved, row, background)
        for i, j in zip(*np.nonzero(1 - np.eye(5)), strict=True):
            close(matrix[i, j], interaction(worth, i, j))


@sampled
@pytest.mark.parametrize("width", [12, 45, 600])
def test_sampled_values_are_exact_without_three_way_interactions(kind, width):
    background, X, square = (
        normal(3, width).round(),
        normal(2, width, seed=1).round(),
        normal(width, width) / width,
    )

    def quadratic(rows):
        return (rows @ square * rows).sum(axis=1)

    slopes = (X[:, None] + background) / 2 @ (square + square.T)
    close(kind(quadratic, background)(X).values, (slopes * (X[:, None] - background)).mean(axis=1))


@sampled
def test_a_result_does_not_depend_on_batches_or_the_device(kind, device, monkeypatch):
    background, X = normal(5, 19).round(), normal(3, 19, seed=1).round()
    whole = kind(curved, background)(X)
    close(whole.values.sum(axis=1) + whole.base_values, curved(X))
    assert abs(kind(curved, background, random_state=1)(X).values - whole.values).max() > 1e-4
    monkeypatch.setattr(mixer, "_CPU_BATCH", (2**20, 150))
    for module in (agnostic, games):
        monkeypatch.setattr(module, "CELLS", 100)
    alone = kind(curved, background, device=device)(X[1])
    close(alone.values, whole.values[1])
    close(alone.error_std, whole.error_std[1])


@every
def test_device_rows_stay_on_the_device(kind, cupy):
    width = 11 if kind in SAMPLED else 4
    background, X = normal(5, width), normal(2, width, seed=1)
    explainer = kind(curved, cupy.asarray(background))
    getattr(cupy, "downloaded", []).clear()
    values = explainer(cupy.asarray(X)).values
    assert is_device_array(values) and max(getattr(cupy, "downloaded", []), default=0) <= 8
    close(values, kind(curved, background)(X).values)


@every
def test_a_pipeline_on_text_categories_and_gaps_in_any_column_order(kind):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "town": rng.choice(["a", "b", "c"], 40),
            "plan": pd.Categorical(rng.choice(["x", "y"], 40)),
            "age": np.where(rng.random(40) < 0.3, np.nan, rng.normal(size=40)),
        }
    )
    steps = make_column_transformer((OneHotEncoder(), ["town", "plan"]), (SimpleImputer(), ["age"]))
    model = make_pipeline(steps, LogisticRegression()).fit(frame, rng.choice(["no", "yes"], 40))
    background, X = frame[frame.town != "c"][:4], frame[frame.town == "c"][:2]
    truth = shapley(
        lambda rows: model.predict_proba(pd.DataFrame(rows, columns=frame.columns)),
        X.to_numpy(),
        background.to_numpy(),
    )
    explainer = pickle.loads(pickle.dumps(kind(model=model, masker=background)))
    result = explainer(X[["age", "town", "plan"]])
    close(result.values, truth[:, [2, 0, 1]])
    assert result.feature_names == ["age", "town", "plan"] and result.output_names == ["no", "yes"]
    assert result.scale == "probability"
    with pytest.raises(InputError, match="lacks 'age'"):
        explainer(X[["town", "plan"]])


@every
def test_shapes(kind):
    background = normal(3, 4)
    one, two = kind(lambda rows: rows[:, 0], background), kind(curved, background, dtype="float32")
    assert isinstance(one.expected_value, float) and two.expected_value.shape == (2,)
    assert one.shap_values(background[0]).shape == (4,)
    assert one(background[:0]).shape == (0, 4) and two.shap_values(background[:0]).shape == (
        0,
        4,
        2,
    )
    assert [(v.shape, v.dtype) for v in two.shap_values(background, as_list=True)] == [
        ((3, 4), "f4")
    ] * 2


@every
def test_a_slight_difference_keeps_its_credit(kind):
    explainer = kind(lambda rows: (rows[:, 0] - 1.7e9) / 1000, np.array([[1.7e9, 1.0]]))
    close(explainer.shap_values(np.array([1.7e9 + 5000, 2.0])), np.array([5.0, 0.0]))


@sampled
def test_wide_sparse_rows_cost_only_their_stored_columns(kind):
    rng = np.random.default_rng(0)
    rows = scipy.sparse.random_array((42, 200_000), density=5e-5, random_state=rng, format="csr")
    slopes = rng.normal(size=rows.shape[1])
    kind(lambda part: part @ slopes, rows[:1]).shap_values(rows[1:2])  # compiles
    tracemalloc.start()
    values = kind(lambda part: part @ slopes, rows[2:]).shap_values(rows[:2])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    close(values, (rows[:2].toarray() - rows[2:].mean(axis=0)) * slopes)
    assert peak < 2**27


@every
@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (lambda rows: np.where(rows[:, 0] == rows[:, 1], 0.0, np.nan), "NaN"),
        (lambda rows: np.zeros(2), "shape"),
        (lambda rows: np.full(len(rows), "yes"), "text"),
        (lambda rows: np.zeros((len(rows), 1 + (rows[:, 0] != rows[:, 1]).any())), "outputs"),
    ],
)
def test_unusable_output_is_named(kind, model, cause):
    with pytest.raises(ModelError, match=cause):
        kind(model, np.zeros((2, 3))).shap_values(np.ones((2, 3)))


def test_the_models_own_exception_passes_through():
    with pytest.raises(KeyError, match="mine"):
        KernelExplainer(lambda rows: {}["mine"], np.zeros((2, 3)))


def test_refusals():
    background, row = normal(2, 30), normal(30, seed=1)
    with pytest.raises(InputError, match=r"nsamples=40 is too small.*at least 59"):
        KernelExplainer(curved, background).shap_values(row, nsamples=40)
    with pytest.raises(InputError, match="max_evals=40 is too small"):
        PermutationExplainer(curved, background)(row, max_evals=40)
    with pytest.raises(TooLargeError, match="at most 20 features, not 30"):
        ExactExplainer(curved, background)
    with pytest.raises(ModelError, match="between 0 and 1"):
        KernelExplainer(lambda rows: rows[:, 0] + 9, background, link="logit")
    with pytest.raises(InputError, match="l1_reg"):
        KernelExplainer(curved, background).shap_values(row, l1_reg="lasso")
