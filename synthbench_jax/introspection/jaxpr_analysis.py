"""Estimate the cost of a jaxpr, hash it, and hoist its loop-invariant equations."""

import hashlib
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

from jax.extend.core import DropVar, Jaxpr, Literal, jaxprs_in_params

from synthbench_jax.introspection.code_fingerprint import serialize_array

_MIN_HOISTED_COST = 2**18
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def iterate_jaxprs(root: Jaxpr) -> Iterator[Jaxpr]:
    """Yield `root`, and then recursively every jaxpr nested in it."""
    yield root
    for equation in root.eqns:
        for inner in jaxprs_in_params(equation.params):
            yield from iterate_jaxprs(inner)


def _iterate_output_sizes(equation: Any) -> Iterator[int]:
    """Yield the element count of each output of `equation`."""
    return (math.prod(getattr(v.aval, "shape", ())) for v in equation.outvars)


def get_largest_array_size(program: Jaxpr) -> int:
    """Return the element count of the largest array that `program` computes."""
    equations = (e for inner in iterate_jaxprs(program) for e in inner.eqns)
    sizes = (size for equation in equations for size in _iterate_output_sizes(equation))
    return max(sizes, default=1)


def estimate_cost(program: Any, while_iterations: int = 1000) -> int:
    """Estimate how many array elements a jaxpr computes, assuming `while_iterations` per loop."""
    return sum(_estimate_equation_cost(equation, while_iterations) for equation in program.eqns)


def _estimate_equation_cost(equation: Any, while_iterations: int = 1000) -> int:
    """Estimate how many array elements one equation computes, including its nested jaxprs.

    A `while` loop counts as `while_iterations` iterations, and one nested in it as 2.
    """
    primitive = equation.primitive.name
    iterations_by_primitive = {"scan": equation.params.get("length"), "while": while_iterations}
    iteration_count = iterations_by_primitive.get(primitive, 1)
    nested_costs = (
        estimate_cost(x, 2 if primitive == "while" else while_iterations)
        for x in jaxprs_in_params(equation.params)
    )
    return iteration_count * sum(nested_costs) + sum(_iterate_output_sizes(equation))


def hoist_invariants(jaxpr: Jaxpr, is_invariant: Sequence[bool]) -> tuple[Jaxpr, Jaxpr]:
    """Split `jaxpr` into its costly equations that read only invariant inputs, and the remainder.

    Args:
        jaxpr: The program to split.
        is_invariant: For each input, whether it is the same in every call.

    Returns:
        Two jaxprs that both take all the inputs. The second takes the outputs of the first before
        those.
    """
    invariants = {*jaxpr.constvars, *itertools.compress(jaxpr.invars, is_invariant)}
    invariant_equations, remaining_equations, hoisted_outputs = [], [], []
    for equation in jaxpr.eqns:
        reads_only_invariants = all(
            isinstance(x, Literal) or x in invariants for x in equation.invars
        )
        if reads_only_invariants and not equation.effects:
            invariant_equations.append(equation)
            invariants.update(equation.outvars)
            if _estimate_equation_cost(equation) > _MIN_HOISTED_COST:
                hoisted_outputs += [x for x in equation.outvars if not isinstance(x, DropVar)]
                continue
        remaining_equations.append(equation)
    hoisted_jaxpr = jaxpr.replace(
        eqns=invariant_equations if hoisted_outputs else [], outvars=hoisted_outputs
    )
    remaining_jaxpr = jaxpr.replace(
        eqns=remaining_equations, invars=[*hoisted_outputs, *jaxpr.invars]
    )
    return hoisted_jaxpr, remaining_jaxpr


def compute_portable_digest(program: Jaxpr) -> str:
    """Return a digest of a jaxpr's primitives and constants, which is equal in every process."""
    return _hash_primitives_and_constants(list(iterate_jaxprs(program)))


def _hash_primitives_and_constants(jaxprs: Sequence[Jaxpr]) -> str:
    """Return the SHA-256 hex digest of the primitive names, constants and literals in `jaxprs`."""
    primitives = [equation.primitive.name for jaxpr in jaxprs for equation in jaxpr.eqns]
    digest = hashlib.sha256(repr(primitives).encode())
    for jaxpr in jaxprs:
        atoms = [*jaxpr.outvars, *(atom for equation in jaxpr.eqns for atom in equation.invars)]
        for value in (*jaxpr.consts, *(x.val for x in atoms if isinstance(x, Literal))):
            digest.update(serialize_array(value))
    return digest.hexdigest()


def compute_digest(program: Jaxpr, extra: object = None) -> bytes:
    """Return a digest of all that a jaxpr computes, and of `extra`, without lowering it.

    Unlike `compute_portable_digest`, it covers each equation's inputs and parameters, and is valid
    only in this process.
    """
    description, jaxprs = [extra], list(iterate_jaxprs(program))
    for jaxpr in jaxprs:
        variables = [*jaxpr.constvars, *jaxpr.invars, *(x for e in jaxpr.eqns for x in e.outvars)]
        indices = {id(variable): index for index, variable in enumerate(variables)}
        for equation in jaxpr.eqns:
            description.append([indices.get(id(x)) for x in equation.invars])
            description += [x for x in equation.params.values() if not _contains_jaxpr(x)]
        description.append([indices.get(id(x)) for x in jaxpr.outvars])
    text = _hash_primitives_and_constants(jaxprs) + _ADDRESS.sub("", repr(description))
    return hashlib.sha256(text.encode()).digest()


def _contains_jaxpr(value: object) -> bool:
    items = value if isinstance(value, tuple | list) else [value]
    return any(isinstance(item, Jaxpr) for item in items)


def find_external_calls(stablehlo: str) -> set[str]:
    """Return the names of the routines outside XLA, such as LAPACK's, that StableHLO text calls."""
    return set(re.findall(r"custom_call @(\w*(?:ffi|callback)\w*)", stablehlo))


def has_python_callback(stablehlo: str) -> bool:
    """Return whether the StableHLO text of a lowered program contains a callback to Python."""
    return any("callback" in name for name in find_external_calls(stablehlo))
