"""The `Continuous` outcome."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import synthbench_jax as sb
from synthbench_jax import dist


class Cauchy(sb.Distribution):
    mean, variance = 0.0, np.inf

    def quantile(self, q):
        return jnp.tan(np.pi * (q - 0.5))


@pytest.mark.slow
def test_noise_with_infinite_variance_raises_or_gives_nan():
    with pytest.raises(ValueError, match="finite variance"):
        sb.LinearDGP(outcome=sb.Continuous(Cauchy())).generate(10)

    def sample_dataset(df):
        return sb.LinearDGP(outcome=sb.Continuous(dist.StudentT(df)))(jax.random.key(0), 10, 2)

    data = jax.vmap(sample_dataset)(jnp.array([2.0, 5.0]))
    assert data.params.ok.tolist() == [False, True] and np.isnan(data.y[0]).all()
