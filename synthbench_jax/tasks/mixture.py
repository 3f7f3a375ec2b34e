"""Draw one task of a prior, and rows from it. Arrays here are (columns or classes, n)."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from synthbench_jax.data.dataset import Dataset
from synthbench_jax.data.params import Arrays, Params
from synthbench_jax.data.row_count import RowCount
from synthbench_jax.jax_utils import mesh_control_flow
from synthbench_jax.jax_utils.pytrees import create_unchecked
from synthbench_jax.jax_utils.xla_workarounds import call_without_fusion, copy_to_row_major
from synthbench_jax.numerics.functions import compute_mean_and_std, normalise_weights
from synthbench_jax.outcomes import CalibrationSample, Continuous, Noise
from synthbench_jax.outcomes.labels import ClassLabelOutcome
from synthbench_jax.outcomes.noise_options import NoiseOptions
from synthbench_jax.outcomes.ordinal import Ordinal
from synthbench_jax.outcomes.softmax import Softmax
from synthbench_jax.sampling.keys import derive_stream_key
from synthbench_jax.sampling.samplers import normal
from synthbench_jax.tasks.dgp_adapters import DGPAdapter, OutputKind, assign_inputs
from synthbench_jax.tasks.task_config import TaskRanges, bin_columns

CALIBRATION_SIZE = 384  # These rows standardise the columns and scores, and set the class cuts.
_SOLVED_ARRAYS = ("score_scale", "cuts", "offsets")
_MAX_ABS_Z = 8  # Standardised columns and scores are clipped to this.


@dataclasses.dataclass(frozen=True)
class Mixture:
    """The DGPs of a prior, of which the traced index `family` selects one for each task.

    Attributes:
        adapters: One adapter for each DGP.
        column_count: P, the padded number of columns of a task.
        class_count: K, the padded number of classes, or None for regression.
        dtype: The dtype of floating-point arrays.
    """

    adapters: list[DGPAdapter]
    column_count: int
    class_count: int | None
    dtype: str

    @property
    def source_count(self) -> int:
        """The largest number of columns that a task or any of the DGPs has."""
        return max(self.column_count, *(adapter.column_count for adapter in self.adapters))

    def draw_task(self, family: Array, key: Array, ranges: TaskRanges) -> Params:
        """Draw and calibrate a task of one family. The arrays of the other families are zeros."""
        has_fixed_function = self._lookup(family, lambda adapter: adapter.has_fixed_function) > 0
        class_count = self._lookup(family, lambda adapter: adapter.fixed_class_count or 0)
        task_key, dgp_key, rows = (
            derive_stream_key(key, "task"),
            derive_stream_key(key, "member"),
            RowCount(CALIBRATION_SIZE),
        )
        task = ranges.draw_task(task_key, self.source_count, has_fixed_function, class_count)
        families, task["ranking"], ok = self._draw_family_params(family, dgp_key, rows)
        task["families"] = {_get_family_name(i): arrays for i, arrays in enumerate(families)}

        X, y = self._sample_sources(family, derive_stream_key(key, "reference"), task, rows)
        task["source_mean"], task["source_scale"] = _compute_moments(X)
        X, f = self._compute_columns_and_scores(family, task, X, y)
        task["column_mean"], task["column_scale"] = _compute_moments(X)
        task.update(self._switch_on_output(family, self._calibrate, _drop_families(task), f))
        solved = (array.sum() for name, array in task.items() if name in _SOLVED_ARRAYS)
        ok &= jnp.isfinite(sum(solved, f.sum() + X.sum())) & ranges.is_valid()
        return Params({**task, "family": family}, self.column_count, ok)

    def sample(
        self, family: Array, key: Array, params: Params, rows: RowCount
    ) -> tuple[Dataset, Array]:
        """Return rows of a task without missing values or `params`, and whether they are valid."""
        X, y = self._sample_sources(family, derive_stream_key(key, "member"), params.arrays, rows)
        X, f = self._compute_columns_and_scores(family, params.arrays, X, y)
        X = (X - params.column_mean) * (1 / params.column_scale)
        task = _drop_families(params.arrays)
        y, expectation = self._switch_on_output(family, self._sample_targets, key, task, f)
        ok = params.ok & jnp.isfinite(rows.mask_padding(f, 0).sum())
        has_truth = ok & (self._lookup(family, lambda adapter: adapter.dgp.has_score_function) > 0)
        name = "proba" if self.class_count else "mean"
        expectation = jnp.where(has_truth, expectation, 0).T
        truth = {"family": family, name: expectation, f"has_{name}": has_truth}
        X = copy_to_row_major(jnp.where(params.feature_mask[:, None], X, 0).T)
        return Dataset(X, y, truth=truth, n_classes=self.class_count), ok

    def compute_importances(self, family: Array, params: Params) -> Array:
        """Return the (P,) importances of a task's columns."""

        def sum_by_source(index: int, adapter: DGPAdapter, task: Arrays) -> Array:
            weights = adapter.dgp.importances(self._get_dgp_params(index, task))
            weights = weights.astype(self.dtype)[task["ranking"][: adapter.column_count]]
            sources = adapter.get_input_sources(task["n_relevant"])
            return jnp.zeros(self.column_count, self.dtype).at[sources].add(weights, mode="drop")

        totals = self._switch_on_family(family, sum_by_source, params.arrays)
        return normalise_weights(jnp.where(params.feature_mask, totals[params.sources], 0))

    def _switch_on_family[T](self, family: Array, compute: Callable[..., T], *args: object) -> T:
        """Return `compute(index, adapter, *args)` for the adapter that `family` selects."""
        branches = [functools.partial(compute, *pair) for pair in enumerate(self.adapters)]
        return mesh_control_flow.switch(family, branches, *args)

    def _switch_on_output[T](self, family: Array, compute: Callable[..., T], *args: object) -> T:
        """Return `compute(output_kind, *args)`, with one branch for all families of a kind."""
        kinds = list(dict.fromkeys(adapter.output_kind for adapter in self.adapters))
        index = self._lookup(family, lambda adapter: kinds.index(adapter.output_kind))
        branches = [functools.partial(compute, kind) for kind in kinds]
        return mesh_control_flow.switch(index, branches, *args)

    def _lookup(self, family: Array, get_value: Callable[[DGPAdapter], int]) -> Array:
        """Return `get_value(adapter)` as an int32, for the adapter that `family` selects."""
        return jnp.array(list(map(get_value, self.adapters)), jnp.int32)[family]

    @property
    def _score_count(self) -> int:
        """The length of the score axis: K if any DGP gives class scores, and otherwise 1."""
        has_class_scores = any(adapter.output_kind == "class_scores" for adapter in self.adapters)
        return self.class_count if self.class_count and has_class_scores else 1

    def _draw_family_params(
        self, family: Array, key: Array, rows: RowCount
    ) -> tuple[tuple[Arrays, ...], Array, Array]:
        """Return every family's arrays, the selected family's column ranking, and its `ok`."""
        draw_functions = [
            jax.jit(functools.partial(adapter.draw_params, rows=rows)) for adapter in self.adapters
        ]
        shapes = [draw.eval_shape(key).arrays for draw in draw_functions]

        def draw_family(
            index: int, adapter: DGPAdapter, key: Array
        ) -> tuple[tuple[Arrays, ...], Array, Array]:
            families, params = jax.tree.map(jnp.zeros_like, shapes), draw_functions[index](key)
            families[index] = params.arrays
            noise_columns = jnp.arange(adapter.column_count, self.source_count, dtype=jnp.int32)
            ranking = jnp.concatenate([adapter.rank_columns(params), noise_columns])
            return tuple(families), ranking, params.ok

        return self._switch_on_family(family, draw_family, key)

    def _get_dgp_params(self, index: int, task: Arrays) -> Params:
        """Return the parameters of the DGP at `index` from the arrays of a task."""
        # A file does not store an empty dict.
        arrays = task.get("families", {}).get(_get_family_name(index), {})
        return Params(arrays, self.adapters[index].column_count)

    def _sample_sources(
        self, family: Array, key: Array, task: Arrays, rows: RowCount
    ) -> tuple[Array, Array]:
        """Return a DGP's columns followed by noise columns, and any targets that it generates."""

        def count_normals(adapter: DGPAdapter) -> int:
            return adapter.normal_count + max(0, self.column_count - adapter.column_count)

        shape = max(map(count_normals, self.adapters)), rows.capacity

        def sample_family(
            index: int, adapter: DGPAdapter, key: Array, Z: Array, task: Arrays, rows: RowCount
        ) -> tuple[Array, Array]:
            X, y = adapter.sample_columns(key, Z, self._get_dgp_params(index, task), rows)
            X = jnp.concatenate([X, Z[adapter.normal_count : count_normals(adapter)]])
            return jnp.pad(X, ((0, self.source_count - len(X)), (0, 0))), y

        # One draw serves all the feature distributions, since each would take long to compile.
        Z = mesh_control_flow.switch(
            self._lookup(family, lambda adapter: count_normals(adapter) > 0),
            [lambda key: jnp.zeros(shape, self.dtype), lambda key: normal(key, shape, self.dtype)],
            key,
        )
        return self._switch_on_family(family, sample_family, key, Z, task, rows)

    def _compute_columns_and_scores(
        self, family: Array, task: Arrays, X: Array, y: Array
    ) -> tuple[Array, Array]:
        """Turn the source columns X into a task's (P, n) columns and its (S, n) scores.

        The function reads the clipped and binned values, so y depends only on what is observed.
        """
        mean, scale = task["source_mean"], task["source_scale"]

        def select_columns(sources: Array, codes: Array | None) -> Array:
            indices = task["ranking"][sources]
            columns = call_without_fusion(
                lambda X, i: X.at[i].get(mode="promise_in_bounds"), X, indices
            )
            z = jnp.clip((columns - mean[indices]) * (1 / scale[indices]), -_MAX_ABS_Z, _MAX_ABS_Z)
            return bin_columns(z, task["levels"][sources], codes)

        def compute_scores(
            index: int, adapter: DGPAdapter, task: Arrays, inputs: Array, y: Array
        ) -> Array:
            params = self._get_dgp_params(index, task)
            f = adapter.compute_scores(params, inputs[: adapter.column_count], y)
            return jnp.pad(f, ((0, self._score_count - len(f)), (0, 0)))

        input_sources = assign_inputs(self.source_count, task["n_relevant"])
        inputs = select_columns(input_sources, None) * scale + mean
        observed = select_columns(task["sources"], task["codes"][task["sources"]])
        return observed, self._switch_on_family(family, compute_scores, task, inputs, y)

    def _make_label_outcome(self, kind: OutputKind) -> ClassLabelOutcome:
        """Return the outcome that turns scores of that kind into labels."""
        outcome_class: type[ClassLabelOutcome] = Softmax if kind == "class_scores" else Ordinal
        return create_unchecked(
            outcome_class, n_classes=self.class_count, dial=NoiseOptions(0, None, None, None)
        )

    def _calibrate(self, kind: OutputKind, task: Arrays, f: Array) -> Arrays:
        """Return the scaling of the scores f that gives the task's SNR, and any class cuts."""
        mean, std = _compute_moments(f)
        is_active = task["class_mask"] if kind == "class_scores" else jnp.arange(len(f)) == 0
        pooled_std = jnp.sqrt(
            (std[:, 0] ** 2 * normalise_weights(is_active.astype(self.dtype))).sum()
        )
        signal_std = jnp.sqrt(task["snr"] / (1 + task["snr"]))
        solved = {"score_mean": mean, "score_scale": signal_std / pooled_std}
        if (K := self.class_count) is None:
            return solved
        solved.update(cuts=jnp.zeros(K - 1, self.dtype), offsets=jnp.zeros(K, self.dtype))
        if kind == "labels":
            return solved
        sample = CalibrationSample(_standardize_scores(kind, {**task, **solved}, f))
        outcome = self._make_label_outcome(kind)
        return solved | outcome.solve_class_boundaries(task["noise_std"], sample, task["shares"])

    def _sample_targets(
        self, kind: OutputKind, key: Array, task: Arrays, f: Array
    ) -> tuple[Array, Array]:
        """Return y, with its (K, n) class probabilities or its (n,) conditional mean."""
        if kind == "labels":
            unknown_probabilities = jnp.zeros((len(task["labels"]), f.shape[1]), f.dtype)
            return task["labels"][f[0].astype(jnp.int32)], unknown_probabilities
        params, noise = Params(task, self.column_count), Noise(key, f.shape[1], self.dtype)
        scores, unused_X = _standardize_scores(kind, task, f), jnp.zeros((0, 0))
        if self.class_count is None:
            return Continuous().draw(params, scores, unused_X, noise), scores
        outcome, labels = self._make_label_outcome(kind), task["labels"]
        y = labels[outcome.draw(params, scores, unused_X, noise)]
        return y, outcome.proba(params, scores, unused_X)[jnp.argsort(labels)]


def _get_family_name(index: int) -> str:
    """Return the key in `params.families` of the DGP at `index`."""
    return f"family_{index}"


def _drop_families(task: Arrays) -> Arrays:
    """Return the arrays of a task without those of its DGPs."""
    return {name: array for name, array in task.items() if name != "families"}


def _standardize_scores(kind: OutputKind, task: Arrays, f: Array) -> Array:
    """Centre and scale the scores f, so that their variance and the noise's sum to 1."""
    f = jnp.clip((f - task["score_mean"]) * task["score_scale"], -_MAX_ABS_Z, _MAX_ABS_Z)
    return jnp.where(task["class_mask"][:, None], f, 0) if kind == "class_scores" else f[0]


def _compute_moments(values: Array) -> tuple[Array, Array]:
    """Return the (c, 1) means and standard deviations of values (c, n). A constant's is 1."""
    mean, std = compute_mean_and_std(values)
    return mean, jnp.where(std > 0, std, 1)
