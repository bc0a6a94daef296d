"""What both explainers promise for torch modules and scikit-learn's MLPs."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import preprocessing
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline

from cuexplain import Background, CuexplainError, DeepExplainer, IntegratedGradients

torch = pytest.importorskip("torch")
nn = torch.nn

from tests.gradients.networks import Net, build, mlp, predict  # noqa: E402

both = pytest.mark.parametrize("method", [DeepExplainer, IntegratedGradients])
FRAME = pd.DataFrame(np.random.default_rng(0).normal(1, 2, (40, 6)), columns=list("abcdef"))
X, BACKGROUND = FRAME.to_numpy()[:4], FRAME.to_numpy()[4:9]


@both
def test_linear_network_in_closed_form(method, place):
    module = mlp(nn.Identity()).double()
    slopes = (module[4].weight @ module[2].weight @ module[0].weight).detach().numpy().T
    background = Background(BACKGROUND, [1, 2, 3, 0, 4])
    explainer = method(module.to(place), background)
    result, mean = explainer(X), background.weights @ BACKGROUND
    assert_allclose(result.values, (X - mean)[:, :, None] * slopes, atol=1e-12)
    assert_allclose(explainer.expected_value, predict(module, mean))
    assert result.completeness_error.shape == result.base_values.shape == (4, 2)
    assert explainer.background is background
    assert explainer.model is module


@both
def test_shapes_of_tensors(method, place):
    module, rows, background = build("conv1d", place, torch.float32)
    explainer = method(module, torch.tensor(background, device=place))
    result = explainer(torch.tensor(rows, device=place)).to_host()
    assert result.axes == ("row", "feature", "position", "output")
    assert explainer.background is None
    assert_array_equal(result.data, rows)
    assert_allclose(
        result.values.sum((1, 2)) + result.base_values - result.completeness_error,
        predict(module, rows),
        atol=1e-5,
    )
    one = explainer(rows[1], outputs=1)
    assert one.axes == ("feature", "position")
    assert_allclose(one.values, result.values[1, ..., 1], atol=1e-3 * abs(one.values).sum())
    assert one.base_values == explainer.expected_value[1]
    assert explainer.shap_values(rows[:0]).shape == (0, 4, 6, 2)
    with pytest.raises(CuexplainError, match="shape"):
        explainer(rows[:, :3])


@both
def test_device_data_gives_device_results(method, place, cupy):
    explainer = method(mlp(nn.Tanh()).to(place).double(), cupy.asarray(BACKGROUND))
    values = explainer.shap_values(cupy.asarray(X))
    assert isinstance(values, cupy.ndarray)
    assert_allclose(values.get(), explainer.shap_values(X))


@both
def test_results_do_not_depend_on_the_batch_or_the_budget(method):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(6, 3000), nn.Tanh(), nn.Linear(3000, 2)).double()
    values = method(module, BACKGROUND).shap_values(X[:2])
    small = method(module, BACKGROUND, memory_budget=2**20, n_jobs=2)
    assert_allclose(small.shap_values(X[:2]), values, atol=1e-12)
    assert_allclose(small.shap_values(X[1]), values[1], atol=1e-12)


@both
@pytest.mark.parametrize("fails", [False, True])
def test_module_is_left_as_found(method, fails):
    module, rows, background = build("batch norm")
    module = nn.Sequential(nn.ReLU(inplace=True), module)
    module[1][2].eval()
    module[1][0].weight.grad = torch.ones_like(module[1][0].weight)
    calls = []

    def hook(*_):
        calls.append(1)
        if fails and len(calls) > limit:
            raise KeyError("from the module")

    def state():
        return (
            [(p.training, len(p._forward_hooks), len(p._backward_hooks)) for p in module.modules()],
            [
                (p.requires_grad, p.grad is not None and p.grad.tolist())
                for p in module.parameters()
            ],
            [value.tolist() for value in module.state_dict().values()],
            (torch.get_num_threads(), torch.backends.mkldnn.enabled, torch.is_grad_enabled()),
            (rows.tolist(), background.tolist()),
        )

    module.register_forward_hook(hook)
    before = state()
    for limit in range(7) if fails else [0]:
        calls.clear()
        try:
            method(module, background, n_jobs=2)(torch.from_numpy(rows))
            assert not fails or len(calls) <= limit
        except KeyError:
            assert fails
        assert state() == before


@both
def test_pickles_and_runs_in_threads_and_in_inference_mode(method):
    module, rows, background = build("batch norm")
    explainer = method(module, background)
    values = explainer.shap_values(rows)
    assert_array_equal(pickle.loads(pickle.dumps(explainer)).shap_values(rows), values)
    with ThreadPoolExecutor(3) as pool:
        assert_allclose(list(pool.map(explainer.shap_values, rows)), values, atol=1e-12)
    with torch.inference_mode():
        assert_array_equal(method(module, background).shap_values(torch.tensor(rows)), values)


@both
def test_half_precision_is_explained_on_a_float32_copy(method):
    module = mlp(nn.Tanh()).bfloat16()
    values = method(module, BACKGROUND).shap_values(X)
    assert_array_equal(method(module.forward, BACKGROUND).shap_values(X), values)
    assert module[0].weight.dtype == torch.bfloat16
    assert_allclose(values, method(module.float(), BACKGROUND).shap_values(X))


@both
@pytest.mark.parametrize("spread", [0, 1])
@pytest.mark.parametrize("distance", [0, 1e-6, 1e-4])
def test_rows_at_a_baseline_whose_output_cancels_to_zero(method, spread, distance):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(6, 200), nn.GELU(), nn.Linear(200, 1))
    baseline = torch.randn(1, 6) * spread
    with torch.no_grad():
        module[2].bias -= module(baseline)[0]
    result = method(module, baseline)(baseline + distance * torch.randn(33, 6))
    assert abs(result.completeness_error).max() < 1e-6
    assert abs(result.values).max() <= 2 * distance


@both
def test_refusals(method):
    module = mlp(nn.Tanh())
    explainer = method(module, BACKGROUND)
    with torch.no_grad():
        module[4].bias += 1
    with pytest.raises(CuexplainError, match="changed since"):
        explainer(X)
    with pytest.raises(CuexplainError, match="mixes the rows"):
        method(Net(lambda x: (x - x.mean(0)).sum(1)), BACKGROUND)(X)
    with pytest.raises(CuexplainError, match="tuple, not one tensor"):
        method(Net(lambda x: (x, x)), BACKGROUND)
    with pytest.raises(CuexplainError, match="device='cuda:99' cannot be used"):
        method(module, BACKGROUND, device="cuda:99")


def fitted(estimator, y):
    with warnings.catch_warnings(action="ignore"):
        return estimator.fit(FRAME, y)


SMALL = {"hidden_layer_sizes": (5, 4), "max_iter": 5, "random_state": 0}
CLASSES = np.array(["x", "y", "z"])[np.arange(40) % 3]
ESTIMATORS = {
    "regressor": (MLPRegressor(**SMALL), FRAME["a"]),
    "two targets": (MLPRegressor(activation="identity", **SMALL), FRAME[["a", "b"]]),
    "poisson": (MLPRegressor(loss="poisson", **SMALL), FRAME["a"].abs()),
    "binary": (MLPClassifier(activation="tanh", **SMALL), CLASSES == "x"),
    "multilabel": (MLPClassifier(**SMALL), FRAME[["a", "b"]] > 0),
    "scaled": (
        make_pipeline(
            preprocessing.StandardScaler(with_mean=False),
            preprocessing.MinMaxScaler(),
            preprocessing.RobustScaler(),
            preprocessing.MaxAbsScaler(),
            preprocessing.StandardScaler(),
            MLPClassifier(activation="logistic", **SMALL),
        ),
        CLASSES,
    ),
}


@both
@pytest.mark.parametrize("name", ESTIMATORS)
def test_scikit_learn_mlps(method, name):
    model = fitted(*ESTIMATORS[name])
    output = getattr(model, "predict_proba", model.predict)
    result = method(model, FRAME[list("fabcde")][4:9])(FRAME[list("cdefab")][:4])
    assert result.feature_names == list("cdefab")
    assert_allclose(result.base_values[0], output(FRAME[4:9]).mean(0))
    total = result.values.sum(1) + result.base_values - result.completeness_error
    assert_allclose(total, output(FRAME[:4]), atol=1e-12)
    in_order = method(output, BACKGROUND).shap_values(X)
    assert_allclose(result.values, in_order[:, [2, 3, 4, 5, 0, 1]], atol=1e-12)


@both
def test_class_names_and_logits(method):
    explainer = method(fitted(*ESTIMATORS["scaled"]), FRAME[4:9])
    assert explainer(X, outputs=["z", 0]).output_names == ["z", "x"]
    model = fitted(*ESTIMATORS["binary"])
    result = method(model, FRAME[4:9], response="raw")(X)
    logits = result.values.sum(1) + result.base_values - result.completeness_error
    assert_allclose(1 / (1 + np.exp(-logits)), model.predict_proba(FRAME[:4])[:, 1])
    assert result.scale == "log-odds of class True"


@pytest.mark.parametrize("name", ["softmax", "layer norm", "resnet", "transformer", "lstm"])
def test_refined_integral_matches_a_dense_one(name, place):
    module, rows, background = build(name, place, torch.float32)
    result = IntegratedGradients(module, background[:1])(rows[:1], outputs=0)
    times = (torch.arange(4000, dtype=torch.float64) + 0.5) / 4000
    span = torch.tensor(rows[0] - background[0])
    points = torch.tensor(background[0]) + times.reshape(-1, *[1] * span.ndim) * span
    outputs = module.to("cpu", torch.float64).eval()(points.requires_grad_())
    wanted = (torch.autograd.grad(outputs[:, 0].sum(), points)[0].mean(0) * span).numpy()
    assert abs(result.completeness_error[0]) <= 1e-3 * abs(wanted).sum()
    assert abs(result.values[0] - wanted).sum() <= 1e-2 * abs(wanted).sum()


def test_fixed_steps_agree_with_captum():
    captum = pytest.importorskip("captum.attr")
    module, rows, background = build("resnet")
    theirs, error = captum.IntegratedGradients(module.eval()).attribute(
        torch.tensor(rows),
        torch.tensor(background[:1]),
        1,
        n_steps=20,
        return_convergence_delta=True,
    )
    ours = IntegratedGradients(module, background[:1], steps=20)(rows, outputs=1)
    assert_allclose(ours.values, theirs, atol=1e-7)
    assert_allclose(ours.completeness_error, error, atol=1e-7)


def test_function_of_tensors_is_differentiated_by_torch():
    explainer = IntegratedGradients(lambda x: x.pow(3).sum(1), torch.zeros(1, 6).double())
    assert_allclose(explainer.shap_values(X), X**3)
    with pytest.raises(CuexplainError, match="No gradient"):
        IntegratedGradients(lambda x: x.detach().sum(1), torch.zeros(1, 6))(X)
