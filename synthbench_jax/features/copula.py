"""Features with arbitrary marginal distributions, joined by a Gaussian copula."""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, override

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from synthbench_jax import validation
from synthbench_jax.components.base import is_built_in
from synthbench_jax.components.fields import KEYWORD_ONLY, declare_derived, declare_option
from synthbench_jax.data.column_names import find_label_indices
from synthbench_jax.dist import Categorical, PiecewiseExponential, StudentT
from synthbench_jax.dist.base import Distribution, require_distribution
from synthbench_jax.dist.two_tailed import normal_score_from_cdf_sf
from synthbench_jax.features import precision
from synthbench_jax.features.base import FeatureLaw
from synthbench_jax.features.gaussian import Covariance, Gaussian, StandardGaussian
from synthbench_jax.numerics.functions import normalise_weights

_MAX_ABS_SCORE = 13  # A value outside its marginal's support would have an infinite score.


class Copula(FeatureLaw, key="copula"):
    """Features with arbitrary marginal distributions, joined by a Gaussian copula.

    Each variable is its marginal's quantile at a latent normal score. A variable is one column,
    except that a `Categorical` with `dummies=True` and L levels is L - 1 columns.

    Args:
        marginals: One `Distribution` for all columns, a list with one for each variable, or a dict
            from variable names to distributions.
        correlation: The distribution of the latent scores, one for each variable: `AR1`,
            `Equicorrelated` or `Covariance`. The default, None, makes the variables independent.
        labels: The variable names, if `marginals` is a list. It is keyword-only.
    """

    marginals: Distribution | Sequence[Distribution] | Mapping[str, Distribution]
    correlation: FeatureLaw | None = None
    labels: tuple[str, ...] | None = declare_option(None, static=True, position=KEYWORD_ONLY)
    rounding_faults: tuple[precision.RoundingFault, ...] = declare_derived(())

    @override
    def validate(self) -> None:
        if isinstance(self.marginals, Mapping):
            self.set(labels=tuple(self.marginals), marginals=tuple(self.marginals.values()))
        elif isinstance(self.marginals, list):
            self.set(marginals=tuple(self.marginals))
        for marginal in self.get_marginals():
            require_distribution("Each marginal", marginal)
            if (
                isinstance(marginal, PiecewiseExponential)
                and not marginal.has_finite_positive_variance()
            ):
                raise ValueError(
                    "A marginal must have finite values, so the last of its rates must be above 0, "
                    f"got {validation.format_value(marginal)}."
                )
        if self._per_variable_marginals is None and _count_columns(self.marginals) != 1:
            raise ValueError("A marginal with dummies=True must be in a list or a dict.")
        if not isinstance(self.correlation, Gaussian | None):
            raise TypeError(
                "correlation must be AR1(rho), Equicorrelated(rho) or Covariance(matrix), got "
                f"{validation.format_value(self.correlation)}."
            )
        variable_count = len(self._per_variable_marginals or ())
        if self.labels is not None and (
            not isinstance(self.labels, tuple | list)
            or len(self.labels) != variable_count
            or not all(isinstance(label, str) for label in self.labels)
        ):
            raise ValueError(
                "labels, or the keys of marginals, must be one string for each marginal, got "
                f"{validation.format_value(self.labels)}."
            )
        score_count = self._latent_gaussian.fixed_width()
        if variable_count and score_count not in (None, variable_count):
            raise ValueError(
                f"correlation has {score_count} rows, but there are {variable_count} marginals."
            )
        correlation = self.correlation
        if isinstance(correlation, Covariance) and correlation.labels and self.labels:
            order = find_label_indices("correlation", correlation.labels, self.labels)
            self.set(correlation=Covariance(correlation.matrix[np.ix_(order, order)]))
        self.set(rounding_faults=precision.find_marginal_faults(self.get_marginals()))

    def get_marginals(self) -> Sequence[Any]:
        """Return each variable's marginal in order, or the one marginal that all columns share."""
        return self._per_variable_marginals or [self.marginals]

    @override
    def _get_dependent_options(self, changes: Collection[str]) -> Iterable[str]:
        return ["labels"] if "marginals" in changes else []

    @property
    def _per_variable_marginals(self) -> tuple[Distribution, ...] | None:
        """The marginal of each variable, or None if one marginal applies to all columns."""
        return self.marginals if isinstance(self.marginals, tuple) else None

    @property
    def _latent_gaussian(self) -> Gaussian:
        """The joint distribution of the latent normal scores."""
        return self.correlation if isinstance(self.correlation, Gaussian) else StandardGaussian()

    @property
    def independent(self) -> bool:  # type: ignore[override]
        """Whether there is no correlation, and each variable has only one column."""
        column_counts = map(_count_columns, self._per_variable_marginals or ())
        return self.correlation is None and all(count == 1 for count in column_counts)

    @property
    def names(self) -> tuple[str, ...] | None:  # type: ignore[override]
        """The column names, or None. The dummies of "stage" are "stage_1", "stage_2" and so on."""
        return self.labels and tuple(
            f"{label}_{code}" if _has_dummies(marginal) else label
            for label, marginal in zip(self.labels, self.get_marginals(), strict=True)
            for code in range(1, 1 + _count_columns(marginal))
        )

    @property
    def dummies(self) -> tuple[range, ...]:  # type: ignore[override]
        """The column index range of each `Categorical` marginal with `dummies=True`."""
        marginals = self.get_marginals()
        offsets = itertools.accumulate(map(_count_columns, marginals), initial=0)
        return tuple(
            range(start, stop)
            for marginal, (start, stop) in zip(marginals, itertools.pairwise(offsets), strict=True)
            if _has_dummies(marginal)
        )

    @override
    def find_discrete_columns(self, n_features: int) -> tuple[int, ...]:
        is_discrete = [
            marginal.discrete
            for marginal in self.get_marginals()
            for _ in range(_count_columns(marginal))
        ]
        return tuple(np.flatnonzero(np.broadcast_to(is_discrete, n_features)).tolist())

    @override
    def fixed_width(self) -> int | None:
        if not self._per_variable_marginals:
            return self._latent_gaussian.fixed_width()
        return sum(map(_count_columns, self._per_variable_marginals))

    @override
    def n_normals(self, n_features: int) -> int:
        return len(self._per_variable_marginals) if self._per_variable_marginals else n_features

    @override
    def check(self, n_features: int, dtype: str) -> None:
        super().check(n_features, dtype)
        self._require_scalar_marginals()
        self._latent_gaussian.check(self.n_normals(n_features), dtype)
        precision.require_representable(self.rounding_faults, self.labels, dtype)

    def _require_scalar_marginals(self) -> None:
        """Raise `ValueError` if a built-in marginal has one parameter value for each row.

        `validate` cannot check this, since an array is valid in a `Copula` that `vmap` maps over.
        """
        for marginal in filter(is_built_in, self.get_marginals()):
            rank = 1 if isinstance(marginal, Categorical | PiecewiseExponential) else 0
            for name in marginal.__signature__.parameters:
                shape = getattr(getattr(marginal, name), "shape", ())
                if len(shape) > rank:
                    raise ValueError(
                        "A Copula's marginal must be the same for every row, but "
                        f"{type(marginal).__name__} has {name} of shape {shape}. List one marginal "
                        "for each column, or use GraphDGP for parameters that vary by row."
                    )

    def _pair_with_marginals(self, values: Array) -> Iterable[tuple[Distribution, Array]]:
        """Pair each marginal with its rows of `values`, which is (variable_count, n)."""
        self._require_scalar_marginals()
        if not self._per_variable_marginals:
            return [(self.get_marginals()[0], values)]
        return zip(self._per_variable_marginals, values[:, None], strict=True)

    def _compute_latent_stds(self, scores: Array) -> Array:
        """Return the latent standard deviations as a column that broadcasts against `scores`."""
        variances = self._latent_gaussian.compute_variances(len(scores), scores.dtype)
        return jnp.sqrt(variances)[:, None]

    @override
    def compute_normal_scores(self, Z: Array) -> Array:
        return self._latent_gaussian.correlate(Z) / self._compute_latent_stds(Z)

    @override
    def from_normals(self, Z: Array) -> Array:
        scores = self.compute_normal_scores(Z.T)
        columns = [
            _encode_dummies(marginal, jnp.asarray(marginal.from_normal(z), Z.dtype))
            for marginal, z in self._pair_with_marginals(scores)
        ]
        return jnp.concatenate(columns).T

    @override
    def moments(self, n_features: int, dtype: DTypeLike) -> tuple[Array, Array]:
        self._require_scalar_marginals()
        marginal_moments = [
            _compute_column_moments(marginal, dtype) for marginal in self.get_marginals()
        ]
        mean, std = (
            jnp.broadcast_to(jnp.concatenate(arrays), n_features)
            for arrays in zip(*marginal_moments, strict=True)
        )
        return mean, std

    @override
    def log_density(self, X: Array) -> Array:
        if any(marginal.discrete for marginal in self.get_marginals()):
            raise ValueError(
                "log_prob needs continuous marginals, and this Copula has a discrete one."
            )
        marginal_log_density = jnp.concatenate(
            [marginal.log_prob(x) for marginal, x in self._pair_with_marginals(X.T)]
        ).sum(axis=0)
        if self.correlation is None:
            return marginal_log_density
        z = jnp.concatenate(
            [
                normal_score_from_cdf_sf(*marginal.cdf_and_sf(x))
                for marginal, x in self._pair_with_marginals(X.T)
            ]
        )
        z = jnp.clip(z, -_MAX_ABS_SCORE, _MAX_ABS_SCORE)
        stds = self._compute_latent_stds(z)
        latent_log_density = self._latent_gaussian.log_density((z * stds).T) + jnp.log(stds).sum()
        return marginal_log_density + latent_log_density - StandardGaussian().log_density(z.T)


