"""Runs suites beside their peers, and writes their tables and the chart into docs/."""

from __future__ import annotations

import argparse
import importlib
import os
import pkgutil
import subprocess
import sys
import traceback
import warnings
from pathlib import Path

from benchmarks import suites

_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")


def run_suite(name: str, options: argparse.Namespace) -> None:
    from benchmarks import pages

    warnings.simplefilter("ignore")
    suite = importlib.import_module(f"benchmarks.suites.{name}")
    run = getattr(suite, "run_gpu" if options.gpu else "run", None)
    results = []
    try:
        for result in run(quick=options.quick) if run else ():
            print(pages.row(result), flush=True)
            results.append(result)
    finally:  # what was measured before a failure is still worth having
        if results and options.output:
            pages.write(options.output, name + "-gpu" * options.gpu, suite.__doc__ or name, results)


def main() -> int:
    names = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "suites", nargs="*", metavar="SUITE", help=f"of {', '.join(names)}; all by default"
    )
    parser.add_argument("--quick", action="store_true", help="tiny inputs, to see that it all runs")
    parser.add_argument("--large", action="store_true", help="add the cases that take minutes")
    parser.add_argument("--gpu", action="store_true", help="the GPU comparisons instead")
    parser.add_argument("--output", type=Path, help="a folder for the results in place of docs/")
    parser.add_argument("--in-process", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.suites) - set(names):
        parser.error(f"no such suite: {', '.join(sorted(unknown))}")
    if options.output is None and not options.quick:
        options.output = Path(__file__).parents[1] / "docs"
    if options.in_process:
        try:
            run_suite(options.suites[0], options)
        except ModuleNotFoundError:
            print(f"skipped: {traceback.format_exc(0).strip()}")
        return 0

    # A process for each suite: thread limits must be set before any library loads.
    environment = os.environ | ({} if options.gpu else dict.fromkeys(_THREAD_LIMITS, "1"))
    environment |= {"BENCHMARK_LARGE": "1"} if options.large else {}
    flags = ["--in-process"] + ["--quick"] * options.quick + ["--gpu"] * options.gpu
    flags += ["--output", str(options.output)] if options.output else []
    failed = []
    for name in options.suites or names:
        print(f"\n{name}", flush=True)
        if subprocess.run(
            [sys.executable, "-m", "benchmarks", name, *flags], env=environment
        ).returncode:
            failed.append(name)
    if failed:
        print("Failed:", ", ".join(failed))
    return len(failed)


if __name__ == "__main__":
    sys.exit(main())
