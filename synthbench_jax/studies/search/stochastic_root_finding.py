"""Find the smallest sample size at which a noisy, increasing curve reaches 0.

Bisection provides a first estimate, and a local parabola refines it. If no parabola fits, as with
the sawtooth power of a discrete test, sizes are tested one by one instead. In both cases the
solution is a size whose measured value is at least 0. Distances and slopes are in log n.
"""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from synthbench_jax.studies.search.local_fit import (
    CRITICAL_VALUE,
    LocalFit,
    Measurement,
    fit_parabola,
)

MIN_BATCH_REPLICATES = 200
MAX_SIZE_COUNT = 256
_MAX_GROWTH_FACTOR = 8  # The largest ratio of a batch's replicates to those of the previous batch.
_MAX_NEIGHBOR_REPLICATES = 4000  # Beyond this, the parabola's approximation error dominates.
_MAX_CANDIDATES = 10  # After this many unconfirmed candidates, the parabola is rejected.
_MAX_SCAN_STEPS = 32
_SCAN_CRITICAL_VALUE = 2.5  # Above 1.96, because a scan tests each size repeatedly.


class Solution(NamedTuple):
    """A measured size that meets the target, and a 95% interval for the smallest that does."""

    size: int
    low: int
    high: int

    def is_within_tolerance(self, tolerance: float, step: int = 1) -> bool:
        """Return whether the interval's half-width is at most `tolerance` × `size`, or `step` / 2.

        Two adjacent sizes are accepted, because no number of replicates can decide between them if
        the first is exactly on the target.
        """
        return self.high - self.low <= max(step, 2 * tolerance * self.size)


class FlatCurveError(Exception):
    """The budget was exhausted before the root was bounded. `args[0]` is its last estimate."""


