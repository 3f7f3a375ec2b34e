"""Whatever user-defined code reads, a result equals that of a new process, or is an error."""

import random

import jax
import jax.numpy as jnp
import mutable_inputs as inputs
import numpy as np
import pytest
from helpers import KEY
from jax import lax

import synthbench_jax as sb

BUILT_IN_DGP = sb.LinearDGP(coef=[1.0])


@pytest.fixture(autouse=True)
def _reset_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("EFFECT", "HELPER_EFFECT"):
        monkeypatch.setenv(name, "0")
    for set_input in inputs.SETTERS.values():
        set_input(0.0)


def change_inputs(seed):
    """Yield the expected effect at first, and after changing each input in a seeded order."""
    generator = random.Random(seed)
    yield "nothing", inputs.sum_inputs()
    for name in generator.sample(list(inputs.SETTERS), len(inputs.SETTERS)):
        inputs.SETTERS[name](generator.randint(1, 64) / 8)
        yield name, inputs.sum_inputs()


def run_study(method, dgp=BUILT_IN_DGP, replicate_count=4, **options):
    study = sb.simulate(dgp, {"method": method}, replicate_count, 4, 1, **options)
    return study.to_pandas().effect.to_numpy()


def make_function_dgp():
    return sb.FunctionDGP(inputs.compute_signal)


def make_outcome_dgp():
    return BUILT_IN_DGP.replace(outcome=inputs.ConstantOutcome())


def run_pipeline(dgp):
    return sb.BenchPipeline(dgp).run(4, 1)


# Each has a component that is built once, before any change, and a call that uses it.
INTERFACES = {
    "function": (make_function_dgp, lambda dgp: run_pipeline(dgp).signal),
    "pure layer": (make_function_dgp, lambda dgp: dgp.signal(dgp.init(KEY, 1), np.ones((4, 1)))),
    "subclass": (inputs.ConstantDGP, lambda dgp: sb.BenchPipeline(dgp).replicates(2, 4, 1).signal),
    "distribution": (make_outcome_dgp, lambda dgp: run_pipeline(dgp).y),
    "draw": (
        lambda: BUILT_IN_DGP.replace(outcome=inputs.DrawingOutcome()),
        lambda dgp: run_pipeline(dgp).y,
    ),
    "corrupt": (
        inputs.ConstantCorruptor,
        lambda corruptor: corruptor.corrupt(np.ones((4, 1)), {}, 0)[0],
    ),
    "JAX method": (lambda: inputs.report_effect, run_study),
    "host method": (lambda: sb.host(inputs.report_effect_on_host), run_study),
    "host method on workers": (
        lambda: sb.host(inputs.report_effect_on_host),
        lambda method: run_study(method, n_jobs=2),
    ),
    "DGP on workers": (
        make_function_dgp,
        lambda dgp: run_study(sb.host(inputs.report_signal), dgp, n_jobs=2),
    ),
}


@pytest.mark.case_table(quick=2)
@pytest.mark.parametrize("interface", INTERFACES)
def test_each_call_reads_the_current_inputs(interface):
    make_component, call = INTERFACES[interface]
    component = make_component()
    for changed, expected in change_inputs(interface):
        np.testing.assert_allclose(call(component), expected, rtol=1e-6, err_msg=changed)


def report_mean_y(key, data):
    return {"effect": data.y.mean()}


RESUMED_STUDIES = {
    "function": lambda: (report_mean_y, make_function_dgp().replace(noise_std=0)),
    "distribution": lambda: (report_mean_y, make_outcome_dgp()),
    "JAX method": lambda: (inputs.report_effect, BUILT_IN_DGP),
    "host method": lambda: (sb.host(inputs.report_effect_on_host), BUILT_IN_DGP),
}


@pytest.mark.parametrize(
    "name",
    [pytest.param(x, marks=[] if "host" in x else pytest.mark.slow) for x in RESUMED_STUDIES],
)
def test_a_resumed_study_raises_after_each_change(name):
    method, dgp = RESUMED_STUDIES[name]()
    for changed, expected in change_inputs(name):
        if changed != "nothing":
            with pytest.raises(ValueError, match="has changed"):
                run_study(method, dgp, 8, checkpoint="study")
        run_study(method, dgp, 4, checkpoint="study", rerun=["default"])
        extended = run_study(method, dgp, 8, checkpoint="study")
        np.testing.assert_allclose(extended, expected, rtol=1e-6, err_msg=changed)


def test_a_condition_is_checked_at_its_stored_size_and_can_be_kept():
    def run_at_size(n_samples, **options):
        method = {"method": sb.host(report_mean_y)}
        return sb.simulate(
            make_function_dgp(), method, 3, n_samples, 1, checkpoint="study", **options
        )

    run_at_size(4)
    inputs.SETTERS["file"](1.0)
    with pytest.raises(ValueError, match=r"condition 'default'.*another (y|signal).*keep="):
        run_at_size(8)
    run_at_size(8, keep="default")
    assert len(run_at_size([4, 8]).to_pandas()) == 6


