"""The exact results that a family of functions can give without sampling."""

import dataclasses
import functools
import inspect
from typing import TYPE_CHECKING, Any

from jax import Array

from synthbench_jax.data.params import Params, merge_arrays
from synthbench_jax.data.row_count import RowCount
from synthbench_jax.features import FeatureLaw, Gaussian
from synthbench_jax.outcomes import CalibrationSample

if TYPE_CHECKING:
    from synthbench_jax.dgps.function_dgp import BaseDGP

# A subclass can override these without changing the maths of f or of its inputs.
_OVERRIDES_THAT_KEEP_CLOSED_FORMS = frozenset(
    [
        *("validate", "check_features", "min_features", "preset_noise", "weigh_features"),
        *("draw_function", "count_row_elements", "count_function_elements"),
        *("is_drawn", "fixed_feature_count"),
    ]
)


@dataclasses.dataclass(frozen=True)
class ClosedForms[F: BaseDGP]:
    """The closed forms of one family of functions. This base class has none.

    A method returns None where its formula does not hold for `features`, and the caller then
    estimates the quantity by sampling.

    Attributes:
        dgp: The family.
        features: The distribution of X.
        has_original_draw: Whether `draw_function` is the family's, and not a subclass's.
    """

    dgp: F
    features: FeatureLaw
    has_original_draw: bool

    @property
    def gaussian_features(self) -> Gaussian | None:
        """The feature distribution if it is Gaussian, and otherwise None."""
        return self.features if isinstance(self.features, Gaussian) else None

    def compute_variance(self, params: Params) -> Array | None:
        """Return var f(X), or None if it has no closed form."""
        return None

    def compute_sobol_variances(self, params: Params) -> tuple[Array, Array] | None:
        """Return the (p,) first-order and total Sobol indices, each multiplied by var f(X)."""
        return None

    def compute_shapley_values(self, params: Params, X: Array) -> Array | None:
        """Return the interventional Shapley values of the rows X (n, p)."""
        return None

    def build_calibration_sample(
        self, key: Array, params: Params, size: RowCount
    ) -> CalibrationSample | None:
        """Return values that represent f(X) more accurately than `size` random rows would."""
        return None

    def is_odd(self) -> bool:
        """Return whether a drawn function has f(-x) = -f(x), which halves calibration's cost."""
        return False

    def is_deterministic(self) -> bool:
        """Return whether every key gives the same function, so that one calibration serves all."""
        return False

    def permute_inputs(self, params: Params, columns: Array) -> Params:
        """Return the same function, reading its input j from column `columns[j]`."""
        return merge_arrays(params, {"columns": columns})

    def absorb_slope(self, params: Params) -> Params:
        """Return the same model, with an outcome's `params.slope` moved into the coefficients."""
        return params

    def standardize_function(self, params: Params, mean: Array, scale: Array) -> Params:
        """Return the function applied to `(X - mean) / scale` in place of X."""
        return merge_arrays(params, {"input_mean": mean, "input_scale": scale})

    def adapt_to_columns(self, key: Array, params: Params) -> Params:
        """Replace the terms of a standardised function that would be constant on `features`."""
        return params


class FixedFunctionForms[F: BaseDGP](ClosedForms[F]):
    """The closed forms of a family whose options can fix the function, as `coef=` does."""

    def is_deterministic(self) -> bool:
        """Return whether the options fix the function."""
        return self.has_original_draw and not self.dgp.is_drawn


def get_closed_forms(dgp: BaseDGP) -> ClosedForms[Any]:
    """Return the closed forms of a DGP's family, or none if a subclass has changed its maths."""
    forms_class, has_original_draw = _select_forms_class(type(dgp))  # type: ignore[arg-type]
    return forms_class(dgp, dgp.feature_distribution, has_original_draw)


@functools.lru_cache(maxsize=256)
def _select_forms_class(dgp_class: Any) -> tuple[type[ClosedForms[Any]], bool]:
    """Return the closed forms that hold for a class, and whether it inherits `draw_function`."""
    classes = dgp_class.__mro__
    depth = next(i for i, cls in enumerate(classes) if "closed_forms" in vars(cls))
    overridden = {
        name
        for cls in classes[:depth]
        for name in vars(cls)
        if not name.startswith("__") and _is_method(classes[depth], name)
    }
    keeps_forms = overridden <= _OVERRIDES_THAT_KEEP_CLOSED_FORMS
    return dgp_class.closed_forms if keeps_forms else ClosedForms, "draw_function" not in overridden


def _is_method(cls: type, name: str) -> bool:
    """Return whether the attribute `name` of a class is a method or a property."""
    attribute = inspect.getattr_static(cls, name, None)
    return inspect.isfunction(attribute) or isinstance(attribute, property)
