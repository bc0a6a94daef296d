"""``shap.links``: functions to pass as ``link=``, each with an ``inverse``."""

from __future__ import annotations

from typing import Any

from scipy import special


def identity(x: Any) -> Any:
    """``x`` itself."""
    return x


def logit(x: Any) -> Any:
    """The log-odds of the probability ``x``."""
    return special.logit(x)


identity.inverse = identity  # type: ignore[attr-defined]
logit.inverse = special.expit  # type: ignore[attr-defined]
