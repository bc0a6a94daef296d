"""Plots of explanations, effects and importances, drawn with matplotlib.

Every plot returns its axes and takes these keywords:

ax
    Where to draw. By default the current axes if they are empty, else a new figure.
show
    Whether to call ``pyplot.show``. By default it is called unless ``ax`` is given.
output
    Which output to draw, by label. The default for two outputs is the second, the positive class.
"""

import pkgutil
from typing import Any

from cuexplain.plots import colors as colors
from cuexplain.plots.bars import bar, importance
from cuexplain.plots.curves import effect
from cuexplain.plots.dependence import scatter
from cuexplain.plots.grids import heatmap, interactions
from cuexplain.plots.groups import differences
from cuexplain.plots.highlights import text
from cuexplain.plots.pixels import image
from cuexplain.plots.predictions import decision, force, waterfall
from cuexplain.plots.spread import beeswarm, histogram, violin

__all__ = [
    "bar",
    "beeswarm",
    "decision",
    "differences",
    "effect",
    "force",
    "heatmap",
    "histogram",
    "image",
    "importance",
    "interactions",
    "scatter",
    "text",
    "violin",
    "waterfall",
]

# What shap keeps in `shap.plots`, by its place among shap's spellings.
_SHAPS_NAMES = {
    "_waterfall": "plots:_waterfall",
    "dependence_plot": "plots:dependence_plot",
    "group_difference": "plots:group_difference_plot",
    "initjs": "force_plots:initjs",
    "partial_dependence": "plots:partial_dependence_plot",
    "summary_plot": "plots:summary_plot",
}


def __getattr__(name: str) -> Any:
    if name not in _SHAPS_NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return pkgutil.resolve_name(f"cuexplain.compat.{_SHAPS_NAMES[name]}")
