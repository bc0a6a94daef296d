"""``cuexplain explain`` against the library call that it wraps, and its peak memory."""

from __future__ import annotations

import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import cuexplain
from benchmarks import data
from benchmarks.harness import Result, timed

NAMES = [f"x{column}" for column in range(12)]
# Linux carries a parent's peak across exec, so a small parent of its own starts the command.
MEASURED = """import resource, subprocess, sys
subprocess.run([sys.executable, "-m", "cuexplain", *sys.argv[1:]], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def write_rows(path: Path, block: np.ndarray, copies: int) -> None:
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet as pq

    table = pa.table(list(block.T), names=NAMES)
    opened = pyarrow.csv.CSVWriter if path.suffix == ".csv" else pq.ParquetWriter
    with opened(str(path), table.schema) as writer:
        for _ in range(copies):
            writer.write_table(table)


def explain(model: Path, source: Path, output: Path, *options: str) -> tuple[float, float]:
    """Seconds and peak MiB of one whole process, start-up included."""
    arguments = ["explain", model, source, "-o", output, "--device", "cpu", "-j", "1", "-q"]
    arguments += options
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    start = time.perf_counter()
    peak = subprocess.check_output([sys.executable, "-c", MEASURED, *arguments], env=environment)
    return time.perf_counter() - start, int(peak) / (2**20 if sys.platform == "darwin" else 2**10)


def first_values(path: Path, n_rows: int) -> np.ndarray:
    import pandas as pd
    import pyarrow.parquet as pq

    if path.suffix == ".csv":
        return pd.read_csv(path, nrows=n_rows)[NAMES].to_numpy()
    return next(pq.ParquetFile(path).iter_batches(n_rows, columns=NAMES)).to_pandas().to_numpy()


def run(quick: bool = False) -> Iterator[Result]:
    if not all(map(importlib.util.find_spec, ("pyarrow", "xgboost"))):
        return
    import xgboost

    X, y = data.synthetic(5000 if quick else 500_000, len(NAMES))
    training = xgboost.DMatrix(X[:20_000], y[:20_000], feature_names=NAMES)
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.ubj")
        xgboost.train({"max_depth": 6}, training, 10 if quick else 100).save_model(model)
        explainer = cuexplain.TreeExplainer(model, device="cpu", n_jobs=1, silent=True)
        explainer.shap_values(X)
        library, wanted = timed(lambda: explainer.shap_values(X))
        for suffix, copies in ((".parquet", 1 if quick else 20), (".csv", 1 if quick else 6)):
            source, output = Path(folder, f"rows{suffix}"), Path(folder, f"values{suffix}")
            write_rows(source, X, copies)
            seconds, peak = explain(model, source, output)
            np.testing.assert_allclose(first_values(output, 1000), wanted[:1000], atol=1e-9)
            case = f"Command line, {len(X) * copies:,} rows, {suffix} in and out"
            note = "one thread explains; two others read and write"
            yield Result(case, "the library, in memory", seconds, library * copies, 0.5, note=note)
            yield Result(f"{case}: peak memory", "1 GiB", peak, 1024, 1, "MiB")
