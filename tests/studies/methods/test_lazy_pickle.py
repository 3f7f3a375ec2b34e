"""A worker runs the user's modules as the caller has loaded them, or reports why it cannot."""

import importlib
import sys
import threading

import pytest
from shared_study import simulate_host_method

SCALED_MODULE_TEMPLATE = """
import functools
alpha = 5
@functools.cache
def get_factor(): return {factor}
def report_value(seed, data): return {{"x": alpha * get_factor()}}
"""
UNPICKLABLE_MODULE_SOURCE = """
import threading
lock, calls, alpha = threading.Lock(), [], 5
def report_value(seed, data):
    with lock:
        calls.append(seed)
    return {"x": alpha}
"""


@pytest.fixture
def load_user_module(tmp_path, monkeypatch):
    """A function that writes the source of the module `user_methods`, and imports it anew."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load_source(source):
        (tmp_path / "user_methods.py").write_text(source)
        importlib.invalidate_caches()
        return importlib.reload(importlib.import_module("user_methods"))

    yield load_source
    sys.modules.pop("user_methods", None)


def collect_worker_values(method):
    """Return the distinct values of the result "x" when `method` runs on two workers."""
    return set(simulate_host_method(method, 8, n_jobs=2).to_pandas().x)


def test_the_error_for_an_unpicklable_method_names_it():
    lock = threading.Lock()
    with pytest.raises(TypeError, match=r"'m' cannot be sent.*n_jobs=1"):
        simulate_host_method(lambda seed, data: {"x": lock.locked()}, n_jobs=2)


def test_workers_run_a_module_as_the_caller_has_loaded_it(load_user_module, tmp_path):
    def import_locally(seed, data):
        from user_methods import alpha

        return {"x": alpha}

    module = load_user_module(SCALED_MODULE_TEMPLATE.format(factor=1))
    assert collect_worker_values(module.report_value) == {5}
    module = load_user_module(SCALED_MODULE_TEMPLATE.format(factor=10))
    assert collect_worker_values(module.report_value) == {50}
    # This edit is saved but not reloaded, so the workers must ignore it.
    (tmp_path / "user_methods.py").write_text(SCALED_MODULE_TEMPLATE.format(factor=100))
    module.alpha = 1
    assert collect_worker_values(module.report_value) == {10}
    assert collect_worker_values(import_locally) == {1}


def test_an_unpicklable_module_runs_unless_the_caller_has_changed_it(load_user_module):
    module = load_user_module(UNPICKLABLE_MODULE_SOURCE)
    for _ in range(2):  # The first study changes `calls` in the workers.
        assert collect_worker_values(module.report_value) == {5}
    module.alpha = 1
    with pytest.raises(TypeError, match=r"'m' cannot be sent.*`alpha` differs.*n_jobs=1"):
        collect_worker_values(module.report_value)
