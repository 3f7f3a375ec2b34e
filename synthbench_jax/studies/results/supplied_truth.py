"""Apply the `truth=` argument of a study's reports to the results that have no truth."""

import dataclasses
import inspect
from annotationlib import Format
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from synthbench_jax import validation
from synthbench_jax.studies.design.manifest import Design
from synthbench_jax.studies.results.result_block import ResultBlock, SeriesKey
from synthbench_jax.studies.results.result_validation import extract_labels
from synthbench_jax.truth.estimate import Estimate
from synthbench_jax.validation import format_value

type TruthValue = ArrayLike | Estimate | Collection[Any]
"""A number, or one number for each quantity, by position or by label."""
type Truth = TruthValue | Callable[..., TruthValue]
"""A `TruthValue`, or a function of the factors that returns one."""
type _ParsedTruth = np.ndarray | dict[str, float]
"""A validated `TruthValue`: a scalar array, a flat array, or numbers by label as text."""


def apply_truth(
    truth: Truth,
    design: Design,
    blocks: Mapping[SeriesKey, ResultBlock],
    selected_keys: Collection[SeriesKey],
    selected_quantity: object = None,
) -> dict[SeriesKey, ResultBlock]:
    """Return a copy of `blocks` in which the selected estimates without a truth have `truth`.

    Args:
        truth: The argument of `Study.summary`.
        design: The study's design, which has the factors of each condition.
        blocks: All results of the study. They are not modified.
        selected_keys: The keys that the report shows. A function is called only for these.
        selected_quantity: The only quantity that the report shows, if the user selected one. A
            single number is then its truth.
    """
    candidate_keys = [key for key, block in blocks.items() if block.is_truth_missing()]
    if not candidate_keys:
        raise ValueError(
            "truth= applies to no method, because none returned an 'estimate' without its own "
            "'truth'. Omit truth=."
        )
    study_labels = dict.fromkeys(
        str(label)
        for block in blocks.values()
        if "estimate" in block.results
        for label in block.get_quantities("estimate")
    )
    updated_blocks = {}
    keys = [key for key in candidate_keys if key in selected_keys]
    for name, value, value_keys in _evaluate_truth(truth, design, keys):
        if isinstance(value, dict):
            _check_labels_exist(name, value, list(study_labels))
        elif value.size > 1:
            _check_label_order(name, {key: blocks[key] for key in value_keys})
        for key in value_keys:
            values = _align_truth(name, value, key.method, blocks[key], selected_quantity)
            if not np.isnan(values).all():
                updated_blocks[key] = _insert_truth(blocks[key], values)
    if not updated_blocks and keys == candidate_keys:
        methods = list(dict.fromkeys(key.method for key in keys))
        raise ValueError(
            "truth= applies to no method, because it has no value for any quantity of "
            f"{format_value(methods)}, the methods that returned no 'truth'."
        )
    return {**blocks, **updated_blocks}


def _evaluate_truth(
    truth: Truth, design: Design, keys: list[SeriesKey]
) -> list[tuple[str, _ParsedTruth, list[SeriesKey]]]:
    """Return (name for messages, value, keys that share it) for each evaluation of `truth`."""
    if not callable(truth):
        return [("truth", _parse_truth("truth", truth), keys)]
    select_arguments = _make_argument_selector(truth, design)
    calls: dict[str, tuple[dict[str, Any], list[SeriesKey]]] = {}
    for key in keys:
        arguments = select_arguments(key)
        text = ", ".join(f"{name}={arguments[name]!r}" for name in sorted(arguments))
        calls.setdefault(f"truth({text})", (arguments, []))[1].append(key)
    evaluations = []
    for name, (arguments, call_keys) in calls.items():
        try:
            value = truth(**arguments)
        except Exception as error:
            error.add_note(f"Raised by {name}.")
            raise
        evaluations.append((name, _parse_truth(name, value), call_keys))
    return evaluations


def _make_argument_selector(
    function: Callable[..., object], design: Design
) -> Callable[[SeriesKey], dict[str, Any]]:
    """Validate the parameters of `function`, and return a function from a key to its arguments."""
    parameters = inspect.signature(function, annotation_format=Format.FORWARDREF).parameters
    takes_all_factors = any(x.kind is x.VAR_KEYWORD for x in parameters.values())
    named = [x for x in parameters.values() if x.kind not in (x.VAR_KEYWORD, x.VAR_POSITIONAL)]
    required_names = [x.name for x in named if x.default is x.empty]
    factor_names = [name for entry in design.conditions.values() for name in entry.factors]
    allowed_names = list(dict.fromkeys([*factor_names, *SeriesKey._fields]))
    for name in required_names:
        if name not in allowed_names:
            raise ValueError(
                f"The function truth has the parameter {name!r}, which is not a factor of the "
                f"study. {validation.format_suggestion(name, allowed_names)}"
            )

    def select_arguments(key: SeriesKey) -> dict[str, Any]:
        factors = design.conditions[key.condition].factors
        # A factor that only other conditions have is None, as it is in the tables.
        levels = {**dict.fromkeys(required_names), **factors, **key._asdict()}
        arguments = {x.name: levels[x.name] for x in named if x.name in levels}
        return {**factors, **arguments} if takes_all_factors else arguments

    return select_arguments


