"""Tests run with strict rank and dtype promotion, and with warnings as errors.

Compilation takes most of their time, so all tests and workers share compiled programs through the
package's cache and JAX's. Those start empty in a temporary directory, unless the environment
variable SYNTHBENCH_JAX_TEST_CACHE names a directory that later runs reuse.
"""

import gc
import os
import tempfile
from pathlib import Path

import jax
import pytest
from jax.experimental.compilation_cache import compilation_cache

pytest_plugins = ["case_tables"]

_MEMORY_MAPS = Path("/proc/self/maps")
_MAX_MEMORY_MAP_COUNT = 30_000  # Linux allows 65,530, and each compiled program holds several.

os.environ.setdefault("MPLBACKEND", "Agg")
# Test workers and child processes share one GPU, if there is one.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
if "PYTEST_XDIST_WORKER" not in os.environ:
    _CACHE_DIRECTORY = tempfile.TemporaryDirectory()
    os.environ["SYNTHBENCH_JAX_CACHE"] = os.getenv(
        "SYNTHBENCH_JAX_TEST_CACHE", _CACHE_DIRECTORY.name
    )

gc.set_threshold(50_000)  # Tracing allocates many objects that stay in JAX's caches.
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_compilation_cache_dir", str(Path(os.environ["SYNTHBENCH_JAX_CACHE"], "xla")))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)

_COMPILE_EVENTS = []


def _record_compile_event(event, *_, **__):
    if "backend_compile" in event:
        _COMPILE_EVENTS.append(event)


jax.monitoring.register_event_duration_secs_listener(_record_compile_event)


def pytest_runtest_setup():
    """Release compiled programs before the process runs out of memory maps."""
    if _MEMORY_MAPS.exists() and _MEMORY_MAPS.read_bytes().count(b"\n") > _MAX_MEMORY_MAP_COUNT:
        jax.clear_caches()


def _set_jax_cache_enabled(is_enabled):
    jax.config.update("jax_enable_compilation_cache", is_enabled)
    compilation_cache.reset_cache()


@pytest.fixture
def compiles(monkeypatch):
    """A list that grows whenever a program is compiled, with both disk caches off."""
    monkeypatch.setenv("SYNTHBENCH_JAX_CACHE", "off")
    _set_jax_cache_enabled(False)
    _COMPILE_EVENTS.clear()
    yield _COMPILE_EVENTS
    _set_jax_cache_enabled(True)
