"""Compare a GPU with the same machine's CPUs, and with PyTorch on the same GPU."""

from collections.abc import Callable
from functools import partial

import jax

import synthbench_jax as sb
from benchmarks import competitors
from benchmarks.generation import generate_batch
from benchmarks.ols import fit_ols
from benchmarks.report import format_milliseconds, format_ratio, print_header, print_row
from benchmarks.timing import time_call, time_fastest, time_interleaved
from benchmarks.workloads import CHAIN_WORKLOAD, DGP_WORKLOADS

N_SAMPLES, N_FEATURES = 500, 10


def _generate_replicates(pipeline: sb.BenchPipeline, replicate_count: int) -> object:
    return generate_batch(pipeline, replicate_count, N_SAMPLES, N_FEATURES)


def _run_ols_study(replicate_count: int) -> object:
    study = sb.simulate(
        sb.LinearDGP(), {"ols": fit_ols}, replicate_count, N_SAMPLES, N_FEATURES, progress=False
    )
    return study.summary()


def _compare_with_cpus(name: str, run_workload: Callable[[int], object], count: int) -> None:
    """Print a row with the time of `run_workload(count)` on the CPUs and on the GPU."""
    run_on_gpu = partial(run_workload, count)

    def run_on_cpus() -> object:
        with jax.default_device(jax.devices("cpu")[0]):
            return run_workload(count)

    first_call_time = time_call(run_on_gpu)
    gpu_time, cpu_time = time_interleaved(run_on_gpu, run_on_cpus, round_count=3)
    print_row(
        name,
        f"{count:,}",
        format_milliseconds(cpu_time),
        format_milliseconds(gpu_time),
        format_ratio(cpu_time / gpu_time),
        f"{first_call_time:.1f}",
    )


def _compare_with_torch(pipeline: sb.BenchPipeline, count: int) -> None:
    """Print a row with the time of `count` neural replicates in PyTorch and in JAX."""
    keys = jax.random.split(jax.random.key(0), count)
    mapped = jax.jit(jax.vmap(partial(pipeline, n_samples=N_SAMPLES, n_features=N_FEATURES)))
    run_replicates = partial(_generate_replicates, pipeline, count)
    time_fastest(run_replicates, 70)  # A count that is requested often stays on the GPU.
    run_torch = partial(competitors.generate_neural_with_torch, count, N_SAMPLES, N_FEATURES)
    block_sizes = {min(count, block_size) for block_size in (512, 4096, 32_768)}
    replicates_time, vmap_time, *torch_times = time_interleaved(
        run_replicates,
        partial(mapped, keys),
        *(partial(run_torch, block_size, "cuda") for block_size in block_sizes),
    )
    print_row(
        f"{count:,}",
        format_milliseconds(min(torch_times)),
        format_milliseconds(replicates_time),
        format_ratio(min(torch_times) / replicates_time),
        format_milliseconds(vmap_time),
    )


def compare_gpu() -> None:
    """Compare replicates, tasks and a study on a GPU with the CPUs and with batched PyTorch."""
    if jax.default_backend() != "gpu":
        print("\nThere is no GPU, so that section was skipped.")
        return
    title = f"{jax.devices()[0].device_kind}, {N_SAMPLES} × {N_FEATURES}"
    print_header(title, "Workload", "Datasets", "CPUs, ms", "GPU, ms", "Speedup", "First call, s")
    for workload in [
        DGP_WORKLOADS["neural, regression"],
        DGP_WORKLOADS["neural, 4 classes"],
        DGP_WORKLOADS["polynomial high, regression"],
        DGP_WORKLOADS["linear, regression"],
        CHAIN_WORKLOAD,
    ]:
        run_workload = partial(_generate_replicates, workload.build_pipeline())
        _compare_with_cpus(workload.name, run_workload, 100_000)
    prior_pipeline = sb.BenchPipeline(sb.TaskPrior(n_features=(N_FEATURES, N_FEATURES)))
    _compare_with_cpus("`TaskPrior`", partial(_generate_replicates, prior_pipeline), 20_000)
    _compare_with_cpus("An OLS study", _run_ols_study, 100_000)

    print_header(
        "Neural regression",
        "Datasets",
        "PyTorch, ms",
        "synthbench_jax, ms",
        "Speedup",
        "User's `vmap`, ms",
    )
    pipeline = DGP_WORKLOADS["neural, regression"].build_pipeline()
    for count in (100, 10_000, 100_000):
        _compare_with_torch(pipeline, count)
