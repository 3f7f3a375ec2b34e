"""A host method's results and warnings depend neither on the workers nor on global state."""

import pickle
import random
import sys
import warnings

import joblib
import numpy as np
import pytest
from scipy import stats
from shared_study import assert_same_study, generate_first_elements, simulate_host_method

import synthbench_jax as sb


@pytest.fixture(scope="module")
def first_elements():
    return generate_first_elements()


def test_shared_generators_are_seeded_for_each_call_and_then_restored():
    numpy_generator = np.random.default_rng(0)
    legacy_generator = np.random.RandomState(0)
    python_generator = random.Random(0)
    instances = [numpy_generator, legacy_generator, python_generator]

    def draw_values(seed, data):
        return {
            "numpy_global": np.random.random(),
            "python_global": random.random(),
            "numpy_instance": numpy_generator.random(),
            "legacy_instance": legacy_generator.random(),
            "python_instance": python_generator.random(),
            "from_seed": np.random.RandomState(seed).random(),
        }

    def serialize_states():
        return pickle.dumps([np.random.get_state(), random.getstate(), *instances])

    initial_states = serialize_states()
    serial_study = simulate_host_method(draw_values)
    assert serialize_states() == initial_states
    for generator in (np.random, random, *instances):
        generator.random()
    assert_same_study(simulate_host_method(draw_values, n_jobs=2), serial_study)
    with joblib.parallel_config(backend="threading", n_jobs=2):
        assert_same_study(simulate_host_method(draw_values), serial_study)
    values = serial_study.to_pandas().loc[:, "numpy_global":].to_numpy()
    assert len(np.unique(values)) == values.size
    assert stats.kstest(values.ravel(), "uniform").pvalue > 0.001
    assert np.abs(np.corrcoef(values.T) - np.eye(6)).max() < 0.25


def test_spawned_and_scipy_generators_are_independent_on_any_workers():
    generator, seed_sequence = np.random.default_rng(0), np.random.SeedSequence(1)

    def draw_values(seed, data, normal=stats.norm):
        return {
            "spawned": generator.spawn(1)[0].random(),
            "sobol": stats.qmc.Sobol(1, rng=generator).random()[0, 0],
            "sequence": np.random.default_rng(seed_sequence.spawn(1)[0]).random(),
            "numpy": np.random.random(),
            "scipy": normal.cdf(normal.rvs()),
        }

    serial_study = simulate_host_method(draw_values, 100)
    assert_same_study(simulate_host_method(draw_values, 100, n_jobs=2), serial_study)
    values = serial_study.to_pandas().loc[:, "spawned":].to_numpy()
    assert len(np.unique(values)) == values.size
    assert stats.kstest(values.ravel(), "uniform").pvalue > 0.001
    assert generator.bit_generator.seed_seq.n_children_spawned == 0
    assert seed_sequence.n_children_spawned == 0


class ConvergenceWarning(UserWarning):
    pass


@pytest.mark.slow
def test_warnings_are_recorded_or_raised_on_any_workers(first_elements):
    def emit_warnings(seed, data):
        if data.X[0, 0] > 1:
            for _ in range(3):
                warnings.warn("did not converge", ConvergenceWarning, stacklevel=1)
        warnings.warn("a deprecated call", DeprecationWarning, stacklevel=1)
        warnings.simplefilter("ignore")  # This filter must not affect the next call.
        return {"x": data.X[0, 0], "log": np.isnan(np.log(data.X[0, 0]))}

    warned_replicates = np.flatnonzero(first_elements > 1).tolist()
    with warnings.catch_warnings(action="ignore"):
        lenient_study = simulate_host_method(emit_warnings)
        assert_same_study(simulate_host_method(emit_warnings, n_jobs=2), lenient_study)
        warnings.simplefilter("error", ConvergenceWarning)
        strict_study = simulate_host_method(emit_warnings)
        assert_same_study(simulate_host_method(emit_warnings, n_jobs=2), strict_study)
        with np.errstate(invalid="raise"):
            ok_count = simulate_host_method(emit_warnings, n_jobs=2).summary().n_ok[0]
        assert ok_count == ((first_elements >= 0) & (first_elements <= 1)).sum()
    assert lenient_study.warnings.iloc[:, 3:].to_numpy().tolist() == [
        [replicate, "ConvergenceWarning", "did not converge"] for replicate in warned_replicates
    ]
    summary = lenient_study.summary().set_index("measure")
    assert summary.value["warning_rate"] == len(warned_replicates) / 200
    assert summary.n_ok["x"] == 200
    assert lenient_study.failures.empty
    assert strict_study.warnings.empty
    assert strict_study.failures.replicate.tolist() == warned_replicates


