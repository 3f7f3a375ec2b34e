"""Check that a batch of 4,001 replicates, and its slices, are sharded evenly over 4 devices."""

import jax
import numpy as np

import synthbench_jax as sb

pipeline = sb.BenchPipeline(sb.LinearDGP())
batch = pipeline.replicates(4001, 20, 3)
for subset in (batch, batch[1:401], batch[2:8], batch[7:8]):
    assert {shard.data.size for shard in subset.X.addressable_shards} == {subset.X.size // 4}
    np.testing.assert_array_equal(subset[0].X, np.asarray(batch.X)[subset.start])
errors = jax.vmap(lambda data: (data.X @ data.params.coef - data.signal).max())(batch.data)
assert abs(errors).max() < 1e-5
np.testing.assert_allclose(batch[4000].y, pipeline.run(20, 3, 0, 4000).y, atol=1e-5)
