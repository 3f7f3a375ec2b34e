"""The text of exceptions and warnings in `Study.failures` and `Study.warnings`."""

import warnings

import pytest

import synthbench_jax as sb


@pytest.mark.filterwarnings("always")
def test_an_undecodable_file_name_is_escaped():
    def read_file(seed, data):
        warnings.warn("é \udce9.csv", stacklevel=1)
        if data.y[0] > 0:
            raise OSError("é \udce9.csv")
        return {"value": 1}

    study = sb.simulate(sb.LinearDGP(), {"read": sb.host(read_file)}, 10, 20)
    assert set(study.failures.error) == {r"OSError: é \udce9.csv"}
    assert set(study.warnings.message) == {r"é \udce9.csv"}
