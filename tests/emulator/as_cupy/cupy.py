"""With this folder on PYTHONPATH, ``import cupy`` gives the emulator in every process."""

import sys

from tests.emulator import fake_cupy

sys.modules[__name__] = fake_cupy
