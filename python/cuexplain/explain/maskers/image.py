"""Images with some of their regions filled in."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from cuexplain.core.batching import MIB, allocate_result
from cuexplain.core.device import Array, Device, as_cupy, is_device_array, rescued, to_host
from cuexplain.core.errors import InputError, InputTypeError, check_choice, check_count
from cuexplain.data.hierarchy import Hierarchy
from cuexplain.explain.explanation import Explanation
from cuexplain.explain.maskers.base import Inputs, Masker, Parts, PartValues
from cuexplain.explain.maskers.segments import Segments, grid, superpixels
from cuexplain.models.libraries import is_from

_FINEST_GRID, _SUPERPIXELS = 64 * 64, 100
# A network's own arrays are tens of times its input, so batches are small.
_CPU_BATCH_BYTES, _GPU_BATCH_BYTES, _BATCH_IMAGES = 16 * MIB, 64 * MIB, 512
_BLUR_SHARE = 1 / 16  # of the longer side: the standard deviation that leaves no object readable


class Image(Masker):
    """Explains images by their regions. The model gets a batch in the images' layout and dtype.

    A region's value is spread evenly over its pixels, so a result has a value for each pixel.

    Parameters
    ----------
    fill : number, sequence, array or str
        What a hidden region shows: a number, a number for each channel, an image, ``"blur"``, or
        ``"blur(width, height)"`` for the mean over a box of that many pixels.
    shape : tuple of int, optional
        Of one image: (height, width), (height, width, channels) or (channels, height, width).
        By default that of ``fill``.
    segments : {"grid", "slic"}, array or function, default "grid"
        ``"slic"`` gives scikit-image's superpixels and needs the ``image`` extra. An array gives
        each pixel's region; a function makes one from a (height, width, channels) NumPy image.
    n_segments : int, optional
        The most cells of the grid, which the explainer otherwise fits to its budget; or about how
        many superpixels, by default 100.
    channels_first : bool, optional
        By default the channels are the end of ``shape`` that is 1 or 3, else the shorter end.

    Examples
    --------
    >>> import numpy as np
    >>> from cuexplain import Explainer, maskers
    >>> def top_left(images):
    ...     return images[:, :2, :2].sum(axis=(1, 2, 3))
    >>> e = Explainer(top_left, maskers.Image(0, (4, 4, 3)))(np.ones((1, 4, 4, 3)))
    >>> e.shape, abs(e.values[0, 0]).round(6).tolist()
    ((1, 4, 4), [3.0, 3.0, 0.0, 0.0])
    """

    noun = "image"

    def __init__(
        self,
        fill: Any,
        shape: Sequence[int] | None = None,
        *,
        segments: Any = "grid",
        n_segments: int | None = None,
        channels_first: bool | None = None,
    ) -> None:
        self.fill = fill if isinstance(fill, str) else to_host(_numbers(fill, "fill")).copy()
        shape = np.shape(self.fill) if shape is None else shape
        if np.ndim(shape) != 1 or len(shape) not in (2, 3):
            raise InputError(
                f"shape must be that of one image, such as (224, 224, 3), not {shape!r}."
            )
        self.shape = tuple(check_count("Each side of shape", side) for side in shape)
        if channels_first is None:
            channels_first = has_channels_first(self.shape)
        self.channels_first = channels_first and len(self.shape) == 3
        self._plane = self.shape[1:] if self.channels_first else self.shape[:2]
        self.n_segments = None if n_segments is None else check_count("n_segments", n_segments)
        if isinstance(segments, str):
            check_choice("segments", segments, ("grid", "slic"))
        elif not callable(segments):
            segments = Segments.of(segments, self._plane)
        self.segments = segments
        self._blur = _blur_matrices(fill, self._plane) if isinstance(fill, str) else None
        if self._blur is None:
            self.fill = self._checked_fill(self.fill)

    def _checked_fill(self, fill: Any) -> np.ndarray:
        if not np.isfinite(fill).all():
            raise InputError("fill must be finite.")
        if fill.shape == (math.prod(self.shape) // math.prod(self._plane),):
            return fill[:, None, None] if self.channels_first else fill  # type: ignore[no-any-return]
        if fill.shape not in ((), self.shape):
            raise InputError(
                f"fill has shape {fill.shape}. Pass a number, one for each channel, or an image "
                f"of shape {self.shape}."
            )
        return fill  # type: ignore[no-any-return]

    def _channels_last(self, image: Array) -> Array:
        return image.transpose(1, 2, 0) if self.channels_first else image.reshape(*self._plane, -1)

    def read(self, X: Any) -> Inputs:
        images = _numbers(rescued(X), "The images")
        is_single = images.shape == self.shape
        if not is_single and images.shape[1:] != self.shape:
            raise InputError(
                f"The images have shape {images.shape}, but the masker is for images of shape "
                f"{self.shape}. Pass one such image or a stack of them, or change the masker."
            )
        if not images.size:
            raise InputError("There are no images. Pass at least one.")
        is_torch = is_from(X[0] if isinstance(X, (list, tuple)) else X, "torch")
        images = images[None] if is_single else images
        return Inputs(images, is_single, device=Device.of(images), is_torch=is_torch)

    def split(self, item: Array, device: Device, most_parts: int | None) -> Regions:
        segments = self.segments
        if segments == "grid":
            segments = grid(*self._plane, self.n_segments or most_parts or _FINEST_GRID)
        elif segments == "slic":
            count = self.n_segments or min(_SUPERPIXELS, most_parts or _SUPERPIXELS)
            segments = superpixels(self._channels_last(to_host(item)), count)
        elif callable(segments):
            segments = Segments.of(segments(self._channels_last(to_host(item)).copy()), self._plane)
        return Regions(self, item, segments, device)

    def filling(self, image: Array) -> Array:
        """What ``image`` looks like with everything hidden, in its own dtype."""
        device, dtype = Device.of(image), image.dtype
        xp = device.xp
        if self._blur is None:
            fill = device.put(self.fill)
        else:
            down, across = map(device.put, self._blur)
            planes = self._channels_last(image).transpose(2, 0, 1).astype(np.float32, order="C")
            fill = down @ planes @ across.T
            fill = fill if self.channels_first else fill.transpose(1, 2, 0).reshape(self.shape)
        if dtype.kind != "f":
            fill = xp.rint(fill.astype(np.float64))
            low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            if not low <= float(fill.min()) <= float(fill.max()) <= high:
                raise InputError(f"fill must be from {low} to {high} for images of dtype {dtype}.")
        return xp.broadcast_to(fill, self.shape).astype(dtype, order="C")

    def explanation(
        self, inputs: Inputs, parts: Sequence[Regions], found: Sequence[PartValues], **details: Any
    ) -> Explanation:
        device, images = inputs.device, inputs.items

        def by_pixel(arrays: Sequence[Any]) -> Array:
            if any(array is None for array in arrays):
                return None
            shape = (len(images), *self._plane, arrays[0].shape[1])
            advice = "Explain fewer images, or fewer outputs with outputs= or top=."
            result = allocate_result(shape, arrays[0].dtype, device, advice)
            for position, (part, array) in enumerate(zip(parts, arrays, strict=True)):
                each = device.put(array / part.sizes[:, None])
                result[position] = each[device.put(part.segments.labels)]
            return result

        for name in ("base_values", "scores"):
            details[name] = None if details[name] is None else device.put(details[name])
        return Explanation(
            by_pixel([own.values for own in found]),
            data=(images.transpose(0, 2, 3, 1) if self.channels_first else images).copy(),
            error_std=by_pixel([own.error_std for own in found]),
            axes=("row", "feature", "position", "output"),
            **details,
        )

    def __repr__(self) -> str:
        fill = self.fill if isinstance(self.fill, str) or self.fill.size <= 4 else "an image"
        return f"Image({np.ravel(fill).tolist()}, {self.shape})"


class Regions(Parts):
    """An image's segments. Masked copies are built on ``device``."""

    def __init__(self, masker: Image, image: Array, segments: Segments, device: Device) -> None:
        self.segments, self.sizes = segments, segments.sizes
        self._masker, self._given, self._device = masker, image, device
        most_bytes = _GPU_BATCH_BYTES if device.is_gpu else _CPU_BATCH_BYTES
        self.batch_size = max(2, min(_BATCH_IMAGES, most_bytes // (4 * image.size)))

    @property
    def hierarchy(self) -> Hierarchy:
        return self.segments.hierarchy

    @functools.cached_property
    def _sources(self) -> tuple[Array, ...]:
        """The image, its fill, and which segment each cell is in: on the CPU, as runs."""
        masker, labels = self._masker, self.segments.labels
        image = self._device.put(self._given)
        labels = labels[None] if masker.channels_first else labels.reshape(*image.shape[:2], -1)
        labels = labels.reshape(labels.shape[: image.ndim])
        if self._device.is_gpu:
            return image, masker.filling(image), self._device.put(labels)
        cells = np.broadcast_to(labels, image.shape).ravel()
        edges = np.flatnonzero(np.concatenate([[True], cells[1:] != cells[:-1], [True]]))
        return image, masker.filling(image), edges, cells[edges[:-1]]

    def masked(self, kept: np.ndarray) -> Array:
        device = self._device
        with device.active():
            image, fill, *places = self._sources
            if device.is_gpu:
                return device.xp.where(device.put(kept)[:, places[0]], image, fill)
        from cuexplain.kernels.cpu.pixels import copy_runs

        copies, bits = np.empty((len(kept), *image.shape), image.dtype), f"u{image.itemsize}"
        sources = (np.require(source, requirements="W").view(bits) for source in (image, fill))
        out = copies.view(bits).reshape(len(kept), -1)
        copy_runs(*map(np.ravel, sources), *places, np.ascontiguousarray(kept), out)
        return copies

    def release(self) -> None:
        vars(self).pop("_sources", None)


def has_channels_first(shape: tuple[int, ...]) -> bool:
    """Whether one image of this shape is more likely (channels, height, width) than not."""
    if len(shape) != 3 or shape[-1] in (1, 3):
        return False
    return shape[0] in (1, 3) or shape[0] < min(shape[1:])


def _numbers(given: Any, what: str) -> Array:
    given = given.detach() if hasattr(given, "detach") else given  # a torch tensor
    try:
        array = as_cupy(given) if is_device_array(given) else np.asarray(given)
    except ValueError as error:
        raise InputError(f"{what} must all have the same shape.") from error
    if array.dtype.kind not in "fiub":
        raise InputTypeError(f"{what} must be an array of numbers, not of {array.dtype}.")
    return array


def _blur_matrices(fill: str, plane: tuple[int, ...]) -> list[np.ndarray]:
    """The blur along each axis as a matrix, which any device can apply."""
    box = re.fullmatch(r"blur\(\s*([1-9]\d*)\s*,\s*([1-9]\d*)\s*\)", fill)
    if fill != "blur" and box is None:
        raise InputError(
            f"fill must be a number, an image, 'blur' or 'blur(width, height)', not {fill!r}."
        )
    matrices = []
    for axis, side in enumerate(plane):
        steps = np.arange(side)[None] - np.arange(side)[:, None]
        if box is None:
            distances = abs(steps) / max(1, _BLUR_SHARE * max(plane))
            weights = np.exp(-0.5 * distances**2) * (distances < 4)
        else:
            weights = (-int(box[2 - axis]) <= 2 * steps) & (2 * steps < int(box[2 - axis]))
        matrices.append((weights / weights.sum(axis=1, keepdims=True)).astype(np.float32))
    return matrices
