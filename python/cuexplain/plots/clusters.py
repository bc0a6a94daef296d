"""Features ordered and bracketed by a clustering."""

from __future__ import annotations

from typing import Any

import numpy as np

from cuexplain.core.device import to_host
from cuexplain.core.errors import InputError
from cuexplain.plots import canvas


def linkage_of(clustering: Any, n_features: int) -> np.ndarray:
    linkage = to_host(clustering)
    linkage = linkage[0] if linkage.ndim == 3 else linkage  # shap keeps a copy for each row
    if linkage.shape != (n_features - 1, 4):
        raise InputError(
            f"clustering must be a SciPy linkage matrix of the {n_features} features, with shape "
            f"({n_features - 1}, 4), not {linkage.shape}."
        )
    return linkage


def cluster_order(linkage: np.ndarray, weight: np.ndarray, cutoff: float) -> list[int]:
    """Features by weight, except that those closer than ``cutoff`` follow their heaviest."""
    members = {position: [position] for position in range(len(weight))}
    for node, (left, right, distance, _) in enumerate(linkage, len(weight)):
        if distance <= cutoff and int(left) in members and int(right) in members:
            pair = (members.pop(int(left)), members.pop(int(right)))
            first, second = sorted(pair, key=lambda part: -weight[part[0]])
            members[node] = first + second
    return [p for part in sorted(members.values(), key=lambda part: -weight[part[0]]) for p in part]


def draw_brackets(ax: canvas.Axes, linkage: np.ndarray, shown: np.ndarray, cutoff: float) -> None:
    """A dendrogram right of the rows, as far as ``cutoff``."""
    tips = {int(position): (0.0, float(row)) for row, position in enumerate(shown)}
    style = {"color": canvas.SLATE, "linewidth": 0.9, "clip_on": False}
    is_drawn = False
    for node, (left, right, distance, _) in enumerate(linkage, len(linkage) + 1):
        ends = [tips[int(child)] for child in (left, right) if int(child) in tips]
        if distance > cutoff or not ends:
            continue
        tips[node] = ends[0]
        if len(ends) == 2:
            (x0, y0), (x1, y1) = ends
            x = 0.015 + 0.1 * distance / (cutoff or 1)
            across = 1.01 + np.array([x0, x, x, x1])
            ax.plot(across, [y0, y0, y1, y1], transform=ax.get_yaxis_transform(), **style)
            tips[node], is_drawn = (x, (y0 + y1) / 2), True
    if is_drawn:
        place = {"transform": ax.transAxes, "rotation": 90, "va": "center", "fontsize": "small"}
        ax.text(1.15, 0.5, f"Clusters closer than {cutoff:g}", color=canvas.SLATE, **place)
