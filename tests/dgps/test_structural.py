"""`StructuralDGP`: data from random causal graphs."""

import graphlib

import jax
import numpy as np
import pytest
from helpers import KEY, to_float64
from scipy import stats

import synthbench_jax as sb

DGP, P = sb.StructuralDGP(n_hidden=3), 5


@pytest.fixture(scope="module")
def batch():
    return sb.BenchPipeline(DGP).replicates(300, 2000, P)


@pytest.mark.slow
def test_graphs_are_acyclic_and_varied(batch):
    graphs = np.asarray(batch.params.graph)
    assert graphs.shape == (300, 9, 9) and graphs.sum(axis=1).max() == 3
    for graph in graphs:
        graphlib.TopologicalSorter({j: np.flatnonzero(graph[:, j]) for j in range(9)}).prepare()
    has_feature_parent = graphs[:, :P, P].any(axis=1)  # Node P is the target.
    has_feature_child = graphs[:, P, :P].any(axis=1)
    assert (has_feature_parent | has_feature_child).all()
    assert min(has_feature_parent.mean(), has_feature_child.mean()) > 0.3
    assert len({graph.tobytes() for graph in graphs}) == 300
    assert np.ptp(graphs[:, :P, P].mean(axis=0)) < 0.15  # Each is a parent equally often.
    assert np.ptp(np.log10(to_float64(batch.X).std(axis=1))) > 2


def test_rows_match_an_independent_numpy_implementation(batch):
    functions = [
        lambda s, a, b: s,
        lambda s, a, b: np.tanh(s),
        lambda s, a, b: np.maximum(s, 0),
        lambda s, a, b: np.sin(np.pi * s / 3),
        lambda s, a, b: np.abs(s),
        lambda s, a, b: np.sign(s),
        lambda s, a, b: s / 2 + a * b,
    ]
    rng, p_values = np.random.default_rng(0), []
    for replicate in batch[:30]:
        params, nodes = replicate.params, np.zeros((9, 2000))
        for i, node in enumerate(params.order):
            z, a, b = rng.normal(size=2000), params.skew[node], params.tails[node]
            noise = (z + a * (z**2 - 1) + b * z**3) / np.sqrt(1 + 6 * b + 15 * b**2 + 2 * a**2)
            slots = {parent: j for j, parent in reversed(list(enumerate(params.parents[i])))}
            slots = sorted(slots[parent] for parent in np.flatnonzero(params.graph[:, node]))
            if slots:
                x, weights = nodes[params.parents[i][slots]], params.weights[i][slots]
                s = (
                    params.gain[i]
                    * (weights @ x - params.moments[i, 0, 0])
                    * params.moments[i, 0, 1]
                    + params.bias[i]
                )
                h = functions[params.functions[i]](s, x[0], x[:2][-1])
                h = np.clip((h - params.moments[i, 1, 0]) * params.moments[i, 1, 1], -5, 5)
                noise = np.sqrt(1 - params.noise_share[i] ** 2) * h + params.noise_share[i] * noise
            nodes[node] = noise
        X = (replicate.X - params.loc[:P]) / params.scale[:P]
        p_values.append(stats.ks_2samp(X.sum(1) * replicate.y, nodes[:P].sum(0) * nodes[P]).pvalue)
    assert stats.kstest(p_values, "uniform").pvalue > 0.01


def test_importances_are_positive_exactly_for_conditionally_dependent_features(batch):
    """In a linear Gaussian model on the same graph, these have a partial correlation with y."""
    all_importances = jax.vmap(DGP.importances)(batch.params)
    rng = np.random.default_rng(0)
    for graph, importances in zip(
        np.asarray(batch.params.graph), np.asarray(all_importances), strict=True
    ):
        mixing = np.linalg.inv(np.eye(9) - graph * rng.uniform(0.5, 1, (9, 9)))
        precision = np.linalg.inv((mixing.T @ mixing)[: P + 1, : P + 1])
        np.testing.assert_array_equal(importances > 0, abs(precision[P, :P]) > 1e-10)


@pytest.mark.slow
def test_rows_do_not_depend_on_n_and_removing_edges_removes_correlation():
    params = DGP.init(KEY, P)
    connected = DGP.sample(KEY, params, 4000)
    np.testing.assert_allclose(DGP.sample(KEY, params, 3).X, connected.X[:3], atol=1e-5)
    disconnected = DGP.sample(KEY, params.replace(graph=np.zeros((9, 9), bool)), 4000)
    max_correlations = [
        abs(np.corrcoef(*data, rowvar=False) - np.eye(6)).max()
        for data in (connected, disconnected)
    ]
    assert max_correlations[0] > 0.3 > 0.06 > max_correlations[1]


@pytest.mark.slow
def test_class_proportions_match_class_weight():
    dgp = sb.StructuralDGP(n_classes=3, class_weight=(0.2, 0.7, 0.1), random_state=1)
    result = sb.BenchPipeline(dgp).run(40_000, 4)
    np.testing.assert_allclose(np.bincount(result.y) / 40_000, dgp.class_weight, atol=0.01)
    assert result.metadata["bayes_error_analytic"] is None


def test_quantities_without_a_closed_form_raise(batch):
    replicate = batch[0]
    assert (
        replicate.metadata["max_r2"]
        is replicate.metadata["noise_variance"]
        is replicate.signal
        is None
    )
    for call in (
        lambda: DGP.conditional(replicate.params, replicate.X),
        lambda: sb.signal_variance(DGP, replicate.params),
        lambda: sb.sobol_indices(DGP, replicate.params, KEY),
        lambda: sb.shapley_values(DGP, replicate.params, replicate.X, KEY),
        lambda: sb.bayes_error(DGP.replace(n_classes=2), replicate.params),
        lambda: sb.StructuralDGP(snr=2),
        lambda: sb.StructuralDGP(features=sb.AR1(0.5)),
    ):
        with pytest.raises(ValueError, match=r"closed form|has none|not known"):
            call()
    with pytest.raises(ValueError, match="at most 4,096 nodes"):
        DGP.generate(10, 5000)
