"""The types of what ``twin`` returns. Only a type checker imports this.

Each takes its signatures from the CPU module; a test holds the CUDA module to the same ones.
"""

from cuexplain.kernels.cpu import chunks, coalitions, kmeans, mix, ranks, scatter


class Chunks:
    run_chunks = staticmethod(chunks.run_chunks)


class Coalitions:
    coalition_margins = staticmethod(coalitions.coalition_margins)


class KMeans:
    assign = staticmethod(kmeans.assign)
    distances = staticmethod(kmeans.distances)


class Mix:
    coalitions = staticmethod(mix.coalitions)
    cross = staticmethod(mix.cross)
    paired = staticmethod(mix.paired)


class Ranks:
    rank_rows = staticmethod(ranks.rank_rows)
    sum_trees = staticmethod(ranks.sum_trees)


class Scatter:
    scatter = staticmethod(scatter.scatter)
