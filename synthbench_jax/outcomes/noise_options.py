"""The noise options of a DGP: `noise_std`, `snr` and `target_bayes_error`."""

import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from synthbench_jax import validation
from synthbench_jax.jax_utils.pytrees import register_dataclass
from synthbench_jax.numerics.root_finding import find_root, get_relative_tolerance
from synthbench_jax.outcomes.class_weights import ClassWeight, get_class_proportions
from synthbench_jax.validation import Scalar

_OPTION_NAMES = ("noise_std", "snr", "target_bayes_error")
_MAX_TARGET_DEVIATION = 1e-3  # A Bayes error that is further off counts as unreachable.


@register_dataclass
class NoiseOptions:
    """A DGP's preset noise level, and the options that replace it. At most one option is set.

    Attributes:
        preset_std: The noise standard deviation σ that applies if no option is set.
        noise_std: The requested σ, or None.
        snr: The requested ratio of the signal variance to the noise variance, or None.
        target_bayes_error: The requested Bayes error of class labels, or None.
    """

    preset_std: Scalar
    noise_std: Scalar | None
    snr: Scalar | None
    target_bayes_error: Scalar | None

    def get_active_option_name(self) -> str | None:
        """Return the name of the option that is set, or None."""
        return next((name for name in _OPTION_NAMES if getattr(self, name) is not None), None)

    def get_targets(self) -> dict[str, Scalar | None]:
        """Return the values of the three options, by name."""
        return {name: getattr(self, name) for name in _OPTION_NAMES}

    def get_fixed_std(self, dtype: DTypeLike) -> Array:
        """Return `noise_std` if it is set, and otherwise the preset σ, as a scalar array."""
        std = self.preset_std if self.noise_std is None else self.noise_std
        return validation.check_scalar("noise_std", std, dtype)

    def compute_std_for_snr(self, signal_variance: Array) -> Array:
        """Return the σ that gives the ratio `snr` for a signal with this variance."""
        snr = validation.check_scalar("snr", self.snr, signal_variance.dtype)
        return jnp.sqrt(signal_variance) / jnp.sqrt(snr)


def check_noise_options(
    noise_std: object, snr: object, target_bayes_error: object, *, is_classification: bool
) -> dict[str, Scalar]:
    """Validate the noise options, and return a dict with the one that is set, if any."""
    options = dict(zip(_OPTION_NAMES, (noise_std, snr, target_bayes_error), strict=True))
    options = {name: value for name, value in options.items() if value is not None}
    if len(options) > 1:
        raise ValueError(
            f"{' and '.join(options)} each set the noise level. "
            "Pass at most one of noise_std, snr and target_bayes_error."
        )
    if target_bayes_error is not None and not is_classification:
        raise ValueError(
            f"target_bayes_error={target_bayes_error} needs task_type='classification'. "
            "For regression use snr or noise_std."
        )
    upper_bound = math.inf if target_bayes_error is None else 1
    # Only regression allows a value of 0, and only for noise_std.
    strict = is_classification or noise_std is None
    return {
        name: validation.check_real(name, value, 0, upper_bound, strict=strict)
        for name, value in options.items()
    }


def mask_invalid_std(noise_std: Array) -> Array:
    """Return `noise_std` if it is positive and finite, and otherwise NaN.

    A traced option cannot be validated in advance, so this NaN is what makes `params.ok` False.
    """
    return jnp.where((noise_std > 0) & (noise_std < jnp.inf), noise_std, jnp.nan)


def solve_noise_std(
    compute_error: Callable[[Array], Array], target: Scalar, signal_std: Array, proportions: Array
) -> Array:
    """Solve for the noise level at which the Bayes error is `target`.

    Args:
        compute_error: A function from the noise standard deviation to the Bayes error.
        target: The requested Bayes error. It must be below the error of always predicting the
            largest class, which no noise level exceeds.
        signal_std: The standard deviation of the signal, which sets the range of the search.
        proportions: The (K,) class proportions.

    Returns:
        The scalar noise standard deviation, or NaN if there is no solution.
    """
    target = validation.check_scalar("target_bayes_error", target, signal_std.dtype)
    max_error = 1 - proportions.max()
    is_feasible = (target > 0) & (target < max_error) & (signal_std > 0)
    target = jnp.where(is_feasible, target, max_error / 2)
    signal_std = jnp.where(signal_std > 0, signal_std, 1)

    def compute_residual(log_ratio: Array) -> Array:
        return compute_error(signal_std * jnp.exp(log_ratio)) - target

    # This starting value is exact for two balanced classes and a normal signal.
    start = jnp.log(jnp.tan(math.pi / 2 * target / max_error))
    low, high = jnp.full_like(start, math.log(2e-4)), jnp.full_like(start, math.log(1e4))
    tolerance = 10 * get_relative_tolerance(target.dtype) * target
    root = find_root(compute_residual, start, low, high, tolerance)
    is_calibrated = is_feasible & (jnp.abs(compute_residual(root)) <= _MAX_TARGET_DEVIATION)
    return jnp.where(is_calibrated, signal_std * jnp.exp(root), jnp.nan)


def describe_unreachable_bayes_error(
    options: NoiseOptions, class_weight: ClassWeight, n_classes: int
) -> str:
    """Explain why `target_bayes_error` is unreachable, as a suffix for "Replicate 3 "."""
    target = np.asarray(options.target_bayes_error).item()
    max_error = 1 - float(get_class_proportions(class_weight, n_classes, "float32").max())
    if target >= max_error - 1e-6:
        reason = (
            f"always predicting the largest class has an error rate of {max_error:.4g}. "
            "Pass a lower target_bayes_error"
        )
    else:
        reason = (
            "no noise level gives its function that error at these class proportions. Meeting the "
            "proportions can split rows with equal f, as in a tree's leaf, which bounds the error "
            "from below. Increase target_bayes_error, change class_weight, or fix the function "
            "with random_state"
        )
    return f"cannot reach target_bayes_error={target:g}: {reason}."
