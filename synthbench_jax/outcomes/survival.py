"""Survival times under proportional hazards, with censoring."""

import math
from collections.abc import Callable, Mapping
from typing import ClassVar, override

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from synthbench_jax import validation
from synthbench_jax.components.base import is_built_in
from synthbench_jax.data.dataset import Dataset
from synthbench_jax.data.params import Params
from synthbench_jax.data.solved_targets import Targets
from synthbench_jax.dist.base import Distribution, require_distribution
from synthbench_jax.dist.exponential import PiecewiseExponential, compute_dropout_probability
from synthbench_jax.dist.survival import Proportional
from synthbench_jax.jax_utils.pytrees import create_unchecked
from synthbench_jax.numerics.functions import sum_rows
from synthbench_jax.numerics.root_finding import find_root, get_relative_tolerance
from synthbench_jax.outcomes.base import Outcome, SampleFactory, SampleSizeRule
from synthbench_jax.outcomes.calibration_sample import CalibrationSample
from synthbench_jax.outcomes.noise_sampler import Noise
from synthbench_jax.validation import Scalar

_LEGENDRE_NODES, _LEGENDRE_WEIGHTS = np.polynomial.legendre.leggauss(24)
# A quadrature rule on (0, 1) that is dense at both ends, where the time tends to 0 or to infinity.
_QUANTILE_NODES = (2 + 3 * _LEGENDRE_NODES - _LEGENDRE_NODES**3) / 4
_QUANTILE_WEIGHTS = 3 * (1 - _LEGENDRE_NODES**2) / 4 * _LEGENDRE_WEIGHTS
_CONCORDANCE_QUANTILE_COUNT = 1024
_MAX_HAZARD = 60  # The survival probability at this cumulative hazard is 1e-26.


