"""A checkpoint of format 1 loads and resumes, with the same protection against changes."""

import contextlib
import shutil
from pathlib import Path

import pytest
from checkpoint_helpers import assert_close_to_new_run, interrupt_after_writes, read_files
from paths import DATA_DIRECTORY
from shared_study import (
    METHODS,
    PIPELINE,
    assert_same_study,
    fit_ols,
    report_or_raise,
    simulate_study,
)

import synthbench_jax as sb


@pytest.fixture
def checkpoint(tmp_path):
    """The directory of a temporary copy of the stored format 1 checkpoint."""
    return Path(shutil.copytree(DATA_DIRECTORY / "format1-checkpoint", tmp_path / "checkpoint"))


@pytest.mark.parametrize("write_count", [None, 0, 1, 2])
def test_format_1_loads_and_resumes_even_if_its_migration_is_interrupted(checkpoint, write_count):
    original_study = sb.Study.load(checkpoint)
    stored_count = original_study.to_pandas().replicate.max() + 1
    assert_close_to_new_run(original_study, stored_count)
    with contextlib.suppress(KeyboardInterrupt), interrupt_after_writes(write_count):
        simulate_study(stored_count + 5, checkpoint)
    assert_same_study(simulate_study(stored_count, checkpoint), original_study)
    assert_close_to_new_run(simulate_study(40, checkpoint), 40)
    assert not list(checkpoint.glob("segment-*"))


@pytest.mark.parametrize(
    ("overrides", "pattern"),
    [
        ({"random_state": 1}, "random_state was 0 and is now 1"),
        ({"pipeline": PIPELINE.dgp.replace(noise_std=1)}, "noise_std"),
        ({"methods": {"ols": lambda key, data: fit_ols(key, data.replace(y=data.y + 1))}}, "'ols'"),
        (
            {"methods": {"fragile": sb.host(lambda seed, data: report_or_raise(seed + 1, data))}},
            "'fragile'",
        ),
        ({"methods": METHODS, "n_samples": 40}, "not recorded"),
    ],
)
def test_format_1_rejects_a_changed_design(checkpoint, overrides, pattern):
    files_before = read_files(checkpoint)
    with pytest.raises(ValueError, match=f"another design.*{pattern}"):
        simulate_study(60, checkpoint, **overrides)
    assert read_files(checkpoint) == {**files_before, "job.lock": b""}
