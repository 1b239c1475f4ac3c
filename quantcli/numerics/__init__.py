"""Scales, zero points, block formats and gradient kernels. NumPy only."""
