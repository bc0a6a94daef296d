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

    A row costs up to ``2**features`` predictions for each background row; a feature on which the
    two agree halves that. The parameters are ``KernelExplainer``'s, without ``nsamples``.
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
        """Values, or interaction values. Refuses to start if ``max_evals`` is too few."""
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
        """(rows, features), with a last axis of outputs (or a list, if ``as_list``) for several."""
        return self._values(X, as_list, plan=_plan, silent=silent, base_margin=base_margin)

    def shap_interaction_values(
        self,
        X: Any,
        silent: bool = False,
        *,
        method: str = "shapley-interactions",
        base_margin: Any = None,
    ) -> Any:
        """(rows, features, features): half of each interaction; a line sums to its value.

        ``method="shapley-taylor"`` gives that index, with the main effects on the diagonal.
        """
        options = {"silent": silent, "base_margin": base_margin, "taylor": is_taylor(method)}
        return self._values(X, plan=_plan, interactions=True, **options)


def _plan(n_players: int) -> Plan:
    return Plan(designs.complete, (n_players,))
