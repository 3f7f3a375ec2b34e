"""`jax.jit` for functions whose arguments are components."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import PartitionSpec, get_abstract_mesh

from synthbench_jax.components.user_code import has_user_code, refresh_code_versions
from synthbench_jax.introspection.code_versions import is_tracing_package, trace_package
from synthbench_jax.jax_utils.mesh_control_flow import is_in_mesh


def component_jit[**P, T](*static_argnums: int) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Return a `jax.jit` decorator for public functions that may take components or run in a mesh.

    User-defined code among the arguments gets its current version at each call. Explicit mesh axes
    become automatic inside the function, and its results are replicated.
    """

    def decorate_function(function: Callable[P, T]) -> Callable[P, T]:
        @functools.partial(jax.jit, static_argnums=static_argnums)
        @functools.wraps(function)
        def call_compiled(*args: Any) -> T:
            arrays = [None if i in static_argnums else x for i, x in enumerate(args)]
            if (mesh := _find_explicit_mesh(arrays)) is None:
                return function(*args)  # type: ignore[call-arg]

            def call_with_arrays(*arrays: Any) -> T:
                merged = (args[i] if i in static_argnums else x for i, x in enumerate(arrays))
                return function(*merged)  # type: ignore[call-arg]

            with jax.sharding.use_abstract_mesh(mesh):
                automatic = jax.sharding.auto_axes(call_with_arrays, out_sharding=PartitionSpec())
                return automatic(*arrays)

        @functools.wraps(function)
        def call_with_current_code(*args: Any) -> T:
            if is_tracing_package():
                return call_compiled(*args)
            args = refresh_code_versions(args) if has_user_code(args) else args
            with trace_package():
                return call_compiled(*args)

        return call_with_current_code  # type: ignore[return-value]

    return decorate_function


def _find_explicit_mesh(arrays: object) -> Any:
    """Return the current mesh, or else that of `arrays`. Return None without explicit axes."""
    if is_in_mesh():
        mesh: Any = get_abstract_mesh()
    else:
        array_meshes = (jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves(arrays))
        mesh = next((candidate for candidate in array_meshes if not candidate.empty), None)
    return mesh if mesh is not None and mesh.explicit_axes else None
