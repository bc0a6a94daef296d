"""Images beside maps of their pixels' values."""

from __future__ import annotations

from typing import Any

import numpy as np

from cuexplain.core import wording
from cuexplain.core.device import to_host
from cuexplain.core.errors import InputError, check_count
from cuexplain.explain.explanation import Explanation
from cuexplain.explain.maskers.image import has_channels_first
from cuexplain.plots import canvas
from cuexplain.plots.highlights import has_rival_outputs
from cuexplain.plots.inputs import one_output
from cuexplain.plots.wording import literal

_PANEL_INCHES = 2.2
_FULL_COLOR_AT = 99.5  # the percentile of sizes; a few pixels would otherwise pale all the rest


def image(
    explanation: Any,
    pixel_values: Any = None,
    *,
    output: Any = None,
    max_display: int | None = 8,
    max_outputs: int = 3,
    ax: canvas.Axes | None = None,
    show: bool | None = None,
) -> Any:
    """A row for each image: the image, then its values for each output, summed over channels.

    Parameters
    ----------
    explanation : Explanation or array
        From a ``maskers.Image``, or from ``IntegratedGradients`` or ``DeepExplainer`` on images. An
        array is shaped as ``pixel_values``, with a last axis of outputs if there are several.
    pixel_values : array, optional
        The images to show in place of the explanation's, such as those before normalising. Numbers
        outside 0 to 1, or 0 to 255 for integers, are rescaled.
    output : label, optional
        By default the second of two classes, or else each image's highest.
    max_display : int or None, default 8
        The most images.
    max_outputs : int, default 3
        The most outputs for each image.
    ax : Axes, optional
        Draw only the first map, there.
    show : bool, optional
        Whether to call ``pyplot.show``. By default it is called unless ``ax`` is given.

    Returns
    -------
    numpy.ndarray of Axes
        Of shape (images, 1 + outputs). If ``ax`` is given, that is returned.

    Examples
    --------
    >>> import numpy as np
    >>> from cuexplain import Explainer, maskers, plots
    >>> explainer = Explainer(lambda images: images[:, 0, 0], maskers.Image(0, (4, 4)))
    >>> plots.image(explainer(np.ones((2, 4, 4))), show=False).shape
    (2, 2)
    """
    e = _as_explanation(explanation, pixel_values)
    limit = None if max_display is None else check_count("max_display", max_display)
    rows = [e[row] for row in range(len(e))[:limit]] if "row" in e.axes else [e]
    if not rows:
        raise InputError("There is nothing to draw: the explanation has no images.")
    count = check_count("max_outputs", max_outputs)
    maps = [_maps(row.to_host(), output, count) for row in rows[: 1 if ax is not None else None]]
    pictures = _pictures(e, pixel_values, len(maps), maps[0][0][1].shape)
    sizes = abs(np.array([[values for _, values in own] for own in maps]))
    span = float(np.percentile(sizes[sizes > 0], _FULL_COLOR_AT)) if sizes.any() else 1.0
    if ax is not None:
        canvas.color_bar(ax, _draw_map(ax, pictures[0], *maps[0][0], span), f"{e.scale} per pixel")
        return canvas.finish(ax, ax, show)
    height, width = sizes.shape[2:]
    shape, aspect = (len(maps), 1 + len(maps[0])), np.clip(height / width, 0.3, 2)
    figure, axes = canvas.library("pyplot").subplots(
        *shape,
        figsize=(_PANEL_INCHES * shape[1], (_PANEL_INCHES * aspect + 0.3) * shape[0] + 0.6),
        layout="constrained",
        squeeze=False,
    )
    for panels, picture, own in zip(axes, pictures, maps, strict=True):
        panels[0].set_axis_off()
        if picture is not None:
            panels[0].imshow(picture)
        for panel, (title, values) in zip(panels[1:], own, strict=True):
            drawn = _draw_map(panel, picture, title, values, span)
    bar = figure.colorbar(drawn, ax=axes, location="bottom", aspect=45, shrink=0.8, pad=0.02)
    bar.outline.set_visible(False)
    bar.locator = canvas.library("ticker").MaxNLocator(4, symmetric=True)
    canvas.label(bar.ax, x=f"Contribution of a pixel to {wording.printable(e.scale)}")
    canvas.finish(axes[0, 0], None, show)
    return axes


