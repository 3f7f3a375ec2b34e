"""Bad graphs raise errors that name the node or the group."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from example_graphs import CLUSTER_TRIAL, RISK_GRAPH
from helpers import KEY
from scipy import stats

import synthbench_jax as sb
from synthbench_jax import dist
from synthbench_jax.graphs.options import MAX_NODE_COUNT

SITES = {"site": sb.Groups(size=4, index="time")}


def make_graph(y, groups=None, **options):
    return sb.GraphDGP({"x": dist.Normal(), "y": y}, groups=groups, **options)


def make_nodes_in_loop():
    nodes = {"x": dist.Normal()}
    for name, slope in [("a", 1), ("y", 2)]:
        nodes[name] = lambda x: slope * x  # noqa: B023
    return nodes


@pytest.mark.parametrize(
    ("construct", "message"),
    [
        (lambda: sb.GraphDGP({"a": lambda y: y, "y": lambda a: a}), "cycle a → y → a"),
        (lambda: RISK_GRAPH.intervene(x=lambda y: y), "cycle .*x"),
        (lambda: make_graph(lambda xx: xx), "Node 'y'.*'xx'.*Did you mean 'x'"),
        (lambda: make_graph(lambda x=1: x), "Node 'y'.*'x' has a default"),
        (lambda: make_graph(lambda *parents: parents[0]), "Node 'y'.*needs parents="),
        (lambda: make_graph(sb.Node(lambda x: x, level="site"), SITES), "'y'.*'site'.*'x'.*row"),
        (lambda: make_graph(sb.Node(1, level="sites"), SITES), "Node 'y'.*Did you mean 'site'"),
        (lambda: make_graph(lambda x: dist.Normal(x, -1)), "Node 'y'.*scale"),
        (lambda: make_graph(lambda x: x - x.mean()), "Node 'y'.*each row alone"),
        (lambda: make_graph(lambda x: x + np.random.normal()), "Node 'y'.*random generator"),
        (lambda: make_graph(lambda x: 1 if x > 0 else 0), "(?s)Node 'y'.*jnp.where"),
        (lambda: make_graph(lambda x: jnp.arange(3.0)[x]), "(?s)Node 'y'.*astype"),
        (lambda: make_graph(lambda x: x[:, None]), "Node 'y'.*one value for each row"),
        (lambda: make_graph(lambda x: None), "Node 'y'.*distribution or an array"),
        (lambda: make_graph(dist.Normal(np.zeros(5))), "Node 'y'.*one value for each row"),
        (lambda: make_graph(stats.norm()), "Node 'y'.*sb.dist"),
        (lambda: make_graph("x"), "Node 'y'.*must be a distribution"),
        (lambda: make_graph(sb.LinearDGP()), "Node 'y'.*needs parents="),
        (lambda: make_graph(sb.Node(dist.Normal(), outcome=sb.Logistic())), "'y'.*a score"),
        (lambda: make_graph(sb.Node(0, correlation=sb.AR1(0.5)), SITES), "'y'.*no noise"),
        (lambda: make_graph(sb.Node(dist.Normal(), correlation=sb.AR1(0.5))), "'y'.*within="),
        (lambda: make_graph(sb.Assignment(strata="x")), "Node 'y'.*continuous node 'x'"),
        (lambda: make_graph(sb.Node(1, hidden=True)), "target='y' is hidden"),
        (lambda: make_graph(1, target="z"), "target='z' must name"),
        (lambda: make_graph(1, parameters={"effect": 1}), "No node reads the parameter 'effect'"),
        (lambda: make_graph(1, parameters={"x": 1}), "node 'x' and the parameter 'x'"),
        (lambda: CLUSTER_TRIAL.replace(parameters={"efect": 1}), "parameter 'efect'"),
        (lambda: CLUSTER_TRIAL.intervene(effect=1), "'effect', which is not a node"),
        (lambda: CLUSTER_TRIAL.intervene(arm=RISK_GRAPH), "Node 'arm'.*same graph"),
        (lambda: sb.GraphDGP({"blood pressure": 1, "y": 1}), "identifier.*'blood pressure'"),
        (lambda: sb.GraphDGP({f"x{j}": 1 for j in range(MAX_NODE_COUNT + 1)}), "at most 500 nodes"),
        (
            lambda: sb.GraphDGP(make_nodes_in_loop()),
            "nodes 'a' and 'y' share the loop variable 'slope'",
        ),
        (lambda: sb.GraphDGP({name: lambda: len(name) for name in "xy"}), "variable 'name'"),  # noqa: B023
        (lambda: make_graph(lambda x: ~x), "(?s)Node 'y'.*a == 1"),
        (lambda: make_graph(lambda x: x + dist.Normal()), "(?s)Node 'y'.*no arithmetic"),
        (lambda: make_graph(lambda x, b: b * x, parameters={"b": [1, 2]}), "(?s)'y'.*vector"),
        (lambda: CLUSTER_TRIAL.generate(50), "n_samples=50.*'site'.*40 and 60"),
        (lambda: CLUSTER_TRIAL.generate(7), "20 and 40"),
        (lambda: CLUSTER_TRIAL(KEY, 40, n_test=30), "n_test=30.*20 and 40"),
        (lambda: CLUSTER_TRIAL.generate(40, 5), "Omit n_features"),
        (lambda: sb.Groups(size=2, count=2), "exactly one of size and count"),
        (lambda: make_graph(1, {**SITES, "b": sb.Groups(2)}), "'site' and 'b' are not nested"),
        (lambda: make_graph(1, {"a": sb.Groups(2, within="a")}), r"\['a'\] form a cycle"),
        (lambda: make_graph(1, {**SITES, "b": sb.Groups(3, within="site")}), "'site'.*of 3"),
        (lambda: sb.Assignment((0.5, 0.6)), "sum to 1"),
        (lambda: sb.Assignment(block_size=5), "block_size=5 cannot be divided"),
        (
            lambda: make_graph(sb.Node(lambda site: site, outcome=sb.Logistic(0.1)), SITES),
            "Node 'y'.*'site'.*count=",
        ),
    ],
)
def test_an_invalid_graph_raises_before_any_data_is_drawn(construct, message):
    with pytest.raises((TypeError, ValueError), match=message):
        construct()


def test_functions_from_a_loop_may_read_constants_and_their_own_copies():
    scale = 2
    nodes = {f"x{j}": lambda j=j: scale * j for j in range(3)}
    assert sb.GraphDGP(nodes, target="x0").generate(1).X.tolist() == [[2, 4]]


@pytest.mark.case_table(quick=1)
@pytest.mark.parametrize(
    ("y", "message"),
    [
        (lambda time, trend: dist.Normal(trend[time.astype(int)]), "index out of range"),
        (lambda trend: trend[3], "out of"),
        (lambda x, trend: jnp.where(x > 5, jnp.nan, jnp.log(x)), "log of a negative"),
        (lambda observed, trend: dist.Normal(observed), "'observed' can be missing"),
    ],
)
def test_a_value_that_jax_would_accept_silently_raises(y, message):
    nodes = {"x": dist.Normal(), "observed": lambda x: jnp.where(x > 0, x, jnp.nan), "y": y}
    with pytest.raises((TypeError, ValueError), match=f"ode 'y'.*{message}"):
        sb.GraphDGP(nodes, groups=SITES, parameters={"trend": [0, 1, 2]}).generate(40)


def test_the_first_invalid_node_is_named_and_padding_is_ignored():
    dgp = sb.GraphDGP(
        {
            "y": lambda m: dist.Normal(m),
            "m": lambda x, limit: dist.Normal(0, limit - x),
            "x": dist.Normal(),
        },
        parameters={"limit": 9},
    )
    x = dgp.generate(100)["x"]
    row_count = int(x.argmax())
    dgp = dgp.replace(parameters={"limit": (x[:row_count].max() + x.max()) / 2})
    assert np.isfinite(dgp.generate(row_count).y).all()
    with pytest.raises(ValueError, match=r"Replicate 0 .* node 'm'.*negative scale"):
        dgp.generate(row_count + 1)


@pytest.mark.slow
def test_an_invalid_value_fails_in_test_rows_estimands_and_the_pure_layer():
    dgp = make_graph(lambda x, limit: jnp.log(limit - x), parameters={"limit": 3})
    with pytest.raises(ValueError, match=r"node 'y'.*log of a negative"):
        sb.BenchPipeline(dgp).run(2, n_test=5000)
    with pytest.raises(ValueError, match="node 'y'"):
        sb.compute_expectation(dgp, lambda data: data["x"], total_rows=1)

    def draw_with_limit(limit):
        return dgp.replace(parameters={"limit": limit})(KEY, 50)

    data = jax.jit(jax.vmap(draw_with_limit))(np.float32([0, 9]))
    assert data.params.ok.tolist() == [False, True]
    assert np.isnan(data.y[0]).all()


@pytest.mark.slow
def test_an_unreachable_target_names_its_node():
    outcome = sb.Survival(dist.Weibull(1, 0.1), censoring=0.1, max_time=1)
    with pytest.raises(ValueError, match=r"node 'y'.*max_time=1.0 alone censors"):
        make_graph(sb.Node(lambda x: x, outcome=outcome)).generate(5)
