"""`Node`: one variable of a graph, with its options."""

import annotationlib
import inspect
import numbers
from collections.abc import Callable, Sequence
from inspect import Parameter
from typing import Any, NamedTuple, override

from synthbench_jax import validation
from synthbench_jax.components.base import Component
from synthbench_jax.components.fields import KEYWORD_ONLY, declare_derived, declare_option
from synthbench_jax.components.static_function import Function
from synthbench_jax.dgps.options import NORMAL_NOISE
from synthbench_jax.dist.base import Distribution, require_distribution
from synthbench_jax.features.gaussian import Gaussian
from synthbench_jax.graphs.assignment import Assignment
from synthbench_jax.graphs.names import check_name, check_name_list
from synthbench_jax.outcomes import Outcome
from synthbench_jax.outcomes.function_options import has_function
from synthbench_jax.outcomes.noise_options import NoiseOptions


class Inputs(NamedTuple):
    """The nodes, groups and parameters that a node reads.

    Attributes:
        names: Their names, in the order in which its function takes them.
        keyword_count: How many of the last ones are passed by keyword.
        defaulted_names: The function's other arguments, which have default values.
    """

    names: tuple[str, ...] = ()
    keyword_count: int = 0
    defaulted_names: tuple[str, ...] = ()

    def call_function(self, function: Callable[..., Any], values: Sequence[Any]) -> Any:
        """Call a node's function with the value of each of `names`."""
        positional_count = len(self.names) - self.keyword_count
        keywords = zip(self.names[positional_count:], values[positional_count:], strict=True)
        return function(*values[:positional_count], **dict(keywords))


class UnitNumber(Component):
    """The value of a node that numbers the units of its level: a group's number, or an index."""


class Node(Component, kind="node", key="node"):
    """One variable of a `GraphDGP`. A node without options may be written as just its `value`.

    Args:
        value: A distribution, a number, an `Assignment`, or a function that returns a distribution
            or an array. The function's arguments name the nodes, groups and parameters that it
            reads. It is written in `jax.numpy`, receives floats, and treats each row alone. With
            `parents`, `value` may also be a DGP such as `RandomNeuralDGP()`, whose function is
            drawn for each dataset. That adds noise only if it has `noise_std` or `snr`.
        parents: The names of the function's first arguments, in place of its own names for them.
        hidden: Whether the column goes to `data.truth` instead of X.
        level: The name of groups or of their `index`. The node then has one value for each group,
            or for each value of the index. None gives one value for each row.
        outcome: An `Outcome`, such as `Logistic(0.1)`, whose score is `value`. Its targets are
            solved for the population.
        correlation: `AR1`, `Equicorrelated` or `Covariance`: the correlation of the node's normal
            scores within a group. The node's distribution stays the same.
        within: The name of the groups for `correlation`. It is optional if there is one choice.
            A node whose level is an `index` is correlated along that index.
    """

    value: Any
    parents: tuple[str, ...] | None = declare_option(None, static=True, position=KEYWORD_ONLY)
    hidden: bool = declare_option(False, static=True, position=KEYWORD_ONLY)
    level: str | None = declare_option(None, static=True, position=KEYWORD_ONLY)
    outcome: Outcome | None = declare_option(None, position=KEYWORD_ONLY)
    correlation: Gaussian | None = declare_option(None, position=KEYWORD_ONLY)
    within: str | None = declare_option(None, static=True, position=KEYWORD_ONLY)

    inputs: Inputs = declare_derived(Inputs())

    @override
    def validate(self) -> None:
        self.set(hidden=validation.check_choice("hidden", self.hidden, [False, True]))
        for name in ("level", "within"):
            if vars(self)[name] is not None:
                self.set(**{name: check_name(name, vars(self)[name])})
        if self.parents is not None:
            parents = check_name_list("parents", self.parents) if len(self.parents) else None
            self.set(parents=parents)
        if not isinstance(self.correlation, Gaussian | None):
            raise TypeError(
                "correlation must be AR1(rho), Equicorrelated(rho) or Covariance(matrix), "
                f"got {validation.format_value(self.correlation)}."
            )
        if self.within is not None and self.correlation is None:
            raise ValueError(
                f"within={self.within!r} applies only to correlation. For one value in each "
                f"group, pass level={self.within!r}."
            )
        if not isinstance(self.outcome, Outcome | None):
            raise TypeError(
                "outcome must be an Outcome, such as Logistic(0.1), "
                f"got {validation.format_value(self.outcome)}."
            )
        self.set(inputs=self._check_value())
        if (outcome := self.effective_outcome) is not None and outcome.score_shape:
            raise ValueError(
                f"A node has one score for each row, but outcome has score_shape="
                f"{outcome.score_shape}. Return dist.Categorical(logits=...) instead."
            )

    def _check_value(self) -> Inputs:
        """Validate `value` and the options that depend on its kind, and return what it reads."""
        value = self.value
        if has_function(value):
            _check_family(value, self.parents)
            return Inputs(self.parents or ())
        if callable(value) and not isinstance(value, Component):
            return _infer_inputs(value, self.parents or ())
        if self.parents:
            raise ValueError(f"parents needs a function, but value is {value!r}.")
        if isinstance(value, Assignment):
            if self.outcome is not None or self.correlation is not None:
                raise ValueError("An Assignment takes no outcome and no correlation.")
            if self.level and value.level not in (None, self.level):
                raise ValueError(f"level={self.level!r} contradicts that of {value!r}.")
            self.set(level=self.level or value.level)
            return Inputs(value.strata or ())
        if hasattr(value, "ppf"):
            require_distribution("value", value)
        if not isinstance(value, Distribution | UnitNumber):
            self.set(value=_check_constant(value))
        return Inputs()

    @property
    def effective_outcome(self) -> Outcome | None:
        """The option `outcome`, or normal noise if a function family sets its level, or None."""
        family = self.value if has_function(self.value) else None
        noise_std, snr = getattr(family, "noise_std", None), getattr(family, "snr", None)
        if self.outcome is None and noise_std is None and snr is None:
            return None
        options = NoiseOptions(1.0, noise_std, snr, None)
        return (self.outcome or NORMAL_NOISE).apply_noise_options(options)


