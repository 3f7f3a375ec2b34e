"""Tests that need a GPU. Where there is one, all other tests run on it too."""

import jax
import numpy as np
import pytest
from helpers import CASES, make_all_corruptors, make_dgp

import synthbench_jax as sb

pytestmark = pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")


@pytest.mark.parametrize(("key", "task"), CASES)
def test_results_match_the_cpu_and_stay_on_the_gpu(key, task):
    pipeline = sb.BenchPipeline(make_dgp(key, task), make_all_corruptors()[2:])
    gpu_batch = pipeline.replicates(64, 500, 10)
    with jax.default_device(jax.devices("cpu")[0]):
        cpu_batch = pipeline.replicates(64, 500, 10)
    assert {device.platform for device in gpu_batch.X.devices()} == {"gpu"}
    assert {device.platform for device in cpu_batch.X.devices()} == {"cpu"}
    np.testing.assert_allclose(gpu_batch.X, cpu_batch.X, rtol=1e-4, atol=1e-4)
    assert np.isclose(gpu_batch.y, cpu_batch.y, rtol=1e-4, atol=1e-4).mean() > 0.9999


def test_batches_can_total_more_than_gpu_memory():
    count = jax.local_devices()[0].memory_stats()["bytes_limit"] // 10_000
    batches = sb.BenchPipeline(sb.RandomNeuralDGP()).batches(count, 500, 10)
    assert sum(map(len, batches)) == count
