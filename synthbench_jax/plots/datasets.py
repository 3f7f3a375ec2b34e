"""`plot_dataset`: a dataset's rows, drawn over the true function of its DGP."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap

from synthbench_jax import validation
from synthbench_jax.data.column_names import make_feature_names
from synthbench_jax.dgps import BaseDGP, GeometricDGP
from synthbench_jax.dgps.base import require_dgp
from synthbench_jax.plots.figures import ensure_axes

_GRID_SIZE = 200  # The number of evaluation points along each plotted feature.


def plot_dataset(
    dgp: BaseDGP | GeometricDGP, data: Any, features: Any = None, *, ax: Axes | None = None
) -> Axes:
    """Plot a dataset's rows over its true function, or over the Bayes classifier's regions.

    With one feature, the truth is a curve of the conditional mean or of each class probability.
    With two, it is a heat map of the conditional mean or of the most probable class. The truth is a
    slice with all other features at their medians, whereas the rows vary in every feature.

    Args:
        dgp: The DGP that generated `data`.
        data: One `BenchResult` or `Dataset`, which must have its `params`.
        features: The index of one feature, or a list of one or two indices. By default, the two
            most important features.
        ax: The matplotlib axes to draw on. By default a new figure is created.

    Returns:
        The axes that contain the plot.

    Raises:
        ValueError: If `features` has more than two indices or one that is out of range, or `data`
            has no `params`, as after loading it from a file.
    """
    require_dgp(dgp)
    if getattr(data, "params", None) is None:
        raise ValueError("data has no params, as after loading a file. Plot replay(data.metadata).")
    X_clean, X, y = np.asarray(data.X_clean), np.asarray(data.X), np.asarray(data.y)
    columns = _select_columns(features, np.asarray(dgp.importances(data.params)))

    coordinates = [
        np.linspace(X_clean[:, j].min(), X_clean[:, j].max(), _GRID_SIZE) for j in columns
    ]
    mesh = np.meshgrid(*coordinates)
    X_grid = np.tile(np.median(X_clean, axis=0), (mesh[0].size, 1))
    X_grid[:, columns] = np.stack([values.ravel() for values in mesh], axis=1)
    if dgp.task_type == "classification":
        truth = np.asarray(dgp.proba(data.params, X_grid))
    else:
        truth = np.asarray(dgp.conditional(data.params, X_grid).mean)
    names = dgp.feature_names or make_feature_names(X_clean.shape[1])

    ax = ensure_axes(ax)
    ax.set_xlabel(names[columns[0]], parse_math=False)
    ax.set_title(type(dgp).__name__)
    if len(columns) == 1:
        _draw_curves(ax, coordinates[0], truth, X[:, columns[0]], y)
    else:
        ax.set_ylabel(names[columns[1]], parse_math=False)
        n_classes = dgp.n_classes if dgp.task_type == "classification" else None
        _draw_heat_map(ax, mesh, truth, X[:, columns], y, n_classes)
    return ax


def _select_columns(features: Any, importances: np.ndarray) -> list[int]:
    """Return `features` as one or two valid indices, or the two most important if it is None."""
    if features is None:
        requested = sorted(np.argsort(-importances, kind="stable")[:2])
    else:
        requested = list(np.atleast_1d(features))
    columns = [
        validation.check_integer("features", index, 0, len(importances) - 1)
        for index in validation.check_distinct_list("features", requested)
    ]
    if len(columns) > 2:
        raise ValueError(f"features must be one or two column indices, got {columns}.")
    return columns


def _draw_curves(
    ax: Axes, x_grid: np.ndarray, truth: np.ndarray, x: np.ndarray, y: np.ndarray
) -> None:
    """Draw the observations (x, y), and `truth` against `x_grid`.

    `truth` is the conditional mean, or has a column of probabilities for each class.
    """
    if truth.ndim == 1:
        ax.scatter(x, y, s=8, color="0.6", label="y")
        ax.plot(x_grid, truth, label="E y")
        ax.set_ylabel("y")
    else:
        for k, probabilities in enumerate(truth.T):
            ax.plot(x_grid, probabilities, color=f"C{k}", label=f"class {k}")
            ax.plot(x[y == k], np.full((y == k).sum(), -0.04 * (k + 1)), "|", color=f"C{k}")
        ax.set_ylabel("P(y | x)")
    ax.legend(fontsize="small")


def _draw_heat_map(
    ax: Axes,
    mesh: Sequence[np.ndarray],
    truth: np.ndarray,
    X: np.ndarray,
    y: np.ndarray,
    n_classes: int | None,
) -> None:
    """Draw `truth` on the grid `mesh`, and over it the two columns of `X`, colored by `y`.

    `truth` is the conditional mean if `n_classes` is None, and class probabilities otherwise.
    """
    style: dict[str, Any]
    if n_classes is None:
        style, alpha = {"vmin": np.quantile(y, 0.02), "vmax": np.quantile(y, 0.98)}, 1.0
    else:
        colors = ListedColormap([f"C{k}" for k in range(n_classes)]) if n_classes <= 10 else "turbo"
        style, alpha = {"cmap": colors, "vmin": -0.5, "vmax": n_classes - 0.5}, 0.25
        truth = truth.argmax(axis=1)
    values = truth.reshape(_GRID_SIZE, _GRID_SIZE)
    ax.pcolormesh(*mesh, values, alpha=alpha, rasterized=True, **style)
    markers = ax.scatter(X[:, 0], X[:, 1], c=y, s=12, edgecolors="white", linewidths=0.3, **style)
    if n_classes is None:
        ax.figure.colorbar(markers, ax=ax, label="E y (map) and y (dots)")
    else:
        ax.legend(*markers.legend_elements(), title="class", fontsize="small")
