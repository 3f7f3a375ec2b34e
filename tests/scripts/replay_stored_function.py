"""Replay a stored `FunctionDGP` result before importing its function, after, and after an edit.

Usage: replay_stored_function.py CSV_PATH SUPPORT_DIRECTORY
"""

import sys

import pytest

import synthbench_jax as sb

csv_path, support_directory = sys.argv[1:]
loaded = sb.BenchResult.from_csv(csv_path)
with pytest.raises(ValueError, match=r"function user_components:evaluate_wave.*never stored"):
    sb.replay(loaded.metadata)

sys.path.insert(0, support_directory)
import user_components  # noqa: E402

assert (sb.replay(loaded.metadata).y == loaded.y).all()

user_components.evaluate_wave.__code__ = (lambda X: X[:, 0]).__code__
with pytest.raises(ValueError, match="has changed"):
    sb.replay(loaded.metadata)
print("checked")
