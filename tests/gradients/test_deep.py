import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

from cuexplain import DeepExplainer
from cuexplain.core.errors import AdditivityError, UnsupportedModelError

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

from tests.gradients.networks import ZOO, Net, between, build, mlp, predict  # noqa: E402

X, BACKGROUND = np.split(np.random.default_rng(0).normal(size=(9, 6)), [4])


@pytest.mark.parametrize("name", ZOO)
def test_values_add_up_and_float32_agrees(name, place):
    module, rows, background = build(name, place)
    values = DeepExplainer(module, background).shap_values(rows)
    gap = predict(module, rows) - predict(module, background).mean(0)
    assert values.shape == (*rows.shape, gap.shape[1])
    assert_allclose(values.reshape(3, -1, gap.shape[1]).sum(1), gap, atol=1e-11)
    single = DeepExplainer(module.float(), background).shap_values(rows)
    assert_allclose(single, values, atol=2e-4 * abs(values).max())


@pytest.mark.parametrize("name", sorted(set(ZOO) - {"masks"}))
def test_multipliers_tend_to_the_gradient_near_the_reference(name):
    module, rows, directions = build(name)
    step = 1e-7 * directions[:1]
    values = DeepExplainer(module, rows[:1] - step).shap_values(rows[:1], outputs=0)
    nudges = 1e-6 * np.eye(step.size).reshape(-1, *step.shape[1:])
    gradient = (predict(module, rows[0] + nudges) - predict(module, rows[0] - nudges))[:, 0] / 2e-6
    assert_allclose((values / step).ravel(), gradient, atol=1e-5)


ACTIVATIONS = [
    *(
        getattr(nn, name)()
        for name in [
            "ReLU",
            "ReLU6",
            "LeakyReLU",
            "PReLU",
            "RReLU",
            "ELU",
            "CELU",
            "SELU",
            "GELU",
            "SiLU",
            "Mish",
            "Sigmoid",
            "Tanh",
            "LogSigmoid",
            "Softplus",
            "Softsign",
            "Softshrink",
            "Hardshrink",
            "Tanhshrink",
            "Hardtanh",
            "Hardsigmoid",
            "Hardswish",
        ]
    ),
    nn.Threshold(0.1, -2),
    nn.GELU("tanh"),
    nn.SiLU(inplace=True),
    nn.RReLU(inplace=True),
    nn.Hardswish(inplace=True),
    Net(F.gelu),
    Net(torch.sin),
    Net(torch.sign),
    Net(lambda h: h * h.sigmoid()),
    Net(lambda h: h * (h > 0).float()),
    Net(lambda h: h.masked_fill(h < 0, 0.5)),
    Net(lambda h: torch.where(h > 0, h, 0.1 * h)),
]


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=lambda a: type(a).__name__)
def test_rescale_rule_in_closed_form(activation, place):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(6, 8), activation, nn.Linear(8, 1)).double()
    module.cpu()
    z, z0 = predict(module[0], X)[:, None], predict(module[0], BACKGROUND)[None]
    slopes = (predict(activation, z) - predict(activation, z0)) / (z - z0)
    multipliers = (slopes * module[2].weight.detach().numpy()) @ module[0].weight.detach().numpy()
    wanted = (multipliers * (X[:, None] - BACKGROUND)).mean(1)
    assert_allclose(DeepExplainer(module.to(place), BACKGROUND).shap_values(X), wanted, atol=1e-12)


@pytest.mark.parametrize("activation", [torch.relu, torch.tanh])
def test_changes_that_cancel_take_the_gradient(activation):
    values = DeepExplainer(lambda x: activation(x[:, 0] - x[:, 1] + 1), np.zeros(2))(np.ones(2))
    slope = 1 if activation is torch.relu else 1 - np.tanh(1) ** 2
    assert_allclose(values.values, [slope, -slope])


def test_product_gets_its_shapley_values():
    values = DeepExplainer(lambda x: x[:, 0] * x[:, 1], np.array([1.0, 2])).shap_values([3.0, 7])
    assert_allclose(values, [2 * (2 + 7) / 2, 5 * (1 + 3) / 2])


def test_softmax_of_two_is_a_sigmoid():
    logits = mlp(nn.Tanh()).double()
    soft = DeepExplainer(lambda x: (30 * logits(x)).softmax(1)[:, 1], BACKGROUND)
    sigmoid = DeepExplainer(lambda x: (30 * logits(x)).diff().sigmoid(), BACKGROUND)
    assert_allclose(soft.shap_values(X), sigmoid.shap_values(X), atol=1e-12)


