"""Launches the CUDA kernels on small inputs, for compute-sanitizer."""

from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestRegressor

import cuexplain
from cuexplain.core.device import cupy
from cuexplain.kernels.cuda import chunks


def tree_models(X: np.ndarray) -> list[Any]:
    y = X[:, 0] % 3 + X[:, 2] * X[:, 3]
    boosted = {"max_iter": 3, "categorical_features": [0], "min_samples_leaf": 5}
    return [
        HistGradientBoostingClassifier(max_depth=4, **boosted).fit(X, y > 1),
        HistGradientBoostingClassifier(**boosted).fit(X, np.digitize(y, [0.5, 1.5])),
        RandomForestRegressor(2, random_state=0).fit(X, np.c_[y, X[:, 4]]),
        RandomForestRegressor(1, random_state=0).fit(X, 1.2 ** X[:, 5].argsort()),  # long paths
    ]


def main() -> None:
    cp = cupy()
    # A pool rounds sizes up and reuses blocks, which hides overruns and reads before a write.
    cp.cuda.set_allocator(None)
    cp.cuda.set_pinned_memory_allocator(None)
    chunks._CHUNK_STEPS = 1  # one tile a chunk: several streams, and a last tile that is not full

    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 8))
    X[:, 0], X[::7, 1] = rng.integers(40, size=len(X)), np.nan
    models = tree_models(X)
    for model in models:
        for data, dtype in [(None, "float32"), (None, "float64"), (X[:20], None)]:
            explainer = cuexplain.TreeExplainer(model, data, device="cuda", dtype=dtype, n_jobs=4)
            explainer.shap_values(X.astype(dtype))
            explainer.shap_values(cp.asarray(X[:130], order="F"))
            explainer.shap_interaction_values(cp.asarray(X[:3]))
    for model in models[:2]:
        cuexplain.TreeExplainer(model, X[:20], "probability", device="cuda").shap_values(X[:5])
    wide = rng.normal(size=(300, 200))
    forest = RandomForestRegressor(4, max_features=5, random_state=0).fit(wide, wide.sum(axis=1))
    cuexplain.TreeExplainer(forest, device="cuda").shap_values(wide[:130])

    def product(rows: Any) -> Any:
        return rows.prod(axis=1)

    for dtype in (np.float32, np.float64):
        rows = cp.asarray(X[:9, 2:], dtype)
        cuexplain.KernelExplainer(product, rows, nsamples=30, device="cuda").shap_values(rows)
        cuexplain.partial_dependence(product, rows, 0, device="cuda")
        cuexplain.accumulated_local_effects(product, rows, 0, device="cuda")


if __name__ == "__main__":
    main()
