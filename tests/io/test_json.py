"""One dataset as JSON text."""

import json

import pytest
from file_formats import PIPELINE, generate_batch

import synthbench_jax as sb


def test_json_is_strict():
    document = json.loads(PIPELINE.run(12, 3).to_json(), parse_constant=pytest.fail)
    assert sum(row.count(None) for row in document["X"]) == 6


@pytest.mark.parametrize(
    ("rows", "message"),
    [(slice(1, None), "truncated or filtered"), (slice(None, None, -1), "sorted")],
)
def test_modified_json_is_rejected(rows, message):
    document = json.loads(generate_batch()[0].to_json())
    modified = {**document, "X": document["X"][rows], "y": document["y"][rows]}
    with pytest.raises(ValueError, match=message):
        sb.BenchResult.from_json(json.dumps(modified))