def _check_constant(value: Any) -> Any:
    """Return a node's constant `value` as a float, or raise if it is not one number."""
    if not isinstance(value, numbers.Real) and getattr(value, "shape", None) != ():
        raise TypeError(
            "value must be a distribution, a function, a number or an Assignment, "
            f"got {validation.format_value(value)}."
        )
    return validation.check_real("value", float(value) if isinstance(value, bool) else value)


def _check_family(family: Any, parents: tuple[str, ...] | None) -> None:
    """Raise unless the function of the DGP `family` can be applied to `parents`."""
    if not parents:
        raise ValueError(f"{type(family).__name__} needs parents=, the names of its inputs.")
    if family.label_mechanism or family.outcome is not None or family.features is not None:
        raise ValueError(
            f"A node uses only the function and the noise level of a {type(family).__name__}, so "
            "omit its classes, features and outcome. Pass outcome= to the Node instead."
        )
    family.check_features(len(parents))


def _infer_inputs(function: Callable[..., Any], parents: tuple[str, ...]) -> Inputs:
    """Return `parents`, followed by the remaining arguments of `function` that have no default."""
    function = function.function if isinstance(function, Function) else function
    signature = inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)
    try:
        bound_names = signature.bind_partial(*parents).arguments
    except TypeError:
        raise TypeError(f"parents={list(parents)} are too many for {signature}.") from None
    remaining = [x for x in signature.parameters.values() if x.name not in bound_names]
    variadic_kinds = Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD
    required = [x for x in remaining if x.default is x.empty and x.kind not in variadic_kinds]
    if not parents and not required and any(x.kind in variadic_kinds for x in remaining):
        raise TypeError(f"A function of {signature} needs parents=, the names of its inputs.")
    return Inputs(
        (*parents, *(x.name for x in required)),
        sum(x.kind is Parameter.KEYWORD_ONLY for x in required),
        tuple(x.name for x in remaining if x.default is not x.empty),
    )
