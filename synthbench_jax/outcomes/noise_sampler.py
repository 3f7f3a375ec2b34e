"""The source of random numbers that `Outcome.draw` receives."""

from jax import Array

from synthbench_jax.jax_utils.pytrees import declare_static, register_dataclass
from synthbench_jax.sampling import samplers


@register_dataclass
class Noise:
    """A sampler of one random number for each row, passed to `Outcome.draw`.

    Each stream name gives independent values, and the same name gives the same values again.

    Attributes:
        key: The random key of the dataset's outcome.
        n: The number of rows to sample.
        dtype: The dtype of the samples.
        first: The index in the dataset of the first of these rows.
    """

    key: Array
    n: int = declare_static()
    dtype: str = declare_static()
    first: Array | int = 0

    def normal(self, name: str = "") -> Array:
        """Sample standard normal values.

        Args:
            name: The stream name. The default is "". Use another for a second, independent sample.

        Returns:
            (n,) values from N(0, 1).
        """
        return samplers.normal(
            self.key, (self.n,), self.dtype, name=f"noise{name}", first=self.first
        )

    def uniform(self, name: str = "") -> Array:
        """Sample uniform values.

        Args:
            name: The stream name. The default is "". Use another for a second, independent sample.

        Returns:
            (n,) values from U(0, 1), never exactly 0 or 1.
        """
        return samplers.uniform(
            self.key, (self.n,), self.dtype, name=f"noise{name}", first=self.first
        )
