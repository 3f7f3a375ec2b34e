"""Print one replicate of the spec in argv, and check that no global state has changed."""

import json
import sys

import jax
import numpy as np

config, random_state = dict(jax.config.values), np.random.get_state()[1].copy()

import synthbench_jax as sb  # noqa: E402

assert not {"pandas", "pyarrow", "matplotlib", "joblib"} & set(sys.modules)
batch = sb.BenchPipeline.from_spec(json.loads(sys.argv[1])).replicates(4, 12, 5, 2**63 + 5)
assert batch.X.dtype == "float32" and batch.y.dtype == "int32"
assert batch[3].metadata["bayes_error_analytic"] > 0
assert all(jax.config.values[name] == value for name, value in config.items())
assert (random_state == np.random.get_state()[1]).all()
print(json.dumps([batch[3].X[-2:].tolist(), batch[3].y.tolist()]))