def _has_dummies(marginal: Distribution) -> bool:
    """Return whether `marginal` is a `Categorical` that expands into indicator columns."""
    return isinstance(marginal, Categorical) and marginal.dummies


def _count_columns(marginal: Any) -> int:
    """Return the number of columns that a variable with this marginal occupies."""
    return marginal.level_count - 1 if _has_dummies(marginal) else 1


def _encode_dummies(marginal: Distribution, values: Array) -> Array:
    """Return `values`, expanded from (1, n) codes to (L - 1, n) indicators if dummies are set."""
    if not _has_dummies(marginal):
        return values
    codes = jnp.arange(1, 1 + _count_columns(marginal), dtype=values.dtype)
    return (values == codes[:, None]).astype(values.dtype)


def _compute_column_moments(marginal: Any, dtype: DTypeLike) -> tuple[Array, Array]:
    """Return the mean and the standard deviation of each column of one variable, as two vectors.

    A `StudentT` without a finite variance gets a standard deviation of 2, which is about its
    interquartile range.
    """
    if _has_dummies(marginal):
        probabilities = marginal.compute_probabilities(dtype)[1:]
        return probabilities, jnp.sqrt(probabilities * (1 - probabilities))
    try:
        mean = jnp.asarray(marginal.mean, dtype)
        std = jnp.sqrt(jnp.asarray(marginal.variance, dtype))
    except NotImplementedError:
        mean, std = _integrate_moments(marginal, dtype)
    if isinstance(marginal, StudentT):
        mean, std = jnp.zeros_like(mean), jnp.where(jnp.isfinite(std), std, 2)
    return mean[None], std[None]


def _integrate_moments(marginal: Distribution, dtype: DTypeLike) -> tuple[Array, Array]:
    """Return the mean and the standard deviation of a marginal that defines only its quantiles."""
    scores = jnp.linspace(-5.25, 5.25, 1024, dtype=dtype)
    weights = normalise_weights(jnp.exp(-(scores**2) / 2))
    values = jnp.asarray(marginal.from_normal(scores), dtype)
    median = values[len(values) // 2]
    mean = median + (weights * (values - median)).sum()
    return mean, jnp.sqrt((weights * (values - mean) ** 2).sum())
