"""A resumed study equals a new run, and an interruption loses almost no results."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest
from checkpoint_helpers import interrupt_after_writes, make_varied_methods, read_files
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from shared_study import (
    PIPELINE,
    assert_same_study,
    build_script_options,
    generate_first_elements,
    run_study_script,
    simulate_host_method,
    simulate_study,
)

import synthbench_jax as sb

CONDITIONS = {
    "clean": PIPELINE,
    "low_noise": sb.BenchPipeline(PIPELINE.dgp.replace(noise_std=0.5)),
    "corrupted": PIPELINE.replace(corruptors=[sb.MeasurementNoiseCorruptor()]),
}


def sample_subsets(values):
    return st.lists(st.sampled_from(values), min_size=1, unique=True)


STEPS = st.fixed_dictionaries(
    {
        "replicate_count": st.sampled_from([1, 7, 20, 33, 90, 300]),
        "conditions": sample_subsets(list(CONDITIONS)),
        "sample_sizes": sample_subsets([12, 40]),
        "methods": sample_subsets(["ols", "z_test", "unreliable"]),
        "edited_method": st.sampled_from([None, None, None, "z_test", "unreliable"]),
        "passes_rerun": st.sampled_from([False, False, True]),
        "seed": st.sampled_from([0] * 9 + [1]),
        "writes_before_interrupt": st.none() | st.integers(0, 12),
    }
)


def load_last_replicates(directory):
    """Return the last stored replicate index for each (condition, n_samples, method)."""
    try:
        results = sb.Study.load(directory).to_pandas()
    except ValueError:
        return {}
    return results.groupby(["condition", "n_samples", "method"]).replicate.max().to_dict()


@settings(
    max_examples=12,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=[HealthCheck.too_slow],
)
@pytest.mark.slow
@given(st.lists(STEPS, min_size=5, max_size=8))
@pytest.mark.filterwarnings("default:stalled")
def test_each_call_is_rejected_or_equals_a_new_run(steps):
    thresholds = {"z_test": 1.96, "unreliable": 1.5}
    stored_versions = {}  # The seed and threshold that produced each method's stored results.
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        for step in steps:
            if step["edited_method"]:
                thresholds[step["edited_method"]] += 0.25
            replicate_count, seed = step["replicate_count"], step["seed"]
            arguments = {
                "pipeline": {name: CONDITIONS[name] for name in step["conditions"]},
                "methods": {
                    name: make_varied_methods(thresholds)[name] for name in step["methods"]
                },
                "n_samples": step["sample_sizes"],
                "random_state": seed,
            }
            versions = {name: (seed, thresholds.get(name)) for name in step["methods"]}
            files_before, last_before = read_files(directory), load_last_replicates(directory)
            stored_versions = {method: stored_versions[method] for _, _, method in last_before}
            changed_methods = [
                name
                for name, version in versions.items()
                if stored_versions.get(name, version) != version
            ]
            has_new_seed = any(stored_seed != seed for stored_seed, _ in stored_versions.values())
            rerun = changed_methods if step["passes_rerun"] else []
            if has_new_seed or changed_methods != rerun:
                with pytest.raises(ValueError, match="another design"):
                    simulate_study(replicate_count, directory, **arguments, rerun=rerun)
                assert read_files(directory) == files_before
                continue
            with contextlib.suppress(KeyboardInterrupt):
                with interrupt_after_writes(step["writes_before_interrupt"]):
                    study = simulate_study(replicate_count, directory, **arguments, rerun=rerun)
                assert_same_study(study, simulate_study(replicate_count, **arguments))
            if step["writes_before_interrupt"] != 0:
                stored_versions.update(versions)
            last_after = load_last_replicates(directory)
            assert all(
                last_after[key] >= last for key, last in last_before.items() if key[2] not in rerun
            )


def test_only_missing_results_are_computed(tmp_path):
    calls_by_method = {"a": [], "b": []}

    def make_counting_method(name):
        def record_call(seed, data, calls=calls_by_method[name]):
            calls.append(seed)
            return {"x": data.y[0]}

        return sb.host(record_call)

    def count_calls(replicate_count, condition_names, sample_sizes, method_names):
        for calls in calls_by_method.values():
            calls.clear()
        simulate_study(
            replicate_count,
            tmp_path,
            pipeline={name: CONDITIONS[name] for name in condition_names},
            methods={name: make_counting_method(name) for name in method_names},
            n_samples=sample_sizes,
        )
        return len(calls_by_method["a"]), len(calls_by_method["b"])

    # Besides the new replicates, one stored replicate is recomputed, and one more for each further
    # series that is extended.
    assert count_calls(50, ["clean"], [12], ["a"]) == (50, 0)
    assert count_calls(50, ["clean"], [12], ["a", "b"]) == (1, 50)
    assert count_calls(50, ["clean", "low_noise"], [12], ["a"]) == (51, 0)
    assert count_calls(50, ["clean"], [12, 40], ["b"]) == (0, 51)
    assert count_calls(30, ["low_noise"], [12], ["a"]) == (1, 0)
    assert count_calls(60, ["clean", "low_noise"], [12], ["a"]) == (22, 0)
    assert load_last_replicates(tmp_path) == {
        ("clean", 12, "a"): 59,
        ("clean", 12, "b"): 49,
        ("clean", 40, "b"): 49,
        ("low_noise", 12, "a"): 59,
    }


def test_a_result_of_the_wrong_shape_is_not_stored(tmp_path):
    def return_varying_shape(seed, data):
        return {"x": np.zeros(2 if data.X[0, 0] > 2 else 1)}

    with pytest.raises(ValueError, match="same names and shapes"):
        simulate_host_method(return_varying_shape, 400, tmp_path)
    assert set(sb.Study.load(tmp_path).to_pandas().quantity) == {0}


def test_a_read_only_directory_raises_before_any_method_runs(tmp_path):
    tmp_path.chmod(0o555)
    with pytest.raises(PermissionError, match="read-only"):
        simulate_host_method(lambda seed, data: pytest.fail("The method ran."), 30, tmp_path)
    tmp_path.chmod(0o755)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="kills a process group")
@pytest.mark.parametrize(
    ("method_kind", "calls_before_kill"),
    [
        ("host", 14),
        ("workers", 40),
        ("jax", 40),
    ],
)
def test_a_kill_loses_a_few_seconds_and_releases_the_lock(tmp_path, method_kind, calls_before_kill):
    directory, call_log = tmp_path / "checkpoint", tmp_path / "checkpoint.calls"
    script_arguments = "study_with_slow_method.py", directory, method_kind

    def count_calls():
        return len(call_log.read_text().split()) if call_log.exists() else 0

    options = build_script_options(*script_arguments, SLEEP_SECONDS="0.25")
    with subprocess.Popen(**options, start_new_session=True) as process:
        try:
            while count_calls() < calls_before_kill:
                assert process.poll() is None
                time.sleep(0.02)
            with pytest.raises(ValueError, match="Another process is running"):
                simulate_study(5, directory, random_state=1)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    call_count, stored_count = count_calls(), len(sb.Study.load(directory).to_pandas())
    assert stored_count > 0
    concurrency = 1 if method_kind == "host" else 2
    lost_seconds = (call_count - stored_count) * 0.25 / concurrency
    assert lost_seconds <= 3
    run_study_script(*script_arguments, SLEEP_SECONDS="0")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="forks")
def test_resuming_reports_a_crash_and_forked_children_hold_no_lock(tmp_path):
    run_study_script("study_with_crashing_method.py", tmp_path, expected_status=3)
    resumed = run_study_script("study_with_crashing_method.py", tmp_path, expected_status=3)
    fatal_replicate = np.argmax(generate_first_elements(100) > 1)
    assert f"method 'm' ran replicate {fatal_replicate} of condition 'default'" in resumed.stderr
    assert "n_jobs=2" in resumed.stderr
