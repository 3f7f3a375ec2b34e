"""The sampling template of every built-in DGP.

A subclass of `BlockDGP` writes its maths in a few hooks. The argument checks, `jit`, batching,
padding and tiles are written once, here.
"""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, final, override

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from synthbench_jax import validation
from synthbench_jax.components.jit import component_jit
from synthbench_jax.data.dataset import Dataset
from synthbench_jax.data.params import Params, merge_arrays
from synthbench_jax.data.row_count import PaddingMode, RowCount
from synthbench_jax.data.solved_targets import Targets, record_targets
from synthbench_jax.dgps.base import DGP
from synthbench_jax.dgps.calibration import Calibration
from synthbench_jax.dgps.dataset_size import PaddedShape
from synthbench_jax.dgps.designs import describe_undefined_population
from synthbench_jax.dgps.dispatch import derive_test_key, limit_vmap_batch
from synthbench_jax.dgps.missing_rows import mask_targets, sample_complete_rows
from synthbench_jax.dgps.params_checks import (
    apply_to_rows,
    check_options,
    check_params,
    check_solved_params,
)
from synthbench_jax.dgps.row_block import RowBlock, requires_exact_rows, sample_in_tiles
from synthbench_jax.dgps.traced_options import mask_params
from synthbench_jax.features import FeatureLaw
from synthbench_jax.features.gaussian import StandardGaussian
from synthbench_jax.jax_utils.batching import compute_rows_per_block
from synthbench_jax.jax_utils.pytrees import replace_fields
from synthbench_jax.outcomes import Outcome, calibration_sample
from synthbench_jax.sampling.keys import Seed, get_key_words

_MAX_CALIBRATION_SIZE = 2**30  # Rows are indexed by int32.
_STANDARD_NORMAL = StandardGaussian()


