"""The Bernoulli and categorical distributions."""

import functools
from collections.abc import Collection, Iterable
from typing import Any, ClassVar, override

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from synthbench_jax import validation
from synthbench_jax.components.fields import KEYWORD_ONLY, declare_option
from synthbench_jax.dist.parameters import broadcast_floats, check_parameter
from synthbench_jax.dist.two_tailed import (
    CdfAndSf,
    TwoTailedDistribution,
    normal_cdf_and_sf,
    normal_score_from_cdf_sf,
)
from synthbench_jax.dist.vector_parameters import check_vector, require_proportions, select_entries
from synthbench_jax.jax_utils import mesh_control_flow
from synthbench_jax.sampling.selection import count_thresholds_reached
from synthbench_jax.validation import NumericArray, Scalar

_MAX_LEVEL_COUNT = 1024
_LEVELS_PER_PASS = 8


def _require_one_parameterisation(distribution: Any, name: str) -> None:
    """Raise `TypeError` unless exactly one of the option `name` and `logits` is set."""
    if (getattr(distribution, name) is None) == (distribution.logits is None):
        raise TypeError(
            f"{type(distribution).__name__} needs exactly one of {name} and logits, got "
            f"{'neither' if distribution.logits is None else 'both'}."
        )


class Bernoulli(TwoTailedDistribution, key="bernoulli"):
    """The Bernoulli distribution: 1 with probability `p`, and otherwise 0.

    Pass exactly one of `p` and `logits`. `mean` is the probability of 1 in either case.

    Args:
        p: The probability of 1, from 0 to 1.
        logits: The log odds, log(p / (1 - p)), which must be finite. It is keyword-only.

    Raises:
        TypeError: If both or neither of `p` and `logits` are set.
    """

    discrete: ClassVar[bool] = True

    p: Scalar | None = None
    logits: Scalar | None = declare_option(None, position=KEYWORD_ONLY, store_as_lists=True)

    @override
    def validate(self) -> None:
        _require_one_parameterisation(self, "p")
        if self.logits is None:
            self.set(p=validation.check_real("p", self.p, 0, 1))
            return
        logits: Any = self.logits
        if isinstance(logits, list):
            logits = validation.check_real_array("logits", logits)
        self.set(logits=check_parameter("logits", logits))

    @override
    def _get_dependent_options(self, changes: Collection[str]) -> Iterable[str]:
        return ["p", "logits"] if {"p", "logits"} & {*changes} else []

    def _broadcast_probabilities(self, values: ArrayLike) -> list[Array]:
        """Return `values`, P(Y = 0) and P(Y = 1), broadcast together."""
        if self.logits is None:
            values, p = broadcast_floats(values, self.p)
            return [values, 1 - p, p]
        values, logits = broadcast_floats(values, self.logits)
        return [values, jax.nn.sigmoid(-logits), jax.nn.sigmoid(logits)]

    @property
    @override
    def mean(self) -> Array:
        return self._broadcast_probabilities(0)[2]

    @property
    @override
    def variance(self) -> Array:
        _, complement, p = self._broadcast_probabilities(0)
        return p * complement

    @override
    def has_finite_positive_variance(self) -> bool:
        return self.p is None or bool(np.all(self.p * (1 - self.p) > 0))

    @override
    def cdf_and_sf(self, y: ArrayLike) -> CdfAndSf:
        y, complement, p = self._broadcast_probabilities(y)
        # 0 * y propagates NaN.
        cdf = jnp.where(y < 0, 0, jnp.where(y >= 1, 1, complement + 0 * y))
        return cdf, jnp.where(y < 0, 1, jnp.where(y >= 1, 0, p + 0 * y))

    @override
    def quantile_from_cdf_sf(self, cdf: Array, sf: Array) -> Array:
        cdf, complement, p = self._broadcast_probabilities(cdf)
        cdf, sf = broadcast_floats(cdf, sf)
        return jnp.where(cdf < sf, cdf > complement, sf < p).astype(cdf.dtype)

    @override
    def from_normal(self, z: Array) -> Array:
        _, complement, p = self._broadcast_probabilities(jnp.zeros((), z.dtype))
        z, threshold = broadcast_floats(z, normal_score_from_cdf_sf(complement, p))
        return (z > threshold).astype(z.dtype)

    @override
    def log_prob(self, y: ArrayLike) -> Array:
        if self.logits is None:
            y, complement, p = self._broadcast_probabilities(y)
            return jnp.log(jnp.where(y == 1, p, jnp.where(y == 0, complement, 0)))
        y, logits = broadcast_floats(y, self.logits)
        log_prob = jax.nn.log_sigmoid(jnp.where(y == 1, logits, -logits))
        return jnp.where((y == 0) | (y == 1), log_prob, -jnp.inf)


