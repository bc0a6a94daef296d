"""Shapley values of any model: error for a number of model rows, and time at the defaults.

``python -m benchmarks.suites.agnostic CHART.png`` prints every error and draws the chart.
"""

from __future__ import annotations

import importlib.util
import itertools
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

import cuexplain
from benchmarks import data
from benchmarks.harness import Result, timed

MODELS = ("boosted", "MLP", "SVM")
WIDTHS = (10, 30, 100, 200)
SHAPIQ_ESTIMATORS = ("KernelSHAP", "LeverageSHAP", "RegressionMSR", "OddSHAP", "PolySHAP")
# Beyond 10 features nothing gives an MLP's exact values. A run of this many coalitions has about
# a quarter of our smallest error, and its noise counts against us.
_REFERENCE_COALITIONS = 32_768


def _has(library: str) -> bool:
    return importlib.util.find_spec(library) is not None


@dataclass
class Case:
    name: str
    predict: Callable[[np.ndarray], np.ndarray]
    background: np.ndarray
    X: np.ndarray
    truth: np.ndarray

    def error(self, values: Any) -> float:
        return float(np.linalg.norm(values - self.truth) / np.linalg.norm(self.truth))


class Metered:
    """A function that counts its rows and its seconds."""

    def __init__(self, function: Callable[[np.ndarray], np.ndarray]) -> None:
        self.function, self.rows, self.seconds = function, 0, 0.0

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        start = time.perf_counter()
        output = self.function(rows)
        self.rows, self.seconds = self.rows + len(rows), self.seconds + time.perf_counter() - start
        return output


def make_case(kind: str, width: int, n_background: int = 50, n_rows: int = 3) -> Case:
    from sklearn.ensemble import HistGradientBoostingRegressor
    from sklearn.neural_network import MLPRegressor
    from sklearn.svm import SVR

    X, y = data.synthetic(3000, width)
    X = X.astype(np.float64)
    background, rows = X[:n_background], X[-n_rows:]
    if kind == "SVM":
        model = SVR(gamma=1 / width, C=3).fit(X[-400:-100], y[-400:-100])
        predict, truth = _svm_function(model), _svm_values(model, rows, background)
    elif kind == "MLP":
        with warnings.catch_warnings(action="ignore"):
            model = MLPRegressor(hidden_layer_sizes=(64, 32), max_iter=30, random_state=0)
            predict = model.fit(X, y).predict
        reference = cuexplain.KernelExplainer(predict, background, random_state=1)
        truth = reference.shap_values(rows, nsamples=_REFERENCE_COALITIONS)
    else:
        if _has("xgboost"):
            import xgboost

            model = xgboost.XGBRegressor(n_estimators=100, max_depth=6, learning_rate=0.1, n_jobs=1)
        else:
            model = HistGradientBoostingRegressor(max_depth=6)
        predict = model.fit(X, y).predict
        truth = _tree_values(model, rows, background)
    return Case(f"{kind}, {width} features", predict, background, rows, truth)


def _tree_values(model: Any, rows: np.ndarray, background: np.ndarray) -> np.ndarray:
    import shap

    return shap.TreeExplainer(model, background).shap_values(rows)


def _svm_function(model: Any) -> Callable[[np.ndarray], np.ndarray]:
    """``model.predict`` by matrix products: libsvm's own loop would take up the whole suite."""
    from sklearn.metrics.pairwise import rbf_kernel

    vectors, weights = model.support_vectors_, model.dual_coef_[0]
    return lambda rows: rbf_kernel(rows, vectors, model.gamma) @ weights + model.intercept_[0]


def _svm_values(model: Any, rows: np.ndarray, background: np.ndarray) -> np.ndarray:
    """An RBF kernel is a product over features, whose Shapley values are a smooth integral."""
    points, weights = np.polynomial.legendre.leggauss(8)
    own, others = (
        np.exp(-model.gamma * (side[:, None] - model.support_vectors_) ** 2)
        for side in (rows, background)
    )
    values = np.zeros(rows.shape)
    for row, other in itertools.product(range(len(rows)), others):
        step = own[row] - other
        for known, weight in zip((points + 1) / 2, weights / 2, strict=True):
            factors = other + known * step
            values[row] += weight * (model.dual_coef_[0] * factors.prod(axis=1)) @ (step / factors)
    return values / len(background)


def _ours(case: Case, predict: Any = None, nsamples: Any = "auto") -> np.ndarray:
    explainer = cuexplain.KernelExplainer(predict or case.predict, case.background, n_jobs=1)
    return explainer.shap_values(case.X, nsamples)


def _shap(case: Case, **options: Any) -> np.ndarray:
    import shap

    np.random.seed(0)  # noqa: NPY002  (shap draws from the global generator)
    explainer = shap.KernelExplainer(case.predict, case.background)
    return explainer.shap_values(case.X, silent=True, **options)


def _shapiq(case: Case, name: str, budget: int) -> np.ndarray | None:
    """One of shapiq's estimators on the mean game, or None if it refuses the budget."""
    from shapiq import approximator

    width = case.X.shape[1]
    options = {"RegressionMSR": {"index": "SV"}, "PolySHAP": {"max_order": 3}}.get(name, {})
    if name == "PolySHAP" and width**3 / 6 > budget:
        return None
    values = np.zeros(case.X.shape)
    for position, row in enumerate(case.X):

        def game(masks: np.ndarray, row: np.ndarray = row) -> np.ndarray:
            mixed = np.where(np.atleast_2d(masks)[:, None], row, case.background)
            return case.predict(mixed.reshape(-1, width)).reshape(len(mixed), -1).mean(axis=1)

        estimator = getattr(approximator, name)(n=width, random_state=position, **options)
        try:
            found = estimator.approximate(budget, game)
        except ValueError:
            return None
        values[position] = [found[(feature,)] for feature in range(width)]
    return values


