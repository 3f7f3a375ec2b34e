"""Memory and core limits from the machine, cgroups and SLURM."""

import math
import sys
import types
from typing import NamedTuple

import psutil
import pytest
from script_process import run_script

from synthbench_jax.runtime import resource_limits


class Limits(NamedTuple):
    host_bytes: float
    core_count: int


@pytest.fixture
def read_limits(tmp_path, monkeypatch):
    """A function that returns the limits under fake cgroup files and SLURM variables."""

    def read_with_fakes(process_cgroups="", cgroup_files=frozendict(), **slurm_variables):
        for name, contents in {"process_cgroups": process_cgroups, **cgroup_files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(str(contents))
        with monkeypatch.context() as patch:
            patch.setattr(resource_limits, "_CGROUP_ROOT", tmp_path)
            patch.setattr(resource_limits, "_PROCESS_CGROUPS", tmp_path / "process_cgroups")
            for name, value in slurm_variables.items():
                patch.setenv(f"SLURM_{name}", value)
            return Limits(
                resource_limits.get_host_bytes.__wrapped__(),
                resource_limits.count_usable_cores.__wrapped__(),
            )

    return read_with_fakes


@pytest.mark.parametrize(("node_index", "task_count"), [("0", 4), ("1", 4), ("2", 2), ("3", 1)])
def test_slurm_tasks_on_a_node_divide_its_memory(read_limits, node_index, task_count):
    step = {"STEP_TASKS_PER_NODE": "4(x2),2,1", "NODEID": node_index}
    expected = 800 * 2**20 / task_count
    assert read_limits(**step, MEM_PER_NODE="800").host_bytes == expected
    assert read_limits(**step, MEM_PER_CPU="100", CPUS_ON_NODE="8").host_bytes == expected
    assert read_limits("0::/job\n", {"job/memory.max": 800 * 2**20}, **step).host_bytes == expected
    assert read_limits(**step, CPUS_ON_NODE=str(task_count)).core_count == 1
    # The batch script itself is one process, whatever the job's number of tasks.
    assert read_limits(TASKS_PER_NODE="4", MEM_PER_NODE="800").host_bytes == 800 * 2**20


def test_physical_memory_is_the_limit_on_windows(read_limits, monkeypatch):
    monkeypatch.setattr(resource_limits, "sys", types.SimpleNamespace(platform="win32"))
    monkeypatch.delattr("os.sysconf", raising=False)
    assert read_limits().host_bytes == psutil.virtual_memory().total


def test_slurm_and_container_limits_are_detected(read_limits, monkeypatch):
    v2_files = {"job/memory.max": 10**8, "job/step/memory.max": "max"}
    assert read_limits("0::/job/step\n", v2_files).host_bytes == 10**8
    v1_files = {"memory/slurm/7/memory.limit_in_bytes": 10**7}
    assert read_limits("3:cpu:/\n4:memory:/slurm/7\n", v1_files).host_bytes == 10**7
    assert read_limits(MEM_PER_NODE="100").host_bytes == 100 * 2**20
    assert read_limits(MEM_PER_CPU="100", CPUS_PER_TASK="1") == Limits(100 * 2**20, 1)
    assert 10**9 < read_limits(MEM_PER_NODE="0").host_bytes < math.inf
    monkeypatch.setattr("joblib.cpu_count", lambda: 1)
    assert read_limits().core_count == 1


@pytest.mark.skipif(sys.platform != "linux", reason="sets Linux resource limits")
def test_oversized_requests_are_rejected_with_little_memory_and_time():
    messages = run_script("request_oversized_dgps.py").splitlines()
    causes = ["rarest class", "0 and 256", "would take", "every pair", "2,048 terms", "2 and 1024"]
    for cause, message in zip(causes, messages, strict=True):
        assert cause in message
