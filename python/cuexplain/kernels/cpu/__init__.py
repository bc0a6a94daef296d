"""numba kernels. Each has a twin of the same signature in ``kernels.cuda``."""
