"""Measure how learnable a task is. TabICL's process uses this, so it must not import JAX."""

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier


def compute_accuracy_gain(X: np.ndarray, y: np.ndarray) -> float:
    """Return the accuracy of extra trees minus the majority class's, on the last 30% of rows."""
    train_count = int(0.7 * len(y))
    X_train, X_test = X[:train_count], X[train_count:]
    y_train, y_test = y[:train_count], y[train_count:]
    model = ExtraTreesClassifier(50, random_state=0).fit(X_train, y_train)
    majority_accuracy = np.mean(y_test == np.bincount(y_train).argmax())
    return float(model.score(X_test, y_test) - majority_accuracy)