def test_maximum_goes_to_the_larger_side():
    explainer = DeepExplainer(lambda x: x.amax(1), np.array([[0.0, 2, 1]]))
    assert_allclose(explainer.shap_values([[5.0, 0, 3], [1, -4, 0]]), [[3, 0, 0], [0, -1, 0]])


@pytest.mark.parametrize("name", ["lstm", "gru"])
def test_rewrites_of_the_fused_cuda_cells(name):
    from cuexplain.gradients.operations import REWRITES

    cell = nn.LSTMCell(3, 2) if name == "lstm" else nn.GRUCell(3, 2)
    x, hidden, memory = torch.randn(4, 3), torch.randn(4, 2), torch.randn(4, 2)
    state = memory if name == "lstm" else hidden
    found = REWRITES[f"_thnn_fused_{name}_cell"](
        x @ cell.weight_ih.T, hidden @ cell.weight_hh.T, state, cell.bias_ih, cell.bias_hh
    )
    torch.testing.assert_close(found, cell(x, (hidden, memory) if name == "lstm" else hidden))


@pytest.mark.parametrize("peer", ["captum.attr", "shap"])
def test_agrees_with_peers_on_a_plain_convolutional_network(peer):
    library = pytest.importorskip(peer)
    torch.manual_seed(0)
    pool = nn.MaxPool2d(2) if peer == "shap" else nn.AvgPool2d(2)  # Captum's maxima do not add up
    layers = nn.Conv2d(1, 3, 3), nn.Tanh(), pool, nn.Flatten(), nn.Linear(12, 5)
    module = nn.Sequential(*layers, nn.ReLU(), nn.Linear(5, 1)).double().eval()
    rows, background = torch.randn(8, 1, 6, 6, dtype=torch.float64).split([3, 5])
    with warnings.catch_warnings(action="ignore"):
        if peer == "shap":
            theirs = library.DeepExplainer(module, background).shap_values(rows)[..., 0]
        else:
            theirs = library.DeepLiftShap(module).attribute(rows, background, target=0).detach()
    assert_allclose(DeepExplainer(module, background).shap_values(rows), theirs, atol=1e-7)


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (lambda h: h.sort(1).values, "aten.sort"),
        (lambda h: h.cumprod_(1), "aten.cumprod"),
        (lambda h: h.abs() ** h, "aten.pow"),
        (lambda h: h[:, :8].gather(1, h.argmax(1, True).expand(-1, 8)), "aten.gather"),
        (lambda h: F.dropout(h), "random even in eval"),
        (lambda h: F.embedding(h[:, 0].abs().long() % 2, torch.ones(2, 8)), "aten.embedding"),
    ],
)
def test_operation_without_a_rule_is_named(function, named):
    with pytest.raises(UnsupportedModelError, match=named):
        DeepExplainer(between(function), BACKGROUND)


def test_operation_that_does_not_reach_the_output_is_ignored():
    def checked(x):
        assert x.sort().values.isfinite().all()
        return 2 * x.sum(1)

    assert_allclose(DeepExplainer(checked, BACKGROUND)(X).values, 2 * (X - BACKGROUND.mean(0)))


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (lambda x: torch.stack([r.sum() if r[0] > 0 else -r.sum() for r in x]), "item"),
        (lambda x: x.sum(1) + torch.from_numpy(x.detach().numpy()[:, 0]), "numpy"),
    ],
)
def test_values_that_do_not_add_up_are_never_returned(function, named):
    with pytest.raises(AdditivityError, match=named):
        DeepExplainer(function, BACKGROUND).shap_values(X, check_additivity=False)


def test_saturated_float32_network_on_unscaled_columns_is_accepted():
    torch.manual_seed(0)
    module = nn.Sequential(mlp(nn.GELU(), 3), nn.Softmax(1))
    scale, offset = np.array([1, 1e3, 1e-3, 1e4, 1, 10]), np.array([0, 0, 0, 0, 2000, 0])
    rows, background = X * scale + offset, BACKGROUND * scale + offset
    single = DeepExplainer(module, background).shap_values(rows)
    assert_allclose(single, DeepExplainer(module.double(), background)(rows).values, atol=1e-3)
