"""Compile for an H100 without one, and fail if a program would not fit on a GPU of 8 GB.

It needs XLA's GPU compiler: `pip install ".[gpu-compiler]"`. Then run
`python -m benchmarks.gpu_fit [SUBSTRING...]`, where substrings select cases by name.
"""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

os.environ.update(JAX_PLATFORMS="cpu", SYNTHBENCH_JAX_CACHE="off")

import jax
import jax.numpy as jnp
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import synthbench_jax as sb
from benchmarks.report import print_header, print_row
from benchmarks.workloads import CHAIN_WORKLOAD, CORRUPTOR_WORKLOADS, DGP_WORKLOADS
from synthbench_jax.generation.request import DatasetRequest
from synthbench_jax.runtime import programs, resource_limits
from synthbench_jax.studies.methods.jax_program import MethodProgramSpec
from synthbench_jax.studies.methods.jax_tracing import JaxMethod

MEMORY_LIMIT_BYTES = 0.75 * 8e9  # JAX allocates 75% of a GPU's memory.
_TARGET_CONFIG_PATH = Path(__file__).parent / "h100.txtpb"

type MemoryUsage = tuple[int | None, int]
"""The replicates in a block, or None if the package did not choose that, and the bytes needed."""


def bootstrap_slopes(key: jax.Array, data: sb.Dataset) -> dict[str, jax.Array]:
    """Estimate each feature's marginal slope from 1,000 bootstrap samples."""

    def fit_slopes(row_indices: jax.Array) -> jax.Array:
        X, y = data.X[row_indices], data.y[row_indices]
        return X.T @ y / (X * X).sum(axis=0)

    n = len(data.y)
    slopes = jax.vmap(fit_slopes)(jax.random.randint(key, (1000, n), 0, n))
    return {"estimate": slopes.mean(axis=0), "se": slopes.std(axis=0)}


def fit_kernel_ridge(key: jax.Array, data: sb.Dataset) -> dict[str, jax.Array]:
    """Return the error of kernel ridge regression, which needs an (n, n) matrix."""
    kernel = jnp.exp(-((data.X[:, None] - data.X[None]) ** 2).sum(axis=-1))
    weights, _ = jax.scipy.sparse.linalg.cg(kernel + jnp.eye(len(kernel)), data.y)
    return {"error": jnp.mean((kernel @ weights - data.signal) ** 2)}


def compute_deep_gradient(key: jax.Array, data: sb.Dataset) -> dict[str, jax.Array]:
    """Differentiate 50 layers, which keeps many medium-sized arrays in memory at once."""

    def apply_layer(activations: jax.Array, weight: jax.Array) -> tuple[jax.Array, None]:
        return activations + jnp.sin(activations * weight) * jnp.cos(activations), None

    def compute_loss(weights: jax.Array) -> jax.Array:
        inputs = data.X[:, :, None] * jnp.linspace(0, 1, 16)
        outputs, _ = jax.lax.scan(apply_layer, inputs, weights)
        return jnp.mean((outputs.mean(axis=(1, 2)) - data.y) ** 2)

    return {"gradient": jax.grad(compute_loss)(jax.random.normal(key, (50,)))}


def score_oracle(key: jax.Array, data: sb.Dataset) -> dict[str, jax.Array]:
    """Return the mean log density of y under the true conditional distribution."""
    return {"log_score": data.dgp.conditional(data.params, data.X).log_prob(data.y).mean()}


def _measure_replicates(
    device: Any, pipeline: sb.BenchPipeline, n: int = 500, p: int = 10
) -> MemoryUsage:
    """Compile the program for a million (n, p) replicates, and return its memory usage."""
    request = DatasetRequest(pipeline, n, p, 0)
    request.sampler_args  # noqa: B018  Computes a function that all replicates share, on the CPU.
    with jax.default_device(device):
        spec, program = programs.compile_within_budget(
            request.select_chunk_spec(10**6, False), device, "The batch"
        )
        return spec.block_size, program.wait_until_compiled() + resource_limits.count_bytes(
            program.output_shapes
        )


def _measure_study(device: Any, method: Callable[..., Any], n: int, p: int) -> MemoryUsage:
    """Compile a study's programs for (n, p) linear data and `method`, and return their usage."""
    request = DatasetRequest(sb.BenchPipeline(sb.LinearDGP()), n, p, 0)
    with jax.default_device(device):
        data_spec, data_program = programs.compile_within_budget(
            request.select_chunk_spec(None, True), device, "The data"
        )
        traced_method = JaxMethod("method", method).trace_for_request(request)
        initial_spec = MethodProgramSpec.from_method(
            traced_method, data_program.output_shapes, data_spec.block_size
        )
        method_spec, method_program = programs.compile_within_budget(
            initial_spec, device, "The method"
        )
        return (
            method_spec.block_size,
            data_program.wait_until_compiled() + method_program.wait_until_compiled(),
        )


