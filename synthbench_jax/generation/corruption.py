"""Compile a chain's corruptors as a program of their own, for one dataset.

The program can also compute statistics of each corruptor's effect, which metadata reports.
"""

import dataclasses
import functools
import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from synthbench_jax.corruptors import BaseCorruptor
from synthbench_jax.data.dataset import Dataset, get_padding_masks
from synthbench_jax.data.params import Params
from synthbench_jax.data.reshaping import resize_rows
from synthbench_jax.dgps.dataset_size import DatasetSize, PaddedShape
from synthbench_jax.generation.chain import Chain, apply_corruptors, derive_repeat_key
from synthbench_jax.generation.padding import (
    bind_row_counts,
    can_pad_rows,
    resize_row_axis,
    select_padded_shape,
)
from synthbench_jax.jax_utils import mesh_control_flow
from synthbench_jax.jax_utils.pytrees import replace_fields
from synthbench_jax.runtime import size_buckets
from synthbench_jax.runtime.programs import LARGE_ELEMENT_COUNT, ReplicateProgram, poll_result


def remove_dgp(chain: Chain) -> Chain:
    """Return a chain that holds only the corruptors, so that all DGPs share their program."""
    return replace_fields(chain, dgp=None, test_features=None)


def select_corruption_shape(chain: Chain, size: DatasetSize) -> PaddedShape:
    """Return the size buckets in which a chain's corruptors work on one dataset."""
    return select_padded_shape(size_buckets.select_masked_bucket, size, can_pad_rows(chain))


class CorruptionOutput(NamedTuple):
    """The result of a corruption program.

    Attributes:
        changed: The corrupted `X` and `y`. Each is None if no corruptor acts on it.
        intermediate_targets: `y` after each label corruptor except the last.
        retentions: The result of each feature corruptor's `retained`, if that was requested.
    """

    changed: Dataset
    intermediate_targets: list[Array]
    retentions: list[Array]


def _compute_retention(corruptor: BaseCorruptor, before: Dataset, after: Dataset) -> Array:
    """Call `corruptor.retained` on the columns that it read and wrote, with padding as NaN."""
    column_count = before.X.shape[1]
    indices = corruptor.select_columns(column_count)
    outputs = (
        after.X[:, column_count:]
        if corruptor.appends
        else corruptor.extract_columns(after.X, indices)
    )
    inputs = corruptor.extract_columns(before.X, indices)
    columns = (before.rows.mask_padding(X.T, jnp.nan).T for X in (inputs, outputs))
    return jnp.asarray(corruptor.retained(*columns))


def _select_changed_fields(chain: Chain, data: Dataset) -> Dataset:
    """Return `data` with only the arrays that the chain's corruptors can change."""
    return Dataset(
        data.X if chain.corruptors else None,
        data.y if chain.label_corruptors else None,
        test=data.test and _select_changed_fields(chain, data.test),
        feature_names=data.feature_names,
    )


@dataclasses.dataclass(frozen=True)
class _CorruptionFunction:
    """The `ReplicateFunction` that applies a chain's corruptors to a dataset.

    Its `dynamic_ints` are the training row count, the test row count, and a flag that requests
    retentions. The flag has no effect without `supports_stats`.
    """

    padded_shape: PaddedShape
    repeat_index: int
    supports_stats: bool

    def __call__(
        self, args: tuple[Chain, Dataset], key: Array, dynamic_ints: Array
    ) -> CorruptionOutput:
        chain, data = args
        size = self.padded_shape.capacity
        data = resize_rows(data, resize_row_axis, size.n, size.n_test)
        key = derive_repeat_key(key, self.repeat_index)
        shape = bind_row_counts(self.padded_shape, dynamic_ints)
        datasets = apply_corruptors(chain, key, data, shape)

        @jax.jit
        def compute_retentions(steps: list[Dataset]) -> list[Array]:
            return list(map(_compute_retention, chain.corruptors, steps, steps[1:], strict=False))

        def make_zeros(steps: list[Dataset]) -> list[Array]:
            return jax.tree.map(jnp.zeros_like, compute_retentions.eval_shape(steps))

        label_step_count = len(chain.label_corruptors)
        retentions = []
        if chain.corruptors and self.supports_stats:
            feature_steps = datasets[label_step_count:]
            retentions = lax.cond(
                dynamic_ints[2] > 0, compute_retentions, make_zeros, feature_steps
            )
        targets = [dataset.y for dataset in datasets[1:label_step_count]]
        return CorruptionOutput(_select_changed_fields(chain, datasets[-1]), targets, retentions)


