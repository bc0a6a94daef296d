"""Shapley and Owen values of the parts of documents and images."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import numpy as np

from cuexplain.core.errors import InputError, TooLargeError, check_choice, check_count
from cuexplain.explain.explanation import Explanation
from cuexplain.explain.masked_model import MaskedModel, MaskerExplainer
from cuexplain.explain.maskers.base import Masker, PartValues
from cuexplain.models.links import Link
from cuexplain.models.output import Output
from cuexplain.shapley import designs, owen
from cuexplain.shapley.agnostic import MOST_DIFFERING, MOST_ENUMERATED, enumeration, permutations
from cuexplain.shapley.designs import Plan
from cuexplain.shapley.games import Games, logit
from cuexplain.shapley.kernel import MOST_EXACT_BY_DEFAULT, least_error_plan, shared_seats
from cuexplain.shapley.regression import regression

_AUTO_EVALUATIONS = 2**MOST_EXACT_BY_DEFAULT
# A model's output on a word or two says little about what they add to a whole document.
_rough_regression = functools.partial(regression, roughness=0.5)
_METHOD_OF = {designs.complete: "exact", designs.prefixes: "permutation"}


class PartsExplainer(MaskerExplainer):
    """What ``Explainer`` and ``PartitionExplainer`` give for a masker of text or images.

    With ``algorithm="auto"``, each input gets the estimator with the least error for the budget:
    every coalition, a regression, orders, or Owen values if there is too little for one order.
    """

    def __init__(
        self,
        model: Any,
        masker: Masker,
        algorithm: str = "auto",
        max_evals: int | str | None = "auto",
        link: str = "identity",
        **shared: Any,
    ) -> None:
        check_choice(
            "algorithm", algorithm, ("auto", "exact", "kernel", "permutation", "partition")
        )
        self.link = link
        super().__init__(model, masker, **shared)
        self.method = algorithm
        self.max_evals = self._budget(max_evals)

    def _budget(self, max_evals: int | str | None) -> int:
        if max_evals is None or max_evals == "auto":
            return 2**MOST_ENUMERATED if self.method == "exact" else _AUTO_EVALUATIONS
        return check_count("max_evals", max_evals, 2) // 2 * 2  # coalitions come in pairs

    def __call__(
        self,
        X: Any,
        max_evals: int | str | None = None,
        silent: bool = False,
        *,
        outputs: Any = None,
        top: int | None = None,
        batch_size: int | None = None,
    ) -> Explanation:
        """Explain documents or images.

        Parameters
        ----------
        X : list of str, or array of images
            One document or image alone gives a result without a row axis.
        max_evals : int, optional
            The most masked copies that the model gets for each input, in place of the explainer's.
        silent : bool, default False
            Hides the progress bar.
        outputs : label or list of labels, optional
            The classes to explain, or else positions of outputs. By default all.
        top : int, optional
            Explain only the outputs that are among the ``top`` highest for some input.
        batch_size : int, optional
            The most masked copies in one call of the model, in place of the explainer's.

        Returns
        -------
        Explanation
            An input's values add up to its output less ``base_values``, its output when masked.
        """
        budget = self.max_evals if max_evals is None else self._budget(max_evals)
        return self._explanation(X, budget, outputs, top, silent, batch_size)

    def shap_values(self, X: Any, max_evals: int | str | None = None, silent: bool = False) -> Any:
        """The values of a call, alone."""
        return self(X, max_evals, silent).values

    def _predict(self, batch: Any) -> np.ndarray:
        outputs = super()._predict(batch)
        return logit(outputs) if self.link == "logit" else outputs

    def _output(self, count: int) -> Output:
        output = super()._output(count)
        in_odds = dataclasses.replace(output, unit="log-odds", link=Link("logistic"))
        return in_odds if self.link == "logit" else output

    def _most_parts(self, budget: int) -> int | None:
        if self.method == "exact":
            return min(budget, _AUTO_EVALUATIONS).bit_length() - 1
        return None if self.method in ("auto", "partition") else max(1, budget // 8)

    def _explain(self, model: MaskedModel, *, budget: int) -> PartValues:  # type: ignore[override]
        base_values = model.background_outputs[0]
        if (plan := self._plan(model, budget)) is None:
            return PartValues("partition", owen.refine(model, budget - 2, self._seed), base_values)
        games = Games(model, np.zeros(1, np.intp), np.ones(1), lambda count: plan, self._seed)
        values, variances = games.solve()
        method = "partition" if self.method == "partition" else _METHOD_OF.get(plan.build, "kernel")
        return PartValues(method, values[0].T, base_values, np.sqrt(variances[0].T))

    def _plan(self, model: MaskedModel, budget: int) -> Plan | None:
        """None if the parts are too many to be told apart. Plans count one end of a game."""
        count, noun, spare = model.width, self.masker.noun, budget - 1
        if self.method == "exact":
            if (exact := enumeration(count, spare)) is None:
                raise TooLargeError(
                    f"A {noun} has {count:,} parts, too many to try every coalition within "
                    f"{min(budget, 2**MOST_ENUMERATED):,} evaluations. Use algorithm='auto'."
                )
            return exact
        if budget < 2 * count or count > MOST_DIFFERING:
            if self.method in ("auto", "partition"):
                return None
            raise InputError(
                f"A {noun} has {count:,} parts, too many for algorithm={self.method!r} with "
                f"max_evals={budget}. Use algorithm='auto', which works within any budget."
            )
        if self.method == "partition":
            return owen.owen_plan(model.parts.hierarchy, spare, count)
        if self.method == "permutation":
            return enumeration(count, spare) or permutations(count, spare, "max_evals")
        plan = least_error_plan(count, shared_seats(count), spare)
        if plan.build is regression:
            return dataclasses.replace(plan, build=_rough_regression)
        return plan
