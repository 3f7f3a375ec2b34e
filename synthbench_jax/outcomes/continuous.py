"""Continuous targets with additive noise: y = f + σ s(x) ε."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Self, override

import jax.numpy as jnp
from jax import Array

from synthbench_jax import validation
from synthbench_jax.data.dataset import Dataset
from synthbench_jax.data.params import Params
from synthbench_jax.data.solved_targets import Targets
from synthbench_jax.dist.base import Distribution, require_distribution
from synthbench_jax.dist.normal import Normal
from synthbench_jax.dist.scaled import Scaled
from synthbench_jax.jax_utils.pytrees import create_unchecked, replace_fields
from synthbench_jax.outcomes import calibration_sample, function_options, noise_options
from synthbench_jax.outcomes.base import Outcome, SampleFactory, SampleSizeRule
from synthbench_jax.outcomes.calibration_sample import CalibrationSample
from synthbench_jax.outcomes.function_options import FunctionOption
from synthbench_jax.outcomes.noise_options import NoiseOptions
from synthbench_jax.outcomes.noise_sampler import Noise


class Continuous(Outcome, key="continuous"):
    """Continuous targets y = f + σ s(x) ε, where the DGP's `noise_std` or `snr` sets σ.

    `params.noise_std` is σ. The metadata's `noise_variance` and `snr` use the mean of σ² s(x)².

    Args:
        noise: The distribution of ε, which is standardised to mean 0 and variance 1. Its variance
            must be finite and positive. The default, None, is the normal distribution.
        scale: The heteroscedastic factor s: a function from X (n, p) to (n,) values, a constant,
            or a DGP whose function is log s. The default, None, is 1.
    """

    noise: Distribution | None = None
    scale: FunctionOption | None = None
    dial: NoiseOptions = dataclasses.field(default=None, init=False)  # type: ignore[assignment]

    @override
    def validate(self) -> None:
        if self.noise is not None:
            require_distribution("noise", self.noise)
            if (
                not validation.is_traced(self.noise)
                and not self.noise.has_finite_positive_variance()
            ):
                raise ValueError(f"noise must have a finite variance above 0, got {self.noise!r}.")
        if self.scale is not None:
            self.set(scale=function_options.check_function_option("scale", self.scale))

    @property
    def reads_features(self) -> bool:  # type: ignore[override]
        """Whether the noise depends on X, which it does if `scale` is set."""
        return self.scale is not None

    @property
    @override
    def sample_size_rule(self) -> SampleSizeRule:  # type: ignore[override]
        return "default" if self.reads_features else "proportional"

    @property
    @override
    def functions_by_option(self) -> Mapping[str, FunctionOption | None]:
        return {"scale": self.scale}

    @override
    def apply_noise_options(self, options: NoiseOptions) -> Self:
        return replace_fields(self, dial=options)

    def _compute_scales(self, params: Params, X: Array) -> Array:
        """Return the (n,) factors s(x). The option `scale` must be set."""
        assert self.scale is not None
        values = function_options.evaluate_option("scale", self.scale, params.arrays, X)
        return jnp.exp(values) if function_options.has_function(self.scale) else jnp.abs(values)

    def _compute_mean_squared_scale(
        self, params: Params, get_sample: SampleFactory
    ) -> Array | float:
        """Return E s(X)², or NaN if the calibration sample cannot estimate it within 5%."""
        if self.scale is None:
            return 1.0
        sample = get_sample().concatenate_tiles()
        return sample.estimate_positive_mean(self._compute_scales(params, sample.X) ** 2)

    @override
    def conditional(self, params: Params, f: Array, X: Array) -> Distribution:
        std = params.noise_std
        if self.scale is not None:
            std = std * self._compute_scales(params, X)
        if self.noise is None or type(self.noise) is Normal:
            return create_unchecked(Normal, loc=f, scale=std)
        return create_unchecked(Scaled, form=self.noise, loc=f, scale=std)

    @override
    def draw(self, params: Params, f: Array, X: Array, noise: Noise) -> Array:
        return self.conditional(params, f, X).from_normal(noise.normal())

    @override
    def solve_targets(
        self, params: Params, get_sample: SampleFactory, dtype: str
    ) -> Mapping[str, Array]:
        if self.dial.snr is None:
            noise_std = self.dial.get_fixed_std(dtype)
        else:
            sample = get_sample()
            variance = sample.variance / self._compute_mean_squared_scale(params, lambda: sample)
            noise_std = noise_options.mask_invalid_std(self.dial.compute_std_for_snr(variance))
        # `validate` cannot check the variance of a traced or user-defined distribution.
        if self.noise is not None:
            noise_std = jnp.where(self._has_valid_noise_variance(), noise_std, jnp.nan)
        return {"noise_std": noise_std}

    def _has_valid_noise_variance(self) -> Array:
        """Return whether the variance of `noise` is finite and positive, as a boolean array."""
        variance = jnp.asarray(1 if self.noise is None else self.noise.variance)
        return (variance > 0) & jnp.isfinite(variance)

    @override
    def needs_calibration_sample(self) -> bool:
        return self.dial.snr is not None

    @override
    def get_targets(self) -> Targets:
        return {**self.dial.get_targets(), "scale": None if self.dial.snr is None else self.scale}

    @override
    def get_default_sample_size(self) -> int:
        return calibration_sample.compute_default_sample_size(
            1, sets_snr=self.needs_calibration_sample()
        )

    @override
    def floors(
        self, params: Params, points: SampleFactory, transition: Array | None
    ) -> dict[str, Array]:
        variance = params.noise_std**2 * self._compute_mean_squared_scale(params, points)
        return {"noise_variance": variance}

    @override
    def compute_explained_variance(self, params: Params, sample: CalibrationSample) -> Array:
        return sample.estimate_variance()

    @override
    def is_representable(self, params: Params, data: Dataset) -> Array:
        # Within this limit, rounding y adds about 1% or less to the noise variance.
        f = data.signal
        float_spacing = jnp.finfo(f.dtype).eps * jnp.abs(f[:32]).mean()
        keeps_noise = (params.noise_std == 0) | ~(4 * float_spacing > jnp.abs(params.noise_std))
        return keeps_noise if self.scale is None else keeps_noise & jnp.isfinite(data.y)

    @override
    def describe_calibration_failure(self, dtype: str, get_params: Callable[[], Params]) -> str:
        if not self._has_valid_noise_variance():
            return f"needs noise with a finite variance above 0, got noise={self.noise!r}."
        if dtype == "float64":
            advice = "Increase the noise or reduce the scale of f."
        else:
            advice = "Increase the noise, reduce the scale of f, or pass dtype='float64'."
        if self.scale is not None:
            advice += " Or bound the option scale, which may be too heavy-tailed to average."
        if self.dial.snr is None:
            return f"has a signal so large that its noise is lost in {dtype}'s rounding. {advice}"
        return (
            f"cannot meet snr={self.dial.snr}: its signal is constant or not finite, the signal's "
            "variance is infinite or too heavy-tailed to estimate, or the noise would be lost in "
            f"{dtype}'s rounding. Set noise_std if the variance is the cause. {advice}"
        )
