"""Subclassing, fields, `replace` and replay of components."""

import copy
import dataclasses
import json
import pickle
import random
import subprocess
import sys
from collections.abc import Callable
from typing import ClassVar, Final, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, assert_same_data, make_all_corruptors, to_float64
from paths import SCRIPT_DIRECTORY, SUPPORT_DIRECTORY
from scipy import stats
from user_components import Logit, evaluate_wave

import synthbench_jax as sb


@pytest.fixture(autouse=True)
def _isolate_registry(monkeypatch):
    monkeypatch.setattr(sb.DGP, "registry", dict(sb.DGP.registry))


class LineDGP(sb.BaseDGP):
    def draw_function(self, key, n_features):
        return {"w": sb.normal(key, (n_features,))}

    def evaluate(self, params, X):
        return (X * params.w[None]).sum(1)

    def weigh_features(self, params):
        return params.w**2


def define_subclass(parent, name, method):
    """Return a user-defined subclass of `parent` that overrides `name` with `method`."""
    return type("CustomDGP", (parent,), {name: method, "__module__": __name__})


@pytest.mark.case_table(quick=1)
@pytest.mark.parametrize(
    "dgp_class",
    [
        define_subclass(
            sb.AdditiveDGP,
            "weigh_features",
            lambda self, params: 100 * sb.AdditiveDGP.weigh_features(self, params),
        ),
        define_subclass(sb.PolynomialDGP, "_partners", lambda self, pairs, x: 3 * x[::-1]),
        define_subclass(sb.FriedmanDGP, "evaluate", lambda self, params, X: X[:, 0] + 4 * X[:, 1]),
        type(
            "Mixed", (define_subclass(object, "marginals", lambda self, Z: 3 * Z), sb.LinearDGP), {}
        ),
    ],
    ids=lambda dgp_class: dgp_class.__bases__[-1].__name__,
)
def test_an_override_that_changes_the_maths_disables_closed_forms(dgp_class):
    result = dgp_class(snr=2).generate(400_000, 5)
    actual = to_float64(result.signal).var() / (to_float64(result.y) - result.signal).var()
    assert [actual, result.metadata["snr"]] == pytest.approx([2, 2], rel=0.05)


@pytest.mark.slow
def test_a_subclass_with_the_same_maths_keeps_closed_forms_and_seeds():
    low_noise_dgp = define_subclass(sb.LinearDGP, "preset_noise", lambda self: 0.25)(
        class_weight=0.3
    )
    assert_same_data(
        low_noise_dgp.generate(2000, 3),
        sb.LinearDGP(class_weight=0.3, noise_std=0.25).generate(2000, 3),
    )
    assert not sb.sobol_indices(low_noise_dgp, low_noise_dgp.init(KEY, 3), KEY).total_se.any()


@pytest.mark.parametrize(
    ("parent", "name"),
    [
        *(
            (sb.LinearDGP, name)
            for name in ("sample", "proba", "signal", "init", "support", "__call__")
        ),
        (sb.PolynomialDGP, "terms"),
        (sb.GeometricDGP, "proba"),
        (sb.OutlierCorruptor, "corrupt"),
        (sb.AR1, "from_normals"),
    ],
)
def test_overriding_a_final_method_raises(parent, name):
    with pytest.raises(TypeError, match=f"cannot override .*{name}"):
        define_subclass(parent, name, lambda *_: None)


def test_a_field_may_have_a_name_that_metadata_uses():
    class Numbered(LineDGP, key="numbered"):
        replicate: int = 1

    metadata = sb.BenchPipeline(Numbered(replicate=7)).replicates(1, 8, 2, start=3).metadata
    assert metadata["dgp_params"]["replicate"] == 3
    assert sb.BenchPipeline.from_metadata(metadata).dgp.replicate == 7


@pytest.mark.parametrize("name", ["signal", "key", "default_n_reference"])
def test_a_field_with_a_reserved_name_raises(name):
    with pytest.raises(TypeError, match=f"field called '{name}'"):
        type("CustomDGP", (LineDGP,), {"__annotations__": {name: int}, name: 1})


