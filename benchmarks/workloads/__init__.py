"""Builders of the workload folders. They need PyTorch, which the runner does not."""
