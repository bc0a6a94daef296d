"""``shap.links``: functions to pass as ``link=``, each with an ``inverse``."""

from __future__ import annotations

from typing import Any

from scipy import special


def identity(x: Any) -> Any:
    """The link that leaves the model's output as it is.

    Parameters
    ----------
    x : float or array
        The model's output.

    Returns
    -------
    float or array
        ``x`` itself.

    Examples
    --------
    >>> import cuexplain
    >>> cuexplain.links.identity(0.25)
    0.25
    """
    return x


def logit(x: Any) -> Any:
    """The link that turns probabilities into log-odds.

    Parameters
    ----------
    x : float or array
        Probabilities.

    Returns
    -------
    float or array
        ``log(x / (1 - x))``.

    Examples
    --------
    >>> import cuexplain
    >>> float(cuexplain.links.logit(0.5)), float(cuexplain.links.logit.inverse(0))
    (0.0, 0.5)
    """
    return special.logit(x)


identity.inverse = identity  # type: ignore[attr-defined]
logit.inverse = special.expit  # type: ignore[attr-defined]
