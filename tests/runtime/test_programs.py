"""The block size and the precision with which a study's method is compiled."""

import runpy

import jax
import jax.numpy as jnp
import pytest
from paths import SCRIPT_DIRECTORY

import synthbench_jax as sb
from synthbench_jax.generation.request import DatasetRequest
from synthbench_jax.runtime import resource_limits
from synthbench_jax.studies.methods.jax_program import CompiledMethod, MethodProgramSpec
from synthbench_jax.studies.methods.jax_tracing import JaxMethod

PIPELINE = sb.BenchPipeline(sb.LinearDGP())


@pytest.mark.slow
def test_block_size_is_reduced_until_the_memory_estimate_fits(monkeypatch):
    def compute_gradient(key, data):  # No single array is large, but the gradient retains them all.
        def compute_loss(x):
            for _ in range(20):
                x = jnp.cumsum(jnp.sin(x))
            return x.sum()

        return {"slope": jax.grad(compute_loss)(data.y / 1e4)[0]}

    def get_memory_bytes(method):
        return next(iter(method._programs.values())).wait_until_compiled()

    request = DatasetRequest(PIPELINE, 100, 2, 0)
    runner = request.build_runner(None, transpose=True)
    traced = JaxMethod("m", compute_gradient).trace_for_request(request)
    unlimited = CompiledMethod("m", traced, runner, request)
    monkeypatch.setattr(resource_limits, "compute_block_budget", lambda: 2**18)
    limited = CompiledMethod("m", traced, runner, request)
    assert get_memory_bytes(limited) <= 2**18 < get_memory_bytes(unlimited)
    assert 1 < limited.block < unlimited.block


def test_methods_use_the_highest_matmul_precision_by_default():
    precisions = []

    def compute_gram_matrix(key, data):
        precisions.append(jax.default_matmul_precision.value)
        return {"gram": data.X.T @ data.X}

    request = DatasetRequest(PIPELINE, 100, 2, 0)
    JaxMethod("m", compute_gram_matrix).trace_for_request(request)
    with jax.default_matmul_precision("tensorfloat32"):
        JaxMethod("m", compute_gram_matrix).trace_for_request(request)
    assert (precisions[0], precisions[-1]) == ("highest", "tensorfloat32")


def test_costly_method_has_a_block_size_of_one():
    script_globals = runpy.run_path(str(SCRIPT_DIRECTORY / "run_costly_study.py"))
    request = DatasetRequest(PIPELINE, 300, 2, 0)
    runner = request.build_runner(None, transpose=True)
    traced = JaxMethod("m", script_globals["iterate_matrix_map"]).trace_for_request(request)
    assert (
        MethodProgramSpec.from_method(traced, runner.chunk_shapes, runner.block_size).block_size
        == 1
    )
