"""Exact, fast model explanations on GPU and CPU."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# For type checkers. A test keeps this list and the next in step.
if TYPE_CHECKING:
    from cuexplain import accel as accel
    from cuexplain import dask as dask
    from cuexplain import plots as plots
    from cuexplain import spark as spark
    from cuexplain.compat import datasets as datasets
    from cuexplain.compat import explainers as explainers
    from cuexplain.compat import links as links
    from cuexplain.compat import utils as utils
    from cuexplain.compat.decision_plots import decision_plot as decision_plot
    from cuexplain.compat.decision_plots import (
        multioutput_decision_plot as multioutput_decision_plot,
    )
    from cuexplain.compat.explainers import AdditiveExplainer as AdditiveExplainer
    from cuexplain.compat.explainers import GPUTreeExplainer as GPUTreeExplainer
    from cuexplain.compat.explainers import GradientExplainer as GradientExplainer
    from cuexplain.compat.explainers import SamplingExplainer as SamplingExplainer
    from cuexplain.compat.force_plots import force_plot as force_plot
    from cuexplain.compat.force_plots import getjs as getjs
    from cuexplain.compat.force_plots import initjs as initjs
    from cuexplain.compat.force_plots import save_html as save_html
    from cuexplain.compat.plots import dependence_plot as dependence_plot
    from cuexplain.compat.plots import group_difference_plot as group_difference_plot
    from cuexplain.compat.plots import image_plot as image_plot
    from cuexplain.compat.plots import partial_dependence_plot as partial_dependence_plot
    from cuexplain.compat.plots import summary_plot as summary_plot
    from cuexplain.compat.plots import text_plot as text_plot
    from cuexplain.compat.plots import waterfall_plot as waterfall_plot
    from cuexplain.compat.utils import approximate_interactions as approximate_interactions
    from cuexplain.core.errors import CuexplainError as CuexplainError
    from cuexplain.core.errors import DeviceWarning as DeviceWarning
    from cuexplain.data.background import Background as Background
    from cuexplain.data.background import sample as sample
    from cuexplain.data.kmeans import kmeans as kmeans
    from cuexplain.data.kmeans import kmeans_sampling as kmeans_sampling
    from cuexplain.decisions.comparison import compare as compare
    from cuexplain.decisions.groups import group_differences as group_differences
    from cuexplain.decisions.reasons import reason_codes as reason_codes
    from cuexplain.effects.accumulated import accumulated_local_effects as accumulated_local_effects
    from cuexplain.effects.dependence import partial_dependence as partial_dependence
    from cuexplain.effects.dependence import partial_dependences as partial_dependences
    from cuexplain.explain import maskers as maskers
    from cuexplain.explain.explanation import Explanation as Explanation
    from cuexplain.gradients.deep import DeepExplainer as DeepExplainer
    from cuexplain.gradients.integrated import IntegratedGradients as IntegratedGradients
    from cuexplain.importance.coefficients import coefficients as coefficients
    from cuexplain.importance.correlation import correlated_groups as correlated_groups
    from cuexplain.importance.drop_column import drop_column_importance as drop_column_importance
    from cuexplain.importance.impurity import impurity_importance as impurity_importance
    from cuexplain.importance.permutation import permutation_importance as permutation_importance
    from cuexplain.importance.surrogate import surrogate_tree as surrogate_tree
    from cuexplain.local.anchors import AnchorExplainer as AnchorExplainer
    from cuexplain.local.counterfactuals import CounterfactualExplainer as CounterfactualExplainer
    from cuexplain.local.lime import LimeExplainer as LimeExplainer
    from cuexplain.production.drift import DriftMonitor as DriftMonitor
    from cuexplain.production.pipeline import ExplanationPipeline as ExplanationPipeline
    from cuexplain.reporting.report import report as report
    from cuexplain.shapley.auto import Explainer as Explainer
    from cuexplain.shapley.exact import ExactExplainer as ExactExplainer
    from cuexplain.shapley.kernel import KernelExplainer as KernelExplainer
    from cuexplain.shapley.linear import LinearExplainer as LinearExplainer
    from cuexplain.shapley.partition import PartitionExplainer as PartitionExplainer
    from cuexplain.shapley.permutation import PermutationExplainer as PermutationExplainer
    from cuexplain.shapley.tree import TreeExplainer as TreeExplainer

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
    "PartitionExplainer": "shapley.partition",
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
    "compare": "decisions.comparison",
    "group_differences": "decisions.groups",
    "reason_codes": "decisions.reasons",
    "AnchorExplainer": "local.anchors",
    "CounterfactualExplainer": "local.counterfactuals",
    "LimeExplainer": "local.lime",
    "approximate_interactions": "compat.utils",
    "AdditiveExplainer": "compat.explainers",
    "GPUTreeExplainer": "compat.explainers",
    "GradientExplainer": "compat.explainers",
    "SamplingExplainer": "compat.explainers",
    "dependence_plot": "compat.plots",
    "summary_plot": "compat.plots",
    "image_plot": "compat.plots",
    "text_plot": "compat.plots",
    "decision_plot": "compat.decision_plots",
    "force_plot": "compat.force_plots",
    "getjs": "compat.force_plots",
    "group_difference_plot": "compat.plots",
    "initjs": "compat.force_plots",
    "multioutput_decision_plot": "compat.decision_plots",
    "partial_dependence_plot": "compat.plots",
    "save_html": "compat.force_plots",
    "waterfall_plot": "compat.plots",
    "report": "reporting.report",
    "DriftMonitor": "production.drift",
    "ExplanationPipeline": "production.pipeline",
}
_MODULES = {
    "dask": "dask",
    "spark": "spark",
    "maskers": "explain.maskers",
    "plots": "plots",
    "accel": "accel",
    "datasets": "compat.datasets",
    "explainers": "compat.explainers",
    "links": "compat.links",
    "utils": "compat.utils",
}

__all__ = sorted(_HOMES)


if not TYPE_CHECKING:  # or a misspelt name would pass for one of any type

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
