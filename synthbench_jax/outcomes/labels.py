"""The base class of a DGP's default class labels: their proportions and their noise level."""

from collections.abc import Callable, Mapping
from typing import ClassVar, override

import jax.numpy as jnp
import numpy as np
from jax import Array

from synthbench_jax import validation
from synthbench_jax.components.serialization import to_json_compatible
from synthbench_jax.data.params import Params
from synthbench_jax.data.solved_targets import Targets
from synthbench_jax.outcomes import calibration_sample, class_weights, noise_options
from synthbench_jax.outcomes.base import Outcome, SampleSizeRule, compute_bayes_error
from synthbench_jax.outcomes.calibration_sample import CalibrationSample
from synthbench_jax.outcomes.class_weights import ClassWeight
from synthbench_jax.outcomes.noise_options import NoiseOptions

_MIN_SAMPLED_PROPORTION = 1e-6  # A rarer class would have too few calibration points.


class ClassLabelOutcome(Outcome):
    """Labels of K classes with requested proportions. A subclass defines `solve_class_boundaries`.

    Args:
        n_classes: The number of classes, K.
        class_weight: The class proportions. A traced one may be 0, which removes that class.
        dial: The DGP's noise options.
    """

    reads_features: ClassVar[bool] = False
    sample_size_rule: ClassVar[SampleSizeRule] = "proportional"

    n_classes: int  # type: ignore[misc]
    class_weight: ClassWeight
    dial: NoiseOptions

    def solve_class_boundaries(
        self, noise_std: Array, sample: CalibrationSample, proportions: Array
    ) -> dict[str, Array]:
        """Solve for the thresholds or offsets that give each class its proportion.

        Args:
            noise_std: The scalar noise level τ.
            sample: The calibration sample.
            proportions: The (K,) requested class proportions.

        Returns:
            The arrays to add to `params`, by name. They hold NaN if there is no solution.
        """
        raise NotImplementedError

    @override
    def calibrate(self, points: CalibrationSample) -> Mapping[str, Array]:
        dtype, options = points.scores.dtype, self.dial
        signal_std = jnp.sqrt(points.variance)
        proportions = class_weights.get_class_proportions(self.class_weight, self.n_classes, dtype)

        def solve_arrays(noise_std: Array) -> dict[str, Array]:
            arrays = self.solve_class_boundaries(noise_std, points, proportions)
            is_finite = [jnp.isfinite(values).all() for values in arrays.values()]
            is_calibrated = jnp.stack(is_finite).all()
            is_calibrated &= points.is_gaussian or _can_sample_all_classes(proportions)
            return {**arrays, "noise_std": jnp.where(is_calibrated, noise_std, jnp.nan)}

        def compute_error(noise_std: Array) -> Array:
            return compute_bayes_error(self, Params(solve_arrays(noise_std), 0), points)

        if options.target_bayes_error is not None:
            noise_std = noise_options.solve_noise_std(
                compute_error, options.target_bayes_error, signal_std, proportions
            )
        elif options.snr is not None:
            noise_std = options.compute_std_for_snr(points.variance)
        elif options.noise_std is not None:
            noise_std = options.get_fixed_std(dtype)
        else:  # Class probabilities need some noise, even if the preset has none.
            preset_std = options.get_fixed_std(dtype)
            noise_std = jnp.where(preset_std == 0, 0.1 * signal_std, preset_std)
        return solve_arrays(noise_options.mask_invalid_std(noise_std))

    @override
    def get_targets(self) -> Targets:
        return {
            **class_weights.get_targets(self.class_weight, self.n_classes),
            **self.dial.get_targets(),
        }

    @override
    def get_default_sample_size(self) -> int:
        min_proportion = class_weights.get_min_proportion(self.class_weight, self.n_classes)
        target = self.dial.target_bayes_error
        if target is not None and not validation.is_traced(target):
            # Estimating a small error rate needs as many points as a rare class does.
            min_target = float(np.min(np.asarray(target)))
            min_proportion = min(min_proportion, 10 * min_target / self.n_classes)
        return calibration_sample.compute_default_sample_size(
            min_proportion, sets_snr=self.dial.snr is not None
        )

    @override
    def describe_calibration_failure(self, dtype: str, get_params: Callable[[], Params]) -> str:
        min_proportion = class_weights.get_min_proportion(self.class_weight, self.n_classes)
        if min_proportion < _MIN_SAMPLED_PROPORTION:
            return (
                f"cannot meet class_weight={to_json_compatible(self.class_weight)}: "
                "only a binary linear DGP on normal features supports a class proportion below "
                f"{_MIN_SAMPLED_PROPORTION}."
            )
        if self.dial.target_bayes_error is not None:
            return noise_options.describe_unreachable_bayes_error(
                self.dial, self.class_weight, self.n_classes
            )
        if self.dial.snr is not None:
            return (
                f"cannot meet snr={self.dial.snr}: its signal is constant or not finite, the "
                "signal's variance is infinite or too heavy-tailed to estimate, or snr is too high."
            )
        return (
            f"cannot meet class_weight={to_json_compatible(self.class_weight)}: "
            "its signal is constant or not finite, or the noise is too small relative to the "
            "signal. Increase noise_std."
        )


def _can_sample_all_classes(proportions: Array) -> Array:
    """Return whether every class is either empty or frequent enough to calibrate on a sample."""
    return ((proportions == 0) | (proportions >= 0.99 * _MIN_SAMPLED_PROPORTION)).all()
