"""Launchers of the CUDA kernels. Each has a twin of the same signature in ``kernels.cpu``."""
