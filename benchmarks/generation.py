"""Time the generation of datasets through each interface."""

from functools import partial
from statistics import geometric_mean
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import synthbench_jax as sb
from benchmarks import competitors
from benchmarks.processes import run_script
from benchmarks.report import (
    format_microseconds,
    format_milliseconds,
    format_ratio,
    format_shape,
    print_header,
    print_row,
    summarize_ratios,
)
from benchmarks.timing import (
    time_call,
    time_fastest,
    time_interleaved,
    time_per_seed,
    time_synthbench,
)
from benchmarks.workloads import (
    CHAIN_WORKLOAD,
    CORRUPTOR_WORKLOADS,
    DGP_WORKLOADS,
    MAIN_WORKLOADS,
    REGRESSION_WORKLOADS,
    REPLICATE_COUNT,
    SHAPES,
    TASK_OPTIONS,
    Workload,
)


def generate_batch(pipeline: sb.BenchPipeline, count: int, *shape: int) -> sb.Dataset:
    """Return the arrays of `count` replicates, with `shape` as `n_samples` and `n_features`."""
    return pipeline.replicates(count, *shape).data


def time_replicate(workload: Workload, n: int, p: int, count: int = REPLICATE_COUNT) -> float:
    """Return the seconds for one (n, p) dataset of `workload` in a warm batch of `count`."""
    return time_fastest(partial(generate_batch, workload.build_pipeline(), count, n, p)) / count


def time_replicate_over_shapes(workload: Workload) -> float:
    """Return the geometric mean of `time_replicate` over `SHAPES`."""
    return geometric_mean(time_replicate(workload, n, p) for n, p in SHAPES)


def compare_replicates() -> None:
    """Compare `replicates` with a loop over synthbench."""
    print_header(
        "Replicates", "Workload", "synthbench, µs", "synthbench_jax, µs", "Speedup", "First call, s"
    )
    speedups = {}
    for workload in [*DGP_WORKLOADS.values(), *CORRUPTOR_WORKLOADS]:
        first_call_time = max(
            time_call(partial(workload.build_pipeline().replicates, 1, n, p)) for n, p in SHAPES
        )
        jax_time = time_replicate_over_shapes(workload)
        synthbench_time = geometric_mean(
            time_synthbench(workload.build_synthbench_generator(n, p)) for n, p in SHAPES
        )
        speedups[workload.name] = synthbench_time / jax_time
        print_row(
            workload.name,
            format_microseconds(synthbench_time),
            format_microseconds(jax_time),
            format_ratio(speedups[workload.name]),
            f"{first_call_time:.1f}",
        )
        jax.clear_caches()
    print()
    for title, workloads in {
        "Neural and polynomial": MAIN_WORKLOADS,
        "All DGPs and the chain": [*DGP_WORKLOADS.values(), CHAIN_WORKLOAD],
        "Corruptors": CORRUPTOR_WORKLOADS,
    }.items():
        print(f"- {title}: {summarize_ratios(speedups[workload.name] for workload in workloads)}.")


def compare_with_numpy() -> None:
    """Compare neural and polynomial regression with batched NumPy."""
    print_header("Batched NumPy", "Workload", "NumPy, µs", "synthbench_jax, µs", "Speedup")
    for name, fill_outputs in [
        ("neural, regression", competitors.fill_neural),
        ("polynomial high, regression", competitors.fill_polynomial),
    ]:
        pipeline, time_pairs = DGP_WORKLOADS[name].build_pipeline(), []
        for n, p in SHAPES:
            X = np.ones((REPLICATE_COUNT, n, p), np.float32)
            y = np.ones((REPLICATE_COUNT, n), np.float32)
            jax_time, *numpy_times = time_interleaved(
                partial(generate_batch, pipeline, REPLICATE_COUNT, n, p),
                *(partial(fill_outputs, X, y, size) for size in competitors.BLOCK_SIZES),
            )
            time_pairs.append((min(numpy_times) / REPLICATE_COUNT, jax_time / REPLICATE_COUNT))
        numpy_time, jax_time = map(geometric_mean, zip(*time_pairs, strict=True))
        print_row(
            name,
            format_microseconds(numpy_time),
            format_microseconds(jax_time),
            f"{numpy_time / jax_time:.2f}×",
        )

    matrix, (n, p) = np.ones((2048, 2048), np.float32), SHAPES[0]
    peak_flops = 2 * len(matrix) ** 3 / time_fastest(lambda: matrix @ matrix)
    matmul_time = 2 * n * (p * 32 + 32 * 32 + 32) / peak_flops
    jax_time = time_replicate(DGP_WORKLOADS["neural, regression"], n, p)
    print(
        f"\nAt this machine's {peak_flops / 1e9:.0f} GFLOP/s for a large matrix product, the "
        f"network's products would take {format_microseconds(matmul_time)} µs. A dataset takes "
        f"{format_ratio(jax_time / matmul_time)} that."
    )


