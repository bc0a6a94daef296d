"""shap's spellings, so that its scripts run after ``import cuexplain as shap``.

Each is a thin call of cuexplain's own API, and nothing in that API depends on them.
"""
