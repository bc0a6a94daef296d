"""Variances of sampled values, such that 1.96 standard errors make a 95% interval.

A variance that rests on few samples is itself uncertain, so it is widened, much as Student's t
would. The constants were chosen by simulation against exact values, on trees and polynomials.
"""

from __future__ import annotations

from cuexplain.core.device import Array, array_module
from cuexplain.shapley.designs import Design

_WIDENING = 1.5  # for each degree of freedom; less than t's, as the prior below widens too
_SKEW = 1.1  # residuals understate the variance where a few interactions make all of it
_PRIOR_ORDERS = 2  # how many orders the prior counts for
_LEAST_SHARE = 0.3  # of a typical interacting player's prior, for one that showed less
_HIDING, _HIDING_IF_RARE = 0.03, 2.0
_TINY = 1e-300


def regression_variance(design: Design, contrasts: Array) -> Array:
    """(plays, seats): each coalition's squared residual, shared among the seats that lean on it."""
    assert design.solver is not None
    leaning = design.solver[:-1] ** 2
    leaning /= leaning.mean(axis=1, keepdims=True) + _TINY
    return _SKEW * (contrasts @ design.residuals) ** 2 @ leaning


def order_variance(values: Array, gaps: Array, active: Array) -> Array:
    """(games, outputs, players): the variance of a player's value from one order to the next.

    ``values`` and ``gaps`` are (games, orders, outputs, players): the mean of a player's forward
    and backward step, and half their difference. A few orders often agree by chance, so their
    spread is blended with a prior from the gaps, which show who interacts and how strongly.
    """
    xp, freedom = array_module(values), values.shape[1] - 1

    def total(by_player: Array) -> Array:
        return by_player.sum(axis=2, keepdims=True)

    spread = values.var(axis=1, ddof=1)
    strength = (gaps**2).mean(axis=1) + spread
    shares = strength / (total(strength) + _TINY)
    typical = total(shares**2)  # one over the number of players that interact
    # A player that never moved the output is ignored, or hides in an interaction of many. Hiding
    # is likelier if others showed in only one order, and less likely for each if there are many.
    moves = ((values != 0) | (gaps != 0)).sum(axis=1)
    hiding = _HIDING + _HIDING_IF_RARE * total(shares * (moves == 1))
    if_unmoved = hiding * xp.sqrt(typical / total(active))
    if_moved = xp.maximum(shares, _LEAST_SHARE * typical) * (moves > 0)
    shares = xp.where(moves > 0, if_moved / xp.sqrt(total(if_moved) + _TINY), if_unmoved)
    # Each further order has one chance in three to agree by luck about an interaction of three.
    unnoticed = 1.5 * 3.0**-freedom * typical**2 * total(strength)
    prior = (total(spread) + unnoticed) * shares * active
    return (freedom * spread + _PRIOR_ORDERS * prior) / (freedom + _PRIOR_ORDERS)


def widened(variance: Array, freedom: int, weights: Array) -> Array:
    """The less each game weighs, the more games pool their degrees of freedom."""
    return variance * (1 + _WIDENING / freedom * weights[:, None, None])
