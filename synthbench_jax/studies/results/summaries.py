"""Compute the measures of one method's results, and their paired differences from another's."""

import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from synthbench_jax.studies.results import measures, monte_carlo
from synthbench_jax.studies.results.measure_inputs import INPUT_NAMES, NamedArrays
from synthbench_jax.studies.results.measures import Rule
from synthbench_jax.studies.results.monte_carlo import Statistic
from synthbench_jax.studies.results.result_block import ResultBlock, intersect_ranges
from synthbench_jax.studies.results.result_validation import Label, find_label_indices
from synthbench_jax.validation import format_value

# A comparison stores the inputs of both methods in one dict, under these prefixes.
_METHOD_PREFIX = "/"
_REFERENCE_PREFIX = "reference/"


class SummaryRow(NamedTuple):
    """One measure of one quantity. The fields are the last columns of `Study.summary`."""

    quantity: Label
    measure: str
    value: float
    mcse: float
    n_ok: int


class _ResultGroup(NamedTuple):
    """Results that have the same quantities, and the rules that compute their measures.

    Attributes:
        quantities: The labels of the q quantities.
        inputs: (R, q) results by name.
        invalid_masks: (R, q) masks of the invalid elements, for the results that have any.
        rules: The rules to evaluate, by name.
        shadowed_measures: Measures to omit, because the method returns a result of the same name.
    """

    quantities: Sequence[Label]
    inputs: NamedArrays
    invalid_masks: NamedArrays
    rules: dict[str, Rule]
    shadowed_measures: Collection[str] = ()

    def compute_rows(self, measure_names: Collection[str] | None = None) -> Iterator[SummaryRow]:
        """Yield the rows of `measure_names`, or of all measures, by quantity and display order."""
        ranks = {name: rank for rank, name in enumerate(measures.DISPLAY_ORDER)}
        rules = [
            rule
            for name, rule in self.rules.items()
            if measure_names is None or name in measure_names or name == measures.ERROR_RULE_NAME
        ]
        rows = measures.evaluate_rules(rules, self.inputs, self.invalid_masks)
        sorted_rows = sorted(rows, key=lambda row: (row[0], ranks.get(row[1])))
        for index, measure, value, mcse, replicate_count in sorted_rows:
            is_requested = measure_names is None or measure in measure_names
            if is_requested and measure not in self.shadowed_measures:
                yield SummaryRow(self.quantities[index], measure, value, mcse, replicate_count)


def _group_results(
    block: ResultBlock, invalid_masks: NamedArrays, level: float
) -> dict[str | None, _ResultGroup]:
    """Split the results of `block` into the groups that are measured together.

    The key None has `estimate` or `p_value`, with the other inputs of the performance measures.
    Each remaining result, and `p_value` again, has a group under its name that computes its mean.
    """
    results = block.results
    groups: dict[str | None, _ResultGroup] = {}
    primary_name = next((name for name in ("estimate", "p_value") if name in results), None)
    inputs = {
        name: values
        for name, values in results.items()
        if primary_name and name in INPUT_NAMES and values.shape == results[primary_name].shape
    }
    if primary_name:
        if block.truth_mask is None:
            rules = measures.select_rules(inputs, level)
        else:
            rules = measures.select_partial_truth_rules(inputs, level, block.truth_mask)
        groups[None] = _ResultGroup(
            block.get_quantities(primary_name),
            inputs,
            invalid_masks,
            rules,
            shadowed_measures=results.keys() - {"estimate"},
        )
    for name, values in results.items():
        if name == "p_value" or name not in inputs:
            rules = {name: measures.make_mean_rule(name)}
            quantities = block.get_quantities(name)
            groups[name] = _ResultGroup(quantities, {name: values}, invalid_masks, rules)
    return groups


def _find_events(block: ResultBlock) -> dict[str, tuple[np.ndarray, int]]:
    """Return the (R,) mask of events and the `n_ok` of `failure_rate` and of `warning_rate`."""
    is_ok = block.compute_ok_mask()
    return {
        "failure_rate": (~is_ok, int(is_ok.sum())),
        "warning_rate": (block.make_replicate_mask(list(block.warnings)), len(is_ok)),
    }