def test_replay_raises_after_a_file_changes():
    pipeline = sb.BenchPipeline(inputs.ConstantDGP())
    batch = pipeline.replicates(3, 4, 1)
    configs = [pipeline.run(4, 1).metadata, batch.metadata, batch[1:].metadata, batch[2].metadata]
    for metadata in configs:
        assert not sb.replay(metadata).signal.any()
    inputs.SETTERS["file"](1.0)
    for metadata in configs:
        with pytest.raises(ValueError, match=r"another (y|signal).*data_checksums"):
            sb.replay(metadata)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_metadata_describes_the_array_as_it_was_at_the_call(dtype):
    beta = np.zeros(1, dtype)
    pipeline, results = sb.BenchPipeline(sb.FunctionDGP(lambda X: X @ beta, noise_std=1)), {}
    for beta[0] in (1, 2):
        results[int(beta[0])] = pipeline.run(4, 1)
    beta[0] = 3
    for slope, result in results.items():
        assert result.metadata["snr"] == pytest.approx(slope**2, rel=0.01)


@pytest.mark.parametrize("shape", [(), (1,)])
def test_an_edit_is_detected_while_an_outer_jaxpr_references_the_array(shape):
    slope = np.ones(shape)

    def compute_signal(X):
        return X[:, 0] * slope

    outer_jaxpr = jax.make_jaxpr(compute_signal)(np.ones((1, 1)))
    slope[...] = 2
    assert sb.FunctionDGP(compute_signal).signal(sb.Params({}, 1), np.ones((1, 1))) == 2
    assert jax.extend.core.jaxpr_as_fun(outer_jaxpr)(jnp.ones((1, 1)))[0] == 1


def test_an_array_field_is_copied():
    class Shifted(sb.LinearDGP):
        shift: np.ndarray = None

    shift = np.zeros(2)
    dgp = Shifted(shift=shift)
    shift[0] = 1
    assert not dgp.shift.any()


def add_loop_term(index, total):
    return total + inputs.GLOBAL


@pytest.mark.parametrize(
    "function",
    [
        lambda X: lax.fori_loop(0, 1, add_loop_term, 0 * X[:, 0]),
        lambda X: lax.cond(X[0, 0] == X[0, 0], add_loop_term, add_loop_term, 0, 0 * X[:, 0]),
    ],
    ids=["fori_loop", "cond"],
)
def test_a_loop_body_or_branch_is_traced_again(function):
    dgp, params = sb.FunctionDGP(function), sb.Params({}, 1)
    for value in (1.0, 2.0):
        inputs.SETTERS["global"](value)
        assert dgp.signal(params, np.ones((1, 1))) == value


@pytest.mark.parametrize("context", [jax.ensure_compile_time_eval, jax.disable_jit])
def test_a_context_that_alters_traces_is_not_a_change(context):
    dgp, params = sb.FunctionDGP(lambda X: X[:, 0] * jnp.exp(0.0)), sb.Params({}, 1)
    with context():
        assert dgp.signal(params, np.ones((1, 1))) == 1
    assert dgp.signal(params, np.ones((2, 1))).all()
    with context():
        assert dgp.signal(params, np.ones((3, 1))).all()
    assert sb.FunctionDGP(dgp.f) == dgp


def test_unchanged_code_compiles_nothing(compiles):
    pipeline = sb.BenchPipeline(inputs.ConstantDGP(), [inputs.ConstantCorruptor()])
    pipeline.run(4, 1)
    compiles.clear()
    sb.BenchPipeline(inputs.ConstantDGP(noise_std=None), [inputs.ConstantCorruptor()]).run(4, 1)
    pipeline.run(4, 1, random_state=1)
    assert not compiles


def test_jax_settings_are_part_of_a_programs_identity():
    def report_precision(X):
        return X[:, 0] * 0 + float(jax.default_matmul_precision.value == "highest")

    pipeline = sb.BenchPipeline(sb.FunctionDGP(report_precision))
    with jax.default_matmul_precision("bfloat16"):
        assert not pipeline.run(4, 1).signal.any()
    assert pipeline.run(4, 1).signal.all()


SHARED_GENERATOR = np.random.default_rng(0)
EXTERNAL_DRAWS = [
    lambda: np.random.normal(),
    lambda: 0 * random.random(),  # Both traces are equal, as they can be for a discrete draw.
    lambda: SHARED_GENERATOR.normal(),
    lambda: np.random.default_rng().normal(),
]


def define_subclass(parent, hook, draw, **options):
    """Return an instance whose `hook` gives the parent's result plus a draw from outside JAX."""

    def add_draw(self, *args):
        value = draw()
        return jax.tree.map(lambda x: x + value, getattr(parent, hook)(self, *args))

    return type("Drawing", (parent,), {hook: add_draw, "__module__": __name__})(**options)


class DirectDGP(sb.DGP):
    def init(self, key, n_features):
        return sb.Params({}, n_features)

    def sample(self, key, params, n_samples):
        X = sb.normal(key, (n_samples, params.n_features))
        return sb.Dataset(X, X[:, 0], params=params)

    def importances(self, params):
        return jnp.ones(params.n_features)


