"""Numba kernels, with one sample in each SIMD lane."""
