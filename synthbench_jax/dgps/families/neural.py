"""The DGP whose function is an untrained multilayer perceptron."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import ClassVar, override

import jax
import jax.numpy as jnp
from jax import Array

from synthbench_jax import validation
from synthbench_jax.components.fields import KEYWORD_ONLY, declare_option
from synthbench_jax.components.static_values import StaticZero
from synthbench_jax.data.params import Arrays, Params
from synthbench_jax.dgps.closed_forms import ClosedForms
from synthbench_jax.dgps.function_dgp import BaseDGP
from synthbench_jax.numerics.functions import matmul, sinpi, tanh
from synthbench_jax.sampling import samplers
from synthbench_jax.validation import Scalar

_MAX_HIDDEN_LAYERS = 256  # The layers are unrolled, so each one adds to the compilation time.

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": tanh,
    "relu": jax.nn.relu,
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "sin": lambda x: sinpi(x * (1 / math.pi)),
}


class _NeuralClosedForms(ClosedForms["RandomNeuralDGP"]):
    """The symmetry of a network without biases, and column shuffling through its first layer."""

    @override
    def is_odd(self) -> bool:
        has_biases = not isinstance(self.dgp.bias_std, StaticZero)
        return self.has_original_draw and not has_biases and self.dgp.activation in ("tanh", "sin")

    @override
    def permute_inputs(self, params: Params, columns: Array) -> Params:
        input_weights, *later_weights = params.weights
        return params.replace(weights=(input_weights[jnp.argsort(columns)], *later_weights))


class RandomNeuralDGP(BaseDGP, key="neural"):
    """Data from a random neural network, such as f(x) = g(g(xW₁ + b₁)W₂ + b₂)W₃ + b₃.

    The weights are uniform between ±√(6 / fan_in). `params.weights` and `params.biases` hold one
    array for each layer, of shapes (fan_in, fan_out) and (fan_out,). For K > 2 classes, the network
    has K outputs. A feature's importance is its proportion of the squared first-layer weights. The
    default `noise_std` is 0.

    See `BaseDGP` for the options that all function families share.

    Args:
        n_hidden_layers: The number of hidden layers, from 0 to 256. The default is 2.
        hidden_size: The number of units in each hidden layer. The default is 32.
        activation: The function g: "tanh" (the default), "relu", "gelu" or "sin".
        bias_std: The standard deviation of the biases, which are normal. The default is 0.
        n_informative: The number of features that the network reads. The others have weights of 0.
            The default, None, means all features.
    """

    multiclass: ClassVar[str] = "softmax"
    closed_forms = _NeuralClosedForms

    n_hidden_layers: int = 2
    hidden_size: int = 32
    activation: str = declare_option("tanh", static=True, position=KEYWORD_ONLY)
    bias_std: Scalar = declare_option(0.0, position=KEYWORD_ONLY, store_as_lists=True)
    n_informative: int | None = declare_option(None, static=True, position=KEYWORD_ONLY)

    @override
    def draw_function(self, key: Array, n_features: int) -> Arrays:
        input_count = self.n_informative or n_features
        fan_outs = [*[self.hidden_size] * self.n_hidden_layers, math.prod(self.class_axis)]
        weight_shapes = list(itertools.pairwise([input_count, *fan_outs]))
        weight_count = sum(map(math.prod, weight_shapes))
        uniforms = 2 * samplers.uniform(key, (weight_count,), self.dtype) - 1
        input_weights, *later_weights = (
            math.sqrt(6 / len(matrix)) * matrix for matrix in _unflatten(uniforms, weight_shapes)
        )
        if isinstance(self.bias_std, StaticZero):
            biases = jnp.zeros(sum(fan_outs), self.dtype)
        else:
            bias_std = validation.check_scalar("bias_std", self.bias_std, self.dtype)
            biases = bias_std * samplers.normal(key, (sum(fan_outs),), self.dtype, name="biases")
        input_weights = jnp.pad(input_weights, ((0, n_features - input_count), (0, 0)))
        return {
            "weights": (input_weights, *later_weights),
            "biases": tuple(_unflatten(biases, [(fan_out,) for fan_out in fan_outs])),
        }

    @override
    def evaluate(self, params: Params, X: Array) -> Array:
        h, g = X.T, _ACTIVATIONS[self.activation]
        for layer, (W, b) in enumerate(zip(params.weights, params.biases, strict=True)):
            h = matmul(W.T, g(h) if layer > 0 else h) + b[:, None]
        return h.T if self.class_axis else h[0]

    @override
    def weigh_features(self, params: Params) -> Array:
        return (params.weights[0] ** 2).sum(axis=1)

    @override
    def preset_noise(self) -> float:
        return 0.0

    @override
    def min_features(self) -> int:
        return self.n_informative or 1

    @override
    def count_row_elements(self, n_features: int) -> int:
        return max(super().count_row_elements(n_features), self.hidden_size)

    @override
    def count_function_elements(self, n_features: int) -> int:
        return self.hidden_size * (n_features + self.hidden_size * self.n_hidden_layers)

    @override
    def validate(self) -> None:
        bias_std = validation.check_real("bias_std", self.bias_std, 0)
        self.set(
            n_hidden_layers=validation.check_integer(
                "n_hidden_layers", self.n_hidden_layers, 0, _MAX_HIDDEN_LAYERS
            ),
            hidden_size=validation.check_integer("hidden_size", self.hidden_size),
            activation=validation.check_choice("activation", self.activation, _ACTIVATIONS),
            # A static zero tells the compiled program that there are no biases.
            bias_std=StaticZero() if isinstance(bias_std, float) and bias_std == 0 else bias_std,
        )
        if self.n_informative is not None:
            self.set(n_informative=validation.check_integer("n_informative", self.n_informative))
        super().validate()


def _unflatten(vector: Array, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    """Split `vector` into consecutive arrays that have the given `shapes`."""
    ends = list(itertools.accumulate(map(math.prod, shapes)))
    segments = jnp.split(vector, ends[:-1])
    return [segment.reshape(shape) for segment, shape in zip(segments, shapes, strict=True)]
