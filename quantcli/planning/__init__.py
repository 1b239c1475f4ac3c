"""Decide each layer's precision, and why. A plan is plain data."""