class BlockDGP(DGP):
    """A DGP that draws its rows in blocks, so that one compiled program serves many row counts.

    A subclass writes `draw_params`, `sample_block` and `compute_importances`, and `solve_params`
    if it has targets to meet. The hooks receive validated arguments, and are always traced.

    If the subclass has an option called `features` or `outcome`, the defaults below follow it.
    """

    can_split_rows: ClassVar[bool] = True
    """Whether a dataset may be drawn as several blocks. Set it False if its rows interact."""

    # The maths.

    def draw_params(self, key: Array, n_features: int) -> Params:
        """Draw the random arrays that define one true function, before anything is solved."""
        raise NotImplementedError(f"{type(self).__name__} must define draw_params.")

    def solve_params(self, key: Array, params: Params, calibration: Calibration) -> Params:
        """Return `params` with the values that meet the DGP's targets, such as class cuts."""
        return params

    def sample_block(self, params: Params, block: RowBlock) -> Dataset:
        """Draw `block.size` rows. Every array of the result has the row axis first.

        The template adds `params`, `n_classes` and the names. A DGP that cannot split its rows may
        return `params` itself, with `ok` False if the rows are not valid.
        """
        raise NotImplementedError(f"{type(self).__name__} must define sample_block.")

    def sample_targets(self, params: Params, X: Array, block: RowBlock) -> Dataset:
        """Draw y given the block's rows X (size, p), for `respond`."""
        raise ValueError(f"{type(self).__name__} draws X and y together, so it cannot respond.")

    def compute_importances(self, params: Params) -> Array:
        """Return (p,) importances that sum to 1, or all 0 if y does not depend on X."""
        raise NotImplementedError(f"{type(self).__name__} must define compute_importances.")

    # Optional descriptions of the maths.

    @property
    def feature_distribution(self) -> FeatureLaw:
        """The option `features`, or independent standard normal features."""
        return vars(self).get("features") or _STANDARD_NORMAL

    @property
    def effective_outcome(self) -> Outcome | None:
        """The outcome that turns scores into y, with the DGP's noise options applied."""
        return None

    @property
    def needs_calibration_sample(self) -> bool:
        """Whether `solve_params` draws a sample, whose memory then limits the block size."""
        if (outcome := self.effective_outcome) is not None:
            return outcome.needs_calibration_sample()
        return type(self).solve_params is not BlockDGP.solve_params

    @property
    def default_calibration_size(self) -> int:
        """The number of calibration rows for a function that many datasets share."""
        return (self.effective_outcome or Outcome()).get_default_sample_size()

    def select_calibration_size(self, rows: RowCount) -> RowCount:
        """Return the calibration size of a function that serves only one dataset of `rows` rows."""
        default = self.default_calibration_size
        if (outcome := self.effective_outcome) is None:
            # A size that follows `rows` would be padded, which only outcomes allow for.
            return RowCount(default)
        if self.needs_calibration_sample and not outcome.needs_calibration_sample():
            return calibration_sample.compute_proportional_sample_size(rows, default)
        return outcome.select_sample_size(rows, default)

    def finalize_rows(self, params: Params, data: Dataset, rows: RowCount) -> Dataset:
        """Return the joined blocks with `params`, which may record a failure in any of them."""
        return replace_fields(data, params=params) if data.params is None else data

    def check_calibration_size(self, size: int) -> None:
        """Raise if a default calibration sample of `size` rows would be too large."""

    def normalize_edited_params(self, params: Params) -> Params:
        """Recompute the arrays that follow from those a user may edit, before `calibrate`."""
        return params

    def is_sample_representable(self, params: Params, data: Dataset) -> Array | bool:
        """Return whether the dtype can represent the drawn values: one result, or one per row."""
        outcome = self.effective_outcome
        return True if outcome is None else outcome.is_representable(params, data)

    def count_row_elements(self, n_features: int) -> int:
        """Estimate how many array elements one row needs while it is drawn."""
        return max(n_features, self.class_count)

    def count_function_elements(self, n_features: int) -> int:
        """Estimate how many array elements the parameters of one function have."""
        return n_features

    # The public methods.

    @final
    def init(
        self, key: Array, n_features: int | None = None, n_reference: int | None = None
    ) -> Params:
        """Draw a true function from `key`, whatever `random_state` is, and calibrate it.

        Args:
            key: A PRNG key.
            n_features: p. None gives the number that the options determine, or 10.
            n_reference: The size of the calibration sample, on which cut points, offsets and
                noise levels are solved. None gives 49,152, or more for a rare class or an `snr`.
                A DGP that has no such sample, or one of a fixed size, only validates it.

        Returns:
            The function's arrays. `params.ok` is False if calibration failed.
        """
        size, n_features = _check_n_reference(self, n_reference), self.check_features(n_features)
        params = _init_in_blocks(self, get_key_words(key), n_features, size)
        return mask_params(params, check_options(self, n_features))

    @final
    def calibrate(self, key: Array, params: Params, n_reference: int | None = None) -> Params:
        """Calibrate a function again, after `params` or the options were edited.

        Args:
            key: The PRNG key of the calibration sample.
            params: The true function, from `init`, `data.params` or `params.replace`.
            n_reference: The size of the calibration sample, with the same default as in `init`.

        Returns:
            The same function with new cut points, offsets and noise levels.
        """
        size = _check_n_reference(self, n_reference)
        params = self.normalize_edited_params(check_params(self, params))
        solved = _calibrate_in_blocks(self, get_key_words(key), params, size)
        solved = mask_params(solved, self.check_params_consistency(params))
        return mask_params(solved, check_options(self, params.n_features))

    @final
    def sample(self, key: Array, params: Params, n_samples: int) -> Dataset:
        """Draw rows from the function `params`.

        Args:
            key: A PRNG key.
            params: The true function, from `init` or `data.params`.
            n_samples: n, the number of rows.

        Returns:
            A dataset with X of shape (n, p) and y of shape (n,).

        Raises:
            ValueError: If `params` was calibrated for other options than this DGP's.
        """
        rows = RowCount(validation.check_integer("n_samples", n_samples))
        return self.sample_padded(key, check_solved_params(self, params), rows)

    @final
    def respond(self, key: Array, params: Params, X: ArrayLike) -> Dataset:
        """Draw y for your own rows, from its exact distribution given X.

        If y is an outcome of a function of X, the key and X of `sample` give the y of `sample`.

        Args:
            key: A PRNG key.
            params: The true function, from `init` or `data.params`.
            X: (n, p) rows, or one row of shape (p,).

        Returns:
            A dataset with that X. A row with a NaN gets a y of NaN, or -1 if y holds integers.

        Raises:
            ValueError: If the DGP has no closed form for the distribution of y given X.
        """
        params = check_solved_params(self, params)
        data, status = evaluate_rows(_respond, self, params, X, get_key_words(key))
        return data.replace(params=replace_fields(params, met=status))

    @final
    def importances(self, params: Params) -> Array:
        """Return the structural importance of each feature.

        Args:
            params: The true function, from `init` or `data.params`.

        Returns:
            (p,) non-negative values that sum to 1, or all 0 if y does not depend on X.
        """
        params = check_params(self, params)
        is_consistent = self.check_params_consistency(params)
        values = _compute_importances(self, params)
        return values if is_consistent is None else jnp.where(is_consistent, values, jnp.nan)

    # What pipelines call.

    @property
    @override
    def padding_mode(self) -> PaddingMode:
        features, outcome = vars(self).get("features"), vars(self).get("outcome")
        if requires_exact_rows(features, outcome):
            return None
        sorts_padding = (
            outcome is not None and outcome.sorts_calibration_sample and not self.shares_params
        )
        return "skipped" if self.can_split_rows and not sorts_padding else "masked"

    @property
    @override
    def label_mechanism(self) -> str | None:  # type: ignore[override]
        is_classification = self.task_type == "classification"
        return (self.key or type(self).__name__) if is_classification else None

    @override
    def check_features(self, n_features: int | None) -> int:
        n_features = super().check_features(n_features)
        if n_features < self.min_feature_count:
            description = validation.truncate_text(repr(self), 300)
            raise ValueError(
                f"{description} requires at least {self.min_feature_count} features, "
                f"got n_features={n_features}."
            )
        return n_features

    @property
    @override
    def feature_names(self) -> tuple[str, ...] | None:  # type: ignore[override]
        names = self.feature_distribution.names
        return None if names is None else tuple(names)

    @property
    @override
    def has_unstandardized_columns(self) -> bool:
        return not self.feature_distribution.gaussian

    @property
    @override
    def has_constant_params(self) -> bool:
        return self.random_state is not None or self.ignores_function_seed

    @override
    def init_shared_params(self, n_features: int) -> Params | None:
        seed = Seed.from_value(0) if self.ignores_function_seed else self.random_state
        if seed is None:
            return None
        return _init_in_blocks(self, seed.words, n_features, _check_n_reference(self, None))

    @override
    def init_dataset_params(
        self, key: Array, shared_params: Params | None, rows: RowCount, n_features: int
    ) -> Params:
        if shared_params is not None:
            return shared_params
        self.check_calibration_size(self.select_calibration_size(RowCount(1)).n)
        return _init(self, key, n_features, self.select_calibration_size(rows))

    @final
    @override
    def sample_padded(self, key: Array, params: Params, rows: RowCount) -> Dataset:
        return _sample(self, get_key_words(key), check_params(self, params), rows, None)

    @override
    def add_test_rows(self, key: Array, data: Dataset, shape: PaddedShape) -> Dataset:
        assert shape.test_rows is not None
        params = check_params(self, data.params)
        test = _sample(self, derive_test_key(key), params, shape.test_rows, get_key_words(key))
        return data.replace(test=test, params=test.params)  # Invalid test rows make `ok` False.

    @override
    def get_solved_targets(self) -> Targets | None:
        outcome = self.effective_outcome
        return None if outcome is None else outcome.get_targets()

    @override
    def estimate_element_count(self, n_samples: int, n_features: int) -> int:
        if self.needs_calibration_sample and not self.shares_params:
            n_samples = max(n_samples, self.select_calibration_size(RowCount(1)).n)
        row_elements = n_samples * self.count_row_elements(n_features)
        return max(row_elements, self.count_function_elements(n_features))

    @override
    def describe_calibration_failure(self, get_params: Callable[[], Params]) -> str:
        if (outcome := self.effective_outcome) is None:
            return super().describe_calibration_failure(get_params)
        cause = describe_undefined_population(self.feature_distribution, get_params, self.dtype)
        return outcome.describe_calibration_failure(self.dtype, get_params) + cause


