"""The `synthbench-jax` command."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from file_formats import generate_batch
from helpers import assert_same_data
from paths import SCRIPT_DIRECTORY

import synthbench_jax as sb
from synthbench_jax.cli import main


@pytest.fixture(autouse=True)
def _use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("file_format", "value_count"),
    [("npz", 3000 * (500 * 12 + 10 * 4 + 4 * 4 + 4 + 9 + 2)), ("parquet", 16_500_000)],
)
def test_generate_streams_several_batches_that_replay(capsys, file_format, value_count):
    path = f"x.{file_format}"
    command = f"generate neural --set hidden_size=4 --replicates 3000 --seed 5 -o {path}"
    assert main(command.split()) == 0
    expected = sb.BenchPipeline(sb.RandomNeuralDGP(hidden_size=4)).replicates(3000, 500, 10, 5)
    np.testing.assert_array_equal(getattr(sb.Replicates, f"from_{file_format}")(path).X, expected.X)
    assert main(["replay", path]) == 0
    assert f"{value_count:,} values" in capsys.readouterr().out
    assert main(["replay", path, "-o", "replayed.npz"]) == 0
    with np.load("replayed.npz") as arrays:
        np.testing.assert_array_equal(arrays["y"], expected.y)
        assert json.loads(str(arrays["metadata"])) == expected.metadata


@pytest.mark.parametrize("file_format", ["csv", "parquet", "json"])
def test_generate_writes_one_dataset_from_a_spec_with_overrides(file_format):
    spec = {
        "dgp_key": "linear",
        "corruptors": [{"key": "missing_data"}],
        "n_samples": 9,
        "n_features": 7,
    }
    Path("spec.json").write_text(json.dumps(spec))
    path = f"x.{file_format}"
    command = f"generate --spec spec.json --set complexity=low --features 3 --start 2 -o {path}"
    assert main(command.split()) == 0
    assert main(["replay", path]) == 0
    assert main(["replay", path, "-o", "replayed.csv"]) == 0
    pipeline = sb.BenchPipeline(sb.LinearDGP("low"), [sb.MissingDataCorruptor()])
    assert_same_data(sb.BenchResult.from_csv("replayed.csv"), pipeline.run(9, 3, replicate=2))


def test_replay_reports_changed_data(capsys):
    result = sb.LinearDGP().generate(9, 3)
    result.y[4] += 0.01
    result.to_parquet("x.parquet")
    assert main(["replay", "x.parquet"]) == 1
    assert "1 of the 36 values" in capsys.readouterr().err


def test_replay_reports_changed_ground_truth_in_the_metadata(capsys):
    result = generate_batch()[0]
    result.metadata["bayes_error_analytic"] += 0.01
    result.to_csv("x.csv")
    assert main(["replay", "x.csv"]) == 1
    assert "bayes_error_analytic is" in capsys.readouterr().err


def test_list_shows_components_and_suites(capsys):
    assert main(["list"]) == 0
    printed_words = set(capsys.readouterr().out.split())
    assert {"neural", "missing_data", "label_noise", "hard-regression"} <= printed_words


@pytest.mark.parametrize("dgp_key", ["structural", "geometric", "friedman", "tree"])
def test_list_shows_exactly_the_shared_options_that_a_dgp_accepts(dgp_key, capsys):
    main(["list"])
    lines = capsys.readouterr().out.splitlines()
    (dgp_line,) = (line for line in lines if line.startswith(f"  {dgp_key} "))
    listed_options = dgp_line.replace(",", " ").split()
    for options in [
        {"noise_std": 0.5},
        {"snr": 2},
        {"target_bayes_error": 0.1, "n_classes": 2},
        {"features": sb.AR1(0.5)},
        {"outcome": sb.Logistic(0.5)},
        {"shuffle_features": True},
    ]:
        try:
            is_accepted = bool(sb.DGP.registry[dgp_key](**options))
        except ValueError:
            is_accepted = False
        assert (next(iter(options)) in listed_options) == is_accepted, options


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("generate nural -o x.npz", "Did you mean 'neural'"),
        ("generate -o x.npz", "--spec"),
        ("generate neural --set hidden=3 -o x.npz", "hidden_size"),
        ("generate neural --set hidden_size -o x.npz", "NAME=VALUE"),
        ("generate neural --replicates 0 -o x.npz", "at least 1"),
        ("generate neural --replicates 2 -o x.csv", "one dataset"),
        ("generate neural -o x.txt", ".npz"),
        ("generate linear --samples 9 --features 3 -o missing/x.npz", "does not exist"),
        ("replay missing.npz", "missing.npz"),
    ],
)
def test_error_is_one_line_and_writes_no_file(tmp_path, capsys, command, message):
    assert main(command.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("spec_text", "message"),
    [
        ('{"dgp_key": "linear", "dgp_kwargs": ' + "[" * 10**6, "nested too deeply"),
        ('{"dgp_key": "linear", "dgp_kwargs": {"snr": 1' + "0" * 400 + "}}", "401 digits"),
        ('{"dgp_key": "linear", "dgp_kwargs": {"snr": 1, "snr": 2}}', "repeats the key 'snr'"),
        ('{"dgp_key": "linear", "dgp_kwargs": [1]}', "must be a dict"),
        (json.dumps({"dgp_key": [0] * 10**6}), "Unknown dgp_key"),
        (json.dumps({"dgp_key": "linear", "n_samples": 10**200}), "too large"),
    ],
    ids=range(6),
)
def test_malformed_spec_is_reported_in_one_short_line(capsys, spec_text, message):
    Path("spec.json").write_text(spec_text)
    assert main(["generate", "--spec", "spec.json", "-o", "x.npz"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert len(line) < 400


def test_generate_rejects_a_suite(capsys):
    suite_path = Path(sb.__file__).parent / "suites" / "hard-regression.json"
    for arguments in (["--spec", str(suite_path)], ["hard-regression"]):
        assert main(["generate", *arguments, "-o", "x.npz"]) == 1
        assert "is a suite, and generate takes one pipeline" in capsys.readouterr().err


def test_spec_with_test_features_requires_test_rows(capsys):
    entry = {"label": "a", "dgp_key": "linear", "n_samples": 5, "random_state": 0}
    entry["test_features"] = {"key": "ar1", "params": {"rho": 0.5}}
    Path("spec.json").write_text(json.dumps(entry))
    assert main(["generate", "--spec", "spec.json", "-o", "x.npz"]) == 1
    assert "needs n_test" in capsys.readouterr().err
    with pytest.raises(ValueError, match="needs n_test"):
        sb.BenchSuite({"entries": [entry]})


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends signals")
@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGHUP", "SIGKILL"])
def test_terminated_command_leaves_the_old_file_and_no_temp_file(tmp_path, signal_name):
    (tmp_path / "x.npz").write_text("old")
    command = [sys.executable, SCRIPT_DIRECTORY / "run_cli_with_default_sighup.py"]
    command += ["generate", "linear", "--replicates", "200000", "-o", "x.npz"]
    other_result = sb.BenchResult(np.ones((1, 1)), np.ones(1))
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not any(
            path.stat().st_size > 10**6 for path in tmp_path.glob(".x*")
        ):
            time.sleep(0.02)
        other_result.to_parquet("other")  # Each write removes the directory's stale temp files.
        assert list(tmp_path.glob(".x*"))  # That of a running process is not stale.
        process.send_signal(getattr(signal, signal_name))
        _, stderr = process.communicate(timeout=60)
        assert ("interrupted" in stderr) == (signal_name != "SIGKILL")
    if signal_name == "SIGKILL":
        other_result.to_parquet("other")
    assert {path.name for path in tmp_path.iterdir()} == {"x.npz", "other"}
    assert (tmp_path / "x.npz").read_text() == "old"
