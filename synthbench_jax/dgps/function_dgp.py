"""`BaseDGP`: data in which y depends on X through a function f."""

import dataclasses
import functools
from typing import Any, ClassVar, Self, final, override

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from synthbench_jax import validation
from synthbench_jax.components.fields import declare_derived
from synthbench_jax.components.jit import component_jit
from synthbench_jax.data.dataset import Dataset
from synthbench_jax.data.params import (
    OPTIONAL_ARRAYS,
    Arrays,
    Params,
    merge_arrays,
    to_column_order,
    to_input_order,
)
from synthbench_jax.dgps.calibration import Calibration
from synthbench_jax.dgps.closed_forms import ClosedForms, get_closed_forms
from synthbench_jax.dgps.hook_checks import require_row_wise_function
from synthbench_jax.dgps.missing_rows import mask_incomplete_rows
from synthbench_jax.dgps.model import Model
from synthbench_jax.dgps.options import SharedOptions
from synthbench_jax.dgps.outcome_model import get_label_mechanism, sample_outcome, solve_outcome
from synthbench_jax.dgps.params_checks import cast_floats, require_solved_params
from synthbench_jax.dgps.row_block import RowBlock
from synthbench_jax.dgps.template import evaluate_rows
from synthbench_jax.dist.base import Distribution
from synthbench_jax.features import AR1, Equicorrelated, FeatureLaw
from synthbench_jax.features.marginals import find_varying_columns
from synthbench_jax.jax_utils.pytrees import replace_fields
from synthbench_jax.numerics.functions import normalise_weights
from synthbench_jax.outcomes import function_options
from synthbench_jax.sampling.keys import (
    Seed,
    call_with_compatible_key,
    derive_stream_key,
    get_key_words,
)

VARIANCE_SAMPLE_SIZE = 2**18
_TRUTH_ROWS_PER_CLASS = 2**14  # Up to 4 classes. A Bayes error's standard error is under 0.0015.
_MAX_PROBABILITY_COUNT = 2**27  # Calibration holds a few probabilities for each class and row.