class Categorical(TwoTailedDistribution, key="categorical"):
    """The categorical distribution on the integer codes 0 to L - 1, with 2 ≤ L ≤ 1024.

    Pass exactly one of `shares` and `logits`. Each is an (L,) or (n, L) array, or a list of L
    numbers and (n,) arrays, as in `Categorical(logits=[0, x, 2 * x])`.

    Args:
        shares: The probabilities of the codes, in order. They sum to 1.
        dummies: Whether a `Copula` expands the variable into L - 1 indicator columns, for the codes
            1 to L - 1. By default it is one column of codes.
        logits: The log probabilities up to a constant, which must be finite. It is keyword-only.

    Raises:
        TypeError: If both or neither of `shares` and `logits` are set.
    """

    discrete: ClassVar[bool] = True

    shares: NumericArray | None = declare_option(None, store_as_lists=True)
    dummies: bool = False
    logits: NumericArray | None = declare_option(None, position=KEYWORD_ONLY, store_as_lists=True)

    @override
    def validate(self) -> None:
        _require_one_parameterisation(self, "shares")
        name = "shares" if self.logits is None else "logits"
        if hasattr(self._parameter, "keys"):
            raise TypeError(f"{name} must be a list, in the order of the codes 0, 1, ...")
        self.set(**{name: check_vector(name, self._parameter, 2, _MAX_LEVEL_COUNT)})
        self.set(dummies=validation.check_choice("dummies", self.dummies, [False, True]))
        if self.shares is not None:
            require_proportions("shares", self.shares)

    @override
    def _get_dependent_options(self, changes: Collection[str]) -> Iterable[str]:
        return ["shares", "logits"] if {"shares", "logits"} & {*changes} else []

    @property
    def _parameter(self) -> Any:
        """Whichever of `shares` and `logits` is set."""
        return self.shares if self.logits is None else self.logits

    @property
    def level_count(self) -> int:
        """The number of levels, L."""
        return self._parameter.shape[-1]

    def compute_probabilities(self, dtype: DTypeLike | None = None) -> Array:
        """Compute the probability of each code, from `shares` or `logits`.

        Args:
            dtype: The floating-point type of the result. The default is that of the parameter.

        Returns:
            The (L,) or (n, L) probabilities.
        """
        parameter = jnp.asarray(self._parameter, dtype)
        return parameter if self.logits is None else jax.nn.softmax(parameter)

    @override
    def has_finite_positive_variance(self) -> bool:
        return self.shares is None or bool(np.all(self.shares < 1))

    def _accumulate_probabilities(self, dtype: DTypeLike) -> CdfAndSf:
        """Return the CDF and the survival function at the codes 0 to L - 2, each (..., L - 1)."""
        probabilities = self.compute_probabilities(dtype)
        cdf = jnp.cumsum(probabilities, axis=-1)[..., :-1]
        return cdf, jnp.cumsum(probabilities[..., ::-1], axis=-1)[..., -2::-1]

    def _compute_moment(self, power: int, centre: Array | float = 0) -> Array:
        """Return E (Y - centre)^power."""
        probabilities, codes, centre = broadcast_floats(
            self.compute_probabilities(), np.arange(self.level_count), jnp.expand_dims(centre, -1)
        )
        return (probabilities * (codes - centre) ** power).sum(axis=-1)

    @property
    @override
    def mean(self) -> Array:
        return self._compute_moment(1)

    @property
    @override
    def variance(self) -> Array:
        return self._compute_moment(2, self.mean)

    @override
    def cdf_and_sf(self, y: ArrayLike) -> CdfAndSf:
        (y,) = broadcast_floats(y)
        cdf, sf = self._accumulate_probabilities(y.dtype)
        index = jnp.clip(jnp.floor(y), 0, self.level_count - 2).astype(jnp.int32)
        y, cdf, sf = broadcast_floats(y, select_entries(cdf, index), select_entries(sf, index))
        is_last = y >= self.level_count - 1
        # 0 * y propagates NaN.
        cdf = jnp.where(y < 0, 0, jnp.where(is_last, 1, cdf + 0 * y))
        return cdf, jnp.where(y < 0, 1, jnp.where(is_last, 0, sf + 0 * y))

    @override
    def quantile_from_cdf_sf(self, cdf: Array, sf: Array) -> Array:
        thresholds = jnp.stack(self._accumulate_probabilities(cdf.dtype))
        cdf, sf, _ = broadcast_floats(cdf, sf, thresholds[0, ..., 0])

        def add_comparison(code: Array, threshold: Array) -> Array:
            _, level_cdf, level_sf = broadcast_floats(cdf, *threshold)
            return code + jnp.where(cdf < 0.99, level_cdf < cdf, level_sf > sf).astype(code.dtype)

        return mesh_control_flow.fold_items(
            add_comparison, jnp.zeros_like(cdf), jnp.moveaxis(thresholds, -1, 0), _LEVELS_PER_PASS
        )

    @override
    def from_normal(self, z: Array) -> Array:
        if self._parameter.ndim > 1:
            return self._sample_rows(z)
        thresholds = normal_score_from_cdf_sf(*self._accumulate_probabilities(z.dtype))
        return count_thresholds_reached(z.reshape(-1), thresholds).reshape(z.shape).astype(z.dtype)

    def _sample_rows(self, z: Array) -> Array:
        """Return the quantiles at the normal scores `z`, where each row has its own parameter.

        The levels are on the first axis, because a short last axis does not vectorise. They are
        summed from the nearer end, which keeps the precision of both tails.
        """
        weights = jnp.moveaxis(jnp.asarray(self._parameter, z.dtype), -1, 0)
        z, zeros = broadcast_floats(z, jnp.zeros_like(weights[0]))
        tail = jnp.minimum(*normal_cdf_and_sf(z))
        fold_levels = functools.partial(mesh_control_flow.fold_items, unroll=_LEVELS_PER_PASS)
        if self.logits is not None:
            weights = jnp.exp(weights - fold_levels(jnp.maximum, weights[0], weights)[None])
            tail *= broadcast_floats(z, fold_levels(jnp.add, weights[0], weights[1:]))[1]

        def add_level(state: tuple[Array, Array], pair: Array) -> tuple[Array, Array]:
            total, count = state
            _, lower_weight, upper_weight = broadcast_floats(z, *pair)
            total += jnp.where(z < 0, lower_weight, upper_weight)
            return total, count + (total < tail).astype(z.dtype)

        pairs = jnp.stack([weights[:-1], weights[:0:-1]], axis=1)
        _, count = fold_levels(add_level, (zeros, zeros), pairs)
        return jnp.where(z < 0, count, self.level_count - 1 - count)

    @override
    def log_prob(self, y: ArrayLike) -> Array:
        (y,) = broadcast_floats(y)
        code = jnp.clip(y, 0, self.level_count - 1).astype(jnp.int32)
        parameter = jnp.asarray(self._parameter, y.dtype)
        if self.logits is None:
            log_prob = jnp.log(select_entries(parameter, code))
        else:
            log_prob = select_entries(jax.nn.log_softmax(parameter), code)
        is_code = jnp.broadcast_to(code.astype(y.dtype) == y, log_prob.shape)
        return jnp.where(is_code, log_prob, -jnp.inf)
