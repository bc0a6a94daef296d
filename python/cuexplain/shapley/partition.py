"""Owen values of any model over a hierarchy of its features."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from cuexplain.core.errors import InputError, check_count
from cuexplain.data.background import as_background
from cuexplain.data.hierarchy import Hierarchy
from cuexplain.data.players import Groups
from cuexplain.explain.explanation import Explanation
from cuexplain.explain.maskers import Partition
from cuexplain.explain.maskers.base import Masker
from cuexplain.shapley.agnostic import AgnosticExplainer, link_name
from cuexplain.shapley.designs import Plan
from cuexplain.shapley.kernel import MOST_EXACT_BY_DEFAULT
from cuexplain.shapley.owen import count_coalitions, owen_plan
from cuexplain.shapley.parts import PartsExplainer

_AUTO_EVALUATIONS = 500  # as in shap


class PartitionExplainer(AgnosticExplainer):
    """Owen values: credit is split between two clusters, then within each, down a hierarchy.

    Values add up to the prediction. They are exact if the budget allows, which for a balanced
    hierarchy takes about ``features**2`` evaluations, and otherwise unbiased. A document or image
    with more than half as many parts as the budget is split only where that matters most.

    Parameters
    ----------
    model : estimator or function
        As for ``KernelExplainer``. With a masker of text it gets a list of strings.
    masker : maskers.Partition, maskers.Text, maskers.Image or table, optional
        What to hide, and what takes its place. A table stands for ``maskers.Partition(table)``.
    feature_names, link, groups
        As for ``KernelExplainer``. Names and groups are only for tables. A group takes the place of
        its first column in the hierarchy.
    max_evals : int or "auto", default "auto"
        Evaluations for each background row, document or image. ``"auto"`` is 1,024 for documents
        and images. For a table it is what exact values take if that is at most 1,024, else 500, or
        two orders if that is more.
    batch_size : int, optional
        The most documents or images in one call of the model.
    output_names : list, optional
        Names for the outputs.
    data : table or masker, optional
        Another name for ``masker``.
    response, is_gpu_model, device, dtype, n_jobs, random_state, seed, silent
        As for ``KernelExplainer``.

    Examples
    --------
    >>> import numpy as np
    >>> from cuexplain import PartitionExplainer, maskers
    >>> first_two_together = [[0, 1, 0.1, 2], [3, 2, 1.0, 3]]
    >>> masker = maskers.Partition(np.zeros((1, 3)), clustering=first_two_together)
    >>> PartitionExplainer(lambda X: X.prod(axis=1), masker)(np.ones((1, 3))).values
    array([[0.25, 0.25, 0.5 ]])
    """

    method = "partition"

    def __init__(
        self,
        model: Any,
        masker: Any = None,
        feature_names: Sequence[Any] | None = None,
        link: Any = "identity",
        *,
        max_evals: int | str = "auto",
        batch_size: int | None = None,
        output_names: Sequence[Any] | None = None,
        data: Any = None,
        groups: Groups = None,
        response: str = "auto",
        is_gpu_model: bool | None = None,
        device: str = "auto",
        dtype: Any = None,
        n_jobs: int | None = None,
        random_state: int | None = 0,
        seed: int | None = None,
        silent: bool = False,
    ) -> None:
        self.max_evals = max_evals if max_evals == "auto" else check_count("max_evals", max_evals)
        if batch_size is not None:
            raise InputError("batch_size is for documents and images. Leave it out for a table.")
        background = as_background(data, masker)
        if not isinstance(background, Partition):
            clustering = getattr(data if masker is None else masker, "__dict__", {}).get(
                "clustering"
            )
            background = Partition(
                background, clustering="correlation" if clustering is None else clustering
            )
        super().__init__(
            model,
            background,
            feature_names,
            link,
            groups=groups,
            response=response,
            is_gpu_model=is_gpu_model,
            device=device,
            dtype=dtype,
            n_jobs=n_jobs,
            random_state=random_state,
            seed=seed,
            silent=silent,
        )
        if self._mixer.is_wide:
            raise InputError(
                "PartitionExplainer takes wide sparse rows only as a dense array. Convert them, "
                "or use KernelExplainer with groups=."
            )
        self._output_names = None if output_names is None else list(output_names)
        self.clustering = background.clustering
        columns = self.features.players.first_columns
        order = self.features.order(background.table)
        self._tree = Hierarchy.of_linkage(self.clustering).restricted(
            columns if order is None else order[columns]
        )

    def __new__(cls, model: Any = None, masker: Any = None, *rest: Any, **options: Any) -> Any:
        masker = options.get("data") if masker is None else masker
        if not isinstance(masker, Masker):
            return super().__new__(cls)
        options.pop("data", None)
        return explainer_of_parts(model, masker, "partition", *rest, **options)

    functools.update_wrapper(__new__, __init__, assigned=())  # help() shows the real parameters

    def _details(self) -> dict[str, Any]:
        return super()._details() | {"output_names": self._output_names or self.output.names}

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"max_evals": self.max_evals, "clustering": self.clustering}

    def __call__(
        self, X: Any, max_evals: int | str | None = None, silent: bool = False
    ) -> Explanation:
        """Explain rows, documents or images.

        Parameters
        ----------
        X : table, list of str, or array of images
            Documents and images also take ``outputs`` and ``top``, as in ``Explainer``.
        max_evals : int, optional
            A budget in place of the explainer's.
        silent : bool, default False
            Hides the progress bar.

        Returns
        -------
        Explanation
            Its ``error_std`` is 0 for exact values, and NaN if the budget allows only one order.
        """
        plan = functools.partial(self._plan, max_evals)
        return self._explanation(X, plan=plan, silent=silent, with_errors=True)

    def shap_values(
        self,
        X: Any,
        max_evals: int | str | None = None,
        silent: bool = False,
        as_list: bool = False,
    ) -> Any:
        """Compute the Owen values as a plain array.

        Parameters
        ----------
        X : table
            The rows to explain.
        max_evals : int or "auto", optional
            A budget in place of the explainer's.
        silent : bool, default=False
            Whether to hide the progress bar.
        as_list : bool, default=False
            Whether to give several outputs as a list of arrays, as older versions of shap did.

        Returns
        -------
        array
            (rows, features), with a last axis for outputs if there are several.
        """
        return self._values(
            X, as_list, plan=functools.partial(self._plan, max_evals), silent=silent
        )

    def _plan(self, max_evals: int | str | None, n_active: int) -> Plan:
        budget = self.max_evals if max_evals is None else max_evals
        if budget == "auto":
            exact = 2**MOST_EXACT_BY_DEFAULT
            is_small = count_coalitions(self._tree) <= exact
            budget = exact if is_small else max(_AUTO_EVALUATIONS, 4 * n_active)
        return owen_plan(self._tree, check_count("max_evals", budget), n_active)


def explainer_of_parts(
    model: Any,
    masker: Masker,
    algorithm: str,
    feature_names: Sequence[Any] | None = None,
    link: Any = "identity",
    *,
    groups: Groups = None,
    random_state: int | None = 0,
    seed: int | None = None,
    **shared: Any,
) -> PartsExplainer:
    """The explainer for a masker of text or images, from the arguments of one for tables."""
    if feature_names is not None or groups is not None:
        raise InputError(f"feature_names and groups are for tables, not for {masker.noun}s.")
    seed = random_state if seed is None else seed
    return PartsExplainer(
        model, masker, algorithm, link=link_name(link), random_state=seed, **shared
    )
