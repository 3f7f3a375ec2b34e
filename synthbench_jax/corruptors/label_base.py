"""The base class of label corruptors."""

import warnings
from typing import Any, ClassVar, Self, final

import jax.numpy as jnp
import numpy as np
from jax import Array

from synthbench_jax.components.jit import component_jit
from synthbench_jax.corruptors.base import Corruptor
from synthbench_jax.data.dataset import Dataset
from synthbench_jax.dgps.traced_options import compute_validity, mask_dataset
from synthbench_jax.jax_utils.pytrees import replace_fields
from synthbench_jax.sampling.keys import call_with_compatible_key, derive_stream_key, get_key_words
from synthbench_jax.validation import Scalar
lazy from synthbench_jax.user_data.corrupt import corrupt_targets


class BaseLabelCorruptor(Corruptor, kind="label corruptor"):
    """The base class of label corruptors: pure functions `corruptor(key, data)` that change y.

    A subclass passes `key="name"` in its class statement, declares its options as annotated
    fields, and implements `apply`. If it also implements `transition` or `added_variance`, the
    Bayes error or noise variance in the metadata includes its effect. Otherwise those are None.
    """

    tasks: ClassVar[tuple[str, ...] | None] = None
    """The task types that the corruptor supports, such as "classification". None means all."""

    def apply(self, key: Array, y: Array, data: Dataset) -> Array:
        """Corrupt the targets. Every subclass implements this method.

        Args:
            key: A random key from this corruptor's stream.
            y: The targets, shape (n,).
            data: The dataset before this step. `data.n_classes` is K, or None for regression.

        Returns:
            The corrupted targets, shape (n,). A class label of NaN becomes the missing label, -1.
        """
        raise NotImplementedError(f"{type(self).__name__} must define apply(key, y, data).")

    def transition(self, n_classes: int) -> Array | None:
        """Return the transition matrix of label noise that does not depend on X.

        Args:
            n_classes: The number of classes, K.

        Returns:
            A (K, K) matrix whose entry `[k, j]` is the probability that label k becomes label j.
            The default implementation returns None, which means that the matrix is unknown.
        """
        return None

    def added_variance(self) -> Scalar | None:
        """Return the variance of the independent noise that is added to a regression target.

        Returns:
            A scalar. The default implementation returns None, which means that it is unknown.
        """
        return None

    def get_task_options(self) -> dict[str, str]:
        """Get the options that the user set and that apply to only one task type.

        Returns:
            An option's name for "classification", for "regression", for both or for neither.
        """
        return {}

    def canonicalize(self) -> Self:
        """Return the form that is compiled, in which defaults and set values are equivalent."""
        return replace_fields(self, left_out=())

    def check_task(self, task: str, stacklevel: int) -> None:
        """Check that the corruptor suits a task type, and warn if its options are for another.

        Args:
            task: The data's task type, such as "classification" or "regression".
            stacklevel: The warning's stack level, where 1 is the caller of this method.

        Raises:
            ValueError: If `task` is not in `tasks`.
        """
        if self.tasks is not None and task not in self.tasks:
            raise ValueError(
                f"{type(self).__name__} is for {' and '.join(self.tasks)}, and has no meaning for "
                f"an outcome whose task is {task!r}."
            )
        task_options = self.get_task_options()
        if task_options and task not in task_options:
            ((other_task, option_name),) = task_options.items()
            warnings.warn(
                f"{type(self).__name__}'s {option_name} is for {other_task}, and has no effect "
                f"on this {task} task, which gets the default noise.",
                UserWarning,
                stacklevel=stacklevel + 1,
            )

    def build_metadata(
        self, before: np.ndarray, after: np.ndarray, n_classes: int | None
    ) -> dict[str, Any]:
        """Describe one application of the corruptor, for the metadata.

        Args:
            before: The targets before corruption, shape (n,).
            after: The targets after corruption, shape (n,).
            n_classes: The number of classes, or None for regression.

        Returns:
            The entries to add to the metadata. The default implementation returns none.
        """
        return {}

    @final
    def __call__(self, key: Array, data: Dataset) -> Dataset:
        """Corrupt a dataset's targets. This is a pure function that JAX can transform.

        Args:
            key: A random key. The corruptor derives a separate stream from it, so the same key may
                be passed to the DGP and to other kinds of corruptor.
            data: A dataset whose y has shape (n,). A label that is missing stays missing.

        Returns:
            A copy of `data` with a corrupted y, shape (n,).

        Raises:
            TypeError: If `data` is not a `Dataset`.
            ValueError: If y is not one-dimensional, or holds integers while `n_classes` is None.
        """
        if not isinstance(data, Dataset):
            raise TypeError(f"data must be a Dataset, got {type(data).__name__}.")
        if np.ndim(data.y) != 1:
            raise ValueError(
                f"y must have shape (n,), got {np.shape(data.y)}. Use jax.vmap for a batch."
            )
        if data.n_classes is None and not jnp.issubdtype(data.y.dtype, jnp.floating):
            raise ValueError(
                "y holds integers that have no classes, as counts do, so a label corruptor "
                "has no meaning for it. For labels, pass n_classes to the Dataset. To add noise, "
                "pass y as floats."
            )
        corrupted = data.replace(y=self._corrupt(get_key_words(key), data))
        return mask_dataset(corrupted, compute_validity(self))

    @final
    def corrupt_labels(
        self, X: Any, y: Any, metadata: dict[str, Any], random_state: int
    ) -> tuple[Any, dict[str, Any]]:
        """Corrupt your own class labels or regression targets. No argument is modified.

        Args:
            X: The features: an array or a DataFrame of shape (n, p).
            y: The n targets: an array, a list, a Series or a one-column DataFrame.
            metadata: The metadata that describes the data, or `{}`. Its "dgp_params" entry may set
                `task_type` and `n_classes`. Otherwise the task type is inferred from the dtype of y
                and this corruptor's options, and the classes are the distinct values of y.
            random_state: The seed.

        Returns:
            The corrupted targets, and a copy of `metadata` that records this step. A Series or a
            DataFrame keeps its type, and a list becomes an array.

        Raises:
            ValueError: If X and y have different lengths, or the options do not suit y.
        """
        return corrupt_targets(self, X, y, metadata, random_state)

    @component_jit()
    def _corrupt(self, key: Array, data: Dataset) -> Array:
        """Return the result of `apply` in the dtype of `data.y`, with -1 for missing labels."""
        stream_key = derive_stream_key(key, f"label corruptor/{self.stream_name}")
        y = call_with_compatible_key(lambda key: self.apply(key, data.y, data), stream_key)
        if jnp.shape(y) != data.y.shape:
            raise ValueError(
                f"{type(self).__name__}.apply must return shape {data.y.shape}, got {jnp.shape(y)}."
            )
        if data.n_classes is None:
            return y.astype(data.y.dtype)
        dtype = data.y.dtype
        if jnp.issubdtype(y.dtype, jnp.floating):
            y = jnp.where(jnp.isfinite(y), y, -1)
            if dtype.kind in "ub":  # Unsigned integers and booleans cannot represent -1.
                dtype = np.dtype(np.int32)
        old_labels = data.y.astype(dtype)
        return jnp.where(old_labels >= 0, y.astype(dtype), old_labels)
