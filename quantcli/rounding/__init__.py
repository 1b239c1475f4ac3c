"""Turn float weights into integers, one algorithm a file."""
