"""Check components under meshes, `disable_jit` and Equinox, in a process with two devices."""

import sys

import equinox as eqx
import jax
import numpy as np
from helpers import KEY, ONE_OF_EACH, make_all_corruptors, make_dgp
from jax.sharding import NamedSharding, PartitionSpec
from user_components import Censored, HeavyTails, Logit, Patients

import synthbench_jax as sb

N, P = 9, 5
SHARDED, REPLICATED = PartitionSpec("i"), PartitionSpec()
OTHER_FUNCTIONS = "other functions"
GRAPH_DGP_KEYS = ("structural", "prior")
MISSING_DATA_CORRUPTORS = [sb.MissingDataCorruptor(mechanism=kind) for kind in ("mar", "mnar")]
PIPELINES = {
    **{
        f"{key}-{task}": sb.BenchPipeline(make_dgp(key, task, shuffle_features=True))
        for key, task in ONE_OF_EACH
    },
    "corruptors": sb.BenchPipeline(
        make_dgp("linear", "multiclass", features=sb.AR1(0.5)),
        make_all_corruptors() + MISSING_DATA_CORRUPTORS,
        [sb.LabelNoiseCorruptor()],
    ),
    "noise-options": sb.BenchPipeline(
        make_dgp(
            "tree",
            "binary",
            features=sb.Equicorrelated(0.3),
            target_bayes_error=0.25,
            complexity="high",
        )
    ),
    "function-seed": sb.BenchPipeline(
        make_dgp("neural", snr=2.0, random_state=3, features=sb.Covariance(np.eye(P) + 1))
    ),
    "user-defined": sb.BenchPipeline(
        make_dgp("neural", features=Patients(), outcome=Censored(), activation="gelu", bias_std=0.3)
    ),
    "survival": sb.BenchPipeline(
        sb.TreeDGP(
            "low",
            features=sb.Copula(
                [
                    sb.dist.Gamma(2),
                    sb.dist.StudentT(4),
                    sb.dist.Poisson(2),
                    sb.dist.Categorical([0.2, 0.3, 0.5], True),
                ],
                sb.AR1(0.3),
            ),
            outcome=sb.Survival(sb.dist.Gompertz(0.1, 0.2), 0.5, 9),
        )
    ),
    "logistic": sb.BenchPipeline(
        sb.LinearDGP(
            features=sb.Resampled(np.random.default_rng(0).normal(size=(30, P))),
            outcome=sb.Logistic(0.3, auc=0.7),
        )
    ),
    "causal": sb.BenchPipeline(
        sb.CausalDGP(
            sb.TreeDGP("low"),
            0.5,
            log_odds=sb.LinearDGP(),
            treated_share=0.4,
            outcome=sb.Counts(2, dispersion=0.5),
        )
    ),
    "structural": sb.BenchPipeline(sb.StructuralDGP(n_classes=3)),
    "prior": sb.BenchPipeline(
        sb.TaskPrior(
            [sb.StructuralDGP(), sb.LinearDGP()], n_features=(2, P), n_classes=(2, 4), missing=0.2
        )
    ),
    "polynomial-terms": sb.BenchPipeline(
        sb.PolynomialDGP(coef={(0, 1): 1}, features=HeavyTails(), outcome=Logit())
    ),
}


