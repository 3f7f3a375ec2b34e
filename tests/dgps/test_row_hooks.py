"""Padding and tiles are invisible to user-defined code, in every extension hook.

The `Design*` components return a fixed design, a function of the row index and the row count, so
their output is wrong if they receive padded rows or only one tile.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY

import synthbench_jax as sb
from synthbench_jax.components import row_function_checks
from synthbench_jax.outcomes.function_options import Formula

N, N_TEST, P = 50, 14, 3
slow = pytest.mark.slow


def compute_expected_design(row_count):
    """Return the values of `make_design`, computed with NumPy."""
    return (np.arange(row_count) >= row_count // 2) + np.arange(row_count) // 10 * 2.0


def make_design(row_count):
    """Return a value for each row that depends on both its index and `row_count`."""
    index = jnp.arange(row_count, dtype=jnp.float32)
    return (index >= row_count // 2).astype(jnp.float32) + index // 10 * 2


def add_design(X):
    return X[:, 0] + make_design(len(X))


class DesignOutcome(sb.Outcome):
    def conditional(self, params, f, X):
        return sb.dist.Normal(f, 1.0)

    def draw(self, params, f, X, noise):
        return make_design(noise.n)


class DesignContinuous(sb.Continuous):
    def draw(self, params, f, X, noise):
        return make_design(len(f))


class DesignDistribution(sb.Distribution):
    mean, variance = 0.0, 1.0

    def quantile(self, q):
        return jnp.broadcast_to(make_design(q.shape[-1]), q.shape)


class DistributionOutcome(sb.Outcome):
    def conditional(self, params, f, X):
        return DesignDistribution()


class DesignFeatures(sb.FeatureLaw):
    def from_normals(self, Z):
        return Z.at[:, 0].set(make_design(len(Z)))


class DesignAR1(sb.AR1):
    def correlate(self, Z):
        return Z.at[0].set(make_design(Z.shape[1]))


class DesignDGP(sb.DGP):
    def init(self, key, n_features=None):
        return sb.Params({}, self.check_features(n_features))

    def sample(self, key, params, n_samples):
        X = sb.normal(key, (n_samples, params.n_features))
        return sb.Dataset(X, make_design(n_samples), params=params)

    def importances(self, params):
        return jnp.zeros(params.n_features)


class DesignCorruptor(sb.BaseCorruptor):
    def apply(self, key, X, data):
        return X.at[:, 0].set(make_design(len(X)))


class DesignNoiseCorruptor(sb.MeasurementNoiseCorruptor):
    apply = DesignCorruptor.apply


class DesignLabelCorruptor(sb.BaseLabelCorruptor):
    def apply(self, key, y, data):
        return make_design(len(y))


class IndexedEvaluate(sb.LinearDGP):
    def evaluate(self, params, X):
        return super().evaluate(params, X) + make_design(len(X))


class CenteredEvaluate(sb.LinearDGP):
    def evaluate(self, params, X):
        scores = super().evaluate(params, X)
        return scores - scores.max()


class IndexedMarginals(sb.LinearDGP):
    def marginals(self, Z):
        return Z + make_design(len(Z))[:, None]


class IndexedConditional(sb.Outcome):
    def conditional(self, params, f, X):
        return sb.dist.Normal(f + make_design(len(f)), 1.0)


class IndexedFormula(Formula):
    def __call__(self, X):
        return add_design(X)


def make_pipeline(corruptors=None, label_corruptors=None, test_features=None, **options):
    dgp = options.pop("dgp", None) or sb.LinearDGP(**options)
    return sb.BenchPipeline(dgp, corruptors, label_corruptors, test_features=test_features)


def make_prior(member):
    return sb.TaskPrior([member], n_features=P, n_classes=None, categorical=0)


def get_target(data):
    return data.y


def get_first_column(data):
    return data.X[..., 0]


DESIGNS = {
    "Outcome.draw": (make_pipeline(outcome=DesignOutcome()), get_target),
    "from_normals": (make_pipeline(features=DesignFeatures()), get_first_column),
    "built-in outcome": (make_pipeline(outcome=DesignContinuous()), get_target),
    "built-in feature distribution": (make_pipeline(features=DesignAR1(0.5)), get_first_column),
    "Distribution as conditional": (make_pipeline(outcome=DistributionOutcome()), get_target),
    "Distribution as marginal": (
        make_pipeline(features=sb.Copula(DesignDistribution())),
        get_first_column,
    ),
    "Distribution as noise": (
        make_pipeline(coef=[0, 0, 0], noise_std=1, outcome=sb.Continuous(DesignDistribution())),
        get_target,
    ),
    "causal outcome": (make_pipeline(dgp=sb.CausalDGP(0, 1, outcome=DesignOutcome())), get_target),
    "causal features": (
        make_pipeline(dgp=sb.CausalDGP(0, 1, features=DesignFeatures())),
        get_first_column,
    ),
    "DGP.sample": (make_pipeline(dgp=DesignDGP()), get_target),
    "corruptor": (make_pipeline([DesignCorruptor()]), get_first_column),
    "built-in corruptor": (make_pipeline([DesignNoiseCorruptor()]), get_first_column),
    "label corruptor": (make_pipeline(None, [DesignLabelCorruptor()]), get_target),
    "test_features": (make_pipeline(test_features=DesignFeatures()), get_first_column),
    "prior member's features": (
        make_pipeline(dgp=make_prior(sb.LinearDGP(features=DesignFeatures()))),
        None,
    ),
    "prior member's sample": (make_pipeline(dgp=make_prior(DesignDGP())), None),
}


# The hooks that the other cases vary come first.
HOOKS = dict.fromkeys(["Outcome.draw", "from_normals", "DGP.sample", "corruptor", *DESIGNS])


@pytest.mark.case_table(slow=4)
@pytest.mark.parametrize("hook", HOOKS)
def test_a_hook_receives_exactly_n_rows_from_every_entry_point(hook):
    pipeline, get_values = DESIGNS[hook]
    expected = pipeline(sb.replicate_key(0, 0), N, P, n_test=N_TEST)
    if get_values is not None:
        np.testing.assert_allclose(
            get_values(expected.test), compute_expected_design(N_TEST), atol=1e-6
        )
        if hook != "test_features":
            np.testing.assert_allclose(get_values(expected), compute_expected_design(N), atol=1e-6)

    def flatten_data(data):
        return np.concatenate([np.ravel(x) for x in (*data, *data.test)])

    simulated = []

    def record_data(seed, data):
        simulated.append(flatten_data(data))
        return {"estimate": 0.0}

    sb.simulate(pipeline, {"record": sb.host(record_data)}, 1, N, P, n_test=N_TEST, n_jobs=1)
    single, batch = pipeline.run(N, P, n_test=N_TEST), pipeline.replicates(1, N, P, n_test=N_TEST)
    for actual in (flatten_data(single), flatten_data(batch[0]), simulated[0]):
        np.testing.assert_allclose(actual, flatten_data(expected), rtol=1e-4, atol=1e-4)


def test_a_user_defined_feature_distribution_is_not_split_into_tiles():
    row_count = 2**18 + 3  # More than two blocks of ten columns.
    data = sb.LinearDGP(features=DesignFeatures())(KEY, row_count, 10)
    np.testing.assert_array_equal(data.X[:, 0], compute_expected_design(row_count))


class TrialFeatures(sb.FeatureLaw):
    names = ("treated", "cluster")

    def from_normals(self, Z):
        index = jnp.arange(len(Z), dtype=Z.dtype)
        return jnp.stack([(index >= len(Z) // 2).astype(Z.dtype), index // 10], axis=1)


@slow
def test_calibration_requires_a_distribution_of_f_that_does_not_depend_on_n():
    dgp = sb.LinearDGP(coef=[2.0, 0.0], features=TrialFeatures(), snr=4)
    assert dgp.generate(N).params.noise_std == pytest.approx(0.5, rel=2e-3)  # var f is 1.
    dgp = dgp.replace(coef=[2.0, 0.1])
    with pytest.raises(ValueError, match="distribution changes with the row count"):
        dgp.generate(N)
    assert dgp.replace(snr=None).generate(N).metadata["snr"] is None
    causal = sb.CausalDGP(0, lambda X: X[:, 1], features=TrialFeatures())
    with pytest.raises(ValueError, match="distribution changes with the row count"):
        sb.treatment_effects(causal, causal.init(KEY))


ROW_DEPENDENT_DGPS = {
    "f": sb.FunctionDGP(add_design),
    "IndexedEvaluate.evaluate": IndexedEvaluate(),
    "CenteredEvaluate.evaluate": CenteredEvaluate(),
    "IndexedMarginals.marginals": IndexedMarginals(),
    "IndexedConditional.conditional": sb.LinearDGP(outcome=IndexedConditional()),
    "IndexedConditional.conditional, causal": sb.CausalDGP(0, 1, outcome=IndexedConditional()),
    "scale": sb.LinearDGP(outcome=sb.Continuous(scale=add_design)),
    "scale, as a DGP|evaluate": sb.LinearDGP(outcome=sb.Continuous(scale=IndexedEvaluate())),
    "baseline": sb.CausalDGP(add_design, 1),
    "effect": sb.CausalDGP(0, IndexedFormula()),
    "log_odds": sb.CausalDGP(0, 1, log_odds=add_design),
    "prior member|evaluate": make_prior(IndexedEvaluate()),
}


@pytest.mark.parametrize(
    "hook",
    [
        pytest.param(hook, marks=[slow] if i > 1 else [])
        for i, hook in enumerate(ROW_DEPENDENT_DGPS)
    ],
)
def test_a_function_that_is_not_row_wise_raises_from_every_entry_point(hook):
    pipeline = sb.BenchPipeline(ROW_DEPENDENT_DGPS[hook])
    name = hook.rpartition("|")[2].partition(",")[0]
    for call in (
        lambda: pipeline(KEY, N, P),
        lambda: pipeline.run(N, P),
        lambda: pipeline.replicates(2, N, P),
        lambda: sb.simulate(pipeline, {"mean": lambda key, data: {"y": data.y.mean()}}, 2, N, P),
    ):
        with pytest.raises(ValueError, match=f"{name} must treat each row alone"):
            call()


ROW_DEPENDENT_FUNCTIONS = {
    "row count": lambda X: X[:, 0] / len(X),
    "late change point": lambda X: jnp.where(jnp.arange(len(X)) > 50_000, X[:, 0], 0),
    "late NumPy change point": lambda X: jnp.where(np.arange(len(X)) > 50_000, X[:, 0], 0),
    "index in the tail": lambda X: jnp.where(X[:, 0] > 5, jnp.arange(len(X), dtype=X.dtype), 0),
    "lag": lambda X: jnp.roll(X[:, 0], 1),
    "cumulative sum": lambda X: jnp.cumsum(X[:, 0]),
    "first row": lambda X: X[:, 0] - X[0, 0],
    "pairs": lambda X: X[:, 0].reshape(-1, 2).mean(axis=1).repeat(2),
    "cluster effect": lambda X: X[jnp.arange(len(X)) // 10, 0],
    "fixed key": lambda X: X[:, 0] + jax.random.normal(KEY, (len(X),)),
}
ROW_WISE_FUNCTIONS = {
    "fancy index": lambda X: X[jnp.arange(len(X)), X.argmax(axis=1)],
    "diagonal": lambda X: jnp.diag(X @ X.T),
    "NumPy intercept": lambda X: jnp.column_stack([np.ones(len(X), X.dtype), X]).sum(axis=1),
    "loop": lambda X: jax.lax.map(jnp.sum, X),
    "sorted columns": lambda X: jnp.sort(X, axis=1)[:, 1],
}


@slow
@pytest.mark.parametrize("name", ROW_DEPENDENT_FUNCTIONS)
def test_each_kind_of_row_dependence_is_detected(name):
    with pytest.raises(ValueError, match="row index"):
        row_function_checks.check_row_function("f", ROW_DEPENDENT_FUNCTIONS[name], P, "float32")


@slow
@pytest.mark.parametrize("name", ROW_WISE_FUNCTIONS)
def test_a_row_wise_function_may_index_its_rows(name):
    dgp, X = sb.FunctionDGP(ROW_WISE_FUNCTIONS[name]), sb.normal(KEY, (5, P))
    np.testing.assert_allclose(
        dgp.signal(dgp.init(KEY, P), X), ROW_WISE_FUNCTIONS[name](X), rtol=1e-5
    )


def test_an_ordinary_function_is_checked_without_compiling(compiles):
    def compute_scores(X):
        hidden = jax.nn.relu(X @ np.ones((P, 4), np.float32))
        return jnp.where(X[:, 0] > 0, jnp.sin(X[:, 1]) ** 2, hidden.mean(axis=1))

    row_function_checks.require_row_wise(
        "f",
        lambda _, X: compute_scores(X),
        None,
        row_function_checks.make_matrix_inputs(P, "float32"),
    )
    assert not compiles


class NestedDGP(sb.BaseDGP, key="test-nested"):
    other: sb.DGP = sb.TreeDGP("low")

    def draw_function(self, key, n_features):
        return {"inner": self.other.init(key, n_features)}

    def evaluate(self, params, X):
        return 2 * self.other.signal(params.inner, X)

    def weigh_features(self, params):
        return self.other.importances(params.inner)


@slow
@pytest.mark.parametrize("dgp", [sb.FunctionDGP(lambda X: X[:, 0] ** 2), NestedDGP()], ids=repr)
def test_a_row_wise_function_shares_one_program_among_sizes(dgp, compiles):
    pipeline = sb.BenchPipeline(dgp)
    pipeline.run(N, P)
    compiles.clear()
    assert pipeline.run(N + 13, P).X.shape == (N + 13, P)
    assert not compiles


@slow
def test_nested_params_run_replay_and_load(tmp_path):
    dgp = NestedDGP()
    batch = sb.BenchPipeline(dgp).replicates(2, N, P)
    result = batch[1]
    expected = 2 * dgp.other.signal(result.params.inner, result.X)
    np.testing.assert_allclose(result.signal, expected, rtol=1e-6)
    np.testing.assert_allclose(sb.replay(result.metadata).y, result.y, atol=1e-5)
    batch.to_npz(tmp_path / "nested.npz")
    loaded = sb.Replicates.from_npz(tmp_path / "nested.npz")[1]
    np.testing.assert_allclose(dgp.signal(loaded.params, loaded.X), expected, rtol=1e-6)


def test_failed_nested_params_set_the_outer_ok_to_false():
    other = sb.LinearDGP(coef=[0.0, 0.0], snr=2)
    assert not NestedDGP(other).init(KEY, 2).ok


TRUTH = {
    "curve": np.arange(100.0),
    "padded_length": np.arange(32.0),
    "single_run_length": np.arange(512.0),
    "short": [1.0, 2.0],
    "matrix": np.arange(6.0).reshape(2, 3),
    "ate": 1.5,
    "count": 3,
    "flag": True,
}


class TruthDGP(DesignDGP, key="test-truth"):
    rows_per_subject: int = 1

    def sample(self, key, params, n_samples):
        data = super().sample(key, params, n_samples * self.rows_per_subject)
        return sb.Dataset(*data, params=params, truth=TRUTH, extras={"knots": jnp.arange(40.0)})


@pytest.mark.slow
@pytest.mark.parametrize(
    "corruptors",
    [
        [sb.MeasurementNoiseCorruptor()],
        [],
        [DesignCorruptor()],
    ],
)
def test_truth_of_any_shape_is_preserved(corruptors, tmp_path):
    pipeline = sb.BenchPipeline(TruthDGP(), corruptors)
    single, batch = pipeline.run(20, P, n_test=7), pipeline.replicates(2, 20, P, n_test=7)
    assert single.metadata["dgp_params"]["n_samples"] == 20
    batch.to_npz(tmp_path / "truth.npz")
    loaded = sb.Replicates.from_npz(tmp_path / "truth.npz")[1]
    for data in (single, single.test, batch[1], loaded, loaded.test):
        np.testing.assert_equal(data.truth, TRUTH)
        np.testing.assert_array_equal(data.knots, np.arange(40))

    def sum_truth(key, data):
        return {"total": data.truth["curve"].sum() + data.truth["ate"]}

    study = sb.simulate(pipeline, {"jax": sum_truth, "host": sb.host(sum_truth)}, 2, 20, P)
    assert study.to_pandas()["total"].tolist() == [4951.5] * 4


def test_sample_must_return_n_rows():
    pipeline = sb.BenchPipeline(TruthDGP(rows_per_subject=4))
    for call in (
        lambda: pipeline(KEY, 20, P),
        lambda: pipeline.run(20, P),
        lambda: pipeline.replicates(2, 20, P),
    ):
        with pytest.raises(ValueError, match=r"n_samples=20 rows, but X has shape \(80, 3\)"):
            call()
