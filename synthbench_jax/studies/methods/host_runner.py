"""Call a host method so that its results depend neither on the process nor on earlier calls."""

import contextlib
import dataclasses
import functools
import inspect
import threading
import time
import traceback
import types
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from synthbench_jax.data.dataset import Dataset
from synthbench_jax.introspection.dependency_walk import find_instances
from synthbench_jax.introspection.random_generators import RandomGenerators
from synthbench_jax.studies.methods.base import Method, add_missing_test_note
from synthbench_jax.studies.methods.caller_state import LibrarySettings, ProcessState
from synthbench_jax.studies.methods.sklearn_method import ModelScorer
from synthbench_jax.studies.results.result_block import ResultBlock
from synthbench_jax.studies.results.result_validation import check_result

MAX_TASK_SECONDS = 1.0
"""After this long, a task returns the replicates that it has finished, so they can be stored."""

# Generators and warning filters are global to the process, so only one thread may run a method.
_GLOBAL_STATE_LOCK = threading.RLock()
_DEVELOPER_WARNINGS = (
    FutureWarning,
    DeprecationWarning,
    PendingDeprecationWarning,
    ImportWarning,
    ResourceWarning,
)


@dataclasses.dataclass
class HostMethodRunner:
    """Runs a host method under the caller's settings, which a worker would not inherit.

    Attributes:
        name: The method's name in the study.
        load_function: Returns the user's function. In a worker, the first call unpickles it.
        library_settings: The caller's warning filters, and NumPy, JAX and scikit-learn settings.
        seed_salt: A value that is XORed into the seed of the shared generators, but not into the
            method's `seed` argument. Changing it shows whether a result depends on them.
        process_state: In a worker, the state of the calling process, and otherwise None.
    """

    name: str
    load_function: Callable[[], Method]
    library_settings: LibrarySettings = dataclasses.field(default_factory=LibrarySettings)
    seed_salt: int = 0
    process_state: ProcessState | None = None

    @property
    def function(self) -> Method:
        """The user's function."""
        return self.load_function()

    @functools.cached_property
    def _generators(self) -> RandomGenerators:
        """The global random generators, and those that the user's function references."""
        return RandomGenerators(self.function)

    @functools.cached_property
    def needs_bayes_predictions(self) -> bool:
        """Whether the function is a result of `wrap_estimator`, or references one."""
        return bool(find_instances(self.function, ModelScorer))

    def __getstate__(self) -> dict[str, Any]:
        state = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {**state, "process_state": self.process_state or ProcessState()}

    def run_replicates(
        self,
        replicates: range,
        seeds: np.ndarray,
        batch: Dataset,
        on_replicate_start: Callable[[int], None] | None = None,
    ) -> tuple[ResultBlock, float]:
        """Call the method on each replicate in turn, until `MAX_TASK_SECONDS` have passed.

        Args:
            replicates: The indices of the replicates.
            seeds: The method's seed for each replicate.
            batch: The replicates' data, along the first axis of each array.
            on_replicate_start: Called with each replicate's index before the method is.

        Returns:
            The results of a non-empty prefix of `replicates`, and the elapsed seconds.
        """
        leaves, structure = jax.tree.flatten(batch)
        result_blocks: list[ResultBlock] = []
        with _GLOBAL_STATE_LOCK, self._apply_caller_settings():
            start_time = time.monotonic()
            for row, (replicate, seed) in enumerate(zip(replicates, seeds.tolist(), strict=True)):
                if on_replicate_start:
                    on_replicate_start(replicate)
                row_leaves = [np.array(leaf[row], order="C") for leaf in leaves]
                data = jax.tree.unflatten(structure, row_leaves)
                result_blocks.append(self._run_replicate(replicate, seed, data))
                if (elapsed_seconds := time.monotonic() - start_time) > MAX_TASK_SECONDS:
                    break
        return ResultBlock.from_blocks(result_blocks, self.name), elapsed_seconds

    @contextlib.contextmanager
    def _apply_caller_settings(self) -> Iterator[None]:
        """Apply the caller's settings in a `with` block, and restore the generators afterwards."""
        with (
            self.process_state.apply() if self.process_state else contextlib.nullcontext(),
            # This unpickles the function, which may import scikit-learn, whose settings come next.
            self._generators.preserve_state(),
            self.library_settings.apply(),
        ):
            yield

    def _run_replicate(self, replicate: int, seed: int, data: Dataset) -> ResultBlock:
        """Call the method once, and return its results or its exception, with its warnings."""
        replicates = range(replicate, replicate + 1)
        distinct_warnings: dict[tuple[str, str], None] = {}

        def record_warning(message: Any, category: type[Warning], *_: Any) -> None:
            if not issubclass(category, _DEVELOPER_WARNINGS) and not _is_method_importing():
                distinct_warnings[category.__name__, str(message)] = None

        data = _copy_observed_arrays(data)
        self._generators.seed_all(seed ^ self.seed_salt)
        errors = {}
        try:
            with warnings.catch_warnings(), np.errstate(**self.library_settings.numpy_error_state):
                warnings.showwarning = record_warning  # type: ignore[assignment]
                result = self.function(seed, data)
        except Exception as error:
            add_missing_test_note(error, data)
            errors[replicate] = f"{type(error).__name__}: {error}", _format_traceback(error)
        replicate_warnings = {replicate: list(distinct_warnings)} if distinct_warnings else {}
        if errors:
            return ResultBlock(replicates, errors=errors, warnings=replicate_warnings)
        arrays, labels = check_result(self.name, result, np)
        results = {name: values[None].copy() for name, values in arrays.items()}
        return ResultBlock(replicates, results, labels, warnings=replicate_warnings)


def _copy_observed_arrays(data: Dataset) -> Dataset:
    """Return `data` with copies of X and y, so that modifying them cannot change the clean ones."""
    test_data = data.test and _copy_observed_arrays(data.test)
    return data.replace(X=data.X.copy(), y=data.y.copy(), test=test_data)


def _format_traceback(error: Exception) -> str:
    """Return the traceback of `error` from the method's frame down, identical in any process."""

    def get_file_name(frame: types.FrameType) -> str:
        file_name = frame.f_code.co_filename
        if file_name.startswith("<"):  # Code that was pickled for a worker has lost its file name.
            return frame.f_globals.get("__file__") or file_name
        return file_name

    frames = list(traceback.walk_tb(error.__traceback__))[1:]
    report = traceback.TracebackException.from_exception(error)
    report.stack = traceback.StackSummary.from_list(
        [(get_file_name(frame), line, frame.f_code.co_name, None) for frame, line in frames]
    )
    return "".join(report.format())


def _is_method_importing() -> bool:
    """Return whether the running host method is inside an `import`.

    A module is imported once in each process, so its warnings belong to no particular replicate.
    """
    frame = inspect.currentframe()
    while frame and frame.f_code is not HostMethodRunner._run_replicate.__code__:
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            return True
        frame = frame.f_back
    return False
