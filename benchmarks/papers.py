"""Time the outcomes, covariates and designs that published simulation studies use."""

import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special, stats

import synthbench_jax as sb
from benchmarks import competitors
from benchmarks.generation import generate_batch
from benchmarks.processes import build_script_command, time_command
from benchmarks.report import format_microseconds, format_ratio, print_header, print_row
from benchmarks.timing import time_fastest, time_interleaved, time_per_seed
from benchmarks.workloads import REPLICATE_COUNT, SHAPES
from synthbench_jax import dist

type DGPFactory = Callable[[np.ndarray], sb.DGP]
"""A function from linear coefficients to a DGP."""
type NumPySampler = Callable[[Any, np.ndarray, np.ndarray], list[np.ndarray]]
"""A function from `rng`, (p, block, n) features and (block, n) f to the outcome's columns."""


def _sample_student_t(rng: Any, x: np.ndarray, f: np.ndarray) -> list[np.ndarray]:
    """Return f plus t noise with 5 degrees of freedom and a scale of exp(x[0] / 2)."""
    numerator = np.exp(x[0] / 2) * rng.standard_normal(f.shape, np.float32)
    return [f + numerator / np.sqrt(rng.standard_gamma(2.5, f.shape, np.float32) / 1.5)]


def _sample_logistic(rng: Any, x: np.ndarray, f: np.ndarray) -> list[np.ndarray]:
    """Return binary labels with log odds f - 2.5."""
    return [rng.random(f.shape, np.float32) * (1 + np.exp(2.5 - f)) < 1]


def _sample_poisson(rng: Any, x: np.ndarray, f: np.ndarray) -> list[np.ndarray]:
    """Return Poisson counts with log mean f + 0.9."""
    return [rng.poisson(np.exp(f + 0.9))]


def _sample_negative_binomial(rng: Any, x: np.ndarray, f: np.ndarray) -> list[np.ndarray]:
    """Return counts from a gamma mixture of Poisson distributions."""
    return [rng.poisson(np.exp(f + 0.2) * rng.standard_gamma(2, f.shape, np.float32))]


def _sample_survival(rng: Any, x: np.ndarray, f: np.ndarray) -> list[np.ndarray]:
    """Return censored Weibull times with log hazard ratio f, and the event indicators."""
    exponent = np.float32(1 / 1.5)
    event_time = (rng.standard_exponential(f.shape, np.float32) * 10 * np.exp(-f)) ** exponent
    censoring_time = np.minimum(rng.standard_exponential(f.shape, np.float32) * 12, 8)
    return [np.minimum(event_time, censoring_time), event_time <= censoring_time]


def _sample_nie_wager(rng: Any, x: np.ndarray, f: np.ndarray) -> list[np.ndarray]:
    """Return y, the treatment and six ground-truth columns of Nie and Wager's setup D."""
    treated_mean, control_mean = np.maximum(x[0] + x[1] + x[2], 0), np.maximum(x[3] + x[4], 0)
    effect = treated_mean - control_mean
    propensity = 1 / (1 + np.exp(-x[0]) + np.exp(-x[1]))
    is_treated = rng.random(propensity.shape, np.float32) < propensity
    y0 = control_mean + rng.standard_normal(propensity.shape, np.float32)
    ground_truth = [propensity, control_mean, control_mean + effect, effect, y0, y0 + effect]
    return [y0 + is_treated * effect, is_treated, *ground_truth]


def _create_linear_factory(outcome: sb.Outcome) -> DGPFactory:
    return lambda coef: sb.LinearDGP(coef=coef, outcome=outcome)


def _compute_noise_scale(X: jax.Array) -> jax.Array:
    return jnp.exp(X[:, 0] / 2)


_OUTCOME_WORKLOADS: dict[str, tuple[DGPFactory, NumPySampler]] = {
    "`Continuous`, heteroscedastic t noise": (
        _create_linear_factory(sb.Continuous(dist.StudentT(5), _compute_noise_scale)),
        _sample_student_t,
    ),
    "`Logistic`": (_create_linear_factory(sb.Logistic(0.1, auc=0.8)), _sample_logistic),
    "`Counts`": (_create_linear_factory(sb.Counts(3)), _sample_poisson),
    "`Counts`, overdispersed": (
        _create_linear_factory(sb.Counts(3, dispersion=0.5)),
        _sample_negative_binomial,
    ),
    "`Survival`": (
        _create_linear_factory(sb.Survival(dist.Weibull(1.5, 0.1), 0.4, 8)),
        _sample_survival,
    ),
    "`nie_wager`, D": (lambda _: sb.published.nie_wager("D"), _sample_nie_wager),
}


def _time_numpy_and_jax(
    build_dgp: DGPFactory, sample_outcome: NumPySampler, n: int, p: int
) -> tuple[float, float]:
    """Return the seconds for one (n, p) dataset in batched NumPy and in synthbench_jax."""
    coef = np.linspace(-0.35, 0.35, p, dtype=np.float32)
    pipeline = sb.BenchPipeline(build_dgp(coef))
    X = np.ones((REPLICATE_COUNT, n, p), np.float32)
    columns = np.ones((8, REPLICATE_COUNT, n), np.float32)
    run_numpy = partial(competitors.fill_outcomes, sample_outcome, coef, X, columns)
    jax_time, *numpy_times = time_interleaved(
        partial(generate_batch, pipeline, REPLICATE_COUNT, n, p),
        *(partial(run_numpy, block_size) for block_size in competitors.BLOCK_SIZES),
        round_count=5,
    )
    return min(numpy_times) / REPLICATE_COUNT, jax_time / REPLICATE_COUNT


def _time_dgp(dgp: sb.DGP, count: int = REPLICATE_COUNT) -> float:
    """Return the seconds for one dataset of 500 rows in a warm batch of `count`."""
    return time_fastest(partial(generate_batch, sb.BenchPipeline(dgp), count, 500)) / count


