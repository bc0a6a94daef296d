"""Reading back what a plot drew."""

import numpy as np


def rows(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def columns(ax):
    return [label.get_text() for label in ax.get_xticklabels()]


def widths(ax):
    return [patch.get_width() for patch in ax.patches]


def dots(ax):
    found = [c.get_offsets() for c in ax.collections if type(c).__name__ == "PathCollection"]
    return np.concatenate(found)


def keys(ax):
    return [entry.get_text() for entry in ax.get_legend().get_texts()]


def pixels(ax):
    ax.figure.set_dpi(40)
    ax.figure.canvas.draw()
    return np.array(ax.figure.canvas.buffer_rgba())
