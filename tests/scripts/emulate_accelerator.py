"""Run workloads on a CPU with the accelerator's config, and print what each one cost, as JSON."""

import json

import jax
import numpy as np

import synthbench_jax as sb
from synthbench_jax.jax_utils import platform_config
from synthbench_jax.runtime.runner import Chunk

START = 5
events = []  # Callbacks run on several threads, and `append` is atomic.


class CountingDGP(sb.LinearDGP):
    def draw_function(self, key, p):
        jax.debug.callback(lambda key: record_event("replicates"), jax.random.key_data(key))
        return super().draw_function(key, p)


def record_event(name, amount=1):
    events.append((name, amount))


def record_compilation(event, *_, **__):
    if "backend_compile" in event:
        record_event("compiles")


def record_and_copy(chunk, array):
    record_event("copied_bytes", array.nbytes)
    return copy_replicates(chunk, array)


def measure_costs(workload):
    events.clear()
    workload()
    jax.effects_barrier()
    costs = dict.fromkeys(["replicates", "compiles", "copied_bytes"], 0)
    for name, amount in events:
        costs[name] += amount
    return costs


def assert_matches_cpu(batch):
    indices = slice(batch.start - START, batch.start - START + len(batch))
    np.testing.assert_allclose(batch.X, expected_X[indices], atol=1e-6)
    np.testing.assert_allclose(batch.y, expected_y[indices], atol=1e-5)


def check_replicates(*replicate_counts):
    for count in replicate_counts:
        assert_matches_cpu(pipeline.replicates(count, 500, 10, start=START))


def check_batches(repeat_count):
    for _ in range(repeat_count):
        for batch in pipeline.batches(1100, 500, 10, 0, START, batch_size=70):
            assert_matches_cpu(batch)


def estimate_mean(_, data):
    return {"estimate": data.y.mean()}


def check_study(method):
    estimates = sb.simulate(counting_pipeline, {"mean": method}, 20, 500).to_pandas().estimate
    np.testing.assert_allclose(estimates[START:], expected_y[:15].mean(axis=1), atol=1e-5)


pipeline, counting_pipeline = sb.BenchPipeline(sb.LinearDGP()), sb.BenchPipeline(CountingDGP())
expected_X, expected_y = map(np.asarray, pipeline.replicates(1100, 500, 10, start=START).data)
platform_config.CPU_CONFIG = platform_config.ACCELERATOR_CONFIG
jax.clear_caches()
jax.monitoring.register_event_duration_secs_listener(record_compilation)
copy_replicates, Chunk.select_replicates = Chunk.select_replicates, record_and_copy

WORKLOADS = {
    "ten replicates": lambda: counting_pipeline.replicates(10, 500, 10),
    "three batches": lambda: list(counting_pipeline.batches(96, 500, 10, batch_size=32)),
    "first count": lambda: check_replicates(40),
    "new counts": lambda: check_replicates(33, 100, 511),
    "few batches": lambda: check_batches(1),
    "many batches": lambda: check_batches(5),
    "jax method": lambda: check_study(estimate_mean),
    "host method": lambda: check_study(sb.host(estimate_mean)),
}
print(json.dumps({name: measure_costs(workload) for name, workload in WORKLOADS.items()}))
