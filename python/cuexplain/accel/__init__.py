"""Runs the explainers of shap itself on cuexplain."""
