"""Print two values that host methods read from `data.dgp` in worker processes."""

import jax
import jax.numpy as jnp

import synthbench_jax as sb


class ScaledPowerDGP(sb.BaseDGP):
    slope: float = 1.0
    power: int = 1

    def draw_function(self, key, p):
        return {}

    def evaluate(self, params, X):
        return self.slope * X[:, 0] ** self.power

    def weigh_features(self, params):
        return jnp.ones(1)


def read_without_starting_jax(seed, data):
    coef = data.dgp.coef[0] + data.test.X.shape[0]
    jax.config.update("jax_num_cpu_devices", 1)  # This raises if JAX's backend has started.
    jax.config.update("jax_num_cpu_devices", -1)
    return {"coef": coef}


def evaluate_signal(seed, data):
    return {"f": data.dgp.signal(data.params, [2.0])}


def print_mean_result(dgp, method):
    study = sb.simulate(dgp, {"m": sb.host(method)}, 8, 8, 1, n_test=4, n_jobs=2)
    print(study.summary().value.item())


print_mean_result(sb.LinearDGP(coef=jnp.array([3.0]), random_state=1), read_without_starting_jax)
print_mean_result(ScaledPowerDGP(slope=5.0, power=3), evaluate_signal)
