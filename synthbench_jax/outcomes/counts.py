"""Count targets with a log link: log E(y | x) = a + f."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import ClassVar, Self, override

import jax.numpy as jnp
from jax import Array

from synthbench_jax import validation
from synthbench_jax.components.static_values import StaticZero
from synthbench_jax.data.dataset import Dataset
from synthbench_jax.data.params import Params
from synthbench_jax.data.solved_targets import Targets
from synthbench_jax.dist.base import Distribution
from synthbench_jax.dist.gamma import Gamma
from synthbench_jax.dist.negative_binomial import MAX_DISPERSION, NegativeBinomial
from synthbench_jax.dist.poisson import MAX_RATE, Poisson
from synthbench_jax.jax_utils.pytrees import create_unchecked, replace_fields
from synthbench_jax.outcomes import calibration_sample
from synthbench_jax.outcomes.base import (
    Outcome,
    SampleFactory,
    SampleSizeRule,
    reject_intercept_conflict,
)
from synthbench_jax.outcomes.calibration_sample import CalibrationSample
from synthbench_jax.outcomes.noise_sampler import Noise
from synthbench_jax.validation import Scalar

_MIN_DISPERSION = 1e-3  # The smallest variance of the gamma factor.


class Counts(Outcome, key="counts"):
    """Int32 counts with mean μ = exp(a + f) and variance μ + dispersion · μ².

    A linear `coef` holds log rate ratios, and `params.intercept` is a. A μ above 1e9 is an error.

    Args:
        mean: The population mean of y, for which a is solved. It is above 0 and below 1e9. The
            default is None. Pass at most one of `mean` and `intercept`.
        intercept: The value of a. If neither this nor `mean` is set, a is 0.
        dispersion: The default, 0, gives the Poisson distribution. A value from 0.001 to 100 gives
            the negative binomial distribution.
    """

    task: ClassVar[str] = "count"
    reads_features: ClassVar[bool] = False
    sample_size_rule: ClassVar[SampleSizeRule] = calibration_sample.BASE_SAMPLE_SIZE

    mean: Scalar | None = None
    intercept: Scalar | None = None
    dispersion: Scalar = 0.0
    mixing: Gamma | None = dataclasses.field(default=None, init=False)

    @override
    def validate(self) -> None:
        reject_intercept_conflict(self.intercept, "mean", self.mean)
        if self.mean is not None:
            self.set(mean=validation.check_real("mean", self.mean, 0, MAX_RATE, strict=True))
        if self.intercept is not None:
            self.set(intercept=validation.check_real("intercept", self.intercept))
        dispersion = validation.check_real("dispersion", self.dispersion, 0, MAX_DISPERSION)
        if validation.is_traced(dispersion):
            validation.defer_condition(lambda: (dispersion == 0) | (dispersion >= _MIN_DISPERSION))
        if isinstance(dispersion, float) and 0 < dispersion < _MIN_DISPERSION:
            raise ValueError(
                f"dispersion must be 0 or at least {_MIN_DISPERSION}, got {dispersion}."
            )
        is_poisson = isinstance(dispersion, float) and dispersion == 0
        self.set(dispersion=StaticZero() if is_poisson else dispersion)

    @property
    @override
    def is_precomputed(self) -> bool:  # type: ignore[override]
        return self.mixing is not None or isinstance(self.dispersion, StaticZero)

    @override
    def precompute_table(self) -> Self:
        # A negative binomial count is a Poisson count whose rate has a gamma factor with mean 1.
        if self.is_precomputed:
            return self
        shape = 1 / jnp.maximum(self.dispersion, _MIN_DISPERSION)
        return replace_fields(
            self, mixing=create_unchecked(Gamma, shape=shape, rate=shape).precompute_table()
        )

    @override
    def conditional(self, params: Params, f: Array, X: Array) -> Distribution:
        rate = jnp.exp(params.intercept + f)
        if isinstance(self.dispersion, StaticZero):
            return create_unchecked(Poisson, rate=rate)
        dispersion = validation.check_scalar("dispersion", self.dispersion, f.dtype)
        return create_unchecked(NegativeBinomial, rate=rate, dispersion=dispersion)

    @override
    def draw(self, params: Params, f: Array, X: Array, noise: Noise) -> Array:
        rate = jnp.exp(params.intercept + f)
        if (mixing := self.precompute_table().mixing) is not None:
            rate *= jnp.where(self.dispersion > 0, mixing.from_normal(noise.normal("mixing")), 1)
        count = create_unchecked(Poisson, rate=rate).from_normal(noise.normal())
        return jnp.where(rate <= MAX_RATE, count, -1).astype(jnp.int32)

    @override
    def is_representable(self, params: Params, data: Dataset) -> Array:
        return data.y >= 0

    @override
    def solve_targets(
        self, params: Params, get_sample: SampleFactory, dtype: str
    ) -> Mapping[str, Array]:
        if self.mean is None:
            intercept = 0.0 if self.intercept is None else self.intercept
            return {"intercept": validation.check_scalar("intercept", intercept, dtype)}
        mean = validation.check_scalar("mean", self.mean, dtype)
        return {"intercept": jnp.log(mean) - _compute_log_mean_exp(get_sample(), 1)}

    @override
    def needs_calibration_sample(self) -> bool:
        return self.mean is not None

    @override
    def get_targets(self) -> Targets:
        return {**super().get_targets(), "dispersion": None}

    @override
    def get_default_sample_size(self) -> int:
        return calibration_sample.compute_default_sample_size(
            1, sets_snr=self.needs_calibration_sample()
        )

    def _compute_rate_moments(self, params: Params, sample: CalibrationSample) -> list[Array]:
        """Return E μ and E μ² over the population, for the rate μ = exp(a + f)."""
        return [jnp.exp(k * params.intercept + _compute_log_mean_exp(sample, k)) for k in (1, 2)]

    @override
    def floors(
        self, params: Params, points: SampleFactory, transition: Array | None
    ) -> dict[str, Array]:
        mean, mean_square = self._compute_rate_moments(params, points())
        dispersion = 0.0 if isinstance(self.dispersion, StaticZero) else self.dispersion
        dispersion = validation.check_scalar("dispersion", dispersion, mean.dtype)
        return {"noise_variance": mean + jnp.where(dispersion > 0, dispersion * mean_square, 0)}

    @override
    def compute_explained_variance(self, params: Params, sample: CalibrationSample) -> Array:
        mean, mean_square = self._compute_rate_moments(params, sample)
        return jnp.maximum(mean_square - mean**2, 0)

    @override
    def describe_calibration_failure(self, dtype: str, get_params: Callable[[], Params]) -> str:
        if self.mean is not None and not math.isfinite(get_params().intercept):
            return (
                f"cannot meet mean={self.mean}: exp(f) is so heavy-tailed that its mean is "
                "infinite or is dominated by a few rows. Reduce the scale of f, or set intercept "
                "instead of mean."
            )
        return (
            f"has a rate exp(a + f) that overflows: the limit is {MAX_RATE:.0e}. "
            "Reduce the scale of f, or lower mean or intercept."
        )


def _compute_log_mean_exp(sample: CalibrationSample, power: int) -> Array:
    """Return log E exp(power · f), or NaN if the sample cannot estimate the mean within 5%."""
    if sample.is_gaussian:
        return power**2 * sample.variance / 2
    sample = sample.concatenate_tiles()
    scores = sample.scores
    if sample.weights is not None:
        scores = jnp.where(sample.weights > 0, scores, -jnp.inf)
    exponents = power * scores
    max_exponent = exponents.max()
    return max_exponent + jnp.log(sample.estimate_positive_mean(jnp.exp(exponents - max_exponent)))
