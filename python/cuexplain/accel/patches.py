"""Every attribute of shap that the accelerator replaces."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from cuexplain.accel import log

OLDEST, NEWEST = (0, 51), (0, 55)  # the releases of shap that have been tested

_ABSENT = object()
_replaced: list[tuple[Any, str, Any]] = []


def apply(shap: Any) -> None:
    """Patch shap wholly, or warn and leave it as it is."""
    version = str(getattr(shap, "__version__", "of unknown version"))
    release = tuple(map(int, re.findall(r"\d+", version)[:2]))
    if not OLDEST <= release <= NEWEST:
        tested = " to ".join(f"{major}.{minor}" for major, minor in (OLDEST, NEWEST))
        problem = f"is tested with shap {tested}, and this is shap {version}"
    else:
        try:
            replacements = list(_replacements(shap))
        except Exception as error:
            problem = f"could not patch shap {version} ({error!r})"
        else:
            for owner, name, value in replacements:
                _replaced.append((owner, name, vars(owner).get(name, _ABSENT)))
                setattr(owner, name, value)
            log.logger.info("shap %s is accelerated", version)
            return
    log.warn_once("patching", f"cuexplain.accel {problem}, so shap runs its own code.")


def remove() -> None:
    if _replaced:
        from cuexplain.accel import boosters

        boosters.parse_all()
    while _replaced:
        owner, name, value = _replaced.pop()
        delattr(owner, name) if value is _ABSENT else setattr(owner, name, value)
    log.warned.clear()


def _replacements(shap: Any) -> Iterator[tuple[Any, str, Any]]:
    from cuexplain.accel import boosters, gpu_tree, parsed_trees, tabular
    from cuexplain.accel.dispatch import accelerated

    module, tree = shap.explainers._tree, shap.TreeExplainer
    yield module, "_cext", parsed_trees.Extension(module._cext)
    yield tree, "__init__", boosters.constructor(tree.__init__)
    yield module.TreeEnsemble, "__init__", boosters.parser(module.TreeEnsemble.__init__)
    yield tree, "__getattr__", boosters.missing_attribute
    yield tree, "__getstate__", boosters.state
    yield tree, "supports_model_with_masker", boosters.supports(tree.supports_model_with_masker)
    for name, ours in ("shap_values", boosters.values), ("shap_interaction_values", boosters.pairs):
        yield tree, name, accelerated(getattr(tree, name), ours, boosters.parse)

    if hasattr(shap.explainers, "_load_tree_backend"):
        yield shap.explainers, "_load_tree_backend", lambda name: gpu_tree.GPUTreeExplainer
    else:  # before 0.54 the class is shap's own
        for name in "shap_values", "shap_interaction_values":
            yield shap.GPUTreeExplainer, name, getattr(gpu_tree.GPUTreeExplainer, name)

    for owner, name, method in (
        (shap.KernelExplainer, "shap_values", tabular.kernel_values),
        (shap.LinearExplainer, "shap_values", tabular.linear_values),
        (shap.Explainer, "__call__", tabular.explanation),
    ):
        yield owner, name, accelerated(getattr(owner, name), method)
