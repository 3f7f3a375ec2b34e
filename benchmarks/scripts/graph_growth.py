"""Print the seconds of a graph's first and later datasets, and the process's peak bytes.

Usage: python -m benchmarks.scripts.graph_growth ROWS GROUPS NODES
"""

import sys
from functools import partial

import jax

import synthbench_jax as sb
from benchmarks.processes import get_peak_memory_bytes
from benchmarks.timing import time_call, time_fastest


def draw_next(previous: jax.Array, u: jax.Array) -> sb.Distribution:
    return sb.dist.Normal(0.5 * previous + u)


def main(row_count: int, group_count: int, node_count: int) -> None:
    nodes = {"u": sb.Node(sb.dist.Normal(), level="site"), "x1": sb.dist.Normal()}
    nodes |= {f"x{j}": sb.Node(draw_next, parents=[f"x{j - 1}"]) for j in range(2, node_count)}
    groups = {"site": sb.Groups(count=group_count, size_cv=0.5)}
    dgp = sb.GraphDGP(nodes, groups=groups, target=f"x{node_count - 1}")
    generate = partial(dgp.generate, row_count)
    print(time_call(generate), time_fastest(generate), get_peak_memory_bytes())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
