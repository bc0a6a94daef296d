"""``base_margin=`` and ``tree_limit=``, against the libraries' own predictions and enumeration."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit, softmax
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier

import cuexplain as cx
from cuexplain.core.errors import InputError
from cuexplain.shapley.tree import interventional
from tests.shapley.by_enumeration import shapley

catboost = pytest.importorskip("catboost")
lightgbm = pytest.importorskip("lightgbm")
xgboost = pytest.importorskip("xgboost")

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(400, 4)), columns=list("abcd"))
OFFSETS = np.log(RNG.uniform(0.05, 1, 400))
SIGNAL = (X.a * X.b + X.c - X.d * (X.a > 0)).to_numpy() / 2
COUNTS, BINARY = RNG.poisson(np.exp(SIGNAL + OFFSETS + 1)), (SIGNAL + OFFSETS > -0.7) * 1
ROWS, BACKGROUND = X[:3], X[-4:]
XGB = {"n_estimators": 6, "n_jobs": 1}


def poisson(seed=0):
    model = xgboost.XGBRegressor(objective="count:poisson", subsample=0.8, seed=seed, **XGB)
    return model.fit(X, COUNTS, base_margin=OFFSETS)


def margin_of(model):
    return lambda rows, offset: model.predict(rows, output_margin=True, base_margin=offset)


def fitted(name):
    """A model, its library's margin of rows under offsets, its link, and some offsets."""
    if name == "poisson":
        return (model := poisson()), margin_of(model), np.exp, OFFSETS[:3]
    if name == "three classes":
        model = xgboost.XGBClassifier(**XGB).fit(X, np.digitize(SIGNAL, [-0.3, 0.3]))
        return model, margin_of(model), lambda z: softmax(z, -1), OFFSETS[:9].reshape(3, 3)
    if name == "lightgbm":
        model = lightgbm.LGBMClassifier(verbose=-1, learning_rate=0.5, **XGB)
        model.fit(X, BINARY, init_score=OFFSETS)
        return model, lambda r, o: model.predict(r, raw_score=True) + o, expit, OFFSETS[:3]
    quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    model = catboost.CatBoostClassifier(5, depth=3, **quiet).fit(X, BINARY, baseline=OFFSETS)

    def margin(rows, offset):
        return model.predict(catboost.Pool(rows, baseline=offset), "RawFormulaVal")

    return model, margin, expit, OFFSETS[:3]


NAMES = ["poisson", "three classes", "lightgbm", "catboost"]


def under(margin, offset, link=lambda z: z):
    """The model as a function of rows that all have one offset."""
    return lambda rows: link(
        margin(pd.DataFrame(rows, columns=X.columns), np.repeat([offset], len(rows), axis=0))
    )


def enumerated(function, row, background=BACKGROUND, **options):
    return shapley(function, ROWS.to_numpy()[[row]], background.to_numpy(), **options)[0]


@pytest.mark.parametrize("background", [None, BACKGROUND], ids=["paths", "background"])
@pytest.mark.parametrize("name", NAMES)
def test_an_offset_moves_the_base_value_of_a_margin(name, background):
    model, margin, _, offsets = fitted(name)
    explainer = cx.Explainer(model, background)
    explanation = explainer(ROWS, base_margin=offsets)
    totals = explanation.values.sum(axis=1) + explanation.base_values
    np.testing.assert_allclose(totals, margin(ROWS, offsets), atol=1e-5)
    np.testing.assert_array_equal(explanation.values, explainer.shap_values(ROWS))


@pytest.mark.parametrize("name", NAMES)
def test_rescaled_values_keep_a_rows_offset_against_every_background_row(name, device):
    model, margin, link, offsets = fitted(name)
    explainer = cx.TreeExplainer(model, BACKGROUND, "predict", device=device)
    explanation = explainer(ROWS, base_margin=offsets)
    totals = explanation.values.sum(axis=1) + explanation.base_values
    np.testing.assert_allclose(totals, link(margin(ROWS, offsets)), atol=1e-5)
    own = under(margin, offsets[1])
    np.testing.assert_allclose(explanation.base_values[1], link(own(BACKGROUND)).mean(0), atol=1e-5)
    if offsets.ndim == 1:
        ours, theirs = own(ROWS[1:2]), own(BACKGROUND)
        slopes = (link(ours) - link(theirs)) / np.where(ours == theirs, 1, ours - theirs)
        wanted = slopes @ [enumerated(own, 1, BACKGROUND[j : j + 1]) for j in range(4)] / 4
        np.testing.assert_allclose(explanation.values[1], wanted, atol=1e-5)


def test_an_exposure_multiplies_values_that_come_from_factored_secants(monkeypatch):
    monkeypatch.setattr(interventional, "_FACTORING_CYCLES", 0)
    explainer = cx.TreeExplainer(poisson(), X, "predict")
    values, at_one = (explainer.shap_values(X, base_margin=o) for o in (OFFSETS, 0))
    np.testing.assert_allclose(values, at_one * np.exp(OFFSETS)[:, None], atol=1e-9)


