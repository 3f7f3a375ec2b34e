"""Turn a program spec into an executable, from the disk cache or by compiling it.

A program of built-in code is looked up by a description of its spec, without tracing. A program
with user-defined code is traced and looked up by its lowered text, so that edited code never gets
a stale executable.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jax.experimental import serialize_executable

from synthbench_jax.introspection import jaxpr_analysis
from synthbench_jax.introspection.code_versions import trace_package
from synthbench_jax.jax_utils import mesh_control_flow, xla_workarounds
from synthbench_jax.jax_utils.jax_settings import apply_settings, get_settings
from synthbench_jax.jax_utils.platform_config import get_platform_config
from synthbench_jax.runtime import cache_key, disk_cache, resource_limits

THREAD_NAME = "synthbench-jax compiler"
_THREAD_SEMAPHORE = threading.BoundedSemaphore(
    max(2, min(8, resource_limits.count_visible_cores()))
)


class ProgramSpec(Hashable, Protocol):
    """A frozen dataclass whose fields determine a program."""

    @property
    def serial(self) -> bool:
        """Whether the program must use one core, because copies of it run on the others."""

    def trace(self) -> jax.stages.Traced:
        """Trace the program with `keep_unused`, so that its text shows which arguments it reads."""


class _CacheEntry(NamedTuple):
    """A serialised executable.

    `treedefs` are those of its inputs and outputs. They and `output_shapes` are stored only if
    the entry is looked up without tracing.
    """

    serialized: bytes
    memory_bytes: int
    treedefs: Sequence[Any]
    output_shapes: Any


class _Executable(NamedTuple):
    """A compiled program, and XLA's estimate of the memory that one call uses."""

    compiled: jax.stages.Compiled
    memory_bytes: int


