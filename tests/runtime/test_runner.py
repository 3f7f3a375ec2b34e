"""Running chunks on several threads: interruption, concurrent studies and memory use."""

import dataclasses
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from script_process import make_script_command, run_script

import synthbench_jax as sb
from synthbench_jax.generation.request import DatasetRequest
from synthbench_jax.jax_utils import platform_config
from synthbench_jax.runtime.runner import Chunk


def test_large_chunk_is_sliced_before_it_is_copied(monkeypatch):
    request = DatasetRequest(sb.BenchPipeline(sb.LinearDGP()), 100, 2, 0)
    expected = request.sample_batch(3)
    for name in ("CPU_CONFIG", "ACCELERATOR_CONFIG"):
        config = dataclasses.replace(getattr(platform_config, name), max_whole_copy_replicates=32)
        monkeypatch.setattr(platform_config, name, config)
    copied_lengths, copy_replicates = set(), Chunk.select_replicates

    def record_and_copy(chunk, array):
        copied_lengths.add(len(array))
        return copy_replicates(chunk, array)

    monkeypatch.setattr(Chunk, "select_replicates", record_and_copy)
    np.testing.assert_array_equal(request.sample_batch(3).X, expected.X)
    assert copied_lengths == {3}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends a signal")
def test_ctrl_c_stops_a_costly_study():
    command = make_script_command("run_costly_study.py")
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            process.stdout.readline()
            time.sleep(3)
            process.send_signal(signal.SIGINT)
            _, stderr = process.communicate(timeout=20)
            assert "KeyboardInterrupt" in stderr
        finally:
            process.kill()


@pytest.mark.slow
def test_two_threads_can_each_run_a_study_that_calls_lapack():
    means = list(map(float, run_script("run_lapack_studies_in_threads.py").split()))
    np.testing.assert_allclose(means, [1 / 19] * 4, rtol=0.02)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads ru_maxrss in Linux's unit")
def test_memory_does_not_grow_with_the_condition_count():
    output = run_script("measure_memory_by_condition_count.py")
    small_study_kb, large_study_kb = map(int, output.split())
    assert large_study_kb - small_study_kb < 100_000