@pytest.mark.parametrize("kind", [cx.KernelExplainer, cx.PermutationExplainer, cx.ExactExplainer])
@pytest.mark.parametrize("name", NAMES[:3])
def test_true_shapley_values_under_an_offset(name, kind, device):
    model, margin, link, offsets = fitted(name)
    explanation = kind(model, BACKGROUND, device=device)(ROWS, base_margin=offsets)
    function, last = under(margin, offsets[2], link), (..., 1) if name == "lightgbm" else ...
    np.testing.assert_allclose(explanation.values[2][last], enumerated(function, 2), atol=1e-5)
    wanted = function(BACKGROUND).mean(axis=0)
    np.testing.assert_allclose(explanation.base_values[2][last], wanted, atol=1e-5)


def test_offsets_with_the_logit_link_and_with_a_loss():
    model, margin, link, offsets = fitted("lightgbm")
    function = under(margin, offsets[1], link)
    explanation = cx.Explainer(model, BACKGROUND, "logit")(ROWS, base_margin=pd.Series(offsets))
    np.testing.assert_allclose(explanation.values[1, :, 1], enumerated(function, 1, link=logit))
    np.testing.assert_allclose(explanation.base_values[1, 1], logit(function(BACKGROUND).mean()))
    losses = cx.TreeExplainer(model, BACKGROUND, "log_loss")(ROWS, [1, 1, 1], base_margin=offsets)
    totals = losses.values.sum(axis=1) + losses.base_values
    np.testing.assert_allclose(totals, -np.log(link(margin(ROWS, offsets))))


def test_a_dmatrix_carries_its_offsets_and_folds_share_them():
    models, matrix = [poisson(1), poisson(2)], xgboost.DMatrix(ROWS, base_margin=OFFSETS[:3])
    explainer = cx.TreeExplainer(models[0], BACKGROUND, "predict")
    wanted = explainer.shap_values(ROWS, base_margin=OFFSETS[:3])
    np.testing.assert_allclose(explainer.shap_values(matrix), wanted, atol=1e-6)
    with pytest.raises(InputError, match="its own base margin"):
        explainer(matrix, base_margin=OFFSETS[:3])
    mean = cx.Explainer(models, BACKGROUND)(ROWS, base_margin=OFFSETS[:3])
    wanted = np.mean([margin_of(model)(ROWS, OFFSETS[:3]) for model in models], axis=0)
    np.testing.assert_allclose(mean.values.sum(axis=1) + mean.base_values, wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("model", "offsets", "message"),
    [
        (poisson, [0, 1], "3 rows but base_margin"),
        (poisson, [0, -np.inf, 1], "row 1 has -inf"),
        (poisson, list("abc"), "must hold numbers"),
        (lambda: fitted("three classes")[0], [0, 1, 2], "each row and margin"),
        (lambda: RandomForestClassifier(2).fit(X, BINARY), 0, "no margin"),
        (lambda: CalibratedClassifierCV(cv=2).fit(X, BINARY), 0, "no single margin"),
        (lambda: lambda rows: rows.a, 0, "margin can be read"),
    ],
)
def test_offsets_that_cannot_apply_are_refused(model, offsets, message):
    with pytest.raises(InputError, match=message):
        cx.Explainer(model(), BACKGROUND)(ROWS, base_margin=offsets)


@pytest.mark.parametrize(
    ("data", "output"), [(None, "raw"), (BACKGROUND, "raw"), (BACKGROUND, "probability")]
)
def test_tree_limit_gives_the_model_of_the_first_rounds(data, output):
    models = (xgboost.XGBClassifier(n_estimators=n, n_jobs=1).fit(X, BINARY) for n in (2, 5))
    short, long = models
    limited, wanted = (
        cx.TreeExplainer(long, data, output, tree_limit=2),
        cx.TreeExplainer(short, data, output),
    )
    np.testing.assert_allclose(limited.expected_value, wanted.expected_value, atol=1e-7)
    np.testing.assert_allclose(limited(ROWS).base_values, wanted(ROWS).base_values, atol=1e-7)
    for method in ("shap_values", "shap_interaction_values", "banzhaf_values"):
        found = getattr(limited, method)(ROWS)
        np.testing.assert_allclose(found, getattr(wanted, method)(ROWS), atol=1e-7)
    strengths = (each.mean_abs_interactions(ROWS).values for each in (limited, wanted))
    np.testing.assert_allclose(*strengths, atol=1e-7)
    outputs = (each.outputs(each.features.align(ROWS)) for each in (limited, wanted))
    np.testing.assert_allclose(*outputs, atol=1e-6)
    whole = cx.TreeExplainer(long, data, output)
    np.testing.assert_allclose(limited.shap_values(ROWS, tree_limit=-1), whole.shap_values(ROWS))
    assert limited.settings()["tree_limit"] != whole.settings()["tree_limit"]