class CorruptionProgram:
    """A chain's corruptors, compiled for datasets of one shape.

    The methods take the corruptors again, as `remove_dgp(chain)`. Their numeric options may differ
    from those of the constructor's `chain`.

    Args:
        chain: The chain whose corruptors to compile.
        example: A dataset, or its shapes. It may have any amount of padding.
        size: The size of the dataset without padding.
        repeat_index: How many corruptors of the same kind have already run with the same seed.
    """

    def __init__(
        self, chain: Chain, example: Dataset, size: DatasetSize, repeat_index: int = 0
    ) -> None:
        self._size, padded_shape = size, select_corruption_shape(chain, size)
        self._has_user_corruptor = not can_pad_rows(remove_dgp(chain))
        self._reads_targets = bool(chain.label_corruptors) or any(
            corruptor.reads_target for corruptor in chain.corruptors
        )
        example_args = remove_dgp(chain), self._select_inputs(example)
        element_count = padded_shape.rows.capacity * size.p
        # Statistics need every step's result in memory, which would slow down a large dataset.
        self._shares_stats_program = element_count < LARGE_ELEMENT_COUNT

        @functools.cache
        def build_program(supports_stats: bool) -> ReplicateProgram:
            compute = _CorruptionFunction(padded_shape, repeat_index, supports_stats)
            return ReplicateProgram(compute, example_args, element_count)

        self._build_program = build_program

    def get_program(self, *, with_stats: bool) -> ReplicateProgram:
        """Return the program that can, or need not, compute statistics. First use traces it."""
        return self._build_program(with_stats or self._shares_stats_program)

    def _select_inputs(self, data: Dataset) -> Dataset:
        """Return only the fields that the corruptors can read, so that DGPs share a program."""
        if self._has_user_corruptor:
            return data
        target_fields: dict[str, Any] = {}
        if self._reads_targets:
            target_fields = {"y": data.y, "n_classes": data.n_classes, "extras": data.extras}
        test = data.test and self._select_inputs(data.test)
        masks = get_padding_masks(data.params)
        params = Params(masks, self._size.p) if masks else None
        return Dataset(
            data.X, **target_fields, params=params, test=test, feature_names=data.feature_names
        )

    def dispatch_corruption(
        self, chain: Chain, data: Dataset, seed: int, replicate: int, *, with_stats: bool
    ) -> CorruptionOutput:
        """Start to corrupt `data`, and return the output without waiting for it."""
        dynamic_ints = self._size.n, self._size.n_test, with_stats
        run_program = self.get_program(with_stats=with_stats)
        return run_program((chain, self._select_inputs(data)), seed, replicate, dynamic_ints)

    @mesh_control_flow.reset_jax_context()
    def corrupt_with_stats(
        self, chain: Chain, data: Dataset, seed: int, replicate: int
    ) -> tuple[Dataset, list[Any]]:
        """Corrupt `data`, and return the changed arrays and one statistic for each corruptor.

        A label corruptor's statistic is the pair of targets before and after it. A feature
        corruptor's is the result of its `retained`.
        """
        output = poll_result(
            self.dispatch_corruption(chain, data, seed, replicate, with_stats=True)
        )
        targets = []
        if chain.label_corruptors:
            padded_targets = [data.y, *output.intermediate_targets, output.changed.y]
            targets = [np.asarray(y)[: self._size.n] for y in padded_targets]
        return output.changed, [*itertools.pairwise(targets), *map(np.asarray, output.retentions)]
