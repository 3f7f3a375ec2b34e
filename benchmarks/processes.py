"""Run and measure child processes. This module does not import JAX."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path


def build_script_command(name: str, *arguments: object, python: str = sys.executable) -> list[str]:
    """Return the command that runs the module `name` of `benchmarks.scripts`."""
    return [python, "-m", f"benchmarks.scripts.{name}", *map(str, arguments)]


def time_command(command: Sequence[object], cache_directory: str = "off") -> tuple[float, str]:
    """Run `command` with that compilation cache, and return its seconds and standard output."""
    arguments = list(map(str, command))
    environment = {**os.environ, "SYNTHBENCH_JAX_CACHE": cache_directory}
    start_time = time.perf_counter()
    process = subprocess.run(arguments, env=environment, capture_output=True, text=True)
    elapsed = time.perf_counter() - start_time
    if process.returncode:
        raise RuntimeError(f"{arguments} exited with {process.returncode}:\n{process.stderr}")
    return elapsed, process.stdout


def run_script(name: str, *arguments: object, python: str = sys.executable) -> str:
    """Run the module `name` of `benchmarks.scripts` in a new process, and return its output."""
    _, output = time_command(build_script_command(name, *arguments, python=python))
    return output


def get_peak_memory_bytes() -> int:
    """Return this process's peak resident memory on Linux. `ru_maxrss` includes its parent's."""
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])