def _measure_vmap(
    device: Any, function: Callable[..., Any], dgp: sb.DGP, key_count: int
) -> MemoryUsage:
    """Compile a `vmap` of `function(dgp, key, params)` over `key_count` keys; return its usage."""

    def build_arguments(key: jax.Array) -> tuple[jax.Array, sb.Params]:
        return key, dgp.init(key, 10)

    keys = jax.ShapeDtypeStruct((key_count, 2), "uint32")
    argument_shapes = jax.eval_shape(jax.vmap(build_arguments), keys)
    sharding = NamedSharding(Mesh([device], "gpu"), PartitionSpec())
    with jax.default_device(device):
        mapped = jax.jit(jax.vmap(partial(function, dgp)), in_shardings=sharding)
        usage = mapped.lower(*argument_shapes).compile().memory_analysis()
    total = usage.temp_size_in_bytes + usage.output_size_in_bytes + usage.argument_size_in_bytes
    return None, total


def _generate_cases(device: Any) -> Iterator[tuple[str, Callable[[], MemoryUsage]]]:
    """Yield the name of each case, and a function that compiles it for `device`."""

    def bind_dgp(dgp: sb.DGP, *shape: int) -> Callable[[], MemoryUsage]:
        return partial(_measure_replicates, device, sb.BenchPipeline(dgp), *shape)

    # The chain of five covers the corruptors that come before the last four workloads.
    for workload in [*DGP_WORKLOADS.values(), *CORRUPTOR_WORKLOADS[-4:]]:
        yield workload.name, partial(_measure_replicates, device, workload.build_pipeline())
    mixed_copula = sb.Copula(
        [sb.dist.Gamma(2), sb.dist.StudentT(5), sb.dist.Poisson(3)] + [sb.dist.Bernoulli(0.3)] * 7
    )
    for outcome in (
        sb.Logistic(0.1, auc=0.7),
        sb.Counts(3, dispersion=0.5),
        sb.Survival(sb.dist.Weibull(1.5, 0.1), 0.4),
    ):
        dgp = sb.RandomNeuralDGP(features=mixed_copula, outcome=outcome)
        yield f"neural, a copula, {outcome.key}", bind_dgp(dgp)
    causal_dgp = sb.CausalDGP(sb.RandomNeuralDGP(), 1, log_odds=sb.LinearDGP(), treated_share=0.3)
    yield "causal", bind_dgp(causal_dgp)
    yield "structural", bind_dgp(sb.StructuralDGP(n_classes=3))
    yield "a task prior", bind_dgp(sb.TaskPrior(n_features=(2, 100), missing=(0, 0.2)), 1024, 100)
    yield "a user-defined function", bind_dgp(sb.FunctionDGP(lambda X: jnp.sin(X[:, 0]) * X[:, 1]))
    chain = CHAIN_WORKLOAD.build_pipeline()
    for n, p in [(20, 3), (10**6, 50), (200, 20_000)]:
        yield f"chain of five, {n:,} × {p:,}", partial(_measure_replicates, device, chain, n, p)

    regression, classification = sb.RandomNeuralDGP(), sb.RandomNeuralDGP(n_classes=4)
    for name, dgp, key_count, function in [
        ("the DGP itself", classification, 20_000, lambda dgp, key, _: dgp(key, 500, 10)),
        ("init", classification, 1000, lambda dgp, key, _: dgp.init(key, 10)),
        (
            "signal_variance",
            regression,
            1000,
            lambda dgp, _, params: sb.signal_variance(dgp, params),
        ),
        ("bayes_error", classification, 2000, lambda dgp, _, params: sb.bayes_error(dgp, params)),
        (
            "sobol_indices",
            regression,
            1000,
            lambda dgp, key, params: sb.sobol_indices(dgp, params, key),
        ),
        (
            "shapley_values",
            regression,
            1000,
            lambda dgp, key, params: sb.shapley_values(dgp, params, jnp.ones((200, 10)), key),
        ),
    ]:
        yield (
            f"`vmap` of {name} over {key_count:,} networks",
            partial(_measure_vmap, device, function, dgp, key_count),
        )
    prior = sb.TaskPrior(n_features=10)
    yield (
        "`vmap` of a task prior over 4,096 keys",
        partial(_measure_vmap, device, lambda dgp, key, _: dgp(key, 1024), prior, 4096),
    )

    for method, n, p in [
        (bootstrap_slopes, 100, 3),
        (fit_kernel_ridge, 200, 3),
        (compute_deep_gradient, 500, 10),
        (score_oracle, 500, 10),
    ]:
        name = f"a study of {method.__name__}, {n} × {p}"
        yield name, partial(_measure_study, device, method, n, p)


def main() -> None:
    name_filters = sys.argv[1:]
    logging.disable(logging.ERROR)  # The plugin logs an error because there is no GPU.
    (device,) = topologies.get_topology_desc(
        platform="cuda", target_config=_TARGET_CONFIG_PATH.read_text(), topology="1x1x1"
    ).devices
    resource_limits.get_device_bytes = lambda _: MEMORY_LIMIT_BYTES  # type: ignore[assignment]
    print_header("GPU memory, as the compiler reports it", "Program", "Block size", "GB")
    oversized_names = []
    for name, measure_case in _generate_cases(device):
        if name_filters and not any(substring in name for substring in name_filters):
            continue
        block_size, required_bytes = measure_case()
        print_row(name, block_size or "", f"{required_bytes / 1e9:.2f}")
        if required_bytes > MEMORY_LIMIT_BYTES:
            oversized_names.append(name)
    if oversized_names:
        sys.exit(f"These exceed {MEMORY_LIMIT_BYTES / 1e9:.0f} GB: {oversized_names}")


if __name__ == "__main__":
    main()
