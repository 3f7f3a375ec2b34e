"""The public pipeline, its result classes, and replay from metadata."""

from synthbench_jax.pipeline.pipeline import BenchPipeline, replay
from synthbench_jax.pipeline.replicates import Replicates
from synthbench_jax.pipeline.result import BenchResult

__all__ = ["BenchPipeline", "BenchResult", "Replicates", "replay"]