def evaluate_rows[T](
    compute: Callable[..., T], dgp: DGP, params: Params, X: ArrayLike, *args: Any
) -> T:
    """Validate a user's `params` and X, and run `compute(dgp, params, X, *args)` under `jit`.

    `compute` must be a module-level function, since it is part of the compilation cache's key.
    """
    return apply_to_rows(lambda *inputs: _call_compiled(compute, *inputs, *args), dgp, params, X)


@component_jit(0)
def _call_compiled[T](compute: Callable[..., T], *args: Any) -> T:
    """Return `compute(*args)`, compiled once for each function and each structure of `args`."""
    return compute(*args)


def _check_n_reference(dgp: BlockDGP, n_reference: int | None) -> RowCount:
    """Return the calibration size of a shared function: a valid `n_reference`, or the default."""
    if n_reference is not None:
        return RowCount(
            validation.check_integer("n_reference", n_reference, 2, _MAX_CALIBRATION_SIZE)
        )
    size = dgp.default_calibration_size
    dgp.check_calibration_size(size)
    return RowCount(size)


def _solve(
    dgp: BlockDGP, key: Array, params: Params, size: RowCount, *, is_new_function: bool
) -> Params:
    """Run `solve_params`, and record in the result which targets it was solved for."""
    calibration = Calibration.from_init_key(key, size, dgp.dtype, is_new_function=is_new_function)
    params = dgp.solve_params(key, params, calibration)
    targets = dgp.get_solved_targets()
    return params if targets is None else record_targets(params, targets)


