"""Print a study's failure count with warnings as errors, then its warning count without."""

import warnings

import synthbench_jax as sb


def warn_if_positive(seed, data):
    if data.y[0] > 0:
        warnings.warn("stalled", stacklevel=1)
    return {"x": 1}


def run_study():
    return sb.simulate(sb.LinearDGP(), {"m": sb.host(warn_if_positive)}, 50, 4, 2)


with warnings.catch_warnings(action="error"):
    failures = run_study().failures
print(len(failures), len(run_study().warnings))
