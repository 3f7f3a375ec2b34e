"""The base class of outcomes."""

from collections.abc import Callable, Mapping
from typing import ClassVar, Literal, Self

import jax
import jax.numpy as jnp
from jax import Array

from synthbench_jax.components.base import Component
from synthbench_jax.data.dataset import Dataset
from synthbench_jax.data.params import Params
from synthbench_jax.data.row_count import RowCount
from synthbench_jax.data.solved_targets import Targets
from synthbench_jax.dist.base import Distribution
from synthbench_jax.numerics.functions import matmul, max_over_rows
from synthbench_jax.outcomes import calibration_sample
from synthbench_jax.outcomes.calibration_sample import CalibrationSample
from synthbench_jax.outcomes.function_options import FunctionOption
from synthbench_jax.outcomes.noise_options import NoiseOptions
from synthbench_jax.outcomes.noise_sampler import Noise

type SampleFactory = Callable[[], CalibrationSample]
"""A function that builds the calibration sample, so that an unused sample is never computed."""

type SampleSizeRule = Literal["default", "proportional"] | int
"""The calibration sample size for a function that is drawn for a single dataset.

"default" is the size for a function that all datasets share. "proportional" grows with the
dataset's row count. An integer is a fixed size.
"""


class Outcome(Component, kind="outcome"):
    """The distribution of y, given the value f of the true function and the row X.

    A subclass passes `key="name"` in its class statement, declares its options as annotated
    fields, and defines `conditional`. In every method, X is (n, p), and f is (n,), or (K, n) for
    one score for each class.

    `calibrate` receives `points`, a sample of m rows that represents the population. Its `scores`
    are the values of f, (m,) or (K, m), and its `X` is (m, p). `points.average(values)` gives the
    weighted mean of (..., m) values over their last axis. `draw` receives `noise`, whose methods
    `normal(name="")` and `uniform(name="")` each give (n,) values, independent for each name.
    """

    # The extension hooks. The members from `has_slope` on are the interface that DGPs call, whose
    # defaults follow from these hooks.

    task: ClassVar[str] = "regression"
    """The kind of target, such as "survival" or "count", if y does not hold class labels.

    Metadata has an R² only if errors are additive, and label corruptors reject an unknown task.
    """
    n_classes: ClassVar[int | None] = None
    """The number of classes K, if y holds the labels 0 to K - 1. A field may define it."""
    score_shape: ClassVar[tuple[int, ...]] = ()
    """The shape of f at one row: (), or (K,) for one score for each class."""
    hidden: ClassVar[tuple[str, ...]] = ()
    """The names of the columns from `draw` that go to `data.truth` instead of `data.extras`."""
    reads_features: ClassVar[bool] = True
    """Whether the outcome uses X.

    If False, the calibration sample's `X` is None, and the sample is exact if the DGP allows.
    """

    def conditional(self, params: Params, f: Array, X: Array) -> Distribution:
        """Build the distribution of each row's y. Every subclass defines this.

        It must treat each row separately.

        Args:
            params: The true function's arrays, and the values that `calibrate` returned.
            f: The function values, (n,) or (K, n).
            X: The rows, (n, p).

        Returns:
            A distribution with batch shape (n,).
        """
        raise NotImplementedError(f"{type(self).__name__} must define conditional(params, f, X).")

    def calibrate(self, points: CalibrationSample) -> Mapping[str, Array]:
        """Solve for the values that meet this outcome's targets, such as an intercept.

        Args:
            points: The calibration sample, which represents the population. `points.scores` holds
                f, `points.X` holds the rows, and `points.average` takes a mean over them.

        Returns:
            Arrays by name, which become attributes of `params`. A NaN makes `params.ok` False.
            The default is empty.
        """
        return {}

    def draw(self, params: Params, f: Array, X: Array, noise: Noise) -> Array | Mapping[str, Array]:
        """Sample the targets. The default applies the quantile function of `conditional`.

        Args:
            params: The true function's arrays, and the values that `calibrate` returned.
            f: The function values, (n,) or (K, n).
            X: The rows, (n, p).
            noise: The source of random numbers: `noise.normal(name)` and `noise.uniform(name)`.

        Returns:
            y, (n,), or a dict with "y" and further columns for `data.extras` or `data.truth`.
        """
        return self.conditional(params, f, X).quantile(noise.uniform())

    def proba(self, params: Params, f: Array, X: Array) -> Array:
        """Compute the class probabilities. The default uses the `log_prob` of `conditional`.

        Args:
            params: The true function's arrays, and the values that `calibrate` returned.
            f: The function values, (n,) or (K, n).
            X: The rows, (n, p).

        Returns:
            P(y = k | x), (K, n).
        """
        distribution = self.conditional(params, f, X)
        labels = jnp.arange(self.n_classes or 0, dtype=f.dtype)
        return jnp.exp(jax.vmap(distribution.log_prob)(labels))

    def floors(
        self, params: Params, points: SampleFactory, transition: Array | None
    ) -> dict[str, Array]:
        """Compute the best achievable metrics, such as the Bayes error, for the metadata.

        Args:
            params: The true function's arrays, and the values that `calibrate` returned.
            points: A function without arguments that builds the calibration sample.
            transition: The (K, K) label-noise matrix, with P(observed = j | true = k) at
                `transition[k, j]`, or None.

        Returns:
            Scalars by metadata key. The default has "bayes_error_analytic" for class labels,
            "noise_variance" for regression, and nothing for any other task.
        """
        if self.n_classes:
            return {"bayes_error_analytic": compute_bayes_error(self, params, points(), transition)}
        if self.task != "regression":
            return {}
        sample = points()
        variances = self.conditional(params, sample.scores, sample.X).variance
        return {"noise_variance": sample.average(variances)}

    def get_targets(self) -> Targets:
        """Get the options that the calibrated values depend on.

        Using `params` with other values of these options requires a new calibration.

        Returns:
            Option values by name. The default is every option, or none if nothing is calibrated.
        """
        if (
            not self.needs_calibration_sample()
            and type(self).solve_targets is Outcome.solve_targets
        ):
            return {}
        return {name: vars(self)[name] for name in self.__signature__.parameters}

    # The library's interface.

    has_slope: ClassVar[bool] = False
    """Whether f is multiplied by `params.slope`, which a linear function absorbs into `coef`."""
    sorts_calibration_sample: ClassVar[bool] = False
    """Whether calibration sorts its sample, so that it cannot skip the padding."""
    sample_size_rule: ClassVar[SampleSizeRule] = "default"
    """The calibration sample size for a single dataset: "default", "proportional" or an integer."""
    is_precomputed: ClassVar[bool] = True
    """Whether `precompute_table` has nothing left to compute."""

    @property
    def functions_by_option(self) -> Mapping[str, FunctionOption | None]:
        """The options that are functions of X, by name. A DGP among them is drawn into `params`."""
        return {}

    def precompute_table(self) -> Self:
        """Compute the quantile table that all samples share, if the outcome uses one.

        Returns:
            An equivalent outcome that holds its table.
        """
        return self

    def apply_noise_options(self, noise_options: NoiseOptions) -> Self:
        """Combine this outcome with a DGP's noise options.

        Args:
            noise_options: The DGP's `noise_std`, `snr` and `target_bayes_error`.

        Returns:
            The outcome that the DGP samples from.

        Raises:
            ValueError: If a noise option is set and this outcome does not support it.
        """
        if option_name := noise_options.get_active_option_name():
            raise ValueError(
                f"{type(self).__name__} has its own noise, so {option_name} does not apply to it."
            )
        return self

    def needs_calibration_sample(self) -> bool:
        """Return whether calibration uses a calibration sample."""
        return type(self).calibrate is not Outcome.calibrate

    def get_default_sample_size(self) -> int:
        """Return the calibration sample size for a function that all datasets share."""
        return calibration_sample.BASE_SAMPLE_SIZE

    def select_sample_size(self, rows: RowCount, default: int) -> RowCount:
        """Apply `sample_size_rule`, for a function that is drawn for a single dataset.

        Args:
            rows: The dataset's row count, which may be traced.
            default: The calibration sample size for a function that all datasets share.

        Returns:
            The calibration sample size, which is traced if it depends on a traced row count.
        """
        match self.sample_size_rule:
            case "default":
                return RowCount(default)
            case "proportional":
                return calibration_sample.compute_proportional_sample_size(rows, default)
            case fixed_size:
                return RowCount(fixed_size)

    def solve_targets(
        self, params: Params, get_sample: SampleFactory, dtype: str
    ) -> Mapping[str, Array]:
        """Run `calibrate`, building the calibration sample only if it is needed.

        Args:
            params: The true function's arrays.
            get_sample: A function without arguments that builds the calibration sample.
            dtype: The dtype of the results.

        Returns:
            The arrays to add to `params`, by name.
        """
        return self.calibrate(get_sample()) if self.needs_calibration_sample() else {}

    def compute_explained_variance(self, params: Params, sample: CalibrationSample) -> Array:
        """Compute the variance of the conditional mean, which is the numerator of the SNR.

        Args:
            params: The calibrated parameters.
            sample: The calibration sample.

        Returns:
            The scalar var E(y | x), or NaN if the sample cannot estimate it.
        """
        means = self.conditional(params, sample.scores, sample.X).mean
        return CalibrationSample(
            means, sample.weights, sample_count=sample.sample_count
        ).estimate_variance()

    def is_representable(self, params: Params, data: Dataset) -> Array | bool:
        """Test whether the dtype can represent the sampled targets.

        Args:
            params: The calibrated parameters.
            data: The sampled dataset.

        Returns:
            One boolean for all rows, or one for each row, (n,).
        """
        return True

    def describe_calibration_failure(self, dtype: str, get_params: Callable[[], Params]) -> str:
        """Explain why `params.ok` is False.

        Args:
            dtype: The DGP's dtype.
            get_params: A function without arguments that recomputes the failed parameters.

        Returns:
            The rest of an error message that starts with "Replicate 3 ".
        """
        return f"cannot meet the targets of {self!r}: a calibrated value is not finite."


def compute_bayes_error(
    outcome: Outcome, params: Params, sample: CalibrationSample, transition: Array | None = None
) -> Array:
    """Return the Bayes error of class labels, after the (K, K) label-noise matrix `transition`."""

    def average_tile_error(tile: CalibrationSample) -> Array:
        proba = outcome.proba(params, tile.scores, tile.X)
        if transition is not None:
            proba = matmul(transition.T, proba)
        return tile.average(1 - max_over_rows(proba))

    return sample.sum_over_tiles(average_tile_error)


def reject_intercept_conflict(intercept: object, target_name: str, target: object) -> None:
    """Raise `ValueError` if both `intercept` and a target that determines it are set."""
    if intercept is not None and target is not None:
        raise ValueError(
            f"{target_name} and intercept both determine the intercept. Pass at most one of them."
        )
