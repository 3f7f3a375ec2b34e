"""Reuse the device arrays that hold chunks, since new memory is slower to fill."""

import collections
import functools
import threading
from typing import Any, NamedTuple

import jax
import numpy as np

from synthbench_jax.jax_utils.platform_config import PlatformConfig
from synthbench_jax.runtime.compiler import Program


class _IdleChunk(NamedTuple):
    program: Program
    arrays: Any
    byte_count: int


class ChunkPool:
    """A thread-safe pool of the most recently used chunks, of at most `max_bytes` in total."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._idle_chunks: collections.deque[_IdleChunk] = collections.deque()
        self._lock = threading.Lock()

    def acquire_chunk(self, program: Program, device: jax.Device) -> Any:
        """Return arrays for `program` to overwrite: an idle chunk of its own, or new ones."""
        with self._lock:
            for index in reversed(range(len(self._idle_chunks))):
                if (chunk := self._idle_chunks[index]).program is program:
                    del self._idle_chunks[index]
                    return chunk.arrays
        arrays = jax.tree.map(lambda x: np.empty(x.shape, x.dtype), program.output_shapes)
        return jax.device_put(arrays, device, may_alias=False)

    def release_chunk(self, program: Program, arrays: Any, byte_count: int) -> None:
        """Add a chunk to the pool, and evict older ones while the total exceeds the limit."""
        with self._lock:
            chunks = self._idle_chunks
            chunks.append(_IdleChunk(program, arrays, byte_count))
            while len(chunks) > 1 and sum(chunk.byte_count for chunk in chunks) > self._max_bytes:
                chunks.popleft()

    def evict_oversized_chunks(self) -> None:
        """Drop any chunk that exceeds the limit by itself, which `release_chunk` retains."""
        with self._lock:
            self._idle_chunks = collections.deque(
                chunk for chunk in self._idle_chunks if chunk.byte_count <= self._max_bytes
            )


@functools.cache
def get_chunk_pool(config: PlatformConfig) -> ChunkPool:
    """Return the pool that all devices of one platform share."""
    return ChunkPool(config.chunk_pool_bytes)
