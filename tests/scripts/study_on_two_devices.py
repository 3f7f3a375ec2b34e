"""Generate replicates and run a checkpointed study on two devices, and save the results.

Arguments: the output directory. With two more, this process's rank and the coordinator's address,
the devices belong to two processes of `jax.distributed`.
"""

import sys
import time
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest

output_directory = Path(sys.argv[1])
is_distributed = len(sys.argv) > 2
rank = int(sys.argv[2]) if is_distributed else 0
if is_distributed:
    address = sys.argv[3]
    jax.distributed.initialize(
        address, 2, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )

# Building a pipeline may start JAX's backend, which must follow `jax.distributed.initialize`.
from shared_study import PIPELINE, simulate_study  # noqa: E402

from synthbench_jax.studies.checkpoints.store import Store  # noqa: E402

checkpoint = output_directory / "checkpoint"
if is_distributed:
    # Gloo's rendezvous times out after 30 s, so it must not wait for this restore.
    with mock.patch.object(Store, "read", lambda root: time.sleep(35)):
        simulate_study(41, checkpoint)

even_batch, odd_batch = PIPELINE.replicates(8, 12, 3), PIPELINE.replicates(7, 12, 3)
assert len(even_batch.X.sharding.device_set) == 2
assert even_batch.X.addressable_shards[0].data.shape[0] == 4
simulate_study(41, checkpoint)
simulate_study(301, checkpoint).to_pandas().to_parquet(output_directory / f"study{rank}.parquet")
with pytest.raises(ValueError, match="another design"):  # Every process must raise.
    simulate_study(41, checkpoint, random_state=1)
even_batch.to_npz(output_directory / f"even{rank}.npz")
np.save(output_directory / f"odd{rank}.npy", [result.X for result in odd_batch])