def summarize_block(
    block: ResultBlock, level: float, measure_names: Collection[str] | None = None
) -> Iterator[SummaryRow]:
    """Yield the summary rows of `block`: those of `measure_names`, or all that it supports.

    A failure or warning rate of 0 has a row only if it is in `measure_names`.
    """
    for name, group in _group_results(block, block.compute_invalid_masks(), level).items():
        if measure_names is None or name is None or name in measure_names:
            yield from group.compute_rows(measure_names)
    for name, (events, n_ok) in _find_events(block).items():
        is_reported = events.any() if measure_names is None else name in measure_names
        if is_reported:
            rate, mcse, _ = monte_carlo.estimate_rate(events)
            yield SummaryRow(0, name, float(rate), float(mcse), n_ok)


def summarize_medians(block: ResultBlock, level: float) -> Iterator[SummaryRow]:
    """Yield the median of each result that the summary averages, and of `interval_width`."""
    for name, group in _group_results(block, block.compute_invalid_masks(), level).items():
        rules = {
            measure: measures.convert_to_median_rule(rule)
            for measure, rule in group.rules.items()
            if measure in (name, "estimate", "interval_width")
        }
        yield from group._replace(rules=rules).compute_rows()


class MeasureSample(NamedTuple):
    """One measure of one quantity in a block, which can be computed on a subset of replicates.

    Attributes:
        is_valid: The (R,) mask of the replicates that have the values that the measure needs.
        compute: Returns the measure on the rows with these indices, as a statistic with q = 1.
    """

    is_valid: np.ndarray
    compute: Callable[[np.ndarray], Statistic]


def select_measure_sample(
    block: ResultBlock, measure: str, quantity: Label, level: float
) -> MeasureSample:
    """Return the sample behind the summary row of `block` that has `measure` and `quantity`."""
    is_valid = np.ones(len(block.replicate_range), bool)
    if measure in ("failure_rate", "warning_rate"):
        events, _ = _find_events(block)[measure]
        return MeasureSample(is_valid, lambda rows: monte_carlo.estimate_rate(events[None, rows]))
    groups = _group_results(block, block.compute_invalid_masks(), level)
    group = groups[measure if measure in groups else None]
    rule = group.rules[measure if measure in group.rules else measures.ERROR_RULE_NAME]
    index = [str(label) for label in group.quantities].index(str(quantity))
    for name in group.invalid_masks.keys() & rule.input_names:
        is_valid &= ~group.invalid_masks[name][:, index]

    def compute_statistic(rows: np.ndarray) -> Statistic:
        arrays = (group.inputs[name][None, rows, index].astype(float) for name in rule.input_names)
        with np.errstate(all="ignore"):  # One replicate, or zero variance, results in NaN.
            return rule.formula(*arrays)[measure]

    return MeasureSample(is_valid, compute_statistic)


def find_supported_measures(block: ResultBlock) -> set[str]:
    """Return the measures that the result names in `block` support, whatever their values are."""
    groups = _group_results(block, {}, 0.95).values()
    names = {row.measure for group in groups for row in group.compute_rows()}
    names |= _find_events(block).keys()
    return names | {"error_slope"} if "bias" in names else names


def compare_blocks(
    block: ResultBlock,
    reference: ResultBlock,
    level: float,
    requested_measures: Collection[str] = (),
) -> Iterator[SummaryRow]:
    """Yield the paired differences `block` - `reference`, on their common replicates and results.

    A failure or warning rate that is 0 for both has a row only if it is in `requested_measures`.
    """
    replicate_range = intersect_ranges(block.replicate_range, reference.replicate_range)
    block, reference = (
        block.select_replicates(replicate_range),
        reference.select_replicates(replicate_range),
    )
    groups = _group_results(block, block.compute_invalid_masks(), level)
    reference_groups = _group_results(reference, reference.compute_invalid_masks(), level)
    for name, group in groups.items():
        if name in reference_groups:
            yield from _compare_groups(name or "estimate", group, reference_groups[name])
    events_by_measure, reference_events_by_measure = _find_events(block), _find_events(reference)
    for name, (events, _) in events_by_measure.items():
        reference_events, _ = reference_events_by_measure[name]
        has_event = events | reference_events
        if has_event.any() or name in requested_measures:
            difference, mcse, _ = monte_carlo.estimate_paired_difference(
                monte_carlo.estimate_rate(events), monte_carlo.estimate_rate(reference_events)
            )
            failure_count = int(has_event.sum()) if name == "failure_rate" else 0
            yield SummaryRow(
                0, name, float(difference), float(mcse), len(replicate_range) - failure_count
            )


