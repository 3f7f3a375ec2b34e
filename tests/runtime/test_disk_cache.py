"""Programs are cached between processes, and a stale one is never loaded."""

import json
import os
import pickle
import shutil
import stat
import subprocess
import threading
import zipfile
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from script_process import make_script_command, run_script

import synthbench_jax as sb
from synthbench_jax.runtime import cache_key, compiler, disk_cache, programs

CACHE_VARIABLE = disk_cache.ENVIRONMENT_VARIABLE
PACKAGE_DIRECTORY = Path(sb.__file__).parent
NOISE_PRESETS, EDITED_NOISE_PRESETS = "(0.1, 0.5, 1.0)", "(0.1, 5.0, 1.0)"


class WorkloadReport(NamedTuple):
    digest: str
    compile_count: int
    lowering_count: int


def run_workload(*args, **env):
    """Run a workload of count_compilations.py in a new process."""
    return WorkloadReport(*json.loads(run_script("count_compilations.py", *args, **env)))


def list_entries(directory):
    return sorted(Path(directory).rglob("*.program"))


def join_compiler_threads():
    for thread in threading.enumerate():
        if thread.name == compiler.THREAD_NAME:
            thread.join()


@pytest.fixture
def cache_root(tmp_path, monkeypatch, compiles):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path))
    yield tmp_path
    join_compiler_threads()


def run_without_memory_caches(compute, x):
    """Run `compute` as a new process would, with only the disk cache."""
    compiler.get_program.cache_clear()
    jax.clear_caches()
    result = np.asarray(programs.run_once(compute, np.float32(x))).tolist()
    join_compiler_threads()
    return result


def multiply_by_two(x, *_):
    return 2 * x


@pytest.mark.slow
def test_second_process_neither_lowers_nor_compiles(tmp_path):
    env = {"XDG_CACHE_HOME": str(tmp_path), CACHE_VARIABLE: ""}
    first, second = run_workload("pipeline", **env), run_workload("pipeline", **env)
    assert first.compile_count >= 4
    assert second == WorkloadReport(first.digest, 0, 0)
    assert {stat.S_IMODE(path.stat().st_mode) for path in list_entries(tmp_path)} == {0o600}
    directory = list_entries(tmp_path / "synthbench-jax")[0].parent
    assert stat.S_IMODE(directory.stat().st_mode) == 0o700


@pytest.mark.slow
def test_cached_program_that_calls_lapack_runs_in_a_new_process(tmp_path):
    first, second = (run_workload("lapack", SYNTHBENCH_JAX_CACHE=str(tmp_path)) for _ in range(2))
    assert second.digest == first.digest
    assert second.compile_count <= first.compile_count - 2


def test_edited_subclass_gets_a_new_entry(cache_root):
    def run_and_count_entries(scale, shift):
        table = np.full(3000, shift, np.float32)  # A printed program may elide so long a constant.

        class ShiftedDGP(sb.LinearDGP):
            def evaluate(self, params, X):
                return scale * X[:, 0] + jnp.asarray(table)[jnp.int32(X[:, 0] > 0)]

        result = sb.BenchPipeline(ShiftedDGP()).run(5, 1)
        np.testing.assert_allclose(result.signal, scale * result.X[:, 0] + shift, atol=1e-6)
        join_compiler_threads()
        return len(list_entries(cache_root))

    counts = [run_and_count_entries(*args) for args in [(1, 0), (1, 0), (2, 0), (2, 5)]]
    assert counts == [1, 1, 2, 3]


def test_programs_that_read_different_arguments_have_different_keys(cache_root):
    pair = np.float32(1), np.float32(2)
    for index in (0, 1):
        assert programs.run_once(lambda args, *_, index=index: args[index] + 1, pair) == 2 + index
        join_compiler_threads()


def test_program_with_a_python_callback_is_not_cached(cache_root):
    def add_one_in_python(x, *_):
        return jax.pure_callback(lambda x: x + np.float32(1), x, x)

    assert run_without_memory_caches(add_one_in_python, 1) == 2
    assert not list_entries(cache_root)


@pytest.mark.parametrize(
    "change_environment",
    [
        lambda patch: patch.setattr(jax, "__version__", "9.9.9"),
        lambda patch: patch.setattr("jaxlib.__version__", "9.9.9"),
        lambda patch: patch.setattr(cache_key, "_describe_processor", lambda: "without avx512f"),
        lambda patch: patch.setattr(cache_key, "count_visible_cores", lambda: 97),
        lambda patch: patch.setenv("XLA_FLAGS", "--xla_cpu_max_isa=AVX2"),
    ],
    ids=["jax", "jaxlib", "processor", "cores", "flags"],
)
def test_other_software_or_hardware_gets_a_separate_entry(
    cache_root, monkeypatch, compiles, change_environment
):
    assert run_without_memory_caches(multiply_by_two, 1) == 2
    with monkeypatch.context() as patch:
        change_environment(patch)
        assert run_without_memory_caches(multiply_by_two, 2) == 4
    compiles.clear()
    assert run_without_memory_caches(multiply_by_two, 3) == 6
    assert (len(list_entries(cache_root)), compiles) == (2, [])


@pytest.mark.slow
def test_edited_package_gets_new_entries(tmp_path):
    package_copy = shutil.copytree(PACKAGE_DIRECTORY, tmp_path / "synthbench_jax")
    env = {"PYTHONPATH": str(tmp_path), "PYTHONSAFEPATH": "1", CACHE_VARIABLE: str(tmp_path)}
    original = run_workload("dataset", **env)
    path = package_copy / "dgps/families/linear.py"
    path.write_text(path.read_text("utf-8").replace(NOISE_PRESETS, EDITED_NOISE_PRESETS), "utf-8")
    assert run_workload("dataset", **env).digest != original.digest


