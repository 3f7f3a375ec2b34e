"""`target_mcse`: when a cell of a study has enough replicates."""

import numpy as np
import pytest
from shared_study import assert_same_study

import synthbench_jax as sb
from synthbench_jax.studies.design import stopping_rule

NOISE_DGP = sb.LinearDGP(coef=[0], noise_std=1)


CONDITIONS = sb.grid(lambda noise_std: NOISE_DGP.replace(noise_std=noise_std), noise_std=[1, 2])


def estimate_mean(key, data):
    return {"estimate": data.y.mean(), "se": 0.25, "truth": 0, "rare": data.y[0] > 99}


def test_a_cell_stops_near_the_replicate_count_that_meets_its_target():
    study = sb.simulate(CONDITIONS, {"m": estimate_mean}, 10**6, 16, target_mcse={"bias": 0.005})
    rows = study.summary().query("measure == 'bias'")
    assert (rows.mcse <= 0.005).all()
    np.testing.assert_allclose(rows.n_ok, [2500, 10_000], rtol=0.1)
    fixed_count_summary = sb.simulate(
        CONDITIONS, {"m": estimate_mean}, int(rows.n_ok.iloc[0]), 16
    ).summary()
    assert fixed_count_summary.value[0] == rows.value[0]


def test_n_replicates_is_a_maximum_and_a_rate_without_events_is_not_treated_as_exact(caplog):
    def get_replicate_counts(**targets):
        return (
            sb.simulate(CONDITIONS, {"m": estimate_mean}, 3000, 16, target_mcse=targets)
            .summary()
            .n_ok
        )

    assert set(get_replicate_counts(coverage=1e-4)) == {3000}
    assert 1400 <= get_replicate_counts(rare=0.001)[0] <= 2800
    assert set(get_replicate_counts(failure_rate=0.1, error_slope=0.1)) == {200}
    (message,) = caplog.messages
    assert message.startswith("2 of 2 cells reached n_replicates=3000 before they met target_mcse")
    with pytest.raises(ValueError, match="Did you mean 'coverage'"):
        get_replicate_counts(coverag=0.1)
    with pytest.raises(TypeError, match="must be a dict"):
        sb.simulate(NOISE_DGP, {"m": estimate_mean}, 10, 16, target_mcse=0.01)


def test_stopping_is_independent_of_workers_interruptions_and_extra_stored_replicates(
    tmp_path, monkeypatch
):
    methods = {
        "jax": estimate_mean,
        "host": sb.host(lambda seed, data: {"estimate": data.y[0], "truth": 0}),
    }

    def run_study(checkpoint=None, **options):
        options = {"target_mcse": {"bias": 0.06}, "checkpoint": checkpoint, **options}
        return sb.simulate(CONDITIONS, methods, 1500, 16, **options)

    expected = run_study()
    assert expected.summary().groupby("condition").n_ok.nunique().tolist() == [1, 1]
    assert_same_study(expected, run_study(n_jobs=2))
    with monkeypatch.context() as patch:
        replicate_counts = iter([400])
        patch.setattr(stopping_rule, "choose_replicate_count", lambda *_: next(replicate_counts))
        with pytest.raises(StopIteration):
            run_study(tmp_path)
    assert_same_study(expected, run_study(tmp_path))
    run_study(tmp_path, target_mcse=None)
    assert_same_study(expected, run_study(tmp_path))
