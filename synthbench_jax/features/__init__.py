"""Feature distributions: the joint distribution of one row of X."""

from synthbench_jax.features.base import FeatureLaw
from synthbench_jax.features.copula import Copula
from synthbench_jax.features.gaussian import AR1, Covariance, Equicorrelated, Gaussian
from synthbench_jax.features.resampled import Resampled

__all__ = ["AR1", "Copula", "Covariance", "Equicorrelated", "FeatureLaw", "Gaussian", "Resampled"]
