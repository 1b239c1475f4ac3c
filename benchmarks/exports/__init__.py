"""Workloads that are whole exports. These files run in an environment with Optimum."""
