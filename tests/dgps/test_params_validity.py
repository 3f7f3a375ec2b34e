"""Invalid options, changed targets and edited graphs raise, or set `params.ok` to False."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY
from paths import DATA_DIRECTORY
from user_components import Censored, Waiting

import synthbench_jax as sb
from synthbench_jax import dist
from synthbench_jax.data.solved_targets import matches_targets, record_targets
from synthbench_jax.dgps import traced_options
from synthbench_jax.dgps.params_checks import check_options

slow = pytest.mark.slow
WEIBULL = dist.Weibull(1.5, 0.1)


def make_dgp_with_marginal(marginal):
    return sb.LinearDGP(features=sb.Copula(marginal))


def make_dgp_with_covariance(upper, lower):
    return sb.LinearDGP(
        features=sb.Covariance(jnp.eye(3).at[0, 1].set(upper).at[1, 0].set(lower)),
    )


def make_pipeline_with_corruptor(corruptor):
    return sb.BenchPipeline(sb.LinearDGP(), [corruptor])


TRACED_OPTIONS = {
    "rho": (lambda x: sb.LinearDGP(features=sb.AR1(x)), 0.5, 1.5),
    "noise_std": (lambda x: sb.LinearDGP(noise_std=x), 0.0, -1.0),
    "proportion": (
        lambda x: make_pipeline_with_corruptor(sb.MissingDataCorruptor(proportion=x)),
        0.2,
        np.nan,
    ),
    "rho for p": (lambda x: sb.LinearDGP(features=sb.Equicorrelated(x)), -0.4, -0.6),
    "definite": (lambda x: make_dgp_with_covariance(x, x), 0.9, 1.1),
    "symmetric": (lambda x: make_dgp_with_covariance(x, 0.5), 0.5, 0.2),
    "coef": (lambda x: sb.LinearDGP(coef=[x, 1, 1]), 2.0, np.inf),
    "class_weight": (lambda x: sb.LinearDGP(class_weight=x), 0.2, 1.2),
    "sum of weights": (lambda x: sb.TreeDGP(n_classes=3, class_weight=(x, 0.5, 0.5)), 0.0, 0.2),
    "bias_std": (lambda x: sb.RandomNeuralDGP(bias_std=x), 0.3, -0.3),
    "p": (lambda x: make_dgp_with_marginal(dist.Bernoulli(x)), 1.0, 1.1),
    "low": (lambda x: make_dgp_with_marginal(dist.Uniform(x, 1)), 0.5, 2.0),
    "probabilities": (lambda x: make_dgp_with_marginal(dist.Categorical([x, 0.5])), 0.5, 0.6),
    "scale": (lambda x: make_dgp_with_marginal(dist.Weibull(2, scale=x)), 1.0, 0.0),
    "dispersion": (lambda x: sb.LinearDGP(outcome=sb.Counts(dispersion=x)), 0.0, 1e-5),
    "max_time": (lambda x: sb.LinearDGP(outcome=sb.Survival(WEIBULL, max_time=x)), 1.0, -1.0),
    "effect": (lambda x: sb.CausalDGP(0, x), 1.0, np.nan),
    "treated_share": (lambda x: sb.CausalDGP(0, 1, treated_share=x), 0.3, 1.0),
    "geometric": (lambda x: sb.GeometricDGP(class_weight=x), 0.3, -0.3),
    "member": (lambda x: sb.TaskPrior([sb.LinearDGP(features=sb.AR1(x))], n_features=3), 0.5, 1.0),
    "range": (
        lambda x: make_pipeline_with_corruptor(sb.OutlierCorruptor(magnitude_range=(x, 5))),
        4.0,
        6.0,
    ),
    "test rho": (
        lambda x: sb.BenchPipeline(sb.LinearDGP(), test_features=sb.Equicorrelated(x)),
        -0.4,
        -0.6,
    ),
    "noise_rate": (
        lambda x: sb.BenchPipeline(sb.TreeDGP(n_classes=2), None, [sb.LabelNoiseCorruptor(x)]),
        0.1,
        1.1,
    ),
}


@pytest.mark.parametrize("option", TRACED_OPTIONS)
def test_a_traced_option_is_validated_at_run_time(option):
    make_component, valid, invalid = TRACED_OPTIONS[option]

    def is_valid(value):
        component = make_component(value)
        return check_options(getattr(component, "dgp", component), 3, component)

    flags = jax.jit(jax.vmap(is_valid))(np.float32([valid, invalid]))
    assert flags.tolist() == [True, False]


@pytest.mark.parametrize(
    "option", ["noise_std", *(pytest.param(name, marks=slow) for name in ("rho", "proportion"))]
)
def test_an_invalid_traced_option_gives_nan_targets(option):
    make_component, valid, invalid = TRACED_OPTIONS[option]
    sample_data = jax.jit(jax.vmap(lambda value: make_component(value)(KEY, 8, 3, n_test=4)))
    data = sample_data(np.float32([valid, invalid]))
    assert data.params.ok.tolist() == [True, False]
    for y in (data.y, data.test.y):
        assert np.isfinite(y[0]).all() and np.isnan(y[1]).all()


@slow
def test_every_entry_point_checks_leaves_that_were_never_validated():
    dgp = sb.LinearDGP(features=sb.AR1(0.5))
    params, X = dgp.init(KEY, 3), np.ones((4, 3), np.float32)
    data = dgp.sample(KEY, params, 4)

    @jax.jit
    def get_ok_flags(dgp, corruptor, label_corruptor):
        results = (
            dgp.sample(KEY, params, 4),
            dgp.respond(KEY, params, X),
            corruptor(KEY, data),
            label_corruptor(KEY, data),
        )
        all_params = dgp.init(KEY, 3), dgp.calibrate(KEY, params), *(x.params for x in results)
        return jnp.stack([x.ok for x in all_params])

    components = dgp, sb.MeasurementNoiseCorruptor(), sb.LabelNoiseCorruptor()
    assert get_ok_flags(*components).all()
    assert not get_ok_flags(*jax.tree.map(lambda leaf: leaf - 2, components)).any()


def test_a_program_with_concrete_options_has_no_checks(monkeypatch):
    def raise_assertion_error(tree):
        raise AssertionError(f"{tree} was validated again.")

    monkeypatch.setattr(traced_options, "_iterate_traced_components", raise_assertion_error)
    dgp = sb.LinearDGP(features=sb.AR1(0.5), noise_std=0.7, random_state=1)
    pipeline = sb.BenchPipeline(dgp, [sb.OutlierCorruptor()], [sb.LabelNoiseCorruptor()])
    assert jax.eval_shape(lambda key: pipeline(key, 7, 3), KEY).X.shape == (7, 3)


def test_a_changed_class_weight_needs_calibrate():
    dgp = sb.LinearDGP(n_classes=2)
    params, imbalanced = dgp.init(KEY, 3), dgp.replace(class_weight=0.1)
    X = np.ones((4, 3), np.float32)
    for call in (
        lambda: imbalanced.sample(KEY, params, 4),
        lambda: imbalanced.respond(KEY, params, X),
        lambda: imbalanced.proba(params, X),
        lambda: imbalanced.conditional(params, X),
        lambda: sb.bayes_error(imbalanced, params),
    ):
        with pytest.raises(ValueError, match=r"class_weight\. Call .*calibrate"):
            call()

    def compute_positive_rate(dgp, params):
        return dgp.sample(KEY, params, 20_000).y.mean()

    calibrated = imbalanced.calibrate(KEY, params)
    assert compute_positive_rate(imbalanced, calibrated) == pytest.approx(0.1, abs=0.007)
    for weight in ("balanced", (0.5, 0.5)):
        assert dgp.replace(class_weight=weight).proba(params, X).shape == (4, 2)


@slow
def test_changed_traced_targets_set_params_ok_to_false():
    dgp = sb.LinearDGP(class_weight=0.3)
    params = dgp.init(KEY, 3)
    data = jax.vmap(lambda x: dgp.replace(class_weight=x).sample(KEY, params, 4))(
        np.float32([0.3, 0.1])
    )
    assert data.params.ok.tolist() == [True, False]
    assert (data.y[0] >= 0).all() and (data.y[1] == -1).all()


def make_dgp_with_outcome(outcome):
    return sb.LinearDGP(outcome=outcome)


CHANGED_TARGETS = {
    "noise_std": (sb.LinearDGP(), {"noise_std": 2}),
    "snr": (sb.LinearDGP(snr=1), {"snr": 2}),
    "noise option": (sb.LinearDGP(snr=2), {"snr": None, "noise_std": 2}),
    "prevalence": (make_dgp_with_outcome(sb.Logistic(0.2)), {"outcome": sb.Logistic(0.1)}),
    "mean": (make_dgp_with_outcome(sb.Counts(2)), {"outcome": sb.Counts(3)}),
    "censoring": (
        make_dgp_with_outcome(sb.Survival(WEIBULL, 0.3)),
        {"outcome": sb.Survival(WEIBULL, 0.4)},
    ),
    "user's outcome": (make_dgp_with_outcome(Waiting(2.0)), {"outcome": Waiting(3.0)}),
    "treated_share": (sb.CausalDGP(0, 1, treated_share=0.3), {"treated_share": 0.4}),
    "geometric": (sb.GeometricDGP(), {"noise_std": 0.4}),
    "structural": (sb.StructuralDGP(class_weight=0.3), {"class_weight": 0.1}),
}


@slow
@pytest.mark.parametrize("target", CHANGED_TARGETS)
def test_every_changed_target_needs_calibrate(target):
    dgp, changes = CHANGED_TARGETS[target]
    params = dgp.init(KEY, 3)
    assert jax.eval_shape(lambda: dgp.sample(KEY, params, 4)).y.shape == (4,)
    with pytest.raises(ValueError, match="calibrate"):
        dgp.replace(**changes).sample(KEY, params, 4)


@slow
def test_params_from_the_host_and_from_files_keep_their_targets():
    dgp = sb.LinearDGP(outcome=sb.Survival(dist.Gamma(2), 0.3))  # `generate` adds a quantile table.
    result = dgp.generate(8, 3)
    shifted = dgp.replace(features=sb.AR1(0.5))
    assert jax.eval_shape(lambda: shifted.sample(KEY, result.params, 4)).y.shape == (4,)
    with pytest.raises(ValueError, match="calibrate"):
        dgp.replace(outcome=sb.Survival(dist.Gamma(3), 0.3)).sample(KEY, result.params, 4)
    for version, changes in ((1, {"noise_std": 7}), (2, {"outcome": Censored(7.0)})):
        path = DATA_DIRECTORY / f"format{version}-replicates.npz"
        batch = sb.Replicates.from_npz(path)
        stored, params = sb.BenchPipeline.from_metadata(batch.metadata).dgp, batch[0].params
        assert matches_targets(params, stored.get_solved_targets())
        with pytest.raises(ValueError, match="calibrate"):
            stored.replace(**changes).sample(KEY, params, 4)


def test_recorded_targets_match_only_equal_values_and_are_dropped_by_edits():
    params = sb.Params({"noise_std": np.float32(1)}, 3)
    recorded = record_targets(params, {"snr": 1.0})
    assert matches_targets(recorded, {"snr": 1.0, "noise_std": None})
    assert not any(matches_targets(recorded, {"snr": x / 100}) for x in range(101, 1000))
    for edited in (recorded.replace(noise_std=2.0), jax.tree.map(lambda x: 0.99 * x, recorded)):
        assert edited.ok and matches_targets(edited, {"snr": 2.0})


def make_path_graph(*nodes):
    """Return the adjacency matrix with an edge from each of `nodes` to the next."""
    graph = np.zeros((len(nodes), len(nodes)), bool)
    graph[nodes[:-1], nodes[1:]] = True
    return graph


@slow
def test_data_and_support_both_follow_an_edited_graph():
    dgp = sb.StructuralDGP(n_hidden=0)
    params = dgp.init(KEY, 4)
    edited = params.replace(
        graph=make_path_graph(0, 1, 2, 4, 3),
        functions=np.zeros(5, np.int32),  # Every mechanism is linear.
        bias=np.zeros(5, np.float32),
    )
    for call in (lambda: dgp.sample(KEY, edited, 4), lambda: dgp.support(edited)):
        with pytest.raises(ValueError, match=r"params\.graph has edges.*calibrate"):
            call()
    assert not jax.jit(lambda params: dgp.sample(KEY, params, 4).params.ok)(edited)

    assert not dgp.support(params.replace(graph=np.zeros((5, 5)))).any()
    calibrated = dgp.calibrate(KEY, edited)
    assert dgp.support(calibrated).tolist() == [False, False, True, True]
    # With linear mechanisms, only adjacent nodes have a partial correlation.
    data = dgp.sample(KEY, calibrated, 40_000)
    precision = np.linalg.inv(np.corrcoef(np.column_stack([*data]).astype(float).T))
    partial_correlation = precision / np.sqrt(np.outer(*[np.diag(precision)] * 2))
    np.testing.assert_array_equal(
        np.abs(partial_correlation) > 0.04, edited.graph | edited.graph.T | np.eye(5, dtype=bool)
    )

    for graph, message in (
        (make_path_graph(0, 1, 2, 4, 3) | make_path_graph(3, 0, 1, 2, 4), "cycle"),
        (np.tri(5, k=-1, dtype=bool), "max_parents=3"),
        (np.zeros((4, 4), bool), r"shape \(5, 5\)"),
    ):
        with pytest.raises(ValueError, match=message):
            dgp.calibrate(KEY, params.replace(graph=graph))
