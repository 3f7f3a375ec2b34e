"""Run the survival study of Morris, White and Crowther (2019).

Usage: python -m benchmarks.scripts.survival_study {synthbench_jax,statsmodels}

Each implementation imports its packages itself, so that a process pays only for those it uses.
"""

import sys

import numpy as np

REPLICATE_COUNT, N_SAMPLES, LOG_HAZARD_RATIO = 1600, 300, -0.5


def run_with_jax() -> None:
    """Fit exponential, Weibull and Cox models as JAX methods, and print the summary."""
    import jax
    import jax.numpy as jnp

    import synthbench_jax as sb

    def fit_by_newton(compute_log_likelihood, initial_theta):
        def take_newton_step(_, theta):
            hessian = jax.hessian(compute_log_likelihood)(theta)
            return theta - jnp.linalg.solve(hessian, jax.grad(compute_log_likelihood)(theta))

        theta = jax.lax.fori_loop(0, 6, take_newton_step, initial_theta)
        variance = jnp.linalg.inv(-jax.hessian(compute_log_likelihood)(theta))[0, 0]
        return {"estimate": theta[0], "se": jnp.sqrt(variance), "truth": LOG_HAZARD_RATIO}

    def fit_parametric(data, parameter_count):
        def compute_log_likelihood(theta):
            log_shape = theta[2] if parameter_count == 3 else 0.0
            log_hazard = theta[0] * data.X[:, 0] + theta[1] + jnp.exp(log_shape) * jnp.log(data.y)
            return jnp.sum(data.event * (log_hazard + log_shape) - jnp.exp(log_hazard))

        log_rate = jnp.log(data.event.sum() / data.y.sum())
        return fit_by_newton(compute_log_likelihood, jnp.array([0, log_rate, 0])[:parameter_count])

    def fit_cox(key, data):
        order = jnp.argsort(-data.y)
        x, event = data.X[order, 0], data.event[order]
        treated_at_risk, controls_at_risk = jnp.cumsum(x), jnp.cumsum(1 - x)

        def compute_partial_log_likelihood(beta):
            total_hazard = controls_at_risk + treated_at_risk * jnp.exp(beta)
            return jnp.sum(event * (beta * x - jnp.log(total_hazard)))

        return fit_by_newton(compute_partial_log_likelihood, jnp.zeros(1))

    dgp = sb.LinearDGP(
        coef=[LOG_HAZARD_RATIO],
        features=sb.Copula(sb.dist.Bernoulli(0.5)),
        outcome=sb.Survival(sb.dist.Weibull(1.5, 0.1), max_time=5),
    )
    methods = {
        "exponential": lambda key, data: fit_parametric(data, 2),
        "weibull": lambda key, data: fit_parametric(data, 3),
        "cox": fit_cox,
    }
    print(sb.simulate(dgp, methods, REPLICATE_COUNT, N_SAMPLES).summary().to_csv(index=False))


def run_with_statsmodels() -> None:
    """Fit the three models in a loop, and print their mean estimates and standard errors."""
    import statsmodels.api as sm
    from statsmodels.base.model import GenericLikelihoodModel

    class Weibull(GenericLikelihoodModel):
        def loglikeobs(self, theta: np.ndarray) -> np.ndarray:
            x, event = self.exog.T[:2]
            log_hazard = theta[0] * x + theta[1] + np.exp(theta[2]) * np.log(self.endog)
            return event * (log_hazard + theta[2]) - np.exp(log_hazard)

    rng, results = np.random.default_rng(0), []
    for _ in range(REPLICATE_COUNT):
        x = rng.integers(0, 2, N_SAMPLES).astype(float)
        rate = 0.1 * np.exp(LOG_HAZARD_RATIO * x)
        event_time = (rng.exponential(size=N_SAMPLES) / rate) ** (1 / 1.5)
        y, event = np.minimum(event_time, 5), (event_time <= 5).astype(float)
        ones = np.ones(N_SAMPLES)
        initial_theta = [0, np.log(event.sum() / y.sum()), 0]
        fits = (
            sm.Poisson(event, np.c_[x, ones], exposure=y).fit(disp=0),
            Weibull(y, np.c_[x, event, ones]).fit(initial_theta, method="newton", disp=0),
            sm.PHReg(y, x[:, None], event).fit(),
        )
        results.append([(fit.params[0], fit.bse[0]) for fit in fits])
    print(np.mean(results, axis=0))


if __name__ == "__main__":
    {"synthbench_jax": run_with_jax, "statsmodels": run_with_statsmodels}[sys.argv[1]]()
