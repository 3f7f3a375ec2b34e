"""The `DGP` interface, which is all that pipelines and studies know of a DGP."""

from collections.abc import Callable
from typing import ClassVar, Self, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from synthbench_jax import validation
from synthbench_jax.components.base import Component
from synthbench_jax.components.fields import KEYWORD_ONLY, declare_option
from synthbench_jax.data.column_schema import ColumnSchema
from synthbench_jax.data.dataset import ROW_FIELDS, Dataset
from synthbench_jax.data.params import Params
from synthbench_jax.data.row_count import PaddingMode, RowCount
from synthbench_jax.data.solved_targets import Targets
from synthbench_jax.dgps.dataset_size import MAX_ROW_COUNT, PaddedShape, check_size
from synthbench_jax.dgps.dispatch import derive_test_key, draw_dataset, sample_clean_dataset
from synthbench_jax.dist.base import Distribution
from synthbench_jax.features import FeatureLaw
from synthbench_jax.jax_utils.pytrees import replace_fields
from synthbench_jax.sampling.keys import FunctionSeed, Seed
lazy from synthbench_jax.pipeline.pipeline import generate_from_dgp
lazy from synthbench_jax.pipeline.result import BenchResult


class DGP(Component, kind="dgp"):
    """A data-generating process: a pure function of a PRNG key and its options.

    For data that is not a function and an outcome, subclass this with `key="name"`, and write
    `init`, `sample` and `importances`. Otherwise subclass `BaseDGP`.

    Args:
        random_state: The seed of the true function. With None, every dataset draws its own.
        dtype: "float32" or "float64", which requires JAX's x64 mode.

    Attributes:
        task_type: "regression", "classification", or the task of an outcome.
        n_classes: K, the number of classes if y holds labels.
        label_mechanism: The name of the process that generates labels, or None unless y holds
            labels.
        feature_names: The name of each column of X, or None for the default names.
    """

    task_type: ClassVar[str] = "regression"
    n_classes: ClassVar[int] = 2
    label_mechanism: ClassVar[str | None] = None
    feature_names: ClassVar[tuple[str, ...] | None] = None

    random_state: FunctionSeed | None = declare_option(None, position=3)
    dtype: str = declare_option("float32", static=True, position=KEYWORD_ONLY)

    def validate(self) -> None:
        """Check the options, and store their normal forms.

        An override calls `super().validate()` first. It runs again when options are traced.
        """
        dtype = np.dtype(self.dtype).name if isinstance(self.dtype, type | np.dtype) else self.dtype
        self.set(
            random_state=None
            if self.random_state is None
            else FunctionSeed.from_value(self.random_state),
            dtype=validation.check_choice("dtype", dtype, ["float32", "float64"]),
        )

    # The hooks that a user's subclass writes.

    def init(self, key: Array, n_features: int | None = None) -> Params:
        """Draw a true function from `key`, whatever `random_state` is.

        Args:
            key: A PRNG key.
            n_features: p, the number of columns of X.

        Returns:
            The arrays that define the function, as `Params(arrays, n_features)`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define init(key, n_features).")

    def sample(self, key: Array, params: Params, n_samples: int) -> Dataset:
        """Draw rows from the function `params`.

        Args:
            key: A PRNG key.
            params: The true function, from `init`.
            n_samples: n, the number of rows.

        Returns:
            A dataset with X of shape (n, p), y of shape (n,), and `params`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define sample(key, params, n).")

    def importances(self, params: Params) -> Array:
        """Return the structural importance of each feature.

        Args:
            params: The true function, from `init` or `data.params`.

        Returns:
            (p,) non-negative values that sum to 1, or all 0 if y does not depend on X.
        """
        raise NotImplementedError(f"{type(self).__name__} must define importances(params).")

    def conditional(self, params: Params, X: ArrayLike) -> Distribution:
        """Return the exact distribution of y given each row of X.

        Args:
            params: The true function, from `init` or `data.params`.
            X: (n, p) uncorrupted rows, or one row of shape (p,).

        Returns:
            A distribution whose `mean`, `variance`, `cdf(y)`, `quantile(q)` and `log_prob(y)`
                each have shape (n,).

        Raises:
            ValueError: If the DGP has no closed form for that distribution.
        """
        raise ValueError(
            f"{type(self).__name__} has no closed form for the distribution of y given X."
        )

    def floors(self, params: Params, transition: Array | None = None) -> dict[str, Array]:
        """Compute the performance bounds: the best achievable metrics, such as the Bayes error.

        Args:
            params: The true function, from `init` or `data.params`.
            transition: (K, K) label-noise matrix with P(observed = j | true = k) at `[k, j]`, or
                None for clean labels.

        Returns:
            Scalars by metadata key, such as "bayes_error_analytic". Unknown metrics are omitted.
        """
        return {}

    # The methods that are derived from those hooks.

    @final
    def __call__(
        self,
        key: Array,
        n_samples: int,
        n_features: int | None = None,
        *,
        n_test: int | None = None,
    ) -> Dataset:
        """Draw a true function, unless `random_state` fixes it, and rows from it.

        This is a pure function, so it can be used under `jax.jit`, `jax.vmap` and `jax.grad`.

        Args:
            key: A PRNG key.
            n_samples: n, the number of rows.
            n_features: p. None gives the number that the options determine, or 10.
            n_test: The number of test rows from the same function, which go to `data.test`.

        Returns:
            A dataset with X of shape (n, p) and y of shape (n,).
        """
        size = check_size(self, n_samples, n_features, n_test)
        return draw_dataset(sample_clean_dataset, self, self, key, size)

    @final
    def support(self, params: Params) -> Array:
        """Return which features the true function depends on.

        Args:
            params: The true function, from `init` or `data.params`.

        Returns:
            (p,) boolean mask.
        """
        return self.importances(params) > 0

    @final
    def generate(self, n_samples: int, n_features: int | None = None) -> BenchResult:
        """Generate one dataset. `random_state`, or else 0, seeds both the function and the rows.

        Args:
            n_samples: n, the number of rows.
            n_features: p. None gives the number that the options determine, or 10.

        Returns:
            NumPy arrays X of shape (n, p) and y of shape (n,), with their metadata.
        """
        return generate_from_dgp(self, n_samples, n_features)

    # What pipelines call. The defaults serve a DGP that writes only the hooks above.
    # These are properties, so that a user's option of the same name is rejected.

    @property
    def padding_mode(self) -> PaddingMode:
        """How `sample_padded` treats padding rows, or None if it must be given none."""
        return None

    @property
    def min_feature_count(self) -> int:
        """The smallest `n_features` that the DGP may accept."""
        return 1

    @property
    def valid_sample_sizes(self) -> range:
        """The values of `n_samples` that the DGP accepts, such as whole numbers of clusters."""
        return range(1, MAX_ROW_COUNT)

    def check_row_count(self, name: str, row_count: int) -> None:
        """Raise unless `row_count`, the argument called `name`, is in `valid_sample_sizes`."""

    def describe_size_dependence(self) -> str | None:
        """Return the reason why the distribution of a row depends on `n_samples`, if it does."""
        return None

    @property
    def target_name(self) -> str | None:
        """The name of y, if the DGP names all its columns."""
        return None

    def get_noise_std(self, params: Params) -> Array | None:
        """Return the noise level of y that the metadata reports, or None if there is none."""
        return params.noise_std

    @property
    def has_score_function(self) -> bool:
        """Whether y depends on X only through `signal(params, X)`, as in `BaseDGP`."""
        return False

    @property
    def has_extra_columns(self) -> bool:
        """Whether a dataset is meaningless without its `extras`, such as a treatment."""
        return False

    @property
    def has_missing_values(self) -> bool:
        """Whether X can hold NaN before any corruptor is applied."""
        return False

    @property
    def has_unstandardized_columns(self) -> bool:
        """Whether the columns of X have units, to which corruptors scale their presets."""
        return False

    @property
    def has_standard_scale(self) -> bool:
        """Whether the options alone show that X and y are well conditioned in float32."""
        return False

    def check_features(self, n_features: int | None) -> int:
        """Return `n_features` as an int, or its default for None. Raise if it is not valid."""
        if self.dtype == "float64" and not jax.enable_x64.value:
            raise ValueError(
                "dtype='float64' needs x64: set JAX_ENABLE_X64=1, or call "
                "jax.config.update('jax_enable_x64', True)."
            )
        return validation.check_integer("n_features", 10 if n_features is None else n_features)

    def canonicalize(self) -> Self:
        """Return an equivalent DGP whose presets are leaves, so that they share one program."""
        return self

    @property
    def class_count(self) -> int:
        """K, the length of the class axis of the DGP's arrays."""
        return self.n_classes

    def get_column_schema(self, n_features: int) -> ColumnSchema | None:
        """Return which columns are discrete, or None if all columns are standardised."""
        if not self.has_unstandardized_columns:
            return None
        if not isinstance(features := vars(self).get("features"), FeatureLaw):
            return ColumnSchema()
        discrete = tuple(features.find_discrete_columns(n_features))
        return ColumnSchema(discrete, tuple(map(tuple, features.dummies)))

    @property
    def shares_params(self) -> bool:
        """Whether `init_shared_params` returns parameters, and not None."""
        return self.random_state is not None or self.ignores_function_seed

    @property
    def ignores_function_seed(self) -> bool:
        """Whether every `random_state`, and None, gives the same true function."""
        return False

    @property
    def has_constant_params(self) -> bool:
        """Whether all datasets are known to have the same `params`, whatever their rows are."""
        return False

    def init_shared_params(self, n_features: int) -> Params | None:
        """Return the parameters that all datasets share, or None if each draws its own."""
        seed = Seed.from_value(0) if self.ignores_function_seed else self.random_state
        return None if seed is None else self.init(seed.words, n_features)

    def init_dataset_params(
        self, key: Array, shared_params: Params | None, rows: RowCount, n_features: int
    ) -> Params:
        """Return the parameters of one dataset of `rows` rows, given `init_shared_params()`."""
        return self.init(key, n_features) if shared_params is None else shared_params

    def sample_padded(self, key: Array, params: Params, rows: RowCount) -> Dataset:
        """Draw `rows.capacity` rows, of which those past the row count are padding."""
        data = self.sample(key, params, rows.capacity)
        return _check_user_sample(self, data, rows.capacity, params)

    def add_test_rows(self, key: Array, data: Dataset, shape: PaddedShape) -> Dataset:
        """Return the training `data` that `key` gave, with `shape.test_rows` new rows as `test`."""
        assert shape.test_rows is not None
        test = self.sample_padded(derive_test_key(key), data.params, shape.test_rows)
        return data.replace(test=test)

    def get_solved_targets(self) -> Targets | None:
        """Return the options that solved values depend on, or None if `params` records none."""
        return None

    def check_params_consistency(self, params: Params) -> Array | None:
        """Raise if the arrays of `params` contradict each other. If traced, return the result."""
        return None

    def compute_explained_variance(self, params: Params) -> Array | None:
        """Return var E[y | x], or None if it is unknown."""
        return None

    def estimate_element_count(self, n_samples: int, n_features: int) -> int:
        """Estimate how many array elements the generation of one dataset needs at once."""
        return n_samples * n_features

    def describe_calibration_failure(self, get_params: Callable[[], Params]) -> str:
        """Return the reason that `params.ok` is False, as a suffix for "Replicate <index> "."""
        return f"cannot meet the options of {type(self).__name__}."