def errors(case: Case, budget: int, with_shapiq: bool = True) -> dict[str, float]:
    """Each estimator's relative error with ``budget`` coalitions for each background row."""
    found = {"cuexplain": case.error(_ours(case, nsamples=budget))}
    with warnings.catch_warnings(action="ignore"):
        found["shap"] = case.error(_shap(case, nsamples=budget, l1_reg=False))
        if with_shapiq and _has("shapiq"):
            tried = (_shapiq(case, name, budget) for name in SHAPIQ_ESTIMATORS)
            found["shapiq"] = min(case.error(values) for values in tried if values is not None)
    return found


def budgets(width: int) -> tuple[int, ...]:
    return (48, 192, 768) if width <= 10 else (3 * width, 3 * width + 400, 2 * width + 2048)


def run(quick: bool = False) -> Iterator[Result]:
    if not _has("shap"):
        return
    for kind, width in itertools.product(MODELS, (10,) if quick else (10, 30, 200)):
        case = make_case(kind, width, *((10, 1) if quick else (100, 2)))
        found = errors(case, budgets(width)[1], with_shapiq=not quick and width <= 30)
        ours = found.pop("cuexplain")
        for peer, theirs in found.items():
            target = 3 if peer == "shap" and width >= 30 else 1
            name = f"Kernel error at equal model rows, {case.name}"
            yield Result(name, peer, ours, theirs, target, "relative error")
        yield from _defaults(case, kind == "boosted", 0.0 if quick else 0.5)


def _defaults(case: Case, with_overhead: bool, seconds: float) -> Iterator[Result]:
    _ours(case)  # compiles, and builds the design that later calls reuse
    ours, values = timed(lambda: _ours(case), seconds)
    theirs, peer_values = timed(lambda: _shap(case), seconds)
    error, peer_error = case.error(values), case.error(peer_values)
    assert error <= max(peer_error, 1e-5), f"{case.name}: error {error} against {peer_error}"
    note = f"relative error {error:.1e} against {peer_error:.1e}"
    yield Result(f"Kernel at the defaults, {case.name}", "shap", ours, theirs, 5, note=note)
    if with_overhead:
        _ours(case, Metered(case.predict))  # a function takes other kernels than a model
        model, start = Metered(case.predict), time.perf_counter()
        _ours(case, model)
        own = time.perf_counter() - start - model.seconds
        yield Result(f"Kernel's own time, {case.name}", "the model's time", own, model.seconds, 4)


def run_gpu(quick: bool = False) -> Iterator[Result]:
    import cupy

    X, _ = data.synthetic(103 if quick else 1100, 50)
    rng = np.random.default_rng(0)
    shapes = (50, 128), (128, 128), (128, 1)
    layers = [rng.standard_normal(shape, np.float32) / shape[0] ** 0.5 for shape in shapes]
    on_gpu = [cupy.asarray(layer) for layer in layers]

    def network(rows: Any, layers: list[Any] = layers) -> Any:
        return np.tanh(np.tanh(rows @ layers[0]) @ layers[1]) @ layers[2][:, 0]

    def explain() -> np.ndarray:
        model = cuexplain.KernelExplainer(lambda rows: network(rows, on_gpu), cupy.asarray(X[:100]))
        return model.shap_values(cupy.asarray(X[100:])).get()

    explain()
    ours, values = timed(explain)
    few = X[100:103]
    truth = cuexplain.KernelExplainer(network, X[:100], device="cpu").shap_values(few)
    case = Case("CuPy MLP, 50 features", network, X[:100], few, truth)
    assert case.error(values[:3]) < 1e-3, "the GPU and the CPU disagree"
    peers: dict[str, Any] = {"cuexplain on the CPU": (_ours, None)}
    if _has("shap"):
        peers["shap on the CPU"] = _shap, 200
    for peer, (work, target) in peers.items():
        theirs = timed(lambda work=work: work(case))[0] / len(few)
        yield Result(
            f"Kernel, one row of many, {case.name}", peer, ours / len(values), theirs, target
        )


def chart(path: str) -> None:
    """Draw error against model rows for every model and width, and print the figures."""
    import matplotlib.pyplot as plt

    styles = {
        "shap": ("shap KernelExplainer, no lasso", "#E69F00", "s"),
        "shapiq": (f"best of {len(SHAPIQ_ESTIMATORS)} shapiq estimators", "#777777", "^"),
        "cuexplain": ("cuexplain KernelExplainer", "#0072B2", "o"),
    }
    shape = len(MODELS), len(WIDTHS)
    figure, panels = plt.subplots(*shape, figsize=(11, 7.5), sharex="col", layout="constrained")
    for panel, (kind, width) in zip(panels.flat, itertools.product(MODELS, WIDTHS), strict=True):
        case = make_case(kind, width)
        found = [errors(case, budget) for budget in budgets(width)]
        rows = [budget * len(case.background) for budget in budgets(width)]
        for count, figures in zip(rows, found, strict=True):
            print(case.name, count, *(f"{k} {v:.2e}" for k, v in figures.items()), flush=True)
        for name in found[0]:
            label, colour, marker = styles[name]
            panel.loglog(rows, [f[name] for f in found], color=colour, marker=marker, label=label)
        panel.set_title(case.name, fontsize=10)
        panel.set_xticks(rows, [f"{count:,}" for count in rows])
        panel.set_xticks([], minor=True)
        panel.grid(alpha=0.3)
    figure.supxlabel("Model rows for each explained row (50 background rows)")
    figure.supylabel("Relative error of the Shapley values")
    figure.legend(*panel.get_legend_handles_labels(), loc="outside upper center", ncols=3)
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    chart(sys.argv[1])
