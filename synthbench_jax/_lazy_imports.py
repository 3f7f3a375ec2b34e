"""Support for `PYTHON_LAZY_IMPORTS=all`, under which every top-level import is deferred.

Components register themselves on import, and JAX and pandas depend on the order of their own
imports. So this package and its dependencies import as usual, and other code stays lazy.
"""

import contextlib
import os
import sys
from collections.abc import Iterator

_ENVIRONMENT_VARIABLE = "PYTHON_LAZY_IMPORTS"
_EAGER_PACKAGES = frozenset(
    [
        *("cloudpickle", "dask", "distributed", "flax", "jax", "jaxlib", "joblib", "matplotlib"),
        *("ml_dtypes", "narwhals", "numpy", "pandas", "polars", "pyarrow", "scipy"),
    ]
)


@contextlib.contextmanager
def suspend_lazy_imports() -> Iterator[None]:
    """Defer only imports marked `lazy` in this block, and no dependency's imports afterwards."""
    if sys.get_lazy_imports() != "all":
        yield
        return
    previous_filter = sys.get_lazy_imports_filter()

    def is_deferred(importer: str | None, imported: str, names: tuple[str, ...] | None) -> bool:
        if str(importer).partition(".")[0] in _EAGER_PACKAGES:
            return False
        return previous_filter is None or previous_filter(importer, imported, names)

    sys.set_lazy_imports("normal")
    try:
        yield
    finally:
        sys.set_lazy_imports_filter(is_deferred)
        sys.set_lazy_imports("all")


@contextlib.contextmanager
def disable_lazy_imports_in_children() -> Iterator[None]:
    """Unset `PYTHON_LAZY_IMPORTS` for child processes, since it crashes joblib's workers."""
    mode = os.environ.pop(_ENVIRONMENT_VARIABLE, None)
    try:
        yield
    finally:
        if mode is not None:
            os.environ[_ENVIRONMENT_VARIABLE] = mode
