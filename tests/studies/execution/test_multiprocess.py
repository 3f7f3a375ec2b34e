"""Several devices or JAX processes give the results of one. All processes stay on 127.0.0.1."""

import socket
import subprocess

import numpy as np
import pandas as pd
import pytest
from shared_study import PIPELINE, build_script_options, run_study_script, simulate_study

import synthbench_jax as sb


@pytest.fixture(scope="module")
def expected_results():
    return simulate_study(301).to_pandas()


def assert_outputs_match(output_directory, rank, expected_results):
    """Assert that the files from one process of `study_on_two_devices.py` are as expected."""
    expected_X = PIPELINE.replicates(8, 12, 3).X
    even_X = sb.Replicates.from_npz(output_directory / f"even{rank}.npz").X
    odd_X = np.load(output_directory / f"odd{rank}.npy")
    np.testing.assert_allclose(even_X, expected_X, atol=1e-6)
    np.testing.assert_allclose(odd_X, expected_X[:7], atol=1e-6)
    results = pd.read_parquet(output_directory / f"study{rank}.parquet")
    pd.testing.assert_frame_equal(results, expected_results, atol=1e-5)


@pytest.mark.slow
def test_two_devices_match_one(tmp_path, expected_results):
    run_study_script("study_on_two_devices.py", tmp_path, JAX_NUM_CPU_DEVICES="2")
    assert_outputs_match(tmp_path, 0, expected_results)


@pytest.mark.slow
def test_two_processes_match_one(tmp_path, expected_results):
    with socket.socket() as port_probe:
        port_probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{port_probe.getsockname()[1]}"
    processes = [
        subprocess.Popen(
            **build_script_options(
                "study_on_two_devices.py", tmp_path, rank, address, JAX_NUM_CPU_DEVICES="1"
            )
        )
        for rank in range(2)
    ]
    try:
        assert [process.wait(timeout=180) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    for rank in range(2):
        assert_outputs_match(tmp_path, rank, expected_results)
