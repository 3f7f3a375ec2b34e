"""`GeometricDGP`: classes that lie along curves in the plane."""

import functools
import math
from collections.abc import Callable
from typing import ClassVar, final, override

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from synthbench_jax import validation
from synthbench_jax.data.dataset import Dataset
from synthbench_jax.data.params import Params, to_column_order, to_input_order
from synthbench_jax.data.solved_targets import Targets
from synthbench_jax.dgps.calibration import Calibration
from synthbench_jax.dgps.missing_rows import mask_incomplete_rows
from synthbench_jax.dgps.options import ComplexityOption, NoiseColumnsOption, SharedOptions
from synthbench_jax.dgps.params_checks import require_solved_params
from synthbench_jax.dgps.row_block import RowBlock
from synthbench_jax.dgps.template import evaluate_rows
from synthbench_jax.dist.class_labels import Classes
from synthbench_jax.jax_utils.batching import map_rows
from synthbench_jax.numerics.functions import matmul, sinpi
from synthbench_jax.outcomes import class_weights, noise_options
from synthbench_jax.sampling.selection import count_thresholds_reached

_NODES_PER_CURVE = 512
_GRID_SIZE = 384  # Points along each axis of the plane, for the Bayes error.

_get_gauss_legendre_rule = functools.cache(np.polynomial.legendre.leggauss)


class GeometricDGP(ComplexityOption, NoiseColumnsOption, SharedOptions, key="geometric"):
    """Classes along curves in the first two columns, with N(0, σ²) noise on both coordinates.

    It generates only labels, has no signal, and allocates the class counts exactly. It takes no
    `snr`, `features` or `outcome`.

    Args:
        shape: "moons", which has two classes, or "circles" or "spirals", which have K.
        complexity: "low", "medium" or "high", for σ of 0.05, 0.15 or 0.3.
        task_type: "classification" or None.
        random_state: The seed of the column order. With None, every dataset draws its own.
        class_weight: The proportion of class 1, "balanced", or K proportions that sum to 1.
        n_classes: K. None gives 2.
        noise_std: σ, in place of the value that `complexity` gives.
        target_bayes_error: The Bayes error, for which σ is solved by quadrature.
        shuffle_features: Whether to permute the columns.
        padding: The distribution of the further columns: "normal" for N(0, 1), or "matched" for
            those of the two coordinates in turn. None gives "matched" if the columns are shuffled.
        dtype: "float32" or "float64", which requires JAX's x64 mode.
    """

    default_task: ClassVar[str] = "classification"
    label_mechanism: ClassVar[str] = "geometric"
    unsupported_options: ClassVar[tuple[str, ...]] = ("snr", "features", "outcome")
    presets_are_numbers: ClassVar[bool] = True
    can_split_rows: ClassVar[bool] = False  # The class counts are exact.
    needs_calibration_sample: ClassVar[bool] = False  # type: ignore[misc]
    has_one_function: ClassVar[bool] = True  # type: ignore[misc]
    effective_outcome: ClassVar[None] = None  # type: ignore[assignment, misc]

    shape: str = "moons"

    @override
    def validate(self) -> None:
        self.set(
            shape=validation.check_choice("shape", self.shape, ["circles", "moons", "spirals"])
        )
        if self.task_type is not None:
            validation.check_choice("task_type", self.task_type, ["classification"])
        if self.features is not None or self.outcome is not None:
            raise ValueError(
                "GeometricDGP's rows lie on curves, so it takes no features or outcome."
            )
        super().validate()
        if self.shape == "moons" and self.n_classes > 2:
            raise ValueError(
                f"shape='moons' supports only n_classes=2, got {self.n_classes}. "
                "Use 'circles' or 'spirals'."
            )
        if self.snr is not None:
            raise ValueError("GeometricDGP has no signal, so no snr. Use target_bayes_error.")

    @override
    def preset_noise(self) -> float:
        return self.select_preset(0.05, 0.15, 0.3)

    @override
    def min_features(self) -> int:
        return 2

    @final
    @override
    def draw_params(self, key: Array, n_features: int) -> Params:
        return self.shuffle_inputs(key, Params({}, n_features))

    @final
    @override
    def solve_params(self, key: Array, params: Params, calibration: Calibration) -> Params:
        std = self.noise_settings.get_fixed_std(self.dtype)
        if self.target_bayes_error is not None:
            std = noise_options.solve_noise_std(
                functools.partial(_compute_bayes_error, self),
                self.target_bayes_error,
                jnp.asarray(1 / math.pi, self.dtype),
                self.class_proportions,
            )
        std = noise_options.mask_invalid_std(std)
        return Params({**params.arrays, "noise_std": std}, params.n_features, jnp.isfinite(std))

    @final
    @override
    def sample_block(self, params: Params, block: RowBlock) -> Dataset:
        y = block.assign_groups(self.class_proportions)
        centres = jnp.stack(_evaluate_curve(self, y, block.sample_uniform("place")))
        Z = block.sample_normal("features", (params.n_features,))
        noise_columns = Z[2:]
        if self.padding == "matched" and len(noise_columns):
            coordinates = _sample_curve_coordinates(self, block, len(noise_columns))
            noise_columns = coordinates + params.noise_std * noise_columns
        X = jnp.concatenate([centres + params.noise_std * Z[:2], noise_columns]).T
        return Dataset(to_column_order(params, X), y)

    @final
    @override
    def sample_targets(self, params: Params, X: Array, block: RowBlock) -> Dataset:
        return Dataset(X, _compute_conditional(self, params, X).quantile(block.noise.uniform()))

    @override
    def compute_importances(self, params: Params) -> Array:
        return to_column_order(params, (jnp.arange(params.n_features) < 2).astype(self.dtype) / 2)

    @final
    def signal(self, params: Params, X: ArrayLike) -> None:
        """Return None, since the classes come from densities and not from a function.

        Args:
            params: Ignored.
            X: Ignored.
        """

    @final
    @override
    def conditional(self, params: Params, X: ArrayLike) -> Classes:
        require_solved_params(self, params)
        return evaluate_rows(_compute_conditional, self, params, X)

    @final
    def proba(self, params: Params, X: ArrayLike) -> Array:
        """Compute the exact class probabilities P(y | x).

        Args:
            params: The noise level and column order, from `init` or `data.params`.
            X: (n, p) uncorrupted rows, or one row of shape (p,).

        Returns:
            (n, K) probabilities. A row with a NaN gives NaN.
        """
        return jnp.exp(self.conditional(params, X).log_proba)

    @final
    @override
    def floors(self, params: Params, transition: Array | None = None) -> dict[str, Array]:
        return {"bayes_error_analytic": _compute_bayes_error(self, params.noise_std, transition)}

    @override
    def get_solved_targets(self) -> Targets:
        # Only a target error makes σ depend on the class proportions.
        weight = None if self.target_bayes_error is None else self.class_weight
        class_targets = class_weights.get_targets(weight, self.n_classes)
        return {**self.noise_settings.get_targets(), **class_targets}

    @override
    def describe_calibration_failure(self, get_params: Callable[[], Params]) -> str:
        return noise_options.describe_unreachable_bayes_error(
            self.noise_settings, self.class_weight, self.n_classes
        )


