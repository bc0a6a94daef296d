"""Exact, fast model explanations on GPU and CPU."""

from __future__ import annotations

import importlib
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that a job pays only for the methods it calls.
_HOMES = {
    "CuexplainError": "core.errors",
    "DeviceWarning": "core.errors",
    "Explanation": "explain.explanation",
    "Background": "data.background",
    "kmeans": "data.kmeans",
    "kmeans_sampling": "data.kmeans",
    "sample": "data.background",
    "Explainer": "shapley.auto",
    "ExactExplainer": "shapley.exact",
    "KernelExplainer": "shapley.kernel",
    "LinearExplainer": "shapley.linear",
    "PermutationExplainer": "shapley.permutation",
    "TreeExplainer": "shapley.tree",
    "DeepExplainer": "gradients.deep",
    "IntegratedGradients": "gradients.integrated",
    "accumulated_local_effects": "effects.accumulated",
    "partial_dependence": "effects.dependence",
    "partial_dependences": "effects.dependence",
    "coefficients": "importance.coefficients",
    "correlated_groups": "importance.correlation",
    "drop_column_importance": "importance.drop_column",
    "impurity_importance": "importance.impurity",
    "permutation_importance": "importance.permutation",
    "surrogate_tree": "importance.surrogate",
    "AnchorExplainer": "local.anchors",
    "CounterfactualExplainer": "local.counterfactuals",
    "LimeExplainer": "local.lime",
    "dependence_plot": "plots",
    "summary_plot": "plots",
    "report": "plots.report",
    "DriftMonitor": "production.drift",
    "ExplanationPipeline": "production.pipeline",
}
_MODULES = {"dask": "dask", "maskers": "explain.maskers", "plots": "plots"}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        found = importlib.import_module(f"{__name__}.{_MODULES[name]}")
    elif name in _HOMES:
        found = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    else:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = found
    return found


def __dir__() -> list[str]:
    return sorted([*_HOMES, *_MODULES, "__version__"])
