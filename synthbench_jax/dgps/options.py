"""The options that several built-in DGPs share."""

import warnings
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import ClassVar, Self, final, override

import jax.numpy as jnp
from jax import Array

from synthbench_jax import validation
from synthbench_jax.components.base import Component, is_built_in
from synthbench_jax.components.fields import KEYWORD_ONLY, declare_option
from synthbench_jax.components.static_values import PresetLevel, StaticString, select_by_level
from synthbench_jax.data.params import Params, merge_arrays
from synthbench_jax.data.row_count import RowCount
from synthbench_jax.dgps.outcome_model import check_features_and_outcome
from synthbench_jax.dgps.template import BlockDGP
from synthbench_jax.features import FeatureLaw
from synthbench_jax.jax_utils.pytrees import create_unchecked, replace_fields
from synthbench_jax.outcomes import Outcome, class_weights, noise_options
from synthbench_jax.outcomes.class_weights import ClassWeight
from synthbench_jax.outcomes.continuous import Continuous
from synthbench_jax.outcomes.ordinal import Ordinal
from synthbench_jax.outcomes.softmax import Softmax
from synthbench_jax.sampling import samplers
from synthbench_jax.validation import Scalar

MAX_CLASSES = 1024  # The time to solve for the class proportions is cubic in their number.
NORMAL_NOISE = Continuous()


class SharedOptions(BlockDGP):
    """The options for the task, the class proportions, the noise and the order of the columns.

    `BaseDGP` documents each of them.
    """

    default_task: ClassVar[str] = "regression"

    task_type: str = declare_option(None, static=True, position=2)  # type: ignore[misc]
    class_weight: ClassWeight = declare_option(None, position=4, store_as_lists=True)
    n_classes: int = declare_option(None, static=True, position=5)  # type: ignore[misc]
    noise_std: Scalar | None = declare_option(None, position=KEYWORD_ONLY, store_as_lists=True)
    snr: Scalar | None = declare_option(None, position=KEYWORD_ONLY, store_as_lists=True)
    target_bayes_error: Scalar | None = declare_option(
        None, position=KEYWORD_ONLY, store_as_lists=True
    )
    features: FeatureLaw | None = declare_option(None, position=KEYWORD_ONLY)
    outcome: Outcome | None = declare_option(None, position=KEYWORD_ONLY)
    shuffle_features: bool = declare_option(False, static=True, position=KEYWORD_ONLY)

    def preset_noise(self) -> Scalar:
        """Return the noise level that applies when no noise option is set.

        Returns:
            The standard deviation σ of the noise, 0.5 unless a subclass overrides it.
        """
        return 0.5

    def min_features(self) -> int:
        """Return the smallest `n_features` that the DGP accepts.

        Returns:
            The number of inputs that the function needs, 1 unless a subclass overrides it.
        """
        return 1

    @override
    def validate(self) -> None:
        super().validate()
        check_features_and_outcome(self.features, self.outcome)
        if self.outcome is None:
            task, class_count = self._check_task()
        else:
            task, class_count = self._check_outcome_task(self.outcome)
        is_classification = task == "classification"
        weight = class_weights.check_class_weight(self.class_weight, class_count)
        if is_classification:
            class_weights.require_precision(weight, class_count, self.dtype)
        elif not (is_balanced(weight) or validation.is_traced(weight)):
            description = validation.format_value(self.class_weight)
            warnings.warn(
                f"class_weight={description} has no effect with task_type={task!r}. "
                "Leave it out, or pass task_type='classification'.",
                skip_file_prefixes=(str(Path(__file__).parents[1]),),
            )
        self.set(
            task_type=task,
            n_classes=class_count,
            class_weight=weight if self.outcome is None else None,
            shuffle_features=validation.check_choice(
                "shuffle_features", self.shuffle_features, [False, True]
            ),
            **noise_options.check_noise_options(
                self.noise_std,
                self.snr,
                self.target_bayes_error,
                is_classification=is_classification,
            ),
        )

    def _check_task(self) -> tuple[str, int]:
        """Return the validated `task_type` and `n_classes`, with their defaults filled in."""
        class_count = 2
        if self.n_classes is not None:
            class_count = validation.check_integer("n_classes", self.n_classes, 2, MAX_CLASSES)
        task = self.task_type
        if task is None:
            has_classes = self.n_classes is not None or self.class_weight is not None
            task = "classification" if has_classes else self.default_task
        validation.check_choice("task_type", task, ["regression", "classification"])
        if task == "regression" and class_count > 2:
            raise ValueError(
                f"n_classes={class_count} needs task_type='classification', got 'regression'."
            )
        return str(task), class_count

    def _check_outcome_task(self, outcome: Outcome) -> tuple[str, int]:
        """Return an outcome's task and number of classes. Raise if another option differs."""
        task = "classification" if outcome.n_classes else outcome.task
        class_count, weight = outcome.n_classes or 2, self.class_weight
        if not (
            self.task_type in (None, task)
            and self.n_classes in (None, class_count)
            and (weight is None or is_balanced(weight) or validation.is_traced(weight))
        ):
            raise ValueError(
                f"outcome={type(outcome).__name__}(...) decides the task, so leave out task_type, "
                "class_weight and n_classes."
            )
        return task, class_count

    @override
    def _get_dependent_options(self, changes: Collection[str]) -> Iterable[str]:
        yield from super()._get_dependent_options(changes)
        if "outcome" in changes:
            yield from ("task_type", "class_weight", "n_classes")
        elif self.outcome is None and ("n_classes" in changes or "class_weight" in changes):
            yield "task_type"
            if is_balanced(self.class_weight):
                yield "class_weight"

    @property
    @override
    def min_feature_count(self) -> int:
        return self.min_features()

    @override
    def check_features(self, n_features: int | None) -> int:
        if n_features is None and self.features is not None:
            n_features = self.features.fixed_width()
        n_features = super().check_features(n_features)
        if self.features is not None:
            self.features.check(n_features, self.dtype)
        return n_features

    @property
    def class_proportions(self) -> Array:
        """The (K,) class proportions that `class_weight` requests."""
        return class_weights.get_class_proportions(self.class_weight, self.n_classes, self.dtype)

    @property
    def class_axis(self) -> tuple[int, ...]:
        """The shape of the score from which one row's y is drawn."""
        return ()

    @property
    def noise_settings(self) -> noise_options.NoiseOptions:
        """The preset noise level, with the three options that can replace it."""
        preset = self.preset_noise()
        return noise_options.NoiseOptions(preset, self.noise_std, self.snr, self.target_bayes_error)

    @property
    @override
    def effective_outcome(self) -> Outcome:
        settings = self.noise_settings
        if self.outcome is not None:
            return self.outcome.apply_noise_options(settings)
        if self.task_type == "regression":
            return NORMAL_NOISE.apply_noise_options(settings)
        if self.class_axis:
            return create_unchecked(
                Softmax, n_classes=self.n_classes, class_weight=self.class_weight, dial=settings
            )
        return create_unchecked(
            Ordinal, n_classes=self.n_classes, class_weight=self.class_weight, dial=settings
        )

    @property
    def has_one_function(self) -> bool:
        """Whether every key gives the same function, up to the order of its columns."""
        return False

    @property
    @override
    def shares_params(self) -> bool:
        return self.random_state is not None or self.has_one_function

    @property
    @override
    def ignores_function_seed(self) -> bool:
        return self.has_one_function and not self.shuffle_features

    @override
    def init_shared_params(self, n_features: int) -> Params | None:
        if self.shuffle_features and self.random_state is None and self.has_one_function:
            # All datasets share the calibration, and each then permutes the columns.
            return replace_fields(self, shuffle_features=False).init_shared_params(n_features)
        return super().init_shared_params(n_features)

    @override
    def init_dataset_params(
        self, key: Array, shared_params: Params | None, rows: RowCount, n_features: int
    ) -> Params:
        if shared_params is not None and self.random_state is None:
            return self.shuffle_inputs(key, shared_params)
        return super().init_dataset_params(key, shared_params, rows, n_features)

    @final
    def shuffle_inputs(self, key: Array, params: Params) -> Params:
        """Assign the function's inputs to random columns, if `shuffle_features` is set."""
        if not self.shuffle_features:
            return params
        scores = samplers.draw_bits(key, (params.n_features,), name="columns")
        return self.permute_inputs(params, jnp.argsort(scores, stable=True).astype(jnp.int32))

    def permute_inputs(self, params: Params, columns: Array) -> Params:
        """Return the same function, reading its input j from column `columns[j]`."""
        return merge_arrays(params, {"columns": columns})


