"""joblib's workers give the results of a serial run, and a worker's crash is one failure."""

import os

import joblib
import numpy as np
import pandas as pd
import pytest
from shared_study import (
    assert_same_study,
    generate_first_elements,
    run_study_script,
    simulate_host_method,
    simulate_study,
)


@pytest.mark.slow
def test_two_workers_match_a_serial_run():
    with joblib.parallel_config(n_jobs=2):
        pid_study = simulate_host_method(lambda seed, data: {"pid": os.getpid()}, 30)
    assert os.getpid() not in set(pid_study.to_pandas().pid)
    actual, expected = simulate_study(301, n_jobs=2).to_pandas(), simulate_study(301).to_pandas()
    pd.testing.assert_frame_equal(actual, expected, check_exact=True)


def test_a_backend_that_cannot_stream_results_matches_a_serial_run():
    class ListBackend(joblib.parallel.LokyBackend):
        supports_return_generator = False

    with joblib.parallel_config(backend=ListBackend(), n_jobs=2):
        study = simulate_study(100)
    assert_same_study(study, simulate_study(100))


@pytest.mark.slow
def test_a_replicate_that_kills_its_worker_is_a_failure(tmp_path):
    first_elements = generate_first_elements()[:40]
    sorted_elements = np.sort(first_elements)
    threshold = sorted_elements[-2:].mean()

    def crash_on_largest(seed, data):
        if data.X[0, 0] > threshold:
            os._exit(1)
        return {"x": data.X[0, 0]}

    study = simulate_host_method(crash_on_largest, 40, tmp_path, n_jobs=2)
    (failure,) = study.failures.itertuples()
    assert (failure.method, failure.replicate) == ("m", first_elements.argmax())
    assert failure.error.startswith("WorkerDied")
    assert study.summary().value[0] == pytest.approx(sorted_elements[:-1].mean(), abs=1e-6)
    assert_same_study(simulate_host_method(crash_on_largest, 40, tmp_path), study)


@pytest.mark.slow
def test_a_study_runs_on_workers_when_all_imports_are_lazy(tmp_path):
    output_path = tmp_path / "results.parquet"
    run_study_script("study_with_lazy_imports.py", output_path, PYTHON_LAZY_IMPORTS="all")
    expected = simulate_study(301).to_pandas()
    pd.testing.assert_frame_equal(pd.read_parquet(output_path), expected, atol=1e-5)