def _measure_interfaces(workload: Workload) -> list[str]:
    """Return the measurements in the row of `workload` in the table of `compare_interfaces`."""
    import synthbench

    keys, (n, p) = jax.random.split(jax.random.key(0), REPLICATE_COUNT), SHAPES[0]
    pipeline, synthbench_pipeline = workload.build_pipeline(), workload.build_pipeline(synthbench)
    dgp_class = getattr(sb, workload.dgp_class_name)
    mapped_pipeline = jax.jit(jax.vmap(partial(pipeline, n_samples=n, n_features=p)))

    vmap_time = time_fastest(partial(mapped_pipeline, keys)) / REPLICATE_COUNT
    run_time = time_per_seed(lambda seed: pipeline.run(n, p, seed).X)
    metadata_time = time_per_seed(lambda seed: pipeline.run(n, p, seed).metadata)
    generate_time = time_per_seed(
        lambda seed: dgp_class(random_state=seed, **workload.dgp_options).generate(n, p).X
    )
    synthbench_generate_time = time_synthbench(workload.build_synthbench_generator(n, p))
    synthbench_run_time = time_synthbench(partial(synthbench_pipeline.run, n, p))
    return [
        format_ratio(vmap_time / time_replicate(workload, n, p)),
        format_microseconds(run_time),
        format_ratio(synthbench_generate_time / run_time),
        format_microseconds(metadata_time),
        format_ratio(synthbench_run_time / metadata_time),
        "" if workload.corruptors else format_ratio(synthbench_generate_time / generate_time),
    ]


def compare_interfaces() -> None:
    """Time a user-defined `vmap`, and loops over `run` and `generate`."""
    print_header(
        "Other interfaces",
        "Workload",
        "User's `vmap` ÷ `replicates`",
        "`run().X`, µs",
        "Speedup over synthbench's `generate`",
        "With metadata, µs",
        "Speedup over synthbench's `run`",
        "Speedup of `generate`",
    )
    other_workloads = [
        workload
        for name, workload in DGP_WORKLOADS.items()
        if name.startswith(("linear", "tree", "additive", "friedman", "geometric"))
    ]
    for workload in [*MAIN_WORKLOADS, *other_workloads, CHAIN_WORKLOAD]:
        print_row(workload.name, *_measure_interfaces(workload))


def time_main_workloads() -> list[float]:
    """Return the seconds for one dataset of each of `MAIN_WORKLOADS`."""
    return list(map(time_replicate_over_shapes, MAIN_WORKLOADS))


def compare_jax_versions(other_python: str | None) -> None:
    """Compare this JAX version with that of the interpreter that --other-python names."""
    if not other_python:
        print("\nNo --other-python: the comparison of JAX versions is skipped.")
        return
    other_version, *other_times = run_script("main_workload_times", python=other_python).split()
    print_header(
        "JAX versions",
        "Workload",
        f"jax {other_version}, µs",
        f"jax {jax.__version__}, µs",
        "Ratio",
    )
    for workload, other_time, current_time in zip(
        MAIN_WORKLOADS, map(float, other_times), time_main_workloads(), strict=True
    ):
        print_row(
            workload.name,
            format_microseconds(other_time),
            format_microseconds(current_time),
            format_ratio(other_time / current_time),
        )


class _ZeroFunctionDGP(sb.LinearDGP):
    """A DGP whose only cost is to draw and store normal features and noise."""

    def evaluate(self, params: sb.Params, X: jax.Array) -> jax.Array:
        return jnp.zeros(len(X))


def compare_with_baseline() -> None:
    """Compare each regression workload with the baseline of only drawing and storing normals."""
    pipeline, (n, p) = sb.BenchPipeline(_ZeroFunctionDGP()), SHAPES[0]
    batch_time = time_fastest(partial(generate_batch, pipeline, REPLICATE_COUNT, n, p), 15)
    baseline_time = batch_time / REPLICATE_COUNT

    def print_time(name: str, seconds: float) -> None:
        print_row(name, format_microseconds(seconds), format_ratio(seconds / baseline_time))

    @jax.jit
    def draw_normals() -> jax.Array:
        key = jax.random.key(0, impl="philox4x32")
        return jax.random.normal(key, (REPLICATE_COUNT * n * (p + 1),))

    print_header("Baseline time", "Workload", "µs", "÷ baseline")
    print_time("baseline", baseline_time)
    for workload in REGRESSION_WORKLOADS:
        print_time(workload.name, time_replicate(workload, n, p))
    print_time(
        "as many from `jax.random.normal`, 1-D", time_fastest(draw_normals) / REPLICATE_COUNT
    )


def _generate_arrays(pipeline: sb.BenchPipeline, n: int, p: int) -> list[np.ndarray]:
    """Return X and y of one (n, p) dataset as NumPy arrays."""
    result = pipeline.run(n, p)
    return [result.X, result.y]


