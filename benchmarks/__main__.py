"""Benchmark synthbench_jax against other implementations, and print Markdown tables."""

import argparse
import os
import platform
from collections.abc import Callable

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch uses the same GPU.
os.environ["SYNTHBENCH_JAX_CACHE"] = "off"  # So that a first call compiles.
os.environ.pop("OPENBLAS_CORETYPE", None)  # Some machines set these, which slows NumPy.
os.environ.pop("OPENBLAS_L2_SIZE", None)

import jax
import numpy as np
from threadpoolctl import threadpool_info

from benchmarks import (
    distribution,
    extremes,
    generation,
    gpu,
    graphs,
    papers,
    simdesign,
    storage,
    studies,
    tasks,
    truth,
    user_code,
    whole_scripts,
)

SECTIONS: dict[str, Callable[..., None]] = {
    "scripts": whole_scripts.compare_scripts,
    "replicates": generation.compare_replicates,
    "numpy": generation.compare_with_numpy,
    "baseline": generation.compare_with_baseline,
    "interfaces": generation.compare_interfaces,
    "user_code": user_code.measure_user_code,
    "versions": generation.compare_jax_versions,
    "shapes": generation.compare_shapes,
    "options": generation.measure_options,
    "growth": generation.measure_growth,
    "extremes": extremes.measure_extreme_shapes,
    "scaling": extremes.measure_scaling,
    "papers": papers.compare_published_designs,
    "morris": papers.compare_survival_study,
    "coverage": papers.measure_doubleml_coverage,
    "sobol": truth.compare_sobol_indices,
    "shapley": truth.compare_shapley_values,
    "studies": studies.compare_studies,
    "checkpoints": studies.measure_checkpoint_overhead,
    "simdesign": simdesign.compare_with_simdesign,
    "cells": studies.measure_many_cells,
    "graphs": graphs.compare_graphs,
    "graph_growth": graphs.measure_graph_growth,
    "tasks": tasks.compare_with_tabicl,
    "mixture": tasks.measure_mixture_overhead,
    "files": storage.compare_file_formats,
    "collections": storage.compare_collections,
    "memory": storage.measure_peak_memory,
    "gpu": gpu.compare_gpu,
    "agreement": truth.compare_importances,
    "distribution": distribution.compare_distributions,
}
"""The function of each section. Its docstring is the section's help text."""


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog="\n".join(f"{name:<13}{section.__doc__}" for name, section in SECTIONS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("sections", nargs="*", help="any of the sections below (default: all)")
    parser.add_argument("--other-python", help="an interpreter with another version of JAX")
    args = parser.parse_args()
    if unknown_sections := set(args.sections) - SECTIONS.keys():
        parser.error(f"unknown sections {sorted(unknown_sections)}")
    blas_kernels = {
        str(pool.get("architecture")) for pool in threadpool_info() if pool["user_api"] == "blas"
    }
    print(
        f"{os.cpu_count()} cores, {jax.default_backend()}, Python {platform.python_version()}, "
        f"jax {jax.__version__}, NumPy {np.__version__} with the BLAS kernel "
        f"{', '.join(blas_kernels)}"
    )
    for name in args.sections or SECTIONS:
        if name == "versions":
            SECTIONS[name](args.other_python)
        else:
            SECTIONS[name]()
        jax.clear_caches()


if __name__ == "__main__":
    main()
