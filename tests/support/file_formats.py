"""Save and load a dataset in each file format."""

import numpy as np

import synthbench_jax as sb

PIPELINE = sb.BenchPipeline(
    sb.RandomNeuralDGP(1, 3, n_classes=3),
    [sb.MissingDataCorruptor()],
    [sb.LabelNoiseCorruptor(0.2)],
)
FORMATS = ["csv", "parquet", "json"]


def generate_batch():
    """Return 20 replicates of `PIPELINE`, each with 12 rows and 3 features."""
    return PIPELINE.replicates(20, 12, 3)


def save_result(result, path):
    """Write a `BenchResult` in the format that the suffix of `path` names."""
    if path.suffix == ".json":
        path.write_text(result.to_json())
    else:
        getattr(result, f"to_{path.suffix[1:]}")(path)


def load_result(path):
    """Read a `BenchResult` in the format that the suffix of `path` names."""
    read_result = getattr(sb.BenchResult, f"from_{path.suffix[1:]}")
    return read_result(path.read_text() if path.suffix == ".json" else path)


def assert_identical(actual, expected):
    """Assert that two results or batches have exactly the same X, y, dtypes and metadata."""
    np.testing.assert_array_equal(actual.X, expected.X, strict=True)
    np.testing.assert_array_equal(actual.y, expected.y, strict=True)
    assert actual.metadata == expected.metadata
