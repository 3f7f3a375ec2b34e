"""Simulation studies: methods × conditions × replicates, and their performance measures."""

from synthbench_jax.studies.design.grid import grid
from synthbench_jax.studies.limit import estimate_limit
from synthbench_jax.studies.methods.base import host
from synthbench_jax.studies.methods.sklearn_method import wrap_estimator
from synthbench_jax.studies.results.performance import performance
from synthbench_jax.studies.sample_size import SampleSize, solve_sample_size
from synthbench_jax.studies.simulation import simulate
from synthbench_jax.studies.study import Study

__all__ = [
    "SampleSize",
    "Study",
    "estimate_limit",
    "grid",
    "host",
    "performance",
    "simulate",
    "solve_sample_size",
    "wrap_estimator",
]
