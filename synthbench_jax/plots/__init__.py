"""Plots of datasets and studies. They require matplotlib, which is in the `plot` extra."""

import importlib.util

if importlib.util.find_spec("matplotlib") is None:
    raise ImportError("Plots need matplotlib, from the plot extra: pip install matplotlib")

from synthbench_jax.plots.datasets import plot_dataset
from synthbench_jax.plots.graphs import plot_graph
from synthbench_jax.plots.intervals import plot_zip
from synthbench_jax.plots.measures import plot_measure

__all__ = ["plot_dataset", "plot_graph", "plot_measure", "plot_zip"]
