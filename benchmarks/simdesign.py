"""Compare a factorial study and a sample size search with R's SimDesign, as whole processes."""

import math
import os
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.processes import build_script_command, time_command
from benchmarks.report import format_ratio, print_header, print_row

_R_SCRIPT_PATH = Path(__file__).parent / "scripts" / "simdesign.R"
_EXACT_SAMPLE_SIZE = 2 * 63.7656  # Gives a t test 80% power for half a standard deviation.
_SEED_COUNT = 6


class _ScriptRun(NamedTuple):
    """The seconds of a script with a cold and with a warm cache, and its standard output."""

    cold_time: float
    warm_time: float
    output: str


def _time_cold_and_warm(script_name: str, *arguments: object) -> _ScriptRun:
    """Run a script twice with one compilation cache, which is empty at first."""
    command = build_script_command(script_name, *arguments)
    with tempfile.TemporaryDirectory() as cache_directory:
        cold_time, _ = time_command(command, cache_directory)
        warm_time, output = time_command(command, cache_directory)
    return _ScriptRun(cold_time, warm_time, output)


def _format_rms_error(printed_sizes: Iterable[str]) -> str:
    """Return the relative RMS error of sample sizes that searches printed, as a percentage."""
    squared_errors = [(float(size) / _EXACT_SAMPLE_SIZE - 1) ** 2 for size in printed_sizes]
    return f"{math.sqrt(statistics.mean(squared_errors)):.1%}"


def _print_comparison(
    name: str, simdesign_time: float, runs: Sequence[_ScriptRun], error_text: str = ""
) -> None:
    """Print a row that compares SimDesign's time with the median times of `runs`."""
    cold_time = statistics.median(run.cold_time for run in runs)
    warm_time = statistics.median(run.warm_time for run in runs)
    times = (f"{seconds:.1f}" for seconds in (simdesign_time, cold_time, warm_time))
    print_row(name, *times, format_ratio(simdesign_time / warm_time), error_text)


def compare_with_simdesign() -> None:
    """Compare a study and a sample size search with R's SimDesign, if `Rscript` can load it."""
    rscript = shutil.which("Rscript")
    if (
        not rscript
        or subprocess.run([rscript, "-e", "library(SimDesign)"], capture_output=True).returncode
    ):
        print("\nThere is no Rscript with SimDesign, so that section was skipped.")
        return
    print_header(
        "Against SimDesign",
        "Workload",
        "SimDesign, s",
        "Cold cache, s",
        "Warm cache, s",
        "Warm speedup",
        "RMS errors of n",
    )
    simdesign_time = min(
        time_command([rscript, _R_SCRIPT_PATH, "study", core_count])[0]
        for core_count in {1, os.cpu_count()}
    )
    study_runs = [_time_cold_and_warm("factorial_study") for _ in range(3)]
    _print_comparison("OLS, 96 cells × 1,000 replicates", simdesign_time, study_runs)

    simdesign_runs = []
    runs_by_tolerance: dict[float, list[_ScriptRun]] = {0.005: [], 0.03: []}
    for seed in range(_SEED_COUNT):  # Interleaved, because the machine's speed drifts.
        simdesign_runs.append(time_command([rscript, _R_SCRIPT_PATH, "search", seed]))
        for tolerance, runs in runs_by_tolerance.items():
            runs.append(_time_cold_and_warm("sample_size_search", seed, tolerance))
    simdesign_times, simdesign_sizes = zip(*simdesign_runs, strict=True)
    for tolerance, runs in runs_by_tolerance.items():
        jax_error = _format_rms_error(run.output for run in runs)
        _print_comparison(
            f"n for a t test, `tolerance={tolerance}`",
            statistics.median(simdesign_times),
            runs,
            f"{_format_rms_error(simdesign_sizes)} and {jax_error}",
        )
