"""The smallest changes to a row that give it another prediction."""

from cuexplain.local.counterfactuals.explainer import CounterfactualExplainer
from cuexplain.local.counterfactuals.result import Counterfactuals

__all__ = ["CounterfactualExplainer", "Counterfactuals"]
