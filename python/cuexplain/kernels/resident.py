"""Arrays that are built on the host and uploaded to each GPU once."""

from __future__ import annotations

import copy
import os
from typing import Any, Self

import numpy as np

from cuexplain.core.device import Device, cupy


class Resident:
    """Base of an object whose array attributes the kernels read."""

    def on(self, device: Device) -> Self:
        """This object with its arrays on ``device``. Record arrays become rows of bytes."""
        if not device.is_gpu:
            return self
        copies = vars(self).setdefault("_copies", {})
        key = (device, os.getpid(), cupy())
        if key not in copies:
            uploaded = copy.copy(self)
            for name, value in list(vars(uploaded).items()):
                if isinstance(value, np.ndarray):
                    rows = (
                        value.view(np.uint8).reshape(-1, value.itemsize)
                        if value.dtype.names
                        else value
                    )
                    vars(uploaded)[name] = device.put(rows)
            with device.active():
                cupy().cuda.get_current_stream().synchronize()  # other streams will read them
            copies[key] = uploaded
        return copies[key]  # type: ignore[no-any-return]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_copies"}
