"""Compare `GraphDGP` with batched NumPy code, and measure how its cost grows."""

from functools import partial

import jax.numpy as jnp
import numpy as np

import synthbench_jax as sb
from benchmarks import competitors
from benchmarks.generation import generate_batch
from benchmarks.processes import run_script
from benchmarks.report import format_microseconds, print_header, print_row
from benchmarks.timing import time_call, time_interleaved, time_per_seed
from synthbench_jax import dist

TEN_NODES = sb.GraphDGP(
    {
        "age": dist.Normal(60, 10),
        "male": dist.Bernoulli(0.5),
        "u": sb.Node(dist.Normal(), hidden=True),
        "z": dist.Normal(),
        "bmi": lambda age, male, u: dist.Normal(22 + 0.05 * age + male + u, 3),
        "crp": lambda bmi: dist.LogNormal(0.03 * bmi, 0.5),
        "a": lambda z, u, age: dist.Bernoulli(logits=z + u + 0.02 * (age - 60)),
        "m": lambda a, crp: dist.Normal(0.5 * a + jnp.log(crp)),
        "y": lambda a, m, u, effect: dist.Normal(effect * a + 0.8 * m + 0.4 * a * m + u),
        "c": lambda a, y: dist.Normal(a + y),
    },
    parameters={"effect": 0.3},
)


def make_cluster_trial(size_cv: float) -> sb.GraphDGP:
    """Return a trial that randomises clusters with a mean size of 20."""
    return sb.GraphDGP(
        {
            "arm": sb.Assignment(level="site"),
            "u": sb.Node(dist.Normal(0, 0.25), level="site", hidden=True),
            "age": dist.Normal(60, 10),
            "y": lambda arm, u, age, effect: dist.Normal(effect * arm + u + 0.01 * age, 1),
        },
        groups={"site": sb.Groups(size=20, size_cv=size_cv)},
        parameters={"effect": 0.3},
    )


def compare_graphs() -> None:
    """Compare a 10-node graph and a cluster trial with batched NumPy."""
    print_header(
        "Graphs",
        "Graph",
        "Rows",
        "NumPy, µs",
        "`replicates`, µs",
        "Speedup",
        "First call, s",
        "`run`, µs",
    )
    for name, dgp, fill_block in [
        ("10 nodes", TEN_NODES, competitors.fill_ten_nodes),
        ("Cluster trial", make_cluster_trial(0), partial(competitors.fill_cluster_trial, 0)),
        ("Unequal clusters", make_cluster_trial(0.5), partial(competitors.fill_cluster_trial, 0.5)),
    ]:
        pipeline = sb.BenchPipeline(dgp)
        for n, replicate_count in [(600, 10_000), (20_000, 300)]:
            generate = partial(generate_batch, pipeline, replicate_count, n)
            first_call_time = time_call(generate)
            # NumPy fills the same fields: X, y, the signal, and one hidden or extra column each.
            column_count = len(dgp.feature_names) + 3 + len(dgp.groups)
            columns = np.ones((column_count, replicate_count, n), np.float32)
            block_sizes = {max(1, element_count // n) for element_count in (2**15, 2**16, 2**18)}
            jax_time, *numpy_times = time_interleaved(
                generate,
                *(partial(competitors.fill_columns, fill_block, columns, x) for x in block_sizes),
                round_count=5,
            )
            print_row(
                name,
                f"{n:,}",
                format_microseconds(min(numpy_times) / replicate_count),
                format_microseconds(jax_time / replicate_count),
                f"{min(numpy_times) / jax_time:.1f}×",
                f"{first_call_time:.1f}",
                format_microseconds(time_per_seed(partial(pipeline.run, n, None))),
            )


def measure_graph_growth() -> None:
    """Measure a graph's time and memory with ten times the rows, the groups and the nodes."""
    print_header(
        "Growth of a graph",
        "Rows",
        "Groups",
        "Nodes",
        "First call, s",
        "Later calls, ms",
        "Peak memory, MB",
    )
    for sizes in [
        (100_000, 1000, 20),
        (1_000_000, 1000, 20),
        (100_000, 10_000, 20),
        (100_000, 1000, 200),
    ]:
        first_time, later_time, peak_bytes = map(float, run_script("graph_growth", *sizes).split())
        print_row(
            *(f"{size:,}" for size in sizes),
            f"{first_time:.1f}",
            f"{later_time * 1e3:.0f}",
            f"{peak_bytes / 1e6:.0f}",
        )
