"""Arrays that are built on the host and uploaded to each GPU once."""

from __future__ import annotations

import copy
import os
import threading
from typing import Any, Self

import numpy as np

from cuexplain.core.device import Device, cupy


class Resident:
    """Base of an object whose array attributes the kernels read."""

    def on(self, device: Device) -> Self:
        """This object with its arrays on ``device``. Record arrays become rows of bytes.

        Every thread gets the same copy. One that replaced another would free it while a kernel on
        another stream still had to read it.
        """
        if not device.is_gpu:
            return self
        # The key names the process, so a forked child never meets a lock that its parent held.
        key = (device, os.getpid(), cupy())
        lock, made = vars(self).setdefault("_copies", {}).setdefault(key, (threading.Lock(), []))
        with lock:
            if not made:
                made.append(self._uploaded(device))
        return made[0]  # type: ignore[no-any-return]

    def _uploaded(self, device: Device) -> Self:
        uploaded = copy.copy(self)
        for name, value in list(vars(uploaded).items()):
            if isinstance(value, np.ndarray):
                is_records = value.dtype.names is not None
                rows = value.view(np.uint8).reshape(-1, value.itemsize) if is_records else value
                vars(uploaded)[name] = device.put(rows)
        device.synchronize()  # other streams will read them
        return uploaded

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).copy().items() if name != "_copies"}
