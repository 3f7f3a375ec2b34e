"""`wrap_estimator`: a scikit-learn model as a host method that is scored on the test rows."""

import dataclasses
from typing import Any

import numpy as np
lazy import pandas as pd
lazy from sklearn import base as sklearn_base

from synthbench_jax.data.dataset import Dataset
from synthbench_jax.studies.methods.base import HostMethod
from synthbench_jax.studies.methods.bayes_prediction import PREDICTION_NAME
from synthbench_jax.validation import format_value

_MIN_PROBABILITY = np.finfo(float).eps  # The limit that scikit-learn's log_loss applies.


def wrap_estimator(model: Any) -> HostMethod:
    """Turn a scikit-learn model into a method that fits the training rows and scores the test rows.

    Each replicate fits a new clone, in which every `random_state` that is None has a seed of its
    own. X is float64, in a DataFrame if its columns have names. Rows with a missing y are dropped.
    The study needs `n_test`.

    | Model | Results |
    | --- | --- |
    | A regressor | `mse`, `r2`, `excess_mse` |
    | A classifier | `error`, `excess_error` |
    | A classifier with `predict_proba` | Also `log_loss`, `excess_log_loss` and `auc` |
    | A binary classifier with only `decision_function` | Also `auc` |

    An excess is the model's loss minus that of the true conditional distribution on the same test
    rows, including any label noise. It is omitted if that distribution is unknown, and outside a
    study. With more than two classes, `auc` is the mean of the one-versus-rest values.

    Args:
        model: An instance of a scikit-learn regressor or classifier, which may be a `Pipeline` or
            a search such as `GridSearchCV`. Later changes to it do not affect the method.

    Returns:
        A host method, to pass to `simulate` or `solve_sample_size`.

    Raises:
        TypeError: If `model` is not an instance of a regressor or a classifier.
    """
    has_methods = all(hasattr(model, name) for name in ("fit", "predict", "get_params"))
    is_instance = has_methods and not isinstance(model, type)
    if (
        not is_instance
        or sklearn_base.is_clusterer(model)
        or sklearn_base.is_outlier_detector(model)
    ):
        raise TypeError(
            "model must be an instance of a scikit-learn regressor or classifier, such as Ridge(), "
            f"got {format_value(model)}."
        )
    return HostMethod(ModelScorer(sklearn_base.clone(model)))


@dataclasses.dataclass(frozen=True, eq=False)
class ModelScorer:
    """The function behind `wrap_estimator`. Stored digests include its class and field names.

    Attributes:
        model: The unfitted model, which each call clones.
    """

    model: Any

    def __call__(self, seed: int, data: Dataset) -> dict[str, float]:
        """Fit a clone of the model to the training rows, and return its scores on the test rows."""
        model, is_classifier = self._clone_model(seed), sklearn_base.is_classifier(self.model)
        test = _check_data(data, is_classifier)
        X, y, _ = _select_labelled_rows(data)
        model.fit(X, y)
        X, y, bayes_prediction = _select_labelled_rows(test)
        if is_classifier:
            return _score_classifier(model, X, y, bayes_prediction, test.n_classes or 0)
        return _score_regressor(model, X, y, bayes_prediction)

    def _clone_model(self, seed: int) -> Any:
        """Return a clone in which each unset `random_state`, at any depth, has a distinct seed."""
        model = sklearn_base.clone(self.model)
        names = [
            name
            for name, value in model.get_params().items()
            if name.rpartition("__")[2] == "random_state" and value is None
        ]
        return model.set_params(**{name: (seed + i) % 2**32 for i, name in enumerate(names)})


def _check_data(data: Dataset, is_classifier: bool) -> Dataset:
    """Return the test rows of `data`, or raise `ValueError` unless the model can be scored."""
    if data.test is None:
        raise ValueError("wrap_estimator scores a model on test rows, so pass n_test.")
    if "event" in data.extras:
        raise ValueError("wrap_estimator cannot score censored survival times. Use sb.host.")
    if is_classifier and not data.n_classes:
        raise ValueError(
            "The model is a classifier, but y has no classes. Use a regressor, or give the DGP "
            "task_type='classification'."
        )
    return data.test


def _select_labelled_rows(data: Dataset) -> tuple[Any, np.ndarray, np.ndarray | None]:
    """Return X, y and the Bayes prediction, if there is one, for the rows that have a y."""
    y = np.asarray(data.y, int if data.n_classes else float)
    has_label = y >= 0 if data.n_classes else ~np.isnan(y)
    X = np.asarray(data.X, float)[has_label]
    prediction = data.truth.get(PREDICTION_NAME)
    return (
        pd.DataFrame(X, columns=data.feature_names) if data.feature_names else X,
        y[has_label],
        None if prediction is None else np.asarray(prediction)[has_label],
    )


def _score_regressor(
    model: Any, X: Any, y: np.ndarray, bayes_prediction: np.ndarray | None
) -> dict[str, float]:
    """Return `mse`, `r2` and, if there is a Bayes prediction, `excess_mse`."""
    mse = np.mean((y - np.reshape(model.predict(X), y.shape)) ** 2)
    scores = {"mse": mse, "r2": 1 - mse / (y.var() or np.nan)}
    if bayes_prediction is not None:
        if bayes_prediction.ndim == 2:  # The regressor predicts the mean of the class labels.
            bayes_prediction = bayes_prediction @ np.arange(bayes_prediction.shape[1])
        scores["excess_mse"] = mse - np.mean((y - bayes_prediction) ** 2)
    return scores


def _score_classifier(
    model: Any, X: Any, y: np.ndarray, bayes_proba: np.ndarray | None, class_count: int
) -> dict[str, float]:
    """Return `error`, and those of `log_loss`, `auc` and the excesses that can be computed."""
    scores = {"error": np.mean(np.reshape(model.predict(X), y.shape) != y)}
    if hasattr(model, "predict_proba"):
        proba = np.zeros((len(y), class_count))  # The training rows may lack a class.
        proba[:, model.classes_] = model.predict_proba(X)
        labels = [1] if class_count == 2 else np.unique(y).tolist()
        scores["log_loss"] = _compute_log_loss(proba, y)
        scores["auc"] = np.mean([_compute_auc(proba[:, k], y == k) for k in labels])
    elif class_count == 2 and hasattr(model, "decision_function"):
        scores["auc"] = _compute_auc(np.reshape(model.decision_function(X), y.shape), y == 1)
    if bayes_proba is not None:
        scores["excess_error"] = scores["error"] - np.mean(bayes_proba.argmax(axis=1) != y)
        if "log_loss" in scores:
            scores["excess_log_loss"] = scores["log_loss"] - _compute_log_loss(bayes_proba, y)
    return scores


# scikit-learn's own metrics spend longer on validation than a small model takes to fit.


def _compute_log_loss(proba: np.ndarray, y: np.ndarray) -> float:
    """Return the mean negative log of the (n, K) probabilities at the (n,) labels."""
    return -np.log(np.maximum(proba[np.arange(len(y)), y], _MIN_PROBABILITY)).mean()


def _compute_auc(scores: np.ndarray, is_positive: np.ndarray) -> float:
    """Return the area under the ROC curve, with half for ties, or NaN if there is one class."""
    positives, negatives = scores[is_positive], np.sort(scores[~is_positive])
    if not (len(positives) and len(negatives)) or np.isnan(scores).any():
        return np.nan
    counts = negatives.searchsorted(positives, "left") + negatives.searchsorted(positives, "right")
    return counts.mean() / (2 * len(negatives))