def _compare_large_datasets() -> None:
    """Print the time of both packages for one tall dataset and one wide one."""
    print_header(
        "One large dataset, as NumPy arrays",
        "Workload",
        "Shape",
        "synthbench, ms",
        "synthbench_jax, ms",
        "Speedup",
    )
    names = [
        "neural, regression",
        "neural, binary",
        "linear, regression",
        "linear, 4 classes",
        "tree, regression",
        "additive, binary",
        "friedman, regression",
        "geometric, binary",
    ]
    workloads = [
        Workload("polynomial, regression", "PolynomialDGP", {}),
        *(DGP_WORKLOADS[name] for name in names),
        CHAIN_WORKLOAD,
    ]
    for n, p in [(10**6, 50), (200, 20_000)]:
        for workload in workloads:
            jax_time = time_fastest(partial(_generate_arrays, workload.build_pipeline(), n, p), 3)
            synthbench_time = min(
                time_call(partial(workload.build_synthbench_generator(n, p), 0))
                for _ in range(1 if workload.corruptors else 2)
            )
            print_row(
                workload.name,
                format_shape((n, p)),
                format_milliseconds(synthbench_time),
                format_milliseconds(jax_time),
                format_ratio(synthbench_time / jax_time),
            )


def _compare_atypical_replicates() -> None:
    """Print the time of both packages for tiny datasets, many classes and a large network."""
    print_header(
        "Atypical replicates",
        "Workload",
        "Shape",
        "synthbench, µs",
        "synthbench_jax, µs",
        "Speedup",
    )
    names = [
        "neural, regression",
        "neural, 4 classes",
        "polynomial high, binary",
        "linear, regression",
    ]
    many_classes = {**TASK_OPTIONS["4 classes"], "n_classes": 50}
    large_network = {"n_hidden_layers": 8, "hidden_size": 512}
    for workload, n, p, count in [
        *((DGP_WORKLOADS[name], 20, 3, 20_000) for name in names),
        (CHAIN_WORKLOAD, 20, 3, 20_000),
        (Workload("neural, 50 classes", "RandomNeuralDGP", many_classes), 500, 10, 200),
        (Workload("polynomial, 50 classes", "PolynomialDGP", many_classes), 500, 10, 200),
        (Workload("neural, 8 layers of 512", "RandomNeuralDGP", large_network), 500, 10, 16),
    ]:
        jax_time = time_replicate(workload, n, p, count)
        synthbench_time = time_synthbench(workload.build_synthbench_generator(n, p))
        print_row(
            workload.name,
            format_shape((n, p)),
            format_microseconds(synthbench_time),
            format_microseconds(jax_time),
            format_ratio(synthbench_time / jax_time),
        )


def compare_shapes() -> None:
    """Compare tiny, tall and wide datasets, many classes and a large network with synthbench."""
    _compare_large_datasets()
    _compare_atypical_replicates()


def measure_options() -> None:
    """Measure the cost of each DGP option that synthbench lacks."""
    print_header("Options", "Option", "Linear, µs", "Polynomial, µs", "Neural, µs")
    binary, (n, p) = TASK_OPTIONS["binary"], SHAPES[0]
    options_by_name: dict[str, dict[str, Any]] = {
        "none": {},
        "`snr`": {"snr": 2},
        "`shuffle_features`": {"shuffle_features": True},
        "`AR1`": {"features": sb.AR1(0.5)},
        "`Equicorrelated`": {"features": sb.Equicorrelated(0.5)},
        "`Covariance`": {"features": sb.Covariance(np.eye(p) + 0.3)},
        "binary": binary,
        "binary, function seed": {**binary, "random_state": 0},
        "binary, `target_bayes_error`": {**binary, "target_bayes_error": 0.2},
    }
    for name, options in options_by_name.items():
        times = [
            time_replicate(Workload(name, class_name, options), n, p)
            for class_name in ("LinearDGP", "PolynomialDGP", "RandomNeuralDGP")
        ]
        print_row(name, *map(format_microseconds, times))


def measure_growth() -> None:
    """Measure how the time grows with ten times the rows, columns or replicates."""
    print_header("Ten times the workload", "Workload", "Rows", "Columns", "Replicates")
    for workload in [
        DGP_WORKLOADS["neural, regression"],
        DGP_WORKLOADS["neural, 4 classes"],
        DGP_WORKLOADS["additive, binary"],
        Workload("linear, `AR1`", "LinearDGP", {"features": sb.AR1(0.5)}),
        CHAIN_WORKLOAD,
    ]:
        base_time = time_replicate(workload, 500, 10, 1000)
        scaled_times = [
            time_replicate(workload, 5000, 10, 1000),
            time_replicate(workload, 500, 100, 1000),
            10 * time_replicate(workload, 500, 10, 10_000),
        ]
        print_row(workload.name, *(format_ratio(seconds / base_time) for seconds in scaled_times))
