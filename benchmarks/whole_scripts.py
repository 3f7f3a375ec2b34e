"""Time complete scripts, each in a new process, with synthbench_jax and with synthbench."""

import statistics
import sys
import tempfile
from collections.abc import Iterator

from benchmarks.processes import build_script_command, time_command
from benchmarks.report import format_ratio, print_header, print_row

_ROUND_COUNT = 3
_READ_METADATA = "[result.metadata['signal_feature_importances'] for result in results.values()]"


def _generate_scripts() -> Iterator[tuple[str, str]]:
    """Yield the name and source code of each one-line script. `sb` is either package."""
    levels = ["low", "medium", "high"]
    for dgp, corruptor, sample_sizes in [
        ("Linear", "MeasurementNoise", [100, 200, 500, 1000]),
        ("Polynomial", "MissingData", [250, 500, 1000, 2000]),
        ("Tree", "Outlier", [100, 300, 1000, 5000]),
    ]:
        arguments = f"sb.{dgp}DGP, sb.{corruptor}Corruptor, {sample_sizes}, {levels}, {levels}"
        call = f"sb.experiment_grid({arguments}, task_type='classification')"
        yield (
            f"`experiment_grid`, {dgp.lower()} classes, {corruptor}",
            f"results = {call}; {_READ_METADATA}",
        )
    for name, components, size_range in [
        ("linear", "sb.LinearDGP()", range(100, 2100, 100)),
        ("additive classes", "sb.AdditiveDGP(task_type='classification')", range(73, 7000, 350)),
        ("tree, missing data", "sb.TreeDGP(), [sb.MissingDataCorruptor()]", range(50, 1050, 50)),
    ]:
        loop = f"[pipeline.run(n, 10, 0).X for n in {size_range}]"
        yield f"`run` at 20 sizes, {name}", f"pipeline = sb.BenchPipeline({components}); {loop}"
    for suite in ("hard-regression", "easy-classification"):
        yield f"`{suite}`", f"results = sb.BenchSuite({suite!r}).run(); {_READ_METADATA}"
    for task in ("regression", "classification"):
        dgp = f"sb.RandomNeuralDGP(task_type={task!r})"
        yield f"One neural dataset, {task}", f"sb.BenchPipeline({dgp}).run(700, 12, 0).metadata"


def _time_both_packages(synthbench_command: list[str], jax_command: list[str]) -> list[float]:
    """Return the median seconds of synthbench, and of synthbench_jax with a cold and a warm cache.

    A command that skips some of its work prints the seconds to add.
    """
    rounds = []
    for _ in range(_ROUND_COUNT):
        with tempfile.TemporaryDirectory() as cache_directory:
            commands = synthbench_command, jax_command, jax_command
            runs = [time_command(command, cache_directory) for command in commands]
        rounds.append([elapsed + float(output or 0) for elapsed, output in runs])
    return list(map(statistics.median, zip(*rounds, strict=True)))


def compare_scripts() -> None:
    """Compare complete scripts with synthbench, with a cold cache and then a warm one."""
    print_header(
        "Whole scripts",
        "Script",
        "synthbench, s",
        "Cold cache, s",
        "÷ synthbench",
        "Warm cache, s",
        "÷ synthbench",
    )
    for name, source_code in _generate_scripts():
        commands = [
            [sys.executable, "-c", f"import {package} as sb\n{source_code}"]
            for package in ("synthbench", "synthbench_jax")
        ]
        synthbench_time, cold_time, warm_time = _time_both_packages(*commands)
        print_row(
            name,
            f"{synthbench_time:.2f}",
            f"{cold_time:.2f}",
            f"{cold_time / synthbench_time:.2f}×",
            f"{warm_time:.2f}",
            f"{warm_time / synthbench_time:.2f}×",
        )

    print_header(
        "A whole study",
        "Script",
        "synthbench, s",
        "Cold cache, s",
        "Speedup",
        "Warm cache, s",
        "Speedup",
    )
    synthbench_time, cold_time, warm_time = _time_both_packages(
        build_script_command("measurement_error_study_synthbench"),
        build_script_command("measurement_error_study"),
    )
    print_row(
        "OLS",
        f"{synthbench_time:.0f}",
        f"{cold_time:.2f}",
        format_ratio(synthbench_time / cold_time),
        f"{warm_time:.2f}",
        format_ratio(synthbench_time / warm_time),
    )