class Program:
    """A program for one device, which is loaded or compiled on a background thread.

    Attributes:
        output_shapes: The shapes and dtypes of its outputs, available before it is compiled.
    """

    def __init__(self, spec: ProgramSpec, device: jax.Device) -> None:
        self._spec, self._device = spec, device
        self._cache_directory = disk_cache.get_cache_directory()
        self._start_lock, self._verification_lock = threading.Lock(), threading.Lock()
        self._jax_settings = get_settings()
        self._is_unverified = False  # Whether it was loaded from the cache, and has not run yet.
        self._future: Future[_Executable | None] | None = None
        description = cache_key.describe_built_in_spec(spec)
        self._built_in_key = description and cache_key.compute_cache_key(description, device)
        self._entry = self._read_cache(self._built_in_key)
        self._traced: jax.stages.Traced | None = None
        if self._entry:
            self.output_shapes = self._entry.output_shapes
        else:
            self._traced = self._trace_spec()
            self.output_shapes = jax.tree.map(
                lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), self._traced.out_info
            )
        # A trace holds views of the user's arrays, so it is lowered before they can be edited.
        self._lowered = None if description else self._lower_spec()

    def _read_cache(self, key: str | None) -> _CacheEntry | None:
        """Return the disk cache's entry for `key`, or None if there is no cache, key or entry."""
        if self._cache_directory and key:
            return disk_cache.load_entry(self._cache_directory, key)
        return None

    @contextlib.contextmanager
    def _apply_tracing_context(self) -> Iterator[None]:
        """Select this program's device, and the JAX settings under which it was created."""
        with (
            mesh_control_flow.reset_jax_context(),
            jax.default_device(self._device),
            apply_settings(self._jax_settings),
            xla_workarounds.use_full_precision(),
            trace_package(),
        ):
            yield

    def _trace_spec(self) -> jax.stages.Traced:
        with self._apply_tracing_context():
            return self._spec.trace()

    def _lower_spec(self) -> tuple[jax.stages.Lowered, str]:
        """Return the lowered program, and a description of what its text omits."""
        traced = self._traced or self._trace_spec()
        jaxpr_digest = jaxpr_analysis.compute_portable_digest(traced.jaxpr)
        description = f"{jaxpr_digest}{self._spec.serial}{traced.jaxpr.in_avals}"
        with self._apply_tracing_context():
            return traced.lower(), description

    def start_compilation(self, *, force_compile: bool = False) -> Program:
        """Start to load or compile the program on another thread, and return `self`.

        A repeated call does nothing, unless `force_compile` discards what the cache gave.
        """
        with self._start_lock:
            if force_compile or self._future is None:
                if self._entry:
                    self._future = self._start_loading(self._entry)
                else:
                    self._future = self._lower_and_compile(force_compile)
                self._entry = self._traced = self._lowered = None
        return self

    def _start_loading(self, entry: _CacheEntry) -> Future[_Executable | None]:
        """Deserialise a cache entry in the background. The future holds None if that fails."""

        def load_executable() -> _Executable | None:
            try:
                in_tree, out_tree = entry.treedefs
                compiled = serialize_executable.deserialize_and_load(
                    entry.serialized, in_tree, out_tree, self._device.client, [self._device]
                )
            except Exception:
                return None
            return _Executable(compiled, entry.memory_bytes)

        self._is_unverified = True
        return _run_in_background(load_executable)

    def _lower_and_compile(self, force_compile: bool) -> Future[_Executable | None]:
        """Lower the program, then start to load it by its text, or to compile and cache it."""
        lowered, description = self._lowered or self._lower_spec()
        text, key = lowered.as_text(), self._built_in_key
        # Lowering registers external routines such as LAPACK's, so their callers cannot skip it.
        is_keyed_by_text = self._cache_directory and (
            not key or jaxpr_analysis.find_external_calls(text)
        )
        if is_keyed_by_text:
            if jaxpr_analysis.has_python_callback(text):
                key = None
            else:
                key = cache_key.compute_cache_key(description + text, self._device)
            if not force_compile and (entry := self._read_cache(key)):
                treedefs = lowered.in_tree, lowered.out_tree
                return self._start_loading(entry._replace(treedefs=treedefs))

        options = xla_workarounds.select_compiler_options(
            text, get_platform_config(self._device), serial=self._spec.serial
        )

        def compile_executable() -> _Executable:
            compiled = lowered.compile(options)
            usage = compiled.memory_analysis()
            memory_bytes = usage.temp_size_in_bytes + usage.output_size_in_bytes if usage else 0
            return _Executable(compiled, memory_bytes)

        def store_executable(executable: _Executable) -> None:
            if not (self._cache_directory and key):
                return
            serialized, *treedefs = serialize_executable.serialize(executable.compiled)
            if is_keyed_by_text:
                entry = _CacheEntry(serialized, executable.memory_bytes, [], None)
            else:
                entry = _CacheEntry(
                    serialized, executable.memory_bytes, treedefs, self.output_shapes
                )
            disk_cache.store_entry(self._cache_directory, key, entry)

        return _run_in_background(compile_executable, store_executable)

    @functools.cached_property
    def _executable(self) -> _Executable:
        """The executable. Reading it blocks until the background thread has finished."""
        future = self.start_compilation()._future
        assert future is not None
        if (executable := future.result()) is None:  # The cache entry could not be loaded.
            executable = self.start_compilation(force_compile=True)._future.result()  # type: ignore[union-attr]
        assert executable is not None
        return executable

    def wait_until_compiled(self) -> int:
        """Wait until the program is compiled, and return XLA's estimate of one call's bytes."""
        return self._executable.memory_bytes

    def __call__(self, *args: Any) -> Any:
        """Run the program. If a cached executable fails on its first call, compile it again."""
        self.wait_until_compiled()
        if not self._is_unverified:
            return self._executable.compiled(*args)
        with self._verification_lock:
            try:
                return jax.block_until_ready(self._executable.compiled(*args))
            except jax.errors.JaxRuntimeError:
                # An executable that came from JAX's own cache is serialised without its code.
                self.start_compilation(force_compile=True)
                del self._executable
                return self._executable.compiled(*jax.tree.map(self._restore_donated, args))
            finally:
                self._is_unverified = False

    def _restore_donated(self, array: Any) -> Any:
        """Replace a buffer that a failed call consumed. A program only writes to such a buffer."""
        if not (isinstance(array, jax.Array) and array.is_deleted()):
            return array
        return jax.device_put(np.zeros(array.shape, array.dtype), self._device, may_alias=False)


@functools.lru_cache(maxsize=128)  # Each holds memory maps, and a process has a limited number.
def get_program(spec: ProgramSpec, device: jax.Device) -> Program:
    """Return the `Program` for a spec and a device, which equal specs share."""
    return Program(spec, device)


def _run_in_background(
    task: Callable[[], Any], on_success: Callable[[Any], None] | None = None
) -> Future[Any]:
    """Run `task` on a new thread, then pass its result to `on_success`, whose errors are ignored.

    This blocks while the maximum number of tasks is running, so Ctrl-C never waits for a queue.
    """
    future: Future[Any] = Future()

    def run_task() -> None:
        try:
            future.set_result(task())
        except Exception as error:
            future.set_exception(error)
        finally:
            _THREAD_SEMAPHORE.release()
        with contextlib.suppress(Exception):  # A program that is not cached is compiled next time.
            if on_success:
                on_success(future.result())

    _THREAD_SEMAPHORE.acquire()
    threading.Thread(target=run_task, name=THREAD_NAME, daemon=False).start()
    return future
