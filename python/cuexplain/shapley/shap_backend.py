"""What ``shap.GPUTreeExplainer`` loads when shap has no CUDA or ROCm backend of its own."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from cuexplain.core.device import gpu_problem, to_host
from cuexplain.core.errors import DeviceWarning, InputError
from cuexplain.shapley.tree.explainer import TreeExplainer, refuse_approximate


class GPUTreeExplainer:
    """``TreeExplainer`` with the arguments and results of shap-cuda's class.

    Results are on the host. ``shap_values`` gives several outputs as a list, and a call gives a
    ``shap.Explanation``. Jobs of every size run on the GPU. Without a usable one this warns and
    runs on the CPU.

    Parameters
    ----------
    model, data, model_output, feature_perturbation, feature_names
        As for ``cuexplain.TreeExplainer``, which takes any further keywords.
    approximate, link, linearize_link
        Accepted at shap's defaults only.
    """

    def __init__(
        self,
        model: Any,
        data: Any = None,
        model_output: str = "raw",
        feature_perturbation: str = "auto",
        feature_names: Sequence[str] | None = None,
        approximate: bool = False,
        link: Any = None,
        linearize_link: Any = None,
        **options: Any,
    ) -> None:
        refuse_approximate(approximate)
        if link is not None and getattr(link, "__name__", link) != "identity":
            raise InputError("A tree explainer takes no link. Choose the scale with model_output.")
        if "device" not in options:
            problem = gpu_problem()
            options["device"] = "cpu" if problem else "cuda"
            if problem:
                message = f"GPUTreeExplainer is running on the CPU. {problem}"
                warnings.warn(message, DeviceWarning, stacklevel=2)
        self.explainer = explainer = TreeExplainer(
            model, data, model_output, feature_perturbation, feature_names, **options
        )
        self.model_output, self.feature_perturbation = model_output, explainer.feature_perturbation
        self.expected_value = base = explainer.expected_value
        # shap gives both of predict_proba's columns, though a boosted binary model has one output.
        self._is_doubled = model_output == "predict_proba" and np.ndim(base) == 0
        if self._is_doubled:
            self.expected_value = np.array([1 - base, base])

    def shap_values(
        self,
        X: Any,
        y: Any = None,
        tree_limit: int | None = None,
        approximate: bool = False,
        check_additivity: bool = True,
        from_call: bool = False,
    ) -> Any:
        """(rows, features), or a list of those with one for each output."""
        refuse_approximate(approximate)
        values = self._on_host(self.explainer.shap_values(X, y, tree_limit, check_additivity))
        return list(np.moveaxis(values, -1, 0)) if np.ndim(self.expected_value) else values

    def shap_interaction_values(self, X: Any, y: Any = None, tree_limit: int | None = None) -> Any:
        """(rows, features, features), with a last axis of outputs if there are several."""
        return self._on_host(self.explainer.shap_interaction_values(X, y, tree_limit))

    def __call__(
        self,
        X: Any,
        y: Any = None,
        interactions: bool = False,
        check_additivity: bool = True,
        approximate: bool = False,
    ) -> Any:
        """A ``shap.Explanation``, with outputs along its last axis."""
        refuse_approximate(approximate)
        result = self.explainer(X, y, interactions, check_additivity).to_host()
        if self._is_doubled:
            result = result.replaced(
                values=self._on_host(result.values),
                base_values=np.stack([1 - result.base_values, result.base_values], axis=-1),
                axes=(*result.axes, "output"),
                output_names=self.explainer.ensemble.classes,
            )
        return result.to_shap()

    def _on_host(self, values: Any) -> np.ndarray:
        values = to_host(values)
        return np.stack([-values, values], axis=-1) if self._is_doubled else values
