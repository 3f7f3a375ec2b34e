"""Randomly edited specs, metadata and studies either load or raise a clear error."""

import copy
import io
import json
import random
import traceback
import zipfile
from pathlib import Path

import numpy as np
import pytest

import synthbench_jax as sb
from synthbench_jax import dist
from synthbench_jax.generation.chain import check_chain_size
from synthbench_jax.generation.request import DatasetRequest
from synthbench_jax.metadata import replay_config

REPLACEMENT_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    3,
    2**70,
    0.5,
    1e300,
    float("nan"),
    "",
    "x",
    "low",
    [],
    [1],
    [[]],
    {},
]
REPLACEMENT_VALUES += [{"a": 1}, {"key": "linear"}, ["x", None], {"array": [1], "dtype": "O"}]
FEATURE_DISTRIBUTION = sb.Copula(
    {"a": dist.Gamma(2), "b": dist.Categorical([0.5, 0.5]), "c": dist.Normal()}, sb.AR1(0.3)
)
PIPELINES = [
    sb.BenchPipeline(
        sb.LinearDGP(
            coef=[1, 2, 3],
            features=FEATURE_DISTRIBUTION,
            outcome=sb.Survival(dist.Weibull(1, 1), 0.3),
        ),
        [sb.OutlierCorruptor(columns=[0]), sb.MissingDataCorruptor(mechanism="mar")],
    ),
    sb.BenchPipeline(
        sb.PolynomialDGP(coef={(0, 1): 1}, n_classes=3, class_weight=(0.2, 0.3, 0.5)),
        label_corruptors=[sb.LabelNoiseCorruptor(0.1)],
        test_features=sb.Covariance(np.eye(2)),
    ),
    sb.BenchPipeline(sb.CausalDGP(sb.TreeDGP(), 1, treated_share=0.3, outcome=sb.Logistic(0.2))),
    sb.BenchPipeline(sb.TaskPrior([sb.StructuralDGP(), sb.RandomNeuralDGP()], missing=(0, 0.1))),
]
# Phrases from Python's built-in errors, which name no cause that a user could act on.
UNCLEAR_PHRASES = (
    *("object is not", "object has no", "object cannot be", "unhashable", "not supported between"),
    *("unsupported operand", "indices must be", "invalid literal", "unpack", "argument must be"),
    *("has no len", "could not convert", "truth value", "inhomogeneous", "argument of type"),
)


