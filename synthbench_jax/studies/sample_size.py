"""`solve_sample_size`: the n at which a method's power, or another measure, meets a target."""

import contextlib
import dataclasses
import logging
from collections.abc import Mapping

import jax

from synthbench_jax import validation
from synthbench_jax.jax_utils import mesh_control_flow
from synthbench_jax.progress import create_progress_bar
from synthbench_jax.runtime import size_buckets
from synthbench_jax.studies.design import stopping_rule
from synthbench_jax.studies.design.grid import Condition
from synthbench_jax.studies.design.plan import Plan, SingleCondition
from synthbench_jax.studies.execution.worker_pool import WorkerPool
from synthbench_jax.studies.methods.base import Method
from synthbench_jax.studies.reports.dataframes import DataFrame
from synthbench_jax.studies.results.measures import RATE_MEASURES
from synthbench_jax.studies.results.result_validation import Label
from synthbench_jax.studies.search.coarse_search import search_sizes
from synthbench_jax.studies.search.local_fit import Measurement
from synthbench_jax.studies.search.measure_curve import (
    MAX_BOUND_REPLICATES,
    METHOD_NAME,
    REPLICATE_STRIDE,
    MeasureCurve,
    estimate_direction,
)
from synthbench_jax.studies.search.stochastic_root_finding import (
    FlatCurveError,
)
from synthbench_jax.studies.search.valid_sizes import select_search_sizes


@dataclasses.dataclass(frozen=True)
class SampleSize:
    """The result of `solve_sample_size`.

    Attributes:
        n_samples: The estimate of the smallest sample size that meets the target. It is one of the
            sizes in `points`, and its measured value meets the target.
        interval: A 95% Monte Carlo interval `(low, high)` for the smallest size that meets the
            target. Both bounds are inclusive.
        points: A DataFrame with one row for each simulated size, in ascending order. Its columns
            are `n_samples`, the measure's `value`, its Monte Carlo standard error `mcse`, the
            number `n_ok` of replicates that the measure used, and the number `n_replicates` that
            were run.
    """

    n_samples: int
    interval: tuple[int, int]
    points: DataFrame = dataclasses.field(repr=False, compare=False)


