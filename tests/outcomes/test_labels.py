"""Class labels meet the proportions in `class_weight`."""

import jax
import numpy as np
import pytest
from helpers import KEY, make_dgp, to_float64

import synthbench_jax as sb
from synthbench_jax.dgps.model import Model

KEYS = jax.random.split(KEY, 24)


def estimate_true_proportions(dgp, params, row_count=200_000):
    def average_proba(key, params):
        return dgp.proba(params, dgp.sample(key, params, row_count).X).mean(0)

    keys = jax.random.split(jax.random.key(1), len(params.noise_std))
    return to_float64(
        jax.jit(
            lambda *args: jax.lax.map(lambda replicate_args: average_proba(*replicate_args), args)
        )(keys, params)
    )


@pytest.mark.case_table(slow=2)
@pytest.mark.parametrize("family", ["neural", "polynomial"])
@pytest.mark.parametrize("weights", [(0.5, 0.5), (0.003, 0.497, 0.5)])
def test_a_shared_function_meets_its_class_proportions(family, weights):
    dgp = make_dgp(family, "binary", n_classes=len(weights), class_weight=weights)
    errors = (
        estimate_true_proportions(dgp, jax.vmap(lambda k: dgp.init(k, 5))(KEYS), 600_000) - weights
    )
    assert (np.sqrt((errors**2).mean(0)) <= np.minimum(0.003, 0.05 * np.array(weights))).all()


@pytest.mark.case_table(slow=1)
@pytest.mark.parametrize("family", ["neural", "polynomial", "additive"])
def test_calibration_for_one_dataset_is_within_its_sampling_error(family):
    dgp = make_dgp(family, "binary")
    params = sb.BenchPipeline(dgp).replicates(300, 500, 5).params
    errors = estimate_true_proportions(dgp, params, 20_000)[:, 1] - 0.3
    assert np.sqrt((errors**2).mean()) <= np.sqrt(0.3 * 0.7 / 500)
    assert abs(errors.mean()) < 0.004


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dgp", "p"),
    [
        (sb.TreeDGP("low", n_classes=10), 3),
        (
            sb.TreeDGP(
                "high", n_classes=4, class_weight=(0.001, 0.009, 0.09, 0.9), noise_std=0.003
            ),
            3,
        ),
        (sb.TreeDGP("low", "classification"), 3),
    ],
    ids=repr,
)
def test_class_proportions_are_met_on_the_few_values_of_a_tree(dgp, p):
    params = sb.BenchPipeline(dgp).replicates(2000, 1, p).params
    model = Model.from_dgp(dgp)

    def compute_proportions(params):
        leaves = model.sample_for_truth(params, 1)
        return leaves.average(model.outcome.proba(params, leaves.scores, None))

    proportions = jax.jit(jax.vmap(compute_proportions))(params)
    np.testing.assert_allclose(
        proportions, np.broadcast_to(dgp.class_proportions, proportions.shape), rtol=2e-3
    )


@pytest.mark.slow
def test_softmax_proportions_with_many_features():
    for dgp in (sb.LinearDGP(n_classes=3), sb.SparseDGP(1, n_classes=3)):
        dgp = dgp.replace(class_weight=(0.2, 0.5, 0.3), features=sb.AR1(0.5))
        proportions = estimate_true_proportions(
            dgp, jax.vmap(lambda k, dgp=dgp: dgp.init(k, 40))(KEYS)
        )
        assert np.sqrt(((proportions - dgp.class_weight) ** 2).mean()) < 0.003


@pytest.mark.slow
def test_fifty_classes_on_one_informative_feature():
    y = np.asarray(sb.BenchPipeline(sb.LinearDGP("low", n_classes=50)).replicates(200, 500, 3).y)
    np.testing.assert_allclose(np.bincount(y.ravel()) / y.size, 0.02, atol=0.003)


def test_n_classes_alone_implies_balanced_classification():
    dgp = sb.PolynomialDGP(n_classes=3)
    assert (dgp.task_type, dgp.class_weight, dgp.label_mechanism) == (
        "classification",
        "balanced",
        "ordinal",
    )
    assert sb.PolynomialDGP().replace(n_classes=3) == dgp


@pytest.mark.slow
def test_coefficients_ignore_n_and_replace_keeps_the_cuts():
    dgp = sb.PolynomialDGP(task_type="classification")
    small, large = dgp(KEY, 20, 4), dgp(KEY, 2000, 4)
    np.testing.assert_array_equal(small.params.coef, large.params.coef)
    np.testing.assert_allclose(small.X, large.X[:20], atol=1e-6)
    np.testing.assert_array_equal(small.params.replace(noise_std=3.0).cuts, small.params.cuts)