class RootSearch:
    """A search for the root between two sample sizes, of which only the larger meets the target.

    Args:
        measure_sizes: A function that runs additional replicates, given as `{size: count}`, and
            returns the updated measurement of each of those sizes.
        bounds: The measurements at the smallest and the largest size to consider.
        tolerance: The largest half-width of the interval, as a fraction of the size.
        budget: The approximate limit on the replicates of all sizes together.
    """

    def __init__(
        self,
        measure_sizes: Callable[[dict[int, int]], dict[int, Measurement]],
        bounds: Mapping[int, Measurement],
        tolerance: float,
        budget: int,
    ) -> None:
        self._measure_sizes, self._measurements = measure_sizes, dict(bounds)
        self._tolerance, self._budget = tolerance, budget
        self._min_size, self._max_size = sorted(bounds)
        self._root = self._slope = math.nan  # The current estimates.

    def find_root(self) -> Solution:
        """Return the solution, which is within the tolerance unless the budget is exhausted."""
        low, high = self._bisect_bounds()
        is_exact = not any(self._measurements[size].standard_error for size in (low, high))
        if high - low == 1 and is_exact:
            return Solution(high, high, high)
        return self._refine_root() or self._scan_sizes()

    @property
    def _remaining_budget(self) -> int:
        """The number of replicates that may still be run. It is 0 near `MAX_SIZE_COUNT` sizes."""
        if len(self._measurements) > MAX_SIZE_COUNT - 8:
            return 0
        return self._budget - sum(x.replicate_count for x in self._measurements.values())

    def _add_replicates(self, counts: Mapping[int, float]) -> None:
        """Run `{size: count}` replicates, scaled down to the budget but at least one batch each."""
        scale = min(1, max(self._remaining_budget, 0) / sum(counts.values()))
        batches = {
            size: max(MIN_BATCH_REPLICATES, round(scale * count)) for size, count in counts.items()
        }
        self._measurements.update(self._measure_sizes(batches))

    def _count_replicates(self, size: int) -> int:
        """Return the number of replicates that have been run at `size`, which may be 0."""
        return self._measurements[size].replicate_count if size in self._measurements else 0

    def _clip_size(self, size: float) -> int:
        """Return `size` rounded to an integer within the bounds."""
        return min(max(round(size), self._min_size), self._max_size)

    def _select_nearby_size(self, size: float, max_distance: float) -> int:
        """Return the nearest measured size within `max_distance`, or else `size` itself, clipped.

        A measured size is preferred because each new size needs a compilation.
        """
        nearest = min(self._measurements, key=lambda n: abs(math.log(n / size)))
        return nearest if abs(math.log(nearest / size)) <= max_distance else self._clip_size(size)

    def _estimate_root_sd(self) -> float:
        """Return the standard error that the log of the root would have from a single replicate."""
        nearest_sizes = sorted(self._measurements, key=lambda n: abs(math.log(n / self._root)))[:2]
        measurement = self._measurements[max(nearest_sizes, key=self._count_replicates)]
        return measurement.standard_error * math.sqrt(measurement.replicate_count) / self._slope

    def _estimate_required_replicates(self) -> float:
        """Return the number of replicates near the root that the tolerance requires."""
        count = (CRITICAL_VALUE * self._estimate_root_sd() / self._tolerance) ** 2
        return max(4 * MIN_BATCH_REPLICATES, min(count, 0.7 * self._budget))

    def _bisect_bounds(self) -> tuple[int, int]:
        """Bisect until the bracketing sizes are adjacent or noise dominates, and return them.

        This also sets the first estimates of the root and the slope.
        """
        low, high = self._min_size, self._max_size
        while True:
            below, above = self._measurements[low], self._measurements[high]
            difference = max(above.value - below.value, 1e-100)
            is_noisy = difference < 10 * max(below.standard_error, above.standard_error)
            if high - low == 1 or (high < 2 * low and is_noisy):
                break
            size = min(max(round(math.sqrt(low * high)), low + 1), high - 1)
            self._add_replicates({size: MIN_BATCH_REPLICATES})
            low, high = (size, high) if self._measurements[size].value < 0 else (low, size)
        self._slope = difference / math.log(high / low)
        self._root = min(max(low * math.exp(-below.value / self._slope), low), high)
        return low, high

    def _compute_radius(self) -> float:
        """Return a distance long enough to estimate the slope, and short enough for a parabola."""
        return min(max(0.35 * self._estimate_root_sd(), 1 / self._root), 0.3)

    def _select_local_measurements(self, center: float, radius: float) -> dict[int, Measurement]:
        """Return the measurements of the sizes within 1.5 × `radius` of `center`."""
        return {
            size: measurement
            for size, measurement in self._measurements.items()
            if abs(math.log(size / center)) <= 1.5 * radius
        }

    def _select_neighbors(self, center: int, radius: float) -> list[int]:
        """Return up to two sizes, about `radius` below and above `center`, to estimate a slope."""
        neighbors: list[int] = []
        for step in (-1, 1, -2, 2):  # Near a bound, both neighbors are on the same side.
            offset = max(abs(step), center * abs(math.expm1(step * radius)))
            size = self._select_nearby_size(
                max(1, center + math.copysign(offset, step)), radius / 2
            )
            is_distant = abs(math.log(size / center)) > radius / 3 or abs(step) > 1
            if is_distant and size not in (center, *neighbors) and len(neighbors) < 2:
                neighbors.append(size)
        return neighbors

    def _measure_and_fit(self, center: int, count: float, neighbor_count: float) -> LocalFit:
        """Run more replicates at and around the size `center`, and fit a parabola to them.

        `center` gets `count` more, and each of its neighbors reaches a total of `neighbor_count`.
        """
        radius = self._compute_radius()
        neighbors = self._select_neighbors(center, radius)
        deficits = {size: neighbor_count - self._count_replicates(size) for size in neighbors}
        self._add_replicates({center: count, **{n: x for n, x in deficits.items() if x > 0}})
        measurements = self._select_local_measurements(center, radius)
        measurements |= {size: self._measurements[size] for size in neighbors}
        return fit_parabola(measurements, center, radius)

    def _refine_root(self) -> Solution | None:
        """Return the solution from a local parabola, or None if the measurements do not fit one."""
        count, neighbor_count = 4.0 * MIN_BATCH_REPLICATES, 2.0 * MIN_BATCH_REPLICATES
        candidate_count = 0
        center = self._select_nearby_size(self._root, self._compute_radius() / 4)
        while (fit := self._measure_and_fit(center, count, neighbor_count)).is_smooth:
            self._root = min(max(fit.root, self._min_size), self._max_size)
            if fit.half_width == math.inf:
                if self._remaining_budget <= 0:
                    raise FlatCurveError(self._root)
                count = neighbor_count = min(2 * max(count, neighbor_count), self._budget)
                center = self._select_nearby_size(self._root, self._compute_radius() / 4)
                continue
            self._slope = fit.slope if fit.slope > 0 else self._slope
            required_count = self._estimate_required_replicates()
            if solution := self._select_solution(fit, required_count / 4):
                return solution
            if self._remaining_budget <= 0 and self._measurements[self._max_size].value < 0:
                raise FlatCurveError(self._root)
            if _MAX_GROWTH_FACTOR * count < required_count / 2 and self._remaining_budget > 0:
                count = min(_MAX_GROWTH_FACTOR * count, required_count / 5)
                center = self._select_nearby_size(self._root, fit.half_width)
            elif (candidate_count := candidate_count + 1) > _MAX_CANDIDATES:
                break
            else:
                count = self._estimate_missing_replicates(fit, required_count)
                center = self._select_candidate(fit, required_count / 4, candidate_count)
            neighbor_count = max(neighbor_count, min(count / 4, _MAX_NEIGHBOR_REPLICATES))
        return None

    def _estimate_missing_replicates(self, fit: LocalFit, required_count: float) -> float:
        """Return the replicates that would narrow the interval of `fit` to the tolerance.

        The result exceeds `required_count` / 4, the minimum that can confirm a candidate size.
        """
        missing_fraction = 1.1 - (self._tolerance / max(fit.half_width, self._tolerance)) ** 2
        return max(missing_fraction, 0.25) * required_count + 1

    def _select_candidate(self, fit: LocalFit, min_count: float, attempt: int) -> int:
        """Return the next size to test: just above the root, and above nearby sizes that failed.

        A size counts as tested once it has `min_count` replicates. `attempt` starts at 1.
        """
        # The offset grows with each attempt, as far as an interval within the tolerance allows.
        max_offset = 1.8 * self._tolerance - fit.half_width
        offset = max(fit.half_width / 6, min(fit.half_width * (attempt - 1) / 3, max_offset))
        candidate = math.ceil(self._root * math.exp(offset))
        for size, measurement in sorted(self._measurements.items()):
            is_tested = measurement.replicate_count >= min_count or self._remaining_budget <= 0
            if is_tested and abs(math.log(size / candidate)) <= fit.half_width / 3:
                if measurement.value >= 0:  # Only the interval still needs to be narrowed.
                    return self._select_nearby_size(self._root, fit.half_width / 2)
                candidate = max(candidate, math.floor(size * math.exp(fit.half_width / 3)) + 1)
        return self._clip_size(candidate)

    def _select_solution(self, fit: LocalFit, min_count: float) -> Solution | None:
        """Return the smallest acceptable size from `fit.low` upwards, or None if there is none.

        The size must meet the target. Unless the budget is exhausted, it must also have `min_count`
        replicates and an interval within the tolerance.
        """
        is_exhausted = self._remaining_budget <= 0
        low, high = math.ceil(fit.low), math.ceil(fit.high)
        for size, measurement in sorted(self._measurements.items()):
            if measurement.value < 0 or size < min(low, self._max_size):
                continue
            solution = Solution(size, min(low, size), max(high, size))
            # Two adjacent sizes are accepted only once the root itself is within the tolerance.
            is_precise = solution.is_within_tolerance(self._tolerance) and (
                fit.half_width <= self._tolerance or solution.low == solution.high
            )
            if is_exhausted or (is_precise and measurement.replicate_count >= min_count):
                return solution
        return None

    def _estimate_scan_start(self) -> int:
        """Return a size below which the curve cannot reach 0, given its deviations from a line."""
        measurements = self._select_local_measurements(self._root, self._compute_radius())
        deviations = (
            abs(value - self._slope * math.log(size / self._root)) - 2 * standard_error
            for size, (value, standard_error, _) in measurements.items()
        )
        distance = 2 * max([0.0, *deviations]) / self._slope
        return self._clip_size(self._root * math.exp(-min(distance, 0.7)) - 1)

    def _scan_sizes(self) -> Solution:
        """Test sizes in ascending order, with no model of the curve, until one meets the target."""
        start, min_count = self._estimate_scan_start(), self._estimate_required_replicates() / 4

        def compute_max_count() -> float:
            """Return the replicate count at which a value's sign decides, significant or not."""
            return max(min_count, min(32 * min_count, self._remaining_budget / 2))

        def classify_size(size: int) -> bool | None:
            """Return whether `size` meets the target, or None if that needs more replicates."""
            if size not in self._measurements:
                return None
            value, standard_error, count = self._measurements[size]
            is_significant = abs(value) >= _SCAN_CRITICAL_VALUE * standard_error
            return value >= 0 if is_significant or count >= compute_max_count() else None

        def find_min_sufficient_size() -> int:
            """Return the smallest size that is known to meet the target, or the upper bound."""
            return min(filter(classify_size, self._measurements), default=self._max_size)

        scan_length = find_min_sufficient_size() - start
        step = max(int(self._tolerance * start), scan_length // _MAX_SCAN_STEPS)
        step |= 1  # An odd step visits both even and odd sizes.
        while True:
            high = find_min_sufficient_size()
            sizes = sorted(
                {*range(start, high, step), *(n for n in self._measurements if n < high)}
            )
            undecided = [n for n in sizes if classify_size(n) is None]
            first_candidate = min([*undecided, high])
            low = max((n + 1 for n in sizes if n < first_candidate), default=first_candidate)
            pending = [n for n in [*undecided, high] if self._count_replicates(n) < min_count]
            solution = Solution(high, low, high)
            is_complete = not pending and solution.is_within_tolerance(self._tolerance)
            if self._remaining_budget <= 0 or is_complete:
                break
            if pending:
                size = pending[0]
            elif Solution(high, low, first_candidate).is_within_tolerance(self._tolerance):
                size = min(undecided, key=self._count_replicates)
            else:
                size = (low + first_candidate) // 2
            count = self._count_replicates(size)
            batch_count = min(count, compute_max_count() - count + 1)  # It at most doubles `count`.
            self._add_replicates({size: max(MIN_BATCH_REPLICATES, batch_count)})
        if self._measurements[high].value < 0:
            raise FlatCurveError(self._root)
        return solution
