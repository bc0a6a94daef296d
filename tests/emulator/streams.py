"""Devices, streams and memory of the emulator.

Work runs at once, but counts as pending until the host, or a stream that needs its result, has
waited for it. Touching memory out of that order fails, however the threads happen to interleave.
"""

import itertools
import threading
import weakref

N_DEVICES = 2
faults = []  # every fault so far, since one found while freeing memory cannot be raised
memory_of = weakref.WeakValueDictionary()  # by the id of the NumPy array that owns the bytes
_clock = itertools.count(1)


def fail(message):
    faults.append(message)
    raise AssertionError(message)


class _Current(threading.local):
    def __init__(self):
        self.devices = [0]
        self.streams = [[] for _ in range(N_DEVICES)]


_current = _Current()


def current_device():
    return _current.devices[-1]


def current_stream():
    entered = _current.streams[current_device()]
    return entered[-1] if entered else _default_streams[current_device()]


class Device:
    def __init__(self, device=None):
        self.id = current_device() if device is None else device

    def __enter__(self):
        if self.id not in range(N_DEVICES):
            raise RuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
        _current.devices.append(self.id)
        return self

    def __exit__(self, *error):
        _current.devices.pop()


class Stream:
    def __init__(self, non_blocking=False):
        self.device_id, self.non_blocking, self.ptr = current_device(), non_blocking, next(_clock)
        self.finished = 0  # the host has waited for all that was queued before this time
        self.awaited = {}  # for other streams, the time up to which this one waits for them
        self.downloads = []

    def __enter__(self):
        self.check_device()
        _current.streams[self.device_id].append(self)
        return self

    def __exit__(self, *error):
        _current.streams[self.device_id].pop()

    def check_device(self):
        if self.device_id != current_device():
            fail(f"A stream of device {self.device_id} is used on device {current_device()}")

    def follows(self, other, time):
        """Whether work queued here now starts after what was queued on ``other`` at ``time``."""
        if other is self or time < max(other.finished, self.awaited.get(other, 0)):
            return True
        has_default = 0 in (self.ptr, other.ptr) and self.device_id == other.device_id
        return has_default and not (self.non_blocking or other.non_blocking)

    def record(self):
        return self.awaited | {self: next(_clock)}

    def wait_event(self, event):
        for stream, time in event.items():
            self.awaited[stream] = max(time, self.awaited.get(stream, 0))

    def synchronize(self):
        for stream, time in self.record().items():
            stream.finished = max(time, stream.finished)
        while self.downloads:
            target, values = self.downloads.pop(0)
            target[...] = values


def _default_stream(device):
    with Device(device):
        stream = Stream()
    stream.ptr = 0
    return stream


_default_streams = [_default_stream(device) for device in range(N_DEVICES)]


class Memory:
    """One allocation, which all its views share."""

    def __init__(self, owner):
        self.owner, self.device_id, self.pool = owner, current_device(), current_stream()
        self.writes, self.uses = {}, {}  # the latest time, by stream
        memory_of[id(owner)] = self

    def is_being_written(self):
        stream = current_stream()
        return self.writes.get(stream, 0) > stream.finished

    def use(self, *, writes=False, from_any_device=False):
        stream = current_stream()
        if self.device_id != stream.device_id and not from_any_device:
            raise ValueError(
                f"The device where the array resides ({self.device_id}) is different from the "
                f"current device ({stream.device_id}). Peer access is unavailable."
            )
        for other, time in list((self.uses if writes else self.writes).items()):
            if not stream.follows(other, time):
                fail("An array is used while another stream has pending work on it")
        self.uses[stream] = next(_clock)
        if writes:
            self.writes[stream] = self.uses[stream]

    def __del__(self):
        # CuPy hands a freed block straight to the next array of the stream that allocated it.
        if not all(self.pool.follows(*use) for use in list(self.uses.items())):
            faults.append("An array is freed while another stream has pending work on it")