def _batch_calibration(
    compute: Callable[..., Params], dgp: BlockDGP, n_features: int, size: RowCount
) -> Callable[..., Params]:
    """Wrap `compute` so that a caller's `vmap` holds few calibration samples at a time."""
    if not dgp.needs_calibration_sample:
        return compute
    return limit_vmap_batch(compute, dgp, dgp.estimate_element_count(size.capacity, n_features))


@component_jit(2)
def _init(dgp: BlockDGP, key: Array, n_features: int, size: RowCount) -> Params:
    """Draw one function, and solve it on a calibration sample of `size` rows."""
    return _solve(dgp, key, dgp.draw_params(key, n_features), size, is_new_function=True)


@component_jit(2)
def _init_in_blocks(dgp: BlockDGP, key: Array, n_features: int, size: RowCount) -> Params:
    """Draw and solve one function for each key, in blocks under a caller's `vmap`."""

    def init_one(dgp: BlockDGP, key: Array) -> Params:
        return _init(dgp, key, n_features, size)

    return _batch_calibration(init_one, dgp, n_features, size)(dgp, key)


@component_jit()
def _calibrate_in_blocks(dgp: BlockDGP, key: Array, params: Params, size: RowCount) -> Params:
    """Solve a function that may have been edited, in blocks under a caller's `vmap`."""
    solve = functools.partial(_solve, size=size, is_new_function=False)
    return _batch_calibration(solve, dgp, params.n_features, size)(dgp, key, params)


@component_jit()
def _sample(
    dgp: BlockDGP, key: Array, params: Params, rows: RowCount, training_key: Array | None
) -> Dataset:
    """Draw a padded dataset, in tiles if the DGP allows it."""

    def sample_rows(size: int, first_row: Array | int) -> Dataset:
        return dgp.sample_block(
            params, RowBlock(key, dgp.dtype, size, first_row, rows, training_key)
        )

    if dgp.can_split_rows and dgp.padding_mode is not None:
        tile_size = compute_rows_per_block(dgp.count_row_elements(params.n_features))
        return _finalize_dataset(dgp, params, sample_in_tiles(sample_rows, rows, tile_size), rows)
    return _finalize_dataset(dgp, params, sample_rows(rows.capacity, 0), rows)


def _respond(dgp: BlockDGP, params: Params, X: Array, key: Array) -> tuple[Dataset, Array]:
    """Draw y given X. Return the dataset without `params`, and the status behind `params.ok`."""
    block = RowBlock(key, dgp.dtype, len(X), 0, RowCount(len(X)))

    def sample_rows(X: Array) -> Dataset:
        data = dgp.sample_targets(params, X, block)
        return _finalize_dataset(dgp, params, data, block.dataset_rows)

    data = sample_complete_rows(sample_rows, X)
    return replace_fields(data, params=None), data.params.met


def _finalize_dataset(dgp: BlockDGP, params: Params, data: Dataset, rows: RowCount) -> Dataset:
    """Attach `params` and the static fields to `data`, and mask y unless `params.ok` holds."""
    data = dgp.finalize_rows(params, data, rows)
    params = data.params
    if (is_valid := dgp.is_sample_representable(params, data)) is not True:
        is_valid = jnp.asarray(is_valid)
        is_valid = rows.mask_padding(is_valid, True).all() if is_valid.ndim else is_valid
        params = merge_arrays(params, {}, is_valid)
    return replace_fields(
        data,
        y=mask_targets(params.ok, data.y),
        params=params,
        n_classes=dgp.class_count if dgp.label_mechanism else None,
        feature_names=dgp.feature_names,
        target_name=dgp.target_name,
        column_schema=dgp.get_column_schema(params.n_features),
    )


@component_jit()
def _compute_importances(dgp: BlockDGP, params: Params) -> Array:
    """Run the hook `compute_importances` under `jit`."""
    return dgp.compute_importances(params)
