"""Runs each family of CPU kernels once, which compiles it into numba's cache."""

import itertools

import numpy as np
from lightgbm import LGBMClassifier
from sklearn.ensemble import RandomForestClassifier
from xgboost import XGBRegressor

import cuexplain
from cuexplain.kernels.cpu import fill

X = np.random.default_rng(0).normal(size=(2000, 12))
y = (X[:, 0] * X[:, 1] + np.sin(X).sum(axis=1) > 0).astype(int)
models = [
    XGBRegressor(n_estimators=5).fit(X, y),
    LGBMClassifier(n_estimators=5, verbose=-1).fit(X, y),
    RandomForestClassifier(3, random_state=0).fit(X, y),
]
for tables in (fill.PATH_KERNELS, fill.BACKGROUND_KERNELS):
    tables.do_without(np.inf)  # or these small jobs would not compile them
# Kernels are compiled for each dtype, and few rows take other kernels than many.
for model, rows in itertools.product(models, (X, X.astype(np.float32))):
    for background in (None, rows[:100]):
        explainer = cuexplain.TreeExplainer(model, background, device="cpu", silent=True)
        for count in (1, len(rows)):
            explainer(rows[:count])
        explainer(np.asfortranarray(rows))
        explainer(np.tile(rows, (50, 1)))  # enough for tables
        for count in (200, len(rows)):
            explainer.shap_interaction_values(rows[:count])
    cuexplain.TreeExplainer(model, np.tile(rows, (3, 1)), device="cpu", silent=True)(rows[:1])
    summary = cuexplain.kmeans(rows, 5)
    for given in (model, lambda rows: rows.sum(axis=1)):  # a function is called, not compiled
        cuexplain.KernelExplainer(given, summary, device="cpu", silent=True)(rows[:2])
