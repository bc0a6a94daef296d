"""Cutting an image into regions."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from cuexplain.core.device import to_host
from cuexplain.core.errors import InputError, require
from cuexplain.data.hierarchy import Hierarchy


class Segments:
    """(height, width) ``labels`` that run from 0 without gaps."""

    def __init__(self, labels: np.ndarray) -> None:
        self.labels, self.sizes = labels, np.bincount(labels.ravel())

    @staticmethod
    def of(labels: Any, shape: tuple[int, ...]) -> Segments:
        """From any whole numbers."""
        labels = to_host(labels)
        if labels.shape != shape or labels.dtype.kind not in "iub":
            raise InputError(
                f"Segments must be a whole number for each pixel, of shape {shape}, but these "
                f"are {labels.dtype} of shape {labels.shape}."
            )
        return Segments(np.unique(labels, return_inverse=True)[1].reshape(shape))

    @functools.cached_property
    def hierarchy(self) -> Hierarchy:
        places = np.indices(self.labels.shape).reshape(2, -1)
        sums = [np.bincount(self.labels.ravel(), along) for along in places]
        return Hierarchy.of_points(np.transpose(sums / self.sizes))


@functools.lru_cache(maxsize=4)
def grid(height: int, width: int, most: int) -> Segments:
    """At most ``most`` cells, as nearly square as fits."""
    down = min(height, most, max(1, round(math.sqrt(most * height / width))))
    across = min(width, most // down)
    rows, columns = np.arange(height) * down // height, np.arange(width) * across // width
    return Segments(rows[:, None] * across + columns)


def superpixels(image: np.ndarray, count: int) -> Segments:
    """About ``count`` regions of like colour in a (height, width, channels) image, by SLIC."""
    slic = require("skimage.segmentation", "image").slic
    compactness = 10 if image.shape[2] == 3 else 0.1  # colours go to Lab, whose range is 100
    return Segments.of(slic(image.astype(np.float32), count, compactness), image.shape[:2])
