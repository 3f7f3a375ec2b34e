"""The calibration sample, which represents the population distribution of f(X), and its size.

Intercepts, thresholds and noise levels are solved on this sample, never on a dataset's rows.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from synthbench_jax.data.row_count import RowCount
from synthbench_jax.jax_utils import mesh_control_flow
from synthbench_jax.jax_utils.batching import concatenate_blocks
from synthbench_jax.jax_utils.pytrees import declare_static, register_dataclass

BASE_SAMPLE_SIZE = 3 * 2**14
"""The smallest default size. A class proportion of 0.5 then has a standard error of 0.0023."""
_MIN_RAREST_CLASS_COUNT = 640  # A small class proportion then has a relative error of 4%.
_MAX_SAMPLE_SIZE = 3 * 2**23
_COARSE_GRID_SIZE = 96  # This is enough for a standard deviation of f of up to 10.
_MAX_RELATIVE_ERROR = 0.05


@register_dataclass
class CalibrationSample:
    """A random sample or a quadrature rule of m points, which represents the population.

    `Outcome.calibrate` receives one. A user-defined outcome needs only `scores`, `X` and `average`.

    Attributes:
        scores: The values of f, (m,) or (K, m).
        weights: The (m,) weights, which sum to 1, or None for equal weights.
        X: The (m, p) rows, or None unless the outcome sets `reads_features`.
        exact_variance: The variance of f, if it is known more accurately than from these points.
        sample_count: The number of points that are not padding, if they are a random sample whose
            `weights` only mask the padding. Otherwise None.
        tile_count: If not None, the arrays have a leading axis of tiles, of which this many are in
            use. Only `sum_over_tiles` can read those, so only built-in outcomes receive them.
        is_gaussian: Whether f(X) is exactly normal with mean 0, so that closed forms apply.
    """

    scores: Array
    weights: Array | None = None
    X: Array = None  # type: ignore[assignment]
    exact_variance: Array | None = None
    sample_count: Array | None = None
    tile_count: Array | None = None
    is_gaussian: bool = declare_static(default=False)

    @classmethod
    def from_tiles(
        cls,
        build_tile: Callable[[int, Array | int], Self],
        sample_size: RowCount,
        max_tile_size: int,
    ) -> Self:
        """Build a sample one tile at a time.

        Args:
            build_tile: A function of (tile_size, first_index) that returns those points.
            sample_size: The number of points, which may be traced.
            max_tile_size: The largest number of points to compute at once.

        Returns:
            The sample. It stays in tiles if its size is traced and it has more than one tile.
        """
        tile_size, tile_capacity = _plan_tiles(sample_size, max_tile_size)

        def build_masked_tile(tile_index: Array) -> Any:
            tile = build_tile(tile_size, tile_index * tile_size)
            if sample_size.count is not None:
                equal_weights = jnp.full(tile_size, 1 / sample_size.count.astype(tile.scores.dtype))
                weights = equal_weights if tile.weights is None else tile.weights
                weights = sample_size.mask_padding(weights, 0, tile_index * tile_size)
                tile = dataclasses.replace(tile, weights=weights)
            return jax.tree.map(lambda array: array[None], tile)

        if sample_size.count is None:
            sample = concatenate_blocks(build_masked_tile, tile_capacity, 1, None)
            return _merge_tiles(sample, sample_size.capacity)

        used_tile_count = (sample_size.count + tile_size - 1) // tile_size
        sample = concatenate_blocks(build_masked_tile, tile_capacity, 1, used_tile_count)
        is_unweighted = jax.eval_shape(lambda: build_tile(tile_size, 0)).weights is None
        unweighted_count = sample_size.count if is_unweighted else None
        if tile_capacity == 1:
            sample, used_tile_count = jax.tree.map(lambda array: array[0], sample), None
        return dataclasses.replace(
            sample, sample_count=unweighted_count, tile_count=used_tile_count
        )

    @classmethod
    def build_normal_grid(cls, variance: Array, sample_size: RowCount) -> Self:
        """Build a quadrature rule for f ~ N(0, variance): an even grid within ±6 deviations.

        Args:
            variance: The scalar variance of f.
            sample_size: The number of grid points.

        Returns:
            The weighted grid.
        """
        step = 12 / jnp.asarray(sample_size.n - 1, variance.dtype)

        def build_tile(tile_size: int, first_index: Array | int) -> Any:
            indices = first_index + jnp.arange(tile_size, dtype=jnp.int32)
            z = indices.astype(variance.dtype) * step - 6
            density = jnp.exp(-(z**2) / 2) / math.sqrt(2 * math.pi) / math.erf(6 / math.sqrt(2))
            return cls(jnp.sqrt(variance) * z, density * step, is_gaussian=True)

        return cls.from_tiles(build_tile, sample_size, sample_size.capacity)

    def average(self, values: Array) -> Array:
        """Average values over the points.

        Args:
            values: One value for each point, (..., m).

        Returns:
            The weighted mean over the last axis, (...).
        """
        return self.apply_weights(values).sum(axis=-1)

    def apply_weights(self, values: Array) -> Array:
        """Multiply values by the weights of the points.

        Args:
            values: One value for each point, (..., m).

        Returns:
            The products, (..., m).
        """
        if self.weights is None:
            return values * (1 / values.shape[-1])
        return values * jnp.broadcast_to(self.weights, values.shape)

    def sum_over_tiles[T](self, compute_term: Callable[[CalibrationSample], T]) -> T:
        """Sum a function over the tiles in use, or apply it once if the sample is not tiled.

        Args:
            compute_term: A function from one tile to a pytree of arrays. A tile keeps its weights
                from the full sample, so the sum of `tile.average(...)` is the overall mean.

        Returns:
            The sum of those pytrees.
        """
        if self.tile_count is None:
            return compute_term(self)
        assert self.weights is not None
        scores, weights = self.scores, self.weights

        @jax.jit
        def compute_tile_term(tile_index: Array) -> T:
            select_tile = functools.partial(
                lax.dynamic_index_in_dim,
                index=tile_index,
                keepdims=False,
                allow_negative_indices=False,
            )
            return compute_term(CalibrationSample(select_tile(scores), select_tile(weights)))

        def add_tile_term(tile_index: Array, total: T) -> T:
            return jax.tree.map(lax.add, total, compute_tile_term(tile_index))

        zeros = jax.tree.map(jnp.zeros_like, compute_tile_term.eval_shape(jnp.int32(0)))
        return mesh_control_flow.fori_loop(0, self.tile_count, add_tile_term, zeros)

    def estimate_positive_mean(self, values: Array) -> Array:
        """Average positive values, unless a few points dominate the result.

        Args:
            values: One positive value for each point, (m,).

        Returns:
            The scalar mean, or NaN if a random sample gives it a relative error above 5%.
        """
        terms = self.apply_weights(values)
        mean = terms.sum()
        is_quadrature = self.weights is not None and self.sample_count is None
        if is_quadrature:
            return mean
        return jnp.where(((terms / mean) ** 2).sum() < _MAX_RELATIVE_ERROR**2, mean, jnp.nan)

    @property
    def point_weight(self) -> Array | float:
        """The weight of one point of a random sample, or 0 for a quadrature rule."""
        if self.sample_count is not None:
            return 1 / self.sample_count.astype(self.scores.dtype)
        return 1 / self.scores.shape[-1] if self.weights is None else 0

    @property
    def mean(self) -> Array:
        """The mean of f: (), or (K,) for one score for each class."""
        return self.sum_over_tiles(lambda tile: tile.average(tile.scores))

    @property
    def variance(self) -> Array:
        """The variance of f, exact if it is known. For K scores, the mean of their variances."""
        return (
            self.compute_sample_variance() if self.exact_variance is None else self.exact_variance
        )

    def compute_sample_variance(self) -> Array:
        """Return the variance of f over these points, ignoring `exact_variance`."""
        mean = self.mean[..., None]
        return self.sum_over_tiles(lambda tile: tile.average((tile.scores - mean) ** 2)).mean()

    def estimate_variance(self) -> Array:
        """Return `variance`, or NaN if a random sample gives it a relative error above 5%."""
        if self.exact_variance is not None or self.tile_count is not None:
            return self.variance
        squares = jnp.atleast_2d((self.scores - self.mean[..., None]) ** 2).mean(axis=0)
        is_constant = jnp.ptp(self.scores, axis=-1).max() == 0
        return jnp.where(is_constant, 0, self.estimate_positive_mean(squares))

    def append_negated_scores(self) -> Self:
        """Return a sample of twice the size, with the scores and their negatives."""
        scores = jnp.concatenate([self.scores, -self.scores], -1)
        weights = jax.tree.map(lambda half: jnp.concatenate([half, half], -1) / 2, self.weights)
        doubled_count = None if self.sample_count is None else 2 * self.sample_count
        return dataclasses.replace(self, scores=scores, weights=weights, sample_count=doubled_count)

    def mark_as_population(self) -> Self:
        """Return these points with explicit equal weights, which marks them as the population."""
        m = self.scores.shape[-1]
        return dataclasses.replace(self, weights=jnp.full(m, 1 / m, self.scores.dtype))

    def concatenate_tiles(self) -> Self:
        """Return a sample of (m,) scores without its tile axis. The padding has a weight of 0."""
        if self.tile_count is None:
            return self
        scores, weights = jax.tree.map(jnp.ravel, (self.scores, self.weights))
        return dataclasses.replace(self, scores=scores, weights=weights, tile_count=None)

    def coarsen_normal_grid(self) -> Self:
        """Return a small grid, enough for smooth integrands, if f is normal. Else return `self`."""
        return (
            self.build_normal_grid(self.variance, RowCount(_COARSE_GRID_SIZE))
            if self.is_gaussian
            else self
        )

    def sort_by_score(self) -> Self:
        """Return the untiled points in increasing order of f, without `X`."""
        sample = self.concatenate_tiles()
        if sample.is_gaussian:  # A grid is already sorted.
            return sample
        order = jnp.argsort(sample.scores)
        scores, weights = jax.tree.map(lambda array: array[order], (sample.scores, sample.weights))
        return dataclasses.replace(sample, scores=scores, weights=weights, X=None)  # type: ignore[arg-type]


def _plan_tiles(sample_size: RowCount, max_tile_size: int) -> tuple[int, int]:
    """Return the size of a tile, and the number of tiles that cover `sample_size.capacity`."""
    capacity = sample_size.capacity
    tile_capacity = -(-capacity // max_tile_size)
    tile_size = -(-capacity // (4 * tile_capacity)) * 4  # Samplers produce values in groups of 4.
    if sample_size.tile and sample_size.tile < tile_size:
        tile_size = sample_size.tile + -sample_size.tile % 16
        tile_capacity = -(-capacity // tile_size)
    return tile_size, tile_capacity


def _merge_tiles[Sample: CalibrationSample](sample: Sample, point_count: int) -> Sample:
    """Merge the leading tile axis of the sample's arrays, and keep the first `point_count`."""

    def merge_axes(array: Array) -> Array:
        return jnp.moveaxis(array, 0, -2).reshape(*array.shape[1:-1], -1)[..., :point_count]

    scores, weights = jax.tree.map(merge_axes, (sample.scores, sample.weights))
    X = sample.X
    if X is not None:
        X = X.reshape(-1, X.shape[-1])[:point_count]
    return dataclasses.replace(sample, scores=scores, weights=weights, X=X)


