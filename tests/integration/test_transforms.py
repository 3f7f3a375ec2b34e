"""Components give equal results under shard_map, an explicit mesh, disable_jit and Equinox."""

import os
import subprocess
import sys

import jax
import pytest
import transforms

# Each case compiles its pipeline five times, so only a few run in CI.
SLOW_CASES = (transforms.OTHER_FUNCTIONS, "neural-multiclass", "tree-binary", "polynomial-terms")
CASES = dict.fromkeys([*SLOW_CASES, *transforms.PIPELINES])


@pytest.mark.case_table(slow=len(SLOW_CASES))
@pytest.mark.parametrize("name", CASES)
def test_results_are_equal_under_each_transformation(name):
    env = {
        **os.environ,
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": "2",
        # Under disable_jit, the cases compile many of the same single operations.
        "JAX_COMPILATION_CACHE_DIR": jax.config.jax_compilation_cache_dir,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    process = subprocess.run(
        [sys.executable, transforms.__file__, name], env=env, capture_output=True, text=True
    )
    assert process.stdout == f"{name}\n", process.stderr