@pytest.mark.slow
def test_fields_of_every_kind_trace_and_replay():
    class CustomDGP(LineDGP, key="mine"):
        fixed: bool = True
        variance: float = 4.0
        side: "Literal['up', 'down']" = "up"  # noqa: UP037 (tests a string annotation)
        shift: jax.Array = jnp.zeros(3)
        inner: sb.DGP | None = None
        others: tuple = ()
        link: Callable = jnp.tanh
        note: object = "text"

        def draw_function(self, key, n_features):
            counts = jax.random.poisson(key, 3.0, (n_features,)).astype(jnp.float32)
            return {"w": 1 + counts, "inner": self.inner.draw_function(key, n_features)["coef"]}

        def evaluate(self, params, X):
            f = super().evaluate(params, X + self.shift[None]) + (X * params.inner[None]).sum(1)
            return (
                self.link(f / self.variance) * {"up": 1, "down": -1}[self.side] + self.others[0].rho
            )

    dgp = CustomDGP(side="down", shift=jnp.ones(3), inner=sb.SparseDGP(2), others=(sb.AR1(0.5),))
    batch = sb.BenchPipeline(dgp).replicates(2, 5, 3)
    assert not np.allclose(*batch.params.inner)
    result = batch[1]
    assert_same_data(sb.replay(json.loads(json.dumps(result.metadata))), result)
    assert_same_data(jax.jit(lambda d: d(sb.replicate_key(0, 1), 5, 3))(dgp), result)
    assert CustomDGP(**dgp.get_params()) == dgp
    assert jax.grad(lambda d: d(KEY, 5, 3).y.sum())(dgp).shift.all()

    unstorable_result = sb.BenchPipeline(
        dgp.replace(link=jax.tree_util.Partial(jnp.multiply, 2.0))
    ).run(5, 3)
    with pytest.raises(ValueError, match="link was a Partial, which cannot be stored"):
        sb.replay(sb.BenchResult.from_json(unstorable_result.to_json()).metadata)


@pytest.mark.slow
def test_an_annotation_may_be_an_alias_or_name_its_own_class():
    type Maybe[T] = T | None
    type Power = int | tuple[Power, ...]
    type Later = Nested | None

    class Nested(sb.LinearDGP):
        power: Final[Maybe[Power]] = 1
        later: Later = None
        inner: Nested | None = None
        made: ClassVar[list[Nested]] = []

        def evaluate(self, params, X):
            return sum(X[:, 0] ** k for k in range(1, self.power + 1))

    data = jax.jit(lambda dgp: dgp(KEY, 5, 2))(Nested(power=2, inner=Nested()))
    x = to_float64(data.X[:, 0])
    np.testing.assert_allclose(data.signal, x + x * x, atol=1e-6)
    assert "made" not in Nested().get_params()


def test_a_field_that_cannot_be_traced_raises():
    class Configured(sb.LinearDGP):
        settings: object = None

    with pytest.raises(TypeError, match="settings holds a Random"):
        Configured(settings=[random.Random()])


@pytest.mark.parametrize(
    "instance", [sb.LinearDGP(), sb.Params({}, 1), sb.Dataset(np.ones((1, 1)))]
)
def test_assigning_an_attribute_raises(instance):
    with pytest.raises(AttributeError, match=r"is immutable\. Use replace\(noise_std="):
        instance.noise_std = 1.0


def test_copy_replace_calls_the_replace_method():
    data = sb.LinearDGP()(KEY, 5, 2)
    changed = copy.replace(data, y=data.y + 1, params=copy.replace(data.params, coef=[1.0, 2.0]))
    assert changed.params.coef.tolist() == [1, 2]
    assert changed.y_clean.tolist() == data.y.tolist() != changed.y.tolist()


