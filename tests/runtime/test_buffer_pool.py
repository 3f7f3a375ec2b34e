"""A host buffer is reused, but only once no array references it."""

import numpy as np

import synthbench_jax as sb
from synthbench_jax.runtime.buffer_pool import allocate_array


def test_buffer_is_reused_only_after_its_last_view_is_deleted():
    shape, dtype = (2**19 + 3,), np.dtype("float32")
    array = allocate_array(shape, dtype)
    address, view = array.ctypes.data, array[5:]
    del array
    assert not np.shares_memory(allocate_array(shape, dtype), view)
    del view
    new_arrays = [allocate_array(shape, dtype) for _ in range(2)]
    assert address in [array.ctypes.data for array in new_arrays]


def test_later_batches_do_not_overwrite_a_batch_or_a_view_of_one():
    pipeline = sb.BenchPipeline(sb.LinearDGP())
    X = pipeline.replicates(100, 500, 10).X
    expected, view = np.array(X), np.asarray(pipeline.replicates(100, 500, 10).X)[3:]
    for seed in range(1, 4):
        pipeline.replicates(100, 500, 10, seed)
    np.testing.assert_array_equal(X, expected)
    np.testing.assert_array_equal(view, expected[3:])
