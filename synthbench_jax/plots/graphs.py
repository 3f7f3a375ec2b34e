"""`plot_graph`: a diagram of a `GraphDGP`."""

import collections

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import Bbox

from synthbench_jax import validation
from synthbench_jax.graphs import GraphDGP
from synthbench_jax.graphs.graph import Graph
from synthbench_jax.plots.figures import DEFAULT_FIGURE_SIZE

_CURVATURES = (0, 0.15, -0.15, 0.3, -0.3, 0.45, -0.45, 0.6, -0.6)  # In order of preference.
_COLUMN_INCHES, _ROW_INCHES, _MAX_INCHES = 1.9, 0.9, 24


def plot_graph(dgp: GraphDGP, *, ax: Axes | None = None) -> Axes:
    """Draw a graph's nodes, with an arrow from each parent to its child.

    The target is shaded, a hidden node has a dashed outline, and a node that `intervene` has
    replaced has square corners. A node's `level` is written below its name.

    Args:
        dgp: The graph to draw.
        ax: The matplotlib axes to draw on. By default a new figure is created.

    Returns:
        The axes that contain the diagram.

    Raises:
        TypeError: If `dgp` is not a `GraphDGP`.
    """
    if not isinstance(dgp, GraphDGP):
        raise TypeError(f"plot_graph needs a GraphDGP, got {validation.format_value(dgp)}.")
    graph = dgp.build_graph()
    positions = _compute_positions(graph)
    column_sizes = collections.Counter(x for x, _ in positions.values())
    size = np.array([_COLUMN_INCHES * len(column_sizes), _ROW_INCHES * max(column_sizes.values())])
    if ax is None:
        figure_size = np.clip(size, DEFAULT_FIGURE_SIZE, _MAX_INCHES).tolist()
        ax = plt.subplots(figsize=figure_size, layout="constrained")[1]
    ax.set(xlim=(-0.5, len(column_sizes) - 0.5), ylim=(0, 1))
    ax.set_axis_off()
    font_size = 11 * min(1, *(1.3 * np.array(ax.bbox.size) / ax.figure.dpi / size))
    labels = {}
    for name, (x, y) in positions.items():
        node = graph.nodes[name]
        style = {
            "boxstyle": "square,pad=0.5" if name in dgp.interventions else "round,pad=0.5",
            "facecolor": "#cfe2f3" if name == dgp.target else "white",
            "linestyle": "--" if node.hidden else "-",
        }
        text = name if node.level in (None, name) else f"{name}\n({node.level})"
        labels[name] = ax.text(x, y, text, ha="center", va="center", size=font_size, bbox=style)
    ax.figure.draw_without_rendering()  # type: ignore[union-attr]
    boxes = {name: label.get_window_extent().padded(font_size) for name, label in labels.items()}
    for name, position in positions.items():
        for parent in graph.list_parents(name):
            start, end = ax.transData.transform([positions[parent], position])
            obstacles = [box for other, box in boxes.items() if other not in (name, parent)]
            arrow = {
                "arrowstyle": "-|>",
                "color": "0.3",
                "connectionstyle": f"arc3,rad={_select_curvature(start, end, obstacles, ax.bbox)}",
                "patchA": labels[parent].get_bbox_patch(),
                "patchB": labels[name].get_bbox_patch(),
            }
            ax.annotate("", position, positions[parent], arrowprops=arrow)
    return ax


def _select_curvature(
    start: np.ndarray, end: np.ndarray, obstacles: list[Bbox], frame: Bbox
) -> float:
    """Return the curvature of the edge that stays in `frame` and best avoids other nodes."""
    t = np.linspace(0, 1, 100)[:, None]

    def count_collisions(curvature: float) -> int:
        dx, dy = end - start
        control = (start + end) / 2 + curvature * np.array([dy, -dx])
        points = (1 - t) ** 2 * start + 2 * t * (1 - t) * control + t**2 * end
        outside_count = len(points) - frame.count_contains(points)
        return outside_count + sum(box.count_contains(points) for box in obstacles)

    return min(_CURVATURES, key=count_collisions)


def _compute_positions(graph: Graph) -> dict[str, tuple[int, float]]:
    """Return each node's column, which is after those of its parents, and its height in (0, 1)."""
    parents = {name: graph.list_parents(name) for name in graph.nodes}
    visible_names = {*graph.node_names, *(name for names in parents.values() for name in names)}
    depths: dict[str, int] = {}
    for name in graph.order:
        depths[name] = max((depths[parent] + 1 for parent in parents[name]), default=0)
    columns = collections.defaultdict(list)
    for name in graph.nodes:
        if name in visible_names:
            columns[depths[name]].append(name)
    return {
        name: (depth, 1 - (index + 0.5) / len(names))
        for depth, names in columns.items()
        for index, name in enumerate(names)
    }
