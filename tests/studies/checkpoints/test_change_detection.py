"""A checkpoint never mixes the results of edited code with those of the original."""

import functools
import json
import os
import sys
import textwrap
import time

import numpy as np
import pytest
from checkpoint_helpers import assert_resume_is_rejected
from shared_study import METHODS, PIPELINE, assert_same_study, simulate_host_method, simulate_study
from sklearn.linear_model import Ridge

import synthbench_jax as sb

# Each source defines `method`, a z-test whose critical value is in a different location.
# `build_method` edits that value by substituting for LIMIT or SIGN.
SOURCES_BY_LOCATION = {
    "body": "def method(seed, data): return run_test(data, LIMIT)",
    "operator": "def method(seed, data): return run_test(data, data.y[0] * 0 + 1.8 SIGN 0.16)",
    "global": """
        CUTOFF = LIMIT
        def method(seed, data): return run_test(data, CUTOFF)""",
    "helper": """
        def get_cutoff(): return LIMIT
        def method(seed, data): return run_test(data, get_cutoff())""",
    "helper's global": """
        CUTOFF = LIMIT
        get_cutoff = lambda: [CUTOFF for _ in 'a'][0]
        method = lambda seed, data: run_test(data, get_cutoff())""",
    "closure": "method = (lambda cutoff: lambda seed, data: run_test(data, cutoff))(LIMIT)",
    "default": "def method(seed, data, *, cutoff=LIMIT): return run_test(data, cutoff)",
    "partial": """
        method = functools.partial(
            lambda seed, data, cutoff: run_test(data, cutoff), cutoff=LIMIT
        )""",
    "array": """
        CUTOFFS = np.full(5000, 1.96)
        CUTOFFS[2500] = LIMIT
        method = lambda seed, data: run_test(data, CUTOFFS[2500])""",
    "frame": """
        FRAME = pd.DataFrame({'cutoff': [LIMIT], 'text': 'a'})
        method = lambda seed, data: run_test(data, FRAME.cutoff[0])""",
    "dict": """
        CONFIG = {'a': [{'cutoff': LIMIT}]}
        method = lambda seed, data: run_test(data, CONFIG.get('a')[0]['cutoff'])""",
    "long list": """
        CUTOFFS = [[1.96]] * 500 + [[LIMIT]]
        method = lambda seed, data: run_test(data, CUTOFFS[-1][0])""",
    "cached": """
        get_cutoff = functools.cache(lambda: LIMIT)
        method = lambda seed, data: run_test(data, get_cutoff())""",
    "object": """
        class Method:
            def __call__(self, seed, data): return run_test(data, self.cutoff)
        method = Method()
        method.cutoff = LIMIT""",
    "inherited": """
        class Base:
            cutoff = property(lambda self: LIMIT)
        class Derived(Base):
            def fit(self, seed, data): return run_test(data, self.cutoff)
        method = Derived().fit""",
    "slots": """
        @dataclasses.dataclass(slots=True)
        class Options:
            cutoff: float
        method = functools.partial(
            lambda seed, data, options: run_test(data, options.cutoff), options=Options(LIMIT)
        )""",
    "estimator": """
        MODEL = Ridge(alpha=LIMIT)
        method = lambda seed, data: run_test(data, MODEL.get_params()['alpha'])""",
    "library's wrapper": """
        get_cutoff = np.vectorize(lambda _: LIMIT)
        method = lambda seed, data: run_test(data, get_cutoff(0))""",
    "module": """
        import user_module
        user_module.CUTOFF = LIMIT
        method = lambda seed, data: run_test(data, user_module.get_cutoff())""",
    "local import": """
        import user_module
        user_module.CUTOFF = LIMIT
        def method(seed, data):
            from user_module import get_cutoff
            return run_test(data, get_cutoff())""",
    "frozen dict": """
        CUTOFFS = frozendict({1: LIMIT})
        method = lambda seed, data: run_test(data, CUTOFFS[1])""",
    "small number": """
        def method(seed, data): return run_test(data, 1.8 + {1: 0.1, -1: -0.1}[SIGN1])""",
}
SOURCE_HEADER = """
import dataclasses, functools, numpy as np, pandas as pd
from sklearn.linear_model import Ridge
def run_test(data, cutoff): return {"reject": abs(data.X[0, 0]) > cutoff}
"""


def execute_as_main(source):
    """Execute `source` as if it were a script, and return its globals."""
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return namespace


def build_method(source, *, edited=False):
    """Return the `method` that `source` defines, in its original or its edited version."""
    limit, sign = ("1.645", "-") if edited else ("1.96", "+")
    source = textwrap.dedent(source).replace("LIMIT", limit).replace("SIGN", sign)
    return execute_as_main(SOURCE_HEADER + source)["method"]


@pytest.fixture(autouse=True)
def _user_module(tmp_path_factory, monkeypatch):
    """Make a module named `user_module` importable."""
    directory = tmp_path_factory.mktemp("code")
    (directory / "user_module.py").write_text("CUTOFF = 0\ndef get_cutoff(): return CUTOFF")
    monkeypatch.syspath_prepend(directory)
    yield
    sys.modules.pop("user_module", None)


