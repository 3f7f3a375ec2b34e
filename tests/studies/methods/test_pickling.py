"""A script's code can be pickled for workers, whatever syntax it uses."""

import numpy as np
import pytest
from paths import SCRIPT_DIRECTORY
from shared_study import generate_first_elements, simulate_host_method


@pytest.mark.slow
def test_a_script_with_lazy_imports_aliases_and_sentinels_runs_on_workers():
    namespace = {"__name__": "__main__"}
    exec((SCRIPT_DIRECTORY / "study_with_modern_syntax.py").read_text(), namespace)
    actual = simulate_host_method(namespace["compute_expit"], n_jobs=2).to_pandas().x
    np.testing.assert_allclose(actual, 1 / (1 + np.exp(-generate_first_elements() - 1)), rtol=1e-5)
    namespace["LIMIT"] = 0
    with pytest.raises(RuntimeError, match=r"could not import.*not_installed"):
        simulate_host_method(namespace["compute_expit"], n_jobs=2)
