"""`grid`, and the access of methods to the DGP of their condition."""

import threading

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from script_process import run_script
from shared_study import assert_same_study

import synthbench_jax as sb
from synthbench_jax.generation.request import DatasetRequest
from synthbench_jax.studies.methods.jax_tracing import JaxMethod


def report_shape(key, data):
    return {"n": data.X.shape[0], "p": data.X.shape[1], "x": data.X[0, 0]}


def make_linear_dgp(snr):
    return sb.LinearDGP(snr=snr)


@pytest.mark.filterwarnings("default:divide")
def test_factors_keep_their_types_in_every_table_and_file(tmp_path):
    levels = {
        "snr": np.array([0.5, 2]),
        "count": range(2),
        "flag": [True],
        "text": ["1"],
        "depth": [None, 3],
        "layers": [[4, 2]],
        "rate": [np.inf],
        "noise": {"heavy": object()},
        "features": [sb.AR1(0.5)],
        "family": [sb.TreeDGP],
    }

    def divide_by_zero(seed, data):
        return {"rate": np.float64(1) / (data.X[0, 0] > 0)}

    conditions = sb.grid(lambda snr, **_: make_linear_dgp(snr), **levels)
    study = sb.simulate(
        conditions, {"m": sb.host(divide_by_zero)}, 20, 8, 2, checkpoint=tmp_path / "c"
    )
    study.save(tmp_path / "s.zip")
    for path in ("c", "s.zip"):
        assert_same_study(study, sb.Study.load(tmp_path / path))
    for frame in (study.summary(), study.to_pandas(), study.failures, study.warnings):
        assert list(frame)[:13] == ["condition", *levels, "n_samples", "method"]
        assert [frame[x].dtype.kind for x in ("snr", "count", "flag", "depth")] == [*"fibO"]
        assert frame.depth.unique().tolist() == [None, 3]
        expected = [0.5, 0, True, "1", None, (4, 2), np.inf, "heavy", "AR1(rho=0.5)", "TreeDGP"]
        assert frame[list(levels)].iloc[0].tolist() == expected
    assert set(study.to_pandas().rate_result) == {1, np.inf}


@pytest.mark.slow
def test_size_factors_are_passed_to_make_only_if_it_has_the_parameter():
    def make_dgp(n_features):
        return None if n_features == 4 else sb.LinearDGP(coef=np.ones(n_features))

    conditions = sb.grid(make_dgp, n_features=[2, 3, 4], n_samples=[8, 12])
    renamed = {f"a {name}": condition for name, condition in conditions.items()}
    rows = sb.simulate(renamed, {"m": sb.host(report_shape)}, 3).to_pandas()
    assert set(zip(rows.n, rows.p, strict=True)) == {(8, 2), (8, 3), (12, 2), (12, 3)}
    assert (rows.n == rows.n_samples).all() and (rows.p == rows.n_features).all()
    with pytest.raises(ValueError, match="n_features is a factor"):
        sb.simulate(conditions, {"m": report_shape}, 3, n_features=2)
    with pytest.raises(TypeError, match="needs n_samples"):
        sb.simulate(sb.LinearDGP(), {"m": report_shape}, 3)


def test_an_extended_grid_computes_only_its_new_cells(tmp_path):
    calls = []

    def record_snr(seed, data):
        calls.append(data.dgp.snr)
        return {"y": data.y[0]}

    def run_study(checkpoint, **levels):
        conditions = sb.grid(lambda snr, k: make_linear_dgp(snr), **levels)
        return sb.simulate(conditions, {"m": sb.host(record_snr)}, 30, 8, 2, checkpoint=checkpoint)

    run_study(tmp_path, snr=[1, 2], k=[0])
    calls.clear()
    extended_study = run_study(tmp_path, k=[0], snr=[1.0, 2.0, 2.5])
    assert calls.count(2.5) == 30 and len(calls) < 40
    assert_same_study(extended_study, run_study(None, k=[0], snr=[1.0, 2.0, 2.5]))


