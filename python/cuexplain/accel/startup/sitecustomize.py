"""Switches the accelerator on in a worker. ``install`` puts this folder on ``PYTHONPATH``."""

import importlib
import importlib.util
import os
import sys

# The child may be another Python, which has no cuexplain.
if os.environ.get("CUEXPLAIN_ACCEL") and importlib.util.find_spec("cuexplain"):
    importlib.import_module("cuexplain.accel").install(os.environ["CUEXPLAIN_ACCEL"])

# This file hides any other sitecustomize, which must still run.
sys.path[:] = [path for path in sys.path if os.path.abspath(path) != os.path.dirname(__file__)]
_this = sys.modules.pop(__name__)
if importlib.util.find_spec(__name__):
    importlib.import_module(__name__)
else:
    sys.modules[__name__] = _this