def _evaluate_curve(dgp: GeometricDGP, label: Array, t: Array) -> tuple[Array, Array]:
    """Return both coordinates of the point at t in [0, 1] along the curve of class `label`."""
    k = label.astype(dgp.dtype)
    if dgp.shape == "moons":
        side = 1 - 2 * k
        return k + side * sinpi(t + 0.5), k / 2 + side * sinpi(t)
    # Angles are in multiples of π.
    if dgp.shape == "circles":
        radius, angle = 0.5 + 0.5 * k / (dgp.n_classes - 1), 2 * t
    else:
        radius, angle = t, 4 * t + 2 * k / dgp.n_classes
    return radius * sinpi(angle + 0.5), radius * sinpi(angle)


def _sample_curve_coordinates(dgp: GeometricDGP, block: RowBlock, column_count: int) -> Array:
    """Draw (column_count, n) coordinates of independent points on the curves, alternating axes."""
    quantiles = block.sample_uniform("class", (column_count,))
    labels = count_thresholds_reached(quantiles, jnp.cumsum(dgp.class_proportions)[:-1, None])
    u, v = _evaluate_curve(dgp, labels, block.sample_uniform("spare", (column_count,)))
    return jnp.where(jnp.arange(column_count)[:, None] % 2 == 0, u, v)


def _build_quadrature(dgp: GeometricDGP) -> tuple[Array, Array, Array]:
    """Return both coordinates and the probability of the nodes on every curve, each (K, nodes)."""
    nodes, weights = _get_gauss_legendre_rule(_NODES_PER_CURVE)
    t = jnp.asarray((nodes[None] + 1) / 2, dgp.dtype)
    u, v = _evaluate_curve(dgp, jnp.arange(dgp.n_classes)[:, None], t)
    return u, v, jnp.outer(dgp.class_proportions, jnp.asarray(weights / 2, dgp.dtype))


def _compute_conditional(dgp: GeometricDGP, params: Params, X: Array) -> Classes:
    """Return P(y | x) by Bayes' rule, integrating each class's density along its curve."""
    u, v, mass = (array[:, :, None] for array in _build_quadrature(dgp))

    def compute_log_probabilities(X: Array) -> Array:
        x = X.T[:, None, None]
        exponent = -((x[0] - u) ** 2 + (x[1] - v) ** 2) / (2 * params.noise_std**2)
        maximum = lax.stop_gradient(exponent).max(axis=1)
        log_sums = jnp.log((mass * jnp.exp(exponent - maximum[:, None])).sum(axis=1))
        logits = log_sums + (maximum - maximum.max(axis=0, keepdims=True))
        return jax.nn.log_softmax(logits, axis=0).T

    coordinates = to_input_order(params, X)[:, :2]
    log_probabilities = map_rows(compute_log_probabilities, coordinates, mass.size)
    return Classes(mask_incomplete_rows(X, log_probabilities))


def _compute_bayes_error(dgp: GeometricDGP, std: Array, transition: Array | None = None) -> Array:
    """Return the Bayes error at noise level `std`, by integrating the densities over a grid."""

    def compute_kernel(centres: Array) -> Array:
        ends = centres.min() - 5 * std, centres.max() + 5 * std
        grid = jnp.linspace(*ends, _GRID_SIZE, dtype=dgp.dtype)[None, None]
        exponent = -(((grid - centres[:, :, None]) / std) ** 2) / 2
        return jax.nn.softmax(exponent, axis=2)

    # The noise is independent between the two axes, so the densities are one matrix product.
    u, v, mass = _build_quadrature(dgp)
    joint = matmul((compute_kernel(u) * mass[:, :, None]).swapaxes(1, 2), compute_kernel(v))
    joint = joint.reshape(dgp.n_classes, -1)
    joint = joint if transition is None else matmul(transition.T, joint)
    return (joint.sum(axis=0) - joint.max(axis=0)).sum()
