"""The pure part of a pipeline: a DGP, then label corruptors, then feature corruptors."""

import collections
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, final, override

from jax import Array

from synthbench_jax import validation
from synthbench_jax.components.base import Component
from synthbench_jax.components.fields import KEYWORD_ONLY, declare_option
from synthbench_jax.corruptors import BaseCorruptor, BaseLabelCorruptor
from synthbench_jax.corruptors.columns import bind_columns, list_skipped_columns
from synthbench_jax.data.column_names import make_proxy_names
from synthbench_jax.data.dataset import Dataset
from synthbench_jax.data.params import Params
from synthbench_jax.dgps.base import DGP, require_dgp
from synthbench_jax.dgps.dataset_size import DatasetSize, PaddedShape, check_size
from synthbench_jax.dgps.dispatch import derive_test_key, draw_dataset, sample_clean_dataset
from synthbench_jax.dgps.traced_options import skip_validation
from synthbench_jax.features import FeatureLaw
from synthbench_jax.jax_utils.pytrees import replace_fields
from synthbench_jax.sampling.keys import derive_stream_key


class Chain(Component):
    """A DGP and its corruptors, as one pure function. `BenchPipeline` documents the options."""

    CANONICAL_ORDER: ClassVar[list[str]] = [
        "collinearity",
        "categorical",
        "measurement_noise",
        "outlier",
        "missing_data",
    ]
    """The keys of the built-in feature corruptors, in the order in which they run."""

    dgp: DGP
    corruptors: Sequence[BaseCorruptor] = declare_option(None)
    label_corruptors: Sequence[BaseLabelCorruptor] = declare_option(None)
    test_features: FeatureLaw | None = declare_option(None, position=KEYWORD_ONLY)

    @override
    def validate(self) -> None:
        require_dgp(self.dgp)
        test_names = self.test_features and make_test_dgp(self).feature_names
        if test_names and self.dgp.feature_names and test_names != self.dgp.feature_names:
            raise ValueError(
                f"test_features has the columns {validation.format_value(test_names)}, but the DGP "
                f"has {validation.format_value(self.dgp.feature_names)}."
            )
        corruptors = _check_instances("corruptors", self.corruptors, BaseCorruptor)
        self.set(
            corruptors=self._sort_corruptors(corruptors),
            label_corruptors=_check_instances(
                "label_corruptors", self.label_corruptors, BaseLabelCorruptor
            ),
        )
        for corruptor in self.label_corruptors:
            corruptor.check_task(self.dgp.task_type, stacklevel=3)

    def _sort_corruptors(self, corruptors: tuple[Any, ...]) -> tuple[Any, ...]:
        """Sort the built-in corruptors into `CANONICAL_ORDER`, and warn if any moves.

        User-defined corruptors stay at their indices.
        """
        keys = self.CANONICAL_ORDER
        built_ins = iter(
            sorted((c for c in corruptors if c.key in keys), key=lambda c: keys.index(c.key))
        )
        ordered = tuple(next(built_ins) if c.key in keys else c for c in corruptors)
        if [c.key for c in ordered] != [c.key for c in corruptors]:
            warnings.warn(
                f"The corruptors were reordered to {[type(c).__name__ for c in ordered]}. "
                f"They always run in the canonical order: {keys}.",
                UserWarning,
                stacklevel=4,
            )
        return ordered

    @final
    def __call__(
        self,
        key: Array,
        n_samples: int,
        n_features: int | None = None,
        *,
        n_test: int | None = None,
    ) -> Dataset:
        """Sample one corrupted dataset, as a pure function that `jit`, `vmap` and `grad` accept.

        Args:
            key: A JAX PRNG key, such as `replicate_key(random_state, replicate)`.
            n_samples: The number of rows, n. It must be static.
            n_features: The number of features, p. It must be static. By default it is the number
                that the DGP fixes, or 10.
            n_test: The number of test rows to sample from the same function. By default none.

        Returns:
            A `Dataset` with `X` of shape (n, p), plus any columns that a corruptor appends, and
            `y` of shape (n,). Its `X_clean` and `y_clean` are the data of `dgp(key, ...)`.
        """
        size = check_chain_size(self, n_samples, n_features, n_test)
        return draw_dataset(sample_chain, canonicalize_chain(self, size.p), self.dgp, key, size)


def check_chain_size(
    chain: Chain, n_samples: int, n_features: int | None, n_test: int | None
) -> DatasetSize:
    """Validate a dataset's size against the chain's DGP and `test_features`, and return it."""
    size = check_size(chain.dgp, n_samples, n_features, n_test)
    if chain.test_features is not None and size.n_test:
        make_test_dgp(chain).check_features(size.p)
    return size


def make_test_dgp(chain: Chain) -> DGP:
    """Return the DGP of the test rows: the chain's, with `test_features` if that is set."""
    if chain.test_features is None:
        return chain.dgp
    if "features" not in chain.dgp.__signature__.parameters:
        raise ValueError(
            f"test_features needs a DGP with a features option, which "
            f"{type(chain.dgp).__name__} does not have."
        )
    return chain.dgp.replace(features=chain.test_features)


class _BoundCorruptors(NamedTuple):
    """Corruptors with explicit columns, and the names and count of the columns that they output."""

    corruptors: list[BaseCorruptor]
    column_names: list[str]
    column_count: int