def iterate_entries(value):
    """Yield `(container, key)` for every entry of nested dicts and lists."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from iterate_entries(value[key])


def generate_edits(record, count):
    """Yield `count` copies of `record`, each with one value replaced, dropped or renamed."""
    rng = random.Random(0)
    for _ in range(count):
        edited = copy.deepcopy(record)
        container, key = rng.choice(list(iterate_entries(edited)))
        old_value, edit_draw = container.pop(key), rng.random()
        if edit_draw < 0.85:
            new_value = copy.deepcopy(rng.choice(REPLACEMENT_VALUES))
            if isinstance(container, list):
                container.insert(key, new_value)
            else:
                container[key] = new_value
        elif edit_draw < 0.9 and isinstance(container, dict):
            container[f"{key}x"] = old_value
        yield edited


def count_loaded_and_rejected(read, inputs):
    """Return how many `inputs` `read` accepts and rejects. Fail if any error is unclear."""
    loaded, unclear_errors = [], {}
    for value in inputs:
        try:
            read(value)
            loaded.append(True)
        except Exception as error:
            loaded.append(False)
            text = str(error)
            is_unclear = any(phrase in text.split(" is damaged")[0] for phrase in UNCLEAR_PHRASES)
            if not isinstance(error, ValueError | TypeError | MemoryError) or is_unclear:
                frames = traceback.extract_tb(error.__traceback__)
                last_frame = [frames[0], *(x for x in frames if "synthbench_jax" in x.filename)][-1]
                unclear_errors[f"{Path(last_frame.filename).name}:{last_frame.lineno}"] = repr(
                    error
                )
    assert not unclear_errors, "\n".join(
        f"{location} {error:.150}" for location, error in unclear_errors.items()
    )
    return sum(loaded), len(loaded) - sum(loaded)


def make_metadata(pipeline):
    return json.loads(
        json.dumps(replay_config.build_config(DatasetRequest(pipeline, 20, None, 0, 5), 0))
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("pipeline", PIPELINES, ids=lambda pipeline: pipeline.dgp.key)
def test_edited_metadata_and_specs(pipeline):
    def read_metadata(metadata):
        restored = sb.BenchPipeline.from_metadata(metadata)
        dgp_params = metadata["dgp_params"]
        check_chain_size(
            restored, dgp_params["n_samples"], dgp_params["n_features"], metadata.get("n_test")
        )

    def read_spec(spec):
        restored = sb.BenchPipeline.from_spec(spec)
        check_chain_size(restored, 20, None, 5)
        assert repr(restored) and restored == copy.deepcopy(restored)

    metadata = make_metadata(pipeline)
    spec = {
        "dgp_key": pipeline.dgp.key,
        "dgp_kwargs": replay_config.serialize_component(pipeline.dgp)["params"],
        "corruptors": metadata["corruptor_params"],
        "label_corruptors": metadata["label_corruptor_params"],
        "test_features": metadata.get("test_features"),
    }
    assert sb.BenchPipeline.from_spec(spec) == sb.BenchPipeline.from_metadata(metadata) == pipeline
    assert min(count_loaded_and_rejected(read_metadata, generate_edits(metadata, 500))) > 30
    assert (
        min(count_loaded_and_rejected(read_spec, generate_edits(json.loads(json.dumps(spec)), 500)))
        > 30
    )


def estimate_or_raise(seed, data):
    if data.y[0] > 1:
        raise ArithmeticError
    return {"estimate": {"a": data.y[0], "b": np.float64(1) / (data.y[1] > 0)}, "truth": 0, "n": 1}


def run_study(checkpoint_directory):
    conditions = sb.grid(lambda snr, kind: sb.LinearDGP(snr=snr), snr=[1, 2], kind=["a"])
    return sb.simulate(
        conditions, {"m": sb.host(estimate_or_raise)}, 8, 8, 2, checkpoint=checkpoint_directory
    )


@pytest.fixture
def files(tmp_path):
    run_study(None).save(tmp_path / "s.zip")
    run_study(tmp_path / "checkpoint")
    return {path.name: path.read_bytes() for path in (tmp_path / "checkpoint").iterdir()}


def generate_edited_files(files, count):
    (name,) = (name for name in files if name.endswith(".npz"))
    for design in generate_edits(json.loads(files["design.json"]), count):
        yield {**files, "design.json": json.dumps(design).encode()}
    arrays = dict(np.load(io.BytesIO(files[name])))
    for index in generate_edits(json.loads(arrays["index"].tobytes()), count):
        buffer = io.BytesIO()
        np.savez(buffer, **{**arrays, "index": np.frombuffer(json.dumps(index).encode(), np.uint8)})
        yield {**files, name: buffer.getvalue()}


@pytest.mark.filterwarnings("default:divide")
@pytest.mark.slow
def test_edited_saved_studies(files, tmp_path):
    def load_study(files):
        with zipfile.ZipFile(tmp_path / "s.zip", "w") as archive:
            for name, data in files.items():
                archive.writestr(name, data)
        study = sb.Study.load(tmp_path / "s.zip")
        assert len(study.to_pandas()) >= len(study.failures) and repr(study)
        assert len(study.summary()) + len(study.warnings)

    assert min(count_loaded_and_rejected(load_study, generate_edited_files(files, 150))) > 20


@pytest.mark.filterwarnings("default:divide")
@pytest.mark.slow
def test_edited_checkpoints(files, tmp_path):
    def resume_study(indexed_files):
        index, edited_files = indexed_files
        checkpoint_directory = tmp_path / str(index)
        checkpoint_directory.mkdir()
        for name, data in edited_files.items():
            (checkpoint_directory / name).write_bytes(data)
        assert set(run_study(checkpoint_directory).to_pandas().replicate) == set(range(8))

    assert (
        min(count_loaded_and_rejected(resume_study, enumerate(generate_edited_files(files, 100))))
        > 10
    )


@pytest.mark.filterwarnings("default:divide")
def test_a_flipped_bit_in_a_saved_study_never_gives_other_results(files, tmp_path):
    intact_bytes, rng = (tmp_path / "s.zip").read_bytes(), random.Random(0)
    expected = sb.Study.load(tmp_path / "s.zip").to_pandas()

    def load_with_flipped_bit(offset):
        (tmp_path / "t.zip").write_bytes(
            intact_bytes[:offset] + bytes([intact_bytes[offset] ^ 4]) + intact_bytes[offset + 1 :]
        )
        assert sb.Study.load(tmp_path / "t.zip").to_pandas().equals(expected)

    size = len(intact_bytes)
    offsets = [*rng.sample(range(size), 100), *range(size)[-160:]]
    _, rejected_count = count_loaded_and_rejected(load_with_flipped_bit, offsets)
    assert rejected_count > 100
