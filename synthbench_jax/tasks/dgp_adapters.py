"""Present each DGP of a task prior as a source of columns, and of scores for those columns."""

import contextlib
import dataclasses
from typing import Any, Literal, override

import jax.numpy as jnp
from jax import Array

from synthbench_jax import validation
from synthbench_jax.data.params import Params
from synthbench_jax.data.row_count import RowCount
from synthbench_jax.dgps import DGP, BaseDGP
from synthbench_jax.dgps.function_dgp import draw_scaled_function
from synthbench_jax.dgps.model import Model
from synthbench_jax.dgps.options import is_balanced
from synthbench_jax.jax_utils.pytrees import replace_fields

type OutputKind = Literal["labels", "score", "class_scores"]
"""What a DGP contributes to y: finished labels, one score, or one score for each class."""


@dataclasses.dataclass(frozen=True)
class DGPAdapter:
    """A DGP that generates X and y together. A task takes its most important columns.

    Attributes:
        dgp: The DGP, in the prior's dtype.
        column_count: The number of columns that it generates: the prior's, if it accepts that.
    """

    dgp: DGP
    column_count: int

    @classmethod
    def check_dgp(cls, dgp: Any, label: str) -> None:
        """Raise if the DGP, called `label` in the message, sets an option that a prior draws."""

    @classmethod
    def from_dgp(cls, dgp: Any, column_count: int, class_count: int | None) -> DGPAdapter:
        """Adapt a DGP to a prior with up to `column_count` columns and `class_count` classes."""
        return cls(dgp, _select_column_count(dgp, column_count))

    @property
    def fixed_class_count(self) -> int | None:
        """K if the DGP generates its own labels, and otherwise None."""
        return self.dgp.class_count if self.dgp.label_mechanism else None

    @property
    def has_fixed_function(self) -> bool:
        """Whether the DGP has one fixed function, whose inputs should then be distinct columns."""
        return False

    @property
    def output_kind(self) -> OutputKind:
        """What `compute_scores` returns."""
        return "labels" if self.fixed_class_count else "score"

    @property
    def normal_count(self) -> int:
        """The number of independent normals that `sample_columns` needs for each row."""
        return 0

    def draw_params(self, key: Array, rows: RowCount) -> Params:
        """Draw the DGP's parameters for one task, calibrated accurately enough for `rows` rows."""
        shared_params = self.dgp.init_shared_params(self.column_count)
        return self.dgp.init_dataset_params(key, shared_params, rows, self.column_count)

    def rank_columns(self, params: Params) -> Array:
        """Return the DGP's column indices, in the order in which a task takes them."""
        return jnp.argsort(-self.dgp.importances(params)).astype(jnp.int32)

    def sample_columns(
        self, key: Array, Z: Array, params: Params, rows: RowCount
    ) -> tuple[Array, Array]:
        """Return (column_count, n) features, and the (n,) targets that are drawn with them."""
        data = self.dgp.sample_padded(key, params, rows)
        return data.X.T.astype(Z.dtype), data.y.astype(Z.dtype)

    def compute_scores(self, params: Params, inputs: Array, y: Array) -> Array:
        """Return the (1, n) or (K, n) values from which a task's targets are drawn."""
        return y[None]

    def get_input_sources(self, relevant_count: Array) -> Array:
        """Return the rank of the task's column that supplies each of the DGP's columns."""
        return jnp.arange(self.column_count, dtype=jnp.int32)


