"""Run the workload named in argv. Print a digest of its result, and its compile and lower counts.

With a second argument, the path of the imported package must contain that text.
"""

import hashlib
import importlib
import json
import sys

import jax
import jax.numpy as jnp
import numpy as np

events, initial_settings = [], dict(jax.config.values)
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))
sb = importlib.import_module("synthbench_jax")  # Whatever the import does must be observed too.


def run_built_in_pipeline():
    pipeline = sb.BenchPipeline(sb.LinearDGP(), [sb.MeasurementNoiseCorruptor()])
    result = pipeline.run(30, 3)
    return result.X.tolist(), result.metadata, pipeline.replicates(2, 30, 3).y.tolist()


def generate_dataset():
    return sb.LinearDGP().generate(4, 2).y.tolist()


def generate_batch():
    return sb.BenchPipeline(sb.LinearDGP()).replicates(2, 4, 2).y.tolist()


def fit_ols(key, data):
    return {"estimate": jnp.linalg.solve(data.X.T @ data.X, data.X.T @ data.y)}


def run_lapack_study():
    dgp = sb.LinearDGP(features=sb.Covariance(np.eye(2) + 0.5))
    return sb.simulate(dgp, {"ols": fit_ols}, 3, 20).to_pandas().estimate.tolist()


WORKLOADS = {
    "pipeline": run_built_in_pipeline,
    "dataset": generate_dataset,
    "batch": generate_batch,
    "lapack": run_lapack_study,
}

assert all(text in sb.__file__ for text in sys.argv[2:])
values = WORKLOADS[sys.argv[1]]()
assert all(jax.config.values[name] == value for name, value in initial_settings.items())
counts = [sum(name in event for event in events) for name in ("backend_compile", "jaxpr_to_mlir")]
print(json.dumps([hashlib.sha256(repr(values).encode()).hexdigest(), *counts]))
