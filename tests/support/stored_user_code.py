"""A user's code, as it was when the files `data/format2-user-*` were written.

Those files hold digests of this code, so never edit, reformat or rename this module.
"""

import jax
import jax.numpy as jnp
import numpy as np

import synthbench_jax as sb

SLOPES = np.array([1.0, -0.5, 0.25], np.float32)
THRESHOLD = 0.5


class WaveDGP(sb.BaseDGP, key="stored-wave"):
    frequency: float = 2.0

    def draw_function(self, key, n_features):
        direction = sb.normal(key, (n_features,), self.dtype)
        return {"direction": direction / jnp.linalg.norm(direction)}

    def evaluate(self, params, X):
        return jnp.sin(self.frequency * jnp.matmul(X, params.direction, precision="highest"))

    def weigh_features(self, params):
        return params.direction**2


class Exponential(sb.Distribution):
    rate: jax.Array

    @property
    def mean(self):
        return 1 / self.rate

    @property
    def variance(self):
        return 1 / self.rate**2

    def quantile(self, q):
        return -jnp.log1p(-q) / self.rate


class WaitingTime(sb.Outcome, key="stored-waiting-time"):
    reads_features = False

    mean: float = 1.0

    def calibrate(self, points):
        return {"intercept": jnp.log(self.mean / points.average(jnp.exp(points.scores)))}

    def conditional(self, params, f, X):
        return Exponential(jnp.exp(-params.intercept - f))


def compute_signal(X):
    return jnp.tanh(jnp.matmul(X, SLOPES, precision="highest"))


def estimate_mean(key, data):
    return {"estimate": data.y.mean(), "draw": jax.random.uniform(key, dtype=jnp.float32)}


def estimate_median(seed, data):
    draw = np.random.default_rng(seed).uniform()
    return {"median": np.median(data.y), "exceeds": (data.y > THRESHOLD).mean(), "draw": draw}


def make_conditions():
    return {
        "subclass": WaveDGP(frequency=3.0, outcome=WaitingTime(mean=2.0)),
        "function": sb.FunctionDGP(compute_signal),
    }


def run_study(replicate_count, checkpoint=None):
    methods = {"jax": estimate_mean, "host": sb.host(estimate_median)}
    return sb.simulate(make_conditions(), methods, replicate_count, 12, 3, 5, checkpoint)
