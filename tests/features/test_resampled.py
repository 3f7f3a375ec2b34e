"""`Resampled` features: rows drawn from a table."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_data
from scipy import stats

import synthbench_jax as sb

TABLE = pd.DataFrame(
    {"dose": np.arange(7) * 123.456, "old": np.arange(7) > 3, "k": [5, 1, 4, 2, 8, 0, 3]}
)


def test_resampled_features_have_exact_truth_and_are_not_stored_in_metadata(tmp_path):
    coef = np.array([0.01, 1, -0.5])
    dgp = sb.LinearDGP(coef=coef, features=sb.Resampled(TABLE), snr=3)
    data = dgp.generate(70_000)
    rows, counts = np.unique(data.X, axis=0, return_counts=True)
    np.testing.assert_array_equal(rows, TABLE.to_numpy(np.float32))
    assert stats.chisquare(counts).pvalue > 0.001
    assert data.feature_names == ("dose", "old", "k")
    variance = (TABLE.to_numpy(float) @ coef).var()
    assert data.metadata["noise_variance"] == pytest.approx(variance / 3, rel=1e-5)

    dgp.generate(5).to_csv(tmp_path / "x.csv")
    assert "123.4" not in (tmp_path / "x.meta.json").read_text()
    loaded = sb.BenchResult.from_csv(tmp_path / "x.csv")
    assert_same_data(sb.replay(loaded.metadata, table=TABLE), loaded)
    for table, message in [(None, "never stored"), (TABLE[::-1], "not the one")]:
        with pytest.raises(ValueError, match=message):
            sb.replay(loaded.metadata, table=table)


@pytest.mark.parametrize(
    ("construct", "message"),
    [
        (lambda: sb.Resampled(TABLE.assign(k=[1, np.nan] + [0] * 5)), "row 1 of column 'k'"),
        (
            lambda: sb.Resampled(TABLE.assign(k=pd.array([None] + [0] * 6, "Int64"))),
            "row 0 of column 'k'",
        ),
        (lambda: sb.Resampled(TABLE.assign(k="007")), "'k' holds.*get_dummies"),
        (lambda: sb.Resampled(TABLE.assign(k=pd.Categorical([1] * 7))), "'k' holds"),
        (lambda: sb.Resampled(np.ones(4)), r"\(N, p\)"),
        (lambda: sb.Resampled(TABLE).log_prob(TABLE), "no density"),
    ],
)
def test_invalid_tables_raise(construct, message):
    with pytest.raises((TypeError, ValueError), match=message):
        construct()
