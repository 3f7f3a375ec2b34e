"""Detect the configurations whose data differs between stream version 1 and the current one."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from synthbench_jax.components.base import Component, is_built_in
from synthbench_jax.data.row_count import RowCount
from synthbench_jax.dgps import AdditiveDGP, BaseDGP, LinearDGP, PolynomialDGP, SparseDGP, TreeDGP
from synthbench_jax.dgps.calibration import Calibration
from synthbench_jax.dgps.causal import CausalDGP
from synthbench_jax.dgps.hook_checks import is_overridden
from synthbench_jax.dgps.model import Model
from synthbench_jax.dist import Gompertz, Weibull
from synthbench_jax.features import FeatureLaw, marginals
from synthbench_jax.features.population import is_design
from synthbench_jax.generation.request import DatasetRequest
from synthbench_jax.outcomes import Noise, Survival
from synthbench_jax.sampling.keys import Seed

CORRECTED_METADATA_KEYS = (
    "signal_feature_importances",
    "effective_feature_importances",
    "snr",
    "max_r2",
)
"""Entries that version 1 could get wrong for unstandardised columns, even on equal data."""

_MAX_SCORE = 60  # Version 1 clipped f to this when it solved for the censoring rate.
_FLOAT32 = np.finfo(np.float32)


def describe_stream_change(request: DatasetRequest) -> str | None:
    """Return why the request's seed gave other data under stream version 1, or None."""
    return next(_iterate_changes(request), None)


def _iterate_changes(request: DatasetRequest) -> Iterator[str]:
    """Yield a description of each change since stream version 1 that affects `request`."""
    components = list(_iterate_components(request.chain))
    for dgp in (x for x in components if isinstance(x, BaseDGP | CausalDGP)):
        features = (
            dgp.feature_distribution
        )  # A DGP that is used as a function takes its owner's features.
        for nested in _iterate_components(dgp):
            if isinstance(nested, BaseDGP) and _has_new_function(nested, features):
                yield f"{type(nested).__name__} now adapts its function to columns with units"
        if isinstance(dgp, BaseDGP) and _has_new_noise(dgp, features):
            yield "snr is now met with the exact variance of f"
    if isinstance(request.dgp, BaseDGP) and _has_corrected_variance(
        request.dgp, request.n_features
    ):
        yield "snr is now met where your function is heavy-tailed"
    for rate in (x.rate for x in components if isinstance(x, Weibull | Gompertz)):
        rates = np.asarray(1.0 if rate is None else rate, float)
        is_out_of_range = np.any((rates < _FLOAT32.tiny) | (rates > _FLOAT32.max))
        if request.dgp.dtype == "float32" and is_out_of_range:
            yield "a baseline rate outside the range of float32 no longer underflows or overflows"
    is_censored = any(isinstance(x, Survival) and x.censoring for x in components)
    if is_censored and np.abs(request.generate_dataset(0).signal).max() > _MAX_SCORE:
        yield f"censoring is now met where f exceeds ±{_MAX_SCORE}"
    has_user_corruptor = not all(map(is_built_in, request.chain.label_corruptors))
    if (
        has_user_corruptor
        and request.dgp.label_mechanism
        and (request.generate_dataset(0).y < 0).any()
    ):
        yield "a label that a corruptor sets to NaN is now missing, and not class 0"
    if _is_row_index_used(request):
        yield "your FeatureLaw or Outcome uses the row index, and now gets exactly n_samples rows"


def _iterate_components(component: Component) -> Iterator[Component]:
    """Yield a component, and every component inside it."""
    yield component
    for child in jax.tree.leaves(vars(component), is_leaf=lambda x: isinstance(x, Component)):
        if isinstance(child, Component):
            yield from _iterate_components(child)


def _has_new_function(dgp: BaseDGP, features: FeatureLaw) -> bool:
    """Return whether `dgp` now draws another random function for this feature distribution."""
    if features.gaussian or not dgp.is_drawn:
        return False
    if isinstance(dgp, LinearDGP | SparseDGP):
        return True
    if isinstance(dgp, TreeDGP):
        return not marginals.has_normal_marginals(features)
    distributions = marginals.list_marginals(features)
    may_be_discrete = distributions is None or any(x.discrete for x in distributions)
    has_squares = isinstance(dgp, PolynomialDGP) and dgp.complexity == "low"
    return may_be_discrete and (has_squares or isinstance(dgp, AdditiveDGP))


def _has_new_noise(dgp: BaseDGP, features: Any) -> bool:
    """Return whether `dgp` now derives its noise from `snr` with another value of var f."""
    if dgp.snr is None or features.gaussian or features.get_population(dgp.dtype) is not None:
        return False
    if not marginals.has_light_tails(features):
        return True
    is_drawn_polynomial = isinstance(dgp, PolynomialDGP) and dgp.is_drawn
    has_closed_form = is_drawn_polynomial or isinstance(dgp, LinearDGP | SparseDGP | AdditiveDGP)
    return has_closed_form and features.correlation is None


def _has_corrected_variance(dgp: BaseDGP, n_features: int) -> bool:
    """Return whether var f of a user-defined function now differs from its sample variance.

    Version 1 met `snr` with the calibration sample's variance, which is inaccurate for heavy tails.
    """
    model = Model.from_dgp(dgp)
    if not model.sets_snr_of_user_function or model.features.get_population(dgp.dtype) is not None:
        return False
    key = (
        Seed.from_value(0) if dgp.ignores_function_seed else dgp.random_state or Seed.from_value(0)
    ).words
    size = RowCount(dgp.default_calibration_size)
    calibration = Calibration.from_init_key(key, size, dgp.dtype, is_new_function=True)
    sample = model.sample_scores(
        dgp.init(key, n_features),
        calibration.with_prime_size(),
        with_rows=False,
        with_variance=True,
    )
    return not np.isclose(sample.variance, sample.compute_sample_variance(), rtol=1e-3, atol=0)


def _is_row_index_used(request: DatasetRequest) -> bool:
    """Return whether a user-defined feature distribution or outcome depends on the row index."""
    training_features, outcome = (vars(request.dgp).get(name) for name in ("features", "outcome"))
    for features in filter(None, (training_features, request.chain.test_features)):
        if is_design(features, features.n_normals(request.n_features), request.dgp.dtype):
            return True
    if outcome is None or not is_overridden(outcome, "draw") or request.n_samples <= 4:
        return False
    data, key = request.generate_dataset(0), jax.random.key(0)

    def draw_rows(start: int) -> list[np.ndarray]:
        """Draw the rows from index `start` on, and return those from index 4 on."""
        X, f = (
            jax.numpy.asarray(x[start:])
            for x in (data.X_clean[:, : request.n_features], data.signal)
        )
        columns = outcome.draw(data.params, f.T, X, Noise(key, len(X), request.dgp.dtype, start))
        return [np.asarray(x)[4 - start :] for x in jax.tree.leaves(columns)]

    pairs = zip(draw_rows(0), draw_rows(4), strict=True)
    return not all(np.allclose(a, b, 1e-4, 1e-5, equal_nan=True) for a, b in pairs)
