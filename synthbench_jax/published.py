"""Causal simulation designs, exactly as their authors define them. They replay in any process."""

import math
from collections.abc import Callable
from typing import NamedTuple, override

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.nn import relu, sigmoid, softplus

from synthbench_jax import dist, validation
from synthbench_jax.corruptors import BaseCorruptor
from synthbench_jax.data.dataset import Dataset
from synthbench_jax.dgps.causal import CausalDGP
from synthbench_jax.features import AR1, Copula
from synthbench_jax.numerics.functions import matmul, sinpi
from synthbench_jax.outcomes.function_options import Formula
from synthbench_jax.pipeline import BenchPipeline
from synthbench_jax.validation import Scalar

__all__ = ["doubleml_irm", "kang_schafer", "nie_wager", "wager_athey"]


class _Terms(NamedTuple):
    """A design's three functions at n rows. Each is an array of shape (n,), or a constant.

    Attributes:
        baseline: The mean outcome without treatment.
        effect: The treatment effect.
        log_odds: The log odds of treatment.
    """

    baseline: Array | float
    effect: Array | float
    log_odds: Array | float


def _logit(probability: Array) -> Array:
    """Return the log odds of `probability`."""
    return jnp.log(probability) - jnp.log1p(-probability)


def _convert_centred_terms(
    main_effect: Array | float, effect: Array | float, log_odds: Array | float
) -> _Terms:
    """Return the terms of a design that is written as y = `main_effect` + (w - ½) `effect`."""
    return _Terms(main_effect - effect / 2, effect, log_odds)


# Each design takes the features with shape (p, n), so `x[0]` is the paper's x₁.


def _evaluate_nie_wager_a(x: Array) -> _Terms:
    """Return the terms of setup A: difficult nuisance functions, and an easy effect."""
    sine = sinpi(x[0] * x[1])
    main_effect = sine + 2 * (x[2] - 0.5) ** 2 + x[3] + x[4] / 2
    return _convert_centred_terms(main_effect, (x[0] + x[1]) / 2, _logit(jnp.clip(sine, 0.1, 0.9)))


def _evaluate_nie_wager_b(x: Array) -> _Terms:
    """Return the terms of setup B: a randomised trial."""
    main_effect = relu(jnp.maximum(x[0] + x[1], x[2])) + relu(x[3] + x[4])
    return _convert_centred_terms(main_effect, x[0] + softplus(x[1]), 0.0)


def _evaluate_nie_wager_c(x: Array) -> _Terms:
    """Return the terms of setup C: a logistic propensity, and a constant effect."""
    return _convert_centred_terms(2 * softplus(x[0] + x[1] + x[2]), 1.0, -x[1] - x[2])


def _evaluate_nie_wager_d(x: Array) -> _Terms:
    """Return the terms of setup D: unrelated treated and control arms."""
    treated, control = relu(x[0] + x[1] + x[2]), relu(x[3] + x[4])
    return _convert_centred_terms(
        (treated + control) / 2, treated - control, -jnp.logaddexp(-x[0], -x[1])
    )


def _evaluate_wager_athey_1(x: Array) -> _Terms:
    """Return the terms of design 1: confounding, and no effect."""
    return _convert_centred_terms(2 * x[0] - 1, 0.0, _logit((1 + 20 * x[0] * (1 - x[0]) ** 3) / 4))


def _evaluate_wager_athey_2(x: Array) -> _Terms:
    """Return the terms of design 2: a randomised trial with a smooth effect."""
    a, b = (1 + sigmoid(20 * (x[j] - 1 / 3)) for j in (0, 1))
    return _convert_centred_terms(0.0, a * b, 0.0)


def _evaluate_wager_athey_3(x: Array) -> _Terms:
    """Return the terms of design 3: a randomised trial with an effect that peaks in one corner."""
    a, b = (2 * sigmoid(12 * (x[j] - 0.5)) for j in (0, 1))
    return _convert_centred_terms(0.0, a * b, 0.0)


def _evaluate_doubleml_irm(x: Array) -> _Terms:
    """Return the terms of the interactive regression model, without the constant effect theta."""
    j = np.arange(1, len(x) + 1)
    beta = 1 / j**2
    variance = beta @ 0.5 ** np.abs(j[:, None] - j[None]) @ beta
    score = matmul(jnp.asarray(beta / math.sqrt(variance), x.dtype), x)
    return _Terms(0.0, score, math.pi / math.sqrt(3) * score)


def _evaluate_kang_schafer(z: Array) -> _Terms:
    """Return the terms of Kang and Schafer's design, which are linear in the true covariates z."""
    baseline = 210 + 27.4 * z[0] + 13.7 * (z[1] + z[2] + z[3])
    return _Terms(baseline, 0.0, -z[0] + 0.5 * z[1] - 0.25 * z[2] - 0.1 * z[3])