def require_dgp(dgp: object) -> None:
    """Raise TypeError unless `dgp` is a DGP."""
    if not isinstance(dgp, DGP):
        raise TypeError(
            f"dgp must be a DGP instance, such as LinearDGP(), got {validation.format_value(dgp)}."
        )


def _check_user_sample(dgp: DGP, data: Dataset, row_count: int, params: Params) -> Dataset:
    """Validate the result of a user's `sample`, convert its numbers to arrays and add `params`."""
    method = f"{type(dgp).__name__}.sample"
    if not isinstance(data, Dataset) or data.X is None or data.y is None:
        raise TypeError(
            f"{method} must return a Dataset with X and y, got {validation.format_value(data)}."
        )
    arrays = {}
    for name in (*ROW_FIELDS, "extras", "truth"):
        value = vars(data)[name]
        try:
            arrays[name] = jax.tree.map(jnp.asarray, value, is_leaf=lambda x: isinstance(x, list))
        except TypeError, ValueError:
            description = validation.format_value(value)
            raise TypeError(
                f"{method} must return numbers or arrays in {name}, got {description}."
            ) from None
        if name in ROW_FIELDS and value is not None and arrays[name].shape[:1] != (row_count,):
            raise ValueError(
                f"{method} must return n_samples={row_count} rows, but {name} has shape "
                f"{arrays[name].shape}. For k rows per subject, let n_samples count rows, and take "
                "the subject from jnp.arange(n_samples) // k."
            )
    return replace_fields(data, **arrays, params=params if data.params is None else data.params)
