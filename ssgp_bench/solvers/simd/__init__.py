"""SIMD vectors for Numba."""