def test_a_warning_from_an_import_belongs_to_no_replicate(tmp_path, monkeypatch):
    library_directory = tmp_path / "site-packages"
    library_directory.mkdir()
    (library_directory / "warns_on_import.py").write_text("import warnings; warnings.warn('hello')")
    monkeypatch.syspath_prepend(library_directory)

    def import_library(seed, data):
        import warns_on_import

        return {"x": len(warns_on_import.__name__)}

    with warnings.catch_warnings(action="default"):
        assert simulate_host_method(import_library, 5).warnings.empty
    del sys.modules["warns_on_import"]


def test_a_missing_package_stops_the_study_instead_of_counting_as_a_failure(first_elements):
    def import_rarely(seed, data):
        if data.X[0, 0] > 2:
            import absent_package  # noqa: F401
        return {"x": 0}

    replicate = (first_elements > 2).argmax()
    with pytest.raises(RuntimeError, match=f"'m' could not import.*replicate {replicate} "):
        simulate_host_method(import_rarely)


@pytest.mark.parametrize("truth", [0, {"a": 0, "b": 0}])
def test_a_scalar_nan_broadcasts_to_all_quantities_of_a_result(tmp_path, truth, first_elements):
    def fit_unless_separated(seed, data):
        if is_separated := abs(data.X[0, 0] - first_elements[0]) < 1:
            estimate = p_value = np.nan
        else:
            estimate, p_value = {"a": data.X[0, 0], "b": 1}, {"b": 0, "a": 1}
        return {"estimate": estimate, "p_value": p_value, "truth": truth, "separated": is_separated}

    study = simulate_host_method(fit_unless_separated)
    is_fitted = np.abs(first_elements - first_elements[0]) >= 1
    summary = study.summary().set_index(["quantity", "measure"])
    assert summary.value["a", "bias"] == pytest.approx(first_elements[is_fitted].mean(), abs=1e-6)
    assert summary.n_ok["b", "rejection_rate"] == is_fitted.sum()
    assert summary.value["0", "separated"] == (~is_fitted).mean()
    simulate_host_method(fit_unless_separated, 1, tmp_path)
    assert_same_study(simulate_host_method(fit_unless_separated, 200, tmp_path, n_jobs=2), study)


@pytest.mark.parametrize("nan_estimate", [np.nan, np.full(2, np.nan)])
@pytest.mark.parametrize("sign", [1, -1])
def test_nan_can_replace_named_estimates_when_truth_is_unnamed(nan_estimate, sign):
    def fit_or_fail(seed, data):
        frame = data.to_pandas()
        has_failed = sign * frame["__y__"][0] > 0
        estimate = nan_estimate if has_failed else frame.iloc[0, :2]
        return {"estimate": estimate, "truth": data.params.coef}

    rows = sb.simulate(sb.LinearDGP(coef=[1, 2]), {"m": sb.host(fit_or_fail)}, 30, 8).to_pandas()
    assert set(zip(rows.quantity, rows.truth, strict=True)) == {("feature_0", 1), ("feature_1", 2)}
    assert 5 < rows.estimate.isna().sum() / 2 < 25
