"""An independent float64 NumPy implementation of each family's function and importances."""

import numpy as np
from helpers import to_float64

import synthbench_jax as sb

COMPONENTS = {
    "sin(pi x)": lambda x: np.sin(np.pi * x),
    "sqrt|x|": lambda x: np.sqrt(np.abs(x)),
    "x^2": np.square,
    "x": lambda x: x,
    "tanh(2 x)": lambda x: np.tanh(2 * x),
    "x|x|": lambda x: x * np.abs(x),
    "cos(pi x)": lambda x: np.cos(np.pi * x),
    "sin(4 pi x)": lambda x: np.sin(4 * np.pi * x),
    "sqrt|x| sin(pi x)": lambda x: np.sqrt(np.abs(x)) * np.sin(np.pi * x),
    "sign(x)": np.sign,
}


def standardize_inputs(params, X):
    """Return X as the function reads it: standardised, and with its columns in input order."""
    if params.input_mean is not None:
        X = X - to_float64(params.input_mean)
    if params.input_scale is not None:
        X = X / to_float64(params.input_scale)
    return X if params.columns is None else X[:, np.asarray(params.columns)]


def trace_paths(params, inputs):
    """Return the node that each row is at on each level. The last level holds the leaves."""
    features, thresholds = np.asarray(params.split_features), to_float64(params.thresholds)
    levels = [np.zeros(len(inputs), int)]
    while levels[-1][0] < len(features):
        nodes = levels[-1]
        goes_right = inputs[np.arange(len(inputs)), features[nodes]] > thresholds[nodes]
        levels.append(2 * nodes + 1 + goes_right)
    return levels


def compute_additive_terms(dgp, params, inputs):
    pairs = zip(to_float64(params.weights), np.asarray(params.components), strict=True)
    return [
        weight * COMPONENTS[dgp.pool[component]](inputs[:, index])
        for index, (weight, component) in enumerate(pairs)
    ]


def compute_signal(dgp, params, X):
    """Return f(X), (n,) or (n, K)."""
    inputs = standardize_inputs(params, X)
    match dgp:
        case sb.LinearDGP() | sb.SparseDGP():
            return inputs @ to_float64(params.coef)
        case sb.TreeDGP():
            return to_float64(params.leaves)[
                trace_paths(params, inputs)[-1] - len(params.thresholds)
            ]
        case sb.AdditiveDGP():
            return sum(compute_additive_terms(dgp, params, inputs))
        case sb.PolynomialDGP():
            terms = zip(to_float64(params.coef), dgp.terms(X.shape[1]), strict=True)
            return sum(coef * inputs[:, list(term)].prod(axis=1) for coef, term in terms)
        case sb.RandomNeuralDGP():
            for index, (weight, bias) in enumerate(zip(params.weights, params.biases, strict=True)):
                inputs = (np.tanh(inputs) if index else inputs) @ to_float64(weight) + to_float64(
                    bias
                )
            return inputs if dgp.class_axis else inputs[:, 0]
        case sb.FriedmanDGP():
            a, b, c, d, e = inputs.T[:5]
            return 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e
    return dgp.f(inputs)


def substitute_column(X, index, values):
    X = X.copy()
    X[:, index] = values
    return X


def list_extreme_values(column):
    """Return the column's minimum, maximum and octiles, without duplicates."""
    return np.unique(np.quantile(column, np.linspace(0, 1, 9), method="nearest"))


def compute_support(dgp, params, X):
    """Return the mask of columns in which substituting another observed value changes f."""
    signal = compute_signal(dgp, params, X)
    changes = [
        max(
            np.abs(compute_signal(dgp, params, substitute_column(X, index, value)) - signal).max()
            for value in list_extreme_values(column)
        )
        for index, column in enumerate(X.T)
    ]
    return np.array(changes) > 1e-6


def compute_split_weights(params, X):
    """Sum 1 / depth over the splits at which substituting a value changes some row's branch."""
    inputs = standardize_inputs(params, X)
    features, levels = np.asarray(params.split_features), trace_paths(params, inputs)
    thresholds, weights = to_float64(params.thresholds), np.zeros(X.shape[1])
    for depth, nodes in enumerate(levels[:-1], start=1):
        for node, row in zip(*np.unique(nodes, return_index=True), strict=True):
            values = np.unique(inputs[:, features[node]])
            # The values next to the threshold are the last that the ancestors exclude.
            position = np.searchsorted(values, thresholds[node], side="right")
            values = values[max(position - 1, 0) : position + 1]
            rows = substitute_column(np.tile(inputs[row], (len(values), 1)), features[node], values)
            children = set(trace_paths(params, rows)[depth])
            weights[features[node]] += (children == {2 * node + 1, 2 * node + 2}) / depth
    return weights


def compute_importances(dgp, params, X, support):
    """Return the importances that the documentation defines, for unshuffled columns."""
    match dgp:
        case sb.LinearDGP() | sb.SparseDGP():
            weights = (to_float64(params.coef).reshape(X.shape[1], -1) ** 2).sum(axis=1) * X.var(
                axis=0
            )
        case sb.TreeDGP():
            weights = compute_split_weights(params, X)
        case sb.AdditiveDGP():
            variances = np.var(
                compute_additive_terms(dgp, params, standardize_inputs(params, X)), 1
            )
            weights = np.pad(variances, (0, X.shape[1] - len(variances)))
        case sb.RandomNeuralDGP():
            weights = (to_float64(params.weights[0]) ** 2).sum(axis=1) * support
        case sb.PolynomialDGP() | sb.FriedmanDGP():
            weights = support.astype(float)
        case _:
            signal, generator = dgp.f(X), np.random.default_rng(0)
            redrawn = (
                substitute_column(X, index, generator.permutation(column))
                for index, column in enumerate(X.T)
            )
            weights = np.array([np.mean((dgp.f(rows) - signal) ** 2) for rows in redrawn])
    return weights / weights.sum()
