"""shap's force plot, and what puts it in a notebook or a page."""

from __future__ import annotations

import functools
import os
from typing import Any

import numpy as np

from cuexplain import plots
from cuexplain.core.errors import InputTypeError
from cuexplain.core.files import replacing
from cuexplain.plots import canvas
from cuexplain.plots.canvas import Axes
from cuexplain.plots.pictures import image_tag


class Picture:
    """A plot for a web page, which a notebook shows.

    Parameters
    ----------
    figure : matplotlib.figure.Figure
        The plot.

    Attributes
    ----------
    figure : matplotlib.figure.Figure
        The plot.
    """

    def __init__(self, figure: Any) -> None:
        self.figure = figure

    def html(self) -> str:
        """Render the plot as HTML.

        Returns
        -------
        str
            One ``<img>`` tag that holds the whole plot.
        """
        return image_tag(self.figure, "Plot of the features' contributions")

    _repr_html_ = html
    data = property(html)


def force_plot(
    base_value: Any,
    shap_values: Any = None,
    features: Any = None,
    feature_names: Any = None,
    out_names: Any = None,
    link: str = "identity",
    plot_cmap: Any = None,
    matplotlib: bool = False,
    show: bool | None = None,
    *,
    figsize: tuple[float, float] | None = None,
    ordering_keys: Any = None,
    ordering_keys_time_format: Any = None,
    text_rotation: float = 0,
    contribution_threshold: float = 0.0,
    max_display: int | None = 8,
    title: str | None = None,
    output: Any = None,
    ax: Axes | None = None,
) -> Any:
    """Draw ``plots.force`` as a picture for a notebook or for ``save_html``.

    Parameters
    ----------
    base_value : Explanation or float
        An explanation, or as in shap the base value that goes with ``shap_values``.
    shap_values : array, optional
        The values, if the first argument is a base value.
    features : table, optional
        The rows, if the values are a plain array.
    feature_names : list of str, optional
        Names to show for the columns.
    out_names, link, plot_cmap, figsize, ordering_keys, contribution_threshold
        As for ``plots.force``.
    matplotlib : bool, default=False
        Whether to draw through pyplot, and return the figure.
    show, max_display, title, output, ax
        As for ``plots.force``.
    ordering_keys_time_format, text_rotation
        Accepted for code written for shap. They have no effect.

    Returns
    -------
    Picture or matplotlib.figure.Figure
        The figure if ``matplotlib`` is true or ``ax`` is given.

    Examples
    --------
    >>> import numpy as np, cuexplain
    >>> picture = cuexplain.force_plot(0.5, np.array([1.0, -2.0]), feature_names=["age", "debt"])
    >>> picture.html()[:4]
    '<img'
    """
    draw = functools.partial(
        plots.force,
        base_value,
        shap_values,
        features,
        feature_names,
        out_names=out_names,
        link=link,
        plot_cmap=plot_cmap,
        figsize=figsize,
        ordering_keys=ordering_keys,
        contribution_threshold=contribution_threshold,
        max_display=max_display,
        title=title,
        output=output,
    )
    if matplotlib or ax is not None:
        return draw(ax=ax, show=show).figure
    values = base_value if shap_values is None else shap_values
    is_row = np.ndim(values) == 1 or getattr(values, "axes", ("row",))[0] == "feature"
    size = figsize or (9.5, 2.9 if is_row else 4.4)
    figure = canvas.library("figure").Figure(size, layout=canvas.layout().YieldingLayout())
    draw(ax=figure.add_subplot())
    return Picture(figure)


def initjs() -> None:
    """Do nothing. It is here for code written for shap; these plots need no JavaScript.

    Examples
    --------
    >>> import cuexplain
    >>> cuexplain.initjs()
    """


def getjs() -> str:
    """Give the scripts that a page needs for these plots, for code written for shap.

    Returns
    -------
    str
        The empty string, since they need none.

    Examples
    --------
    >>> import cuexplain
    >>> cuexplain.getjs()
    ''
    """
    return ""


def save_html(out_file: Any, plot: Any, full_html: bool = True) -> None:
    """Write a plot as HTML.

    Parameters
    ----------
    out_file : str, path or open text file
        Where to write.
    plot : Picture or matplotlib.axes.Axes
        The result of ``force_plot``, or of any other plot.
    full_html : bool, default=True
        Whether to write a whole page, or only the ``<img>`` tag.

    Examples
    --------
    >>> import numpy as np, cuexplain
    >>> cuexplain.save_html("force.html", cuexplain.force_plot(0.5, np.array([1.0, -2.0])))
    """
    if not hasattr(plot, "figure"):
        raise InputTypeError(f"save_html takes a plot, such as force_plot's, not {plot!r}.")
    page = Picture(plot.figure).html()
    if full_html:
        page = f'<!doctype html>\n<meta charset="utf-8">\n<title>Plot</title>\n{page}\n'
    if not isinstance(out_file, (str, os.PathLike)):
        out_file.write(page)
        return
    with replacing(out_file) as temporary:
        temporary.write_text(page, "utf-8")