def test_corrupt_entry_is_recompiled_and_replaced(cache_root, compiles):
    run_without_memory_caches(multiply_by_two, 1)
    (path,) = list_entries(cache_root)
    contents = path.read_bytes()
    invalid_entry = pickle.loads(contents[32:])._replace(serialized=b"not a program")
    bit_flipped = contents[:-99] + bytes([contents[-99] ^ 1]) + contents[-98:]
    corruptions = [
        lambda: path.write_bytes(b""),
        lambda: path.write_bytes(contents[:999]),
        lambda: path.write_bytes(bit_flipped),
        lambda: disk_cache.store_entry(path.parent, path.stem, invalid_entry),
    ]
    if os.name == "posix":  # Windows has no permission bits.
        corruptions.append(lambda: path.chmod(0o666))
    for corrupt_entry in corruptions:
        corrupt_entry()
        compiles.clear()
        assert (run_without_memory_caches(multiply_by_two, 2), len(compiles)) == (4, 1)
        path.chmod(0o600)
        assert (run_without_memory_caches(multiply_by_two, 3), len(compiles)) == (6, 1)


@pytest.mark.skipif(os.name != "posix", reason="needs permission bits")
def test_unusable_directory_only_disables_the_cache(cache_root, monkeypatch):
    directory = disk_cache.get_cache_directory()
    for mode in (0o500, 0o777):
        directory.chmod(mode)
        assert run_without_memory_caches(multiply_by_two, 1) == 2
    (cache_root / "file").touch()
    for setting in (str(cache_root / "file"), "off"):
        monkeypatch.setenv(CACHE_VARIABLE, setting)
        assert disk_cache.get_cache_directory() is None
        assert run_without_memory_caches(multiply_by_two, 1) == 2
    assert not list_entries(cache_root)


def test_only_least_recently_used_entries_are_evicted(cache_root, monkeypatch):
    monkeypatch.setattr(disk_cache, "MAX_BYTES", 10_000)
    directory = disk_cache.get_cache_directory()
    (directory / "notes.txt").write_bytes(bytes(20_000))
    for index in range(30):
        disk_cache.store_entry(directory, str(index), bytes(1000))
        os.utime(directory / f"{index}.program", (index, index))
        assert disk_cache.load_entry(directory, "0") == bytes(1000)
    assert {path.stem for path in list_entries(cache_root)} == {"0", *map(str, range(22, 30))}
    assert (directory / "notes.txt").exists()


@pytest.mark.slow
def test_concurrent_writers_leave_valid_entries_and_no_temporary_files(tmp_path):
    env = {**os.environ, CACHE_VARIABLE: str(tmp_path)}
    command = make_script_command("count_compilations.py", "dataset")
    writers = [subprocess.Popen(command, env=env, stdout=subprocess.PIPE) for _ in range(2)]
    (digest,) = {json.loads(writer.communicate()[0])[0] for writer in writers}
    assert run_workload("dataset", **env) == WorkloadReport(digest, 0, 0)
    assert len(list(tmp_path.glob("*/*"))) == len(list_entries(tmp_path))


@pytest.mark.slow
def test_subclass_uses_the_value_that_a_variable_has_at_the_call():
    settings = {"scale": 1.0}

    class ScaledDGP(sb.LinearDGP):
        def evaluate(self, params, X):
            return settings["scale"] * X[:, 0]

    class ShiftCorruptor(sb.BaseCorruptor):
        def apply(self, key, X, data):
            return X + settings["scale"]

    pipeline, outputs = sb.BenchPipeline(ScaledDGP(), [ShiftCorruptor()]), {}
    for scale in (1.0, 2.0):
        settings["scale"] = scale
        outputs[scale] = pipeline.run(5, 1), pipeline.replicates(2, 5, 1)
    settings["scale"] = 3.0
    for scale, (result, batch) in outputs.items():
        for data in (result, batch[1]):
            np.testing.assert_allclose(data.signal, scale * data.X_clean[:, 0], rtol=1e-6)
            np.testing.assert_allclose(data.X - data.X_clean, scale, rtol=1e-6)
            assert data.metadata["snr"] == pytest.approx(4 * scale**2, rel=0.02)
    data = ScaledDGP()(jax.random.key(0), 5, 1)
    np.testing.assert_allclose(data.signal, 3 * data.X[:, 0], rtol=1e-6)


@pytest.mark.slow
def test_program_from_the_jax_compilation_cache_runs_in_later_processes(tmp_path):
    env = {
        CACHE_VARIABLE: str(tmp_path / "programs"),
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    expected = run_workload("batch", **env).digest
    shutil.rmtree(tmp_path / "programs")
    assert [run_workload("batch", **env).digest for _ in range(2)] == [expected] * 2


@pytest.mark.slow
def test_edited_package_in_a_zip_file_gets_new_entries(tmp_path):
    def run_from_archive(noise_presets):
        with zipfile.ZipFile(tmp_path / "package.zip", "w") as archive:
            for path in PACKAGE_DIRECTORY.rglob("*.py"):
                source_code = path.read_text("utf-8").replace(NOISE_PRESETS, noise_presets)
                archive.writestr(path.relative_to(PACKAGE_DIRECTORY.parent).as_posix(), source_code)
        env = {"PYTHONPATH": str(tmp_path / "package.zip"), CACHE_VARIABLE: str(tmp_path)}
        return run_workload("dataset", ".zip", **env, PYTHONSAFEPATH="1").digest

    assert run_from_archive(NOISE_PRESETS) != run_from_archive(EDITED_NOISE_PRESETS)
