"""KernelSHAP: Shapley values of any model, by regression on sampled coalitions."""

from __future__ import annotations

import functools
import math
import numbers
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from cuexplain.core.batching import CELLS, batches
from cuexplain.core.device import Array, Device, array_module
from cuexplain.core.errors import InputError, check_choice, check_count
from cuexplain.data.features import Aligned
from cuexplain.data.players import Groups
from cuexplain.explain.base import Attributions
from cuexplain.explain.explanation import Explanation
from cuexplain.shapley.agnostic import AgnosticExplainer, enumeration, permutations
from cuexplain.shapley.designs import Plan
from cuexplain.shapley.regression import regression

# Building a solver costs pairs**3, so a larger budget repeats a smaller design. Few players gain
# most from a large one, which covers much of their game.
_MOST_PAIRS, _MOST_PAIRS_OF_FEW, _FEW = 512, 1024, 20
_MOST_SEATS = 512  # past this, orders of the players, which need no solver
MOST_EXACT_BY_DEFAULT = 10  # players; shap's default is exact up to here, so ours is too
_AUTO_COALITIONS = 2560  # for one background row; more rows cancel each other's errors
_FUSED_FACTOR = 2  # coalitions on compiled trees are cheap, and the walk that they share is not


class KernelExplainer(AgnosticExplainer):
    """Interventional Shapley values of any model, with standard errors.

    Values are unbiased and add up to the prediction. They are exact if the budget covers every
    coalition, or if no three features interact.

    Parameters
    ----------
    model : object
        A function of rows, such as ``model.predict_proba``, or a fitted estimator.
    data : table or Background, optional
        Background rows, all of which are used. Required, unless given as ``masker``.
    feature_names : list of str, optional
        Names to show for the background's columns.
    link : {"identity", "logit"}, default="identity"
        ``"logit"`` explains the log-odds of the mean probability.
    nsamples : int or "auto", default="auto"
        Coalitions for each background row: at least ``2 * features - 1``. ``"auto"`` is exact up to
        10 features.
    masker : table, Background or masker, optional
        Another name for ``data``, as in shap.
    groups : dict, optional
        ``{"name": [columns]}``: columns that count as one feature.
    response : {"auto", "probability", "raw"}, default="auto"
        The output to explain. ``"auto"`` is a classifier's probabilities, else ``predict``.
    is_gpu_model : bool, optional
        Whether the model takes GPU arrays. By default, inferred from the model and the data.
    device : str, default="auto"
        Where the model's rows are built. ``"auto"`` is where the model runs.
    dtype : float type, optional
        ``float32`` or ``float64`` (the default), for the results. Sums are always in float64.
    n_jobs : int, optional
        The number of CPU threads. By default, one for each core.
    random_state : int or None, default=0
        The seed.
    seed : int, optional
        Another name for ``random_state``, as in shap.
    silent : bool, default=False
        Whether to hide the progress bar, and the log line about a long job.
    output_type : str, optional
        ``"numpy"`` or ``"cupy"``: what ``shap_values`` returns. By default, results are where X is.
    verbose : bool or int, default=False
        Accepted for code written for cuML. It has no effect.

    Attributes
    ----------
    expected_value : float or numpy.ndarray
        The mean output over the background.
    reason : str or None
        Why the model is called for every coalition. None if coalitions are evaluated on its
        compiled trees and linear terms, which is many times faster.

    Examples
    --------
    >>> import numpy as np, cuexplain
    >>> explainer = cuexplain.KernelExplainer(lambda X: X[:, 0] * X[:, 1], np.zeros((1, 2)))
    >>> explainer.shap_values(np.array([[2.0, 3.0]])).round(6)
    array([[3., 3.]])
    """

    method = "kernel"

    def __init__(
        self,
        model: Any,
        data: Any = None,
        feature_names: Sequence[Any] | None = None,
        link: Any = "identity",
        *,
        nsamples: int | str | None = "auto",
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
    ) -> None:
        check_choice("output_type", output_type, (None, "numpy", "cupy"))
        self.output_type = output_type
        self.nsamples = _budget(nsamples) or "auto"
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
        return super().settings() | {"nsamples": self.nsamples}

    def shap_values(
        self,
        X: Any,
        nsamples: int | str | None = None,
        l1_reg: Any = None,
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
        nsamples : int or "auto", optional
            A budget in place of the explainer's.
        l1_reg : str or float, optional
            Keep only some features, and share the rest of the sum among them: ``"num_features(k)"``
            keeps the largest ``k``, a number those larger than it, and ``"aic"`` or ``"bic"`` those
            that stand out from their standard errors.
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
        return self._values(
            X, as_list, nsamples=nsamples, l1_reg=l1_reg, silent=silent, base_margin=base_margin
        )

    def __call__(
        self,
        X: Any,
        l1_reg: Any = None,
        silent: bool = False,
        *,
        nsamples: int | str | None = None,
        base_margin: Any = None,
    ) -> Explanation:
        """Explain the rows of ``X``.

        Parameters
        ----------
        X : table
            The rows to explain.
        l1_reg : str or float, optional
            As for ``shap_values``.
        silent : bool, default=False
            Whether to hide the progress bar.
        nsamples : int or "auto", optional
            A budget in place of the explainer's.
        base_margin : array of shape (rows,) or (rows, outputs), optional
            An offset that is added to each row's margin, such as the log of its exposure.

        Returns
        -------
        Explanation
            The Shapley values, with their standard errors as ``error_std``.
        """
        return self._explanation(
            X,
            nsamples=nsamples,
            l1_reg=l1_reg,
            silent=silent,
            with_errors=True,
            base_margin=base_margin,
        )

    def _explain(  # type: ignore[override]
        self,
        rows: Aligned,
        *,
        nsamples: Any,
        l1_reg: Any,
        with_errors: bool = False,
        **options: Any,
    ) -> Attributions:
        budget = _budget(self.nsamples if nsamples is None else nsamples)
        rule = _selection_rule(l1_reg, budget or _AUTO_COALITIONS)
        plan = functools.partial(self._plan, budget)
        with_errors |= rule is not None
        found = super()._explain(rows, plan=plan, with_errors=with_errors, **options)
        values, errors = found.values, found.error_std
        if rule is not None and errors is not None:
            with Device.of(values).active():
                for part in batches(len(values), CELLS // math.prod(values.shape[1:])):
                    _select(values[part], errors[part], *rule)
        return found

    def _plan(self, budget: int | None, n_players: int) -> Plan:
        n_seats = min(shared_seats(n_players), len(self.features.players))
        if budget is None:
            budget = self._auto_budget(n_seats if n_seats <= _MOST_SEATS else n_players)
        return least_error_plan(n_players, n_seats, budget)

    def _auto_budget(self, n_seats: int) -> int:
        if len(self.features.players) <= MOST_EXACT_BY_DEFAULT:
            return 2**MOST_EXACT_BY_DEFAULT
        n_games = 1 if self.link == "logit" else 1 / (self._weights**2).sum()
        least = _with_spare(n_seats) if n_games >= 16 else 2 * n_seats
        least = least if n_seats <= _MOST_SEATS else 2 * n_seats  # two orders give an error
        budget = max(2 * least + 1, round(_AUTO_COALITIONS / math.sqrt(n_games)))
        return budget if self._fused is None else _FUSED_FACTOR * budget


def shared_seats(n_players: int) -> int:
    """Games of nearly the same size share a design, with some seats empty: fewer to build."""
    step = 1 << (n_players.bit_length() - 3) if n_players > 16 else 1
    return -(-n_players // step) * step


def least_error_plan(n_players: int, n_seats: int, budget: int) -> Plan:
    """Every coalition if the budget covers them, else a regression, else orders."""
    if exact := enumeration(n_players, budget):
        return exact
    orders, n_pairs = permutations(n_players, budget, "nsamples"), (budget - 1) // 2
    if n_pairs < _with_spare(n_seats):
        n_seats = n_players
    # With next to no spare pairs, the regression has a larger error than one order has.
    if n_seats > _MOST_SEATS or n_pairs <= n_seats + n_seats // 14:
        return orders
    most = _MOST_PAIRS_OF_FEW if n_seats <= _FEW else max(_MOST_PAIRS, min(4 * n_seats, 1280))
    repeats = -(-n_pairs // most)
    return Plan(regression, (n_seats, n_pairs // repeats), repeats)


def _with_spare(n_seats: int) -> int:
    """Enough pairs to solve for the values and have some left to judge their error by."""
    return n_seats + max(8, n_seats // 10)


def _budget(nsamples: Any) -> int | None:
    if nsamples is None or (isinstance(nsamples, str) and nsamples == "auto"):
        return None
    return check_count("nsamples", nsamples)


def _selection_rule(l1_reg: Any, budget: int) -> tuple[str, float] | None:
    if l1_reg is None or (isinstance(l1_reg, numbers.Real) and l1_reg == 0):
        return None
    if isinstance(l1_reg, numbers.Real) and not isinstance(l1_reg, bool) and float(l1_reg) > 0:
        return "size", float(l1_reg)
    if l1_reg in ("auto", "aic", "bic"):
        return "errors", math.sqrt(math.log(budget) if l1_reg == "bic" else 2)
    if match := re.fullmatch(r"num_features\(([1-9]\d*)\)", str(l1_reg)):
        return "count", int(match[1])
    raise InputError(
        f"l1_reg must be None, 'num_features(k)', 'aic', 'bic' or a number, not {l1_reg!r}."
    )


def _select(values: Array, errors: Array, by: str, limit: float) -> None:
    """Select features and refit, in place.

    Under the Shapley kernel the features are orthogonal but for their fixed sum, so the lasso
    keeps the largest, and a refit gives each an equal share of what the others had.
    """
    xp, sizes = array_module(values), abs(values)
    place = (-sizes).argsort(axis=1).argsort(axis=1)
    if by == "count":
        kept = (place < limit) & (sizes > 0)
    else:
        kept = sizes > (limit * xp.nan_to_num(errors) if by == "errors" else limit)
    kept |= place == 0
    dropped = (values * ~kept).sum(axis=1, keepdims=True)
    values[...] = xp.where(kept, values + dropped / kept.sum(axis=1, keepdims=True), np.float64(0))
