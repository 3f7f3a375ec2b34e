"""A host method runs under the caller's library settings and warning filters."""

import jax
import pytest
from shared_study import run_study_script, simulate_host_method
from sklearn import config_context, get_config

import synthbench_jax as sb


def test_workers_have_the_callers_library_settings():
    def report_settings(seed, data):
        uses_pandas = get_config()["transform_output"] == "pandas"
        return {"uses_pandas": uses_pandas, "uses_rbg": jax.default_prng_impl.value == "rbg"}

    def collect_worker_settings():
        results = simulate_host_method(report_settings, 8, n_jobs=2).to_pandas()
        return set(zip(results.uses_pandas, results.uses_rbg, strict=True))

    with config_context(transform_output="pandas"), jax.default_prng_impl("rbg"):
        assert collect_worker_settings() == {(True, True)}
    assert collect_worker_settings() == {(False, False)}


@pytest.mark.slow
def test_error_filters_apply_with_context_aware_warnings():
    expected_count = int((sb.BenchPipeline(sb.LinearDGP()).replicates(50, 4, 2).y[:, 0] > 0).sum())
    process = run_study_script("study_with_error_filter.py", PYTHON_CONTEXT_AWARE_WARNINGS="1")
    assert process.stdout.split() == [str(expected_count)] * 2