def _as_explanation(source: Any, pixel_values: Any) -> Explanation:
    if not isinstance(source, Explanation):
        names = getattr(source, "output_names", None)
        if hasattr(source, "base_values"):  # shap's
            source, pixel_values = source.values, source.data
        if pixel_values is None:
            raise InputError("Pass the images as pixel_values, or pass an Explanation.")
        is_per_output = isinstance(source, list)
        values = np.stack(list(map(_host, source)), -1) if is_per_output else _host(source)
        images = _host(pixel_values)
        has_rows = images.ndim == 4 or (images.ndim == 3 and images.shape[-1] not in (1, 3))
        axes = ["row"] * has_rows + ["feature"] + ["position"] * (images.ndim - has_rows - 1)
        if values.shape[: images.ndim] != images.shape or values.ndim > images.ndim + 1:
            raise InputError(f"Values of shape {values.shape} do not fit images of {images.shape}.")
        axes += ["output"] * (values.ndim > images.ndim)
        source = Explanation(values, data=images, axes=axes)
        source.output_names = list(names) if np.ndim(names) == 1 else None  # type: ignore[arg-type]
    if sum(axis in ("feature", "position") for axis in source.axes) not in (2, 3):
        raise InputError(f"plots.image draws explanations of images, not of axes {source.axes}.")
    return source  # type: ignore[no-any-return]


def _host(array: Any) -> np.ndarray:
    return to_host(array.detach() if hasattr(array, "detach") else array)


def _channels_last(array: np.ndarray) -> np.ndarray:
    return np.moveaxis(array, 0, -1) if has_channels_first(array.shape) else np.atleast_3d(array)


def _maps(e: Explanation, output: Any, count: int) -> list[tuple[str, np.ndarray]]:
    """A title and (height, width) values for each output of one image that is drawn."""
    outputs = [output]
    if output is None and has_rival_outputs(e):
        totals = e.values.reshape(-1, e.size("output")).sum(axis=0)
        totals = totals if e.base_values is None else totals + e.base_values
        outputs = [e.output_labels[k] for k in np.argsort(-totals, kind="stable")[:count]]
    maps = []
    for label in outputs:
        one = one_output(e, label)[0]
        if not np.isfinite(one.values).all():
            raise InputError("The values are not all finite, so they cannot be drawn.")
        name = one.output_names[-1] if isinstance(one.output_names, list) else one.output_names
        name = label if name is None else name
        maps.append(("" if name is None else str(name), _channels_last(one.values).sum(axis=2)))
    return maps


def _pictures(e: Explanation, given: Any, count: int, plane: tuple[int, ...]) -> list[Any]:
    """The first images as RGB from 0 to 1."""
    images = e.encoded if given is None else given
    if images is None:
        return [None] * count
    pictures = []
    for one in images[:count] if "row" in e.axes else [images]:
        one = _host(one)
        is_last = one.shape[:2] == plane and (one.shape[1:] != plane or one.shape[-1] in (1, 3))
        one = np.atleast_3d(one) if is_last or one.ndim != 3 else np.moveaxis(one, 0, -1)
        if one.shape[:-1] != plane:
            raise InputError(f"An image of shape {one.shape} does not fit values of {plane}.")
        top = 255 if one.dtype.kind in "iu" and one.max() > 1 else 1
        one = np.nan_to_num(one[..., :3] if one.shape[2] in (3, 4) else one.mean(2, keepdims=True))
        low, high = float(one.min()), float(one.max())
        low, high = (0, top) if low >= 0 and high <= top else (low, high)
        pictures.append(np.broadcast_to((one - float(low)) / (high - low or 1), (*plane, 3)))
    if len(pictures) < count:
        raise InputError(f"There are {len(pictures)} images for {count} rows of values.")
    return pictures


def _draw_map(ax: canvas.Axes, picture: Any, title: str, values: np.ndarray, span: float) -> Any:
    drawn = ax.imshow(values, canvas.negative_to_positive(), vmin=-span, vmax=span)
    if picture is not None:
        ax.imshow(picture.mean(axis=2), "gray", alpha=0.25, vmin=0, vmax=1)
    ax.set_axis_off()
    literal(ax.set_title(wording.short(title, 26), fontsize="medium"))
    return drawn
