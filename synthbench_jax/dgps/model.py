"""Evaluate a `BaseDGP`'s function, and represent the distribution of f(X)."""

import dataclasses
from typing import TYPE_CHECKING, Any, Self

import jax.numpy as jnp
from jax import Array

from synthbench_jax.components.user_code import has_user_code
from synthbench_jax.data.params import Params, to_column_order, to_input_order
from synthbench_jax.dgps.calibration import Calibration, get_calibration_tile_size
from synthbench_jax.dgps.closed_forms import ClosedForms, get_closed_forms
from synthbench_jax.dgps.designs import mask_undefined_sample
from synthbench_jax.dgps.function_inputs import standardize_columns
from synthbench_jax.dgps.outcome_model import sample_population_scores
from synthbench_jax.dgps.row_block import transform_normals
from synthbench_jax.dgps.variance import estimate_variance, select_variance
from synthbench_jax.features import FeatureLaw
from synthbench_jax.features.marginals import has_light_tails
from synthbench_jax.features.population import is_design
from synthbench_jax.jax_utils.batching import map_rows
from synthbench_jax.outcomes import CalibrationSample, Outcome
from synthbench_jax.sampling.keys import derive_stream_key

if TYPE_CHECKING:
    from synthbench_jax.dgps.function_dgp import BaseDGP


@dataclasses.dataclass(frozen=True)
class Model:
    """The features, function and outcome of a `BaseDGP`.

    Its methods take validated arguments, and are meant to be traced.
    """

    dgp: BaseDGP
    features: FeatureLaw
    outcome: Outcome
    forms: ClosedForms[Any]

    @classmethod
    def from_dgp(cls, dgp: BaseDGP) -> Self:
        """Resolve the defaults of a DGP's features and outcome, and select its closed forms."""
        return cls(dgp, dgp.feature_distribution, dgp.effective_outcome, get_closed_forms(dgp))

    def apply_marginals(self, params: Params, X: Array) -> Array:
        """Apply the family's `marginals` to Gaussian features X (n, p). Others are unchanged."""
        if not (self.dgp.has_marginals and self.features.gaussian):
            return X
        return to_column_order(params, self.dgp.marginals(to_input_order(params, X)))

    def transform_normals(self, params: Params, Z: Array, *, is_population: bool = True) -> Array:
        """Turn independent normals (n, ·) into rows of the population, or else of one dataset."""
        return transform_normals(self.features, Z, params.n_features, is_population=is_population)

    def compute_scores(self, params: Params, X: Array) -> Array:
        """Return f(X), (n,) or (n, K), from one call of the family's `evaluate`."""
        scores = self.dgp.evaluate(params, to_input_order(params, standardize_columns(params, X)))
        if jnp.shape(scores) != (expected_shape := (len(X), *self.dgp.class_axis)):
            raise ValueError(
                f"The function of {type(self.dgp).__name__} must return shape {expected_shape} "
                f"from evaluate for {len(X)} rows, got {jnp.shape(scores)}."
            )
        return scores.astype(self.dgp.dtype)

    def compute_signal(self, params: Params, X: Array) -> Array:
        """Return f(X), (n,) or (n, K), evaluating a large X in blocks to bound the memory."""
        row_elements = self.dgp.count_row_elements(X.shape[1])
        return map_rows(lambda X: self.compute_scores(params, X), X, row_elements)

    @property
    def sets_snr_of_user_function(self) -> bool:
        """Whether `snr` applies to a user's fixed f, which can be heavy-tailed on any columns."""
        return self.dgp.snr is not None and not self.dgp.is_drawn and has_user_code(self.dgp)

    def sample_scores(
        self, params: Params, calibration: Calibration, *, with_rows: bool, with_variance: bool
    ) -> CalibrationSample:
        """Return a sample that represents the distribution of f(X).

        Args:
            params: The function.
            calibration: The key and size of the sample.
            with_rows: Whether the sample must hold X too, which excludes closed forms.
            with_variance: Whether its `variance` must be accurate on skewed columns and columns
                with rare values.
        """
        dtype, n_features = self.dgp.dtype, params.n_features
        is_finite = self.features.get_population(dtype) is not None

        def evaluate(X: Array) -> CalibrationSample:
            X = self.apply_marginals(params, X)
            rows: Any = X if with_rows or is_finite else None
            return CalibrationSample(self.compute_signal(params, X).T, X=rows)

        sample = None
        if not (with_rows or is_finite):
            sample = self.forms.build_calibration_sample(calibration.key, params, calibration.size)
        sample = sample or sample_population_scores(self.dgp, evaluate, calibration, n_features)
        if is_finite or not (with_variance or self.features.gaussian):
            return sample
        variance = self.forms.compute_variance(params)
        if variance is None:
            variance = self._estimate_heavy_tailed_variance(params, sample, calibration)
        return dataclasses.replace(sample, exact_variance=variance)

    def sample_for_calibration(self, params: Params, calibration: Calibration) -> CalibrationSample:
        """Return the sample of f(X) on which the outcome's targets are solved."""
        with_rows = self.outcome.reads_features
        # An edited function may no longer be odd.
        is_symmetric = (
            calibration.is_new_function
            and not with_rows
            and self.forms.is_odd()
            and self.features.symmetric
        )
        sample = self.sample_scores(
            params,
            (calibration.with_half_size() if is_symmetric else calibration).with_prime_size(),
            with_rows=with_rows,
            with_variance=self.dgp.snr is not None,
        )
        return self._mask_undefined(
            params, sample.append_negated_scores() if is_symmetric else sample
        )

    def sample_for_truth(
        self, params: Params, size: int, with_rows: bool = False, *, with_variance: bool = False
    ) -> CalibrationSample:
        """Return the sample of f(X) for population quantities. Its rows are always the same."""
        calibration = Calibration.with_truth_key(size, self.dgp.dtype)
        sample = self.sample_scores(
            params, calibration, with_rows=with_rows, with_variance=with_variance
        )
        return self._mask_undefined(params, sample)

    def _mask_undefined(self, params: Params, sample: CalibrationSample) -> CalibrationSample:
        """Return `sample`, with NaN scores if f reads a column that changes with the row count."""
        return mask_undefined_sample(
            sample, self.features, lambda X: self.compute_scores(params, X).T, params.n_features
        )

    def _estimate_heavy_tailed_variance(
        self, params: Params, sample: CalibrationSample, calibration: Calibration
    ) -> Array | None:
        """Estimate var f(X) by importance sampling, or return None where `sample` suffices."""
        dtype, n_features = self.dgp.dtype, params.n_features
        is_light_tailed = has_light_tails(self.features)
        if is_light_tailed and not self.sets_snr_of_user_function:
            return None
        if is_design(self.features, self.features.n_normals(n_features), dtype):
            return None

        def compute_scores(Z: Array) -> Array:
            X = self.apply_marginals(params, self.transform_normals(params, Z))
            return self.compute_scores(params, X)

        estimate = estimate_variance(
            compute_scores,
            self.features,
            derive_stream_key(calibration.key, "variance"),
            calibration.size,
            n_features=n_features,
            tile_size=get_calibration_tile_size(self.dgp.count_row_elements(n_features)),
            dtype=dtype,
        )
        return select_variance(sample, calibration.size, estimate, is_light_tailed=is_light_tailed)
