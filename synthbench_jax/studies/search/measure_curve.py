"""Simulate a measure at the sample sizes that a search requests."""

import dataclasses
import math
from collections.abc import Callable

lazy import pandas as pd

from synthbench_jax import validation
from synthbench_jax.studies.design import stopping_rule
from synthbench_jax.studies.design.plan import Plan
from synthbench_jax.studies.execution.worker_pool import WorkerPool
from synthbench_jax.studies.results import summaries
from synthbench_jax.studies.results.result_block import ResultSeries
from synthbench_jax.studies.results.result_validation import Label
from synthbench_jax.studies.scheduler import Scheduler
from synthbench_jax.studies.search.stochastic_root_finding import (
    MAX_SIZE_COUNT,
    MIN_BATCH_REPLICATES,
)

_CONDITION_NAME = "default"  # The name that a plan gives to a single pipeline.
METHOD_NAME = "method"  # The method's random keys are derived from this name.
# Each sample size has a disjoint range of this many replicate indices.
REPLICATE_STRIDE = 2**32 // MAX_SIZE_COUNT
# At the bounds, a difference of more than this many standard errors is significant.
_BOUND_CRITICAL_VALUE = 3.5
MAX_BOUND_REPLICATES = 64 * MIN_BATCH_REPLICATES


@dataclasses.dataclass
class _SizeSimulation:
    """The simulation at one sample size.

    Attributes:
        scheduler: Computes replicates, and adds them to `series`.
        series: The method's results.
        replicate_range: The indices of the replicates that the search has requested so far.
    """

    scheduler: Scheduler
    series: ResultSeries
    replicate_range: range


@dataclasses.dataclass
class MeasureCurve:
    """One measure of one quantity as a function of the sample size, simulated on demand."""

    make_plan: Callable[[int], Plan]
    measure: str
    quantity: Label | None
    level: float
    workers: WorkerPool
    update_progress: Callable[[int], object]
    _simulations: dict[int, _SizeSimulation] = dataclasses.field(default_factory=dict)

    def add_replicates(self, replicate_counts: dict[int, int]) -> None:
        """Run additional replicates, given as `{sample size: replicate count}`."""
        new_plans = {}
        for size in replicate_counts:  # All new sizes start to compile before any runs.
            if size not in self._simulations:
                new_plans[size] = self.make_plan(size)
                new_plans[size].start_compilation((_CONDITION_NAME, size), [METHOD_NAME])
        for size, count in replicate_counts.items():
            if size in new_plans:
                self._simulations[size] = self._start_simulation(new_plans[size])
            simulation = self._simulations[size]
            start, stop = simulation.replicate_range.start, simulation.replicate_range.stop
            new_range = range(stop, stop + count)
            simulation.scheduler.compute_missing_results(
                (_CONDITION_NAME, size), [METHOD_NAME], new_range
            )
            simulation.replicate_range = range(start, new_range.stop)

    def _start_simulation(self, plan: Plan) -> _SizeSimulation:
        """Return a new size's simulation, once its first batch shows that the measure exists."""
        series, start = ResultSeries(METHOD_NAME), len(self._simulations) * REPLICATE_STRIDE
        series_by_key = dict.fromkeys(plan.list_keys(), series)
        scheduler = Scheduler(plan, series_by_key, self.workers, None, self.update_progress)
        first_batch = range(start, start + MIN_BATCH_REPLICATES)
        scheduler.check_methods_succeed(first_batch)
        stopping_rule.check_measure_names(
            "measure", [self.measure], [series.get_block(first_batch)]
        )
        return _SizeSimulation(scheduler, series, range(start, start))

    def count_replicates(self, size: int) -> int:
        """Return the number of replicates that have been run at a sample size."""
        return len(self._simulations[size].replicate_range)

    def compute_row(self, size: int) -> summaries.SummaryRow:
        """Return the measure's summary row, from all replicates so far at a sample size."""
        simulation = self._simulations[size]
        block = simulation.series.get_block(simulation.replicate_range)
        rows = list(summaries.summarize_block(block, self.level, [self.measure]))
        matches = [row for row in rows if self.quantity in (None, row.quantity, str(row.quantity))]
        if len(matches) > 1 or (rows and not matches):
            quantities = validation.format_value([row.quantity for row in rows])
            raise ValueError(f"quantity must be one of {quantities}, got {self.quantity!r}.")
        if not matches or not math.isfinite(matches[0].value + matches[0].mcse):
            raise ValueError(
                f"Too few replicates are valid to estimate {self.measure} at n_samples={size}. "
                "Run simulate at that size and inspect study.failures, or change the bounds."
            )
        return matches[0]

    def to_pandas(self) -> pd.DataFrame:
        """Return the DataFrame for `SampleSize.points`."""
        rows = []
        for size in sorted(self._simulations):
            row = self.compute_row(size)
            rows.append((size, row.value, row.mcse, row.n_ok, self.count_replicates(size)))
        return pd.DataFrame(rows, columns=["n_samples", "value", "mcse", "n_ok", "n_replicates"])


def estimate_direction(
    curve: MeasureCurve, bounds: list[int], target: float, max_replicates: int
) -> int:
    """Return 1 if the measure increases through `target` between `bounds`, or -1 if it decreases.

    The replicates at each bound are doubled until the measure differs significantly from `target`,
    or they reach `max_replicates`. Raises ValueError if the bounds do not bracket `target`.
    """
    curve.add_replicates(dict.fromkeys(bounds, MIN_BATCH_REPLICATES))
    for size in bounds:
        while (count := curve.count_replicates(size)) < max_replicates:
            row = curve.compute_row(size)
            margin = _BOUND_CRITICAL_VALUE * stopping_rule.compute_adjusted_mcse(row, count)
            if abs(row.value - target) > margin:
                break
            curve.add_replicates({size: count})
    first, last = map(curve.compute_row, bounds)
    is_outside = (first.value - target) * (last.value - target) > 0
    margin = _BOUND_CRITICAL_VALUE * math.hypot(first.mcse, last.mcse)
    if is_outside or abs(last.value - first.value) <= margin:
        reason = (
            "is not reached between the bounds"
            if is_outside
            else "cannot be located, because there is no significant change between the bounds"
        )
        first_text, last_text = (
            f"{row.value:.4g} (MCSE {row.mcse:.2g}) at n_samples={size}"
            for size, row in zip(bounds, (first, last), strict=True)
        )
        raise ValueError(
            f"target={target:g} {reason}: {curve.measure} is {first_text}, and {last_text}."
        )
    return 1 if last.value > first.value else -1