class Survival(Outcome, key="survival"):
    """Right-censored survival times with hazard h₀(t) exp(f).

    A linear `coef` holds log hazard ratios. y is the observed time, and `data.event` is 1 where it
    is not censored. `data.truth["event_time"]` is the uncensored time, and `conditional` gives its
    distribution. `params.censoring_rate` is the rate of independent exponential censoring.

    Args:
        baseline: The distribution of the event time where f = 0, such as `dist.Weibull(1.5, 0.1)`.
            It must be continuous and positive.
        censoring: The population proportion of censored rows, from 0 to 0.999, including those
            censored at `max_time`. The default, None, censors only at `max_time`.
        max_time: The end of follow-up, above 0. The default, None, is no limit.
    """

    task: ClassVar[str] = "survival"
    hidden: ClassVar[tuple[str, ...]] = ("event_time",)
    reads_features: ClassVar[bool] = False
    sample_size_rule: ClassVar[SampleSizeRule] = "proportional"

    baseline: Distribution
    censoring: Scalar | None = None
    max_time: Scalar | None = None

    @override
    def validate(self) -> None:
        require_distribution("baseline", self.baseline)
        if not validation.is_traced(self.baseline) and not self.baseline.is_positive_continuous():
            raise ValueError(
                "baseline must be a continuous distribution of positive times, such as "
                f"dist.Weibull or dist.Gompertz, got {self.baseline!r}."
            )
        if self.censoring is not None:
            self.set(censoring=validation.check_real("censoring", self.censoring, 0, 0.999))
        if self.max_time is not None:
            self.set(max_time=validation.check_real("max_time", self.max_time, 0, strict=True))

    @override
    def conditional(self, params: Params, f: Array, X: Array) -> Distribution:
        return create_unchecked(
            Proportional, baseline=self.baseline.precompute_table(), log_ratio=f
        )

    @override
    def draw(self, params: Params, f: Array, X: Array, noise: Noise) -> Mapping[str, Array]:
        distribution = self.conditional(params, f, X)
        event_time = distribution.invert_cumulative_hazard(-jnp.log1p(-noise.uniform()))
        censoring_time = jnp.asarray(jnp.inf if self.max_time is None else self.max_time, f.dtype)
        if self.censoring is not None:
            rate = params.censoring_rate
            dropout_time = -jnp.log(noise.uniform("censoring")) / jnp.where(rate > 0, rate, 1)
            censoring_time = jnp.where(
                rate > 0, jnp.minimum(censoring_time, dropout_time), censoring_time
            )
        event = (event_time <= censoring_time).astype(jnp.int32)
        y = jnp.minimum(event_time, censoring_time)
        return {"y": y, "event": event, "event_time": event_time}

    @override
    def is_representable(self, params: Params, data: Dataset) -> Array:
        return (data.y > 0) & (data.y < jnp.inf)

    @override
    def solve_targets(
        self, params: Params, get_sample: SampleFactory, dtype: str
    ) -> Mapping[str, Array]:
        if self.censoring is None:
            return {"censoring_rate": jnp.zeros((), dtype)}
        sample = get_sample().coarsen_normal_grid()
        target = validation.check_scalar("censoring", self.censoring, dtype)
        baseline = self.baseline.precompute_table()
        # A piecewise hazard may leave a cured fraction, and is too irregular for the quadrature.
        is_piecewise = isinstance(baseline, PiecewiseExponential) and is_built_in(baseline)
        has_limit = self.max_time is not None or is_piecewise
        max_time = validation.check_scalar(
            "max_time", jnp.inf if self.max_time is None else self.max_time, dtype
        )

        def get_distribution(f: Array) -> Distribution:
            return create_unchecked(Proportional, baseline=baseline, log_ratio=f)

        def compute_final_hazard(f: Array) -> Array:
            """Return the cumulative hazard at `max_time`, clipped to keep its log finite."""
            if not has_limit:
                return jnp.full(1, _MAX_HAZARD, dtype)
            return jnp.clip(get_distribution(f).cumulative_hazard(max_time), 1e-26, _MAX_HAZARD)

        def compute_event_probability(tile: CalibrationSample) -> Array:
            """Return each point's probability of an event time before `max_time`."""
            return -jnp.expm1(-compute_final_hazard(tile.scores))

        def average_dropout_probability(tile: CalibrationSample, rate: Array) -> Array:
            """Return the mean probability that censoring at `rate` hides an event in follow-up."""
            if is_piecewise:
                assert isinstance(baseline, PiecewiseExponential)
                scaled_baseline = baseline._multiply_hazard(tile.scores)
                return tile.average(compute_dropout_probability(scaled_baseline, rate, max_time))
            nodes, weights = (
                jnp.asarray(x[:, None], dtype) for x in (_QUANTILE_NODES, _QUANTILE_WEIGHTS)
            )
            hazards = -jnp.log1p(-nodes * compute_event_probability(tile)[None])
            times = get_distribution(tile.scores[None]).invert_cumulative_hazard(hazards)
            # Censoring is certain by this time, so it can replace one that has overflowed.
            latest_time = lax.stop_gradient(_MAX_HAZARD / rate)
            times = jnp.where(times < latest_time, times, latest_time)
            event_probability = compute_event_probability(tile)
            return tile.average(event_probability * sum_rows(weights * -jnp.expm1(-rate * times)))

        min_censoring = jnp.zeros((), dtype)
        if has_limit:
            min_censoring = sample.sum_over_tiles(
                lambda tile: tile.average(1 - compute_event_probability(tile))
            )
        dropout_target = jnp.maximum(target - min_censoring, 1e-6)

        def compute_residual(log_rate: Array) -> Array:
            dropout = sample.sum_over_tiles(
                lambda tile: average_dropout_probability(tile, jnp.exp(log_rate))
            )
            return dropout - dropout_target

        mean = sample.mean[None]
        typical_hazard = jnp.minimum(compute_final_hazard(mean), 1) / 2
        (typical_time,) = get_distribution(mean).invert_cumulative_hazard(typical_hazard)
        start = jnp.log(dropout_target / (1 - target) / typical_time)
        bound = jnp.full_like(start, 0.9 * math.log(jnp.finfo(start.dtype).max))
        tolerance = 20 * get_relative_tolerance(start.dtype) * dropout_target
        root = find_root(compute_residual, start, -bound, bound, tolerance)
        rate = jnp.where(target > min_censoring, jnp.exp(root), 0)
        # A target just below `min_censoring` is within the calibration error, so it counts as met.
        is_calibrated = (target > min_censoring - 2e-3) & (jnp.abs(root) < bound - 1)
        return {
            "censoring_rate": jnp.where(is_calibrated, rate, jnp.nan),
            "least_censoring": min_censoring,
        }

    @override
    def needs_calibration_sample(self) -> bool:
        return self.censoring is not None

    @override
    def get_targets(self) -> Targets:
        return {} if self.censoring is None else super().get_targets()

    @override
    def floors(
        self, params: Params, points: SampleFactory, transition: Array | None
    ) -> dict[str, Array]:
        # The best concordance is E expit |f - f′|, here over pairs of evenly spaced quantiles of f.
        sample = points().sort_by_score()
        indices = jnp.arange(_CONCORDANCE_QUANTILE_COUNT, dtype=sample.scores.dtype)
        probabilities = (indices + 0.5) / _CONCORDANCE_QUANTILE_COUNT
        cumulative_weights = jnp.cumsum(sample.apply_weights(jnp.ones_like(sample.scores)))
        f = sample.scores[
            jnp.searchsorted(cumulative_weights, probabilities * cumulative_weights[-1])
        ]
        return {"max_concordance": jax.nn.sigmoid(jnp.abs(f[:, None] - f[None])).mean()}

    @override
    def describe_calibration_failure(self, dtype: str, get_params: Callable[[], Params]) -> str:
        if self.censoring is not None:
            min_censoring = float(get_params().least_censoring)
            if min_censoring > self.censoring and self.max_time is None:
                return (
                    f"cannot meet censoring={self.censoring}: the baseline's last rate is 0, so "
                    f"{min_censoring:.3f} of the rows have no event. Increase censoring."
                )
            if min_censoring > self.censoring:
                return (
                    f"cannot meet censoring={self.censoring}: max_time={self.max_time} alone "
                    f"censors {min_censoring:.3f} of the rows. Increase censoring or max_time."
                )
        baseline = self.baseline
        if (
            self.max_time is None
            and isinstance(baseline, PiecewiseExponential)
            and not baseline.has_finite_positive_variance()
        ):
            return (
                "has an infinite time, because the baseline's last rate is 0. Set max_time, or a "
                "censoring above the proportion of rows that have no event."
            )
        return (
            f"has a time that is not positive and finite in {dtype}. Reduce the scale of f so that "
            f"exp(f) does not overflow, and check that baseline={self.baseline!r} has positive "
            "support."
        )
