"""The `Params` container: the arrays that define one true function."""

from collections.abc import Mapping
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from synthbench_jax import validation
from synthbench_jax.jax_utils import pytrees

type Arrays = dict[str, Any]
"""Arrays by name. A value may also be a tuple or dict of them."""

OPTIONAL_ARRAYS = ("noise_std", "cuts", "offsets", "columns", "input_mean", "input_scale")
"""The arrays whose attribute is None, rather than an error, if a DGP does not have them."""
_CALIBRATED_ARRAYS = (
    "noise_std",
    "cuts",
    "offsets",
    "intercept",
    "censoring_rate",
    "treatment_offset",
)


class Params:
    """The parameters of one true function, as an immutable pytree.

    `dgp.init` returns one. Each of the DGP's and the outcome's arrays, such as `coef` or `weights`,
    is an attribute. The arrays listed under Attributes are None if a DGP does not have them.

    Args:
        arrays: The arrays by name. A value may also be a tuple or dict of arrays.
        n_features: The number of features p.
        ok: A boolean scalar: whether calibration reached its targets.

    Attributes:
        arrays: All the arrays by name.
        ok: A boolean scalar: whether calibration reached its targets.
        noise_std: The scalar noise level: σ for regression, and τ for classification.
        cuts: (K - 1,) cut points of binary and ordinal labels.
        offsets: (K,) class offsets of softmax labels.
        columns: (p,) column index of each of the function's inputs, or None if they are in order.
        input_mean: (p,) means that a randomly drawn function subtracts from unstandardised columns.
        input_scale: (p,) scales by which it then divides them. A linear function has none, since
            its `coef` is in the units of the columns.
        n_features: The number of features p. It is static.

    Raises:
        ValueError: If an array has the name of another attribute, such as "ok".
    """

    arrays: Arrays
    # `ok` as a float, since `jax.grad` rejects booleans. It is 0 on failure, and otherwise
    # `solved_targets` may store a digest in its mantissa. The name is part of stored files.
    met: Array
    n_features: int

    def __init__(self, arrays: Mapping[str, Any], n_features: int, ok: ArrayLike = True) -> None:
        if reserved := [name for name in arrays if name in _FIELDS or hasattr(Params, name)]:
            raise ValueError(f"params reserves the name {reserved[0]!r}. Rename that array.")
        vars(self).update(arrays=dict(arrays), met=_to_float32(ok), n_features=n_features)

    def __getattr__(self, name: str) -> Any:
        arrays = vars(self).get("arrays", {})
        if name not in arrays and name not in OPTIONAL_ARRAYS:
            raise AttributeError(f"params has no {name!r}. Its arrays are {list(arrays)}.")
        return arrays.get(name)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        pytrees.reject_assignment(self, name)

    @property
    def ok(self) -> Array:
        """A boolean scalar that is False if calibration failed, as for an unreachable target."""
        return self.met > 0

    def replace(self, **changes: Any) -> Params:
        """Return a copy with some arrays changed.

        Calibrated values, such as `noise_std` and `cuts`, are not recomputed. Call `dgp.calibrate`
        for that.

        Args:
            **changes: New arrays by name. A list is converted to an array, and None removes one.

        Returns:
            A new `Params`.

        Raises:
            TypeError: If a name is not one of the arrays.
        """
        for name, value in changes.items():
            if name not in self.arrays and name not in OPTIONAL_ARRAYS:
                hint = validation.format_suggestion(name, list(self.arrays))
                raise TypeError(f"params has no {name!r}. {hint}")
            old_value = self.arrays.get(name)
            if isinstance(value, list | tuple) and isinstance(old_value, tuple | list):
                changes[name] = type(old_value)(value)
            elif isinstance(value, list | tuple):
                changes[name] = jnp.asarray(value, getattr(old_value, "dtype", None))
        edited = merge_arrays(self, changes)
        if changes.keys().isdisjoint(_CALIBRATED_ARRAYS):
            return edited
        # A value that the caller set was not solved for any target, so the digest is dropped.
        return pytrees.replace_fields(edited, met=_to_float32(self.ok))

    __replace__ = replace

    def __repr__(self) -> str:
        return f"Params({format_arrays(self.arrays)})"


_FIELDS = ("arrays", "met", "n_features")
pytrees.register_class(Params, _FIELDS[:2], _FIELDS[2:])


def _to_float32(ok: Any) -> Any:
    return ok.astype(np.float32) if hasattr(ok, "astype") else np.float32(ok)


def merge_arrays(params: Params, arrays: Mapping[str, Any], ok: Array | None = None) -> Params:
    """Return a copy of `params` with `arrays` added or replaced. A value of None removes one.

    The copy's `ok` is False if `params.ok` or the argument `ok` is False.
    """
    merged = {name: x for name, x in {**params.arrays, **arrays}.items() if x is not None}
    met = params.met if ok is None else jnp.where(ok, params.met, 0)
    return pytrees.replace_fields(params, arrays=merged, met=met)


def to_input_order(params: Params, values: Array) -> Array:
    """Reorder the last axis of `values` from column order to the function's input order."""
    return values if params.columns is None else values.T[params.columns].T


def to_column_order(params: Params, values: Array) -> Array:
    """Reorder the last axis of `values` from the function's input order to column order."""
    return values if params.columns is None else values.T[jnp.argsort(params.columns)].T


def format_arrays(arrays: Mapping[str, Any]) -> str:
    """Format named arrays for a repr, as in `coef=float32[3], noise_std=0.5`."""

    def format_leaf(leaf: Any) -> str:
        return f"{leaf.dtype}{list(leaf.shape)}" if getattr(leaf, "ndim", 0) else str(leaf)

    return ", ".join(
        f"{name}={jax.tree.map(format_leaf, value)}".replace("'", "")
        for name, value in arrays.items()
    )