class BaseDGP(SharedOptions):
    """Data in which y depends on X through a function f.

    A subclass gives `key="name"` and writes `draw_function`, `evaluate` and `weigh_features`.
    In those hooks, X holds the function's inputs in order, before any shuffle.

    Args:
        task_type: "regression" or "classification". None gives classification if `class_weight`
            or `n_classes` is set, and otherwise regression.
        random_state: The seed of the true function. With None, every dataset draws its own.
        class_weight: The proportion of class 1, "balanced", or K proportions that sum to 1, which
            may be a dict or a Series by class. None gives equal proportions.
        n_classes: K, the number of classes. None gives 2.
        noise_std: The standard deviation of the noise, in place of the preset. Set at most one of
            `noise_std`, `snr` and `target_bayes_error`.
        snr: The signal-to-noise ratio: the variance of f(X) divided by that of the noise.
        target_bayes_error: The Bayes error of the labels, for which the noise is solved.
        features: The distribution of X, such as `AR1(0.5)`. None gives independent standard
            normal features.
        outcome: The distribution of y given f, such as `Logistic(0.1)`. None gives normal noise
            or class labels, according to `task_type`.
        shuffle_features: Whether to permute the columns, so that any may be informative.
        dtype: "float32" or "float64", which requires JAX's x64 mode.

    Attributes:
        multiclass: The labels for K > 2: "ordinal", which cuts one score, or "softmax", for which
            `evaluate` returns one score for each class.
    """

    multiclass: ClassVar[str] = "ordinal"
    closed_forms: ClassVar[type[ClosedForms[Any]]] = ClosedForms
    has_score_function: ClassVar[bool] = True

    default_n_reference: int = declare_derived(0)

    # The hooks that a family of functions writes.

    def draw_function(self, key: Array, n_features: int) -> Arrays:
        """Draw one random function.

        Args:
            key: A PRNG key.
            n_features: p, the number of inputs.

        Returns:
            The function's arrays by name, which become attributes of `params`. A value may be an
                array, a tuple or dict of arrays, or the `Params` of another DGP.
        """
        raise NotImplementedError(f"{type(self).__name__} must define draw_function(key, p).")

    def evaluate(self, params: Params, X: Array) -> Array:
        """Compute f(X), treating each row independently of the others.

        Args:
            params: The arrays from `draw_function`, as attributes.
            X: (n, p) inputs.

        Returns:
            Scores of shape `(n, *self.class_axis)`, which is (n,), or (n, K) under softmax.
        """
        raise NotImplementedError(f"{type(self).__name__} must define evaluate(params, X).")

    def weigh_features(self, params: Params) -> Array:
        """Compute the unnormalised importance of each input.

        Args:
            params: The arrays from `draw_function`, as attributes.

        Returns:
            (p,) values on any scale, positive for exactly the inputs that f depends on.
        """
        raise NotImplementedError(f"{type(self).__name__} must define weigh_features(params).")

    def marginals(self, Z: Array) -> Array:
        """Transform each normal column to another marginal distribution.

        It is not called if `features` is not Gaussian, since that gives the features itself.

        Args:
            Z: (n, p) standard normal columns.

        Returns:
            (n, p) features, in which column j depends only on column j of Z.
        """
        return Z

    @property
    def is_drawn(self) -> bool:
        """Whether f is random, and so is applied to standardised columns. A fixed f is not."""
        return True

    @property
    def fixed_feature_count(self) -> int | None:
        """The number of features that a fixed f requires, or None if any number will do."""
        return None

    # The public methods.

    @property
    @final
    def class_axis(self) -> tuple[int, ...]:
        """The shape of f at one row: (K,) under softmax, and otherwise ()."""
        if self.outcome is not None:
            return self.outcome.score_shape
        return (self.n_classes,) if self.n_classes > 2 and self.multiclass == "softmax" else ()

    @final
    def signal(self, params: Params, X: ArrayLike) -> Array:
        """Compute the noise-free f(X).

        Args:
            params: The true function, from `init` or `data.params`.
            X: (n, p) uncorrupted rows, or one row of shape (p,).

        Returns:
            (n,) scores, or (n, K) under softmax. A row with a NaN gives NaN.
        """
        return evaluate_rows(_compute_signal, self, params, X)

    @final
    def conditional(self, params: Params, X: ArrayLike) -> Distribution:
        """Return the exact distribution of y given each row of X.

        Args:
            params: The true function, from `init` or `data.params`.
            X: (n, p) uncorrupted rows, or one row of shape (p,).

        Returns:
            A distribution whose `mean`, `variance`, `cdf(y)`, `quantile(q)` and `log_prob(y)`
                each have shape (n,). A row with a NaN gives NaN.
        """
        require_solved_params(self, params)
        return evaluate_rows(_compute_conditional, self, params, X)

    @final
    def proba(self, params: Params, X: ArrayLike) -> Array:
        """Compute the exact class probabilities P(y | x).

        Args:
            params: The true function, from `init` or `data.params`.
            X: (n, p) uncorrupted rows, or one row of shape (p,).

        Returns:
            (n, K) probabilities. A row with a NaN gives NaN.

        Raises:
            ValueError: Unless `task_type` is "classification".
        """
        if self.task_type != "classification":
            raise ValueError(f"proba needs task_type='classification', got {self.task_type!r}.")
        require_solved_params(self, params)
        return evaluate_rows(_compute_probabilities, self, params, X)

    @final
    @override
    def floors(self, params: Params, transition: Array | None = None) -> dict[str, Array]:
        model, size = build_model(self, params, is_solved=True), VARIANCE_SAMPLE_SIZE
        if self.label_mechanism:
            size = _TRUTH_ROWS_PER_CLASS * min(self.n_classes, 4)
        with_rows = model.outcome.reads_features
        get_sample = functools.partial(model.sample_for_truth, params, size, with_rows)
        return model.outcome.floors(params, get_sample, transition)

    @override
    def replace(self, **changes: Any) -> Self:
        updated = super().replace(**changes)
        value_options = ("class_weight", "target_bayes_error", "outcome")
        size_options = {*value_options, "snr", "n_classes", "task_type"}
        is_traced = validation.is_traced([vars(updated)[name] for name in value_options])
        # The calibration size cannot be recomputed from traced values.
        if is_traced and size_options.isdisjoint(changes):
            return replace_fields(updated, default_n_reference=self.default_n_reference)
        return updated

    # The hooks of the sampling template.

    @final
    @override
    def draw_params(self, key: Array, n_features: int) -> Params:
        params, functions = (
            draw_scaled_function(self, key, n_features),
            self.effective_outcome.functions_by_option,
        )
        features = self.feature_distribution
        arrays = function_options.draw_functions(functions, key, n_features, features, self.dtype)
        return merge_arrays(params, arrays)

    @final
    @override
    def solve_params(self, key: Array, params: Params, calibration: Calibration) -> Params:
        model = Model.from_dgp(self) if calibration.is_new_function else build_model(self, params)
        get_sample = functools.partial(model.sample_for_calibration, params, calibration)
        params = solve_outcome(model.outcome, params, get_sample, calibration)
        return model.forms.absorb_slope(params) if model.outcome.has_slope else params

    @final
    @override
    def sample_block(self, params: Params, block: RowBlock) -> Dataset:
        model = build_model(self, params, is_solved=True)
        X = model.apply_marginals(params, block.sample_features(model.features, params.n_features))
        # Without padding, the block is the whole dataset, which may be too large for one call of f.
        evaluate = model.compute_signal if self.padding_mode is None else model.compute_scores
        return sample_outcome(model.outcome, params, X, evaluate(params, X), block.noise)

    @final
    @override
    def sample_targets(self, params: Params, X: Array, block: RowBlock) -> Dataset:
        model = build_model(self, params, is_solved=True)
        return sample_outcome(
            model.outcome, params, X, model.compute_signal(params, X), block.noise
        )

    @final
    @override
    def compute_importances(self, params: Params) -> Array:
        features = build_model(self, params).features
        weights = jnp.asarray(self.weigh_features(params), self.dtype)
        if self.has_unstandardized_columns:
            is_varying = find_varying_columns(features, params.n_features, self.dtype)
            weights = jnp.where(to_input_order(params, is_varying), weights, 0)
        return to_column_order(params, normalise_weights(weights))

    @override
    def validate(self) -> None:
        super().validate()
        self.set(default_n_reference=self.effective_outcome.get_default_sample_size())

    @property
    @override
    def default_calibration_size(self) -> int:
        return self.default_n_reference

    @final
    @override
    def check_calibration_size(self, size: int) -> None:
        if self.label_mechanism and size * self.n_classes > _MAX_PROBABILITY_COUNT:
            raise ValueError(
                f"The proportion of the rarest class requires {size:,} calibration rows, and with "
                f"n_classes={self.n_classes} the limit is "
                f"{_MAX_PROBABILITY_COUNT // self.n_classes:,}. Raise that proportion, use fewer "
                "classes, or call init with a smaller n_reference."
            )

    @property
    @override
    def label_mechanism(self) -> str | None:  # type: ignore[override]
        if self.task_type != "classification":
            return None
        if self.outcome is not None:
            return get_label_mechanism(self.outcome)
        return "binary" if self.n_classes == 2 else self.multiclass

    @property
    def has_marginals(self) -> bool:
        """Whether the family overrides `marginals`."""
        return type(self).marginals is not BaseDGP.marginals

    @property
    @override
    def has_standard_scale(self) -> bool:
        has_unit_variances = isinstance(self.features, AR1 | Equicorrelated | None)
        return has_unit_variances and not self.has_marginals and self.outcome is None

    @property
    @override
    def has_one_function(self) -> bool:
        # Permuted among columns that differ in distribution, f needs a calibration for each order.
        is_order_irrelevant = self.features is None or not self.shuffle_features
        return (
            is_order_irrelevant
            and all(
                map(
                    function_options.is_fixed_function,
                    self.effective_outcome.functions_by_option.values(),
                )
            )
            and get_closed_forms(self).is_deterministic()
        )

    @override
    def permute_inputs(self, params: Params, columns: Array) -> Params:
        return get_closed_forms(self).permute_inputs(params, columns)

    @final
    @override
    def compute_explained_variance(self, params: Params) -> Array:
        model = build_model(self, params, is_solved=True)
        sample = model.sample_for_truth(
            params, VARIANCE_SAMPLE_SIZE, model.outcome.reads_features, with_variance=True
        )
        return model.outcome.compute_explained_variance(params, sample)

    @final
    def get_random_function(self) -> _RandomFunction:
        """Return the DGP's function alone, to serve as an option of an outcome or another DGP."""
        if self.features is not None or self.outcome is not None:
            raise ValueError(
                "A DGP that is passed as an option contributes only its function, so its features "
                "and outcome would be lost. Pass those to the DGP that contains it."
            )
        if self.class_axis:
            raise ValueError("A DGP that is passed as an option must give one score for each row.")
        return _RandomFunction(self)


