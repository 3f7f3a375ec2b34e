"""Run four studies that call LAPACK on two threads, and print the mean result of each."""

from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp

import synthbench_jax as sb


def invert_gram_matrix(key, data):
    return {"x": jnp.linalg.inv(data.X.T @ data.X)[0, 0]}


def run_study(seed):
    study = sb.simulate(sb.LinearDGP(), {"m": invert_gram_matrix}, 30_000, 40, 20, seed)
    return study.summary().value[0]


with ThreadPoolExecutor(2) as executor:
    print(*executor.map(run_study, range(4)))
