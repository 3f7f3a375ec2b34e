"""The steps that DGPs share when X follows a feature distribution, and y an outcome of a score."""

from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
from jax import Array

from synthbench_jax import validation
from synthbench_jax.data.column_names import check_feature_names
from synthbench_jax.data.dataset import Dataset
from synthbench_jax.data.params import Params
from synthbench_jax.dgps.calibration import Calibration, add_solved_values
from synthbench_jax.dgps.hook_checks import require_row_wise_conditional
from synthbench_jax.dgps.params_checks import cast_floats
from synthbench_jax.dgps.row_block import RowBlock
from synthbench_jax.dgps.template import BlockDGP
from synthbench_jax.features import FeatureLaw
from synthbench_jax.outcomes import CalibrationSample, Noise, Outcome


def check_features_and_outcome(features: object, outcome: object) -> None:
    """Raise unless the option `features` is a `FeatureLaw` or None, and `outcome` likewise."""
    if not isinstance(features, FeatureLaw | None):
        raise TypeError(
            "features must be AR1(rho), Equicorrelated(rho), Covariance(matrix), "
            "Copula(marginals), Resampled(table) or a FeatureLaw of your own, "
            f"got {validation.format_value(features)}."
        )
    if not isinstance(outcome, Outcome | None):
        raise TypeError(
            "outcome must be an Outcome, such as Logistic(0.1), or in a spec "
            '{"key": "logistic", "params": {"prevalence": 0.1}}, '
            f"got {validation.format_value(outcome)}."
        )
    if features is not None and features.names is not None:
        check_feature_names(features.names)


def get_label_mechanism(outcome: Outcome) -> str | None:
    """Return the name of an outcome that generates class labels, and None for any other."""
    return (outcome.key or type(outcome).__name__) if outcome.n_classes else None


def sample_population_scores(
    dgp: BlockDGP,
    evaluate: Callable[[Array], CalibrationSample],
    calibration: Calibration,
    n_features: int,
) -> CalibrationSample:
    """Return `evaluate(X)` on rows that represent the population of the DGP's features.

    Those are all rows of a finite population, and otherwise a random sample.
    """
    features = dgp.feature_distribution
    if (table := features.get_population(dgp.dtype)) is not None:
        return evaluate(table).mark_as_population()

    def sample_block(block: RowBlock) -> CalibrationSample:
        return evaluate(block.sample_features(features, n_features, is_population=True))

    return calibration.sample(sample_block, dgp.count_row_elements(n_features))


def solve_outcome(
    outcome: Outcome,
    params: Params,
    get_sample: Callable[[], CalibrationSample],
    calibration: Calibration,
) -> Params:
    """Return `params` with the values that meet the outcome's targets on `get_sample()`."""
    solved = outcome.solve_targets(params, get_sample, calibration.dtype)
    if calibration.is_new_function and (duplicates := solved.keys() & params.arrays.keys()):
        raise ValueError(
            f"The function and the outcome both have an array called {min(duplicates)!r}. "
            "Give one another name."
        )
    params = add_solved_values(params, solved, calibration.dtype)
    require_row_wise_conditional(outcome, params, calibration.dtype)
    return params


def sample_outcome(outcome: Outcome, params: Params, X: Array, f: Array, noise: Noise) -> Dataset:
    """Draw y and the outcome's other columns, given X (n, p) and its scores f, (n,) or (n, K)."""
    result = outcome.draw(params, f.T, X, noise)
    columns = dict(result) if isinstance(result, Mapping) else {"y": result}
    columns = cast_floats(columns, noise.dtype)
    if "y" not in columns or any(column.shape[:1] != (len(X),) for column in columns.values()):
        raise ValueError(
            f"{type(outcome).__name__}.draw must return y, or a dict with 'y', with a value "
            f"for each of {len(X)} rows, got {jax.tree.map(jnp.shape, columns)}."
        )
    y = columns.pop("y")
    if outcome.n_classes or not jnp.issubdtype(y.dtype, jnp.floating):
        y = y.astype(jnp.int32)
    truth = {name: columns.pop(name) for name in outcome.hidden}
    return Dataset(X, y, f, extras=columns, truth=truth)
