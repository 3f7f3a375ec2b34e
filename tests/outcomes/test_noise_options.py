"""The noise options `noise_std`, `snr` and `target_bayes_error`."""

import jax
import numpy as np
import pytest
from helpers import KEY, make_dgp, to_float64

import synthbench_jax as sb


@pytest.mark.case_table(quick=1)
@pytest.mark.parametrize("family", ["neural", "polynomial", "linear", "tree", "additive"])
@pytest.mark.parametrize("features", [None, sb.AR1(0.7)], ids=repr)
def test_snr_is_met(family, features):
    dgp = make_dgp(family, snr=4.0, features=features, shuffle_features=True, random_state=2)
    data = sb.BenchPipeline(dgp).run(2 * 10**6, 5)
    assert to_float64(data.signal).var() / (
        to_float64(data.y) - data.signal
    ).var() == pytest.approx(4, rel=0.05)


@pytest.mark.case_table(slow=3)
@pytest.mark.parametrize(
    ("family", "task"),
    [
        ("neural", "binary"),
        ("polynomial", "multiclass"),
        ("linear", "multiclass"),
        ("friedman", "binary"),
        ("geometric", "multiclass"),
    ],
)
def test_vmap_over_target_bayes_error_keeps_the_class_proportions(family, task):
    def sample_labels(target):
        dgp = make_dgp(family, task, target_bayes_error=target, random_state=1)
        data = dgp(KEY, 100_000, 5)
        return dgp.proba(data.params, data.X), data.y

    targets = np.float32([0.05, 0.22, 0.6])
    probas, labels = map(np.asarray, jax.jit(jax.vmap(sample_labels))(targets))
    for target, proba, y in zip(targets[:2], probas, labels, strict=False):
        assert (proba.argmax(1) != y).mean() == pytest.approx(target, abs=0.01)
        np.testing.assert_allclose(
            np.bincount(y) / len(y), make_dgp(family, task).class_proportions, atol=0.01
        )
    assert np.isnan(probas[2]).all()
    assert (labels[2] == -1).all()


def test_the_noise_for_a_target_bayes_error_matches_its_closed_form_and_gradient():
    def solve_noise_std(target):
        dgp = sb.LinearDGP(task_type="classification", coef=[3, 4], target_bayes_error=target)
        return dgp.init(KEY, 2).noise_std

    noise_std, gradient = jax.jit(jax.value_and_grad(solve_noise_std))(0.2)
    assert noise_std == pytest.approx(5 * np.tan(0.2 * np.pi), rel=1e-3)
    assert gradient == pytest.approx(5 * np.pi / np.cos(0.2 * np.pi) ** 2, rel=1e-2)


@pytest.mark.slow
def test_a_small_target_is_reached_by_functions_drawn_for_small_datasets():
    dgp = sb.LinearDGP(n_classes=10, target_bayes_error=0.003)
    for result in sb.BenchPipeline(dgp).replicates(8, 100, 10):
        assert result.metadata["bayes_error_analytic"] == pytest.approx(0.003, abs=0.003)


@pytest.mark.slow
def test_tiny_noise_raises_for_a_tree_but_not_for_a_continuous_function():
    with pytest.raises(ValueError, match="noise is too small"):
        sb.TreeDGP("low", "classification", 1, noise_std=1e-7).generate(10, 6)
    batch = sb.BenchPipeline(sb.PolynomialDGP(n_classes=3, noise_std=1e-9)).replicates(500, 100, 6)
    np.testing.assert_allclose(np.bincount(np.ravel(batch.y)) / 50_000, 1 / 3, atol=0.01)


@pytest.mark.slow
def test_the_error_names_the_replicate_that_cannot_reach_its_target():
    pipeline = sb.BenchPipeline(sb.TreeDGP("low", "classification", target_bayes_error=0.1))
    with pytest.raises(
        ValueError, match=r"Replicate (\d+) cannot reach .*0\.1.*leaf"
    ) as error_info:
        pipeline.replicates(50, 10, 3, start=100)
    replicate = int(str(error_info.value).split()[1])
    with pytest.raises(ValueError, match=f"Replicate {replicate} "):
        pipeline.run(10, 3, replicate=replicate)
    with pytest.raises(ValueError, match=r"largest class has an error rate of 0\.5"):
        pipeline.replace(dgp=pipeline.dgp.replace(target_bayes_error=0.7)).run(10, 3)