def check_pipeline(pipeline):
    """Compare a pipeline's outputs under each transformation with those under `jit` and `vmap`."""

    def compute_outputs(pipeline, key):
        data = pipeline(key, N, P, n_test=4)
        treatment_option = {"treatment": data.treatment} if "treatment" in data.extras else {}
        outputs = data.X, data.y, data.test.X, pipeline.dgp.importances(data.params)
        if pipeline.dgp.key in GRAPH_DGP_KEYS:
            return *outputs, *data.truth.values()
        conditional = pipeline.dgp.conditional(data.params, data.X_clean, **treatment_option)
        return *outputs, conditional.quantile(0.4)

    def compute_batch(pipeline, keys):
        return jax.vmap(lambda key: compute_outputs(pipeline, key))(keys)

    def assert_close(actual, expected):
        for a, b in zip(actual, expected, strict=False):
            np.testing.assert_allclose(a, b, rtol=3e-4, atol=3e-4)

    keys = jax.vmap(lambda i: sb.replicate_key(0, i))(np.arange(4, dtype=np.uint32))
    expected = jax.jit(compute_batch)(pipeline, keys)
    expected_first = [x[0] for x in expected]
    mesh = jax.make_mesh((2,), ("i",))
    sharded = jax.device_put(keys, NamedSharding(mesh, SHARDED))

    compute_by_shard = jax.shard_map(
        compute_batch, mesh=mesh, in_specs=(REPLICATED, SHARDED), out_specs=SHARDED
    )
    assert_close(jax.jit(compute_by_shard)(pipeline, sharded), expected)
    with jax.set_mesh(mesh):
        actual = jax.jit(compute_batch)(pipeline, sharded)
        assert actual[0].addressable_shards[0].data.shape[0] == 2
        assert_close(actual, expected)
        batch = pipeline.replicates(4, N, P, n_test=4)
        assert_close([batch.X, batch.y, batch.test.X], expected)
    with jax.disable_jit():
        assert_close(pipeline.run(N, P, n_test=4), expected_first)
        if pipeline.dgp.key not in GRAPH_DGP_KEYS:  # One node at a time, that takes minutes.
            assert_close(compute_outputs(pipeline, keys[0]), expected_first)
    assert_close(
        eqx.filter_jit(eqx.filter_vmap(compute_outputs, in_axes=(None, 0)))(pipeline, keys),
        expected,
    )


def check_other_functions():
    """Check ground truth, studies, metadata and blocked sampling, for DGPs that vary by shard."""
    dgp = sb.RandomNeuralDGP(1, 4, n_classes=3, features=sb.AR1(0.5), noise_std=0.3)

    def compute_truth(dgp, key):
        data = dgp(key, 5, 3)
        return (
            dgp.sample(key, data.params, 70_000).y.sum(),
            dgp.respond(key, dgp.calibrate(key, data.params, 500), data.X).y,
            sb.bayes_error(dgp, data.params),
            sb.signal_variance(dgp, data.params),
            sb.sobol_indices(dgp, data.params, key).total,
            sb.shapley_values(dgp, data.params, data.X, key).values,
        )

    def compute_host_results():
        study = sb.simulate(dgp, {"m": lambda key, data: {"x": data.X[0, 0]}}, 4, 5, 3)
        pipeline = sb.BenchPipeline(dgp)
        metadata_list = [pipeline.replicates(4, 5, 3)[1:][0].metadata, pipeline.run(5, 3).metadata]
        corrupted, _ = sb.OutlierCorruptor("high").corrupt(np.arange(30.0)[:, None], {}, 0)
        return study.summary().value, [x["bayes_error_analytic"] for x in metadata_list], corrupted

    def assert_close(actual, expected):
        for a, b in zip(actual, expected, strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-3)

    mesh = jax.make_mesh((2,), ("i",))
    dgps = jax.tree.map(lambda x: np.float32([x, 1.5 * x]), dgp)
    sharded = jax.device_put(dgps, NamedSharding(mesh, SHARDED))
    compute_truths = jax.vmap(compute_truth, (0, None))
    expected, expected_host_results = jax.jit(compute_truths)(dgps, KEY), compute_host_results()
    compute_by_shard = jax.shard_map(
        compute_truths, mesh=mesh, in_specs=(SHARDED, REPLICATED), out_specs=SHARDED
    )
    assert_close(jax.jit(compute_by_shard)(sharded, KEY), expected)
    assert_close(compute_truths(sharded, KEY), expected)
    with jax.set_mesh(mesh):
        assert_close(jax.jit(compute_truths)(sharded, KEY), expected)
        assert_close(compute_host_results(), expected_host_results)
    with jax.disable_jit():
        assert_close(compute_host_results(), expected_host_results)
        assert_close(compute_truth(dgp, KEY), [x[0] for x in expected])


if __name__ == "__main__":
    for name in sys.argv[1:]:
        if name == OTHER_FUNCTIONS:
            check_other_functions()
        else:
            check_pipeline(PIPELINES[name])
        print(name)