class Identity(sb.FeatureLaw):
    def from_normals(self, Z):
        return Z

    def moments(self, n_features, dtype):
        return jnp.zeros(n_features), jnp.ones(n_features)


class ShiftedNormal(sb.Distribution):
    location: float = 0.0
    mean, variance = 0.0, 1.0

    def quantile(self, q):
        return self.location + jax.scipy.special.ndtri(q)


class Additive(sb.Outcome):
    def calibrate(self, points):
        return {"shift": points.average(points.scores)}

    def conditional(self, params, f, X):
        return ShiftedNormal(f)


class CopyCorruptor(sb.BaseCorruptor):
    def apply(self, key, X, data):
        return X


class CopyLabelCorruptor(sb.BaseLabelCorruptor):
    def apply(self, key, y, data):
        return y


def make_hook_table(draw):
    """Return, for each extension hook, a pipeline in which that hook calls `draw`."""

    def define_instance(parent, hook):
        return define_subclass(parent, hook, draw)

    def add_draw(X):
        return X[:, 0] + draw()

    def make_pipeline(**options):
        return sb.BenchPipeline(sb.LinearDGP(**options))

    return {
        "f": lambda: sb.BenchPipeline(sb.FunctionDGP(add_draw)),
        "scale": lambda: make_pipeline(outcome=sb.Continuous(scale=add_draw)),
        "effect": lambda: sb.BenchPipeline(sb.CausalDGP(0.0, add_draw)),
        "draw_function": lambda: sb.BenchPipeline(define_instance(sb.LinearDGP, "draw_function")),
        "evaluate": lambda: sb.BenchPipeline(define_instance(sb.LinearDGP, "evaluate")),
        "marginals": lambda: sb.BenchPipeline(define_instance(sb.LinearDGP, "marginals")),
        "preset_noise": lambda: sb.BenchPipeline(define_instance(sb.LinearDGP, "preset_noise")),
        "init": lambda: sb.BenchPipeline(define_instance(DirectDGP, "init")),
        "sample": lambda: sb.BenchPipeline(define_instance(DirectDGP, "sample")),
        "from_normals": lambda: make_pipeline(features=define_instance(Identity, "from_normals")),
        "moments": lambda: make_pipeline(features=define_instance(Identity, "moments")),
        "quantile": lambda: make_pipeline(
            features=sb.Copula([define_instance(ShiftedNormal, "quantile")] * 2)
        ),
        "calibrate": lambda: make_pipeline(outcome=define_instance(Additive, "calibrate")),
        "conditional": lambda: make_pipeline(outcome=define_instance(Additive, "conditional")),
        "draw": lambda: make_pipeline(outcome=define_instance(Additive, "draw")),
        "apply": lambda: sb.BenchPipeline(
            sb.LinearDGP(), [define_instance(CopyCorruptor, "apply")]
        ),
        "label apply": lambda: sb.BenchPipeline(
            sb.LinearDGP(), None, [define_instance(CopyLabelCorruptor, "apply")]
        ),
    }


@pytest.mark.parametrize(("index", "hook"), list(enumerate(make_hook_table(None))))
def test_an_external_generator_raises_in_every_hook(index, hook):
    pipeline = make_hook_table(EXTERNAL_DRAWS[index % len(EXTERNAL_DRAWS)])[hook]()
    with pytest.raises(ValueError, match="draws from a generator outside JAX"):
        pipeline.run(4, 2)
    with pytest.raises(ValueError, match="draws from a generator outside JAX"):
        pipeline(KEY, 4, 2)


@pytest.mark.parametrize("draw", EXTERNAL_DRAWS)
def test_every_kind_of_external_generator_raises(draw):
    with pytest.raises(ValueError, match="draws from a generator outside JAX"):
        make_hook_table(draw)["f"]().replicates(2, 4, 2)


def test_a_draw_from_a_fixed_seed_is_accepted():
    dgp = sb.FunctionDGP(lambda X: X @ np.random.default_rng(0).normal(size=2))
    result = dgp.generate(4, 2)
    expected = result.X @ np.random.default_rng(0).normal(size=2)
    np.testing.assert_allclose(result.signal, expected, atol=1e-6)


def test_a_grid_over_a_shared_variable_is_an_error():
    beta = np.zeros(1)

    def make_shared(effect):
        beta[0] = effect
        return sb.FunctionDGP(lambda X: X @ beta)

    def make_copied(effect):
        beta[0] = effect
        copy = beta.copy()
        return sb.FunctionDGP(lambda X: X @ copy)

    method = sb.host(lambda seed, data: {"effect": data.signal[0] / data.X[0, 0]})
    with pytest.raises(ValueError, match=r"'effect=1' and 'effect=2' share a variable"):
        run_study(method, sb.grid(make_shared, effect=[1, 2]))
    effects = run_study(method, sb.grid(make_copied, effect=[1, 2]), replicate_count=1)
    np.testing.assert_allclose(effects, [1, 2], rtol=1e-6)