@pytest.mark.case_table(quick=1)
@pytest.mark.parametrize("nested", [False, True])
def test_replay_detects_an_edited_class(nested):
    def define_dgp(factor):
        class Scaled(sb.LinearDGP, key="scaled"):
            def evaluate(self, params, X):
                return factor * X[:, 0]

        return sb.CausalDGP(Scaled(), 1.0) if nested else Scaled()

    result = sb.BenchPipeline(define_dgp(2)).run(5, 2)
    metadata = sb.BenchResult.from_json(result.to_json()).metadata
    define_dgp(2)
    assert_same_data(sb.replay(metadata), result)
    edited = sb.BenchPipeline(define_dgp(3)).run(5, 2)
    with pytest.raises(ValueError, match=r"key='scaled'.*has changed.*code_digests"):
        sb.replay(metadata)
    del metadata["code_digests"]
    with pytest.raises(ValueError, match=r"gives another (y|signal).*data_checksums"):
        sb.replay(metadata)
    del metadata["data_checksums"]
    assert_same_data(sb.replay(metadata), edited)


@pytest.mark.slow
def test_a_function_replays_where_it_is_defined_and_its_files_always_open(tmp_path):
    result = sb.FunctionDGP(evaluate_wave, class_weight=0.3).generate(20, 5)
    assert_same_data(sb.replay(result.metadata), result)
    result.to_csv(tmp_path / "x.csv")
    script = SCRIPT_DIRECTORY / "replay_stored_function.py"
    command = [sys.executable, script, tmp_path / "x.csv", SUPPORT_DIRECTORY]
    process = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stderr
    assert process.stdout == "checked\n"


@pytest.mark.slow
def test_a_function_reads_its_current_closure(compiles):
    def compute_scaled_signal(X):
        return slope * X[:, 0]

    slope = 1.0
    pipeline = sb.BenchPipeline(sb.FunctionDGP(compute_scaled_signal))
    for slope in (2.0, 3.0):
        result = pipeline.run(5, 2)
        np.testing.assert_allclose(result.signal, slope * result.X[:, 0], rtol=1e-6)
        assert result.metadata["snr"] == pytest.approx(4 * slope**2, rel=0.01)
    sb.BenchPipeline(sb.FunctionDGP(compute_scaled_signal, noise_std=1)).run(5, 2)
    compiles.clear()
    sb.BenchPipeline(sb.FunctionDGP(compute_scaled_signal, noise_std=2)).run(5, 2)
    assert not compiles

    def sum_targets(a):
        return sb.FunctionDGP(lambda X: a * X[:, 0], snr=1)(KEY, 5, 2).y.sum()

    values, gradients = jax.vmap(jax.value_and_grad(sum_targets))(np.float32([1, 2]))
    np.testing.assert_allclose([values[1] / 2, *gradients], values[0], rtol=1e-4)


def round_trip_metadata(corruptor):
    metadata = sb.BenchPipeline(sb.LinearDGP(), [corruptor]).run(4, 3).metadata
    return sb.BenchPipeline.from_metadata(json.loads(json.dumps(metadata))).corruptors[0]


@pytest.mark.parametrize(
    "round_trip",
    [
        lambda corruptor: corruptor,
        lambda corruptor: jax.tree.map(lambda x: x, corruptor),
        lambda corruptor: pickle.loads(pickle.dumps(corruptor)),
        lambda corruptor: corruptor.replace(columns=[0]),
        round_trip_metadata,
    ],
)
def test_a_preset_follows_its_severity_and_an_explicit_value_stays(round_trip):
    for options, expected in [({}, 0.3), ({"proportion": 0.15}, 0.15)]:
        corruptor = round_trip(sb.MissingDataCorruptor(**options))
        assert (corruptor.severity, corruptor.replace(severity="high").proportion) == (
            "medium",
            expected,
        )
        get_proportion_under_jit = jax.jit(
            lambda corruptor: corruptor.replace(columns=[1]).replace(severity="high").proportion
        )
        assert get_proportion_under_jit(corruptor) == pytest.approx(expected)
    assert sb.MissingDataCorruptor() != sb.MissingDataCorruptor(proportion=0.15)


