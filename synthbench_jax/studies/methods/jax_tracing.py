"""Trace a user's JAX method once for each shape of data, and compute a digest of its program."""

import collections
import dataclasses
import functools
import hashlib
import math
from collections.abc import Callable
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Jaxpr, jaxpr_as_fun

from synthbench_jax.data.dataset import Dataset, OnDemand, attach_dgps
from synthbench_jax.dgps.params_checks import cast_floats
from synthbench_jax.generation.request import DatasetRequest
from synthbench_jax.introspection import dependency_walk, jaxpr_analysis, tracing
from synthbench_jax.introspection.random_generators import RandomGenerators
from synthbench_jax.jax_utils.pytrees import replace_fields
from synthbench_jax.jax_utils.xla_workarounds import use_full_precision
from synthbench_jax.runtime import programs
from synthbench_jax.studies.methods.base import Method, add_missing_test_note
from synthbench_jax.studies.results.result_validation import LabelsByResult, check_result

_CALLBACK_OPERATIONS = 2**26  # The assumed cost of a Python callback, which a jaxpr does not show.
_HOST_HINT = (
    "If it uses NumPy, scikit-learn or Python's `if` on the data, pass it as sb.host(fn). "
    "Otherwise write fn(key, data) with jax.numpy."
)
_FLOAT64_HINT = (
    "It receives float64 data in this condition, because float32 is too coarse for columns with "
    "these means and scales. Take dtypes from the data, as in jnp.zeros(p, data.X.dtype), or "
    "center the columns and then cast them."
)


@dataclasses.dataclass(frozen=True)
class TracedMethod:
    """A method traced for one shape of data. Two are equal only if they compute the same function.

    Attributes:
        identity: A hashable value that distinguishes programs and their input structures.
        enable_x64: Whether it was traced with 64-bit types enabled, and so must run with them.
        digest: The hash of the program and its constants, or None if it has a Python callback.
        compute_invariants: A function of `(key, data, dgps)` that runs the expensive steps whose
            values are the same for every replicate, such as the estimand of a fixed function.
        compute_results: A function of `(invariants, key, data, dgps)` that runs the other steps.
        labels: The quantity names of each result that has them.
        max_array_size: The number of elements in the largest input or intermediate array.
        operation_count: The approximate number of scalar operations for one replicate.
        data_shapes: The shapes and dtypes of one replicate.
        dgp_shapes: The shapes of the condition's DGPs if the method reads them, and otherwise ().
    """

    identity: object
    enable_x64: bool
    digest: str | None
    compute_invariants: Callable[..., list[Array]] = dataclasses.field(compare=False)
    compute_results: Callable[..., Any] = dataclasses.field(compare=False)
    labels: LabelsByResult = dataclasses.field(compare=False)
    max_array_size: int = dataclasses.field(compare=False)
    operation_count: int = dataclasses.field(compare=False)
    data_shapes: Dataset = dataclasses.field(compare=False)
    dgp_shapes: tuple[Any, ...] = dataclasses.field(compare=False)


class _DGPAccessed(BaseException):
    """Aborts a trace that started without the DGPs, when the method reads `data.dgp`.

    It derives from `BaseException` so that an `except Exception` in the method does not catch it.
    """


def _raise_dgp_accessed() -> NoReturn:
    """Abort a trace whose method reads `data.dgp`, so that it is traced again with the DGP."""
    raise _DGPAccessed


_DGP_PLACEHOLDERS = (OnDemand(_raise_dgp_accessed),) * 2  # For the training and test rows.


