"""Empirical diagnostics of one dataset after corruption, computed in float64 on the host."""

import numpy as np

MAX_NEIGHBOUR_ROWS = 2000
"""The number of rows to which callers limit the nearest-neighbour error, which is quadratic."""

_DISTANCE_BLOCK_ROWS = 128
_GRAM_BLOCK_ROWS = 4096


def compute_nearest_neighbour_error(X: np.ndarray, y: np.ndarray) -> float:
    """Return the 1-nearest-neighbour classifier's leave-one-out error on X (n, p) and y (n,)."""
    X = X.astype(np.float64)
    half_squared_norms = np.einsum("ij,ij->i", X, X) / 2
    error_count = 0
    for start in range(0, len(X), _DISTANCE_BLOCK_ROWS):
        rows = slice(start, start + _DISTANCE_BLOCK_ROWS)
        # The row b that is nearest to a maximises a·b - |b|² / 2.
        similarities = X[rows] @ X.T
        similarities -= half_squared_norms
        np.fill_diagonal(similarities[:, start:], -np.inf)
        error_count += int((y[similarities.argmax(axis=1)] != y[rows]).sum())
    return error_count / len(X)


def compute_effective_rank(X: np.ndarray) -> float:
    """Return exp of the entropy of X's normalised singular values (Roy and Vetterli, 2007)."""
    tall_matrix = X if len(X) >= X.shape[1] else X.T
    gram = np.zeros((tall_matrix.shape[1], tall_matrix.shape[1]))
    for start in range(0, len(tall_matrix), _GRAM_BLOCK_ROWS):
        block = tall_matrix[start : start + _GRAM_BLOCK_ROWS].astype(np.float64)
        gram += block.T @ block
    eigenvalues = np.linalg.eigvalsh(gram)
    singular_values = np.sqrt(eigenvalues[eigenvalues > 1e-15 * eigenvalues.max(initial=0)])
    if not len(singular_values):
        return 0.0
    proportions = singular_values / singular_values.sum()
    return float(np.exp(-(proportions * np.log(proportions)).sum()))
