"""`CausalDGP`: a binary treatment, its effect on the outcome, and confounding."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, final, override

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from synthbench_jax import validation
from synthbench_jax.components.fields import KEYWORD_ONLY, declare_option
from synthbench_jax.data.dataset import Dataset
from synthbench_jax.data.params import Params, merge_arrays
from synthbench_jax.data.solved_targets import Targets
from synthbench_jax.dgps.calibration import Calibration
from synthbench_jax.dgps.designs import describe_undefined_population, mask_undefined_sample
from synthbench_jax.dgps.missing_rows import mask_incomplete_rows
from synthbench_jax.dgps.options import NORMAL_NOISE
from synthbench_jax.dgps.outcome_model import (
    check_features_and_outcome,
    get_label_mechanism,
    sample_outcome,
    sample_population_scores,
    solve_outcome,
)
from synthbench_jax.dgps.params_checks import require_solved_params
from synthbench_jax.dgps.row_block import RowBlock
from synthbench_jax.dgps.template import BlockDGP, evaluate_rows
from synthbench_jax.dist.base import Distribution
from synthbench_jax.features import FeatureLaw
from synthbench_jax.features.probing import probe_importances
from synthbench_jax.jax_utils.pytrees import replace_fields
from synthbench_jax.numerics.functions import normalise_weights
from synthbench_jax.outcomes import (
    CalibrationSample,
    Outcome,
    calibration_sample,
    class_weights,
    function_options,
    noise_options,
)
from synthbench_jax.outcomes.continuous import Continuous
from synthbench_jax.outcomes.function_options import FunctionOption
from synthbench_jax.outcomes.logistic import solve_intercept
from synthbench_jax.validation import Scalar

_FUNCTION_NAMES = ("baseline", "effect", "log_odds")
_TRUTH_SAMPLE_SIZE = 2**17


class CausalDGP(BlockDGP, key="causal"):
    """A binary treatment w, and an outcome whose score is baseline(x) + w · effect(x).

    `data.treatment` is w. `data.truth` holds `propensity`, the mean outcomes `mu0` and `mu1`, their
    difference `cate`, and the potential outcomes `y0` and `y1`, which share their noise. The
    performance bounds are those of a method that observes the treatment too, and `importances`
    measures each feature's influence on the score in either arm.

    Args:
        baseline: The score without treatment: a number, a function of X, or a `BaseDGP`, whose
            function is used.
        effect: The treatment's effect on the score, in any of the same forms.
        random_state: The seed of the random functions. With None, every dataset draws its own.
        log_odds: The log odds of treatment, in any of the same forms. w is 1 with probability
            expit(log_odds(x) + c). None gives 0, which is a randomised trial.
        treated_share: The mean probability of treatment, for which c, `params.treatment_offset`,
            is solved. With None, c is 0.
        features: The distribution of X. None gives independent standard normal features.
        outcome: The distribution of y given the score. None adds normal noise to the score.
        noise_std: The standard deviation of a continuous outcome's noise. None gives 1.
        dtype: "float32" or "float64", which requires JAX's x64 mode.
    """

    has_extra_columns: ClassVar[bool] = True

    baseline: FunctionOption
    effect: FunctionOption
    log_odds: FunctionOption | None = declare_option(None, position=KEYWORD_ONLY)
    treated_share: Scalar | None = declare_option(None, position=KEYWORD_ONLY, store_as_lists=True)
    features: FeatureLaw | None = declare_option(None, position=KEYWORD_ONLY)
    outcome: Outcome | None = declare_option(None, position=KEYWORD_ONLY)
    noise_std: Scalar | None = declare_option(None, position=KEYWORD_ONLY, store_as_lists=True)

    @override
    def validate(self) -> None:
        super().validate()
        check_features_and_outcome(self.features, self.outcome)
        for name in _FUNCTION_NAMES:
            if name != "log_odds" or self.log_odds is not None:
                self.set(
                    **{name: function_options.check_function_option(name, getattr(self, name))}
                )
        if self.treated_share is not None:
            proportion = validation.check_real("treated_share", self.treated_share, 1e-4, 1 - 1e-4)
            self.set(treated_share=proportion)
        self.set(
            **noise_options.check_noise_options(self.noise_std, None, None, is_classification=False)
        )
        if self.effective_outcome.score_shape:
            raise ValueError(
                "A CausalDGP gives one score for each row, but its outcome has "
                f"score_shape={self.effective_outcome.score_shape}."
            )

    @final
    @override
    def draw_params(self, key: Array, n_features: int) -> Params:
        functions, features = _get_functions(self), self.feature_distribution
        arrays = function_options.draw_functions(functions, key, n_features, features, self.dtype)
        return Params(arrays, n_features)

    @final
    @override
    def solve_params(self, key: Array, params: Params, calibration: Calibration) -> Params:
        sample = _sample_scores(self, params, calibration)
        offset = jnp.zeros((), self.dtype)
        if self.treated_share is not None:
            proportion = validation.check_scalar("treated_share", self.treated_share, self.dtype)
            log_odds = dataclasses.replace(sample, scores=sample.scores[..., 2, :])
            offset = solve_intercept(proportion, log_odds, jnp.ones((), self.dtype))
        params = merge_arrays(params, {"treatment_offset": offset})
        solved = solve_outcome(
            self.effective_outcome, params, lambda: _stack_arms(params, sample), calibration
        )
        return merge_arrays(solved, {}, jnp.isfinite(offset))

    @final
    @override
    def sample_block(self, params: Params, block: RowBlock) -> Dataset:
        X = block.sample_features(self.feature_distribution, params.n_features)
        return self.sample_targets(params, X, block)

    @final
    @override
    def sample_targets(self, params: Params, X: Array, block: RowBlock) -> Dataset:
        outcome, noise = self.effective_outcome, block.noise
        truth = compute_row_truth(self, params, X)
        is_treated = noise.uniform("treatment") < truth["propensity"]
        baseline, effect, _ = _evaluate_functions(self, params, X)
        control = sample_outcome(outcome, params, X, baseline, noise)
        if _is_additive(outcome):
            # Added last, a large baseline rounds effect + noise, which is unbiased.
            treated = sample_outcome(outcome, params, X, effect, noise)
            treated = replace_fields(treated, y=baseline + treated.y, signal=baseline + effect)
        else:
            treated = sample_outcome(outcome, params, X, baseline + effect, noise)

        def select_arm(control: Array, treated: Array) -> Array:
            return jnp.where(is_treated.reshape(-1, *[1] * (control.ndim - 1)), treated, control)

        data = jax.tree.map(
            select_arm, replace_fields(control, X=None), replace_fields(treated, X=None)
        )
        truth.update(y0=control.y, y1=treated.y)
        extras = {"treatment": is_treated.astype(jnp.int32), **data.extras}
        return replace_fields(data, X=X, extras=extras, truth={**data.truth, **truth})

    @final
    @override
    def compute_importances(self, params: Params) -> Array:
        def probe_arm(arm: int) -> Array:
            return probe_importances(
                lambda X: _compute_scores(self, params, X)[arm],
                self.feature_distribution,
                params.n_features,
                self.dtype,
            )

        return normalise_weights(probe_arm(0) + probe_arm(1))

    @final
    def conditional(
        self, params: Params, X: ArrayLike, treatment: ArrayLike | None = None
    ) -> Distribution:
        """Return the exact distribution of y given each row of X and its treatment.

        Args:
            params: The true functions, from `init` or `data.params`.
            X: (n, p) uncorrupted rows, or one row of shape (p,).
            treatment: 0, 1, or an (n,) array of those. Omitting it raises `TypeError`.

        Returns:
            A distribution whose `mean`, `variance`, `cdf(y)`, `quantile(q)` and `log_prob(y)`
                each have shape (n,).
        """
        if treatment is None:
            raise TypeError("conditional needs treatment=: 0, 1, or one of those for each row.")
        require_solved_params(self, params)
        return evaluate_rows(_compute_conditional, self, params, X, jnp.asarray(treatment))

    @final
    @override
    def floors(self, params: Params, transition: Array | None = None) -> dict[str, Array]:
        outcome = self.effective_outcome
        return outcome.floors(params, lambda: _sample_for_truth(self, params), transition)

    @final
    @override
    def compute_explained_variance(self, params: Params) -> Array:
        return self.effective_outcome.compute_explained_variance(
            params, _sample_for_truth(self, params)
        )

    @property
    @override
    def effective_outcome(self) -> Outcome:
        settings = noise_options.NoiseOptions(1.0, self.noise_std, None, None)
        return (self.outcome or NORMAL_NOISE).apply_noise_options(settings)

    @property
    @override
    def task_type(self) -> str:  # type: ignore[override]
        outcome = self.effective_outcome
        return "classification" if outcome.n_classes else outcome.task

    @property
    @override
    def n_classes(self) -> int:  # type: ignore[override]
        return self.effective_outcome.n_classes or 2

    @property
    @override
    def label_mechanism(self) -> str | None:  # type: ignore[override]
        return get_label_mechanism(self.effective_outcome)

    @property
    @override
    def ignores_function_seed(self) -> bool:
        return all(map(function_options.is_fixed_function, _get_functions(self).values()))

    @property
    @override
    def needs_calibration_sample(self) -> bool:
        return self.treated_share is not None or super().needs_calibration_sample

    @property
    @override
    def default_calibration_size(self) -> int:
        proportion = 0.5 if self.treated_share is None else self.treated_share
        smaller_arm = class_weights.get_min_proportion(proportion, 2)
        treatment_size = calibration_sample.compute_default_sample_size(smaller_arm, sets_snr=False)
        return max(treatment_size, super().default_calibration_size)

    @override
    def check_features(self, n_features: int | None) -> int:
        features, functions = self.feature_distribution, _get_functions(self).values()
        if n_features is None:
            counts = [features.fixed_width(), *map(function_options.get_feature_count, functions)]
            n_features = next(filter(None, counts), None)
        n_features = super().check_features(n_features)
        features.check(n_features, self.dtype)
        return n_features

    @override
    def is_sample_representable(self, params: Params, data: Dataset) -> Array | bool:
        # The potential outcome that is not observed must be representable too.
        outcome = self.effective_outcome
        y0, y1 = (replace_fields(data, y=data.truth[name]) for name in ("y0", "y1"))
        are_arms_valid = outcome.is_representable(params, y0) & outcome.is_representable(params, y1)
        return are_arms_valid & outcome.is_representable(params, data)

    @override
    def count_row_elements(self, n_features: int) -> int:
        functions = _get_functions(self).values()
        return max(
            n_features,
            *(function_options.estimate_elements_per_row(f, n_features) for f in functions),
        )

    @override
    def get_solved_targets(self) -> Targets:
        return {"treated_share": self.treated_share, **self.effective_outcome.get_targets()}

    @override
    def describe_calibration_failure(self, get_params: Callable[[], Params]) -> str:
        if jnp.isfinite(get_params().treatment_offset):
            return super().describe_calibration_failure(get_params)
        cause = describe_undefined_population(self.feature_distribution, get_params, self.dtype)
        return (
            f"cannot meet treated_share={self.treated_share}: its log_odds are not finite.{cause}"
        )


def compute_row_truth(dgp: CausalDGP, params: Params, X: Array) -> dict[str, Array]:
    """Return `propensity`, the mean outcomes `mu0` and `mu1`, and `cate`, each of shape (n,)."""
    outcome = dgp.effective_outcome
    baseline, effect, log_odds = _evaluate_functions(dgp, params, X)
    mu0, mu1 = (outcome.conditional(params, f, X).mean for f in (baseline, baseline + effect))
    return {
        "propensity": jax.nn.sigmoid(log_odds + params.treatment_offset),
        "mu0": mu0,
        "mu1": mu1,
        "cate": effect if _is_additive(outcome) else mu1 - mu0,
    }


def _is_additive(outcome: Outcome) -> bool:
    """Return whether y is the score plus noise, so that the effect on y is `effect` exactly."""
    return type(outcome) is Continuous


def _get_functions(dgp: CausalDGP) -> dict[str, FunctionOption | None]:
    """Return the options of the DGP and of its outcome that are functions of X, by name."""
    functions = {name: getattr(dgp, name) for name in _FUNCTION_NAMES}
    return {**functions, **dgp.effective_outcome.functions_by_option}


def _evaluate_functions(dgp: CausalDGP, params: Params, X: Array) -> list[Array]:
    """Return the baseline, the effect, and the log odds before their offset, each (n,)."""
    log_odds = 0.0 if dgp.log_odds is None else dgp.log_odds
    return [
        function_options.evaluate_option(name, function, params.arrays, X)
        for name, function in zip(
            _FUNCTION_NAMES, (dgp.baseline, dgp.effect, log_odds), strict=True
        )
    ]


def _compute_scores(dgp: CausalDGP, params: Params, X: Array) -> Array:
    """Return (3, n) values: the control score, the treated score and the log odds of treatment."""
    baseline, effect, log_odds = _evaluate_functions(dgp, params, X)
    return jnp.stack([baseline, baseline + effect, log_odds])


def _sample_scores(dgp: CausalDGP, params: Params, calibration: Calibration) -> CalibrationSample:
    """Return a sample of the population with the three rows of `_compute_scores`."""

    def evaluate(X: Array) -> CalibrationSample:
        rows: Any = X if dgp.effective_outcome.reads_features else None
        return CalibrationSample(_compute_scores(dgp, params, X), X=rows)

    sample = sample_population_scores(dgp, evaluate, calibration, params.n_features)
    return mask_undefined_sample(
        sample, dgp.feature_distribution, lambda X: evaluate(X).scores, params.n_features
    )


def _stack_arms(params: Params, sample: CalibrationSample) -> CalibrationSample:
    """Return each row's score under both treatments, weighted by the treatment's probability."""
    control, treated, log_odds = jnp.moveaxis(sample.scores, -2, 0)
    logits = log_odds + params.treatment_offset
    weights = jnp.concatenate(
        [sample.apply_weights(jax.nn.sigmoid(x)) for x in (-logits, logits)], -1
    )
    X = jax.tree.map(lambda X: jnp.concatenate([X, X], -2), sample.X)
    count = jnp.int32(len(control)) if sample.weights is None else sample.sample_count
    scores = jnp.concatenate([control, treated], -1)
    return CalibrationSample(scores, weights, X, sample_count=count, tile_count=sample.tile_count)


def _sample_for_truth(dgp: CausalDGP, params: Params) -> CalibrationSample:
    """Return the sample of observed scores on which population quantities are computed."""
    calibration = Calibration.with_truth_key(_TRUTH_SAMPLE_SIZE, dgp.dtype)
    return _stack_arms(params, _sample_scores(dgp, params, calibration))


def _compute_conditional(
    dgp: CausalDGP, params: Params, X: Array, treatment: Array
) -> Distribution:
    """Return the outcome's distribution at each row's score under its treatment."""
    control, treated, _ = _compute_scores(dgp, params, X)
    treatment = jnp.broadcast_to(treatment, len(X))
    f = jnp.where(jnp.isnan(treatment), jnp.nan, jnp.where(treatment != 0, treated, control))
    return dgp.effective_outcome.conditional(params, mask_incomplete_rows(X, f), X)
