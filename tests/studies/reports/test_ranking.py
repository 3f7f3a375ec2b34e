"""`Study.rank_methods`: averages over cells, ranks, and errors under common random numbers."""

import numpy as np
import pytest
from scipy import stats

import synthbench_jax as sb

CONDITIONS = sb.grid(
    lambda noise_std: sb.LinearDGP(coef=[0, 0], noise_std=noise_std), noise_std=[1, 2, 4]
)


def make_mean_method(row_count, offset=0.0, min_y=-np.inf, max_noise_std=np.inf):
    def estimate_mean(seed, data):
        if data.y[-1] < min_y or data.dgp.noise_std > max_noise_std:
            raise ValueError("The fit failed.")
        estimate = data.y[:row_count].astype(float).mean() + offset
        return {"estimate": estimate, "truth": 0.0, "utility": -abs(estimate)}

    return sb.host(estimate_mean)


@pytest.fixture(scope="module")
def study():
    methods = {
        "half": make_mean_method(10),
        "biased": make_mean_method(20, offset=0.5),
        "all": make_mean_method(20),
        "unstable": make_mean_method(5, min_y=-1),
        "limited": make_mean_method(20, max_noise_std=3),
    }
    return sb.simulate(CONDITIONS, methods, 300, 20)


def get_squared_errors(study, methods):
    """Return a DataFrame by (noise_std, replicate), with a column for each of `methods`."""
    frame = study.to_pandas()
    table = frame.pivot(index=["noise_std", "replicate"], columns="method", values="estimate")
    return table[methods].dropna() ** 2


def test_ranking_matches_a_manual_calculation(study):
    ranking = study.rank_methods("mse", where={"method": ["half", "biased", "all"]})
    assert ranking.method.tolist() == ["all", "biased", "half"]
    losses = get_squared_errors(study, ranking.method.tolist())
    by_replicate = losses.groupby("replicate").mean()
    differences = by_replicate.sub(by_replicate["all"], axis=0)
    expected = {
        "mean": by_replicate.mean(),
        "mcse": stats.sem(by_replicate),
        "mean_rank": [1, 8 / 3, 7 / 3],
        "difference": differences.mean(),
        "difference_mcse": stats.sem(differences),
        "n_cells": 3,
        "n_ok": 900,
    }
    for name, values in expected.items():
        np.testing.assert_allclose(ranking[name], values, rtol=1e-12, err_msg=name)


def test_rankings_within_cells_agree_with_compare(study):
    methods = ["half", "all"]
    ranking = study.rank_methods("rmse", by="noise_std", where={"method": methods})
    assert ranking.noise_std.tolist() == [1, 1, 2, 2, 4, 4]
    expected = study.compare("all").query("measure == 'rmse' and method == 'half'")
    actual = ranking.query("method == 'half'")
    np.testing.assert_allclose(actual.difference, expected.value)
    np.testing.assert_allclose(actual.difference_mcse, expected.mcse)


def test_each_cell_uses_the_replicates_that_are_valid_for_every_ranked_method(study):
    with pytest.warns(UserWarning, match="'limited' is not ranked.*noise_std=4") as caught:
        ranking = study.rank_methods("mse").set_index("method")
    assert caught[0].filename == __file__
    assert ranking.index[-1] == "limited" and np.isnan(ranking["mean"]["limited"])
    losses = get_squared_errors(study, ranking.index[:-1])
    assert ranking.n_ok["all"] == len(losses) < 750
    np.testing.assert_allclose(ranking["mean"][:-1], losses.groupby("noise_std").mean().mean())


@pytest.mark.parametrize("options", [{}, {"by": "noise_std"}])
def test_a_cell_in_which_no_selected_method_has_a_value_is_not_dropped(study, options):
    with pytest.warns(UserWarning, match="'limited' is not ranked"):
        ranking = study.rank_methods("mse", where={"method": "limited"}, **options)
    assert ranking["mean"].isna().tolist() == ([False, False, True] if options else [True])


def test_a_method_that_does_not_return_the_measure_is_listed_last():
    methods = {name: sb.host(lambda seed, data, name=name: {name: 2.0}) for name in ("auc", "r2")}
    with pytest.warns(UserWarning, match="'auc' is not ranked"):
        ranking = sb.simulate(CONDITIONS, methods, 3, 20).rank_methods("r2")
    assert ranking[["method", "n_cells"]].values.tolist() == [["r2", 3], ["auc", 0]]


def test_a_level_of_none_is_preserved():
    conditions = sb.grid(lambda label: sb.LinearDGP(coef=[0, 0], noise_std=1), label=[None, "a"])
    study = sb.simulate(conditions, {"all": make_mean_method(20)}, 3, 20)
    assert study.rank_methods("mse", by="label").label.tolist() == [None, "a"]


def test_failure_rate_counts_every_replicate(study):
    ranking = study.rank_methods("failure_rate").set_index("method")
    assert ranking["mean"][["all", "limited"]].tolist() == pytest.approx([0, 1 / 3])
    assert ranking.mean_rank["all"] == pytest.approx((2.5 + 2.5 + 2) / 3)


def test_a_user_defined_result_needs_a_direction(study):
    where = {"method": ["half", "all"]}
    with pytest.raises(ValueError, match="Pass higher_is_better"):
        study.rank_methods("utility", where=where)
    ranking = study.rank_methods("utility", where=where, higher_is_better=True)
    assert ranking.method.tolist() == ["all", "half"] and ranking.difference[1] < 0


def test_quantities_are_ranked_separately():
    methods = {
        "first": sb.host(lambda seed, data: {"estimate": {"a": 1.0, "b": 5.0}}),
        "second": sb.host(lambda seed, data: {"estimate": {"b": 3.0, "a": 2.0}}),
    }
    study = sb.simulate(CONDITIONS, methods, 3, 20)
    ranking = study.rank_methods("mse", truth={"a": 0, "b": 0})
    assert ranking[["quantity", "method", "mean"]].values.tolist() == [
        ["a", "first", 1],
        ["a", "second", 4],
        ["b", "second", 9],
        ["b", "first", 25],
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"measure": "score"}, "measure must be one of"),
        ({"measure": "bias", "higher_is_better": False}, "which 'bias' is not"),
        ({"measure": "empirical_se"}, "which 'empirical_se' is not"),
        ({"by": "method"}, "by must be"),
        ({"by": "noise"}, "noise_std"),
    ],
)
def test_invalid_options_raise(study, options, message):
    with pytest.raises(ValueError, match=message):
        study.rank_methods(**{"measure": "mse", "where": {"method": "all"}, **options})
