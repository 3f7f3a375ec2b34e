"""A DGP that writes only the template's hooks gives the same data through every interface."""

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_same_data
from scipy import stats

import synthbench_jax as sb
from synthbench_jax.dgps.calibration import add_solved_values
from synthbench_jax.dgps.template import BlockDGP
from synthbench_jax.outcomes import CalibrationSample


class ThresholdDGP(BlockDGP):
    """The label is 1 above a quantile of column 0, and column 1 is the row index."""

    task_type = "classification"
    min_feature_count = 2

    level: float = 0.8

    def draw_params(self, key, n_features):
        return sb.Params({}, n_features)

    def solve_params(self, key, params, calibration):
        sample = calibration.sample(lambda block: CalibrationSample(block.sample_normal("x")), 1)
        threshold = jnp.quantile(sample.scores, self.level)
        return add_solved_values(params, {"threshold": threshold}, self.dtype)

    def sample_block(self, params, block):
        x = block.sample_normal("x")
        X = jnp.stack([x, block.row_index.astype(self.dtype)], axis=1)
        return sb.Dataset(X, (x > params.threshold).astype(jnp.int32))

    def compute_importances(self, params):
        return jnp.array([1.0, 0.0], self.dtype)


@pytest.mark.parametrize("n", [501, pytest.param(1_200_003, marks=pytest.mark.slow)])
def test_hooks_see_neither_padding_nor_tiles(n):
    dgp = ThresholdDGP()
    result = sb.BenchPipeline(dgp).run(n, 2)
    unpadded = dgp(sb.replicate_key(0), n, 2)
    assert_same_data(result, unpadded)
    np.testing.assert_array_equal(result.X[:, 1], np.arange(n))
    assert result.params.threshold == pytest.approx(stats.norm.ppf(0.8), abs=0.025)
    assert (unpadded.n_classes, dgp.label_mechanism) == (2, "ThresholdDGP")


def test_too_few_features_raise():
    with pytest.raises(ValueError, match="at least 2 features, got n_features=1"):
        ThresholdDGP().generate(5, 1)


def test_an_option_cannot_replace_a_property_that_pipelines_read():
    with pytest.raises(TypeError, match="padding_mode"):

        class ImageDGP(sb.DGP):
            padding_mode: str = "reflect"


def test_respond_accepts_no_rows():
    dgp, key = sb.GeometricDGP(), sb.replicate_key(0)
    assert dgp.respond(key, dgp.init(key, 2), np.empty((0, 2))).y.shape == (0,)
