"""Tries a call on cuexplain, falls back to shap, and logs which of them ran."""

from __future__ import annotations

import contextvars
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cuexplain.accel import log
from cuexplain.core.errors import AdditivityError, CuexplainError


class Unsupported(CuexplainError):
    """The call is one for shap. The text says why."""


@dataclass
class _Outcome:
    reason: str | None = "cuexplain has no method for it"  # None once cuexplain has run
    failure: Exception | None = None


_outcome: contextvars.ContextVar[_Outcome] = contextvars.ContextVar("outcome")


def need(condition: object, reason: str) -> None:
    """Leave the call to shap unless ``condition`` holds."""
    if not condition:
        raise Unsupported(reason)


def attempt(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """The result, or None if shap must do the work. The call in progress logs the reason."""
    outcome = _outcome.get(_Outcome())
    try:
        result = function(*arguments, **options)
    except Exception as error:
        outcome.reason = str(error)
        if isinstance(error, AdditivityError) or not isinstance(error, CuexplainError):
            outcome.reason, outcome.failure = f"cuexplain failed with {error!r}", error
            log.logger.debug("Traceback of the failure:", exc_info=error)
        return None
    outcome.reason = None
    return result


def accelerated(
    original: Callable[..., Any],
    ours: Callable[..., Any],
    before_fallback: Callable[[Any], None] = lambda explainer: None,
) -> Callable[..., Any]:
    """A method with the signature of ``original`` that tries ``ours`` first.

    ``ours`` gets the explainer, then every argument by name, with shap's defaults filled in.
    """
    signature = inspect.signature(original)

    @functools.wraps(original)
    def method(self: Any, *arguments: Any, **options: Any) -> Any:
        try:
            bound = signature.bind(self, *arguments, **options)
        except TypeError:
            return original(self, *arguments, **options)
        bound.apply_defaults()
        outcome, name = _Outcome(), f"{type(self).__name__}.{original.__name__}"
        token = _outcome.set(outcome)
        try:
            result = attempt(ours, self, **dict(list(bound.arguments.items())[1:]))
            if result is None:
                before_fallback(self)
                result = original(self, *arguments, **options)
        finally:
            _outcome.reset(token)
            where = "on cuexplain" if outcome.reason is None else f"in shap: {outcome.reason}"
            log.logger.info("%s ran %s", name, where)
        if outcome.failure is not None:  # had shap raised too, the fault would not be ours
            log.warn_once(
                name,
                f"cuexplain.accel failed in {name} with {outcome.failure!r}, so shap's own code "
                "ran. The result is right. Please report this.",
            )
        return result

    return method
