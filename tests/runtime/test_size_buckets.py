"""One program serves many sizes, and gives the same data as an unpadded pure call."""

import numpy as np
import pytest
from helpers import assert_same_data, assert_same_data_and_params, make_all_corruptors

import synthbench_jax as sb
from synthbench_jax.runtime import size_buckets

LEVELS = ["low", "medium", "high"]

NETWORK, SURVIVAL = sb.RandomNeuralDGP(1, 8), sb.Survival(sb.dist.Weibull(1.5, 0.1), 0.5, 9)


def assert_matches_unpadded(pipeline, n, p, n_test=None):
    """Check `run` and `replicates` against the pure call, and return the result of `run`."""
    expected = pipeline(sb.replicate_key(5, 2), n, p, n_test=n_test)
    result = pipeline.run(n, p, 5, 2, n_test=n_test)
    batch = pipeline.replicates(3, n, p, 5, n_test=n_test)
    for actual in (result, batch[2]):
        assert_same_data_and_params(actual, expected)
        if n_test:
            assert_same_data(actual.test, expected.test)
    return result


@pytest.mark.case_table(slow=5)
@pytest.mark.parametrize(
    ("dgp", "n", "p"),
    [
        (sb.LinearDGP(n_classes=2, target_bayes_error=0.01), 1500, 3),
        (sb.LinearDGP(n_classes=3, snr=2), 700, 30),
        (sb.PolynomialDGP(n_classes=3, target_bayes_error=0.2), 9001, 4),
        (sb.RandomNeuralDGP(snr=3, hidden_size=8), 1, 3),
        (
            sb.CausalDGP(sb.TreeDGP(), 1, log_odds=NETWORK, treated_share=0.2, outcome=SURVIVAL),
            2501,
            9,
        ),
        (sb.CausalDGP(NETWORK, 1, outcome=sb.Logistic(0.2, auc=0.7)), 601, 3),
        (sb.RandomNeuralDGP(n_classes=3, hidden_size=8), 3001, 300),
    ],
    ids=str,
)
def test_padding_does_not_change_calibration(dgp, n, p):
    assert_matches_unpadded(sb.BenchPipeline(dgp), n, p)


@pytest.mark.case_table(slow=1)
@pytest.mark.parametrize(("mechanism", "n"), [("mar", 601), ("mcar", 37), ("mnar", 2)])
def test_padding_does_not_change_corruption_or_its_metadata(mechanism, n):
    corruptors = [*make_all_corruptors()[:-1], sb.MissingDataCorruptor(mechanism=mechanism)]
    pipeline = sb.BenchPipeline(
        sb.LinearDGP(n_classes=2), corruptors, [sb.LabelNoiseCorruptor(0.2)]
    )
    result = assert_matches_unpadded(pipeline, n, 3, n_test=9)
    flipped_indices = np.flatnonzero(result.y != result.y_clean).tolist()
    assert result.metadata["label_noise"]["affected_indices"] == flipped_indices
    assert len(flipped_indices) == round(0.2 * n)


def test_retention_excludes_padding():
    corruptors = [
        sb.MeasurementNoiseCorruptor(noise_level=1),
        sb.MissingDataCorruptor(proportion=0.2),
    ]
    result = sb.BenchPipeline(sb.LinearDGP(), corruptors).run(35, 3)
    variance = result.X_clean.astype(float).var(axis=0)
    retentions = list(result.metadata["feature_retention"].values())
    np.testing.assert_allclose(retentions, 0.8 * variance / (variance + 1), rtol=1e-5)


def test_user_defined_corruptor_gets_no_padding():
    class CenteringCorruptor(sb.BaseCorruptor):
        def apply(self, key, X, data):
            return X - X.mean(axis=0, keepdims=True) + len(data.y)

    pipeline = sb.BenchPipeline(sb.LinearDGP(), [CenteringCorruptor()])
    for X in (pipeline.run(13, 2).X, pipeline.replicates(1, 13, 2).X[0]):
        np.testing.assert_allclose(X.mean(axis=0), 13, rtol=1e-6)


@pytest.mark.slow
def test_a_new_size_severity_or_complexity_compiles_nothing(compiles):
    def run_workload(sizes, levels):
        grid = sb.experiment_grid(sb.LinearDGP, sb.CategoricalCorruptor, sizes, levels, levels, 7)
        for (n, _, severity), result in grid.items():
            assert result.metadata["dgp_params"]["n_samples"] == len(result.X) == n
            assert result.X.max() + 1 == {"low": 10, "medium": 5, "high": 2}[severity]
        for n in sizes:
            assert len(sb.LinearDGP().generate(17 * n, 7).y) == 17 * n
            assert sb.BenchPipeline(sb.LinearDGP()).replicates(n // 9, n, 7)[1:3].X.shape[1] == n
            assert sb.MissingDataCorruptor().corrupt(np.ones((n, 7)), {}, 0)[0].shape == (n, 7)

    run_workload([200], ["medium"])
    compiles.clear()
    run_workload([129, 333, 512], LEVELS)
    assert not compiles


def test_result_bits_do_not_depend_on_earlier_calls():
    pipeline = sb.BenchPipeline(sb.LinearDGP(), [sb.MeasurementNoiseCorruptor(relative=True)])
    expected_single = pipeline.run(150, 3).X
    expected_batch = np.array(pipeline.replicates(9, 150, 3).X)
    pipeline.run(500, 3, 1)
    pipeline.replicates(40, 500, 3, 1)
    np.testing.assert_array_equal(pipeline.run(150, 3).X, expected_single)
    np.testing.assert_array_equal(pipeline.replicates(9, 150, 3).X, expected_batch)


def test_buckets_are_few_and_hold_their_rows():
    for p in (1, 10, 300, 20_000, 10**6):
        for n in [*range(1, 700), *np.geomspace(700, 10**7, 300).astype(int).tolist()]:
            masked = size_buckets.select_masked_bucket(n, p, True)
            tiled = size_buckets.select_tiled_bucket(n, p, True)
            batch = size_buckets.select_batch_bucket(n, p, True, None)
            assert n <= masked.capacity <= tiled.capacity
            assert n <= batch.capacity <= max(n + 3, 1.125 * n)
    assert len({size_buckets.select_tiled_bucket(n, 10, True) for n in range(1, 100_000, 7)}) == 3
