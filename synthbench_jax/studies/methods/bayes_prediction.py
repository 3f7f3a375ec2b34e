"""Compute what the true conditional distribution predicts for the test rows of a study.

This runs in the calling process, so that a worker which scores a model never starts JAX.
"""

import annotationlib
import inspect
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from synthbench_jax.components.jit import component_jit
from synthbench_jax.data.dataset import Dataset
from synthbench_jax.data.params import Params
from synthbench_jax.dgps.base import DGP
from synthbench_jax.generation.request import DatasetRequest
from synthbench_jax.truth.bayes_risk import compose_transitions

PREDICTION_NAME = "bayes_prediction"
"""The key in `data.test.truth` of the (n, K) class probabilities or the (n,) conditional means."""


def add_bayes_predictions(batch: Dataset, request: DatasetRequest) -> Dataset:
    """Return a batch of NumPy datasets whose test rows have `PREDICTION_NAME` in their truth.

    The predictions are for the observed y, after any label corruptors. The batch is unchanged if it
    has no test rows, or if the distribution of that y given the clean X is unknown.
    """
    test, dgp, corruptors = batch.test, request.dgps[1], request.chain.label_corruptors
    if test is None or dgp is None:
        return batch
    class_count = test.n_classes
    effects = (x.transition(class_count) if class_count else x.added_variance() for x in corruptors)
    if any(effect is None for effect in effects):
        return batch
    signature = inspect.signature(dgp.conditional, annotation_format=annotationlib.Format.STRING)
    extras = {name: x for name, x in test.extras.items() if name in signature.parameters}
    leaves, structure = jax.tree.flatten((test.params, test.X_clean, extras))
    try:
        # One call for each replicate has the same shapes for any batch, and so compiles once.
        predictions = np.stack(
            [
                _predict_clean_targets(class_count, dgp, *jax.tree.unflatten(structure, row))
                for row in zip(*leaves, strict=True)
            ]
        ).astype(float)
    except ValueError:  # This is how `DGP.conditional` reports that it has no closed form.
        return batch
    if class_count and corruptors:
        predictions @= np.asarray(compose_transitions(dgp, corruptors), float)
    return batch.replace(test=test.replace(truth={**test.truth, PREDICTION_NAME: predictions}))


@component_jit(0)
def _predict_clean_targets(
    class_count: int | None, dgp: DGP, params: Params, X: Array, extras: Mapping[str, Array]
) -> Array:
    """Return the (n, K) class probabilities of the rows X, or without classes their (n,) means."""
    distribution = dgp.conditional(params, X, **extras)
    if not class_count:
        return distribution.mean
    return jnp.exp(jax.vmap(distribution.log_prob, out_axes=1)(jnp.arange(class_count)))