_DESIGNS: dict[str, Callable[[Array], _Terms]] = {
    "nie_wager A": _evaluate_nie_wager_a,
    "nie_wager B": _evaluate_nie_wager_b,
    "nie_wager C": _evaluate_nie_wager_c,
    "nie_wager D": _evaluate_nie_wager_d,
    "wager_athey 1": _evaluate_wager_athey_1,
    "wager_athey 2": _evaluate_wager_athey_2,
    "wager_athey 3": _evaluate_wager_athey_3,
    "doubleml_irm": _evaluate_doubleml_irm,
    "kang_schafer": _evaluate_kang_schafer,
}
_DEFAULT_FEATURE_COUNTS = {"doubleml_irm": 20, "kang_schafer": 4}


# The names `Term` and `Distortion` are stored in metadata and in digests of users' code.
class Term(Formula, key="published"):
    """One function of a published design, in a form that metadata can store by name.

    Args:
        design: The design's name, such as "nie_wager A".
        term: "baseline", "effect" or "log_odds".
        shift: A constant that is added to the function. The default is 0.
    """

    design: str
    term: str
    shift: Scalar = 0.0

    @override
    def validate(self) -> None:
        validation.check_choice("design", self.design, _DESIGNS)
        validation.check_choice("term", self.term, list(_Terms._fields))
        self.set(shift=validation.check_real("theta", self.shift))

    @override
    def __call__(self, X: Array) -> Array:
        value = getattr(_DESIGNS[self.design](X.T), self.term)
        return jnp.asarray(value, X.dtype) + validation.check_scalar("theta", self.shift, X.dtype)

    @override
    def get_feature_count(self) -> int | None:
        return _DEFAULT_FEATURE_COUNTS.get(self.design)


class Distortion(BaseCorruptor, key="kang_schafer"):
    """Replace Kang and Schafer's four true covariates by the transformations that are observed."""

    @override
    def apply(self, key: Array, X: Array, data: Dataset) -> Array:
        if X.shape[1] != 4:
            raise ValueError(f"Kang and Schafer's design has 4 features, got {X.shape[1]}.")
        z1, z2, z3, z4 = X.T
        observed_columns = [
            jnp.exp(z1 / 2),
            z2 / (1 + jnp.exp(z1)) + 10,
            (z1 * z3 / 25 + 0.6) ** 3,
            (z2 + z4 + 20) ** 2,
        ]
        return jnp.stack(observed_columns).T


def _build_dgp(design: str, theta: Scalar = 0.0, **options: object) -> CausalDGP:
    """Return the `CausalDGP` of the named design, with `theta` added to its effect."""
    return CausalDGP(
        baseline=Term(design, "baseline"),
        effect=Term(design, "effect", theta),
        log_odds=Term(design, "log_odds"),
        **options,
    )


def nie_wager(setup: str, noise_std: Scalar = 1.0) -> CausalDGP:
    """Build one of the four setups of Nie and Wager (2021), who use 6 and 12 features.

    Args:
        setup: "A" for difficult nuisance functions and an easy effect, "B" for a randomised trial,
            "C" for a logistic propensity and a constant effect, or "D" for unrelated arms. The
            features are uniform in setup A, and standard normal in the others.
        noise_std: The standard deviation of the noise in y. The default is 1.

    Returns:
        The causal DGP.
    """
    setup = validation.check_choice("setup", setup, ["A", "B", "C", "D"])
    features = Copula(dist.Uniform()) if setup == "A" else None
    return _build_dgp(f"nie_wager {setup}", features=features, noise_std=noise_std)


def wager_athey(design: int) -> CausalDGP:
    """Build one of the three designs of Wager and Athey (2018), which have uniform features.

    Args:
        design: 1 for confounding without an effect, 2 for a smooth effect, or 3 for a sharper one.

    Returns:
        The causal DGP.
    """
    design = validation.check_choice("design", design, [1, 2, 3])
    return _build_dgp(f"wager_athey {design}", features=Copula(dist.Uniform()))


def doubleml_irm(theta: Scalar = 0.0) -> CausalDGP:
    """Build the interactive regression model of the DoubleML package.

    Args:
        theta: The average treatment effect. The default is 0.

    Returns:
        The causal DGP. It has `AR1(0.5)` features, 20 by default.
    """
    return _build_dgp("doubleml_irm", theta, features=AR1(0.5))


def kang_schafer() -> BenchPipeline:
    """Build the design of Kang and Schafer (2007), in which E y is 210.

    Returns:
        A pipeline with four features. In its results, `X` holds the observed transformations of the
        covariates, and `X_clean` holds the true covariates.
    """
    return BenchPipeline(_build_dgp("kang_schafer"), [Distortion()])