class JaxMethod:
    """A user's JAX function of `(key, data)`, with a cache of its traces by shape of data."""

    def __init__(self, name: str, function: Method) -> None:
        self.name = name
        self.function = function
        self._traces: dict[object, TracedMethod] = {}
        self._signatures_that_read_dgp: set[object] = set()
        self._bypasses_jax_caches = False
        self._narrowed_arrays = tracing.select_narrowed_arrays(
            dependency_walk.find_instances(function, np.ndarray)
        )

    def trace_for_request(self, request: DatasetRequest, *, float64: bool = False) -> TracedMethod:
        """Return the method traced for the data of `request`, from the cache if possible.

        If the method reads `data.dgp`, the DGP's arrays become arguments of the program. With
        `float64`, the method receives the data's floats in that dtype.
        """
        data_shapes = request.replicate_shapes
        with jax.enable_x64(float64 or jax.enable_x64.value):
            data_signature = programs.get_signature(data_shapes)
            if data_signature not in self._signatures_that_read_dgp:
                try:
                    return self._trace_with_cache(data_signature, request, (), float64)
                except _DGPAccessed:
                    self._signatures_that_read_dgp.add(data_signature)
            dgp_signature = programs.get_signature(request.dgps)
            dgp_shapes = programs.make_placeholders(dgp_signature)
            signatures = data_signature, dgp_signature
            return self._trace_with_cache(signatures, request, dgp_shapes, float64)

    def _trace_with_cache(
        self,
        input_signature: object,
        request: DatasetRequest,
        dgp_shapes: tuple[Any, ...],
        float64: bool,
    ) -> TracedMethod:
        """Return the cached trace for inputs with `input_signature`, tracing if there is none."""
        cache_key = input_signature, request.dgp.has_constant_params, float64
        if cache_key not in self._traces:
            trace_method = self._trace_function if self._traces else self._trace_and_check_purity
            trace = trace_method(request.replicate_shapes, dgp_shapes, float64)
            self._traces[cache_key] = trace.build_traced_method(request.dgp.has_constant_params)
        return self._traces[cache_key]

    def _trace_and_check_purity(
        self, data_shapes: Dataset, dgp_shapes: tuple[Any, ...], float64: bool
    ) -> _Trace:
        """Trace the function twice, and raise `TypeError` if it is not deterministic.

        A value that it draws outside JAX while it is traced would be reused for every replicate.
        """
        generators = RandomGenerators(self.function)
        with generators.preserve_state():
            initial_state = generators.serialize_state()
            first_trace = self._trace_function(data_shapes, dgp_shapes, float64)
            second_trace = self._trace_function(data_shapes, dgp_shapes, float64)
            has_drawn = generators.serialize_state() != initial_state
        if has_drawn or first_trace.jaxpr_text != second_trace.jaxpr_text:
            raise TypeError(
                f"Method {self.name!r} draws from a generator outside JAX, or reads a value that "
                "changes between calls. JAX runs its Python code once, so every replicate would "
                "reuse one value. Draw from its key with jax.random, or pass it as sb.host(fn)."
            )
        return first_trace

    def _trace_function(
        self, data_shapes: Dataset, dgp_shapes: tuple[Any, ...], float64: bool
    ) -> _Trace:
        """Trace the user's function anew, bypassing JAX's caches if they hold user-defined code."""
        labels: LabelsByResult = {}

        def call_method(key: Array, data: Dataset, *dgps: object) -> dict[str, Array]:
            data = cast_floats(data, "float64") if float64 else data
            data = attach_dgps(data, *(dgps or _DGP_PLACEHOLDERS))
            result = self._call_with_hints(key, data, float64)
            arrays, result_labels = check_result(self.name, result, jnp)
            labels.update(result_labels)
            return collections.OrderedDict(arrays)

        # The name is part of the program's text, whose digest checkpoints store.
        call_method.__name__ = "method"
        # Without `keep_unused`, that text would not show which of two same-shaped fields is read.
        jitted_method = jax.jit(call_method, keep_unused=True)
        with (
            tracing.bypass_trace_caches(self._bypasses_jax_caches),
            tracing.isolate_arrays(self._narrowed_arrays),
        ):
            trace = _Trace(jitted_method, labels, data_shapes, dgp_shapes)
        if trace.has_cached_user_code and not self._bypasses_jax_caches:
            self._bypasses_jax_caches = True
            return self._trace_function(data_shapes, dgp_shapes, float64)
        return trace

    def _call_with_hints(self, key: Array, data: Dataset, float64: bool) -> object:
        """Call the user's function on tracers, and add the likely fix to any error it raises."""
        try:
            return self.function(key, data)
        except Exception as error:
            hint = _FLOAT64_HINT if float64 else _HOST_HINT
            add_missing_test_note(error, data)
            if isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError | TypeError):
                reason = str(error).split("\n")[0]
                raise TypeError(
                    f"Method {self.name!r} cannot be traced by JAX ({reason}). {hint}"
                ) from error
            error.add_note(f"Method {self.name!r} raised this while JAX traced it. {hint}")
            raise


