"""Results as data frames."""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping
from typing import Any

import narwhals.stable.v2 as nw

from cuexplain.core.device import to_host
from cuexplain.core.errors import check_choice, require

_LIBRARIES = ("pandas", "polars", "pyarrow", "cudf")


def make_frame(columns: Mapping[str, Any], library: str | None = None, index: Any = None) -> Any:
    """A frame of ``library``, by default the first installed of pandas, polars and PyArrow."""
    library = library or next(filter(importlib.util.find_spec, _LIBRARIES), "pandas")
    check_choice("library", library, _LIBRARIES)
    module = require(library)
    if library != "cudf":
        columns = {k: v if isinstance(v, list) else to_host(v) for k, v in columns.items()}
        index = index.to_pandas() if hasattr(index, "to_pandas") else index
    if library in ("polars", "pyarrow"):
        are_objects = {k for k, v in columns.items() if not isinstance(v, list) and v.dtype == "O"}
        columns = {k: v.tolist() if k in are_objects else v for k, v in columns.items()}
        return nw.from_dict(columns, backend=module).to_native()
    frame = module.DataFrame(dict(columns))
    if index is not None:
        frame.index = index
    return frame
