"""Arrays in, arrays out. ``cpu`` and ``cuda`` hold twins with the same signatures."""

from __future__ import annotations

import functools
import importlib
from typing import Any

from cuexplain.core.device import Device


@functools.cache
def twin(name: str, device: Device) -> Any:
    """The kernel module called ``name`` that runs on ``device``."""
    return importlib.import_module(f"{__name__}.{'cuda' if device.is_gpu else 'cpu'}.{name}")