def draw_scaled_function(dgp: BaseDGP, key: Array, n_features: int) -> Params:
    """Draw a function, permute its inputs and scale it to the columns' units. Nothing is solved."""
    params = Params(_draw_function_arrays(dgp, key, n_features), n_features)
    params = dgp.shuffle_inputs(key, params)
    if dgp.has_unstandardized_columns and dgp.is_drawn:
        features, forms = dgp.feature_distribution, get_closed_forms(dgp)
        mean, std = features.moments(n_features, dgp.dtype)
        mean = jnp.zeros_like(mean) if features.symmetric else mean
        params = forms.standardize_function(params, mean, jnp.where(std > 0, std, 1))
        params = forms.adapt_to_columns(derive_stream_key(key, "adaptation"), params)
    return params


def build_model(dgp: BaseDGP, params: Params, *, is_solved: bool = False) -> Model:
    """Return the DGP's `Model`, or raise if an array of `params` has the wrong shape for it.

    With `is_solved`, the noise level and the class cuts or offsets are checked too.
    """
    key = Seed.from_value(0).words
    shapes = jax.eval_shape(lambda dgp: _draw_function_arrays(dgp, key, params.n_features), dgp)
    if is_solved and dgp.outcome is None:
        shapes = {**shapes, "noise_std": 0.0}
        if dgp.class_axis:
            shapes["offsets"] = jax.ShapeDtypeStruct((dgp.n_classes,), dgp.dtype)
        elif dgp.label_mechanism:
            shapes["cuts"] = jax.ShapeDtypeStruct((dgp.n_classes - 1,), dgp.dtype)
    for name, shape in shapes.items():
        expected, actual = _describe_shapes(shape), _describe_shapes(params.arrays.get(name))
        if expected != actual:
            raise ValueError(
                f"params.{name} has shape {actual}, but {type(dgp).__name__} with these options "
                f"needs {expected} for {params.n_features} features."
            )
    return Model.from_dgp(dgp)


