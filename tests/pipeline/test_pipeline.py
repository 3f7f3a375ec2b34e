"""`BenchPipeline` as a pytree, its metadata, its replay and its memory use."""

import itertools
import json
import sys

import jax
import numpy as np
import pytest
from helpers import KEY
from script_process import run_script

import synthbench_jax as sb
from synthbench_jax.generation.programs import compute_shared_params

PIPELINE = sb.BenchPipeline(sb.LinearDGP())


def test_function_with_a_fixed_seed_is_computed_once():
    compute_shared_params.cache_clear()
    for seed in range(3):
        sb.BenchPipeline(sb.LinearDGP(random_state=1)).run(20, 3, seed)
    assert compute_shared_params.cache_info().misses == 1


@pytest.mark.slow
def test_numpy_arguments_give_json_metadata():
    dgp = sb.SparseDGP(
        np.int32(2),
        np.str_("low"),
        None,
        np.uint64(3),
        np.float32([0.25, 0.25, 0.5]),
        np.int8(3),
        features=sb.AR1(np.float64(0.5)),
    )
    corruptor = sb.OutlierCorruptor(
        proportion=np.float32(0.25), magnitude_range=np.array([1, 2]), columns=np.arange(2)
    )
    result = sb.BenchPipeline(dgp, [corruptor]).run(np.int64(8), np.array(3), np.int16(1))
    metadata = json.loads(json.dumps(result.metadata, allow_nan=False))
    assert metadata == result.metadata
    assert sb.BenchPipeline.from_metadata(metadata) == sb.BenchPipeline(dgp, [corruptor])


def test_classes_with_the_same_fields_are_unequal():
    dgps = [
        sb.TreeDGP(random_state=1),
        sb.PolynomialDGP(random_state=1),
        sb.AdditiveDGP(random_state=1),
    ]
    for a, b in itertools.combinations(dgps, 2):
        assert a != b
        assert jax.tree.structure(a) != jax.tree.structure(b)


def test_components_are_immutable_pytrees():
    pipeline = sb.BenchPipeline(sb.LinearDGP(snr=2, random_state=2**40), [sb.OutlierCorruptor()])
    assert jax.tree.map(lambda leaf: leaf, pipeline) == pipeline
    assert jax.jit(lambda p: p)(pipeline).dgp.random_state == 2**40
    with pytest.raises(AttributeError):
        pipeline.dgp.snr = 3
    assert sb.OutlierCorruptor().replace(severity="low").proportion == 0.02
    assert sb.OutlierCorruptor(proportion=0.3).replace(severity="low").proportion == 0.3
    stacked = sb.LinearDGP(noise_std=np.array([1.0, 2.0]), class_weight="balanced")
    assert jax.vmap(lambda dgp: dgp.init(KEY, 3).noise_std)(stacked).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("change", "message"),
    [({"stream_version": 99}, "stream_version 99"), ({"dgp_params": {}}, "n_samples")],
)
def test_replay_rejects_metadata_that_it_cannot_reproduce(change, message):
    with pytest.raises(ValueError, match=message):
        sb.replay({**PIPELINE.run(20, 3).metadata, **change})


def test_a_subclass_without_a_key_is_not_replayed_as_its_parent():
    class Doubled(sb.LinearDGP):
        def evaluate(self, params, X):
            return 2 * super().evaluate(params, X)

    with pytest.raises(ValueError, match="Doubled has no key"):
        sb.replay(Doubled().generate(5, 3).metadata)


def test_label_corruptor_with_an_unknown_effect_gives_no_performance_bounds():
    class ZeroLabels(sb.BaseLabelCorruptor):
        def apply(self, key, y, data):
            return 0 * y

    for task in ("regression", "classification"):
        metadata = (
            sb.BenchPipeline(sb.LinearDGP(task_type=task), None, [ZeroLabels()]).run(20, 3).metadata
        )
        assert metadata["bayes_error_analytic"] is metadata["max_r2"] is None


def test_oversized_request_raises_memory_error():
    for count in (10**8, 10**12):
        with pytest.raises(MemoryError, match=r"GB.*batches"):
            PIPELINE.replicates(count, 500, 10)
    with pytest.raises(MemoryError, match="GB"):
        PIPELINE.run(10**9, 1000)
    with pytest.raises(MemoryError, match="GB"):
        sb.BenchPipeline(sb.RandomNeuralDGP(hidden_size=10**6)).run(1, 10**6)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_peak_memory_is_bounded():
    assert run_script("check_pipeline_peak_memory.py", JAX_PLATFORMS="cpu") == "fits\n"
