"""Properties that must hold for any valid configuration."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from helpers import CASES, assert_same_data, make_dgp
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import synthbench_jax as sb

LEVELS = st.sampled_from(["low", "medium", "high"])
RATES = st.integers(0, 1000).map(lambda k: k / 1000)
SEEDS = st.integers(0, 2**64 - 1)
SEEDED_SETTINGS = settings(
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=[HealthCheck.too_slow],
)


@st.composite
def draw_dgp(draw, cases):
    key, task = draw(st.sampled_from(cases))
    options = {"shuffle_features": draw(st.booleans()), "random_state": draw(st.none() | SEEDS)}
    if key not in ("neural", "function"):
        options["complexity"] = draw(LEVELS)
    if key not in ("friedman", "geometric"):
        options["features"] = draw(
            st.none() | st.floats(-0.9, 0.9).map(sb.AR1) | st.floats(0, 0.9).map(sb.Equicorrelated)
        )
    noise_options = [None, "noise_std"] if key == "geometric" else [None, "noise_std", "snr"]
    if noise_option := draw(st.sampled_from(noise_options)):
        options[noise_option] = draw(st.floats(0.05, 20))
    return make_dgp(key, task, **options)


@pytest.mark.case_table(slow=1)
@pytest.mark.parametrize("cases", [CASES[::2], CASES[1::2]])
@settings(SEEDED_SETTINGS, max_examples=6)
@given(st.data(), st.integers(1, 70), st.integers(5, 9), SEEDS, RATES, st.integers(0, 4))
def test_any_pipeline_meets_its_rates_and_survives_files(cases, data, n, p, seed, rate, i):
    dgp = data.draw(draw_dgp(cases))
    pipeline = sb.BenchPipeline(
        dgp, [sb.MissingDataCorruptor(proportion=rate)], [sb.LabelNoiseCorruptor(rate, 0.1)]
    )
    result = pipeline.run(n, p, seed, i)
    assert np.isfinite(result.X_clean).all()
    assert np.isfinite(result.y).all()
    assert (np.abs(np.isnan(result.X).sum(0) - rate * n) <= 0.5 + 1e-9).all()
    if dgp.task_type == "classification":
        assert abs((result.y != result.y_clean).sum() - rate * n) <= 0.5 + 1e-9
        assert set(result.y) <= set(range(dgp.n_classes))
    assert sum(result.metadata["signal_feature_importances"].values()) == 1.0
    assert_same_data(pipeline.replicates(5, n, p, seed)[i], result)

    with tempfile.TemporaryDirectory() as directory:
        result.to_csv(Path(directory, "x.csv"))
        sb.BenchResult.from_csv(Path(directory, "x.csv")).to_parquet(Path(directory, "x.parquet"))
        loaded = sb.BenchResult.from_json(
            sb.BenchResult.from_parquet(Path(directory, "x.parquet")).to_json()
        )
    assert loaded.metadata == result.metadata
    for other in (loaded, sb.replay(loaded.metadata)):
        np.testing.assert_array_equal(other.X, result.X, strict=True)
        np.testing.assert_array_equal(other.y, result.y, strict=True)


@settings(SEEDED_SETTINGS, max_examples=150)
@given(st.lists(st.floats(-1e300, 1e300, allow_subnormal=False), min_size=13, max_size=13))
def test_bins_keep_order_and_ties_for_any_column(column):
    values = np.array(column)
    bins = sb.CategoricalCorruptor().corrupt(values[:, None], {}, 0)[0][:, 0]
    edges = np.sort(values)[[3, 5, 8, 10]]
    np.testing.assert_array_equal(
        bins, np.where(values == values.min(), 0, np.digitize(values, edges))
    )


@st.composite
def draw_range(draw, values):
    return tuple(sorted([draw(values), draw(values)]))


@pytest.mark.slow
@settings(SEEDED_SETTINGS, max_examples=25)
@given(
    draw_range(st.floats(1e-3, 1e3)),
    st.floats(0, 1),
    draw_range(st.floats(0.01, 0.9)),
    RATES,
    SEEDS,
)
def test_any_prior_gives_valid_tasks(snr, categorical, missing, weight, seed):
    prior = sb.TaskPrior(
        [sb.TreeDGP(), sb.PolynomialDGP()],
        weights=[weight, 1 - weight],
        n_features=(1, 4),
        n_classes=(2, 6),
        snr=snr,
        categorical=categorical,
        missing=missing,
    )
    for task in sb.BenchPipeline(prior).replicates(40, 50, random_state=seed):
        assert task.y.min() >= 0 and task.class_mask[task.y].all()
        assert np.isfinite(task.X_clean).all() and not task.X[:, ~task.feature_mask].any()
        np.testing.assert_allclose(task.truth["proba"] @ task.class_mask, 1, atol=1e-5)
        assert 0.999 * snr[0] <= task.params.snr <= 1.001 * snr[1]


@pytest.mark.slow
@settings(SEEDED_SETTINGS, max_examples=15)
@given(st.floats(0.02, 0.9), st.floats(0.1, 1.5), st.floats(-0.8, 0.8), SEEDS)
def test_any_solved_outcome_meets_its_target(target, slope, rho, seed):
    features = sb.Copula([sb.dist.Uniform(-1, 1), sb.dist.Bernoulli(0.3)], sb.AR1(rho))
    f = sb.LinearDGP(coef=[slope, -slope])

    def generate(dgp):
        return sb.BenchPipeline(dgp.replace(features=features)).run(50_000, random_state=seed)

    indicators = [
        generate(f.replace(outcome=sb.Logistic(target))).y,
        generate(f.replace(outcome=sb.Counts(target))).y,
        1 - generate(f.replace(outcome=sb.Survival(sb.dist.Weibull(2, 1), target))).event,
        generate(sb.CausalDGP(0, 1, log_odds=f, treated_share=target)).treatment,
    ]
    for values in indicators:
        assert abs(values.mean() - target) < 5 * values.std() / 50_000**0.5


LABELS = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=5)
)


@settings(SEEDED_SETTINGS, max_examples=30)
@given(
    st.lists(
        LABELS | st.tuples(LABELS, LABELS), min_size=1, max_size=3, unique_by=(str, lambda x: x)
    )
)
def test_any_levels_are_restored_from_a_file_and_fill_a_table(levels):
    conditions = sb.grid(lambda a: sb.LinearDGP(), a=dict.fromkeys(levels))
    study = sb.simulate(conditions, {"m": sb.host(lambda seed, data: {"y": data.y[0]})}, 2, 8, 2)
    with tempfile.TemporaryDirectory() as directory:
        study.save(Path(directory, "s.zip"))
        loaded = sb.Study.load(Path(directory, "s.zip"))
    assert loaded.summary().a.tolist() == [
        condition.factors["a"] for condition in conditions.values()
    ]
    assert loaded.table("y", "a").to_latex().count(r") \\") == len(levels)
