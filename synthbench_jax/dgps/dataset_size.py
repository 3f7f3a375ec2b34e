"""The size of a dataset as a caller requests it, and as a compiled program sees it."""

from typing import TYPE_CHECKING, NamedTuple, Self

from synthbench_jax import validation
from synthbench_jax.data.row_count import RowCount
from synthbench_jax.jax_utils.pytrees import declare_static, register_dataclass

if TYPE_CHECKING:
    from synthbench_jax.dgps.base import DGP

MAX_ROW_COUNT = 2**31
"""The exclusive upper bound on a dataset's rows, which are indexed by int32."""


class DatasetSize(NamedTuple):
    """The numbers of rows, columns and test rows of a dataset."""

    n: int
    p: int
    n_test: int = 0


@register_dataclass
class PaddedShape:
    """The shape of a dataset's arrays, with row counts that may be traced."""

    rows: RowCount
    p: int = declare_static()
    test_rows: RowCount | None = None

    @classmethod
    def from_size(cls, size: DatasetSize) -> Self:
        """Return the shape that holds exactly `size`, without padding."""
        return cls(RowCount(size.n), size.p, RowCount(size.n_test) if size.n_test else None)

    @property
    def capacity(self) -> DatasetSize:
        """The size of the arrays, with their padding."""
        test_capacity = self.test_rows.capacity if self.test_rows else 0
        return DatasetSize(self.rows.capacity, self.p, test_capacity)


def check_size(dgp: DGP, n_samples: int, n_features: int | None, n_test: int | None) -> DatasetSize:
    """Validate the size arguments of a call to `dgp`, and fill in their defaults."""
    size = DatasetSize(
        validation.check_integer("n_samples", n_samples),
        dgp.check_features(n_features),
        0 if n_test is None else validation.check_integer("n_test", n_test, 0),
    )
    dgp.check_row_count("n_samples", size.n)
    if size.n_test:
        dgp.check_row_count("n_test", size.n_test)
    return size


def estimate_dataset_elements(dgp: DGP, size: DatasetSize) -> int:
    """Estimate how many array elements one dataset and its test rows need while generated."""
    return dgp.estimate_element_count(size.n + size.n_test, size.p)


def round_up_to_valid_size(dgp: DGP, row_count: int) -> int:
    """Return the smallest of `dgp.valid_sample_sizes` that is at least `row_count`."""
    sizes = dgp.valid_sample_sizes
    return max(sizes.start, row_count + (sizes.start - row_count) % sizes.step)
