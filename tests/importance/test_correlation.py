import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.sparse.csgraph import connected_components
from scipy.stats import rankdata

from cuexplain import correlated_groups


@pytest.mark.parametrize("gaps", [0, 0.1])
def test_links_across_blocks_give_the_groups_of_the_whole_matrix(monkeypatch, gaps):
    monkeypatch.setattr("cuexplain.importance.correlation.COLUMNS_AT_ONCE", 7)
    rng = np.random.default_rng(0)
    chains = rng.normal(size=(80, 4, 10)).cumsum(axis=2).reshape(80, 40)
    X = np.where(rng.random((80, 40)) < gaps, np.nan, rng.permutation(chains, axis=1))
    sizes = pd.DataFrame(rankdata(X, axis=0, nan_policy="omit")).corr().abs().to_numpy()
    component = connected_components(sizes >= 0.85)[1]
    wanted = [np.flatnonzero(component == which).tolist() for which in np.unique(component)]
    assert list(correlated_groups(X, 0.85).values()) == [g for g in wanted if len(g) > 1]


def test_memory_does_not_grow_with_the_number_of_links():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 1)) + 0.01 * rng.normal(size=(30, 2000))
    tracemalloc.start()
    try:
        groups, peak = correlated_groups(X), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert list(groups.values()) == [list(range(2000))]
    assert peak < 8 * 2000**2