@mesh_control_flow.reset_jax_context()
def solve_sample_size(
    pipeline: SingleCondition,
    method: Method,
    target: float = 0.8,
    bounds: tuple[int, int] | None = None,
    *,
    multiple_of: int | None = None,
    measure: str = "rejection_rate",
    quantity: Label | None = None,
    level: float = 0.95,
    tolerance: float = 0.005,
    max_replicates: int = 1_000_000,
    n_features: int | None = None,
    n_test: int | None = None,
    random_state: int = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> SampleSize:
    """Find by simulation the smallest sample size at which power, or another measure, is on target.

    The measure must increase or decrease with the sample size, and the direction is detected at the
    bounds. The search bisects, and then fits a parabola in log n near the target. If no parabola
    fits, as for the sawtooth power of a discrete test, it tests sizes in ascending order and
    returns the first that meets the target. A larger size may then miss the target.

    Only valid sizes are simulated: those in `dgp.valid_sample_sizes`, such as whole numbers of
    clusters, that are multiples of `multiple_of`. If they are much farther apart than `tolerance`,
    the search ends as soon as two adjacent sizes are significantly on either side of the target. If
    one size is too near the target to decide, the result is the next, and the interval has both.

    Each size has different replicates, so their Monte Carlo errors are independent. The measure
    excludes failed replicates: to count a failed fit as no rejection, return `p_value=1` for it.

    Args:
        pipeline: The `BenchPipeline` or `DGP` that generates the data, or one value of a `grid`.
        method: A JAX function `(key, data) -> dict`, or a function wrapped in `host`, as in
            `simulate`. For power, it returns `p_value`, or `estimate` with `se` or an interval.
        target: The value that the measure must reach. For a rate, it must be in (0, 1).
        bounds: The smallest and the largest sample size to consider. A bound that is not a valid
            size moves inward to one. The default is (20, 2000), or (6 m, 500 m) where those are
            larger, if the DGP's sizes are multiples of m, or else if `multiple_of` is m.
        multiple_of: A number of rows that must divide every sample size, such as 2 for two equal
            arms, or 40 for an even number of clusters of 20.
        measure: The name of a measure in `Study.summary`, such as "rmse". The default is power.
        quantity: The index or label of the quantity to measure. It is required if the measure has
            several.
        level: The confidence level of the method's intervals, in (0, 1). Its test has the
            significance level 1 - `level`. This does not affect `SampleSize.interval`.
        tolerance: The largest half-width of `SampleSize.interval`, as a fraction of the sample
            size, in (0, 1). Two adjacent valid sizes are always accepted. For 80% power, 0.005
            takes about 250,000 replicates, 0.02 takes 20,000, and 0.05 takes 5,000.
        max_replicates: The approximate limit on the replicates of all sizes together. If the search
            reaches it, the interval is wider than `tolerance` and a warning is logged.
        n_features: The number of features. By default it is the number that the DGP determines, or
            else 10.
        n_test: The number of independent test rows that the method receives as `data.test`. By
            default there are none.
        random_state: The seed of all datasets, and of the method's keys or seeds.
        n_jobs: The number of joblib workers for a host method. None follows
            `joblib.parallel_config`, which is serial by default.
        progress: Whether to display a progress bar. None displays one on a terminal or in a
            notebook.

    Returns:
        The estimated sample size, its 95% Monte Carlo interval, and the measure at every simulated
        size.

    Raises:
        TypeError: If `pipeline` or `method` is a dict.
        ValueError: If `target` is not between the measure's values at the two bounds, the measure
            changes too little to locate it, the method's results do not support the measure, or
            fewer than two sizes are valid.
        RuntimeError: If the method fails on each of its first 200 replicates at some size.

    Examples:
        >>> def run_z_test(key, data):
        ...     return {"estimate": data.y.mean() + 0.25, "se": len(data.y) ** -0.5}
        >>> dgp = sb.LinearDGP(coef=[0], noise_std=1)
        >>> result = sb.solve_sample_size(dgp, run_z_test, target=0.8, tolerance=0.05)
        >>> 110 < result.n_samples < 140  # The exact size is 126.
        True
    """
    if isinstance(pipeline, Mapping) or isinstance(method, Mapping):
        raise TypeError(
            "solve_sample_size takes one pipeline and one method, not a dict. "
            "Call it once for each value."
        )
    dgp = Condition.from_value(pipeline, "pipeline").pipeline.dgp
    sizes = select_search_sizes(dgp.valid_sample_sizes, multiple_of, bounds)
    bound_sizes = [sizes[0], sizes[-1]]
    target_limits = (0, 1) if measure in RATE_MEASURES else ()
    target = validation.check_real(f"The target for {measure}", target, *target_limits, strict=True)
    level = validation.check_real("level", level, 0, 1, strict=True)
    tolerance = validation.check_real("tolerance", tolerance, 0, 1, strict=True)
    max_replicates = validation.check_integer(
        "max_replicates", max_replicates, 1, REPLICATE_STRIDE // 2
    )

    def make_plan(size: int) -> Plan:
        methods, select_bucket = {METHOD_NAME: method}, size_buckets.select_search_bucket
        return Plan.from_arguments(
            pipeline, methods, 1, size, n_features, random_state, n_test, select_bucket
        )

    with (
        contextlib.closing(WorkerPool(n_jobs)) as workers,
        create_progress_bar(None, progress if jax.process_index() == 0 else False) as bar,
    ):
        curve = MeasureCurve(make_plan, measure, quantity, level, workers, bar.update)
        max_bound_replicates = min(MAX_BOUND_REPLICATES, max_replicates // 4)
        direction = estimate_direction(curve, bound_sizes, target, max_bound_replicates)

        def compute_measurement(size: int) -> Measurement:
            row, count = curve.compute_row(size), curve.count_replicates(size)
            standard_error = stopping_rule.compute_adjusted_mcse(row, count)
            return Measurement(direction * (row.value - target), standard_error, count)

        def measure_sizes(replicate_counts: dict[int, int]) -> dict[int, Measurement]:
            curve.add_replicates(replicate_counts)
            return {size: compute_measurement(size) for size in replicate_counts}

        bound_measurements = {size: compute_measurement(size) for size in bound_sizes}
        try:
            solution = search_sizes(
                sizes, measure_sizes, bound_measurements, tolerance, max_replicates
            )
        except FlatCurveError as error:
            raise ValueError(
                f"{measure} changes too little near n_samples={error.args[0]:.0f} to locate "
                f"target={target:g}. Increase max_replicates, or widen the bounds."
            ) from None
    interval = solution.low, solution.high
    if not solution.is_within_tolerance(tolerance, sizes.step):
        logging.getLogger("synthbench_jax").warning(
            f"The search reached max_replicates={max_replicates} with the interval {interval}, "
            f"which is wider than tolerance={tolerance:g}."
        )
    return SampleSize(solution.size, interval, curve.to_pandas())