def _parse_truth(name: str, value: Any) -> _ParsedTruth:
    """Validate a `TruthValue`, which error messages call `name`."""
    value = value.value if isinstance(value, Estimate) else value
    if isinstance(value, Mapping) and not value:
        return {}
    numbers = _convert_to_array(name, value)
    if (labels := extract_labels(value)) is None:
        return numbers.reshape(-1) if numbers.ndim else numbers
    if not len(set(map(str, labels))) == len(labels) == numbers.size:
        raise ValueError(
            f"{name} must have one number for each distinct label, got {format_value(value)}."
        )
    return dict(zip(map(str, labels), numbers.reshape(-1).tolist(), strict=True))


def _convert_to_array(name: str, value: Any) -> np.ndarray:
    """Return the numbers in `value` as a float64 array, or raise unless all are real and finite."""

    def extract_numbers(item: Any) -> Any:
        if isinstance(item, Estimate):
            return extract_numbers(item.value)
        # The fields of another named tuple, such as a value and its error, are not quantities.
        if isinstance(item, bool) or hasattr(item, "_fields"):
            return None
        if isinstance(item, list | tuple):
            return list(map(extract_numbers, item))
        return np.ma.filled(item.astype(float), np.nan) if np.ma.isMA(item) else item

    try:
        array = np.asarray(
            extract_numbers(list(value.values()) if isinstance(value, Mapping) else value)
        )
        is_numeric = array.dtype.kind in "fiu" and array.size > 0
    except TypeError, ValueError:
        is_numeric = False
    if not is_numeric:
        raise TypeError(
            f"{name} must be a real number, an Estimate, or an array, dict or Series of them, "
            f"got {format_value(value)}."
        )
    if not np.isfinite(array).all():
        raise ValueError(
            f"{name} must be finite, got {format_value(value)}. If a quantity has no truth, "
            "use a dict that omits it."
        )
    return array.astype(float)


def _check_labels_exist(name: str, labels: Collection[str], study_labels: list[str]) -> None:
    """Raise ValueError unless each of `labels` is a quantity of some method's estimate."""
    if unknown_labels := sorted(set(labels).difference(study_labels)):
        suggestion = validation.format_suggestion(unknown_labels[0], study_labels)
        raise ValueError(
            f"{name} has the label {unknown_labels[0]!r}, which is not a quantity of any method's "
            f"estimate. {validation.truncate_text(suggestion, 400)}"
        )


def _check_label_order(name: str, blocks: Mapping[SeriesKey, ResultBlock]) -> None:
    """Raise ValueError if an index into the array `name` would mean two different labels."""
    label_lists = [labels for block in blocks.values() if (labels := block.labels.get("estimate"))]
    for labels in label_lists:
        if labels != label_lists[0]:
            raise ValueError(
                f"{name} is an array, but the estimates have both the labels "
                f"{format_value(label_lists[0])} and {format_value(labels)}. Use a dict by label."
            )


def _align_truth(
    name: str, value: _ParsedTruth, method: str, block: ResultBlock, selected_quantity: object
) -> np.ndarray:
    """Return the (q,) truth of each quantity of the block's estimate, or NaN where it has none."""
    quantities = block.get_quantities("estimate")
    if not isinstance(value, dict):
        if value.size == len(quantities):
            return value.reshape(-1)
        # One number is not broadcast, since it would give every other coefficient a false bias.
        if value.ndim or selected_quantity is None:
            description = "one number" if value.size == 1 else f"{value.size} numbers"
            raise ValueError(
                f"{name} has {description}, but method {method!r} estimates the quantities "
                f"{format_value(list(quantities))}. Give one number for each, or a dict of those "
                f"that have a truth, such as {{{quantities[0]!r}: ...}}."
            )
        value = {str(selected_quantity): value.item()}
    return np.array([value.get(str(quantity), np.nan) for quantity in quantities])


def _insert_truth(block: ResultBlock, values: np.ndarray) -> ResultBlock:
    """Return `block` with the (q,) `values` as its truth, where NaN is a quantity without one."""
    has_truth = ~np.isnan(values)
    # A NaN among the results would count as a failure.
    truth = np.broadcast_to(np.where(has_truth, values, 0), block.results["estimate"].shape)
    labels = {"truth": block.labels["estimate"]} if "estimate" in block.labels else {}
    return dataclasses.replace(
        block,
        results={**block.results, "truth": truth},
        labels={**block.labels, **labels},
        truth_mask=None if has_truth.all() else has_truth,
    )
