"""A graph's columns, interfaces, interventions and known answers."""

import json
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from example_graphs import (
    CLUSTER_TRIAL,
    REPEATED_MEASURES,
    RISK_GRAPH,
    assert_estimate,
    assert_same_columns,
)
from helpers import KEY, to_float64
from scipy import special, stats

import synthbench_jax as sb
from synthbench_jax import dist

slow = pytest.mark.slow
GRAPHS = {
    "equal": CLUSTER_TRIAL,
    "unequal": REPEATED_MEASURES,
    "tiled": RISK_GRAPH,
    "masked": sb.GraphDGP(
        {
            "male": dist.Bernoulli(0.5),
            "a": sb.Assignment(),
            "b": sb.Assignment(block_size=6, strata="male"),
            "y": lambda a, b: dist.Normal(a + b),
        }
    ),
}


def test_nodes_go_to_their_fields():
    data = CLUSTER_TRIAL.generate(600)
    assert (data.feature_names, list(data.truth), list(data.extras)) == (
        ("arm", "age"),
        ["u"],
        ["site"],
    )
    np.testing.assert_array_equal(data.site, np.arange(600, dtype=np.int32) // 20, strict=True)
    np.testing.assert_allclose(data.signal, 0.3 * data["arm"] + data["u"], atol=1e-6)
    assert (data["arm"].sum(), np.ptp(data["u"].reshape(30, 20), axis=1).max()) == (300, 0)
    assert data.params.effect == np.float32(0.3)
    assert list(data.to_pandas()) == ["arm", "age", "y", "site"]
    assert data.metadata["signal_feature_importances"] == {"arm": 1, "age": 0}
    assert json.loads(json.dumps(data.metadata)) == data.metadata
    assert_same_columns(sb.replay(data.metadata), data)
    assert pickle.loads(pickle.dumps(data)).target_name == "y"
    assert sb.GraphDGP(**CLUSTER_TRIAL.get_params()) == CLUSTER_TRIAL


def test_the_graph_is_described_by_names_and_adjacency():
    names = REPEATED_MEASURES.node_names
    assert names == ("arm", "u", "season", "error", "dose", "score", "visit")
    edges = {(names[i], names[j]) for i, j in np.argwhere(REPEATED_MEASURES.adjacency)}
    assert edges == {(name, "score") for name in ("arm", "u", "season", "error", "visit")}
    assert REPEATED_MEASURES.feature_names == ("arm", "dose", "visit")
    assert RISK_GRAPH.adjacency.sum() == 3
    assert RISK_GRAPH.intervene(a=1).adjacency.sum() == 2
    assert (RISK_GRAPH.task_type, CLUSTER_TRIAL.task_type) == ("classification", "regression")


@pytest.mark.case_table(slow=4)
@pytest.mark.parametrize("n", [40, 10**6])
@pytest.mark.parametrize("name", GRAPHS)
def test_every_interface_gives_the_same_data(name, n):
    dgp = GRAPHS[name]
    pipeline, expected = sb.BenchPipeline(dgp), dgp(sb.replicate_key(3, 1), n)
    assert_same_columns(pipeline.run(n, random_state=3, replicate=1), expected)
    assert_same_columns(pipeline.replicates(2, n, random_state=3)[1], expected)
    received = []

    def record_data(seed, data):
        received.append(data)
        return {"x": 0}

    sb.simulate(dgp, {"record": sb.host(record_data)}, 2, n, random_state=3)
    assert_same_columns(received[-1], expected)


def test_a_new_node_or_another_order_changes_no_other_node():
    data = CLUSTER_TRIAL.generate(600)
    nodes = {"z": dist.Normal(60, 10), **dict(reversed(CLUSTER_TRIAL.nodes.items()))}
    extended = CLUSTER_TRIAL.replace(nodes=nodes).generate(600)
    assert extended.feature_names == ("z", "age", "arm")
    for name in ("arm", "u", "age", "y"):
        np.testing.assert_allclose(extended[name], data[name], atol=1e-5)
    assert abs(np.corrcoef(extended["z"], extended["age"])[0, 1]) < 0.15


def test_an_intervention_gives_each_rows_counterfactual():
    treated, control = (CLUSTER_TRIAL.intervene(arm=arm).generate(600) for arm in (1, 0))
    data = CLUSTER_TRIAL.generate(600)
    np.testing.assert_allclose(treated.y - control.y, 0.3, atol=1e-6)
    np.testing.assert_allclose(np.where(data["arm"], treated.y, control.y), data.y, atol=1e-6)
    assert_same_columns(sb.replay(treated.metadata), treated)


@slow
def test_risks_and_the_marginal_odds_ratio_match_quadrature():
    arms = [RISK_GRAPH.intervene(a=0), RISK_GRAPH.intervene(a=1), RISK_GRAPH]
    risks = sb.compute_expectation(
        arms, lambda d0, d1, data: jnp.stack([d0.signal, d1.signal, data["a"]], axis=1)
    )
    assert_estimate(jax.tree.map(lambda x: x[:2], risks), [0.32926, 0.44595], 2e-4)
    assert np.diff(special.logit(to_float64(risks.value[:2]))) == pytest.approx(0.49448, abs=5e-4)
    assert risks.value[2] == pytest.approx(0.2, abs=0.003)


@slow
def test_solved_values_stay_those_of_the_original_graph():
    params = RISK_GRAPH.generate(40).params
    shifted = RISK_GRAPH.intervene(x=dist.Normal(2)).generate(100_000)
    assert shifted.params.a["intercept"] == pytest.approx(params.a["intercept"], abs=1e-5)
    expected = special.expit(float(params.a["intercept"]) + to_float64(shifted["x"])).mean()
    assert shifted["a"].mean() == pytest.approx(expected, abs=0.006)

    policy = sb.Node(lambda x: x, outcome=sb.Logistic(0.05))
    data = RISK_GRAPH.intervene(x=dist.Normal(2), a=policy).generate(100_000)
    assert data["a"].mean() == pytest.approx(0.05, abs=0.003)
    with pytest.raises(ValueError, match="calibrate"):
        RISK_GRAPH.intervene(a=policy).sample(KEY, params, 5)
    with pytest.raises(ValueError, match="solved for other options"):
        RISK_GRAPH.replace(parameters={"log_or": 0}).sample(KEY, params, 5)


def test_conditioning_on_a_collider_gives_the_known_coefficient():
    nodes = {"a": dist.Normal(), "y": dist.Normal(), "c": lambda a, y: dist.Normal(a + y)}
    data = sb.GraphDGP(nodes).generate(100_000)
    assert np.linalg.lstsq(to_float64(data.X), data.y)[0][0] == pytest.approx(-0.5, abs=0.01)


@slow
def test_a_grid_over_parameters_compiles_once(compiles):
    def estimate_mean(key, data):
        return {"estimate": data.y.mean(), "truth": data.params.effect / 2}

    def run_study(effects):
        conditions = sb.grid(lambda e: CLUSTER_TRIAL.replace(parameters={"effect": e}), e=effects)
        return sb.simulate(conditions, {"mean": estimate_mean}, 200, 600).summary()

    run_study([0.3])
    compiles.clear()
    bias = run_study([0, 1, 2.5]).query("measure == 'bias'")
    assert not compiles
    assert (bias.value.abs() < 4 * bias.mcse).all()


@slow
def test_parameters_and_interventions_support_grad_and_vmap():
    def compute_mean(effect, arm):
        dgp = CLUSTER_TRIAL.replace(parameters={"effect": effect}).intervene(arm=arm)
        return dgp(KEY, 40).y.mean()

    gradients = jax.jit(jax.vmap(jax.grad(compute_mean, (0, 1))))(*np.float32([[1, 2], [3, 4]]))
    np.testing.assert_allclose(gradients, [[3, 4], [1, 2]], rtol=1e-5)


@slow
def test_random_parameters_and_functions_are_drawn_for_each_dataset():
    dgp = sb.GraphDGP(
        {
            "year": lambda offsets: dist.Normal(2010 + offsets.sum(), 5),
            "male": dist.Bernoulli(0.5),
            "m": sb.Node(sb.RandomNeuralDGP(1, 8, snr=3), parents=["year", "male"]),
            "y": sb.Node(sb.LinearDGP(), parents=["m", "year"], outcome=sb.Logistic(0.3)),
        },
        parameters={"offsets": dist.Normal(np.zeros(2), 1)},
    )
    batch = sb.BenchPipeline(dgp).replicates(100, 1000)
    offsets = to_float64(batch.params.offsets)
    assert offsets.std(axis=0) == pytest.approx([1, 1], abs=0.25)
    np.testing.assert_allclose(batch["year"].mean(axis=1), 2010 + offsets.sum(axis=1), atol=0.7)
    assert np.abs(to_float64(batch.y).mean(axis=1) - 0.3).max() < 0.06
    snr = to_float64(batch["m"]).var(axis=1) / to_float64(batch.params.m["noise_std"]) ** 2 - 1
    assert snr.mean() == pytest.approx(3, rel=0.03)
    assert len(np.unique(batch.params.y["coef"][:, 0])) == 100


@slow
def test_an_outcome_meets_its_target_in_grouped_data_and_adds_its_columns():
    survival = sb.Survival(dist.Weibull(1, 0.1), censoring=0.3)
    dgp = sb.GraphDGP(
        {
            "u": sb.Node(dist.Normal(), level="subject", hidden=True),
            "visits": sb.Node(lambda u, time, site: u + time + site, outcome=sb.Counts(mean=3)),
            "y": sb.Node(lambda u: u, outcome=survival, level="subject"),
        },
        groups={
            "site": sb.Groups(count=2),
            "subject": sb.Groups(size=2, within="site", index="time"),
        },
    )
    data = dgp.generate(200_000)
    assert (dgp.task_type, sorted(data.truth)) == ("survival", ["event_time", "u"])
    assert data["visits"].mean() == pytest.approx(3, rel=0.02)
    assert data.event.mean() == pytest.approx(0.7, abs=0.008)
    np.testing.assert_allclose(data.signal, 10 * np.exp(-data["u"]), rtol=1e-4)


def test_a_node_may_write_missing_values_and_the_graph_needs_no_features():
    dgp = sb.GraphDGP(
        {
            "x": sb.Node(dist.Normal(), hidden=True),
            "doubled": sb.Node(lambda x: jnp.where(x > 1, jnp.nan, 2 * x), hidden=True),
            "y": lambda doubled: doubled / 2,
        }
    )
    data = dgp.generate(5000)
    np.testing.assert_array_equal(np.isnan(data.y), data["x"] > 1)
    assert stats.kstest(data["x"], "norm").pvalue > 1e-3
    assert (data.X.shape, list(data.to_pandas())) == ((5000, 0), ["y"])
    np.testing.assert_array_equal(sb.replay(data.metadata).y, data.y)
    study = sb.simulate(dgp, {"mean": lambda key, data: {"x": jnp.nanmean(data.y)}}, 50, 100)
    assert study.summary().value.item() == pytest.approx(-0.2876, abs=0.05)


@slow
def test_a_chain_of_two_hundred_nodes_has_its_autocorrelation():
    def draw_next(previous, rho):
        return dist.Normal(rho * previous, (1 - rho**2) ** 0.5)

    nodes = {f"x{j}": sb.Node(draw_next, parents=[f"x{j - 1}"]) for j in range(1, 200)}
    dgp = sb.GraphDGP({"x0": dist.Normal(), **nodes}, parameters={"rho": 0.99}, target="x199")
    data = dgp.generate(20_000)
    assert np.corrcoef(data["x0"], data.y)[0, 1] == pytest.approx(0.99**199, abs=0.03)


@slow
def test_float64_data_is_the_float32_data_with_more_digits():
    with jax.enable_x64(True):
        data = REPEATED_MEASURES.replace(dtype="float64").generate(40)
    assert data.X.dtype == data.y.dtype == np.float64
    np.testing.assert_allclose(data.y, REPEATED_MEASURES(sb.replicate_key(0), 40).y, atol=1e-4)
