"""`Study.table(statistic="median")`, and the measure `interval_width`."""

import numpy as np
import pytest
from scipy import stats

import synthbench_jax as sb


def return_skewed_results(seed, data):
    rng = np.random.default_rng(seed)
    upper = np.inf if rng.random() < 0.1 else rng.exponential()
    seconds = np.nan if rng.random() < 0.1 else rng.lognormal()
    return {"estimate": rng.exponential(), "lower": 0.0, "upper": upper, "seconds": seconds}


@pytest.fixture(scope="module")
def study():
    return sb.simulate(sb.LinearDGP(), {"skewed": sb.host(return_skewed_results)}, 401, 20)


@pytest.mark.parametrize(
    ("measure", "column"),
    [("seconds", "seconds"), ("estimate", "estimate"), ("interval_width", "upper")],
)
def test_table_shows_the_median_of_the_valid_replicates(study, measure, column):
    value, mcse = study.table(measure, statistic="median", digits=8).iloc[0, 0].split()
    values = study.to_pandas()[column].dropna()
    assert float(value) == pytest.approx(np.median(values), abs=1e-8)
    # Each density is between 0.39 and 0.5 at its median.
    assert float(mcse.strip("()")) == pytest.approx(1 / (2 * 0.43 * len(values) ** 0.5), rel=0.4)


def test_an_unbounded_interval_makes_the_mean_width_infinite(study):
    assert study.table("interval_width").iloc[0, 0] == "inf (nan)"


def test_interval_width_uses_the_level_and_the_degrees_of_freedom():
    value, mcse = sb.performance([0, 0], se=[1, 3], df=[4, 9], level=0.9)["interval_width"]
    widths = 2 * stats.t.ppf(0.95, [4, 9]) * [1, 3]
    assert (value, mcse) == pytest.approx((widths.mean(), stats.sem(widths)))


@pytest.mark.parametrize("name", ["interval_width", "median_bias"])
def test_a_result_replaces_the_measure_of_the_same_name(name):
    method = sb.host(lambda seed, data: {"estimate": 1.0, "se": 1.0, "truth": 0.0, name: 7.0})
    study = sb.simulate(sb.LinearDGP(), {"own": method}, 5, 20)
    assert study.summary().query("measure == @name").value.tolist() == [7]
    assert study.table(name, statistic="median").values.tolist() == [["7 (0)"]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"measure": "rejection_rate"}, "applies to .*'seconds'.*, got 'rejection_rate'"),
        ({"reference": "skewed"}, "cannot be combined with reference"),
        ({"statistic": "mode"}, "statistic must be"),
    ],
)
def test_invalid_options_raise(study, options, message):
    with pytest.raises(ValueError, match=message):
        study.table(**{"measure": "seconds", "statistic": "median", **options})
