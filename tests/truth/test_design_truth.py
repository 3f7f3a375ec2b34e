"""Truth and calibration when the features assign arms and clusters by row index."""

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY
from scipy.special import expit

import synthbench_jax as sb

COEF, VARIANCE = [0.5, 1.0], 0.5**2 / 4 + 1


class ClustersOfTen(sb.FeatureLaw):
    independent = True

    def from_normals(self, Z):
        index = jnp.arange(len(Z))
        return jnp.stack([(index >= len(Z) // 2).astype(Z.dtype), Z[index // 10, 1]], axis=1)


class EightClusters(sb.FeatureLaw):
    def from_normals(self, Z):
        cluster = jnp.arange(len(Z)) * 8 // len(Z)
        return jnp.stack([(cluster % 2).astype(Z.dtype), Z[cluster, 1]], axis=1)


@pytest.mark.parametrize(
    "features", [ClustersOfTen(), pytest.param(EightClusters(), marks=pytest.mark.slow)], ids=repr
)
def test_snr_and_importances_describe_the_population(features):
    result = sb.LinearDGP(coef=COEF, features=features, snr=2).generate(40)
    actual_snr = VARIANCE / float(result.params.noise_std) ** 2
    assert [actual_snr, result.metadata["snr"]] == pytest.approx([2, 2], rel=0.05)
    importances = list(result.metadata["signal_feature_importances"].values())
    assert importances == pytest.approx([1 - 1 / VARIANCE, 1 / VARIANCE], abs=0.005)


@pytest.mark.slow
def test_prevalence_is_calibrated_with_a_fixed_number_of_clusters():
    dgp = sb.LinearDGP(coef=COEF, features=EightClusters(), outcome=sb.Logistic(0.2))
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    scores = float(dgp.generate(40).params.intercept) + nodes
    prevalence = weights @ (expit(scores) + expit(scores + 0.5)) / 2 / weights.sum()
    assert prevalence == pytest.approx(0.2, abs=0.01)  # About 1,600 clusters give an SE of 0.004.


def test_sobol_indices_reject_a_design():
    dgp = sb.LinearDGP(coef=COEF, features=ClustersOfTen())
    with pytest.raises(ValueError, match=r"ClustersOfTen\.from_normals uses the row index"):
        sb.sobol_indices(dgp, dgp.init(KEY), KEY)
