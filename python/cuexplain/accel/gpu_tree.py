"""``shap.GPUTreeExplainer`` under the accelerator."""

from __future__ import annotations

from typing import Any

import numpy as np
import shap


class GPUTreeExplainer(shap.TreeExplainer):
    """shap's ``TreeExplainer``, except that ``shap_values`` gives several outputs as a list."""

    def shap_values(
        self,
        X: Any,
        y: Any = None,
        tree_limit: int | None = None,
        approximate: bool = False,
        check_additivity: bool = True,
        from_call: bool = False,
    ) -> Any:
        options = (tree_limit, approximate, check_additivity, from_call)
        values = shap.TreeExplainer.shap_values(self, X, y, *options)
        has_several_outputs = np.size(self.expected_value) > 1
        return list(np.moveaxis(values, -1, 0)) if has_several_outputs else values

    def shap_interaction_values(self, X: Any, y: Any = None, tree_limit: int | None = None) -> Any:
        return shap.TreeExplainer.shap_interaction_values(self, X, y, tree_limit)
