"""Decisions and reasons in plain words."""

from __future__ import annotations

from typing import Any

from cuexplain.production.decisions import Decider, Decisions


def describe(name: str, value: Any, typical: Any, is_category: bool) -> str:
    """Such as "income is 21,000, below the typical 48,000"."""
    if isinstance(value, dict):
        return f"{name} ({', '.join(f'{key} is {_shown(v)}' for key, v in value.items())})"
    if typical is None or value == typical:  # being typical explains nothing
        return f"{name} is {_shown(value)}"
    if is_category or not (_is_number(value) and _is_number(typical)):
        return f"{name} is {_shown(value)} (typically {_shown(typical)})"
    digits = next((d for d in range(4, 17) if _shown(value, d) != _shown(typical, d)), 17)
    side = "above" if value > typical else "below"
    return f"{name} is {_shown(value, digits)}, {side} the typical {_shown(typical, digits)}"


def headline(decider: Decider, decisions: Decisions, row: int) -> str:
    """Such as "The decision is decline (probability 30%, threshold 25%)"."""
    label, chance = decisions.labels[row], decisions.confidences[row]
    if not decider.has_labels:
        return f"The prediction is {_shown(label)}"
    if chance is None:
        return f"The decision is {label}"
    needed = decider.needed_probability(int(decisions.classes[row]))
    if needed is not None and needed != 0.5 and chance > needed - 1e-6:
        places = next((p for p in range(4) if _percent(chance, p) != _percent(needed, p)), 0)
        threshold = f"{round(100 * needed, max(places, 2)):g}%"
        grounds = f"probability {_percent(chance, places)}, threshold {threshold}"
    elif round(chance, 6) >= 0.5:
        grounds = f"probability {_percent(chance)}"
    elif decisions.responses.shape[1] > 2 and chance >= decisions.responses[row].max():
        grounds = f"probability {_percent(chance)}, the highest of any class"
    else:  # a low probability beside the decision would read as a mistake
        grounds = "by the model's own rule"
    return f"The decision is {label} ({grounds})"


def lead(decider: Decider, decisions: Decisions, row: int) -> str:
    """What a row's reasons are reasons for."""
    if not decisions.is_toward_decision[row]:
        is_side = decider.toward in ("higher", "lower")
        return f"What pushed {'it' if is_side else 'toward'} {decider.toward}"
    if decider.has_labels:
        return "Main reasons"
    side = "above" if decisions.direction.signs[row] > 0 else "below"
    return f"Main reasons for being {side} average"


def _percent(chance: float, places: int = 0) -> str:
    percent, least = round(100 * chance, places), 10**-places
    if percent in (0, 100):
        return f"over {100 - least:g}%" if percent else f"under {least:g}%"
    return f"{percent:g}%"


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _shown(value: Any, digits: int = 4) -> str:
    if not _is_number(value):
        return "missing" if value is None else str(value)
    if 10 ** (digits - 1) <= abs(value) < 1e15 or type(value) is int:
        return f"{round(value):,}" if abs(value) >= 10_000 else str(round(value))
    return f"{value:.{digits}g}"
