"""A validated request for datasets: a chain, a size and a seed."""

import functools

import jax
import numpy as np

from synthbench_jax import validation
from synthbench_jax.components.user_code import list_code_versions, refresh_code_versions
from synthbench_jax.data.dataset import Dataset, OnDemand, attach_dgps
from synthbench_jax.data.params import Params
from synthbench_jax.data.reshaping import transpose_features
from synthbench_jax.dgps.base import DGP
from synthbench_jax.generation import programs
from synthbench_jax.generation.chain import Chain, check_chain_size, make_test_dgp
from synthbench_jax.generation.padding import BucketSelector
from synthbench_jax.generation.single_dataset import PendingDataset, SingleDatasetRunner
from synthbench_jax.jax_utils import devices, mesh_control_flow
from synthbench_jax.jax_utils.jax_settings import get_settings
from synthbench_jax.runtime import compiler
from synthbench_jax.runtime.programs import ChunkSpec
from synthbench_jax.runtime.runner import Runner
from synthbench_jax.sampling.keys import MAX_REPLICATES, Seed


class DatasetRequest:
    """A request for datasets of one size from one seed. Construction only validates it.

    Args:
        chain: The DGP and its corruptors.
        n_samples: The number of training rows.
        n_features: The number of features, or None for the DGP's default.
        random_state: The seed.
        n_test: The number of test rows, or None.
        select_bucket: The rule for a batch's size bucket, or None for `select_batch_bucket`.

    Attributes:
        canonical_chain: The chain in the form that is compiled.
        element_count: The approximate number of array elements in one dataset.
        sharing_dgp: The DGP from which to compute the params that all datasets share, or None.
        has_user_code: Whether the chain holds a user-defined class or function.
        settings: JAX's settings at the call, under which metadata is computed later.
    """

    def __init__(
        self,
        chain: Chain,
        n_samples: int,
        n_features: int | None,
        random_state: int,
        n_test: int | None = None,
        select_bucket: BucketSelector | None = None,
    ) -> None:
        self._select_bucket = select_bucket
        self.size = check_chain_size(chain, n_samples, n_features, n_test)
        self.seed = Seed.from_value(random_state)
        if isinstance(self.seed.words, jax.core.Tracer):
            raise TypeError(programs.TRACED_CALL_MESSAGE)
        self.settings = get_settings()
        prepared = programs.get_prepared_chain(chain, self.size)
        if prepared.has_user_code and (current_chain := _refresh_if_changed(chain)) is not None:
            chain, prepared = current_chain, programs.prepare_chain(current_chain, self.size)
        self.chain, self.dgp = chain, chain.dgp
        self.n_samples, self.n_features = self.size.n, self.size.p
        self.canonical_chain, self.element_count, self.sharing_dgp, self.has_user_code = prepared

    @property
    def sampler_args(self) -> tuple[Chain, Params | None]:
        """The canonical chain and its shared params, which a `PaddedSampler` takes."""
        if self.sharing_dgp is None:
            return self.canonical_chain, None
        shared = programs.compute_shared_params(self.sharing_dgp, self.n_features, self.settings)
        return self.canonical_chain, shared

    @functools.cached_property
    def dgps(self) -> tuple[DGP, DGP | None]:
        """The DGP of the training rows, and that of the test rows or None."""
        return self.dgp, make_test_dgp(self.chain) if self.size.n_test else None

    def attach_dgps(self, data: Dataset) -> Dataset:
        """Return `data` with `dgp` set. The test rows' DGP is built only if it is read."""
        return attach_dgps(data, self.dgp, OnDemand(lambda: self.dgps[1]))

    def get_single_runner(self) -> SingleDatasetRunner:
        """Return the runner that generates this request's datasets one at a time."""
        return programs.get_single_runner(
            self.canonical_chain, self.sharing_dgp, self.size, self.settings
        )

    def collect_dataset(
        self, single_runner: SingleDatasetRunner, pending: PendingDataset, replicate: int
    ) -> Dataset:
        """Wait for a dispatched dataset and return it. Raise if its calibration failed."""
        data = single_runner.collect_dataset(pending)
        if not np.asarray(data.params.met):
            self.check_calibration(np.zeros(1), replicate)
        return data

    def generate_dataset(self, replicate: int) -> Dataset:
        """Return the replicate with the given index, with its rows as NumPy arrays."""
        single_runner = self.get_single_runner().start_compilation()
        pending = single_runner.dispatch_dataset(self.seed, replicate)
        return self.collect_dataset(single_runner, pending, replicate)

    def select_chunk_spec(self, replicate_count: int | None, transpose: bool) -> ChunkSpec:
        """Return the spec of the program that samples chunks. See `programs.select_chunk_spec`."""
        return programs.select_chunk_spec(
            self.dgp, self.sampler_args, self.size, replicate_count, transpose, self._select_bucket
        )

    @functools.cached_property
    def replicate_shapes(self) -> Dataset:
        """The shapes of one replicate. Reading them may trace a program, but compiles none."""
        return programs.infer_replicate_shapes(self.select_chunk_spec(None, True), self.size, True)

    def start_study_compilation(self) -> tuple[Dataset, int]:
        """Start to compile a study's data program, and return its chunk shapes and block size."""
        spec = self.select_chunk_spec(None, True)
        return compiler.get_program(
            spec, devices.list_local_devices()[0]
        ).start_compilation().output_shapes, spec.block_size

    def build_runner(self, replicate_count: int | None, *, transpose: bool = False) -> Runner:
        """Compile the program that samples chunks, and return its runner.

        Args:
            replicate_count: About how many replicates are requested at a time, or None if no bit
                of the result may depend on that.
            transpose: Whether features stay (p, n), for a study's methods.
        """
        spec = self.select_chunk_spec(replicate_count, transpose)
        shapes = programs.infer_replicate_shapes(spec, self.size, transpose)
        if transpose:
            shapes = transpose_features(shapes)
        return Runner(
            spec, self.sampler_args, self.seed, (self.n_samples, self.size.n_test), shapes
        )

    def sample_batch(self, count: int) -> Dataset:
        """Return the first `count` replicates as NumPy arrays, from a study's data program."""
        runner = self.build_runner(None, transpose=True)
        chunks = runner.map_chunks(range(count), runner.copy_to_host, [runner.block_size], 1)
        return transpose_features(jax.tree.map(lambda *arrays: np.concatenate(arrays), *chunks))

    def check_calibration(self, is_calibrated: np.ndarray, start: int) -> None:
        """Raise `ValueError` for the first false flag. The flags are of replicates from `start`."""
        if is_calibrated.all():
            return
        replicate = start + int(is_calibrated.argmin())

        def compute_params() -> Params:
            return self.get_single_runner().dispatch_dataset(self.seed, replicate).clean.params

        raise ValueError(
            f"Replicate {replicate} {self.dgp.describe_calibration_failure(compute_params)}"
        )


def _refresh_if_changed(chain: Chain) -> Chain | None:
    """Return the chain with its user-defined code as it is now, or None if none has changed.

    A variable that the code reads may have changed since the chain was built.
    """
    with mesh_control_flow.reset_jax_context():
        current_chain = refresh_code_versions(chain)
    versions = zip(list_code_versions(chain), list_code_versions(current_chain), strict=True)
    has_changed = any(old != new or old.monitor is not new.monitor for old, new in versions)
    return current_chain if has_changed else None


def check_replicate_range(n_replicates: object, start: object) -> tuple[int, int]:
    """Validate a replicate count and the index of the first replicate, and return both as ints."""
    start = validation.check_integer("start", start, 0, MAX_REPLICATES - 1)
    count = validation.check_integer("n_replicates", n_replicates)
    if start + count > MAX_REPLICATES:
        raise ValueError(
            f"n_replicates={count:,} from start={start:,} exceeds the 2**32 replicates of one seed."
        )
    return count, start
