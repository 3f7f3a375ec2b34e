"""Univariate distributions, for marginals, noise and survival baselines.

Each has `mean`, `variance`, `cdf(y)`, `quantile(q)` and `log_prob(y)`, which agree with
`scipy.stats` to about four digits in float32, out to tail probabilities of 1e-6. Parameters are
pytree leaves, so `jax.vmap` and `jax.grad` apply to them. Values are sampled by inverse CDF, so
conditions with different distributions keep their common random numbers.
"""

from synthbench_jax.dist.beta import Beta
from synthbench_jax.dist.binomial import Binomial
from synthbench_jax.dist.discrete import Bernoulli, Categorical
from synthbench_jax.dist.exponential import Exponential, PiecewiseExponential
from synthbench_jax.dist.gamma import Gamma
from synthbench_jax.dist.negative_binomial import NegativeBinomial
from synthbench_jax.dist.normal import LogNormal, Normal
from synthbench_jax.dist.poisson import Poisson
from synthbench_jax.dist.student import StudentT
from synthbench_jax.dist.survival import Gompertz, Weibull
from synthbench_jax.dist.uniform_laplace import Laplace, Uniform

__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Exponential",
    "Gamma",
    "Gompertz",
    "Laplace",
    "LogNormal",
    "NegativeBinomial",
    "Normal",
    "PiecewiseExponential",
    "Poisson",
    "StudentT",
    "Uniform",
    "Weibull",
]
