"""`StructuralDGP`: a random structural causal model."""

import functools
from collections.abc import Callable
from typing import ClassVar, final, override

import jax.numpy as jnp
from jax import Array, lax

from synthbench_jax import validation
from synthbench_jax.data.dataset import Dataset
from synthbench_jax.data.params import Arrays, Params, merge_arrays
from synthbench_jax.dgps.calibration import Calibration, add_solved_values
from synthbench_jax.dgps.graphs import check_graph, find_repeats, rebuild_parents
from synthbench_jax.dgps.options import SharedOptions
from synthbench_jax.dgps.outcome_model import sample_outcome
from synthbench_jax.dgps.row_block import RowBlock
from synthbench_jax.jax_utils import mesh_control_flow
from synthbench_jax.numerics.functions import normalise_weights, sinpi, tanh
from synthbench_jax.outcomes import CalibrationSample
from synthbench_jax.sampling import samplers
from synthbench_jax.sampling.keys import derive_stream_key

_MAX_NODES = 2**12  # The graph is a square matrix.
_SCALING_SAMPLE_SIZE = 256
_NODE_FUNCTIONS: dict[str, Callable[[Array, Array, Array], Array]] = {
    "s": lambda s, a, b: s,
    "tanh(s)": lambda s, a, b: tanh(s),
    "max(s, 0)": lambda s, a, b: jnp.maximum(s, 0),
    "sin(pi s / 3)": lambda s, a, b: sinpi(s * (1 / 3)),
    "|s|": lambda s, a, b: jnp.abs(s),
    "sign(s)": lambda s, a, b: jnp.sign(s),
    "s / 2 + a b": lambda s, a, b: s / 2 + a * b,
}
"""Functions of s, a weighted sum of a node's parents, and of a and b, two of those parents."""


