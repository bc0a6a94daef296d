"""``shap.explainers``: each of shap's names for the explainer that computes the same quantity."""

from __future__ import annotations

from cuexplain.gradients.deep import DeepExplainer
from cuexplain.gradients.integrated import IntegratedGradients
from cuexplain.shapley.auto import Explainer
from cuexplain.shapley.exact import ExactExplainer
from cuexplain.shapley.kernel import KernelExplainer
from cuexplain.shapley.linear import LinearExplainer
from cuexplain.shapley.partition import PartitionExplainer
from cuexplain.shapley.permutation import PermutationExplainer
from cuexplain.shapley.tree import TreeExplainer

Additive = AdditiveExplainer = Explainer
Deep = DeepExplainer
Exact = ExactExplainer
GPUTree = GPUTreeExplainer = TreeExplainer
Gradient = GradientExplainer = IntegratedGradients
Kernel = KernelExplainer
Linear = LinearExplainer
Partition = PartitionExplainer
Permutation = PermutationExplainer
Sampling = SamplingExplainer = KernelExplainer
Tree = TreeExplainer
