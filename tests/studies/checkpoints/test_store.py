"""A stored study loads without its code, and a damaged or foreign file is never misread."""

import shutil
import warnings

import numpy as np
import pytest
from checkpoint_helpers import assert_close_to_new_run, make_varied_methods
from paths import DATA_DIRECTORY
from shared_study import (
    PIPELINE,
    assert_same_study,
    report_or_raise,
    run_study_script,
    simulate_study,
)

import synthbench_jax as sb


@pytest.mark.slow
def test_a_stored_study_loads_without_its_code(tmp_path):
    unsafe_name = '../=1+1 "ü"\n'
    methods = {
        **make_varied_methods({"z_test": 2, "unreliable": 1}),
        unsafe_name: sb.host(report_or_raise),
    }
    conditions = {unsafe_name: PIPELINE}
    with warnings.catch_warnings(action="default"):
        study = simulate_study(50, tmp_path / "checkpoint", pipeline=conditions, methods=methods)
    study.save(tmp_path / "study.zip")
    shutil.make_archive(tmp_path / "zipped", "zip", tmp_path, "checkpoint")
    for name in ("checkpoint", "study.zip", "zipped.zip"):
        assert_same_study(sb.Study.load(tmp_path / name), study)
    process = run_study_script("study_load_without_pickle.py", tmp_path / "study.zip")
    assert process.stdout.strip() == study.summary().to_json()


def test_a_saved_study_of_format_2_loads():
    assert_close_to_new_run(sb.Study.load(DATA_DIRECTORY / "format2-study.zip"), 30)


def test_a_path_without_a_study_raises_a_specific_error(tmp_path):
    simulate_study(30).save(tmp_path / "study.zip")
    with pytest.raises(ValueError, match="not a checkpoint"):
        sb.Study.load(tmp_path)
    with pytest.raises(FileNotFoundError, match="absent"):
        sb.Study.load(tmp_path / "absent")
    (tmp_path / "design.json").write_text('{"of": "something else"}')
    with pytest.raises(ValueError, match="not a study's"):
        simulate_study(30, tmp_path)
    (tmp_path / "design.json").write_text('{"format_version": 99}')
    with pytest.raises(ValueError, match="Upgrade"):
        sb.Study.load(tmp_path)


def test_a_flipped_bit_in_a_saved_study_is_harmless_or_reported(tmp_path):
    simulate_study(30).save(tmp_path / "study.zip")
    valid_bytes = (tmp_path / "study.zip").read_bytes()
    expected, rng = simulate_study(30).to_pandas(), np.random.default_rng(0)
    for index in rng.integers(len(valid_bytes), size=150):
        damaged_bytes = bytearray(valid_bytes)
        damaged_bytes[index] ^= 1 << rng.integers(8)
        (tmp_path / "damaged.zip").write_bytes(damaged_bytes)
        try:
            assert sb.Study.load(tmp_path / "damaged.zip").to_pandas().equals(expected)
        except ValueError as error:
            assert "damaged.zip" in str(error)


def test_a_study_resumes_after_a_damaged_file_is_deleted(tmp_path):
    for replicate_count in (30, 60, 90):
        simulate_study(replicate_count, tmp_path)
    middle_file = sorted(tmp_path.glob("results-*"))[-2]
    middle_file.write_bytes(middle_file.read_bytes()[:100])
    with pytest.raises(ValueError, match=f"{middle_file.name} is damaged"):
        simulate_study(90, tmp_path)
    middle_file.unlink()
    assert_same_study(simulate_study(90, tmp_path), simulate_study(90))


def test_result_files_from_another_design_are_ignored(tmp_path):
    simulate_study(20, tmp_path / "seed0")
    simulate_study(60, tmp_path / "seed1", random_state=1)
    for path in (tmp_path / "seed1").glob("results-*"):
        shutil.copy(path, tmp_path / "seed0")
    assert_same_study(simulate_study(60, tmp_path / "seed0"), simulate_study(60))