class StructuralDGP(SharedOptions, key="structural"):
    """Features and a target that are nodes of a random acyclic graph, so that y may cause X.

    `params.graph[i, j]` is True if node i is a parent of node j. Nodes 0 to p - 1 are the
    features, node p is the target, and the rest are hidden. For classification, the target's
    values are cut into classes. `importances` gives equal weight to the features in the target's
    Markov blanket. The graph determines the columns and the noise, so no option sets those.

    After you edit `params.graph`, call `calibrate`. The graph must be acyclic, with at most
    `max_parents` parents for each node, and edges can be added only if it is not traced.

    Args:
        n_hidden: The number of nodes that are not observed.
        max_parents: The maximum number of parents of a node, up to 16.
        task_type: "regression" or "classification". None gives classification if `class_weight`
            or `n_classes` is set, and otherwise regression.
        random_state: The seed of the graph and its functions. With None, every dataset draws its
            own.
        class_weight: The proportion of class 1, "balanced", or K proportions that sum to 1.
        n_classes: K. None gives 2.
        dtype: "float32" or "float64", which requires JAX's x64 mode.
    """

    unsupported_options: ClassVar[tuple[str, ...]] = (
        *("noise_std", "snr", "target_bayes_error"),
        *("features", "outcome", "shuffle_features"),
    )
    can_split_rows: ClassVar[bool] = False  # Tiles would nest the loop over the nodes in another.

    n_hidden: int = 2
    max_parents: int = 3

    @override
    def validate(self) -> None:
        self.set(
            n_hidden=validation.check_integer("n_hidden", self.n_hidden, 0, _MAX_NODES),
            max_parents=validation.check_integer("max_parents", self.max_parents, 1, 16),
        )
        super().validate()
        names = ("features", "outcome", "shuffle_features")
        first_set = next((name for name in names if getattr(self, name)), None)
        if name := self.noise_settings.get_active_option_name() or first_set:
            raise ValueError(
                "StructuralDGP's graph decides its columns and its noise, and y given X has no "
                f"closed form. So it takes no {name}."
            )

    @final
    @override
    def draw_params(self, key: Array, n_features: int) -> Params:
        key, node_count = derive_stream_key(key, "function"), self.count_row_elements(n_features)
        graph = _draw_graph(self, key, n_features)
        return Params({**graph, **_draw_mechanisms(self, key, node_count)}, n_features)

    @final
    @override
    def solve_params(self, key: Array, params: Params, calibration: Calibration) -> Params:
        p, node_count = params.n_features, len(params.order)
        shape = node_count, _SCALING_SAMPLE_SIZE
        Z = samplers.normal(derive_stream_key(key, "scaling"), shape, self.dtype, name="nodes")
        params = merge_arrays(params, {"moments": _evaluate_nodes(params, Z, fit_moments=True)[1]})
        if not self.label_mechanism:
            return Params(params.arrays, p)

        def sample_target(block: RowBlock) -> CalibrationSample:
            return CalibrationSample(_sample_nodes(params, block)[p])

        sample = calibration.with_prime_size().sample(sample_target, node_count)
        return add_solved_values(params, self.effective_outcome.calibrate(sample), self.dtype)

    @final
    @override
    def sample_block(self, params: Params, block: RowBlock) -> Dataset:
        p, values = params.n_features, _sample_nodes(params, block)
        X = (params.loc[:p, None] + values[:p] * params.scale[:p, None]).T
        if not self.label_mechanism:
            return Dataset(X, values[p])
        data = sample_outcome(self.effective_outcome, params, X, values[p], block.noise)
        return data.replace(signal=None)

    @final
    @override
    def compute_importances(self, params: Params) -> Array:
        return normalise_weights(_find_markov_blanket(params, self.n_hidden).astype(self.dtype))

    @property
    @override
    def label_mechanism(self) -> str | None:  # type: ignore[override]
        return "structural" if self.task_type == "classification" else None

    @override
    def preset_noise(self) -> float:
        return 0.0

    @override
    def check_features(self, n_features: int | None) -> int:
        n_features = super().check_features(n_features)
        if self.count_row_elements(n_features) > _MAX_NODES:
            raise ValueError(
                f"StructuralDGP has at most {_MAX_NODES:,} nodes, got n_features={n_features}."
            )
        return n_features

    @override
    def check_params_consistency(self, params: Params) -> Array | None:
        return check_graph(params)

    @override
    def normalize_edited_params(self, params: Params) -> Params:
        return params if validation.is_traced(params) else rebuild_parents(params)

    @override
    def is_sample_representable(self, params: Params, data: Dataset) -> bool:
        return True  # Every node is standardised, and no noise is added to the target.

    @override
    def count_row_elements(self, n_features: int) -> int:
        return n_features + 1 + self.n_hidden

    @override
    def estimate_element_count(self, n_samples: int, n_features: int) -> int:
        node_count = self.count_row_elements(n_features)
        return node_count * max(n_samples, _SCALING_SAMPLE_SIZE, node_count // 4)


def _draw_graph(dgp: StructuralDGP, key: Array, p: int) -> Arrays:
    """Draw an acyclic graph, with its own density and its own tendency to hubs or to chains.

    Returns:
        `graph`, the (N, N) adjacency matrix; `order`, the N nodes with parents first; and
        `parents`, the (N, k) candidate parents of the nodes in that order.
    """
    N, k = p + 1 + dgp.n_hidden, dgp.max_parents
    u = samplers.uniform(key, (2 * k + 4, N + 2), name="graph")
    (density, hub_tendency), u = u[0, N:], u[:, :N]
    position = jnp.arange(N, dtype=jnp.int32)
    earlier = position.astype(u.dtype)[None] * u[:k] ** (6 ** (2 * hub_tendency - 1))
    earlier = jnp.minimum(earlier.astype(jnp.int32), jnp.maximum(position - 1, 0)[None])
    edge_probabilities = jnp.where(jnp.arange(k)[:, None] == 0, 0.7 + 0.3 * density, density)
    has_edge = (u[k : 2 * k] < edge_probabilities) & (position > 0)[None]
    has_edge = has_edge.at[0, 1].set(True)
    has_edge &= ~find_repeats(earlier.T).T

    # The target is drawn in proportion to its squared degree, and one neighbour is a feature.
    edge_counts = has_edge.astype(u.dtype)
    degree = edge_counts.sum(axis=0).at[earlier].add(edge_counts)
    target = jnp.argmax(degree**2 / -jnp.log(u[-1]))
    is_child = (has_edge & (earlier == target)).any(axis=0)
    is_neighbour = is_child.at[earlier[:, target]].max(has_edge[:, target])
    neighbour = jnp.argmax(jnp.where(is_neighbour, u[-2], 0))
    shuffled = jnp.argsort(u[-3].at[neighbour].set(-1).at[target].set(2))
    columns = shuffled[:p][jnp.argsort(u[-4, :p])]
    order = jnp.argsort(jnp.concatenate([columns, shuffled[p:][::-1]])).astype(jnp.int32)
    parents = order[earlier.T]
    graph = jnp.zeros((N, N), bool).at[parents, order[:, None]].max(has_edge.T)
    return {"graph": graph, "order": order, "parents": parents}


def _draw_mechanisms(dgp: StructuralDGP, key: Array, N: int) -> Arrays:
    """Draw the function and the noise distribution of each of N nodes."""
    u = samplers.uniform(key, (7, N + 2), dgp.dtype, name="mechanisms")
    z = samplers.normal(key, (dgp.max_parents + 2, N), dgp.dtype, name="mechanisms")
    (nonlinearity, noise_level), u = u[0, N:], u[:, :N]
    function_index = 1 + (u[0] * (len(_NODE_FUNCTIONS) - 1)).astype(jnp.int32)
    return {
        "weights": (z[2:] + 0.5 * jnp.sign(z[2:])).T,
        "functions": jnp.where(u[1] < 0.2 + 0.8 * nonlinearity, function_index, 0),
        "gain": 0.7 * 3 ** u[2],
        "bias": 1.2 * u[3] - 0.6,
        "noise_share": 0.1 * 7 ** ((u[4] + noise_level) / 2),
        "skew": 0.6 * (u[5] - 0.5),
        "tails": 0.14 * u[6] - 0.05,
        "loc": z[0],
        "scale": jnp.exp(z[1]),
    }


def _sample_nodes(params: Params, block: RowBlock) -> Array:
    """Draw the (N, n) values of all nodes for a block of rows."""
    return _evaluate_nodes(params, block.sample_normal("nodes", (len(params.order),)))[0]


def _evaluate_nodes(params: Params, Z: Array, *, fit_moments: bool = False) -> tuple[Array, Array]:
    """Compute every node from its parents and its standard normal noise, Z (N, n).

    Returns:
        The (N, n) values, of about unit variance, and the (N, 2, 2) moments: the mean and the
        inverse standard deviation of each node's weighted sum of parents, and of its function.
        With `fit_moments` those come from these rows, and otherwise from `params.moments`.
    """
    order, parents = params.order, params.parents
    a, b = params.skew[:, None], params.tails[:, None]
    noise = (Z * (1 + Z * (a + b * Z)) - a) * lax.rsqrt((1 + 3 * b) ** 2 + 2 * a**2 + 6 * b**2)

    has_edge = params.graph[parents, order[:, None]].astype(bool) & ~find_repeats(parents)
    weights, is_root = jnp.where(has_edge, params.weights, 0), ~has_edge.any(axis=1)
    # The factors of a product are the first two parents, or the first one twice.
    count = jnp.cumsum(has_edge, axis=1, dtype=jnp.int32)
    slots = [(count == jnp.minimum(count[:, -1:], nth)).argmax(axis=1) for nth in (1, 2)]
    factors = jnp.take_along_axis(parents, jnp.stack(slots, axis=1), axis=1)
    noise_weight = jnp.where(is_root, 1, params.noise_share)
    signal_weight = jnp.where(is_root, 0, jnp.sqrt(1 - params.noise_share**2))

    input_nodes = jnp.concatenate([order[:, None], factors, parents], axis=1)
    moments = jnp.zeros((len(order), 2, 2), Z.dtype) if fit_moments else params.moments
    write_row = functools.partial(
        lax.dynamic_update_index_in_dim, axis=0, allow_negative_indices=False
    )

    def evaluate_node(state: tuple[Array, Array], i: Array) -> tuple[Array, Array]:
        values, fitted_moments = state
        node_moments: list[Array] = []

        def get_row(table: Array) -> Array:
            return lax.dynamic_index_in_dim(table, i, 0, False, allow_negative_indices=False)

        def standardize(x: Array) -> Array:
            if fit_moments:
                mean, inverse_std = x.mean(), lax.rsqrt(x.var() + 1e-4)
            else:
                mean, inverse_std = get_row(moments)[len(node_moments)]
            node_moments.append(jnp.stack([mean, inverse_std]))
            return (x - mean) * inverse_std

        noise, a, b, *inputs = values.at[get_row(input_nodes)].get(
            mode="promise_in_bounds", wrap_negative_indices=False
        )
        total = functools.reduce(lax.add, map(lax.mul, get_row(weights), inputs, strict=True))
        s = get_row(params.gain) * standardize(total) + get_row(params.bias)
        h = lax.select_n(get_row(params.functions), *(f(s, a, b) for f in _NODE_FUNCTIONS.values()))
        signal = get_row(signal_weight) * jnp.clip(standardize(h), -5, 5)
        values = write_row(values, signal + get_row(noise_weight) * noise, get_row(order))
        if fit_moments:
            fitted_moments = write_row(fitted_moments, jnp.stack(node_moments), i)
        return values, fitted_moments

    positions = jnp.arange(len(order), dtype=jnp.int32)
    return mesh_control_flow.fold_items(evaluate_node, (noise, moments), positions, 1)


def _find_markov_blanket(params: Params, hidden_count: int) -> Array:
    """Return the (p,) mask of y's neighbours in the moral graph, through any hidden nodes."""
    graph, p = params.graph.astype(bool), params.n_features
    node = jnp.arange(len(graph))

    def find_parents(nodes: Array) -> Array:
        return (graph & nodes[None]).any(axis=1)

    def iterate(step: Callable[[Array], Array], start: Array, count: int) -> Array:
        return mesh_control_flow.fori_loop(0, count, lambda _, nodes: step(nodes), start)

    is_ancestral = iterate(lambda nodes: nodes | find_parents(nodes), node <= p, hidden_count)

    def add_neighbours(is_reached: Array) -> Array:
        is_open = is_reached & (node >= p)
        is_family = is_open | ((graph & is_open[:, None]).any(axis=0) & is_ancestral)
        return is_reached | is_family | find_parents(is_family)

    return iterate(add_neighbours, node == p, hidden_count + 1)[:p]
