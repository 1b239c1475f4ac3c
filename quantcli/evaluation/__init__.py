"""Measure a model: output error, fused kernels and latency."""
