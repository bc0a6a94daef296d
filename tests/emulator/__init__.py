"""Runs the real CUDA sources and their real launch code on a machine without a GPU.

``fake_cupy`` stands in for CuPy and ``host_kernels`` builds each ``.cu`` file with the host's C++
compiler. Races between blocks and missing atomics are invisible here; only a GPU shows those.
"""
