"""Print an empty line once a costly method is compiled, then start a study that takes days."""

import signal

import jax
import jax.numpy as jnp

import synthbench_jax as sb


def iterate_matrix_map(key, data):
    def update(_, A):
        return jnp.tanh(A @ A / 300)

    return {"x": jax.lax.fori_loop(0, 300, update, jnp.outer(data.y, data.y)).mean()}


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sb.simulate(sb.LinearDGP(), {"m": iterate_matrix_map}, 2, 300, 2)
    print(flush=True)
    sb.simulate(sb.LinearDGP(), {"m": iterate_matrix_map}, 10**6, 300, 2)