def _bind_corruptors(chain: Chain, n_features: int) -> _BoundCorruptors:
    """Bind each feature corruptor to its column indices, allowing for appended columns."""
    names, corruptors, column_count = list(chain.dgp.feature_names or ()), [], n_features
    schema = chain.dgp.get_column_schema(n_features) if chain.corruptors else None
    for corruptor in chain.corruptors:
        if schema is not None:
            corruptor = bind_columns(corruptor, schema, names, column_count)
        if corruptor.appends and (names or schema is not None):
            source_columns = corruptor.select_columns(column_count)
            column_count += len(source_columns)
            if names:
                names += make_proxy_names(names, source_columns)
        corruptors.append(corruptor)
    return _BoundCorruptors(corruptors, names, column_count)


def list_output_names(chain: Chain) -> list[str]:
    """Return the column names after corruption, for a chain whose DGP names its columns."""
    return _bind_corruptors(chain, len(chain.dgp.feature_names or ())).column_names


def find_skipped_columns(chain: Chain, n_features: int) -> list[int]:
    """Return the indices of the columns that any corruptor skips by default."""
    if (schema := chain.dgp.get_column_schema(n_features)) is None:
        return []
    return sorted({j for c in chain.corruptors for j in list_skipped_columns(c, schema)})


def include_discrete_columns[C: Chain](chain: C, n_features: int) -> C:
    """Return the chain with explicit `columns` wherever a default would skip discrete columns."""
    schema = chain.dgp.get_column_schema(n_features)
    upgraded = replace_fields(chain, corruptors=())
    for corruptor in chain.corruptors:
        if schema and list_skipped_columns(corruptor, schema):
            column_count = _bind_corruptors(upgraded, n_features).column_count
            corruptor = corruptor.replace(columns=range(column_count))
        upgraded = replace_fields(upgraded, corruptors=(*upgraded.corruptors, corruptor))
    return upgraded


def canonicalize_chain(chain: Chain, n_features: int) -> Chain:
    """Return the chain in the form that is compiled, which equivalent chains have in common."""
    corruptors = _bind_corruptors(chain, n_features).corruptors
    return replace_fields(
        chain,
        dgp=chain.dgp.canonicalize(),
        corruptors=tuple(corruptor.canonicalize() for corruptor in corruptors),
        label_corruptors=tuple(corruptor.canonicalize() for corruptor in chain.label_corruptors),
    )


def sample_chain(chain: Chain, key: Array, shared: Params | None, shape: PaddedShape) -> Dataset:
    """Sample and corrupt one dataset of a canonical chain. `shared` is its DGP's shared params."""
    data = sample_clean_dataset(chain.dgp, key, shared, shape, make_test_dgp(chain))
    return apply_corruptors(chain, key, data, shape)[-1]


@skip_validation()
def apply_corruptors(chain: Chain, key: Array, data: Dataset, shape: PaddedShape) -> list[Dataset]:
    """Return the clean training data, followed by the data after each of the chain's corruptors.

    Only the last dataset has test rows. They pass through the same corruptors.
    """
    rows, test_rows = (
        x if x and x.count is not None else None for x in (shape.rows, shape.test_rows)
    )
    # A canonical chain's corruptors are bound to the training columns, and must not bind again.
    test = data.test and data.test.replace(rows=test_rows, column_schema=None)
    datasets = [data.replace(test=None, rows=rows, column_schema=None)]
    for corruptor, corruptor_key in _iterate_corruptors(chain, key):
        if test is not None:
            test = corruptor(derive_test_key(corruptor_key), test.replace(training=datasets[-1]))
        datasets.append(corruptor(corruptor_key, datasets[-1]))
    if test and data.test:
        test = test.replace(training=None, rows=None, column_schema=data.test.column_schema)
    last = datasets[-1].replace(rows=None, test=test, column_schema=data.column_schema)
    return [*datasets[:-1], last]


def _iterate_corruptors(chain: Chain, key: Array) -> Iterator[tuple[Any, Array]]:
    """Yield each corruptor in running order with its key, which differs for a repeated kind."""
    for corruptors in (chain.label_corruptors, chain.corruptors):
        repeat_counts: collections.Counter[str] = collections.Counter()
        for corruptor in corruptors:
            yield corruptor, derive_repeat_key(key, repeat_counts[corruptor.stream_name])
            repeat_counts[corruptor.stream_name] += 1


def derive_repeat_key(key: Array, repeat_index: int) -> Array:
    """Return the key for a corruptor that runs after `repeat_index` others of the same kind."""
    return derive_stream_key(key, f"repeat/{repeat_index}") if repeat_index else key


def _check_instances(name: str, values: Any, expected_type: type) -> tuple[Any, ...]:
    """Return the option `name` as a tuple of `expected_type` instances, or raise `TypeError`."""
    values = () if values is None else tuple(validation.check_list(name, values))
    for index, value in enumerate(values):
        if isinstance(value, expected_type):
            continue
        if isinstance(value, type):
            actual = f"the class {value.__name__}"
        else:
            actual = repr(type(value).__name__)
        hint = " Pass it in label_corruptors=." if isinstance(value, BaseLabelCorruptor) else ""
        raise TypeError(
            f"{name}[{index}] must be a {expected_type.__name__} instance, got {actual}.{hint}"
        )
    return values
