"""Runs a Python script or module with shap's explainers on cuexplain."""

from __future__ import annotations

import argparse
import os
import runpy
import sys

from cuexplain import accel


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m cuexplain.accel",
        usage="%(prog)s [-v] (script.py | -m module) [arguments]",
        description=__doc__,
    )
    parser.add_argument(
        "-v", "--verbose", action="count", default=0, help="say where each call ran, and why"
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module")
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.command:
        parser.error("name a script to run")
    target = options.command[0]
    if not options.is_module and not os.path.exists(target):
        parser.error(f"there is no file {target!r}")

    accel.install(("warn", "info", "debug")[min(options.verbose, 2)])
    sys.argv[:] = options.command
    if options.is_module:
        runpy.run_module(target, run_name="__main__", alter_sys=True)
        return
    if not sys.flags.safe_path:  # as under Python itself, a script can import its neighbours
        sys.path[0] = os.path.dirname(os.path.realpath(target))
    runpy.run_path(target, run_name="__main__")


if __name__ == "__main__":
    main()
