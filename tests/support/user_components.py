"""User-defined distributions, outcomes, feature distributions and a function, for tests.

Files in tests/data store the keys "test-patients" and "test-censored", and the data they generate.
"""

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr

import synthbench_jax as sb


class Exponential(sb.Distribution):
    rate: jax.Array

    @property
    def mean(self):
        return 1 / self.rate

    @property
    def variance(self):
        return 1 / self.rate**2

    def cdf(self, y):
        return -jnp.expm1(-self.rate * y)

    def quantile(self, q):
        return -jnp.log1p(-q) / self.rate


class Waiting(sb.Outcome, key="test-waiting"):
    """Exponential waiting times, whose mean depends on f and on the first feature."""

    mean: float = 1.0

    def _compute_log_mean(self, f, X):
        return jnp.tanh(f) + 0.3 * jnp.tanh(X[:, 0])

    def calibrate(self, points):
        unscaled_mean = points.average(jnp.exp(self._compute_log_mean(points.scores, points.X)))
        return {"intercept": jnp.log(self.mean / unscaled_mean)}

    def conditional(self, params, f, X):
        return Exponential(jnp.exp(-params.intercept - self._compute_log_mean(f, X)))


class Censored(Waiting, key="test-censored"):
    """Waiting times with exponential censoring, which add columns to `extras` and `truth`."""

    task = "survival"
    hidden = ("time",)

    def draw(self, params, f, X, noise):
        event_time = super().draw(params, f, X, noise)
        censoring_time = -jnp.log(noise.uniform("stop"))
        return {
            "y": jnp.minimum(event_time, censoring_time),
            "event": (event_time <= censoring_time).astype(jnp.int32),
            "time": event_time,
        }


class LogOddsBernoulli(sb.Distribution):
    log_odds: jax.Array

    def quantile(self, q):
        return q > jax.nn.sigmoid(-self.log_odds)

    def log_prob(self, y):
        return jax.nn.log_sigmoid((2 * y - 1) * self.log_odds)


class Logit(sb.Outcome, key="test-logit"):
    """Binary labels whose log odds are f."""

    n_classes = 2
    reads_features = False

    def conditional(self, params, f, X):
        return LogOddsBernoulli(f)


class Patients(sb.FeatureLaw, key="test-patients"):
    """Columns on very different scales, with names that are awkward in a CSV file."""

    independent = True
    names = ("income", "age", '=dose, "mg"', "smokes", "Age")

    spread: float = 0.5

    def from_normals(self, Z):
        income, age = 5e4 * jnp.exp(self.spread * Z[:, 0]), 20 + 60 * ndtr(Z[:, 1])
        smokes = (Z[:, 3] > 0.5).astype(Z.dtype)
        return jnp.stack([income, age, 1e-3 * Z[:, 2], smokes, Z[:, 4]], axis=1)


class HeavyTails(sb.FeatureLaw, key="test-heavy"):
    """Columns that share a random scale, which needs one extra normal value."""

    symmetric = True

    def n_normals(self, n_features):
        return n_features + 1

    def from_normals(self, Z):
        return Z[:, 1:] * jnp.exp(0.2 * Z[:, :1])


def evaluate_wave(X):
    """Return a function with an interaction, and a step that few rows reach."""
    return jnp.sin(X[:, 0]) * X[:, 1] + (X[:, 3] > 4).astype(X.dtype)
