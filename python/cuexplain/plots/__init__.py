"""Plots of explanations, effects and importances, drawn with matplotlib.

Every plot returns its axes and takes these keywords:

ax
    Where to draw. By default the current axes if they are empty, else a new figure.
show
    Whether to call ``pyplot.show``. By default it is called unless ``ax`` is given.
output
    Which output to draw, by label. The default for two outputs is the second, the positive class.
"""

from cuexplain.plots.bars import bar, importance
from cuexplain.plots.curves import effect
from cuexplain.plots.dependence import scatter
from cuexplain.plots.grids import heatmap, interactions
from cuexplain.plots.predictions import decision, force, waterfall
from cuexplain.plots.spread import beeswarm, histogram, violin

__all__ = [
    "bar",
    "beeswarm",
    "decision",
    "effect",
    "force",
    "heatmap",
    "histogram",
    "importance",
    "interactions",
    "scatter",
    "violin",
    "waterfall",
]
