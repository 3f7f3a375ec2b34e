"""Binary labels from a logistic model: logit P(y = 1 | x) = a + b f."""

import math
from collections.abc import Callable, Mapping
from typing import ClassVar, override

import jax
import jax.numpy as jnp
from jax import Array

from synthbench_jax import validation
from synthbench_jax.data.params import Params
from synthbench_jax.dist.class_labels import Classes
from synthbench_jax.numerics.functions import matmul
from synthbench_jax.numerics.root_finding import find_root, get_relative_tolerance
from synthbench_jax.outcomes import calibration_sample, class_weights
from synthbench_jax.outcomes.base import (
    Outcome,
    SampleFactory,
    SampleSizeRule,
    reject_intercept_conflict,
)
from synthbench_jax.outcomes.calibration_sample import CalibrationSample
from synthbench_jax.outcomes.noise_sampler import Noise
from synthbench_jax.validation import Scalar

# With a larger standard deviation of b f, too few calibration points lie near the boundary.
_MAX_LOGIT_STD = 100


class Logistic(Outcome, key="logistic"):
    """Binary labels with logit P(y = 1 | x) = a + b f.

    `params.intercept` is a, and `params.slope` is b. A linear or sparse `params.coef` already
    includes b, so it holds log odds ratios, and its `params.slope` is 1.

    Args:
        prevalence: The population proportion of class 1, from 1e-5 to 1 - 1e-5, for which a is
            solved. It is 0.5 unless this or `intercept` is set. Pass at most one of the two.
        intercept: The value of a. The default, None, solves for it.
        auc: The AUC of the true probabilities, above 0.5 and below 1, for which b is solved. The
            default, None, leaves b at 1.
    """

    n_classes: ClassVar[int] = 2
    reads_features: ClassVar[bool] = False
    has_slope: ClassVar[bool] = True
    sample_size_rule: ClassVar[SampleSizeRule] = "proportional"

    prevalence: Scalar | None = None
    intercept: Scalar | None = None
    auc: Scalar | None = None

    @override
    def validate(self) -> None:
        reject_intercept_conflict(self.intercept, "prevalence", self.prevalence)
        if self.prevalence is not None:
            self.set(
                prevalence=validation.check_real("prevalence", self.prevalence, 1e-5, 1 - 1e-5)
            )
        if self.intercept is not None:
            self.set(intercept=validation.check_real("intercept", self.intercept))
        if self.auc is not None:
            self.set(auc=validation.check_real("auc", self.auc, 0.5, 1, strict=True))

    @property
    def _target_prevalence(self) -> Scalar:
        """The option `prevalence`, or its default."""
        return 0.5 if self.prevalence is None else self.prevalence

    def _compute_logits(self, params: Params, f: Array) -> Array:
        """Return the (n,) log odds of class 1, a + b f."""
        return params.intercept + params.slope * f

    @override
    def conditional(self, params: Params, f: Array, X: Array) -> Classes:
        logits = self._compute_logits(params, f)
        return Classes(jax.nn.log_sigmoid(jnp.stack([-logits, logits])).T)

    @override
    def proba(self, params: Params, f: Array, X: Array) -> Array:
        logits = self._compute_logits(params, f)
        return jax.nn.sigmoid(jnp.stack([-logits, logits]))

    @override
    def draw(self, params: Params, f: Array, X: Array, noise: Noise) -> Array:
        return noise.uniform() > jax.nn.sigmoid(-self._compute_logits(params, f))

    def _resolve_intercept(self, sample: CalibrationSample, slope: Array) -> Array:
        """Return the option `intercept` if it is set, or else solve for the prevalence."""
        if self.intercept is not None:
            return validation.check_scalar("intercept", self.intercept, slope.dtype)
        prevalence = validation.check_scalar("prevalence", self._target_prevalence, slope.dtype)
        return solve_intercept(prevalence, sample, slope)

    @override
    def solve_targets(
        self, params: Params, get_sample: SampleFactory, dtype: str
    ) -> Mapping[str, Array]:
        one = jnp.ones((), dtype)
        if self.auc is None:
            sample = (
                get_sample() if self.needs_calibration_sample() else CalibrationSample(one[None])
            )
            return {"intercept": self._resolve_intercept(sample, one), "slope": one}
        sample = get_sample().sort_by_score()
        target = validation.check_scalar("auc", self.auc, dtype)
        signal_std = jnp.sqrt(sample.variance)
        signal_std = jnp.where(signal_std > 0, signal_std, 1)

        def solve_arrays(log_logit_std: Array) -> dict[str, Array]:
            slope = jnp.exp(log_logit_std) / signal_std
            intercept = self._resolve_intercept(sample, slope)
            logits = intercept + slope * sample.scores
            auc = _compute_auc(sample, jax.nn.sigmoid(jnp.stack([-logits, logits])))
            return {"intercept": intercept, "slope": slope, "auc": auc}

        def compute_residual(log_logit_std: Array) -> Array:
            return solve_arrays(log_logit_std)["auc"] - target

        low, high = -14 * one, math.log(_MAX_LOGIT_STD) * one
        start = jnp.log(1.3 * jnp.log(target / (1 - target)))
        tolerance = 10 * get_relative_tolerance(one.dtype) * one
        arrays = solve_arrays(find_root(compute_residual, start, low, high, tolerance))
        # For an unreachable target, the search ends at a bound and misses.
        is_calibrated = jnp.abs(arrays["auc"] - target) < 1e-3
        return {**arrays, "slope": jnp.where(is_calibrated, arrays["slope"], jnp.nan)}

    @property
    @override
    def sorts_calibration_sample(self) -> bool:  # type: ignore[override]
        return self.auc is not None

    @override
    def needs_calibration_sample(self) -> bool:
        return self.intercept is None or self.auc is not None

    @override
    def get_default_sample_size(self) -> int:
        min_proportion = class_weights.get_min_proportion(self._target_prevalence, 2)
        return calibration_sample.compute_default_sample_size(min_proportion, sets_snr=False)

    @override
    def floors(
        self, params: Params, points: SampleFactory, transition: Array | None
    ) -> dict[str, Array]:
        sample = points().sort_by_score()
        proba = self.proba(params, sample.scores, sample.X)
        proba = proba if transition is None else matmul(transition.T, proba)
        auc = _compute_auc(sample, proba)
        return {
            "bayes_error_analytic": sample.average(jnp.minimum(*proba)),
            "max_auc": jnp.maximum(auc, 1 - auc),
            "min_log_loss": sample.average(jax.scipy.special.entr(proba).sum(axis=0)),
        }

    @override
    def describe_calibration_failure(self, dtype: str, get_params: Callable[[], Params]) -> str:
        if self.auc is None or not math.isfinite(max_auc := float(get_params().auc)):
            return f"cannot meet the targets of {self!r}: its signal is not finite."
        return (
            f"cannot reach auc={self.auc}: with its function, the AUC lies between 0.5 and "
            f"{max_auc:.4f}. Rows with equal f, as in a tree's leaf, cannot be ranked."
        )


