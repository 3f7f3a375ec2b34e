"""User-defined code whose result is the sum of values that a script can change between calls."""

import os
from pathlib import Path

import jax
import jax.numpy as jnp
import mutable_settings
import numpy as np

import synthbench_jax as sb

ARRAY = np.zeros(2)
GLOBAL = 0.0
HELPER_GLOBAL = 0.0


@jax.jit
def add_helper_terms(value):
    return value + HELPER_GLOBAL + float(os.environ["HELPER_EFFECT"])


def compute_effect(zero):
    """Return `zero` plus every mutable input. The array reaches JAX without a conversion."""
    from_file = float(Path("effect.txt").read_text())
    external_terms = GLOBAL + mutable_settings.effect + float(os.environ["EFFECT"]) + from_file
    return add_helper_terms(zero + (jnp.ones(2) * ARRAY).sum() + external_terms)


def compute_signal(X):
    return compute_effect(0 * X[:, 0])


class ConstantDGP(sb.LinearDGP, key="test-constant"):
    def evaluate(self, params, X):
        return compute_signal(X)


class PointMass(sb.Distribution):
    zero: jax.Array

    def quantile(self, q):
        return compute_effect(self.zero)


class ConstantOutcome(sb.Outcome):
    task = "constant"

    def conditional(self, params, f, X):
        return PointMass(0 * f)


class DrawingOutcome(sb.Outcome):
    task = "constant"

    def draw(self, params, f, X, noise):
        return compute_effect(0 * noise.normal())


class ConstantCorruptor(sb.BaseCorruptor):
    def apply(self, key, X, data):
        return compute_effect(0 * X)


def report_effect(key, data):
    return {"effect": compute_effect(0 * data.y[0])}


def report_effect_on_host(seed, data):
    """Return the effect without JAX, whose own caches would serve a host method stale values."""
    return {"effect": sum_inputs()}


def report_signal(seed, data):
    return {"effect": data.dgp.signal(data.params, data.X)[0]}


def sum_inputs():
    """Return what a new process would compute."""
    variables = float(os.environ["EFFECT"]) + float(os.environ["HELPER_EFFECT"])
    from_file = float(Path("effect.txt").read_text())
    return ARRAY.sum() + GLOBAL + HELPER_GLOBAL + mutable_settings.effect + variables + from_file


def set_array_in_place(value):
    ARRAY[0] = value


SETTERS = {
    "array": set_array_in_place,
    "global": lambda value: globals().update(GLOBAL=value),
    "global of a jit helper": lambda value: globals().update(HELPER_GLOBAL=value),
    "module attribute": lambda value: setattr(mutable_settings, "effect", value),
    "file": lambda value: Path("effect.txt").write_text(str(value)),
    "variable": lambda value: os.environ.update(EFFECT=str(value)),
    "variable of a jit helper": lambda value: os.environ.update(HELPER_EFFECT=str(value)),
}