class _Trace:
    """The jaxpr from one run of a method's Python code, before it is lowered.

    Attributes:
        jaxpr_text: A description of the jaxpr and its constants, for comparing two traces.
        has_cached_user_code: Whether JAX may have taken user-defined code from a trace cache.
    """

    def __init__(
        self,
        jitted_method: Any,
        labels: LabelsByResult,
        data_shapes: Dataset,
        dgp_shapes: tuple[Any, ...],
    ) -> None:
        key_shape = jax.eval_shape(lambda: jax.random.key(0, impl="threefry2x32"))
        self._labels = labels
        self._data_shapes = data_shapes
        self._dgp_shapes = dgp_shapes
        with use_full_precision():
            self._traced = jitted_method.trace(key_shape, data_shapes, *dgp_shapes)
        self.jaxpr_text = jaxpr_analysis.compute_portable_digest(self._traced.jaxpr)
        self.has_cached_user_code = tracing.has_cached_user_code(self._traced.jaxpr)

    def _flag_invariant_inputs(self, has_shared_params: bool) -> list[bool]:
        """Return, for each leaf of `(key, data, dgps)`, whether all replicates share its value."""
        data_flags = jax.tree.map(lambda _: False, self._data_shapes)
        params_flags = jax.tree.map(lambda _: has_shared_params, self._data_shapes.params)
        dgp_flags = [True] * len(jax.tree.leaves(self._dgp_shapes))
        return [
            False,
            *jax.tree.leaves(replace_fields(data_flags, params=params_flags)),
            *dgp_flags,
        ]

    def build_traced_method(self, has_shared_params: bool) -> TracedMethod:
        """Lower the jaxpr, hash it, and separate the steps that all replicates share.

        `has_shared_params` says whether every replicate has the same `data.params`.
        """
        lowered = self._traced.lower()
        output_tree = lowered.out_tree
        program_text = f"{self.jaxpr_text}{lowered.as_text()}{output_tree}{self._labels}"
        has_callback = jaxpr_analysis.has_python_callback(program_text)
        digest = None if has_callback else hashlib.sha256(program_text.encode()).hexdigest()[:32]
        invariant_jaxpr, replicate_jaxpr = jaxpr_analysis.hoist_invariants(
            self._traced.jaxpr, self._flag_invariant_inputs(has_shared_params)
        )
        input_sizes = (math.prod(leaf.shape) for leaf in jax.tree.leaves(self._data_shapes))

        def compute_results(*args: object) -> Any:
            return jax.tree.unflatten(output_tree, _evaluate_jaxpr(replicate_jaxpr, *args))

        return TracedMethod(
            identity=(lowered.in_tree, digest or object(), len(replicate_jaxpr.eqns)),
            enable_x64=jax.enable_x64.value,
            digest=digest,
            compute_invariants=functools.partial(_evaluate_jaxpr, invariant_jaxpr),
            compute_results=compute_results,
            labels=self._labels,
            max_array_size=max(
                jaxpr_analysis.get_largest_array_size(replicate_jaxpr), *input_sizes
            ),
            operation_count=_CALLBACK_OPERATIONS
            if has_callback
            else jaxpr_analysis.estimate_cost(replicate_jaxpr),
            data_shapes=self._data_shapes,
            dgp_shapes=self._dgp_shapes,
        )


def _evaluate_jaxpr(jaxpr: Jaxpr, *args: object) -> list[Array]:
    """Evaluate `jaxpr` on the leaves of `args`, without running the user's Python code again."""
    return jaxpr_as_fun(jaxpr)(*jax.tree.leaves(args))