def _time_mixed_copula() -> tuple[float, float]:
    """Return the seconds for one 500 × 10 sample of a Gaussian copula in SciPy and in JAX."""
    marginals, scipy_marginals = zip(
        (dist.Normal(60, 10), stats.norm(60, 10)),
        (dist.Gamma(2, 0.5), stats.gamma(2, scale=2)),
        (dist.LogNormal(0, 0.5), stats.lognorm(0.5)),
        (dist.StudentT(5), stats.t(5)),
        (dist.Uniform(), stats.uniform()),
        (dist.Weibull(1.5, 1), stats.weibull_min(1.5)),
        (dist.Poisson(3), stats.poisson(3)),
        *((dist.Bernoulli(p), stats.bernoulli(p)) for p in (0.1, 0.3, 0.5)),
        strict=True,
    )
    cholesky_factor = np.linalg.cholesky(0.5 ** np.abs(np.subtract.outer(range(10), range(10))))

    def sample_with_scipy(seed: int) -> np.ndarray:
        U = special.ndtr(cholesky_factor @ np.random.default_rng(seed).standard_normal((10, 500)))
        return np.column_stack(
            [marginal.ppf(u) for marginal, u in zip(scipy_marginals, U, strict=True)]
        )

    features = sb.Copula(list(marginals), sb.AR1(0.5))
    return time_per_seed(sample_with_scipy), _time_dgp(sb.LinearDGP(features=features))


def _print_comparison(name: str, competitor: str, competitor_time: float, jax_time: float) -> None:
    """Print one row of the first table of `compare_published_designs`."""
    times = map(format_microseconds, (competitor_time, jax_time))
    print_row(name, competitor, *times, format_ratio(competitor_time / jax_time))


def compare_published_designs() -> None:
    """Compare outcomes, a mixed copula and causal designs with NumPy, SciPy and DoubleML."""
    from doubleml.irm.datasets import make_irm_data

    print_header(
        "Outcomes, features and causal designs",
        "Workload",
        "Competitor",
        "Competitor, µs",
        "synthbench_jax, µs",
        "Speedup",
    )
    for name, (build_dgp, sample_outcome) in _OUTCOME_WORKLOADS.items():
        time_pairs = [_time_numpy_and_jax(build_dgp, sample_outcome, n, p) for n, p in SHAPES]
        numpy_time, jax_time = map(statistics.geometric_mean, zip(*time_pairs, strict=True))
        _print_comparison(name, "Batched NumPy", numpy_time, jax_time)
    _print_comparison("A mixed `Copula`", "SciPy's quantiles", *_time_mixed_copula())
    doubleml_time = time_per_seed(lambda _: make_irm_data(500, 20, 0.5, return_type="array"))
    jax_time = _time_dgp(sb.published.doubleml_irm(0.5))
    _print_comparison("`doubleml_irm`, 500 × 20", "DoubleML", doubleml_time, jax_time)

    print_header("Calibration for each replicate's function", "Outcome", "Sparse, µs", "Neural, µs")
    for name, outcome in {
        "`Logistic(0.1)`": sb.Logistic(0.1),
        "`Logistic(0.1, auc=0.7)`": sb.Logistic(0.1, auc=0.7),
        "`Counts(3)`": sb.Counts(3),
        "`Survival(..., 0.4)`": sb.Survival(dist.Weibull(1.5, 0.1), 0.4),
    }.items():
        dgps = sb.SparseDGP(5, "high", outcome=outcome), sb.RandomNeuralDGP(outcome=outcome)
        print_row(name, *(format_microseconds(_time_dgp(dgp, 256)) for dgp in dgps))


def compare_survival_study() -> None:
    """Compare a published survival study with statsmodels, as whole processes."""
    with tempfile.TemporaryDirectory() as cache_directory:
        statsmodels_time, cold_time, *warm_times = (
            time_command(build_script_command("survival_study", package), cache_directory)[0]
            for package in ["statsmodels", *["synthbench_jax"] * 4]
        )
    warm_time = statistics.median(warm_times)
    print_header(
        "A survival study", "statsmodels, s", "Cold cache, s", "Warm cache, s", "Warm speedup"
    )
    print_row(
        f"{statsmodels_time:.1f}",
        f"{cold_time:.1f}",
        f"{warm_time:.2f}",
        format_ratio(statsmodels_time / warm_time),
    )


def _fit_doubleml(seed: int, data: sb.Dataset) -> dict[str, float]:
    """Return DoubleML's estimate of the average treatment effect, and its standard error."""
    import doubleml
    from sklearn.linear_model import LinearRegression, LogisticRegression

    model_data = doubleml.DoubleMLData.from_arrays(
        data.X.astype(float), data.y.astype(float), data.treatment
    )
    model = doubleml.DoubleMLIRM(model_data, LinearRegression(), LogisticRegression(), n_folds=3)
    model.fit()
    return {"estimate": model.coef[0], "se": model.se[0], "truth": 0.5}


def measure_doubleml_coverage() -> None:
    """Measure how often DoubleML's intervals cover the true ATE of `doubleml_irm`."""
    dgp, methods = sb.published.doubleml_irm(0.5), {"irm": sb.host(_fit_doubleml)}
    summary = sb.simulate(dgp, methods, 600, 2000, n_jobs=2).summary().set_index("measure")
    title = "DoubleML on `doubleml_irm(0.5)`, 600 replicates of 2,000 rows"
    print_header(title, "Measure", "Value", "Monte Carlo standard error")
    for measure in ("bias", "coverage"):
        print_row(measure, f"{summary.value[measure]:.3f}", f"{summary.mcse[measure]:.3f}")
