"""Figure defaults that all plots use."""

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

DEFAULT_FIGURE_SIZE = (5.5, 4.2)  # In inches.


def ensure_axes(ax: Axes | None) -> Axes:
    """Return `ax`, or the axes of a new figure if it is None."""
    return plt.subplots(figsize=DEFAULT_FIGURE_SIZE, layout="constrained")[1] if ax is None else ax
