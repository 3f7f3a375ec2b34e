"""Record which targets a `Params` was solved for, so that other targets are not silently missed.

The record is a digest in the mantissa of `params.met`, so it adds no leaf to any program. A
checksum distinguishes it from any other number, as after arithmetic on all of a `Params`' leaves.
"""

import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from synthbench_jax import validation
from synthbench_jax.components.base import Component
from synthbench_jax.components.jit import component_jit
from synthbench_jax.data.params import Params
from synthbench_jax.jax_utils.pytrees import replace_fields

type Targets = Mapping[str, Any]
"""The options that solved values depend on, by name. One that is None is not set."""

_MODULUS = 32749  # The largest prime of 15 bits.
_FLOAT32_ONE_BITS = 0x3F800000


def _iterate_values(value: Any) -> Iterator[Any]:
    """Yield the strings and numbers in an option's value, without components' derived fields."""
    for node in jax.tree.leaves(value, is_leaf=lambda node: isinstance(node, Component | str)):
        if isinstance(node, Component):
            yield type(node).__name__
            yield from _iterate_values([vars(node)[name] for name in node.__signature__.parameters])
        elif isinstance(node, int | float | str | np.generic | np.ndarray | Array):
            yield node


def _encode_digest(digest: Any) -> Any:
    """Return the bits of a float32 in (1, 2) whose mantissa is `digest` and its checksum."""
    return _FLOAT32_ONE_BITS | digest << 8 | (digest + 1) * 167 % 251


def _compute_record(targets: Targets) -> Any:
    """Return the encoded (1,) int32 digest of `targets`: a NumPy array unless any is traced."""
    values = list(_iterate_values([item for item in targets.items() if item[1] is not None]))
    text = " ".join(value for value in values if isinstance(value, str))
    numbers = [value for value in values if not isinstance(value, str)]
    offset = np.int32(zlib.crc32(text.encode()) % _MODULUS)
    if validation.is_traced(numbers):
        return _hash_traced_numbers(numbers, offset)
    return _hash_numbers(np, numbers, offset)


def _hash_numbers(xp: Any, numbers: list[Any], offset: Any) -> Any:
    """Return the encoded (1,) int32 digest of `numbers`. `xp` is `numpy` or `jax.numpy`."""
    arrays = [xp.asarray(number, np.float32).ravel() for number in numbers]
    words = xp.concatenate([np.zeros(1, np.float32), *arrays])
    words = (words if xp is np else lax.stop_gradient(words)).view(np.int32)
    weights = (7919 * np.arange(len(words)) % _MODULUS).astype(np.int32)
    total = (words % _MODULUS * weights % _MODULUS).sum(dtype=np.int32, keepdims=True)
    return _encode_digest((total + offset) % _MODULUS)


@component_jit()
def _hash_traced_numbers(numbers: list[Any], offset: Any) -> Array:
    """Return the encoded (1,) int32 digest of `numbers`, some of which are traced."""
    return _hash_numbers(jnp, numbers, offset)


def record_targets(params: Params, targets: Targets) -> Params:
    """Return a copy of `params`, which may be a batch, marked as solved for `targets`."""
    record = _compute_record(targets).view(np.float32)[0]
    return replace_fields(params, met=params.ok.astype(np.float32) * record)


def matches_targets(params: Params, targets: Targets) -> Any:
    """Return whether `params` was solved for `targets` or has no record, as a boolean array."""
    is_traced = isinstance(params.met, jax.core.Tracer)
    ok_flag = lax.stop_gradient(params.met) if is_traced else np.asarray(params.met)
    bits = ok_flag.astype(np.float32).view(np.int32)
    return (_compute_record(targets)[0] == bits) | (bits != _encode_digest(bits >> 8 & 0x7FFF))
