"""Exchange data among the processes of `jax.distributed`.

These are collective operations: every process must make the same calls in the same order.
"""

from collections.abc import Callable

import jax
import numpy as np
lazy from jax.experimental.multihost_utils import broadcast_one_to_all, process_allgather

from synthbench_jax.studies.results import result_encoding
from synthbench_jax.studies.results.result_encoding import ResultRecord

_SUCCESS_PREFIX = b"+"
_FAILURE_PREFIX = b"-"


def _pad_bytes(data: bytes, max_length: int) -> np.ndarray:
    """Return `data` as a uint8 array, zero-padded to the next power of two above `max_length`.

    Each distinct length compiles a program, so there must be few of them.
    """
    padded = np.zeros(1 << max_length.bit_length(), np.uint8)
    padded[: len(data)] = np.frombuffer(data, np.uint8)
    return padded


def gather_bytes(data: bytes) -> list[bytes]:
    """Return the `data` of every process, in order of process index."""
    lengths = process_allgather(np.int32(len(data)))
    rows = process_allgather(_pad_bytes(data, int(lengths.max())))
    return [row[:length].tobytes() for row, length in zip(rows, lengths, strict=True)]


def compute_global_min(value: int) -> int:
    """Return the minimum of `value` over all processes."""
    return value if jax.process_count() == 1 else min(map(int, gather_bytes(b"%d" % value)))


def load_and_broadcast_records(
    load_records: Callable[[], list[ResultRecord]],
) -> list[ResultRecord]:
    """Call `load_records` in process 0 only, and return its result in every process.

    If it raises, the other processes raise a `ValueError` with the same message.
    """
    if jax.process_count() == 1:
        return load_records()
    # The first collective opens the connections, and Gloo allows 30 s for all processes to join.
    # Later collectives wait longer, so the first must not have to wait for `load_records`.
    broadcast_one_to_all(np.int32(0))
    message, local_error = b"", None
    if jax.process_index() == 0:
        try:
            message = _SUCCESS_PREFIX + result_encoding.encode_records(load_records())
        except Exception as error:
            message, local_error = _FAILURE_PREFIX + str(error).encode(), error
    length = int(broadcast_one_to_all(np.int32(len(message))))
    padded_message = broadcast_one_to_all(_pad_bytes(message, length))
    message = np.asarray(padded_message, np.uint8)[:length].tobytes()
    if message.startswith(_FAILURE_PREFIX):
        raise local_error or ValueError(message.removeprefix(_FAILURE_PREFIX).decode())
    return result_encoding.decode_records(message.removeprefix(_SUCCESS_PREFIX))
