"""Groups, assignments and correlation within groups, against their closed forms."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from example_graphs import CLUSTER_TRIAL, REPEATED_MEASURES
from helpers import to_float64
from scipy import stats

import synthbench_jax as sb
from synthbench_jax import dist

slow = pytest.mark.slow


def make_grouped_graph(**groups):
    return sb.GraphDGP({"y": dist.Normal()}, groups=groups)


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ({"a": sb.Groups(size=20, size_cv=0.5)}, [20, 40]),
        ({"a": sb.Groups(count=7)}, [7, 14]),
        ({"a": sb.Groups(count=7, size_cv=0.5)}, [7, 8]),
        ({"b": sb.Groups(size=4, within="a"), "a": sb.Groups(count=3)}, [12, 24]),
        ({"a": sb.Groups(count=3, size_cv=1), "b": sb.Groups(size=4, within="a")}, [12, 16]),
        ({"a": sb.Groups(size=10, size_cv=1), "b": sb.Groups(size=4, within="a")}, [20, 40]),
        ({"a": sb.Groups(count=3), "b": sb.Groups(count=2, within="a")}, [6, 12]),
    ],
)
def test_valid_sizes_follow_the_groups(groups, expected):
    assert list(make_grouped_graph(**groups).valid_sample_sizes[:2]) == expected


@slow
def test_unequal_groups_have_their_sizes_and_levels():
    data = sb.BenchPipeline(REPEATED_MEASURES).run(10**6, random_state=3)
    frame = data.to_pandas().assign(u=data["u"], season=data["season"])
    assert frame.site.is_monotonic_increasing and frame.subject.is_monotonic_increasing
    subjects = frame.groupby("subject")
    np.testing.assert_array_equal(frame.visit, subjects.cumcount())
    visit_counts, subject_counts = subjects.size(), frame.groupby("site").subject.nunique()
    assert (len(visit_counts), len(subject_counts)) == (250_000, 50_000)
    # Rounding to integers adds a variance of about 1/6.
    assert visit_counts.var() == pytest.approx((0.3 * 4) ** 2 + 1 / 6, rel=0.03)
    assert subject_counts.var() == pytest.approx((0.5 * 5) ** 2 + 1 / 6, rel=0.05)
    for level, name in [
        ("subject", "site"),
        ("subject", "arm"),
        ("site", "u"),
        ("visit", "season"),
    ]:
        assert frame.groupby(level)[name].nunique().max() == 1
    treated_counts = subjects.first().groupby("site").arm.sum()
    assert (treated_counts - subject_counts / 2).abs().max() == 0.5
    assert treated_counts.sum() / 250_000 == pytest.approx(0.5, abs=0.002)

    error = to_float64(data["error"])
    for lag in (0, 1, 3):
        rows = np.flatnonzero(frame.visit >= lag)
        assert np.mean(error[rows] * error[rows - lag]) == pytest.approx(0.6**lag, abs=0.01)
    first_rows = np.flatnonzero(frame.visit == 0)
    assert np.mean(error[first_rows] * error[first_rows - 1]) == pytest.approx(0, abs=0.01)


@slow
def test_groups_with_a_count_inherit_the_size_of_their_parent():
    dgp = sb.GraphDGP(
        {"y": sb.Node(dist.Normal(), correlation=sb.Equicorrelated(0.3), within="school")},
        groups={
            "school": sb.Groups(size=60, size_cv=0.4),
            "room": sb.Groups(count=3, within="school"),
        },
    )
    frame = dgp.generate(600_000).to_pandas()
    np.testing.assert_array_equal(frame.room // 3, frame.school)
    assert np.ptp(frame.groupby("room").size().to_numpy().reshape(-1, 3), axis=1).max() == 1
    schools = frame.groupby("school").y.agg(["size", "mean"])
    assert schools["size"].std() / 60 == pytest.approx(0.4, rel=0.04)
    variances = (1 + (schools["size"] - 1) * 0.3) / schools["size"]
    assert (schools["mean"] ** 2 / variances).mean() == pytest.approx(1, abs=0.05)
    assert frame.y.var() == pytest.approx(1, abs=0.02)


@slow
def test_correlation_keeps_the_marginal_distribution():
    covariance = np.array([[4, 1, 0], [1, 1, -0.3], [0, -0.3, 1]])
    dgp = sb.GraphDGP(
        {
            "a": sb.Node(dist.LogNormal(), correlation=sb.Covariance(covariance), within="cell"),
            "b": sb.Node(dist.Normal(), level="cell", correlation=sb.AR1(0.7)),
            "y": sb.Node(
                0, outcome=sb.Logistic(intercept=0), correlation=sb.AR1(0.5), within="cell"
            ),
        },
        groups={"site": sb.Groups(size=6), "cell": sb.Groups(size=3, within="site")},
    )
    data = dgp.generate(300_000)
    expected = [[1, 0.5, 0], [0.5, 1, -0.3], [0, -0.3, 1]]
    np.testing.assert_allclose(np.cov(np.log(data["a"]).reshape(-1, 3).T), expected, atol=0.02)
    assert np.mean(data["b"][::6] * data["b"][3::6]) == pytest.approx(0.7, abs=0.02)
    # Sheppard's formula gives P(both scores > 0) = 1/4 + asin(1/2) / 2π.
    assert np.mean(data.y[::3] * data.y[1::3]) == pytest.approx(1 / 3, abs=0.006)


@slow
def test_a_period_effect_is_correlated_along_its_index():
    node = sb.Node(dist.Normal(), level="time", correlation=sb.AR1(0.8))
    dgp = sb.GraphDGP({"y": node}, groups={"unit": sb.Groups(count=2, index="time")})
    first, second = dgp.generate(100_000).y.reshape(2, -1)
    np.testing.assert_array_equal(first, second)
    assert np.corrcoef(first[1:], first[:-1])[0, 1] == pytest.approx(0.8, abs=0.01)


@slow
def test_assignments_have_exact_counts_and_uniform_orders():
    dgp = sb.GraphDGP(
        {
            "male": dist.Bernoulli(0.4),
            "thirds": sb.Assignment((1 / 3, 1 / 3, 1 / 3)),
            "tenth": sb.Assignment((0.9, 0.1)),
            "blocked": sb.Assignment(block_size=4),
            "y": sb.Assignment(block_size=2, strata="male"),
        }
    )
    batch = sb.BenchPipeline(dgp).replicates(6000, 27)
    for arm in range(3):
        assert set(np.sum(np.asarray(batch["thirds"]) == arm, axis=1)) == {9}
    counts = to_float64(batch["tenth"]).sum(axis=1)
    assert (set(counts), counts.mean()) == ({2, 3}, pytest.approx(2.7, abs=0.025))
    for name, proportion in [("tenth", 0.1), ("blocked", 0.5), ("y", 0.5)]:
        np.testing.assert_allclose(batch[name].mean(axis=0), proportion, atol=0.025)
    blocks = pd.DataFrame(np.asarray(batch["blocked"])[:, :24].reshape(-1, 4)).value_counts()
    assert set(blocks.index) == set(itertools.permutations([0, 0, 1, 1]))
    assert stats.chisquare(blocks).pvalue > 1e-3
    for value in (0, 1):
        steps = (np.asarray(batch["male"]) == value) * (2 * np.asarray(batch.y) - 1)
        assert np.abs(steps.cumsum(axis=1)).max() == 1


@slow
def test_test_rows_are_new_groups_with_the_same_periods():
    data = sb.BenchPipeline(REPEATED_MEASURES).run(40, n_test=60)
    assert (set(data.site), set(data.test.site)) == ({0, 1}, {2, 3, 4})
    assert set(data.test.subject) == set(range(10, 25))
    assert not np.isin(data.test["u"], data["u"]).any()
    assert data.test["season"][0] == data["season"][0]


@slow
def test_a_stepped_wedge_has_the_standard_error_of_hussey_and_hughes():
    dgp = sb.GraphDGP(
        {
            "step": sb.Assignment([0.25] * 4, level="cluster"),
            "treated": lambda step, period: period > step,
            "u": sb.Node(dist.Normal(0, 0.05**0.5), level="cluster", hidden=True),
            "y": lambda treated, u, period: dist.Normal(0.3 * treated + u + jnp.sin(period)),
        },
        groups={
            "cluster": sb.Groups(count=12),
            "series": sb.Groups(size=5, within="cluster", index="period"),
        },
    )
    batch = sb.BenchPipeline(dgp).replicates(20_000, 600)
    y, x = (to_float64(batch[name]).reshape(-1, 12, 10, 5).mean(2) for name in ("y", "treated"))
    # This is generalised least squares on the cell means, with fixed period effects.
    x -= x.mean(axis=1, keepdims=True)
    weights = x @ np.linalg.inv(0.1 * np.eye(5) + 0.05)
    estimates = (weights * y).sum(axis=(1, 2)) / (weights * x).sum(axis=(1, 2))
    assert estimates.mean() == pytest.approx(0.3, abs=0.004)
    assert estimates.std() == pytest.approx(0.13663, rel=0.02)


def run_cluster_tests(key, data):
    """Return the p-values of OLS on the rows, and of a t test on the cluster means."""

    def compare_arms(y, arm):
        counts = arm.sum(), (1 - arm).sum()
        means = y @ arm / counts[0], y @ (1 - arm) / counts[1]
        variance = ((y - jnp.where(arm == 1, *means)) ** 2).sum() / (len(y) - 2)
        return means[0] - means[1], jnp.sqrt(variance * (1 / counts[0] + 1 / counts[1])), len(y) - 2

    tests = {
        "rows": compare_arms(data.y, data["arm"]),
        "means": compare_arms(data.y.reshape(-1, 20).mean(axis=1), data["arm"][::20]),
    }
    names = ("estimate", "se", "df")
    return jax.tree.transpose(
        jax.tree.structure(dict.fromkeys(tests, 0)),
        None,
        {test: dict(zip(names, values, strict=True)) for test, values in tests.items()},
    )


def compute_rejection_rates(dgp, n_samples, replicate_count):
    summary = sb.simulate(dgp, {"t": run_cluster_tests}, replicate_count, n_samples).summary()
    return summary.query("measure == 'rejection_rate'").set_index("quantity")


@slow
def test_ignoring_clusters_inflates_the_type_one_error():
    rates = compute_rejection_rates(CLUSTER_TRIAL.replace(parameters={"effect": 0}), 4000, 40_000)
    assert rates.value["rows"] == pytest.approx(0.160, abs=4 * rates.mcse["rows"])
    assert rates.value["means"] == pytest.approx(0.05, abs=4 * rates.mcse["means"])


@slow
def test_the_power_of_a_cluster_trial_matches_the_noncentral_t_distribution():
    rates = compute_rejection_rates(CLUSTER_TRIAL, [600, 720, 760], 100_000).loc["means"]
    assert (np.abs(rates.value - [0.7191, 0.7996, 0.8216]) < 4 * rates.mcse).all()


@slow
def test_the_sample_size_is_a_whole_number_of_clusters():
    result = sb.solve_sample_size(
        CLUSTER_TRIAL, run_cluster_tests, 0.81, (600, 800), quantity="means", multiple_of=40
    )
    assert result.n_samples == 760
    assert not (result.points.n_samples % 40).any()
