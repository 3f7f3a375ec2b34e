"""Run a study on two workers under PYTHON_LAZY_IMPORTS=all. Argument: the output Parquet file."""

import os
import sys

from shared_study import METHODS, PIPELINE

import synthbench_jax as sb

study = sb.simulate(PIPELINE, METHODS, 301, 12, 3, n_jobs=2)
study.to_pandas().to_parquet(sys.argv[1])

import wave  # noqa: E402, F401

assert "wave" not in sys.modules and os.environ["PYTHON_LAZY_IMPORTS"] == "all"
assert "causal" in sb.DGP.registry
