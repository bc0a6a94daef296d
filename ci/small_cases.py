"""Launches every RawKernel on small inputs, for compute-sanitizer."""

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestRegressor

import cuexplain
from cuexplain.core.device import cupy


def main() -> None:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 8))
    X[:, 0], X[::7, 1] = rng.integers(40, size=len(X)), np.nan
    y = X[:, 0] % 3 + X[:, 2] * X[:, 3]
    boosted = HistGradientBoostingClassifier(max_iter=3, categorical_features=[0]).fit(X, y > 1)
    deep = RandomForestRegressor(2, random_state=0).fit(X, y)  # its stack is too tall to share
    for model in (boosted, deep):
        for data, dtype in [(None, "float32"), (None, "float64"), (X[:20], None)]:
            explainer = cuexplain.TreeExplainer(model, data, device="cuda", dtype=dtype)
            explainer.shap_values(X[:130].astype(dtype))
            explainer.shap_interaction_values(cupy().asarray(X[:3]))
    cuexplain.TreeExplainer(boosted, X[:20], "probability", device="cuda").shap_values(X[:5])
    for dtype in (np.float32, np.float64):
        rows = cupy().asarray(X[:9, 2:], dtype)
        cuexplain.KernelExplainer(lambda rows: rows.prod(axis=1), rows, nsamples=30).shap_values(
            rows
        )


if __name__ == "__main__":
    main()
