"""Options that several methods take."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from cuexplain.core.errors import InputError, check_count


def seed_from(random_state: Any) -> int:
    """One seed, drawn once, so that later calls repeat whatever ``random_state`` was."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if random_state is not None and not isinstance(random_state, np.random.Generator):
        check_count("random_state", random_state, 0)
    return int(np.random.default_rng(random_state).integers(2**63))


def float_dtype(dtype: Any) -> Any:
    """``numpy.float32``, ``numpy.float64``, or None for the default."""
    if dtype is None:
        return None
    with contextlib.suppress(TypeError):
        if np.dtype(dtype) in (np.float32, np.float64):
            return np.dtype(dtype).type
    raise InputError(f"dtype must be None, 'float32' or 'float64', not {dtype!r}.")
