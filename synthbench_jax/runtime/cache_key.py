"""Hash all that a compiled program depends on, into its key in the disk cache."""

import contextlib
import dataclasses
import enum
import functools
import hashlib
import os
import platform
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np

from synthbench_jax.runtime.resource_limits import count_visible_cores

_PACKAGE = __name__.partition(".")[0]
_PRIMITIVE_TYPES = (type(None), bool, int, float, str, np.dtype, np.generic)
_CPU_FIELDS = ("vendor", "cpu family", "model", "flags", "Features", "CPU ")

_members_at_import: list[tuple[object, dict[str, object]]] = []
_package_digest = hashlib.sha256()


def record_package_state() -> None:
    """Record the source code and the members of the package's modules and classes.

    This runs at import, since files may be edited and classes patched afterwards.
    """
    for module_name, module in sorted(sys.modules.items()):
        if not module_name.startswith(f"{_PACKAGE}."):
            continue
        try:  # The loader can read a module inside a zip file too.
            _package_digest.update(module.__spec__.loader.get_data(module.__file__))  # type: ignore[union-attr]
        except AttributeError, OSError:  # Unreadable source code must match no cached program.
            _package_digest.update(os.urandom(16))
        classes = (
            x for x in vars(module).values() if isinstance(x, type) and x.__module__ == module_name
        )
        _members_at_import.extend(
            (owner, _get_members(owner))
            for owner in (module, *classes)
            if "__path__" not in vars(owner)
        )


def _get_members(owner: object) -> dict[str, object]:
    """Return the attributes of a module or class by name, with functions as their code objects."""
    return {
        name: value.__code__ if type(value) is types.FunctionType else value
        for name, value in vars(owner).items()
        if not name.startswith("__") or callable(value)
    }


def _is_package_patched() -> bool:
    """Return whether any of the package's modules or classes has changed since import."""
    for owner, original in _members_at_import:
        current = _get_members(owner)
        if current.keys() != original.keys() or any(
            current[name] is not value
            for name, value in original.items()
            if type(value) is not types.LazyImportType  # First use replaces a lazy import.
        ):
            return True
    return False


@functools.cache
def _describe_processor() -> str:
    """Return the CPU's model and instruction sets, or `uname` if the system does not list them."""
    with contextlib.suppress(OSError):
        lines = set(Path("/proc/cpuinfo").read_text().splitlines())
        if cpu_lines := sorted(line for line in lines if line.startswith(_CPU_FIELDS)):
            return repr(cpu_lines)
    return repr(platform.uname())


def compute_cache_key(description: str, device: jax.Device) -> str:
    """Hash a program's `description` with the current software, hardware and JAX settings."""
    software = (sys.version, jax.__version__, jaxlib.__version__, np.__version__)
    hardware = (_describe_processor(), count_visible_cores(), device.id, device.device_kind)
    backend = (device.client.platform_version, os.environ.get("XLA_FLAGS"))
    settings = sorted(jax.config.values.items())
    inputs = (_package_digest.hexdigest(), *software, *hardware, *backend, settings, description)
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:40]


class _NotBuiltInError(Exception):
    """A value is defined outside the package, so only tracing can show what it computes."""


def describe_built_in_spec(spec: object) -> str | None:
    """Return text that identifies a program spec without tracing it.

    The result is None if the spec holds user-defined code, or if the package has been patched.
    """
    try:
        description = " ".join(_iterate_tokens(spec))
    except _NotBuiltInError:
        return None
    return None if _is_package_patched() else description


def _iterate_tokens(value: Any) -> Iterator[str]:
    """Yield strings that identify a value's type and contents, or raise `_NotBuiltInError`."""
    if isinstance(value, type | types.FunctionType):
        if str(value.__module__).partition(".")[0] not in (_PACKAGE, "builtins", "collections"):
            raise _NotBuiltInError
        yield f"{value.__module__}.{value.__qualname__}"
        return
    if isinstance(value, np.dtype | np.generic | enum.Enum):
        yield repr(value)
        return
    if isinstance(value, jax.tree_util.PyTreeDef):
        children = [value.node_data(), *value.children()]
    else:
        yield from _iterate_tokens(type(value))
        if isinstance(value, _PRIMITIVE_TYPES):
            yield repr(value)
            return
        if dataclasses.is_dataclass(value):
            children = [getattr(value, field.name) for field in dataclasses.fields(value)]
        elif isinstance(value, tuple | list):
            children = list(value)
        else:
            raise _NotBuiltInError
    yield f"({len(children)}"
    for child in children:
        yield from _iterate_tokens(child)
