"""Figures as images inside HTML, which need neither scripts nor a network."""

from __future__ import annotations

import base64
import html
import io
import warnings
from typing import Any

from cuexplain.plots import canvas


def image_tag(figure: Any, about: str) -> str:
    """An SVG image whose text the browser sets, so any script that it knows shows."""
    picture = io.BytesIO()
    settings = {"svg.fonttype": "none", "svg.hashsalt": "cuexplain"}
    with canvas.library("style").context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(picture, format="svg", dpi=160, metadata={"Date": None})
    source = "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()
    return f'<img alt="{html.escape(about)}" src="{source}" style="max-width:100%">'
