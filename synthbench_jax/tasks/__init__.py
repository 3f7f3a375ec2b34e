"""Streams of tasks, each with its own DGP, size and difficulty."""

from synthbench_jax.tasks.prior import TaskPrior

__all__ = ["TaskPrior"]