def _compare_groups(
    result_name: str, group: _ResultGroup, reference: _ResultGroup
) -> Iterator[SummaryRow]:
    """Yield the paired differences of two groups on their common quantities, or warn of none."""
    reference_quantities = set(reference.quantities)
    quantities = [quantity for quantity in group.quantities if quantity in reference_quantities]
    is_unlabelled = isinstance(group.quantities, range) and isinstance(reference.quantities, range)
    # In unlabelled arrays of different lengths, one index need not refer to the same quantity.
    if not quantities or (is_unlabelled and group.quantities != reference.quantities):
        warnings.warn(
            f"{result_name!r} is not compared where its quantities are "
            f"{format_value(list(group.quantities))} and the reference's are "
            f"{format_value(list(reference.quantities))}. Give both the same labels.",
            stacklevel=2,
        )
        return
    inputs, invalid_masks = {}, {}
    quantity_masks: dict[str, np.ndarray] = {}
    for prefix, operand in ((_METHOD_PREFIX, group), (_REFERENCE_PREFIX, reference)):
        indices = find_label_indices(quantities, operand.quantities)
        for name, values in operand.inputs.items():
            inputs[prefix + name] = values[:, indices]
            if name in operand.invalid_masks:
                invalid_masks[prefix + name] = operand.invalid_masks[name][:, indices]
        for name, rule in operand.rules.items():
            if rule.quantity_mask is not None:
                quantity_masks[name] = quantity_masks.get(name, True) & rule.quantity_mask[indices]
    rules = {}
    for name, rule in group.rules.items():
        if name in reference.rules:
            difference_rule = _make_difference_rule(rule, reference.rules[name])
            rules[name] = difference_rule._replace(quantity_mask=quantity_masks.get(name))
            if set(rule.input_names) in ({"estimate"}, {"estimate", "truth"}):
                rules[f"{name}/precision"] = rules[name]._replace(
                    formula=_compute_relative_precision
                )
    shadowed_measures = {*group.shadowed_measures, *reference.shadowed_measures}
    paired_group = _ResultGroup(quantities, inputs, invalid_masks, rules, shadowed_measures)
    yield from paired_group.compute_rows()


def _make_difference_rule(rule: Rule, reference_rule: Rule) -> Rule:
    """Return a rule on prefixed inputs that subtracts the measures of `reference_rule`."""
    input_count = len(rule.input_names)

    def compute_differences(*arrays: np.ndarray) -> dict[str, Statistic]:
        statistics = rule.formula(*arrays[:input_count])
        reference_statistics = reference_rule.formula(*arrays[input_count:])
        return {
            name: monte_carlo.estimate_paired_difference(statistic, reference_statistics[name])
            for name, statistic in statistics.items()
            if statistic.contributions is not None
        }

    input_names = [_METHOD_PREFIX + name for name in rule.input_names]
    input_names += [_REFERENCE_PREFIX + name for name in reference_rule.input_names]
    return Rule(input_names, compute_differences)


def _compute_relative_precision(*arrays: np.ndarray) -> dict[str, Statistic]:
    """Return `relative_precision`, the percentage gain in inverse variance over the reference.

    `arrays` is (estimate, reference estimate), or (estimate, truth, reference estimate, truth).
    """
    errors = arrays if len(arrays) == 2 else (arrays[0] - arrays[1], arrays[2] - arrays[3])
    (sd, z), (reference_sd, reference_z) = map(monte_carlo.standardize_rows, errors)
    ratio = (reference_sd / sd) ** 2
    correlation = (z * reference_z).mean(axis=1)
    log_mcse = monte_carlo.compute_log_variance_mcse(
        reference_z**2 - z**2, 4 * np.maximum(1 - correlation**2, 0)
    )
    # Equal estimates have an MCSE of exactly 0, which rounding in `correlation` would not preserve.
    mcse = np.where((z == reference_z).all(axis=1), 0, 100 * ratio * log_mcse)
    return {"relative_precision": Statistic(100 * (ratio - 1), mcse)}
