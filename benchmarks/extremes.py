"""Time outcomes, feature distributions, causal data and tasks at shapes far from 500 × 10."""

import json
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import jax

import synthbench_jax as sb
from benchmarks.processes import run_script, time_command
from benchmarks.report import format_shape, print_header, print_row
from benchmarks.timing import time_fastest
from synthbench_jax import dist

_SHAPES = [(20, 3), (10**6, 50), (200, 20_000)]
_MAX_BATCH_ELEMENTS = 2**23

DGP_FACTORIES: dict[str, Callable[[int], sb.DGP]] = {
    "linear": lambda _: sb.LinearDGP(),
    "logistic, a copula": lambda _: sb.LinearDGP(
        features=sb.Copula(dist.Gamma(2), sb.AR1(0.3)), outcome=sb.Logistic(0.1, auc=0.7)
    ),
    "survival": lambda _: sb.SparseDGP(2, "high", outcome=sb.Survival(dist.Weibull(1.5, 0.1), 0.4)),
    "causal": lambda _: sb.CausalDGP(sb.TreeDGP(), 1, log_odds=sb.SparseDGP(2), treated_share=0.3),
    "structural": lambda _: sb.StructuralDGP(),
    "a task prior": lambda p: sb.TaskPrior([sb.LinearDGP(), sb.TreeDGP()], n_features=(2, p)),
}
"""Functions from the number of features to a DGP."""


def _compute_means(key: jax.Array, data: sb.Dataset) -> dict[str, jax.Array]:
    return {"x": data.X.mean(), "y": data.y.mean()}


def _time_interfaces(pipeline: sb.BenchPipeline, n: int, p: int, directory: Path) -> list[float]:
    """Return the seconds per dataset of `vmap`, `run`, `replicates`, `simulate` and `to_npz`."""
    count = min(max(1, _MAX_BATCH_ELEMENTS // (n * p)), 1000)
    keys = jax.random.split(jax.random.key(0), count)
    batch = pipeline.replicates(count, n, p)
    calls: list[tuple[Callable[[], object], int]] = [
        (partial(jax.jit(jax.vmap(lambda key: pipeline(key, n, p))), keys), count),
        (lambda: pipeline.run(n, p).X, 1),
        (lambda: pipeline.replicates(count, n, p).X, count),
        (lambda: sb.simulate(pipeline, {"m": _compute_means}, count, n, p, progress=False), count),
        (partial(batch.to_npz, directory / "x.npz"), count),
    ]
    return [time_fastest(function, 1) / dataset_count for function, dataset_count in calls]


def _time_command_line(pipeline: sb.BenchPipeline, n: int, p: int, directory: Path) -> float:
    """Return the seconds of a `synthbench-jax generate` that compiles and writes one dataset."""
    spec = {"dgp_key": pipeline.dgp.key, "dgp_kwargs": pipeline.dgp.get_params()}
    (directory / "spec.json").write_text(json.dumps({**spec, "n_samples": n, "n_features": p}))
    arguments = ["generate", "--spec", directory / "spec.json", "-o", directory / "x.npz"]
    elapsed, _ = time_command([sys.executable, "-m", "synthbench_jax", *arguments])
    return elapsed


def measure_extreme_shapes() -> None:
    """Measure the nanoseconds for one element of X, at shapes that the code was not tuned on."""
    interfaces = "User's `vmap`", "`run`", "`replicates`", "`simulate`", "`to_npz`"
    print_header("Nanoseconds for one element of X", "DGP", "Shape", *interfaces, "Command line, s")
    for n, p in _SHAPES:
        for name, build_dgp in DGP_FACTORIES.items():
            if name == "structural" and p > 4000:  # StructuralDGP rejects so many features.
                continue
            pipeline = sb.BenchPipeline(build_dgp(p))
            with tempfile.TemporaryDirectory() as directory:
                dataset_times = _time_interfaces(pipeline, n, p, Path(directory))
                command_time = _time_command_line(pipeline, n, p, Path(directory))
            element_times = (f"{seconds * 1e9 / (n * p):,.1f}" for seconds in dataset_times)
            print_row(name, format_shape((n, p)), *element_times, f"{command_time:.1f}")
            jax.clear_caches()


def measure_scaling() -> None:
    """Measure how time and peak memory grow with ten times the replicates, rows or columns."""
    print_header(
        "Ten times the workload: time, peak memory", "DGP", "Replicates", "Rows", "Columns"
    )
    batch_shapes = [(500, 500, 10), (5000, 500, 10), (500, 5000, 10), (500, 500, 100)]
    for name in list(DGP_FACTORIES)[1:]:  # The section `growth` covers linear data.
        (base_time, base_bytes), *scaled_measurements = (
            list(map(float, run_script("batch_time_and_memory", name, *shape).split()))
            for shape in batch_shapes
        )
        ratios = (
            f"{seconds / base_time:.1f}×, {peak_bytes / base_bytes:.1f}×"
            for seconds, peak_bytes in scaled_measurements
        )
        print_row(name, *ratios)
