"""Outcomes: the distribution of the target y, given the value f of the true function."""

from synthbench_jax.outcomes.base import Outcome
from synthbench_jax.outcomes.calibration_sample import CalibrationSample
from synthbench_jax.outcomes.continuous import Continuous
from synthbench_jax.outcomes.counts import Counts
from synthbench_jax.outcomes.logistic import Logistic
from synthbench_jax.outcomes.noise_sampler import Noise
from synthbench_jax.outcomes.survival import Survival

__all__ = ["CalibrationSample", "Continuous", "Counts", "Logistic", "Noise", "Outcome", "Survival"]