def compute_default_sample_size(min_class_proportion: float, *, sets_snr: bool) -> int:
    """Return the calibration sample size for a function that all datasets share.

    The size is quadrupled if the sample sets the noise level from `snr`, and then doubled until
    the rarest class has enough points.
    """
    sample_size = 4 * BASE_SAMPLE_SIZE if sets_snr else BASE_SAMPLE_SIZE
    while (
        sample_size * min_class_proportion < _MIN_RAREST_CLASS_COUNT
        and sample_size < _MAX_SAMPLE_SIZE
    ):
        sample_size *= 2
    return sample_size


def clamp_sample_size(sample_size: RowCount, min_size: int) -> RowCount:
    """Return the larger of `sample_size`, which may be traced, and `min_size`."""
    return sample_size.map_counts(lambda m: max(m, min_size), lambda m: jnp.maximum(m, min_size))


def compute_proportional_sample_size(rows: RowCount, default_size: int) -> RowCount:
    """Return a calibration sample size whose error is below the sampling error of one dataset.

    It is 1.25 times the dataset's row count, and at least `default_size` / 128.
    """

    def add_quarter(row_count: Any) -> Any:
        return row_count + row_count // 4

    return clamp_sample_size(rows.map_counts(add_quarter, add_quarter), default_size // 128)


def round_up_to_prime(sample_size: RowCount) -> RowCount:
    """Return the smallest prime that is at least `sample_size`, which may be traced.

    If a class proportion times the sample size were an integer, its threshold could lie anywhere
    between two points, and rounding error would decide where.
    """

    def round_concrete(m: int) -> int:
        while m < 2 or any(m % factor == 0 for factor in range(2, math.isqrt(m) + 1)):
            m += 1
        return m

    def round_traced(m: Array) -> Array:
        max_prime = round_concrete(sample_size.capacity)
        sieve = np.ones(max_prime + 1, bool)
        for factor in range(2, math.isqrt(max_prime) + 1):
            sieve[factor * factor :: factor] = False
        primes = np.flatnonzero(sieve)[2:].astype(np.int32)
        return jnp.where(primes >= m, primes, max_prime).min()

    return sample_size.map_counts(round_concrete, round_traced)
