"""Replicates as an npz file: a read gives the original data or one clear error."""

import json

import jax
import numpy as np
import pytest
from file_formats import assert_identical, generate_batch
from json_mutations import assert_success_or_concise_error, generate_mutations
from paths import DATA_DIRECTORY

import synthbench_jax as sb
from synthbench_jax.cli import main
from synthbench_jax.io import npz


@pytest.fixture(autouse=True)
def _use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def resave_npz(source_path, modify_array, save_arrays=np.savez):
    """Copy an npz file to x.npz, applying `modify_array(name, array)` to all but its metadata."""
    with np.load(source_path) as file:
        arrays = {
            name: array if name == "metadata" else modify_array(name, array)
            for name, array in file.items()
        }
    save_arrays("x.npz", **arrays)


@pytest.mark.parametrize(
    ("modify_array", "load_message", "replay_message"),
    [
        (lambda _, x: x[2:], "saved with 20 replicates", "saved with 20 replicates"),
        (lambda name, x: x[:, :5] if name in ("X", "y") else x, "of 12 rows", "of 12 rows"),
        (lambda name, x: x[..., :2] if name == "X" else x, "3 features", "3 features"),
        (lambda _, x: x[::-1], "edited or reordered", "differ from its replay"),
        (
            lambda name, x: x[:, ::-1] if name in ("X", "y") else x,
            "edited or reordered",
            "in X, y.",
        ),
        (
            lambda name, x: x * 2 if name == "params.weights.0" else x,
            "edited",
            "in params.weights.0.",
        ),
        (lambda name, x: x + 1 if name == "signal" else x, "edited", "in signal."),
    ],
)
def test_modified_npz_is_rejected(capsys, modify_array, load_message, replay_message):
    generate_batch().to_npz("original.npz")
    resave_npz("original.npz", modify_array)
    with pytest.raises(ValueError, match=load_message):
        sb.Replicates.from_npz("x.npz")
    assert main(["replay", "x.npz"]) == 1
    assert replay_message in capsys.readouterr().err


def test_compressed_fortran_order_copy_loads():
    batch = generate_batch()
    batch.to_npz("original.npz")
    resave_npz("original.npz", lambda _, x: np.asfortranarray(x), np.savez_compressed)
    assert_identical(sb.Replicates.from_npz("x.npz"), batch)
    assert main(["replay", "x.npz"]) == 0


def test_sliced_format_1_file_is_rejected():
    resave_npz(DATA_DIRECTORY / "format1-replicates.npz", lambda _, x: x[1:])
    with pytest.raises(ValueError, match="saved with 3 replicates"):
        sb.Replicates.from_npz("x.npz")


def test_float64_replicates_load_without_x64():
    with jax.enable_x64(True):
        batch = sb.BenchPipeline(sb.FriedmanDGP(dtype="float64")).replicates(2, 3, 5)
    batch.to_npz("x.npz")
    np.testing.assert_array_equal(sb.Replicates.from_npz("x.npz")[1].X, batch[1].X, strict=True)


def test_mutated_metadata_loads_or_raises_a_concise_error():
    generate_batch()[:2].to_npz("x.npz")
    with np.load("x.npz") as file:
        arrays = dict(file)
    for metadata in generate_mutations(json.loads(str(arrays["metadata"]))):
        np.savez("x.npz", **{**arrays, "metadata": json.dumps(metadata)})
        assert_success_or_concise_error(lambda: repr(sb.Replicates.from_npz("x.npz")))


def test_array_count_may_exceed_the_open_file_limit():
    resource = pytest.importorskip("resource")
    rng = np.random.default_rng(0)
    arrays = {f"layer{index}": rng.normal(size=(5, index % 4)) for index in range(1, 400)}
    arrays |= {"flags": rng.random(5) < 0.5}
    batches = [{name: x[rows] for name, x in arrays.items()} for rows in (slice(3), slice(3, 5))]
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        npz.write_batches("x.npz", batches, 5, {})
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    np.testing.assert_equal(npz.read_arrays("x.npz"), arrays)