def is_balanced(class_weight: object) -> bool:
    """Return whether a validated `class_weight` is the default: "balanced", or 0.5."""
    if isinstance(class_weight, str):
        return True
    return validation.is_concrete_float(class_weight) and float(class_weight) == 0.5  # type: ignore[arg-type]


class ComplexityOption(Component):
    """A mixin for the option `complexity`, which is "low", "medium" or "high"."""

    presets_are_numbers: ClassVar[bool] = False
    """Whether the complexity changes no array's shape, so that one program serves all three."""

    complexity: str = declare_option("medium", position=1)

    @override
    def validate(self) -> None:
        if not isinstance(self.complexity, PresetLevel):
            complexity = validation.check_choice("complexity", self.complexity, validation.LEVELS)
            self.set(complexity=StaticString(complexity))
        super().validate()

    def canonicalize(self) -> Self:
        """Return the DGP with its complexity as a leaf, if all three can share one program."""
        if not (self.presets_are_numbers and is_built_in(self)):
            return self
        return replace_fields(
            self, complexity=PresetLevel.from_value("complexity", self.complexity)
        )

    def select_preset[T](self, low: T, medium: T, high: T) -> T:
        """Return the argument that `complexity` names."""
        return select_by_level((low, medium, high), self.complexity)


class NoiseColumnsOption(Component):
    """A mixin for the option `padding`: the distribution of the columns that f does not read."""

    padding: str = declare_option(None, static=True, position=KEYWORD_ONLY)

    @override
    def validate(self) -> None:
        super().validate()
        padding = self._default_padding if self.padding is None else self.padding
        self.set(padding=validation.check_choice("padding", padding, ["matched", "normal"]))

    @property
    def _default_padding(self) -> str:
        """The default of `padding`. Normal noise columns would reveal shuffled inputs."""
        return "matched" if vars(self)["shuffle_features"] else "normal"

    @override
    def _get_dependent_options(self, changes: Collection[str]) -> Iterable[str]:
        yield from super()._get_dependent_options(changes)
        if self.padding == self._default_padding:
            yield "padding"
