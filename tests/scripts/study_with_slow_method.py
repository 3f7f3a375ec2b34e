"""Run a checkpointed study whose method logs each call to `<directory>.calls`, and then sleeps.

Arguments: the checkpoint directory, and "host", "workers" or "jax". The environment variable
SLEEP_SECONDS gives the delay, so that changing it does not change the method's fingerprint.
"""

import os
import sys
import time

import jax
from shared_study import PIPELINE, simulate_study

import synthbench_jax as sb

directory, method_kind = sys.argv[1:]


def log_and_sleep(value):
    with open(f"{directory}.calls", "a") as file:
        file.write("call ")
    time.sleep(float(os.environ["SLEEP_SECONDS"]))
    return value


def run_on_host(seed, data):
    return {"x": log_and_sleep(data.X[0, 0])}


def run_in_jax(key, data):
    return {"x": jax.pure_callback(log_and_sleep, data.X[0, 0], data.X[0, 0])}


options = {
    "pipeline": {str(std): PIPELINE.dgp.replace(noise_std=std) for std in range(1, 13)},
    "methods": {"m": run_in_jax if method_kind == "jax" else sb.host(run_on_host)},
    "n_jobs": 2 if method_kind == "workers" else 1,
}
study = simulate_study(100, directory, **options)
assert study.to_pandas().equals(simulate_study(100, **options).to_pandas())
