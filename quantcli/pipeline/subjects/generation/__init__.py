"""Exports that generate text, and the loop that runs them."""
