"""Time file formats and collections of datasets, and measure peak memory."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import synthbench_jax as sb
from benchmarks.processes import run_script
from benchmarks.report import format_milliseconds, format_ratio, print_header, print_row
from benchmarks.scripts import peak_memory
from benchmarks.timing import time_fastest

type NamedCalls = dict[str, Callable[[], object]]


def _build_file_calls(package: Any, path: Path) -> NamedCalls:
    """Return calls that write and then read one dataset in each format, with either package."""
    pipeline = package.BenchPipeline(package.LinearDGP(), [package.MissingDataCorruptor()])
    result = pipeline.run(200_000, 20)
    return {
        "`to_csv`": partial(result.to_csv, path),
        "`from_csv`": partial(package.BenchResult.from_csv, path),
        "`to_parquet`": partial(result.to_parquet, path),
        "`from_parquet`": partial(package.BenchResult.from_parquet, path),
        "`to_json`": result.to_json,
        "`from_json`": partial(package.BenchResult.from_json, result.to_json()),
    }


def _collect_features(generate_results: Callable[..., Any], *arguments: object) -> list[np.ndarray]:
    """Call a sweep or suite, and read X of each result, which synthbench_jax copies lazily."""
    return [result.X for result in generate_results(*arguments).values()]


def _build_collection_calls(package: Any) -> NamedCalls:
    """Return calls of the sweeps, the bundled suites and `corrupt`, with either package."""
    levels = ["low", "medium", "high"]
    calls: NamedCalls = {}
    for sweep, *arguments in [
        (package.severity_sweep, package.LinearDGP(), package.OutlierCorruptor, levels),
        (package.difficulty_sweep, package.PolynomialDGP, levels),
        (
            package.experiment_grid,
            package.TreeDGP,
            package.MissingDataCorruptor,
            [200, 1000],
            levels,
            levels,
        ),
    ]:
        calls[f"`{sweep.__name__}`"] = partial(_collect_features, sweep, *arguments)
    for name in package.BenchSuite.list_suites():
        calls[f"`{name}`"] = partial(_collect_features, package.BenchSuite(name).run)
    X = np.random.default_rng(0).normal(size=(20_000, 20))
    metadata = package.LinearDGP().generate(5, 20).metadata
    for cls in (
        package.CategoricalCorruptor,
        package.MeasurementNoiseCorruptor,
        package.OutlierCorruptor,
        package.MissingDataCorruptor,
    ):
        calls[f"`{cls.__name__}.corrupt`, 20,000 × 20"] = partial(cls().corrupt, X, metadata, 0)
    return calls


def _compare_calls(
    title: str, synthbench_calls: NamedCalls, jax_calls: NamedCalls, repeat_count: int
) -> None:
    """Print a table with each package's fastest time for each named call."""
    print_header(title, "Call", "synthbench, ms", "synthbench_jax, ms", "Speedup")
    for name in jax_calls:
        synthbench_time = time_fastest(synthbench_calls[name], repeat_count)
        jax_time = time_fastest(jax_calls[name], repeat_count)
        times = map(format_milliseconds, (synthbench_time, jax_time))
        print_row(name, *times, format_ratio(synthbench_time / jax_time))


def compare_file_formats() -> None:
    """Compare writing and reading one 200,000 × 20 dataset with synthbench."""
    import synthbench

    with tempfile.TemporaryDirectory() as directory:
        synthbench_calls = _build_file_calls(synthbench, Path(directory, "synthbench"))
        jax_calls = _build_file_calls(sb, Path(directory, "synthbench_jax"))
        _compare_calls("Files, 200,000 × 20", synthbench_calls, jax_calls, 3)


def compare_collections() -> None:
    """Compare warm sweeps, suites and `corrupt` with synthbench."""
    import synthbench

    synthbench_calls, jax_calls = map(_build_collection_calls, (synthbench, sb))
    _compare_calls("Sweeps, suites and user-supplied arrays", synthbench_calls, jax_calls, 10)


def measure_peak_memory() -> None:
    """Measure the peak resident memory of a new process for each large workload, on Linux."""
    print_header("Memory", "Workload", "Result, MB", "Peak, MB", "Seconds")
    for name, (_, result_megabytes) in peak_memory.WORKLOADS.items():
        seconds, peak_bytes = run_script("peak_memory", name).split()[-2:]
        print_row(
            name,
            f"{result_megabytes:,.0f}" if result_megabytes else "",
            f"{int(peak_bytes) / 1e6:,.0f}",
            f"{float(seconds):.1f}",
        )