def test_format_1_metadata_keeps_its_presets_and_its_padding():
    result = sb.BenchPipeline(
        sb.FriedmanDGP(shuffle_features=True, padding="normal"), [sb.MissingDataCorruptor()]
    ).run(9, 8)
    format1_metadata = json.loads(json.dumps({**result.metadata, "format_version": 1}))
    del (
        format1_metadata["dgp_params"]["padding"],
        format1_metadata["corruptor_params"][0]["left_out"],
    )
    assert_same_data(sb.replay(format1_metadata), result)
    assert (
        sb.BenchPipeline.from_metadata(format1_metadata)
        .corruptors[0]
        .replace(severity="high")
        .proportion
        == 0.3
    )


def test_replace_recomputes_defaults():
    for dgp in (sb.LinearDGP(), sb.LinearDGP(**sb.LinearDGP().get_params())):
        assert dgp.replace(n_classes=3) == sb.LinearDGP(n_classes=3)
        assert dgp.replace(class_weight=0.1).task_type == "classification"
        assert dgp.replace(outcome=Logit()).replace(outcome=None) == dgp
    assert (
        sb.LinearDGP(class_weight=0.1).task_type
        == sb.LinearDGP(n_classes=2).task_type
        == "classification"
    )
    assert sb.FriedmanDGP().replace(shuffle_features=True).padding == "matched"
    assert sb.GeometricDGP(padding="matched").replace(shuffle_features=False).padding == "matched"
    rare_class_dgp, traced_defaults = sb.TreeDGP(class_weight=0.001), []
    jax.eval_shape(
        lambda d: traced_defaults.append(d.replace(features=sb.AR1(0.5)).default_n_reference),
        rare_class_dgp,
    )
    assert (
        traced_defaults
        == [rare_class_dgp.default_n_reference]
        != [sb.TreeDGP(class_weight=0.5).default_n_reference]
    )


def test_dataclasses_replace_validates_values():
    with pytest.raises(ValueError, match=r"proportion.*7\.0"):
        dataclasses.replace(sb.MissingDataCorruptor(), proportion=7.0)
    assert dataclasses.replace(sb.LinearDGP(), snr=2) == sb.LinearDGP(snr=2)


@pytest.mark.parametrize(
    ("dgp", "name"),
    [
        (sb.PolynomialDGP(), "coef"),
        (sb.LinearDGP(), "coef"),
        (sb.TreeDGP(), "leaves"),
        (sb.AdditiveDGP(), "weights"),
    ],
)
def test_an_edited_array_of_the_wrong_length_raises(dgp, name):
    params = dgp.init(KEY, 4)
    for edited in (params.replace(**{name: [1.0] * size}) for size in (1, 16)):
        for call in (
            dgp.importances,
            lambda params: dgp.sample(KEY, params, 5),
            lambda params: sb.signal_variance(dgp, params),
        ):
            with pytest.raises(ValueError, match=f"params.{name} has shape"):
                call(edited)


@pytest.mark.slow
@pytest.mark.parametrize(
    "make_dgp",
    [
        lambda **options: sb.LinearDGP(coef=[1e8, 0], noise_std=0.5, **options),
        lambda **options: sb.LinearDGP(
            coef=[1, 2], features=sb.Equicorrelated(1 - 1e-8), **options
        ),
        lambda **options: sb.LinearDGP(coef=[1, 2], features=sb.AR1(-1 + 1e-8), **options),
        lambda **options: sb.LinearDGP(coef=[1, 2], class_weight=1e-12, **options),
    ],
)
def test_options_beyond_float32_precision_raise_and_work_in_float64(make_dgp):
    with pytest.raises(ValueError, match="dtype='float64'"):
        make_dgp().generate(5)
    with jax.enable_x64(True):
        dgp = make_dgp(dtype="float64")
        result = dgp.generate(50_000)
        assert np.isfinite(sb.sobol_indices(dgp, result.params, KEY).total).all()
    if dgp.task_type == "regression":
        assert (result.y - result.signal).var() == pytest.approx(0.25, rel=0.03)
    else:
        assert stats.norm.sf(result.params.cuts[0] / 5.25**0.5) == pytest.approx(
            1e-12, rel=1e-4, abs=0
        )


