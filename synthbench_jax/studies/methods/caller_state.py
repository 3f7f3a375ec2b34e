"""Capture the settings of the calling process that a worker would not inherit, and apply them."""

import contextlib
import dataclasses
import functools
import os
import sys
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
lazy import psutil

from synthbench_jax.jax_utils.jax_settings import Settings, apply_settings, get_settings

_ENVIRONMENT_AT_IMPORT = dict(os.environ)
# Names are never removed, because a worker may have started while a variable had another value.
_CHANGED_VARIABLE_NAMES: set[str] = set()


def _get_error_filters() -> list[tuple[Any, ...]]:
    """Return the active warning filters, up to the last one whose action is "error"."""
    # `warnings.filters` omits those of the current context under -X context_aware_warnings.
    active_filters = warnings._get_filters()  # type: ignore[attr-defined]
    filters = [
        (action, _get_pattern_text(message), category, _get_pattern_text(module), line)
        for action, message, category, module, line in active_filters
    ]
    while filters and filters[-1][0] != "error":
        filters.pop()
    return filters


def _get_pattern_text(pattern: Any) -> str:
    """Return the text of a warning filter's pattern, which is a regex, a string or None."""
    return getattr(pattern, "pattern", pattern or "")


def _get_sklearn_config() -> dict[str, Any] | None:
    """Return scikit-learn's global configuration, or None if it has not been imported."""
    return sys.modules["sklearn"].get_config() if "sklearn" in sys.modules else None


@dataclasses.dataclass(frozen=True)
class LibrarySettings:
    """A snapshot of the settings of `warnings`, NumPy, JAX and scikit-learn."""

    warning_filters: list[tuple[Any, ...]] = dataclasses.field(default_factory=_get_error_filters)
    numpy_error_state: Any = dataclasses.field(default_factory=np.geterr)
    jax_settings: Settings = dataclasses.field(default_factory=get_settings)
    sklearn_config: dict[str, Any] | None = dataclasses.field(default_factory=_get_sklearn_config)

    @contextlib.contextmanager
    def apply(self) -> Iterator[None]:
        """Apply every setting except `numpy_error_state` in a `with` block.

        A warning that the caller's filters turn into an error is raised. Every other is shown.
        """
        with contextlib.ExitStack() as stack:
            stack.enter_context(apply_settings(self.jax_settings))
            if self.sklearn_config and (sklearn := sys.modules.get("sklearn")):
                supported_names = self.sklearn_config.keys() & sklearn.get_config().keys()
                config = {name: self.sklearn_config[name] for name in supported_names}
                stack.enter_context(sklearn.config_context(**config))
            stack.enter_context(warnings.catch_warnings())
            warnings.resetwarnings()
            warnings.simplefilter("always")
            for action, *criteria in reversed(self.warning_filters):
                warnings.filterwarnings("error" if action == "error" else "always", *criteria)
            yield


@functools.cache
def _get_initial_environment() -> Mapping[str, str]:
    """Return the environment variables with which this process started, if the OS records them."""
    try:
        return psutil.Process().environ()
    except psutil.Error:
        return _ENVIRONMENT_AT_IMPORT


def _get_changed_variables() -> dict[str, str | None]:
    """Return the environment variables that this process has set, with None for deleted ones."""
    for baseline in (_get_initial_environment(), _ENVIRONMENT_AT_IMPORT):
        _CHANGED_VARIABLE_NAMES.update(name for name, _ in baseline.items() ^ os.environ.items())
    return {name: os.environ.get(name) for name in _CHANGED_VARIABLE_NAMES}


def _set_variables(variables: Mapping[str, str | None]) -> None:
    """Set each environment variable in `variables`, or delete it if its value is None."""
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@dataclasses.dataclass(frozen=True)
class ProcessState:
    """A snapshot of the caller's changed environment variables, working directory and `sys.path`.

    Unchanged variables keep the worker's values, since they may describe the worker's machine.
    """

    variables: dict[str, str | None] = dataclasses.field(default_factory=_get_changed_variables)
    directory: str = dataclasses.field(default_factory=os.getcwd)
    import_path: list[str] = dataclasses.field(default_factory=lambda: list(sys.path))

    @contextlib.contextmanager
    def apply(self) -> Iterator[None]:
        """Apply this state to the current process in a `with` block."""
        with contextlib.ExitStack() as stack:
            stack.callback(_set_variables, {name: os.environ.get(name) for name in self.variables})
            _set_variables(self.variables)
            if os.path.isdir(self.directory):  # A worker on another machine may lack it.
                stack.enter_context(contextlib.chdir(self.directory))
            stack.callback(setattr, sys, "path", sys.path)
            sys.path = [*(entry for entry in self.import_path if entry not in sys.path), *sys.path]
            yield
