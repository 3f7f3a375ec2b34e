"""Host methods run on a Dask cluster, which stays on 127.0.0.1."""

import pandas as pd
import pytest
from shared_study import run_study_script, simulate_study


@pytest.mark.slow
def test_a_cluster_with_one_worker_runs_the_study_and_records_a_crash(tmp_path):
    output_path = tmp_path / "results.parquet"
    run_study_script("study_on_dask_cluster.py", "single", output_path)
    expected = simulate_study(301).to_pandas()
    pd.testing.assert_frame_equal(pd.read_parquet(output_path), expected, atol=1e-5)


@pytest.mark.slow
def test_an_adaptive_cluster_scales_up_for_the_study():
    run_study_script("study_on_dask_cluster.py", "adaptive")
