"""`solve_sample_size`, and its root search on simulated power curves."""

import collections
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats

import synthbench_jax as sb
from synthbench_jax.studies.search.coarse_search import search_sizes
from synthbench_jax.studies.search.local_fit import Measurement

NOISE_DGP = sb.LinearDGP(coef=[0], noise_std=1)


def make_z_test_power(effect):
    return lambda n: special.ndtr(effect * math.sqrt(n) / 2 - 1.96)


def make_binomial_power(null, alternative):
    """Return the power by n of the exact one-sided binomial test at the level 0.025."""
    return functools.cache(
        lambda n: stats.binom.sf(stats.binom.isf(0.025, n, null), n, alternative)
    )


@functools.cache
def compute_cluster_trial_power(n):
    """Return the power of a t test on the means of clusters of 20, with an ICC of 0.05."""
    df, noncentrality = n // 20 - 2, 0.3 / math.sqrt(4 * 1.95 / n)
    return stats.nct.sf(stats.t.ppf(0.975, df), df, noncentrality)


def run_search(power, target, bounds, tolerance, rng, step=1, counts=None):
    """Search a power curve with binomial noise, and check the invariants of the solution.

    The counter `counts` receives the number of replicates at each size.
    """
    rejections = collections.Counter()
    counts = collections.Counter() if counts is None else counts

    def compute_measurement(n):
        rate = (rejections[n] + 2) / (counts[n] + 4)
        return Measurement(
            rejections[n] / counts[n] - target, (rate * (1 - rate) / counts[n]) ** 0.5, counts[n]
        )

    def measure_sizes(batches):
        counts.update(batches)
        rejections.update({n: rng.binomial(count, power(n)) for n, count in batches.items()})
        return {n: compute_measurement(n) for n in batches}

    sizes, measurements = (
        range(bounds[0], bounds[1] + 1, step),
        measure_sizes(dict.fromkeys(bounds, 200)),
    )
    solution = search_sizes(sizes, measure_sizes, measurements, tolerance, 10**6)
    assert all(n in sizes for n in counts)
    assert rejections[solution.size] / counts[solution.size] >= target
    assert solution.low <= solution.size <= solution.high
    assert solution.high - solution.low <= max(step, 2 * tolerance * solution.size)
    return solution


@pytest.mark.slow
@pytest.mark.parametrize("tolerance", [0.005, 0.05])
@pytest.mark.parametrize(
    ("power", "target", "bounds"),
    [
        (make_z_test_power(0.5), 0.8, (20, 2000)),
        (make_z_test_power(0.5), 0.8, (110, 2000)),
        (make_z_test_power(2.2), 0.8, (3, 100)),
        (make_z_test_power(0.03), 0.95, (10, 10**6)),
        (lambda n: special.expit(25 * math.log(n / 500)), 0.5, (20, 5000)),
    ],
    ids=["usual", "near a bound", "few rows", "many rows", "steep"],
)
def test_the_interval_has_nominal_coverage(power, target, bounds, tolerance):
    rng = np.random.default_rng(0)
    exact_size = math.ceil(optimize.brentq(lambda n: power(n) - target, *bounds))
    solutions = [run_search(power, target, bounds, tolerance, rng) for _ in range(300)]
    assert np.mean([x.low <= exact_size <= x.high for x in solutions]) > 0.95 - 0.027


@pytest.mark.parametrize("tolerance", [0.005, 0.02])
@pytest.mark.parametrize(("null", "alternative"), [(0.5, 0.75), (0.5, 0.6), (0.02, 0.06)])
def test_the_search_meets_the_target_on_a_sawtooth(null, alternative, tolerance):
    power, rng = make_binomial_power(null, alternative), np.random.default_rng(0)
    solutions = [run_search(power, 0.8, (10, 1000), tolerance, rng) for _ in range(40)]
    # At a tolerance t, the power of the solution is measured with an error of at most 0.4 t.
    assert min(power(x.size) for x in solutions) > 0.8 - 3 * 0.4 * tolerance
    contains_root = [
        any(power(n - 1) < 0.8 <= power(n) for n in range(x.low, x.high + 1)) for x in solutions
    ]
    assert np.mean(contains_root) >= 0.85


