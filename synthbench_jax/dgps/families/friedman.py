"""The DGP with Friedman's three benchmark functions (Friedman 1991; Breiman 1996)."""

import functools
import math
from typing import ClassVar, override

import jax.numpy as jnp
import numpy as np
from jax import Array

from synthbench_jax import validation
from synthbench_jax.data.params import Arrays, Params
from synthbench_jax.data.row_count import RowCount
from synthbench_jax.dgps.closed_forms import FixedFunctionForms
from synthbench_jax.dgps.families.probing import probe_inputs
from synthbench_jax.dgps.function_dgp import BaseDGP
from synthbench_jax.dgps.options import ComplexityOption, NoiseColumnsOption
from synthbench_jax.numerics.functions import normal_cdf, sinpi
from synthbench_jax.outcomes import CalibrationSample

# Functions 2 and 3 model a circuit: its resistance, angular frequency, inductance and capacitance.
_CIRCUIT_RANGES = ((0, 100), (40 * math.pi, 560 * math.pi), (0, 1), (1, 11))

# These tables are indexed by the option `function`.
_INPUT_RANGES = {1: ((0, 1),) * 5, 2: _CIRCUIT_RANGES, 3: _CIRCUIT_RANGES}
_MEDIUM_NOISE_STDS = {1: 1.0, 2: 125.0, 3: 0.1}
_QUADRATURE_NODE_COUNTS = {1: (11, 12, 9, 10, 7), 2: (17, 24, 25, 4), 3: (27, 26, 41, 3)}


class _FriedmanClosedForms(FixedFunctionForms["FriedmanDGP"]):
    """Calibration on a Gauss-Legendre grid.

    Every dataset has the same function, so the error of a random sample would not average out.
    """

    @override
    def build_calibration_sample(
        self, key: Array, params: Params, sample_count: RowCount
    ) -> CalibrationSample | None:
        if not (self.gaussian_features and self.features.independent):
            return None
        dgp = self.dgp
        rules = list(map(np.polynomial.legendre.leggauss, _QUADRATURE_NODE_COUNTS[dgp.function]))
        axes = [jnp.asarray((nodes + 1) / 2, dgp.dtype) for nodes, _ in rules]
        grid = jnp.meshgrid(*axes, indexing="ij")
        weights = functools.reduce(jnp.outer, (jnp.asarray(w / 2, dgp.dtype) for _, w in rules))
        inputs = dgp._scale_to_ranges(jnp.stack([coordinate.ravel() for coordinate in grid]))
        return CalibrationSample(dgp.evaluate(params, inputs.T), weights.ravel())


class FriedmanDGP(ComplexityOption, NoiseColumnsOption, BaseDGP, key="friedman"):
    """Data from one of Friedman's three benchmark functions, on its published uniform inputs.

    1. f(x) = 10 sin(πx₀x₁) + 20(x₂ - ½)² + 10x₃ + 5x₄
    2. f(x) = √(x₀² + (x₁x₂ - 1 / (x₁x₃))²)
    3. f(x) = arctan((x₁x₂ - 1 / (x₁x₃)) / x₀)

    The five inputs of function 1 range from 0 to 1. The four inputs of functions 2 and 3 have the
    ranges (0, 100), (40π, 560π), (0, 1) and (1, 11). All inputs have equal importance.

    See `BaseDGP` for the options that all function families share. There are at most two classes.

    Args:
        function: The number of the function: 1 (the default), 2 or 3.
        complexity: The default `noise_std`. It is 0 for "low". For "medium" (the default) it is 1,
            125 or 0.1 for function 1, 2 or 3, and for "high" it is three times that.
        padding: The distribution of the columns that f ignores: "normal" for N(0, 1), or "matched"
            to cycle through the inputs' distributions. The default, None, means "matched" with
            `shuffle_features=True`, and "normal" otherwise.
    """

    closed_forms = _FriedmanClosedForms
    presets_are_numbers: ClassVar[bool] = True

    function: int = 1

    @override
    def draw_function(self, key: Array, n_features: int) -> Arrays:
        return {}

    @override
    def evaluate(self, params: Params, X: Array) -> Array:
        x = X.T
        if self.function == 1:
            return 10 * sinpi(x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4]
        reactance = x[1] * x[2] - 1 / (x[1] * x[3])
        if self.function == 2:
            return jnp.sqrt(x[0] ** 2 + reactance**2)
        return jnp.arctan(reactance / x[0])

    @override
    def marginals(self, Z: Array) -> Array:
        uniform_count = Z.shape[1] if self.padding == "matched" else self._input_count
        transformed, unchanged = jnp.split(Z.T, [uniform_count])
        uniforms = jnp.clip(normal_cdf(transformed), 0, 1)
        return jnp.concatenate([self._scale_to_ranges(uniforms), unchanged]).T

    def _scale_to_ranges(self, uniforms: Array) -> Array:
        """Map each row of U(0, 1) values (m, n) to its input's range, cycling through ranges."""
        ranges = np.resize(_INPUT_RANGES[self.function], (len(uniforms), 2))
        low, high = jnp.asarray(ranges, self.dtype).T[:, :, None]
        return low + (high - low) * uniforms

    @override
    def weigh_features(self, params: Params) -> Array:
        if (
            self.has_unstandardized_columns
        ):  # A term can then be constant, as (x - ½)² is on a binary column.
            return probe_inputs(self, params) > 0
        return jnp.arange(params.n_features) < self._input_count

    @override
    def preset_noise(self) -> float:
        noise_std = _MEDIUM_NOISE_STDS[self.function]
        return self.select_preset(0.0, noise_std, 3 * noise_std)

    @property
    def _input_count(self) -> int:
        return len(_INPUT_RANGES[self.function])

    @override
    def min_features(self) -> int:
        return self._input_count

    @property
    @override
    def is_drawn(self) -> bool:
        return False

    @override
    def validate(self) -> None:
        self.set(function=validation.check_choice("function", self.function, _INPUT_RANGES))
        super().validate()
        if self.n_classes > 2:
            raise ValueError(f"FriedmanDGP supports only n_classes=2, got {self.n_classes}.")
