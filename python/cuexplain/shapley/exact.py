"""Exact Shapley values of any model with few features, from every coalition."""

from __future__ import annotations

from typing import Any

from cuexplain.core.errors import InputError, TooLargeError, check_count
from cuexplain.explain.explanation import Explanation
from cuexplain.shapley import designs
from cuexplain.shapley.agnostic import MOST_ENUMERATED, AgnosticExplainer
from cuexplain.shapley.designs import Plan
from cuexplain.shapley.interactions import is_taylor


class ExactExplainer(AgnosticExplainer):
    """Exact interventional Shapley values and interactions, for at most 20 features or groups.

    A row costs up to ``2**features`` predictions for each background row. Each feature on which the
    two agree halves that.

    Parameters
    ----------
    model : object
        A function of rows, such as ``model.predict_proba``, or a fitted estimator.
    data : table or Background, optional
        Background rows, all of which are used. Required, unless given as ``masker``.
    feature_names, link, masker, groups, response, is_gpu_model, device, dtype
        As for ``KernelExplainer``.
    n_jobs, random_state, seed, silent
        As for ``KernelExplainer``.

    Examples
    --------
    >>> import numpy as np, cuexplain
    >>> explainer = cuexplain.ExactExplainer(lambda X: X[:, 0] * (X[:, 1] + 1), np.zeros((1, 2)))
    >>> explainer.shap_interaction_values(np.array([2.0, 3.0])).round(6).tolist()
    [[2.0, 3.0], [3.0, 0.0]]
    """

    method = "exact"

    def _check_players(self) -> None:
        if (count := len(self.features.players)) > MOST_ENUMERATED:
            raise TooLargeError(
                f"ExactExplainer tries every coalition, so it takes at most {MOST_ENUMERATED} "
                f"features, not {count}. Use KernelExplainer, or pass groups=."
            )

    def __call__(
        self,
        X: Any,
        interactions: bool = False,
        silent: bool = False,
        *,
        max_evals: int | str | None = None,
        base_margin: Any = None,
    ) -> Explanation:
        """Explain the rows of ``X``.

        Parameters
        ----------
        X : table
            The rows to explain.
        interactions : bool, default=False
            Whether to compute interaction values.
        silent : bool, default=False
            Whether to hide the progress bar.
        max_evals : int or "auto", optional
            Raise an error at once if ``2**features`` is more than this.
        base_margin : array of shape (rows,) or (rows, outputs), optional
            An offset that is added to each row's margin, such as the log of its exposure.

        Returns
        -------
        Explanation
            The Shapley values or the interaction values.
        """
        count = len(self.features.players)
        needed = 2**count
        if max_evals not in (None, "auto") and check_count("max_evals", max_evals) < needed:
            raise InputError(
                f"max_evals={max_evals} is too small a budget: {count} features have "
                f"{needed} coalitions. Raise it, or use KernelExplainer."
            )
        return self._explanation(
            X, plan=_plan, interactions=bool(interactions), silent=silent, base_margin=base_margin
        )

    def shap_values(
        self, X: Any, silent: bool = False, as_list: bool = False, *, base_margin: Any = None
    ) -> Any:
        """Compute the Shapley values as a plain array.

        Parameters
        ----------
        X : table
            The rows to explain.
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
        return self._values(X, as_list, plan=_plan, silent=silent, base_margin=base_margin)

    def shap_interaction_values(
        self,
        X: Any,
        silent: bool = False,
        *,
        method: str = "shapley-interactions",
        base_margin: Any = None,
    ) -> Any:
        """Compute the Shapley interaction values as a plain array.

        Parameters
        ----------
        X : table
            The rows to explain.
        silent : bool, default=False
            Whether to hide the progress bar.
        method : {"shapley-interactions", "shapley-taylor"}, default="shapley-interactions"
            As for ``TreeExplainer.shap_interaction_values``.
        base_margin : array of shape (rows,) or (rows, outputs), optional
            An offset that is added to each row's margin, such as the log of its exposure.

        Returns
        -------
        array
            (rows, features, features), with a last axis for outputs if there are several. Each of a
            pair's two cells holds half of its interaction, and a feature's cells sum to its value.
        """
        options = {"silent": silent, "base_margin": base_margin, "taylor": is_taylor(method)}
        return self._values(X, plan=_plan, interactions=True, **options)


def _plan(n_players: int) -> Plan:
    return Plan(designs.complete, (n_players,))
