"""The population treatment effects of a `CausalDGP`."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from synthbench_jax import validation
from synthbench_jax.components.jit import component_jit
from synthbench_jax.data.params import Params
from synthbench_jax.dgps.causal import CausalDGP, compute_row_truth
from synthbench_jax.dgps.designs import describe_undefined_population, mask_undefined_sample
from synthbench_jax.dgps.dispatch import limit_vmap_batch
from synthbench_jax.dgps.params_checks import check_params, require_solved_params
from synthbench_jax.features.population import sample_population
from synthbench_jax.outcomes import CalibrationSample
from synthbench_jax.sampling.keys import derive_fixed_key, fold_in
from synthbench_jax.truth import quasi_random

_ROWS_PER_BLOCK = 2**14
_BLOCK_COUNT = 32  # The blocks are independent, which gives the standard errors.
_MAX_RELATIVE_SE = 0.005  # Relative to the mean absolute value of the quantity that is averaged.


class TreatmentEffects(NamedTuple):
    """Population means of the difference between the potential outcomes, on the scale of y.

    Attributes:
        ate: The average treatment effect, a scalar array.
        att: The average treatment effect on the treated, a scalar array.
        treated_share: The proportion of the population that is treated, a scalar array.
    """

    ate: Array
    att: Array
    treated_share: Array


def treatment_effects(dgp: CausalDGP, params: Params) -> TreatmentEffects:
    """Compute the population's average treatment effects.

    They are estimated from 2¹⁹ quasi-random rows, and are exact for `Resampled` features.

    Args:
        dgp: A causal DGP.
        params: Its parameters, from `init` or from a dataset's `params`.

    Returns:
        The ATE, the ATT and the proportion treated, each a scalar array.

    Raises:
        TypeError: If `dgp` is not a `CausalDGP`.
        ValueError: If an effect is not finite, or is dominated by a few rows. Under a JAX
            transformation, that effect is NaN instead.
    """
    if not isinstance(dgp, CausalDGP):
        raise TypeError(f"treatment_effects needs a CausalDGP, got {validation.format_value(dgp)}.")
    require_solved_params(dgp, params)
    effects = _compute_treatment_effects(dgp, check_params(dgp, params))
    if not validation.is_traced(effects) and not np.isfinite(np.array(effects)).all():
        raise ValueError(
            f"treatment_effects cannot estimate the effects within {_MAX_RELATIVE_SE:.1%}: the "
            "mean of cate is not finite, or rests on a few rows, as when exp f is heavy-tailed. "
            "Scale f down."
            + describe_undefined_population(dgp.feature_distribution, lambda: params, dgp.dtype)
        )
    return effects


@component_jit()
def _compute_treatment_effects(dgp: CausalDGP, params: Params) -> TreatmentEffects:
    """Return the effects for validated arguments. Under `vmap`, it works block by block."""
    element_count = dgp.estimate_element_count(_ROWS_PER_BLOCK, params.n_features)
    return limit_vmap_batch(_integrate_effects, dgp, element_count)(dgp, params)


def _integrate_effects(dgp: CausalDGP, params: Params) -> TreatmentEffects:
    """Average the effects over the feature distribution, with NaN for an imprecise estimate."""
    distribution = dgp.feature_distribution
    normal_count = distribution.n_normals(params.n_features)

    def compute_integrands(X: Array) -> Array:
        truth = compute_row_truth(dgp, params, X)
        cate, propensity = truth["cate"], truth["propensity"]
        return jnp.stack([cate, propensity * cate, propensity])

    def average_integrands(X: Array) -> Array:
        """Return the three integrands' means and mean absolute values over X, shape (2, 3)."""
        integrands = compute_integrands(X)
        return jnp.stack([integrands.mean(axis=1), jnp.abs(integrands).mean(axis=1)])

    def average_block(block_index: Array) -> Array:
        key = fold_in(derive_fixed_key("effects"), block_index)
        sequence = quasi_random.generate_sobol_sequence(normal_count, _ROWS_PER_BLOCK)
        Z = quasi_random.draw_normals(key, sequence, normal_count, dgp.dtype)
        return average_integrands(sample_population(distribution, Z.T).astype(dgp.dtype))

    if (table := distribution.get_population(dgp.dtype)) is not None:
        ate, weighted_effect, treated_proportion = average_integrands(table)[0]
    else:
        block_indices = jnp.arange(_BLOCK_COUNT, dtype=jnp.int32)
        block_means, block_magnitudes = lax.map(average_block, block_indices).swapaxes(0, 1)
        standard_errors = block_means.std(axis=0, ddof=1) / _BLOCK_COUNT**0.5
        is_precise = standard_errors <= _MAX_RELATIVE_SE * block_magnitudes.mean(axis=0)
        estimates = CalibrationSample(jnp.where(is_precise, block_means.mean(axis=0), jnp.nan))
        ate, weighted_effect, treated_proportion = mask_undefined_sample(
            estimates, distribution, compute_integrands, params.n_features
        ).scores
    return TreatmentEffects(ate, weighted_effect / treated_proportion, treated_proportion)