@pytest.mark.parametrize("wrap_method", [lambda function: function, sb.host], ids=["jax", "host"])
@pytest.mark.parametrize("location", SOURCES_BY_LOCATION)
def test_an_edit_in_any_location_is_rejected(tmp_path, location, wrap_method):
    source = SOURCES_BY_LOCATION[location]
    for replicate_count in (30, 40):
        simulate_study(
            replicate_count, tmp_path, methods={"test": wrap_method(build_method(source))}
        )
    edited_methods = {"test": wrap_method(build_method(source, edited=True))}
    pattern = r"method 'test'.*rerun=\['test'\].*keep=\['test'\]"
    assert_resume_is_rejected(tmp_path, pattern, methods=edited_methods)


@pytest.mark.parametrize(
    "import_statement",
    [
        "lazy import user_module; get_cutoff = lambda: user_module.get_cutoff()",
        "lazy from user_module import get_cutoff",
    ],
)
def test_an_edit_behind_a_lazy_import_is_detected(tmp_path, import_statement):
    source = (
        f"{import_statement}\n"
        "f = lambda X: X[:, 0] * 0 + get_cutoff()\n"
        "method = lambda seed, data: {'x': get_cutoff()}"
    )
    dgp = sb.FunctionDGP(execute_as_main(source)["f"])
    assert sb.BenchPipeline(dgp).run(5, 2).signal.tolist() == [0] * 5
    assert sb.FunctionDGP(dgp.f.function) == dgp
    for replicate_count in (30, 40):
        simulate_host_method(execute_as_main(source)["method"], replicate_count, tmp_path)
    sys.modules["user_module"].CUTOFF = 1
    methods = {"m": sb.host(execute_as_main(source)["method"])}
    assert_resume_is_rejected(tmp_path, "→ CUTOFF` differs", methods=methods)
    assert sb.BenchPipeline(dgp).run(5, 2).signal.tolist() == [1] * 5


def test_moving_an_annotated_class_is_not_an_edit(tmp_path):
    source = """
        class Method:
            cutoff: float = 2
            def __call__(self, seed, data): return run_test(data, self.cutoff)
        method = Method()"""
    for replicate_count in (30, 40):
        moved_source = "\n" * replicate_count + source
        study = simulate_host_method(build_method(moved_source), replicate_count, tmp_path)
    assert len(study.to_pandas()) == 40


def test_rerun_and_keep_each_resolve_a_rejected_edit(tmp_path):
    original_method = sb.host(build_method(SOURCES_BY_LOCATION["global"]))
    edited_method = sb.host(build_method(SOURCES_BY_LOCATION["global"], edited=True))
    calls = []
    other_method = sb.host(lambda seed, data: calls.append(seed) or {"x": 1})
    rerun_directory, keep_directory = tmp_path / "rerun", tmp_path / "keep"
    for directory in (rerun_directory, keep_directory):
        simulate_study(100, directory, methods={"test": original_method, "other": other_method})
    methods = {"test": edited_method, "other": other_method}
    assert_resume_is_rejected(keep_directory, "`test → CUTOFF` differs", methods=methods)

    calls.clear()
    rerun_study = simulate_study(100, rerun_directory, methods=methods, rerun="test")
    assert len(calls) == 1
    assert_same_study(rerun_study, simulate_study(100, methods=methods))
    assert_same_study(sb.Study.load(rerun_directory), rerun_study)

    simulate_study(150, keep_directory, methods=methods, keep=["test"])
    rejections = (
        simulate_study(200, keep_directory, methods={"test": edited_method}).to_pandas().reject
    )
    z = np.abs(PIPELINE.replicates(200, 12, 3).X[:, 0, 0])
    assert rejections.tolist() == [*(z[:100] > 1.96), *(z[100:] > 1.645)]
    with pytest.raises(ValueError, match="Did you mean 'test'"):
        simulate_study(10, keep_directory, methods=methods, rerun=["tests"])


def test_an_interrupted_rerun_resumes_and_a_finished_one_restarts(tmp_path, monkeypatch):
    calls = []

    def record_or_interrupt(seed, data):
        calls.append(seed)
        if len(calls) == int(os.environ.get("INTERRUPTED_CALL", 0)):
            raise KeyboardInterrupt
        return {"x": 1}

    def count_calls(**options):
        calls.clear()
        simulate_host_method(record_or_interrupt, 100, tmp_path, **options)
        return len(calls)

    count_calls()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setenv("INTERRUPTED_CALL", "21")
        count_calls(rerun=["m"])
    assert [count_calls(rerun=["m"]), count_calls(rerun=["m"]), count_calls()] == [81, 100, 1]


