"""Helpers that fill, inspect and interrupt a study's checkpoint."""

import contextlib
import itertools
import threading
import warnings
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from shared_study import fit_ols, simulate_study

import synthbench_jax as sb
from synthbench_jax.runtime import compiler
from synthbench_jax.studies.checkpoints import checkpoint, store


def read_files(directory):
    """Return the bytes of each file in `directory`, by name."""
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def assert_resume_is_rejected(directory, pattern, replicate_count=60, **overrides):
    """Assert that resuming raises an error that matches `pattern`, and changes no file."""
    files_before = read_files(directory)
    with pytest.raises(ValueError, match=f"another design.*{pattern}"):
        simulate_study(replicate_count, directory, **overrides)
    assert read_files(directory) == files_before


def assert_close_to_new_run(study, replicate_count):
    """Assert that `study` equals the shared study, up to the rounding of another machine."""
    expected = simulate_study(replicate_count).to_pandas()
    pd.testing.assert_frame_equal(study.to_pandas(), expected, rtol=1e-3, atol=1e-5)


@contextlib.contextmanager
def interrupt_after_writes(write_count):
    """Raise KeyboardInterrupt instead of the atomic rename that follows `write_count` others.

    Each result block is written to a separate file. With None, nothing is interrupted.
    """
    rename_counter, original_replace = itertools.count(), Path.replace

    def replace_or_interrupt(*paths):
        # Ctrl-C never reaches the compiler's thread, which writes the compile cache.
        is_study_thread = threading.current_thread().name != compiler.THREAD_NAME
        if is_study_thread and write_count is not None and next(rename_counter) >= write_count:
            raise KeyboardInterrupt
        return original_replace(*paths)

    with (
        mock.patch.object(Path, "replace", replace_or_interrupt),
        mock.patch.object(checkpoint, "_FLUSH_INTERVAL_SECONDS", 0),
        mock.patch.object(store, "_MAX_SMALL_FILES", 5),
    ):
        yield


def make_varied_methods(thresholds):
    """Return methods whose results include flags, NaN, names, warnings and exceptions.

    `thresholds` has an entry for "z_test" and for "unreliable". Changing one edits that method.
    """

    def run_z_test(key, data, threshold=thresholds["z_test"]):
        z = data.y.mean() / data.y.std() + jax.random.normal(key)
        return {"reject": jnp.abs(z) > threshold, "z": jnp.where(z > 1.5, jnp.nan, z)}

    def estimate_unreliably(seed, data, threshold=thresholds["unreliable"]):
        if data.X[0, 0] > threshold:
            raise ArithmeticError("too large")
        if data.X[0, 1] > 1:
            warnings.warn("stalled", UserWarning, stacklevel=1)
        estimate = pd.Series(data.X[0], ["a", "b", "c"]).sort_values()
        flag = np.nan if data.X[0, 2] > 2 else bool(np.random.rand() < 0.5)
        return {"estimate": estimate, "truth": 0, "flag": flag}

    return {"ols": fit_ols, "z_test": run_z_test, "unreliable": sb.host(estimate_unreliably)}