class FunctionAdapter(DGPAdapter):
    """A family of functions, whose inputs a task fills from its active columns."""

    dgp: BaseDGP

    @classmethod
    @override
    def check_dgp(cls, dgp: Any, label: str) -> None:
        weight = dgp.class_weight
        if noise_option := dgp.noise_settings.get_active_option_name():
            name = noise_option
        elif dgp.outcome is not None:
            name = "outcome"
        elif not (validation.is_traced(weight) or is_balanced(weight)):
            name = "class_weight"
        else:
            return
        raise ValueError(
            f"{label} sets {name}, but the prior draws each task's noise and classes. Leave it "
            "out, and set the prior's snr and n_classes."
        )

    @classmethod
    @override
    def from_dgp(cls, dgp: Any, column_count: int, class_count: int | None) -> DGPAdapter:
        if dgp.is_drawn:
            has_class_scores = class_count and dgp.multiclass == "softmax"
            dgp = replace_fields(dgp, n_classes=class_count if has_class_scores else 2)
        elif dgp.class_axis not in ((), (class_count,)):
            raise ValueError(
                f"A fixed function has {dgp.n_classes} class scores, but the prior has up to "
                f"{class_count} classes."
            )
        return super().from_dgp(dgp, column_count, class_count)

    @property
    @override
    def fixed_class_count(self) -> None:
        return None

    @property
    @override
    def has_fixed_function(self) -> bool:
        return not self.dgp.is_drawn

    @property
    @override
    def output_kind(self) -> OutputKind:
        return "class_scores" if self.dgp.class_axis else "score"

    @property
    @override
    def normal_count(self) -> int:
        return self.dgp.feature_distribution.n_normals(self.column_count)

    @override
    def draw_params(self, key: Array, rows: RowCount) -> Params:
        seed = self.dgp.random_state
        return draw_scaled_function(
            self.dgp, key if seed is None else seed.words, self.column_count
        )

    @override
    def rank_columns(self, params: Params) -> Array:
        return jnp.arange(self.column_count, dtype=jnp.int32)

    @override
    def sample_columns(
        self, key: Array, Z: Array, params: Params, rows: RowCount
    ) -> tuple[Array, Array]:
        model = Model.from_dgp(self.dgp)
        X = model.transform_normals(params, Z[: self.normal_count].T, is_population=False)
        return model.apply_marginals(params, X).T, jnp.zeros(Z.shape[1], Z.dtype)

    @override
    def compute_scores(self, params: Params, inputs: Array, y: Array) -> Array:
        return jnp.atleast_2d(Model.from_dgp(self.dgp).compute_scores(params, inputs.T).T)

    @override
    def get_input_sources(self, relevant_count: Array) -> Array:
        return assign_inputs(self.column_count, relevant_count)


def assign_inputs(input_count: int, relevant_count: Array) -> Array:
    """Return the column rank for each input of a function: the relevant columns, in a cycle."""
    return jnp.arange(input_count, dtype=jnp.int32) % relevant_count


def check_task_dgp(dgp: object, label: str) -> None:
    """Raise unless a task prior can draw from `dgp`, which is called `label` in the message."""
    if not isinstance(dgp, DGP):
        raise TypeError(
            f"{label} must be a DGP, such as LinearDGP(), got {validation.format_value(dgp)}."
        )
    if dgp.task_type not in ("regression", "classification") or dgp.has_extra_columns:
        raise ValueError(
            f"{label} is not a regression or classification of y on X alone, so a TaskPrior "
            "cannot draw tasks from it."
        )
    _get_adapter_class(dgp).check_dgp(dgp, label)


def make_adapter(dgp: DGP, column_count: int, class_count: int | None, dtype: str) -> DGPAdapter:
    """Adapt a DGP to a prior with up to `column_count` columns and `class_count` classes."""
    dgp = replace_fields(dgp, dtype=dtype)
    return _get_adapter_class(dgp).from_dgp(dgp, column_count, class_count)


def _get_adapter_class(dgp: DGP) -> type[DGPAdapter]:
    """Return the adapter that suits the DGP's capabilities."""
    return FunctionAdapter if dgp.has_score_function else DGPAdapter


def _select_column_count(dgp: DGP, requested_count: int) -> int:
    """Return `requested_count`, unless the DGP needs more columns or accepts only one number."""
    with contextlib.suppress(ValueError):
        return dgp.check_features(max(requested_count, dgp.min_feature_count))
    default_count = dgp.check_features(None)
    try:
        dgp.check_features(default_count + 1)
    except ValueError:
        return default_count
    return dgp.check_features(requested_count)  # This raises the DGP's own error.