def test_a_change_that_cannot_affect_results_is_not_an_edit(tmp_path):
    template = """
        settings = {"count": COUNT, "alpha": 2, 0: 0, -1: 0}
        arguments = __import__("argparse").Namespace(count=COUNT, limit=2)
        def method(seed, data):
            DOCSTRING
            return run_test(data, settings["alpha"] + settings[0] + settings[-1] + arguments.limit)
    """
    for replicate_count, docstring in ((30, ""), (40, '"A new docstring."  # A new comment.\n')):
        source = template.replace("COUNT", str(replicate_count)).replace("DOCSTRING", docstring)
        method = build_method("\n" * replicate_count + source)
        simulate_study(replicate_count, tmp_path, methods={"host": sb.host(method)})
    for location in ("body", "helper"):  # A JAX method is identified by its traced program.
        simulate_study(40, tmp_path, methods={"jax": build_method(SOURCES_BY_LOCATION[location])})
    assert len(sb.Study.load(tmp_path).to_pandas()) == 80


def test_state_that_a_method_mutates_and_timings_are_not_edits(tmp_path):
    model, calls, rng = Ridge(), [], np.random.default_rng(0)

    def fit_model(seed, data):
        calls.append(seed)
        start_time = time.perf_counter_ns()
        model.fit(data.X, data.y)
        return {"coef": model.coef_, "draw": rng.random(), "nanoseconds": start_time % 10**6}

    methods = {"a/b: ü": sb.host(fit_model)}
    for replicate_count in (30, 40, 40):
        simulate_study(replicate_count, tmp_path, methods=methods)
        model.alpha = 1.0001
        assert_resume_is_rejected(tmp_path, r"model\.alpha", methods=methods)
        model.alpha = 1.0
    assert len(calls) <= 40 + 2 * 2


def test_a_new_entry_in_a_dict_that_the_method_mutates_is_an_edit(tmp_path):
    def make_methods(options):
        def report_constant(seed, data):
            options["nan_policy"] = "omit"
            return {"x": len(options) > 0}

        return {"m": sb.host(report_constant)}

    methods = make_methods({"axis": 0})
    for replicate_count in (30, 40):
        simulate_study(replicate_count, tmp_path, methods=methods)
    simulate_study(50, tmp_path, methods=make_methods({"axis": 0}))
    edited = make_methods({"axis": 0, "alternative": "less"})
    assert_resume_is_rejected(tmp_path, r"options\['alternative'\]` differs", methods=edited)
    assert_resume_is_rejected(tmp_path, r"options\['axis'\]` differs", methods=make_methods({}))


def test_a_method_that_never_succeeded_restarts_once_it_is_fixed(tmp_path):
    with pytest.raises(RuntimeError, match="first 20"):
        simulate_study(
            30, tmp_path, methods={**METHODS, "fragile": sb.host(lambda seed, data: 1 / 0)}
        )
    assert_same_study(simulate_study(30, tmp_path), simulate_study(30))


def test_another_python_version_compares_source_code(tmp_path):
    def replace_stored_python_version():
        design = json.loads((tmp_path / "design.json").read_text())
        for entry in design["methods"].values():
            fingerprint = entry["code"]
            fingerprint.update(python="other", bytecode=dict.fromkeys(fingerprint["bytecode"], ""))
            entry["programs"] = {}
        (tmp_path / "design.json").write_text(json.dumps(design))

    def reject_above(seed, data, limit):
        return {"reject": data.y[0] > limit}

    def reject_at_or_above(seed, data, limit):
        return {"reject": data.y[0] >= limit}

    methods = {**METHODS, "m": sb.host(functools.partial(reject_above, limit=2))}
    simulate_study(30, tmp_path, methods=methods)
    replace_stored_python_version()
    edited_methods = {"m": sb.host(functools.partial(reject_at_or_above, limit=2))}
    assert_resume_is_rejected(tmp_path, "'m'", methods=edited_methods)
    assert_same_study(
        simulate_study(40, tmp_path, methods=methods), simulate_study(40, methods=methods)
    )


def test_a_changed_condition_is_rejected_until_it_is_rerun(tmp_path):
    def make_pipeline(limit):
        class Capped(sb.BaseCorruptor):
            def apply(self, key, X, data):
                return X.clip(max=limit)

        return PIPELINE.replace(corruptors=[Capped()])

    methods = {"m": lambda key, data: {"x": data.X.max()}}
    simulate_study(30, tmp_path, pipeline={"a": make_pipeline(2), "b": PIPELINE}, methods=methods)
    simulate_study(40, tmp_path, pipeline={"a": make_pipeline(2)}, methods=methods)
    changes = {
        "pipeline": {"a": make_pipeline(1), "b": PIPELINE.dgp.replace(noise_std=1)},
        "methods": methods,
    }
    assert_resume_is_rejected(tmp_path, "condition 'a'.*Capped.*limit", **changes)
    assert_resume_is_rejected(
        tmp_path, "condition 'b'.*noise_std was 2.0 and is now 1.0", **changes, keep=["a", "b"]
    )
    assert_same_study(
        simulate_study(20, tmp_path, **changes, rerun=["a", "b"]), simulate_study(20, **changes)
    )
    assert_same_study(sb.Study.load(tmp_path), simulate_study(20, **changes))
