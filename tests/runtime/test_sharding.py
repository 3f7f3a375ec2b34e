"""Batches are sharded over all devices."""

import pytest
from script_process import run_script


@pytest.mark.slow
def test_any_replicate_count_stays_sharded():
    run_script("check_sharded_batch.py", JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="4")
