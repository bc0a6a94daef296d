"""Orders of rows and features."""

from __future__ import annotations

import numpy as np

from cuexplain.core.batching import batches

_MOST_CLUSTERED = 1000  # the best order of a tree's leaves takes time cubic in their number


class Positions(np.ndarray):
    """An array of positions, with the two attributes that shap's code reads from one."""

    @property
    def flip(self) -> Positions:
        """The order reversed."""
        return self[..., ::-1].view(Positions)

    @property
    def values(self) -> np.ndarray:
        return self.view(np.ndarray)


def clustered(points: np.ndarray, metric: str = "sqeuclidean") -> np.ndarray:
    """The rows in the order of a complete-linkage tree whose neighbouring leaves are most alike.

    Of many rows a sample is clustered, and each other row joins the nearest of the sample.
    """
    from scipy.cluster import hierarchy
    from scipy.spatial import distance

    count = len(points)
    if count < 3:
        return np.arange(count)
    leaves = points[np.linspace(0, count - 1, min(count, _MOST_CLUSTERED)).round().astype(np.intp)]
    gaps = np.nan_to_num(distance.pdist(leaves, metric))
    order = hierarchy.leaves_list(hierarchy.optimal_leaf_ordering(hierarchy.complete(gaps), gaps))
    if count == len(leaves):
        return order.astype(np.intp)
    leaves = leaves[order]
    nearest = [distance.cdist(points[p], leaves, metric).argmin(1) for p in batches(count, 2048)]
    return np.argsort(np.concatenate(nearest), kind="stable")
