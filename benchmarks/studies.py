"""Time simulation studies in this process, and their checkpoints."""

import tempfile
import time
from functools import partial
from typing import Any

import numpy as np

import synthbench_jax as sb
from benchmarks import competitors
from benchmarks import measurement_error_design as design
from benchmarks.ols import fit_ols
from benchmarks.processes import run_script
from benchmarks.report import format_ratio, print_header, print_row
from benchmarks.timing import time_call, time_fastest, time_interleaved, time_synthbench
from benchmarks.workloads import DGP_WORKLOADS

_LINEAR_WORKLOAD = DGP_WORKLOADS["linear, regression"]


def estimate_mean(seed: int, data: sb.Dataset) -> dict[str, float]:
    return {"estimate": data.y.mean(), "truth": 0.0}


def estimate_mean_slowly(seed: int, data: sb.Dataset) -> dict[str, float]:
    """Use 20 ms of CPU time, then return the mean of y."""
    deadline = time.thread_time() + 0.02
    while time.thread_time() < deadline:
        pass
    return {"mean": data.y.mean()}


def _print_comparison(
    name: str, competitor_time: float, jax_time: float, first_call_time: float
) -> None:
    """Print one row of the table of `compare_studies`."""
    speedup = format_ratio(competitor_time / jax_time)
    print_row(name, f"{competitor_time:.1f}", f"{jax_time:.2f}", speedup, f"{first_call_time:.1f}")


def _compare_single_condition() -> None:
    """Print the time of 100,000 OLS replicates, against synthbench and against NumPy."""
    pipeline, replicate_count = _LINEAR_WORKLOAD.build_pipeline(), 100_000
    generate_with_synthbench = _LINEAR_WORKLOAD.build_synthbench_generator(500, 10)

    def run_study() -> None:
        sb.simulate(pipeline, {"ols": fit_ols}, replicate_count, 500, 10, progress=False).summary()

    def run_synthbench_replicate(seed: int) -> object:
        data = generate_with_synthbench(seed)
        return competitors.fit_ols(data.X, data.y)

    first_call_time, jax_time = time_call(run_study), time_fastest(run_study, 3)
    synthbench_time = replicate_count * time_synthbench(run_synthbench_replicate)
    numpy_time = min(
        time_call(partial(competitors.run_ols_study, replicate_count, 500, 10, block_size))
        for block_size in competitors.BLOCK_SIZES
    )
    for competitor, competitor_time in [
        ("a synthbench loop (extrapolated)", synthbench_time),
        ("batched NumPy", numpy_time),
    ]:
        name = f"OLS, 100,000 replicates, against {competitor}"
        _print_comparison(name, competitor_time, jax_time, first_call_time)


def _compare_factorial_design() -> None:
    """Print the time of the study of measurement error, against NumPy."""
    conditions, count = design.build_conditions(sb), design.REPLICATE_COUNT

    def run_study() -> None:
        methods = {"ols": fit_ols}
        sb.simulate(conditions, methods, count, design.SAMPLE_SIZES, progress=False).summary()

    def run_numpy_study(block_size: int) -> list[Any]:
        return [
            competitors.run_ols_study(count, n_samples, 10, block_size, complexity, noise_level)
            for complexity, noise_level in design.FACTOR_LEVELS
            for n_samples in design.SAMPLE_SIZES
        ]

    first_call_time = time_call(run_study)
    jax_time, *numpy_times = time_interleaved(
        run_study,
        *(partial(run_numpy_study, block_size) for block_size in competitors.BLOCK_SIZES[1:]),
        round_count=3,
    )
    name = "OLS, 24 conditions × 4 sizes × 1,000 replicates, against batched NumPy"
    _print_comparison(name, min(numpy_times), jax_time, first_call_time)


def _compare_parallel_host_method() -> None:
    """Print the time of a slow host method on two workers, against a serial loop."""
    pipeline = _LINEAR_WORKLOAD.build_pipeline()

    def run_study() -> None:
        methods = {"slow": sb.host(estimate_mean_slowly)}
        sb.simulate(pipeline, methods, 500, 500, n_jobs=2, progress=False)

    first_call_time, parallel_time = time_call(run_study), time_call(run_study)
    serial_time = time_call(
        lambda: [estimate_mean_slowly(0, data) for data in pipeline.replicates(500, 500)]
    )
    name = "A 20 ms method on 2 workers, against a serial loop"
    _print_comparison(name, serial_time, parallel_time, first_call_time)


def compare_studies() -> None:
    """Compare OLS coverage studies with synthbench and NumPy, and two workers with one."""
    print_header(
        "Studies", "Workload", "Competitor, s", "synthbench_jax, s", "Speedup", "First call, s"
    )
    _compare_single_condition()
    _compare_factorial_design()
    _compare_parallel_host_method()


def measure_checkpoint_overhead() -> None:
    """Time a study of 200 cells × 1,000 replicates with and without a checkpoint."""
    dgp = sb.LinearDGP(coef=np.linspace(0, 1, 10))
    conditions = {f"σ = {std:.2f}": dgp.replace(noise_std=std) for std in np.linspace(0.1, 5, 50)}

    def run_study(method: Any, directory: str | None) -> None:
        sizes = [50, 100, 200, 500]
        sb.simulate(conditions, {"m": method}, 1000, sizes, checkpoint=directory, progress=False)

    print_header(
        "200 cells × 1,000 replicates",
        "Method",
        "No checkpoint, s",
        "Checkpoint, s",
        "Ratio",
        "Resume, s",
        "Load, s",
    )
    for name, method in [("OLS in JAX", fit_ols), ("A mean on the host", sb.host(estimate_mean))]:
        run_study(method, None)
        rounds = []
        for _ in range(3):
            with tempfile.TemporaryDirectory(dir=".") as directory:
                steps = [
                    partial(run_study, method, None),
                    partial(run_study, method, directory),
                    partial(run_study, method, directory),
                    partial(sb.Study.load, directory),
                ]
                rounds.append(list(map(time_call, steps)))
        base_time, checkpoint_time, resume_time, load_time = np.median(rounds, axis=0)
        print_row(
            name,
            f"{base_time:.2f}",
            f"{checkpoint_time:.2f}",
            f"{checkpoint_time / base_time:.2f}×",
            f"{resume_time:.2f}",
            f"{load_time:.2f}",
        )


def measure_many_cells() -> None:
    """Measure the compilations and peak memory of a study with 100 and with 1,000 cells."""
    print_header("Many cells", "Cells", "Seconds", "Compilations", "Peak, MB", "Results, MB")
    for snr_count in (1, 10):
        seconds, compile_count, peak_bytes = run_script("many_cells_study", snr_count).split()
        cell_count = 100 * snr_count
        result_bytes = cell_count * 1000 * 4 * 10 * 4  # Replicates × outputs × features × bytes.
        print_row(
            cell_count,
            f"{float(seconds):.1f}",
            compile_count,
            int(peak_bytes) // 10**6,
            result_bytes // 10**6,
        )
