"""The DGP whose function is a full decision tree with random splits."""

from typing import ClassVar, override

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from synthbench_jax.data.params import Arrays, Params
from synthbench_jax.data.row_count import RowCount
from synthbench_jax.dgps.closed_forms import ClosedForms
from synthbench_jax.dgps.families import tree_splits
from synthbench_jax.dgps.function_dgp import BaseDGP
from synthbench_jax.dgps.options import ComplexityOption
from synthbench_jax.features import marginals
from synthbench_jax.numerics.functions import normal_cdf
from synthbench_jax.outcomes import CalibrationSample
from synthbench_jax.sampling import samplers


class _TreeClosedForms(ClosedForms["TreeDGP"]):
    """On independent normal features, each leaf's probability is known, so calibration is exact."""

    @override
    def build_calibration_sample(
        self, key: Array, params: Params, sample_count: RowCount
    ) -> CalibrationSample | None:
        if (
            not (self.gaussian_features and self.features.independent)
            or params.input_mean is not None
        ):
            return None
        paths = tree_splits.analyze_paths(params, self.dgp._depth, normal_cdf(params.thresholds))
        return CalibrationSample(params.leaves.T, paths.probabilities.prod(axis=0))

    @override
    def permute_inputs(self, params: Params, columns: Array) -> Params:
        return params.replace(split_features=columns[params.split_features])

    @override
    def adapt_to_columns(self, key: Array, params: Params) -> Params:
        if not self.has_original_draw or marginals.has_normal_marginals(self.features):
            return params
        return tree_splits.adapt_splits(key, params, self.features, self.dgp.dtype)


class TreeDGP(ComplexityOption, BaseDGP, key="tree"):
    """Data from a function that is constant on each leaf of a random, full binary tree.

    Each split has a uniformly chosen feature and a U(-2, 2) threshold, and each leaf has a N(0, 1)
    value. Node i sends a row x to node 2i + 1 if
    `x[params.split_features[i]] <= params.thresholds[i]`, and otherwise to node 2i + 2.
    `params.leaves` lists the leaves from left to right, with shape `(2**depth,)`, or
    `(2**depth, K)` for K > 2 classes.

    Each split that can send a row either way adds 1 / its depth to its feature's importance, where
    the root has depth 1.

    See `BaseDGP` for the options that all function families share.

    Args:
        complexity: The depth of the tree and the default `noise_std`: 2 and 0 for "low", 3 and 0.3
            for "medium" (the default), or 5 and 1 for "high".
    """

    multiclass: ClassVar[str] = "softmax"
    closed_forms = _TreeClosedForms

    @property
    def _depth(self) -> int:
        return self.select_preset(2, 3, 5)

    @override
    def draw_function(self, key: Array, n_features: int) -> Arrays:
        leaf_count = 2**self._depth
        split_count = leaf_count - 1
        split_features = lax.mulhi(samplers.draw_bits(key, (split_count,)), np.uint32(n_features))
        return {
            "split_features": split_features.astype(jnp.int32),
            "thresholds": 4 * samplers.uniform(key, (split_count,), self.dtype) - 2,
            "leaves": samplers.normal(key, (*self.class_axis, leaf_count), self.dtype).T,
        }

    @override
    def evaluate(self, params: Params, X: Array) -> Array:
        split_columns = X.T.at[params.split_features].get(mode="promise_in_bounds")
        split_count = len(split_columns)

        def evaluate_subtree(node: int) -> Array:
            """Return each row's leaf value below `node`, or under softmax its leaf index."""
            if node >= split_count:
                leaf = node - split_count
                return jnp.int32(leaf) if self.class_axis else params.leaves[leaf]
            is_left = split_columns[node] <= params.thresholds[node]
            left, right = evaluate_subtree(2 * node + 1), evaluate_subtree(2 * node + 2)
            return jnp.where(is_left, left, right)

        return params.leaves.T[:, evaluate_subtree(0)].T if self.class_axis else evaluate_subtree(0)

    @override
    def weigh_features(self, params: Params) -> Array:
        depth = self._depth
        if self.features is not None and self.has_unstandardized_columns:
            paths = tree_splits.analyze_paths_on_features(params, depth, self.features, self.dtype)
        else:
            paths = tree_splits.analyze_paths(params, depth, normal_cdf(params.thresholds))
        level = np.arange(depth)[:, None]
        # A split lies on 2**(depth - level) paths, whose weights add up to 1 / (level + 1).
        weights = jnp.asarray(2.0 ** (level - depth) / (level + 1), self.dtype)
        importances = jnp.zeros(params.n_features, self.dtype)
        return importances.at[paths.features].add(jnp.where(paths.is_effective, weights, 0))

    @override
    def preset_noise(self) -> float:
        return self.select_preset(0.0, 0.3, 1.0)

    @override
    def count_row_elements(self, n_features: int) -> int:
        return max(super().count_row_elements(n_features), 2**self._depth)
