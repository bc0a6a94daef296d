"""Exact Shapley values of tree ensembles."""

from cuexplain.shapley.tree.explainer import TreeExplainer

__all__ = ["TreeExplainer"]
