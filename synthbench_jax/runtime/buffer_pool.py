"""Allocate host arrays that JAX can use without a copy, and reuse their memory.

NumPy requests huge pages, which fill several times faster than XLA's allocations. Even so, page
faults cost as much as generating the data, so the buffer of a garbage-collected array is reused.
"""

import collections
import contextlib
import math
import weakref

import numpy as np

_ALIGNMENT = 64
_MIN_POOLED_BYTES = 2**20  # The system allocator already reuses smaller buffers.
_MAX_IDLE_BYTES = 2**27

# There is no lock, since a finalizer may run at any moment. A deque's methods are atomic.
_idle_buffers: collections.deque[np.ndarray] = collections.deque()


def allocate_array(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Return an uninitialised array whose address has the alignment that XLA requires."""
    byte_count = math.prod(shape) * dtype.itemsize
    if _MIN_POOLED_BYTES <= byte_count < _MAX_IDLE_BYTES:
        buffer = _allocate_pooled_buffer(byte_count + _ALIGNMENT)
    else:
        buffer = np.empty(byte_count + _ALIGNMENT, np.uint8)
    offset = -buffer.ctypes.data % _ALIGNMENT
    return buffer[offset : offset + byte_count].view(dtype).reshape(shape)


def _allocate_pooled_buffer(byte_count: int) -> np.ndarray:
    """Return a byte array whose memory goes to the pool once no view of it remains."""
    buffer = _acquire_buffer(byte_count)
    handle = np.frombuffer(buffer.data, np.uint8)  # Every view of the handle references it.
    weakref.finalize(handle, _release_buffer, buffer).atexit = False
    return handle


def _acquire_buffer(byte_count: int) -> np.ndarray:
    """Remove a buffer of exactly `byte_count` bytes from the pool, or allocate a new one."""
    with contextlib.suppress(IndexError):  # Another thread may empty the pool.
        for _ in range(len(_idle_buffers)):
            if len(buffer := _idle_buffers.popleft()) == byte_count:
                return buffer
            _idle_buffers.append(buffer)
    return np.empty(byte_count, np.uint8)


def _release_buffer(buffer: np.ndarray) -> None:
    """Add a buffer to the pool, and evict the oldest ones beyond `_MAX_IDLE_BYTES`."""
    _idle_buffers.append(buffer)
    with contextlib.suppress(IndexError):
        while sum(map(len, _idle_buffers.copy())) > _MAX_IDLE_BYTES:
            _idle_buffers.popleft()