@pytest.mark.parametrize(
    ("make", "levels", "message"),
    [
        (make_linear_dgp, {}, "at least one factor"),
        (make_linear_dgp, {"snr": 1}, "snr must be a list"),
        (make_linear_dgp, {"snr": [1, 1.0]}, "duplicates"),
        (make_linear_dgp, {"snr": [np.nan]}, "cannot be stored"),
        (make_linear_dgp, {"snr": [lambda: 0]}, "Label the levels with a dict"),
        (make_linear_dgp, {"snr": [-1]}, "grid was building the condition snr=-1"),
        (make_linear_dgp, {"snr": [1], "rho": [0]}, "unexpected keyword argument 'rho'"),
        (make_linear_dgp, {"method": ["a"]}, "have a column 'method'"),
        (make_linear_dgp, {"snr": [1], "n_samples": [1.5]}, "n_samples must be an int"),
        (lambda a: sb.LinearDGP(), {"a": [1, "1"]}, "both named"),
        (lambda a: None, {"a": [1]}, "None for every combination"),
        (lambda a: sb.LinearDGP, {"a": [1]}, "return value of make for a=1 must be"),
        (sb.LinearDGP(), {"snr": [1]}, "takes a function"),
    ],
)
def test_an_invalid_grid_raises(make, levels, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sb.grid(make, **levels)


def test_a_condition_name_omits_the_values_of_a_resampled_table():
    distribution = sb.Resampled(np.array([[123.0], [456.0]]))
    (name,) = sb.grid(lambda features: sb.LinearDGP(features=features), features=[distribution])
    assert "Resampled" in name and "123" not in name


def read_dgp(key, data):
    signal_error = data.dgp.signal(data.params, data.test.X) - data.test.signal
    rhos = {"rho": data.dgp.features.rho, "test_rho": data.test.dgp.features.rho}
    return {"signal_error": jnp.abs(signal_error).max(), "snr": data.dgp.snr, **rhos}


def make_shifted_pipeline(a, b):
    """Return a pipeline with snr=a, and the AR(1) correlation b in training but -b in testing."""
    return sb.BenchPipeline(sb.LinearDGP(snr=a, features=sb.AR1(b)), test_features=sb.AR1(-b))


def test_jax_and_host_methods_receive_the_dgp_of_their_condition():
    conditions = sb.grid(make_shifted_pipeline, a=[1, 4], b=[0.25, 0.5])
    methods = {"jax": read_dgp, "jit": jax.jit(read_dgp), "host": sb.host(read_dgp)}
    rows = sb.simulate(conditions, methods, 3, 8, 2, n_test=4).to_pandas()
    assert len(rows) == 36 and rows.signal_error.max() < 1e-5
    np.testing.assert_array_equal(rows[["snr", "rho"]], rows[["a", "b"]])
    np.testing.assert_array_equal(rows.test_rho, -rows.b)
    assert read_dgp(0, make_shifted_pipeline(4, 0.5).run(8, 2, n_test=4))["test_rho"] == -0.5


def test_a_method_with_a_broad_except_clause_receives_the_dgp():
    def read_snr_or_default(key, data):
        try:
            return {"snr": data.dgp.snr}
        except Exception:
            return {"snr": -1}

    assert (
        sb.simulate(make_linear_dgp(3), {"m": read_snr_or_default}, 2, 8, 2).summary().value.item()
        == 3
    )


def test_cells_of_one_shape_share_their_programs(compiles):
    def count_compilations(level_count):
        conditions = sb.grid(
            make_shifted_pipeline, a=range(1, 1 + level_count), b=np.linspace(0.1, 0.6, level_count)
        )
        compiles.clear()
        sb.simulate(conditions, {"reads": read_dgp, "other": report_shape}, 5, 9, 3, n_test=5)
        return len(compiles)

    assert count_compilations(1) >= 3
    assert count_compilations(4) == 0


def test_an_unpicklable_dgp_raises_only_if_a_method_reads_it():
    class UnpicklableFunction:
        def __init__(self):
            self.lock = threading.Lock()

        def __call__(self, X):
            return X[:, 0]

    dgp = sb.FunctionDGP(UnpicklableFunction())
    method = sb.host(lambda seed, data: {"x": data.X[0, 0]})
    assert sb.simulate(dgp, {"m": method}, 4, 8, 2, n_jobs=2).failures.empty
    with pytest.raises(RuntimeError, match=r"data\.dgp cannot be sent"):
        sb.simulate(dgp, {"m": sb.host(lambda seed, data: {"x": data.dgp})}, 4, 8, 2, n_jobs=2)


@pytest.mark.slow
def test_workers_start_jax_lazily_and_receive_a_class_defined_in_the_script():
    assert run_script("read_dgp_in_workers.py").split() == ["7.0", "40.0"]


def test_a_grid_can_be_merged_with_named_conditions():
    conditions = sb.grid(make_linear_dgp, snr=[1]) | {"no factors": sb.LinearDGP()}
    study = sb.simulate(conditions, {"m": sb.host(report_shape)}, 2, 8, 2)
    assert study.summary().snr.unique().tolist() == [1, None]
    assert isinstance(study.table("x"), pd.DataFrame) and study.table("x").shape == (2, 1)


@pytest.mark.slow
@pytest.mark.parametrize("function_seed", [None, 3])
def test_expensive_computation_is_hoisted_only_if_the_function_seed_is_fixed(function_seed):
    def compute_expensive_mean(key, data):
        expensive = jnp.cos(data.params.coef[0] * jnp.linspace(0, data.dgp.snr, 2**19)).mean()
        return {"expensive": expensive, "mixed": expensive + data.X[0, 0]}

    conditions = sb.grid(lambda snr: sb.LinearDGP(snr=snr, random_state=function_seed), snr=[1, 2])
    for snr, rows in (
        sb.simulate(conditions, {"m": compute_expensive_mean}, 40, 8, 2).to_pandas().groupby("snr")
    ):
        pipeline = conditions[f"snr={snr}"].pipeline
        batch = pipeline.replicates(40, 8, 2)
        expected = np.sinc(np.asarray(batch.params.coef[:, 0], float) * snr / np.pi)
        np.testing.assert_allclose(rows.expensive, expected, atol=1e-4)
        np.testing.assert_allclose(rows.mixed, expected + np.asarray(batch.X[:, 0, 0]), atol=1e-4)
    work = (
        JaxMethod("m", compute_expensive_mean)
        .trace_for_request(DatasetRequest(pipeline, 8, 2, 0))
        .operation_count
    )
    assert (work < 2**10) == (function_seed is not None)


def test_reading_absent_test_rows_adds_a_note_about_n_test():
    with pytest.raises(AttributeError) as error_info:
        sb.simulate(make_linear_dgp(1), {"m": lambda key, data: {"x": data.test.y.mean()}}, 2, 8)
    assert "data.test is None unless you pass n_test." in error_info.value.__notes__


def test_all_quantities_are_strings_if_any_has_a_string_label(tmp_path):
    def return_labelled_values(key, data):
        return {"x": {"b": data.X[0, 0], "a": data.X[0, 1]}, "y": data.y[0]}

    study = sb.simulate(
        make_linear_dgp(1), {"named": return_labelled_values, "unlabelled": report_shape}, 5, 8
    )
    for frame in (study.summary(), study.to_pandas()):
        frame.sort_values("quantity").to_parquet(tmp_path / "x")
        assert list(pd.read_parquet(tmp_path / "x").quantity.unique()) == ["0", "a", "b"]
    with pytest.raises(ValueError, match="the levels in the selected results, got 'y'"):
        study.table(["x", "y"], where={"quantity": "a"})
    assert study.table("y", where={"quantity": 0}).equals(study.table("y", where={"quantity": "0"}))


def test_rounding_error_is_removed_from_float_levels():
    def make_grid(a):
        return sb.grid(lambda a: sb.LinearDGP(snr=a), a=a)

    assert make_grid(np.arange(0.1, 0.35, 0.1)) == make_grid([0.1, 0.2, 0.3])
    assert make_grid([1 / 3]).popitem()[1].factors == {"a": 1 / 3}
