"""Every method that computes on a GPU, as ``prepare(model, rows, **options)() -> an array``."""

import numpy as np
from sklearn.linear_model import Ridge

import cuexplain as cx
from cuexplain.core.device import to_host


def function(rows):
    return rows[:, 0] * rows[:, 1] + rows[:, 2]


def explainer(make, read=lambda explanation: explanation.values, **settings):
    def prepare(forest, rows, **options):
        made = make(forest, rows[:20], **settings, **options)
        return lambda: read(made(rows[:3]))

    return prepare


def of_function(kind):
    return lambda forest, rows, **options: kind(function, rows, **options)


def call(method, read):
    return lambda forest, rows, **options: lambda: read(method(rows, **options))


def linear(forest, rows, **options):
    return cx.LinearExplainer(Ridge().fit(np.eye(4), np.arange(4)), rows, **options)


def counterfactuals(forest, rows, **options):
    made = cx.CounterfactualExplainer(function, rows, **options)
    return lambda: np.array(len(made(rows[:1], (1, 2))[0]))


METHODS = {
    "paths": explainer(lambda forest, rows, **options: cx.TreeExplainer(forest, **options)),
    "background": explainer(cx.TreeExplainer),
    "linear": explainer(linear),
    "exact": explainer(of_function(cx.ExactExplainer)),
    "kernel": explainer(of_function(cx.KernelExplainer)),
    "permutation": explainer(of_function(cx.PermutationExplainer)),
    "partition": explainer(of_function(cx.PartitionExplainer)),
    "lime": explainer(of_function(cx.LimeExplainer), nsamples=100),
    "anchors": explainer(
        of_function(cx.AnchorExplainer),
        lambda anchors: np.array([anchor.precision for anchor in anchors]),
        threshold=0,
    ),
    "integrated": explainer(of_function(cx.IntegratedGradients)),
    "surrogate": call(
        lambda rows, **options: cx.surrogate_tree(function, rows, **options),
        lambda surrogate: np.array(surrogate.fidelity),
    ),
    "counterfactuals": counterfactuals,
    "dependence": call(
        lambda rows, **options: cx.partial_dependence(function, rows, 0, **options),
        lambda effect: effect.average,
    ),
    "accumulated": call(
        lambda rows, **options: cx.accumulated_local_effects(function, rows, 0, **options),
        lambda effect: effect.average,
    ),
    "importance": call(
        lambda rows, **options: cx.permutation_importance(
            function, rows, function(to_host(rows)), scoring="r2", **options
        ),
        lambda importance: importance.importances_mean,
    ),
}
