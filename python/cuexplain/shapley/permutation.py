"""PermutationSHAP: Shapley values of any model, as mean steps along orders of the features."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from cuexplain.core.errors import check_choice, check_count
from cuexplain.data.players import Groups
from cuexplain.explain.explanation import Explanation
from cuexplain.shapley.agnostic import AgnosticExplainer, enumeration, permutations
from cuexplain.shapley.designs import Plan

_AUTO_EVALUATIONS = 500  # as in shap


class PermutationExplainer(AgnosticExplainer):
    """Interventional Shapley values from random orders, each walked forward and backward.

    Every background row has its own orders. Values are unbiased and add up to the prediction, and a
    feature that the model ignores gets exactly 0.

    Parameters
    ----------
    model : object
        A fitted estimator or booster, a torch module, or a function of rows.
    data : table or Background, optional
        Background rows, which stand in for unknown features. Required, unless given as ``masker``.
    feature_names, link, masker, groups, response, is_gpu_model, device, dtype
        As for ``KernelExplainer``.
    max_evals : int or "auto", default="auto"
        The most coalitions for each background row when the explainer is called. ``"auto"`` is 500,
        or two orders if that is more.
    n_jobs, random_state, seed, silent, output_type, verbose
        As for ``KernelExplainer``.
    masker_type : str, default="independent"
        Accepted for code written for cuML, and only as ``"independent"``.

    Examples
    --------
    >>> import numpy as np, cuexplain
    >>> explainer = cuexplain.PermutationExplainer(lambda X: X[:, 0] * X[:, 1], np.zeros((1, 2)))
    >>> explainer(np.array([[2.0, 3.0]])).values.round(6)
    array([[3., 3.]])
    """

    method = "permutation"

    def __init__(
        self,
        model: Any,
        data: Any = None,
        feature_names: Sequence[Any] | None = None,
        link: Any = "identity",
        *,
        max_evals: int | str = "auto",
        masker: Any = None,
        groups: Groups = None,
        response: str = "auto",
        is_gpu_model: bool | None = None,
        device: str = "auto",
        dtype: Any = None,
        n_jobs: int | None = None,
        random_state: int | None = 0,
        seed: int | None = None,
        silent: bool = False,
        output_type: str | None = None,
        verbose: bool | int = False,
        masker_type: str = "independent",
    ) -> None:
        check_choice("masker_type", masker_type, ("independent",))
        check_choice("output_type", output_type, (None, "numpy", "cupy"))
        self.output_type = output_type
        self.max_evals = max_evals if max_evals == "auto" else check_count("max_evals", max_evals)
        super().__init__(
            model,
            data,
            feature_names,
            link,
            masker=masker,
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

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"max_evals": self.max_evals}

    def __call__(
        self,
        X: Any,
        max_evals: int | str | None = None,
        silent: bool = False,
        *,
        error_bounds: bool = True,
        base_margin: Any = None,
    ) -> Explanation:
        """Explain the rows of ``X``.

        Parameters
        ----------
        X : table
            The rows to explain.
        max_evals : int or "auto", optional
            The most coalitions for each background row, in place of the explainer's budget.
        silent : bool, default=False
            Whether to hide the progress bar.
        error_bounds : bool, default=True
            Accepted for code written for shap. ``error_std`` is always given.
        base_margin : array of shape (rows,) or (rows, outputs), optional
            An offset that is added to each row's margin, such as the log of its exposure.

        Returns
        -------
        Explanation
            The Shapley values. Their ``error_std`` is NaN if the budget allows only one order.
        """
        max_evals = self.max_evals if max_evals is None else max_evals
        budget = None if max_evals == "auto" else check_count("max_evals", max_evals)
        plan = functools.partial(_within, budget)
        return self._explanation(
            X, plan=plan, silent=silent, with_errors=True, base_margin=base_margin
        )

    def shap_values(
        self,
        X: Any,
        npermutations: int = 10,
        silent: bool = False,
        as_list: bool = False,
        *,
        base_margin: Any = None,
    ) -> Any:
        """Compute the Shapley values as a plain array.

        Parameters
        ----------
        X : table
            The rows to explain.
        npermutations : int, default=10
            The number of orders for each background row.
        silent : bool, default=False
            Whether to hide the progress bar.
        as_list : bool, default=False
            Whether to give several outputs as a list of arrays, as older versions of shap did.
        base_margin : array of shape (rows,) or (rows, outputs), optional
            An offset that is added to each row's margin, such as the log of its exposure.

        Returns
        -------
        array
            (rows, features), with a last axis for outputs if there are several.
        """
        count = check_count("npermutations", npermutations)

        def plan(n_players: int) -> Plan:
            return _within(2 * (n_players - 1) * count + 1, n_players)

        return self._values(X, as_list, plan=plan, silent=silent, base_margin=base_margin)


def _within(budget: int | None, n_players: int) -> Plan:
    budget = budget or max(_AUTO_EVALUATIONS, 4 * n_players)
    return enumeration(n_players, budget) or permutations(n_players, budget, "max_evals")
