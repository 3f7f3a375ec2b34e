"""Constants, factories and assertions that many test modules share."""

import jax
import numpy as np
from user_components import evaluate_wave

import synthbench_jax as sb

KEY = jax.random.key(0)
BUILT_IN = sorted(sb.DGP.registry.keys() - {"causal", "graph", "prior", "structural"})
TASKS = {
    "regression": {},
    "binary": {"task_type": "classification", "class_weight": 0.3},
    "multiclass": {"n_classes": 3, "class_weight": (0.2, 0.5, 0.3)},
}
CASES = [
    (key, task)
    for key in BUILT_IN
    for task in TASKS
    if (key, task) not in [("geometric", "regression"), ("friedman", "multiclass")]
]
ONE_OF_EACH = [
    ("additive", "multiclass"),
    ("friedman", "binary"),
    ("function", "regression"),
    ("geometric", "multiclass"),
    ("linear", "regression"),
    ("neural", "multiclass"),
    ("polynomial", "binary"),
    ("sparse", "multiclass"),
    ("tree", "binary"),
]
"""Cases that include every family and every label mechanism."""


def make_dgp(key, task="regression", **options):
    if key == "geometric":
        options.setdefault("shape", "moons" if task == "binary" else "spirals")
    if key == "function":
        options.setdefault("f", evaluate_wave)
    return sb.DGP.registry[key](**{**TASKS[task], **options})


def make_all_corruptors():
    return [sb.BaseCorruptor.registry[key]() for key in sb.BenchPipeline.CANONICAL_ORDER]


def to_float64(array):
    return np.asarray(array, np.float64)


def assert_same_data(a, b):
    """Assert that X and y have equal dtypes, and equal values up to float32 rounding."""
    for name in ("X", "y"):
        left, right = np.asarray(getattr(a, name)), np.asarray(getattr(b, name))
        assert left.dtype == right.dtype
        np.testing.assert_allclose(left, right, rtol=2e-5, atol=2e-5)


def assert_same_data_and_params(a, b):
    """Assert `assert_same_data`, and that `params` are equal up to the solvers' tolerance."""
    assert_same_data(a, b)
    for left, right in zip(jax.tree.leaves(a.params), jax.tree.leaves(b.params), strict=True):
        np.testing.assert_allclose(left, right, rtol=1e-4, atol=1e-4)
