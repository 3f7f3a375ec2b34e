"""Print the JAX version, then the seconds for one dataset of each main workload."""

import jax

from benchmarks.generation import time_main_workloads

if __name__ == "__main__":
    print(jax.__version__, *time_main_workloads())
