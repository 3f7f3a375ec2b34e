"""Find the smallest sample size that meets a target, among sizes that are a step apart.

The search runs in units of the step. Where one step is much wider than the tolerance, the root need
not be located between two sizes. It is enough to test on which side of the target each one lies.
"""

import math
from collections.abc import Callable, Mapping

from synthbench_jax.studies.search.local_fit import CRITICAL_VALUE, Measurement
from synthbench_jax.studies.search.stochastic_root_finding import (
    FlatCurveError,
    RootSearch,
    Solution,
)

# A size is tested after each batch, so this is the Haybittle–Peto boundary for interim tests.
_INTERIM_CRITICAL_VALUE = 3.0
_MAX_TOLERANCE_STEPS = 0.25  # With a tolerance of more steps, a parabola needs fewer replicates.
# A size that is within both of these distances of the root may remain undecided.
_INDIFFERENCE_STEPS = 0.2
_INDIFFERENCE_FRACTION = 0.02
_NEIGHBOR_TEST_STEPS = 0.7  # Once a size is this near the root, its neighbors are tested.


def search_sizes(
    sizes: range,
    measure_sizes: Callable[[dict[int, int]], dict[int, Measurement]],
    bounds: Mapping[int, Measurement],
    tolerance: float,
    budget: int,
) -> Solution:
    """Search for the root among `sizes`, whose first and last elements are the keys of `bounds`.

    The other arguments are those of `RootSearch`. They, the solution and any error are in rows.
    """
    # The offset is at most half a step, so that the number of steps is nearly proportional to n.
    offset = sizes.start - max(1, round(sizes.start / sizes.step)) * sizes.step

    def convert_to_rows(step_count: float) -> int:
        return round(offset + step_count * sizes.step)

    def convert_keys_to_steps(measurements: Mapping[int, Measurement]) -> dict[int, Measurement]:
        return {(size - offset) // sizes.step: x for size, x in measurements.items()}

    def measure_steps(counts: dict[int, int]) -> dict[int, Measurement]:
        counts_by_size = {convert_to_rows(steps): count for steps, count in counts.items()}
        return convert_keys_to_steps(measure_sizes(counts_by_size))

    search_class = RootSearch if sizes.step == 1 else _CoarseSearch
    search = search_class(measure_steps, convert_keys_to_steps(bounds), tolerance, budget)
    try:
        return Solution(*map(convert_to_rows, search.find_root()))
    except FlatCurveError as error:
        raise FlatCurveError(convert_to_rows(error.args[0])) from None


class _CoarseSearch(RootSearch):
    """A search that tests single sizes sequentially, if a step is much wider than the tolerance."""

    def _refine_root(self) -> Solution | None:
        if self._tolerance * self._root > _MAX_TOLERANCE_STEPS:
            return super()._refine_root()
        while True:
            low, high = self._find_bracket()
            if high - low == 1:
                return Solution(high, high, high)
            below, above = self._measurements[low].value, self._measurements[high].value
            self._slope = max(above - below, 1e-100) / math.log(high / low)
            self._root = min(max(low * math.exp(-below / self._slope), low), high)
            size = self._select_next_size(low, high)
            count = batch_count = self._count_replicates(size)
            if count and high - low == 2:
                indifference = min(_INDIFFERENCE_STEPS / size, _INDIFFERENCE_FRACTION)
                ratio = self._compute_half_width(size) / max(indifference, self._tolerance)
                if ratio <= 1:
                    return self._run_final_test(size)
                batch_count = min(count, math.ceil(count * (ratio**2 - 1)))
            if self._remaining_budget <= 0:
                if above < 0:
                    raise FlatCurveError(self._root)
                return Solution(high, low + 1, high)
            self._add_replicates({size: max(batch_count, 1)})

    def _classify_size(self, size: int, critical_value: float) -> bool | None:
        """Return whether a measured size meets the target, or None if that is not significant."""
        value, standard_error, _ = self._measurements[size]
        return value >= 0 if abs(value) >= critical_value * standard_error else None

    def _find_bracket(self) -> tuple[int, int]:
        """Return the nearest sizes that are significantly below and above the target, or bounds."""
        outcomes = {n: self._classify_size(n, _INTERIM_CRITICAL_VALUE) for n in self._measurements}
        sufficient_sizes = (n for n, outcome in outcomes.items() if outcome and n > self._min_size)
        high = min(sufficient_sizes, default=self._max_size)
        insufficient_sizes = (n for n, outcome in outcomes.items() if outcome is False and n < high)
        return max(insufficient_sizes, default=self._min_size), high

    def _compute_half_width(self, size: int) -> float:
        """Return the half-width in log n of the 95% interval for the root that one size gives."""
        return CRITICAL_VALUE * self._measurements[size].standard_error / self._slope

    def _select_next_size(self, low: int, high: int) -> int:
        """Return the size strictly between `low` and `high` that gets the next replicates.

        A measured size is preferred because each new size needs a compilation.
        """
        undecided_sizes = [n for n in self._measurements if low < n < high]
        if not undecided_sizes:
            return min(max(round(self._root), low + 1), high - 1)
        center = max(
            undecided_sizes, key=lambda n: (self._count_replicates(n), -abs(n - self._root))
        )
        if center * self._compute_half_width(center) > _NEIGHBOR_TEST_STEPS:
            return center
        candidates = [n for n in (center - 1, center + 1, center) if low < n < high]
        return min(candidates, key=self._count_replicates)

    def _run_final_test(self, size: int) -> Solution:
        """Return the solution when only `size` is undecided. If it remains so, the next is safe."""
        match self._classify_size(size, CRITICAL_VALUE):
            case True:
                return Solution(size, size, size)
            case False:
                return Solution(size + 1, size + 1, size + 1)
        return Solution(size + 1, size, size + 1)
