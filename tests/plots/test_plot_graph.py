"""`plot_graph` draws every node, and an arrow for every edge."""

import matplotlib.pyplot as plt
import pytest
from example_graphs import REPEATED_MEASURES
from matplotlib.text import Annotation

import synthbench_jax as sb
from synthbench_jax import plots


def test_arrows_point_from_parents_to_their_children():
    ax = plots.plot_graph(REPEATED_MEASURES.intervene(dose=1))
    ax.figure.canvas.draw()
    names = {x.get_position(): x.get_text().split()[0] for x in ax.texts if x.get_text()}
    edges = {(names[x.xyann], names[x.xy]) for x in ax.texts if isinstance(x, Annotation)}
    plt.close(ax.figure)
    assert set(names.values()) == {*REPEATED_MEASURES.node_names, "site"}
    parents = ("arm", "u", "season", "error", "visit")
    assert edges == {("site", "arm"), *((name, "score") for name in parents)}


def test_another_dgp_raises():
    with pytest.raises(TypeError, match="needs a GraphDGP"):
        plots.plot_graph(sb.LinearDGP())
