"""Graphs that several test modules share, so that they also share compiled programs."""

import jax
import jax.numpy as jnp
import numpy as np

import synthbench_jax as sb
from synthbench_jax import dist

CLUSTER_TRIAL = sb.GraphDGP(
    {
        "arm": sb.Assignment(level="site"),
        "u": sb.Node(dist.Normal(0, 0.05**0.5), level="site", hidden=True),
        "age": dist.Normal(60, 10),
        "y": lambda arm, u, effect: dist.Normal(effect * arm + u, 0.95**0.5),
    },
    groups={"site": sb.Groups(size=20)},
    parameters={"effect": 0.3},
)
REPEATED_MEASURES = sb.GraphDGP(
    {
        "arm": sb.Assignment(level="subject", strata="site"),
        "u": sb.Node(dist.Normal(), level="site", hidden=True),
        "season": sb.Node(dist.Normal(), level="visit", hidden=True),
        "error": sb.Node(dist.Normal(), correlation=sb.AR1(0.6), within="subject", hidden=True),
        "dose": dist.LogNormal(),
        "score": lambda arm, u, season, visit, error: arm * visit + u + season + error,
    },
    groups={
        "site": sb.Groups(size=20, size_cv=0.5),
        "subject": sb.Groups(size=4, size_cv=0.3, within="site", index="visit"),
    },
    target="score",
)
RISK_GRAPH = sb.GraphDGP(
    {
        "y": lambda a, x, log_or: dist.Bernoulli(logits=-1 + a * log_or + 1.5 * x),
        "a": sb.Node(lambda x: x, outcome=sb.Logistic(0.2)),
        "x": dist.Normal(),
    },
    parameters={"log_or": jnp.log(2)},
)


def assert_same_columns(actual, expected):
    """Assert that two datasets have the same labels, and the same floats up to rounding."""

    def list_columns(data):
        return jax.tree.leaves((data.X, data.y, data.signal, data.extras, data.truth))

    for left, right in zip(list_columns(actual), list_columns(expected), strict=True):
        assert left.dtype == right.dtype
        np.testing.assert_allclose(left, right, rtol=2e-5 * (left.dtype.kind == "f"), atol=2e-5)


def assert_estimate(estimate, expected, max_se):
    """Assert that an `Estimate` is precise, and within four standard errors of `expected`."""
    assert np.all(estimate.se <= max_se)
    assert np.all(np.abs(np.subtract(estimate.value, expected)) <= 4 * estimate.se + 1e-5)
