"""The default device selects the platform config, and the accelerator's config works."""

import json

import jax
import pytest
from script_process import run_script

from synthbench_jax.jax_utils import batching
from synthbench_jax.jax_utils.platform_config import (
    ACCELERATOR_CONFIG,
    CPU_CONFIG,
    get_platform_config,
)
from synthbench_jax.runtime import resource_limits


class FakeGPU:
    platform, process_index = "gpu", 0

    def memory_stats(self):
        return {"bytes_limit": 10**8}


def test_default_device_determines_block_size_and_memory_limit(monkeypatch):
    cpu, gpu = jax.devices("cpu")[0], FakeGPU()
    monkeypatch.setattr(jax, "devices", lambda: [gpu])
    assert get_platform_config() is ACCELERATOR_CONFIG
    assert get_platform_config(cpu) is CPU_CONFIG
    assert batching.compute_block_size(2**10) == 2**16
    with pytest.raises(MemoryError, match=r"memory limit is 0\.1 GB"):
        resource_limits.check_memory_available(2 * 10**8, "The array")
    with jax.default_device(cpu):
        assert get_platform_config() is CPU_CONFIG
        assert batching.compute_block_size(2**10) == 2**6
        resource_limits.check_memory_available(2 * 10**8, "The array")


@pytest.mark.slow
def test_accelerator_config_limits_work_compilations_and_copies():
    costs = json.loads(
        run_script("emulate_accelerator.py", JAX_PLATFORMS="cpu", SYNTHBENCH_JAX_CACHE="off")
    )
    assert costs["ten replicates"]["replicates"] == 32
    assert costs["three batches"]["replicates"] == 96
    assert costs["new counts"]["compiles"] == costs["few batches"]["compiles"] == 0
    assert costs["many batches"]["compiles"] == 2  # Batches are now assembled on the device.
    assert costs["jax method"]["replicates"] <= 256
    assert costs["jax method"]["copied_bytes"] < 10**5
    assert costs["host method"]["replicates"] <= 96
    assert costs["host method"]["copied_bytes"] < 3 * 10**6
