"""Find a loop variable that a function which was defined in the loop reads too late.

All such functions share the variable, so each sees its last value.
"""

import dis
import inspect
import types
from collections.abc import Iterator

from synthbench_jax.introspection.dependency_walk import iterate_code_objects

_STORE_OPNAMES = ("STORE_DEREF", "STORE_GLOBAL", "STORE_NAME")
_LOAD_GLOBAL_OPNAMES = ("LOAD_GLOBAL", "LOAD_NAME")


def find_loop_variable(function: types.FunctionType) -> str | None:
    """Return a variable that `function` reads, and that a loop around its definition assigns."""
    code = function.__code__
    read_names = {*code.co_freevars} | {
        instruction.argval
        for inner in iterate_code_objects(code)
        for instruction in dis.get_instructions(inner)
        if instruction.opname in _LOAD_GLOBAL_OPNAMES
    }
    for outer in _iterate_candidate_code(function):
        if any(constant is code for constant in outer.co_consts):
            return min(read_names & _find_assigned_names(outer, code), default=None)
    return None


def _iterate_candidate_code(function: types.FunctionType) -> Iterator[types.CodeType]:
    """Yield the code that may have defined `function`: its named owner, and the running frames."""
    owner = function.__globals__.get(function.__qualname__.partition(".")[0])
    if isinstance(owner, types.FunctionType):
        yield from iterate_code_objects(owner.__code__)
    frame = inspect.currentframe()
    while frame is not None:
        yield from iterate_code_objects(frame.f_code)
        frame = frame.f_back


def _find_assigned_names(outer: types.CodeType, inner: types.CodeType) -> set[str]:
    """Return the shared variables that `outer` assigns in any loop in which it defines `inner`."""
    instructions = list(dis.get_instructions(outer))
    offsets = [x.offset for x in instructions if x.argval is inner]
    loops = [
        range(x.argval, x.offset)
        for x in instructions
        if x.opname == "JUMP_BACKWARD" and any(x.argval <= i < x.offset for i in offsets)
    ]
    return {
        x.argval
        for x in instructions
        if x.opname in _STORE_OPNAMES and any(x.offset in loop for loop in loops)
    }
