"""``cuexplain demo``: the main job from end to end, on the base dependencies alone."""

from __future__ import annotations

import importlib.util
import time
from pathlib import Path

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import HistGradientBoostingClassifier

import cuexplain
from cuexplain.cli.info import gpu_name
from cuexplain.core.batching import thread_count
from cuexplain.core.device import choose_device, gpu_problem

_TOP_FEATURES = 8
_BAR_WIDTH = 30
_TIMED_COPIES = 100  # the data set alone is explained too fast to time


def run_demo(report: Path, request: str) -> None:
    device = choose_device(request, repays_transfer=True)
    data = load_breast_cancer()
    X, is_malignant = data.data, data.target == 0
    model = HistGradientBoostingClassifier(max_depth=6, random_state=0).fit(X, is_malignant)
    print(
        f"Trained {model.n_iter_} boosted trees to tell malignant tumours from benign ones "
        f"(Wisconsin breast cancer data, {len(X)} rows, {X.shape[1]} features).\n"
        "Explaining them. The first run ever also compiles the kernels.",
        flush=True,
    )
    names = data.feature_names.tolist()
    explainer = cuexplain.TreeExplainer(model, feature_names=names, device=str(device), silent=True)
    explanation = explainer(X)

    print("\nTop features, by mean absolute Shapley value in log-odds:")
    importance = abs(explanation.values).mean(axis=0)
    for feature in np.argsort(-importance)[:_TOP_FEATURES]:
        bar = "#" * round(_BAR_WIDTH * importance[feature] / importance.max())
        print(f"  {names[feature]:<24}{importance[feature]:6.3f}  {bar}")
    sums = explanation.values.sum(axis=1) + explanation.base_values
    error = abs(sums - model.decision_function(X)).max()
    print(f"\nCheck:  every row's values add up to the model's output within {error:.0e}")

    if device.is_gpu:
        print(f"Device: {device} ({gpu_name(device.gpu)})")
    else:
        why = f" No GPU is usable: {gpu_problem()}" if request == "auto" else ""
        print(f"Device: cpu, {thread_count(None)} threads.{why}")
    many = np.tile(X, (_TIMED_COPIES, 1))
    explainer.shap_values(many)  # a larger job may take another kernel, which must compile too
    start = time.perf_counter()
    explainer.shap_values(many)
    rate = len(many) / (time.perf_counter() - start)
    print(f"Speed:  {rate:,.0f} rows a second, on the data repeated {_TIMED_COPIES} times")

    if importlib.util.find_spec("matplotlib") is None:
        print("Report: not written. Run `pip install matplotlib` (the [plot] extra) to get it.")
        return
    cuexplain.report(explanation, report, title="What makes a tumour look malignant")
    print(f"Report: {report.resolve()}")