def test_a_cluster_trial_needs_38_clusters():
    power, rng = compute_cluster_trial_power, np.random.default_rng(0)
    assert [round(power(20 * count), 4) for count in (30, 36, 38)] == [0.7191, 0.7996, 0.8216]
    counters = [collections.Counter() for _ in range(200)]
    solutions = [run_search(power, 0.8, (120, 10_000), 0.005, rng, 40, x) for x in counters]
    assert np.mean([x.size == 760 for x in solutions]) > 0.93
    assert np.median([counts.total() for counts in counters]) < 50_000
    assert max(map(len, counters)) <= 12


def test_the_search_ends_when_adjacent_sizes_are_on_either_side():
    counts, rng = collections.Counter(), np.random.default_rng(0)
    solution = run_search(make_z_test_power(0.5), 0.8, (50, 2000), 0.005, rng, 50, counts)
    assert solution == (150, 150, 150)
    assert counts.total() < 5000


@pytest.mark.parametrize(
    ("bounds", "step", "tolerance"),
    [
        ((20, 2000), 20, 0.005),
        ((7, 2007), 25, 0.005),
        ((21, 2001), 3, 0.005),
        ((20, 2000), 2, 0.05),
    ],
)
def test_the_interval_has_nominal_coverage_among_valid_sizes(bounds, step, tolerance):
    power, rng = make_z_test_power(0.5), np.random.default_rng(0)
    exact_size = next(n for n in range(*bounds, step) if power(n) >= 0.8)
    solutions = [run_search(power, 0.8, bounds, tolerance, rng, step) for _ in range(100)]
    assert np.mean([x.low <= exact_size <= x.high for x in solutions]) > 0.9


@pytest.mark.slow
def test_only_valid_sizes_are_simulated(caplog):
    class ClusteredDGP(sb.LinearDGP):
        @property
        def valid_sample_sizes(self):
            return range(4, 2**31, 4)

    def run_cluster_test(seed, data):
        assert len(data.y) >= 24
        return {"estimate": data.y.mean() + 0.42, "se": len(data.y) ** -0.5}

    dgp, method = ClusteredDGP(coef=[0], noise_std=1), sb.host(run_cluster_test)
    result = sb.solve_sample_size(dgp, method, multiple_of=6)
    assert (result.n_samples, result.interval) == (48, (48, 48))  # The power is 0.8 at n = 44.5.
    assert result.points.n_samples.iloc[[0, -1]].tolist() == [24, 1992]
    assert (result.points.n_samples % 12 == 0).all()
    assert not caplog.text


@pytest.mark.slow
def test_an_exact_binomial_test_needs_30_rows():
    def run_binomial_test(key, data):
        rejects = data.y.sum() > int(stats.binom.isf(0.025, len(data.y), 0.5))
        return {"p_value": jnp.where(rejects, 0.0, 1.0)}

    power = make_binomial_power(0.5, 0.75)
    assert next(n for n in range(10, 79) if power(n) >= 0.8) == 30 and power(31) < 0.8
    dgp = sb.LinearDGP(coef=[0.0], outcome=sb.Logistic(intercept=math.log(3)))
    result = sb.solve_sample_size(dgp, run_binomial_test, bounds=(10, 79), random_state=7)
    assert (result.n_samples, result.interval) == (30, (30, 30))
    assert result.points.set_index("n_samples").value[30] >= 0.8


def test_a_measure_without_error_gives_the_exact_size():
    method = sb.host(lambda seed, data: {"width": len(data.y) ** -0.5})
    result = sb.solve_sample_size(NOISE_DGP, method, 0.15, (20, 200), measure="width")
    assert (result.n_samples, result.interval) == (45, (45, 45))


