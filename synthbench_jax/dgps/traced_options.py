"""Validate options that are traced, for which `validate` cannot raise.

The public functions of the pure layer run `validate` again, collect the conditions that it could
not decide, and combine them into `params.ok`. Programs whose options were concrete when they were
built bypass those functions, so they compute nothing more.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
from jax import Array

from synthbench_jax import validation
from synthbench_jax.components.base import Component
from synthbench_jax.data.dataset import Dataset
from synthbench_jax.data.params import Params, merge_arrays
from synthbench_jax.jax_utils.pytrees import replace_fields

_IS_SKIPPED = contextvars.ContextVar("is_validation_skipped", default=False)


@contextlib.contextmanager
def skip_validation() -> Iterator[None]:
    """Disable `compute_validity` for calls of public functions whose options are checked."""
    with _IS_SKIPPED.set(True):
        yield


def _iterate_traced_components(tree: object) -> Iterator[Component]:
    """Yield each component in a pytree that has a tracer among its own fields."""

    def flatten(tree: object) -> list[object]:
        return jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, Component))

    for node in flatten(tree):
        if isinstance(node, Component):
            children = flatten(list(vars(node).values()))
            if any(isinstance(child, jax.core.Tracer) for child in children):
                yield node
            yield from _iterate_traced_components(children)


def list_conditions(tree: object, *further_checks: Callable[[], object]) -> list[Array]:
    """Return boolean arrays that are all True if the traced options in a pytree are valid."""
    validators = [replace_fields(node).validate for node in _iterate_traced_components(tree)]
    with validation.collect_conditions() as conditions:
        for validate in (*validators, *further_checks):
            # The options passed when they were built, but a user's check may need concrete values.
            with contextlib.suppress(TypeError, ValueError):
                validate()
    return conditions


def compute_validity(tree: object, *further_checks: Callable[[], object]) -> Array | None:
    """Return whether the traced options in a pytree are valid, or None if none is traced."""
    if _IS_SKIPPED.get() or not validation.is_traced(tree):
        return None
    conditions = list_conditions(tree, *further_checks)
    return jnp.stack([condition.all() for condition in conditions]).all() if conditions else None


def mask_params(params: Params, is_valid: Array | None) -> Params:
    """Return `params`, with `ok` False unless `is_valid` is True or None."""
    return params if is_valid is None else merge_arrays(params, {}, is_valid)


def mask_dataset(data: Dataset, is_valid: Array | None) -> Dataset:
    """Return `data`, with y as NaN or -1 and `params.ok` False, unless `is_valid` is True or None.

    A dataset without `params` cannot report the failure there, so its X is masked too.
    """
    if is_valid is None:
        return data

    def mask_values(values: Array | None) -> Array | None:
        if values is None or jnp.result_type(values).kind in "ub":
            return values
        return jnp.where(is_valid, values, -1 if jnp.result_type(values).kind == "i" else jnp.nan)

    def mask_rows(rows: Dataset) -> Dataset:
        X = mask_values(rows.X) if data.params is None else rows.X
        test = vars(rows)["test"]
        return replace_fields(rows, X=X, y=mask_values(rows.y), test=test and mask_rows(test))

    return replace_fields(
        mask_rows(data), params=data.params and mask_params(data.params, is_valid)
    )