@component_jit(2)
def _draw_function_arrays(dgp: BaseDGP, key: Array, n_features: int) -> Arrays:
    """Call the hook `draw_function`, and check its result and the hooks that will read it."""
    arrays = call_with_compatible_key(
        lambda key: dict(dgp.draw_function(key, n_features)), derive_stream_key(key, "function")
    )
    if reserved_names := arrays.keys() & set(OPTIONAL_ARRAYS):
        raise ValueError(
            f"params has its own {min(reserved_names)!r}. Give that array another name."
        )
    arrays = cast_floats(arrays, dgp.dtype)
    require_row_wise_function(dgp, Params(arrays, n_features))
    return arrays


def _describe_shapes(tree: Any) -> Any:
    """Return an array's shape, or the shape of each leaf of a pytree by path, or None for None."""
    shapes = {
        jax.tree_util.keystr(path, simple=True, separator="."): jnp.shape(leaf)
        for path, leaf in jax.tree.leaves_with_path(tree)
    }
    return shapes.get("", shapes or None)


def _compute_signal(dgp: BaseDGP, params: Params, X: Array) -> Array:
    """Return f(X), with NaN for a row that has one."""
    return mask_incomplete_rows(X, build_model(dgp, params).compute_signal(params, X))


def _compute_conditional(dgp: BaseDGP, params: Params, X: Array) -> Distribution:
    """Return the outcome's distribution at the scores f(X)."""
    model = build_model(dgp, params, is_solved=True)
    scores = mask_incomplete_rows(X, model.compute_signal(params, X))
    return model.outcome.conditional(params, scores.T, X)


def _compute_probabilities(dgp: BaseDGP, params: Params, X: Array) -> Array:
    """Return the (n, K) class probabilities, with NaN for a row that has one."""
    model = build_model(dgp, params, is_solved=True)
    probabilities = model.outcome.proba(params, model.compute_signal(params, X).T, X)
    return mask_incomplete_rows(X, probabilities.T)


@dataclasses.dataclass(frozen=True)
class _RandomFunction(function_options.RandomFunction):
    """The function of a `BaseDGP` that is the value of a function option."""

    dgp: BaseDGP

    @property
    def is_fixed(self) -> bool:
        dgp = self.dgp
        return dgp.random_state is not None or not (dgp.is_drawn or dgp.shuffle_features)

    def get_feature_count(self) -> int | None:
        return self.dgp.fixed_feature_count

    def estimate_elements_per_row(self, n_features: int) -> int:
        return self.dgp.count_row_elements(n_features)

    def draw_arrays(self, key: Array, n_features: int, features: FeatureLaw, dtype: str) -> Arrays:
        dgp = replace_fields(self.dgp, features=features, dtype=dtype)
        key = get_key_words(key) if dgp.random_state is None else dgp.random_state.words
        return draw_scaled_function(dgp, key, dgp.check_features(n_features)).arrays

    def evaluate_rows(self, arrays: Arrays, X: Array) -> Array:
        dgp = replace_fields(self.dgp, dtype=X.dtype.name)
        return Model.from_dgp(dgp).compute_scores(Params(arrays, X.shape[1]), X)