def test_extremely_small_class_proportions():
    cut_point = sb.LinearDGP(coef=[1, 2], class_weight=1e-6).init(KEY).cuts[0]
    assert stats.norm.sf(float(cut_point) / 5.25**0.5) == pytest.approx(1e-6, rel=2e-3)
    with jax.enable_x64(True), pytest.raises(ValueError, match="only a binary linear DGP"):
        sb.TreeDGP(class_weight=1e-12, dtype="float64").generate(5, 3)


def test_array_options_have_gradients_and_the_function_seed_has_none():
    def compute_loss(dgp):
        return jnp.var(dgp(KEY, 500, 3).y)

    dgp = sb.LinearDGP(noise_std=jnp.array(0.3), coef=jnp.ones(3), random_state=2**40 + 7)
    gradient = jax.grad(compute_loss)(dgp)
    difference = compute_loss(dgp.replace(noise_std=0.31)) - compute_loss(
        dgp.replace(noise_std=0.29)
    )
    actual = [float(gradient.noise_std), float(eqx.filter_grad(compute_loss)(dgp).noise_std)]
    assert actual == pytest.approx([float(difference) / 0.02] * 2, rel=1e-2)
    assert eqx.filter_grad(compute_loss)(dgp).coef.all()
    assert jax.tree.map(lambda x, g: x - 0.1 * g, dgp, gradient).random_state == 2**40 + 7


@pytest.mark.slow
def test_pipelines_of_several_severities_stack():
    pipelines = [
        sb.BenchPipeline(
            sb.LinearDGP(random_state=i),
            [corruptor.replace(severity=level) for corruptor in make_all_corruptors()],
        )
        for i, level in enumerate(["low", "medium", "high"])
    ]
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *pipelines)
    stacked_data = jax.vmap(lambda pipeline: pipeline(KEY, 40, 3, n_test=9))(stacked)
    for i, pipeline in enumerate(pipelines):
        actual, expected = (
            jax.tree.map(lambda x, i=i: x[i], stacked_data),
            pipeline(KEY, 40, 3, n_test=9),
        )
        assert_same_data(actual, expected)
        assert_same_data(actual.test, expected.test)


def test_signal_accepts_a_single_row():
    dgp = sb.LinearDGP("high")
    params, (X, _) = dgp.init(KEY, 3), dgp(KEY, 5, 3)
    gradients = jax.vmap(jax.grad(lambda x: dgp.signal(params, x)))(X)
    np.testing.assert_allclose(gradients, np.tile(params.coef, (5, 1)), rtol=1e-6)


def test_editing_an_option_that_a_spec_lists_as_left_out_raises():
    metadata = sb.BenchPipeline(sb.LinearDGP(), [sb.MissingDataCorruptor()]).run(4, 3).metadata
    (entry,) = metadata["corruptor_params"]
    entry["params"]["proportion"] = 0.4
    with pytest.raises(ValueError, match=r"proportion=0\.4.*left_out.*0\.15"):
        sb.BenchPipeline.from_metadata(metadata)
    entry["left_out"].remove("proportion")
    assert sb.BenchPipeline.from_metadata(metadata).corruptors[0].proportion == 0.4


def test_class_weight_in_a_regression_gives_a_warning_at_the_callers_line():
    with pytest.warns(UserWarning, match="class_weight=0.1 has no effect") as caught_warnings:
        sb.LinearDGP(task_type="regression", class_weight=0.1)
    assert caught_warnings[0].filename == __file__