def solve_intercept(prevalence: Array, sample: CalibrationSample, slope: Array) -> Array:
    """Solve for the intercept a at which the mean of expit(a + slope · f) is `prevalence`."""
    # The equation is written for the rarer class, whose probability float32 holds precisely.
    sign = jnp.where(prevalence <= 0.5, 1, -1).astype(prevalence.dtype)
    minority_proportion = jnp.minimum(prevalence, 1 - prevalence)

    def compute_residual(intercept: Array) -> Array:
        def average_probability(tile: CalibrationSample) -> Array:
            return tile.average(jax.nn.sigmoid(sign * (intercept + slope * tile.scores)))

        return sign * (sample.sum_over_tiles(average_probability) - minority_proportion)

    centre = -slope * sample.mean
    variance = slope**2 * sample.compute_sample_variance()
    log_odds = jnp.log(prevalence / (1 - prevalence))
    # By Chebyshev's inequality, the root is within this distance of the centre.
    half_width = jnp.sqrt(2 * variance / minority_proportion) + jnp.abs(log_odds) + 2
    start = centre + log_odds * jnp.sqrt(1 + 0.35 * variance)
    low, high = centre - half_width, centre + half_width
    tolerance = get_relative_tolerance(prevalence.dtype) * minority_proportion
    return find_root(compute_residual, start, low, high, tolerance)


def _compute_auc(sorted_sample: CalibrationSample, proba: Array) -> Array:
    """Return the AUC of f, for a sample that is sorted by f, with (2, m) class probabilities."""
    controls, cases = sorted_sample.apply_weights(proba)
    return (cases * (jnp.cumsum(controls) - controls / 2)).sum() / (cases.sum() * controls.sum())
