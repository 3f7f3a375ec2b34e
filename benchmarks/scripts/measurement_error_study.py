"""Run the study of measurement error with synthbench_jax."""

import synthbench_jax as sb
from benchmarks.measurement_error_design import REPLICATE_COUNT, SAMPLE_SIZES, build_conditions
from benchmarks.ols import fit_ols

if __name__ == "__main__":
    sb.simulate(build_conditions(sb), {"ols": fit_ols}, REPLICATE_COUNT, SAMPLE_SIZES).summary()
