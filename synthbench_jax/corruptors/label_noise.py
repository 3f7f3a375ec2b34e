"""The corruptor that flips class labels, or adds noise to regression targets."""

from typing import Any, ClassVar, override

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from synthbench_jax import validation
from synthbench_jax.components.fields import declare_option
from synthbench_jax.components.serialization import to_json_compatible
from synthbench_jax.corruptors.label_base import BaseLabelCorruptor
from synthbench_jax.data.dataset import Dataset, get_padding_masks
from synthbench_jax.numerics.integer_allocation import round_to_count
from synthbench_jax.sampling import samplers
from synthbench_jax.sampling.selection import draw_exact_mask
from synthbench_jax.validation import Scalar


class LabelNoiseCorruptor(BaseLabelCorruptor, key="label_noise"):
    """Flip a proportion of the class labels, or add Gaussian noise to regression targets.

    Setting only the option for the other task type gives a warning.

    Args:
        noise_rate: For classification, the proportion of labels to flip, from 0 to 1. Exactly
            round(`noise_rate` × n) labels change, each to a uniformly chosen other class. The
            default, None, means 0.05.
        noise_std: For regression, the standard deviation of the noise, at least 0. The default,
            None, means 0.1.
    """

    tasks: ClassVar[tuple[str, ...]] = ("classification", "regression")

    noise_rate: Scalar = declare_option(None, store_as_lists=True)
    noise_std: Scalar = declare_option(None, store_as_lists=True)

    @override
    def validate(self) -> None:
        self.fill_defaults({"noise_rate": 0.05, "noise_std": 0.1})
        self.set(
            noise_rate=validation.check_real("noise_rate", self.noise_rate, 0, 1),
            noise_std=validation.check_real("noise_std", self.noise_std, 0),
        )

    @override
    def apply(self, key: Array, y: Array, data: Dataset) -> Array:
        if data.n_classes is None:
            dtype = jnp.float64 if y.dtype.itemsize == 8 else jnp.float32
            noise_std = validation.check_scalar("noise_std", self.noise_std, dtype)
            return y.astype(dtype) + noise_std * samplers.normal(key, (len(y),), dtype)

        noise_rate = validation.check_scalar("noise_rate", self.noise_rate, jnp.float32)
        flip_count = round_to_count(noise_rate, data.rows.n)
        # A task from a TaskPrior may have fewer classes than `n_classes`.
        class_mask = get_padding_masks(data.params).get("class_mask")
        K = jnp.int32(data.n_classes) if class_mask is None else class_mask.sum(dtype=jnp.int32)
        # Adding a uniform offset from 1 to K - 1, modulo K, gives a uniformly chosen other class.
        offsets = 1 + lax.mulhi(samplers.draw_bits(key, (len(y),)), jnp.uint32(K - 1)).astype(
            jnp.int32
        )
        labels = y.astype(jnp.int32)
        flipped = jnp.where(labels + offsets < K, labels + offsets, labels + offsets - K)
        return jnp.where(draw_exact_mask(key, flip_count, 1, data.rows)[0], flipped, labels)

    @override
    def transition(self, n_classes: int) -> Array:
        rate = validation.check_scalar("noise_rate", self.noise_rate, jnp.float32)
        return jnp.where(jnp.eye(n_classes, dtype=bool), 1 - rate, rate / (n_classes - 1))

    @override
    def added_variance(self) -> Scalar | None:
        return self.noise_std**2

    @override
    def get_task_options(self) -> dict[str, str]:
        option_names = {"classification": "noise_rate", "regression": "noise_std"}
        return {task: name for task, name in option_names.items() if name not in self.left_out}

    @override
    def build_metadata(
        self, before: np.ndarray, after: np.ndarray, n_classes: int | None
    ) -> dict[str, Any]:
        entry: dict[str, Any] = dict.fromkeys(["noise_rate", "noise_std", "affected_indices"])
        if n_classes is None:
            entry.update(noise_std=to_json_compatible(self.noise_std))
        else:
            entry.update(
                noise_rate=to_json_compatible(self.noise_rate),
                affected_indices=np.flatnonzero(before != after).tolist(),
                n_classes=n_classes,
            )
        return {"label_noise": entry}
