"""shap's names for colours, such as ``plots.colors.red_blue`` and ``color="shap_red"``."""

from __future__ import annotations

from typing import Any

import numpy as np

from cuexplain.core.errors import InputError, listing, require

blue_rgb, red_rgb = np.array([0.0, 0.545, 0.984]), np.array([1.0, 0.0, 0.318])
light_blue_rgb, light_red_rgb = np.array([0.5, 0.77, 0.99]), np.array([1.0, 0.5, 0.655])
gray_rgb = np.array([0.52, 0.52, 0.52])

_PURPLE = (0.61, 0.14, 0.68)
_RAMPS: dict[str, list[Any]] = {
    "red_blue": [blue_rgb, _PURPLE, red_rgb],
    "red_blue_no_bounds": [blue_rgb, _PURPLE, red_rgb],
    "red_blue_transparent": [(*blue_rgb, 0.5), (*_PURPLE, 0.5), (*red_rgb, 0.5)],
    "red_blue_circle": [blue_rgb, _PURPLE, red_rgb, (0.7, 0.5, 0.0), (0.0, 0.62, 0.35), blue_rgb],
    "red_white_blue": [blue_rgb, "white", red_rgb],
    "red_transparent_blue": [(*blue_rgb, 1), (*blue_rgb, 0), (*red_rgb, 0), (*red_rgb, 1)],
    "transparent_blue": [(*blue_rgb, 0), (*blue_rgb, 1)],
    "transparent_red": [(*red_rgb, 0), (*red_rgb, 1)],
}
# The force plot's schemes, each the colour of a push up and of a push down.
_PAIRS: dict[str, Any] = {
    "RdBu": (tuple(red_rgb), tuple(blue_rgb)),
    "GnPR": ("seagreen", "purple"),
    "CyPU": ("darkcyan", "rebeccapurple"),
    "PkYg": ("deeppink", "yellowgreen"),
    "DrDb": ("darkred", "darkblue"),
    "LpLb": ("orchid", "cornflowerblue"),
    "YlDp": ("goldenrod", "indigo"),
    "OrId": ("orangered", "indigo"),
}


def __getattr__(name: str) -> Any:
    """Colour maps are made on first use, since they need matplotlib."""
    if name not in _RAMPS:
        raise AttributeError(f"There is no colour {name!r}. The maps are {listing(_RAMPS)}.")
    colors = require("matplotlib.colors", "plot")
    stops = [colors.to_rgba(stop) for stop in _RAMPS[name]]
    return colors.LinearSegmentedColormap.from_list(name, stops)


def named(color: Any) -> Any:
    """``color`` as matplotlib takes it."""
    if not isinstance(color, str):
        return color
    own = {"shap_red": tuple(red_rgb), "shap_blue": tuple(blue_rgb)}
    return __getattr__(color) if color in _RAMPS else own.get(color, color)


def up_and_down(scheme: Any) -> tuple[Any, Any]:
    pair = _PAIRS.get(scheme, ()) if isinstance(scheme, str) else scheme
    if not hasattr(pair, "__len__") or len(pair) != 2:
        raise InputError(f"plot_cmap must be two colours or one of {listing(_PAIRS)}.")
    return named(pair[0]), named(pair[1])