def test_reaching_max_replicates_logs_a_warning(caplog):
    method = sb.host(lambda seed, data: {"error": data.y.mean() ** 2})
    options = {"measure": "error", "max_replicates": 4000}
    result = sb.solve_sample_size(NOISE_DGP, method, 0.02, (20, 200), **options)
    assert result.interval[0] <= 50 <= result.interval[1]
    assert result.points.set_index("n_samples").value[result.n_samples] <= 0.02
    assert result.points.n_replicates.sum() < 6000
    assert "wider than tolerance=0.005" in caplog.text


def run_t_test(key, data):
    n = len(data.y)
    a, b = data.y[: n // 2] + 0.5, data.y[n // 2 :]
    variance = (a.var() * len(a) + b.var() * len(b)) / (n - 2)
    se = (variance * (1 / len(a) + 1 / len(b))) ** 0.5
    return {"estimate": a.mean() - b.mean(), "se": se, "df": n - 2}


def compute_exact_t_test_size():
    def compute_power(n):
        return stats.nct.sf(stats.t.ppf(0.975, n - 2), n - 2, 0.25 * n**0.5)

    return optimize.brentq(lambda n: compute_power(n) - 0.8, 20, 200)


@pytest.mark.slow
def test_the_t_test_needs_64_in_each_group():
    result, exact = (
        sb.solve_sample_size(NOISE_DGP, run_t_test, target=0.8, bounds=(20, 2000)),
        compute_exact_t_test_size(),
    )
    assert round(exact / 2, 1) == 63.8
    assert abs(result.n_samples / exact - 1) < 0.01
    assert result.interval in [(127, 128), (128, 128), (128, 129)]
    assert result.points.set_index("n_samples").value[result.n_samples] >= 0.8
    assert result.points.n_samples.iloc[[0, -1]].tolist() == [20, 2000]


@pytest.mark.slow
def test_the_t_test_interval_covers_over_many_seeds():
    intervals = [
        sb.solve_sample_size(NOISE_DGP, run_t_test, tolerance=0.06, random_state=seed).interval
        for seed in range(100)
    ]
    assert (
        sum(low <= math.ceil(compute_exact_t_test_size()) <= high for low, high in intervals) >= 90
    )


def test_sizes_have_distinct_replicates_and_the_measure_may_decrease():
    first_targets = []

    def record_and_estimate_mean(seed, data):
        first_targets.append((float(data.y[0]), float(data.y[1])))
        return {"estimate": [data.y.mean(), 0], "truth": 0}

    options = {"measure": "rmse", "tolerance": 0.2, "quantity": 0}
    result = sb.solve_sample_size(
        NOISE_DGP, sb.host(record_and_estimate_mean), 0.125, (48, 80), **options
    )
    assert result.interval[0] <= 64 <= result.interval[1]
    assert len(set(first_targets)) == len(first_targets) == result.points.n_replicates.sum()


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        (run_t_test, {"bounds": (20, 2000), "target": 0.01}, r"is 0\.1\d* .*=20, and 1 .*=2000"),
        (run_t_test, {"bounds": (20, 20)}, "two increasing sizes"),
        (run_t_test, {"bounds": (30, 70), "multiple_of": 40}, r"two valid .* allow \[40\]"),
        (run_t_test, {"multiple_of": 0}, "multiple_of must be at least 1"),
        (run_t_test, {"target": 80}, r"rejection_rate must be a number in \(0, 1\)"),
        (
            lambda key, data: {"p_value": jax.random.uniform(key)},
            {"target": 0.05},
            "between the bounds",
        ),
        (run_t_test, {"measure": "power"}, "no method's results give"),
        (lambda key, data: {"p_value": jnp.ones(2)}, {}, r"quantity must be one of \[0, 1\]"),
    ],
)
def test_an_impossible_search_raises_with_the_reason(method, options, message):
    with pytest.raises(ValueError, match=message):
        sb.solve_sample_size(NOISE_DGP, method, **options)
