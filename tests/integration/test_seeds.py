"""A seed always gives the same data, through every interface."""

import json

import golden
import golden_components
import jax
import numpy as np
import pytest
from helpers import KEY, assert_same_data
from paths import DATA_DIRECTORY
from script_process import run_script

import synthbench_jax as sb

GOLDEN = json.loads((DATA_DIRECTORY / "golden.json").read_text())


@pytest.mark.case_table(quick=4)
@pytest.mark.parametrize("case", GOLDEN, ids=lambda case: case["spec"]["label"])
def test_a_seed_keeps_its_data(case):
    result = sb.BenchPipeline.from_spec(case["spec"]).run(
        12, 5, random_state=2**63 + 5, replicate=3
    )
    assert result.metadata["stream_version"] == 2
    np.testing.assert_allclose(result.X[-2:], np.array(case["X"], float), rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(result.y, case["y"], rtol=1e-5, atol=2e-5)


TABLE_LINES = (DATA_DIRECTORY / "golden.jsonl").read_text().splitlines()
TABLE = {case["label"]: case for case in map(json.loads, TABLE_LINES)}
SPECS = dict(golden.iterate_specs())


@pytest.mark.case_table(slow=16)
@pytest.mark.parametrize(
    ("family", "task", "noise", "features"), [label.split("-") for label in TABLE]
)
def test_a_seed_keeps_its_data_and_truth_under_every_option(family, task, noise, features):
    assert len(TABLE) == len(SPECS)
    case = TABLE[f"{family}-{task}-{noise}-{features}"]
    spec = SPECS[case["label"]]
    if spec["dgp_key"] in ("friedman", "geometric"):  # Shuffled, their default is now "matched".
        spec = {**spec, "dgp_kwargs": {**spec["dgp_kwargs"], "padding": "normal"}}
    for name, values in golden.measure_spec(spec).items():
        # Solved values stop at their solver's tolerance, so rounding moves them further.
        tolerance = 3e-4 if name in ("solved", "truth") else 2e-5
        np.testing.assert_allclose(values, case[name], rtol=tolerance, atol=tolerance, err_msg=name)


COMPONENT_CASES = golden_components.make_cases()
COMPONENT_RECORDS = golden_components.load_records()


@pytest.mark.case_table(quick=1, slow=11)
@pytest.mark.parametrize(("kind", "variant"), [label.split("-", 1) for label in COMPONENT_CASES])
def test_a_seed_keeps_its_data_under_every_component(kind, variant):
    label = f"{kind}-{variant}"
    observed = golden_components.measure_case(label, COMPONENT_CASES[label])
    for name, expected in COMPONENT_RECORDS[label].items():
        tolerance = 3e-4 if name.startswith(("solved", "floor")) else 2e-5
        np.testing.assert_allclose(
            observed.get(name, np.nan), expected, rtol=tolerance, atol=tolerance, err_msg=name
        )


@pytest.mark.slow
def test_global_flags_change_nothing_and_the_library_changes_no_global_state():
    case = GOLDEN[-1]
    flags = {
        "JAX_ENABLE_X64": "1",
        "JAX_DEFAULT_PRNG_IMPL": "rbg",
        "JAX_THREEFRY_PARTITIONABLE": "0",
        "JAX_RANDOM_SEED_OFFSET": "7",
    }
    X, y = json.loads(
        run_script("generate_under_global_flags.py", json.dumps(case["spec"]), **flags)
    )
    np.testing.assert_allclose(X, np.array(case["X"], float), rtol=1e-5, atol=1e-5)
    assert y == case["y"]


@pytest.mark.slow
def test_a_replicate_depends_only_on_its_index():
    pipeline = sb.BenchPipeline(sb.PolynomialDGP("high", n_classes=4), [sb.MissingDataCorruptor()])
    all_replicates = pipeline.replicates(700, 500, 10, random_state=4)
    assert_same_data(pipeline.run(500, 10, 4, replicate=613), all_replicates[613])
    assert_same_data(pipeline.replicates(7, 500, 10, 4, start=300), all_replicates[300:307])
    np.testing.assert_array_equal(pipeline.replicates(700, 500, 10, 4).X, all_replicates.X)
    for batch in pipeline.batches(700, 500, 10, 4, batch_size=333):
        assert_same_data(batch, all_replicates[batch.start : batch.start + len(batch)])
    keys = jax.vmap(lambda i: sb.replicate_key(4, i))(np.arange(700, dtype=np.uint32))
    vmapped = jax.vmap(lambda key: pipeline(key, 500, 10))(keys)
    np.testing.assert_allclose(vmapped.X, all_replicates.X, atol=1e-6)
    np.testing.assert_allclose(
        vmapped.params.cuts, all_replicates.params.cuts, rtol=1e-4, atol=1e-4
    )
    assert (np.asarray(vmapped.y) != np.asarray(all_replicates.y)).mean() < 1e-5


@pytest.mark.parametrize("n", [20_000, 20_003])
def test_a_tall_dataset_made_in_blocks_has_the_same_rows(n):
    pipeline = sb.BenchPipeline(sb.LinearDGP())
    tall, short = pipeline.run(n, 200), pipeline.run(8001, 200)
    assert_same_data(sb.BenchResult(tall.X[:8001], tall.y[:8001]), short)
    np.testing.assert_allclose(tall.X[:, :3], pipeline.run(n, 3).X, atol=1e-6)
    np.testing.assert_allclose(pipeline.dgp.signal(tall.params, tall.X), tall.signal, atol=2e-5)


def test_all_seeds_and_replicates_differ():
    pipeline = sb.BenchPipeline(sb.LinearDGP())
    seeds = [0, 1, 2**31, 2**32, 2**32 + 1, np.int64(2**40), 2**63, np.uint64(2**64 - 1)]
    assert len({pipeline.run(2, 2, seed).X.tobytes() for seed in seeds}) == len(seeds)
    X = np.asarray(pipeline.replicates(10**6, 2, 2).X).reshape(10**6, 4)
    assert len(np.unique(X.view("V16"))) == 10**6


def test_a_function_seed_fixes_the_function_and_the_run_draws_the_rows():
    dgp = sb.LinearDGP("high", random_state=2**40)
    batch = sb.BenchPipeline(dgp).replicates(2, 5, 3, random_state=1)
    coef = batch[0].params.coef
    for params in (batch[1].params, dgp(KEY, 5, 3).params, dgp.generate(5, 3).params):
        np.testing.assert_allclose(params.coef, coef, rtol=1e-6)
    assert not np.allclose(dgp.init(KEY, 3).coef, coef)
    assert_same_data(dgp.generate(5, 3), sb.BenchPipeline(dgp).run(5, 3, 2**40))
    options = batch[1].metadata["dgp_params"]
    assert (options["random_state"], options["function_seed"], options["replicate"]) == (
        1,
        2**40,
        1,
    )

    unseeded = sb.LinearDGP("high")
    unseeded_batch = sb.BenchPipeline(unseeded).replicates(2, 5, 3, random_state=1)
    np.testing.assert_array_equal(unseeded_batch.X, batch.X)
    assert not np.allclose(unseeded_batch[0].params.coef, unseeded_batch[1].params.coef)
    assert_same_data(unseeded.generate(5, 3), unseeded.replace(random_state=0).generate(5, 3))


def test_typed_and_legacy_keys_agree_and_any_kind_works():
    dgp = sb.LinearDGP()
    assert_same_data(dgp(jax.random.PRNGKey(0), 5, 3), dgp(KEY, 5, 3))
    assert_same_data(dgp.sample(KEY, dgp.init(KEY, 3), 5), dgp(KEY, 5, 3))
    a, b = jax.random.split(jax.random.key(0, impl="rbg"))
    assert not np.allclose(dgp(a, 5, 3).X, dgp(b, 5, 3).X)


@pytest.mark.slow
def test_a_new_seed_count_function_seed_or_rate_compiles_nothing(compiles):
    def run_every_interface(seed, rate, severity):
        dgp = sb.PolynomialDGP("low", "classification", seed, rate, noise_std=rate)
        corruptors = [sb.CollinearityCorruptor(severity), sb.MissingDataCorruptor(severity, rate)]
        pipeline = sb.BenchPipeline(dgp, corruptors, [sb.LabelNoiseCorruptor(rate)])
        assert pipeline.run(21, 4, seed, replicate=seed % 9).metadata
        assert pipeline.replicates(3 + seed % 999, 21, 4, seed, start=seed % 7)[1].metadata
        pipeline(KEY, 21, 4)

    run_every_interface(1, 0.2, "low")
    assert compiles
    compiles.clear()
    run_every_interface(2**50, 0.35, "high")
    assert not compiles


def test_a_short_script_imports_no_large_library():
    modules = run_script("list_modules_after_generate.py").split()
    assert "synthbench_jax" in modules
    assert not {"flax", "pandas", "scipy.stats", "msgspec"} & set(modules)
    assert not {"polars", "narwhals", "pyarrow", "psutil", "distributed"} & set(modules)


def test_float64_is_real_or_rejected():
    pipeline = sb.BenchPipeline(sb.LinearDGP("high", dtype="float64"))
    with pytest.raises(ValueError, match="x64"):
        pipeline.run(5, 3)
    with jax.enable_x64(True):
        data = pipeline.replicates(600, 500, 10)[599]
    assert data.X.dtype == data.y.dtype == np.float64
    np.testing.assert_allclose(data.signal, data.X @ data.params.coef, atol=1e-14)
    assert data.metadata["snr"] == pytest.approx((data.params.coef**2).sum(), rel=1e-14)
