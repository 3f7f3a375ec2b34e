"""`TaskPrior`: batches of random tasks, padded to one shape."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, assert_same_data, to_float64
from scipy import special
from sklearn.ensemble import ExtraTreesClassifier

import synthbench_jax as sb
from synthbench_jax.cli import main

DEFAULT_PIPELINE = sb.BenchPipeline(sb.TaskPrior())
SMALL_PRIOR = sb.TaskPrior(
    [sb.LinearDGP("high"), sb.AdditiveDGP("low")],
    weights=[3, 1],
    n_features=(2, 5),
    n_classes=(2, 4),
    missing=(0.1, 0.3),
)


@pytest.fixture(scope="module")
def batch():
    return DEFAULT_PIPELINE.replicates(3000, 400)


def assert_valid_tasks(batch):
    """Assert finite values, trailing zero padding, standardized columns and no empty class."""
    X, y, feature_mask, class_mask = map(
        np.asarray, (batch.X, batch.y, batch.feature_mask, batch.class_mask)
    )
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(batch.data))
    for mask in (feature_mask, class_mask):
        assert (mask[:, :-1] >= mask[:, 1:]).all() and mask[:, :2].all()
    assert not (X * ~feature_mask[:, None]).any()
    stds = X.std(axis=1)[feature_mask]
    assert stds.min() > 0.4 and stds.max() < 2.5 and abs(X.mean(axis=1)).max() < 0.6
    assert y.min() >= 0 and np.take_along_axis(class_mask, y, axis=1).all()
    assert np.stack([(y == k).any(axis=1) for k in range(10)], axis=1)[class_mask].all()


@pytest.mark.slow
def test_default_tasks_are_valid_and_cover_their_ranges(batch):
    assert_valid_tasks(batch)
    assert set(np.asarray(batch.feature_mask).sum(axis=1)) == set(range(2, 21))
    assert set(np.asarray(batch.class_mask).sum(axis=1)) == set(range(2, 11))
    family_proportions = np.bincount(batch.truth["family"]) / len(batch)
    np.testing.assert_allclose(
        family_proportions, np.array(DEFAULT_PIPELINE.dgp.weights) / 9, atol=0.025
    )
    quartiles = np.quantile(np.log10(batch.params.snr), [0, 0.25, 0.5, 0.75, 1])
    np.testing.assert_allclose(quartiles, [0, 0.5, 1, 1.5, 2], atol=0.06)


@pytest.mark.slow
def test_a_hundred_thousand_default_tasks_are_valid():
    for batch in DEFAULT_PIPELINE.batches(100_000, 400, random_state=1):
        assert_valid_tasks(batch)


@pytest.mark.slow
def test_a_fifth_of_the_columns_are_categorical(batch):
    X, feature_mask = np.sort(batch.X, axis=1), np.asarray(batch.feature_mask)
    distinct_counts = 1 + (np.diff(X, axis=1) > 0).sum(axis=1)[feature_mask]
    level_counts = np.asarray(batch.params.n_levels)[feature_mask]
    assert abs((level_counts > 0).mean() - 0.2) < 0.01 and set(level_counts) == {0, *range(2, 9)}
    assert (distinct_counts <= level_counts)[level_counts > 0].all()
    assert (distinct_counts > 350)[level_counts == 0].all()


@pytest.mark.slow
def test_proba_is_calibrated_for_every_family_that_provides_it(batch):
    proba, y, family = to_float64(batch.truth["proba"]), np.asarray(batch.y), batch.truth["family"]
    np.testing.assert_array_equal(batch.truth["has_proba"], family > 0)
    assert (
        not proba[family == 0].any() and not (proba * ~np.asarray(batch.class_mask)[:, None]).any()
    )
    for family_index in range(1, 7):
        probabilities = proba[family == family_index]
        np.testing.assert_allclose(probabilities.sum(axis=2), 1, atol=1e-5)
        one_hot = y[family == family_index][..., None] == np.arange(10)
        bins = np.digitize(probabilities, [1e-3, 0.01, *np.linspace(0.1, 0.9, 9), 0.99]).ravel()
        residual, variance = (
            np.bincount(bins, x.ravel())
            for x in (one_hot - probabilities, probabilities * (1 - probabilities))
        )
        assert (abs(residual) < 4 * np.sqrt(variance)).all()


@pytest.mark.slow
def test_proba_depends_only_on_the_observed_columns():
    members = [sb.FriedmanDGP(), sb.TreeDGP(features=sb.AR1(0.8))]
    prior = sb.TaskPrior(members, n_features=(1, 3), n_classes=3, categorical=1)
    is_monotone = []
    for task in sb.BenchPipeline(prior).replicates(60, 300):
        _, first_indices, inverse = np.unique(
            task.X, axis=0, return_index=True, return_inverse=True
        )
        np.testing.assert_array_equal(
            task.truth["proba"], task.truth["proba"][first_indices][inverse.ravel()]
        )
        if task.truth["family"] == 0 and task.feature_mask.sum() == 1 and len(first_indices) > 3:
            is_monotone.append(abs(np.corrcoef(task.X[:, 0], task.y)[0, 1]) > 0.7)
    assert 0 <= np.mean(is_monotone) < 0.5


@pytest.mark.slow
def test_tasks_are_learnable(batch):
    accuracy_gains = []
    for task in batch[:100]:
        X, y = task.X[:, task.feature_mask], task.y
        model = ExtraTreesClassifier(20, random_state=0).fit(X[:280], y[:280])
        accuracy_gains.append(
            model.score(X[280:], y[280:]) - np.mean(y[280:] == np.bincount(y[:280]).argmax())
        )
    assert np.mean(np.array(accuracy_gains) > 0) >= 0.8 and np.std(accuracy_gains) > 0.08


@pytest.mark.slow
def test_regression_tasks_have_their_snr_and_accept_a_user_defined_function():
    user_dgp = sb.FunctionDGP(lambda X: X[:, 0] - 2 * X[:, 2], features=sb.Covariance(np.eye(3)))
    prior = sb.TaskPrior([user_dgp], n_features=(3, 6), n_classes=None, snr=4, categorical=0)
    tasks = sb.BenchPipeline(prior).replicates(20, 4000)
    assert set(np.asarray(tasks.feature_mask).sum(axis=1)) == {3, 4, 5, 6}
    for task in tasks:
        coef = np.linalg.lstsq(np.c_[to_float64(task.X), np.ones(4000)], task.truth["mean"])[0]
        np.testing.assert_array_equal(abs(coef[:6]) > 1e-4, prior.importances(task.params) > 0)
        assert (abs(coef[:6]) > 1e-4).sum() == 2
        assert np.var(task.y - task.truth["mean"]) == pytest.approx(0.2, rel=0.1)
    assert to_float64(tasks.truth["mean"]).var(axis=1).mean() == pytest.approx(0.8, rel=0.05)
    assert tasks[0].metadata["noise_variance"] == pytest.approx(0.2)


@pytest.mark.slow
def test_a_member_that_generates_labels_keeps_them():
    prior = sb.TaskPrior([sb.GeometricDGP(shuffle_features=True)], n_features=(2, 6), categorical=0)
    for task in sb.BenchPipeline(prior).replicates(5, 300):
        X = task.X[:, np.asarray(prior.importances(task.params)) > 0]
        assert (task.class_mask.sum(), X.shape[1], task.truth["has_proba"]) == (2, 2, False)
        assert (
            ExtraTreesClassifier(20).fit(X[:200], task.y[:200]).score(X[200:], task.y[200:]) > 0.9
        )


@pytest.mark.slow
def test_a_non_finite_function_raises():
    prior = sb.TaskPrior([sb.FunctionDGP(lambda X: jnp.log(X[:, 0]))], n_features=2, n_classes=None)
    with pytest.raises(ValueError, match=r"drew FunctionDGP.*NaN"):
        prior.generate(10)
    data = prior(KEY, 10)
    assert not data.params.ok and not data.truth["has_mean"] and not data.truth["mean"].any()


@pytest.mark.slow
def test_missing_values_and_corruptors_do_not_affect_padded_columns_or_classes():
    pipeline = sb.BenchPipeline(
        SMALL_PRIOR, [sb.MeasurementNoiseCorruptor()], [sb.LabelNoiseCorruptor(0.5)]
    )
    tasks = pipeline.replicates(100, 100, n_test=20)
    assert_same_data(tasks[3], pipeline.run(100, replicate=3, n_test=20))
    for task in tasks:
        missing_rates = np.isnan(task.X).mean(axis=0)
        np.testing.assert_allclose(
            missing_rates, task.params.missing_rate * task.feature_mask, atol=0.0051
        )
        assert 0.1 <= task.params.missing_rate <= 0.3 and np.isfinite(task.X_clean).all()
        assert (task.y != task.y_clean).sum() == 50
        for data in (task, task.test):
            assert not data.X[:, ~data.feature_mask].any() and data.class_mask[data.y].all()
    with pytest.raises(ValueError, match="beyond a task's padding"):
        sb.BenchPipeline(SMALL_PRIOR, [sb.CollinearityCorruptor()]).run(10)


@pytest.mark.slow
def test_tasks_work_with_files_the_cli_studies_and_replay(tmp_path, capsys):
    pipeline = sb.BenchPipeline(SMALL_PRIOR)
    tasks = pipeline.replicates(6, 30, n_test=10)
    assert_same_data(
        tasks, jax.vmap(lambda i: SMALL_PRIOR(sb.replicate_key(0, i), 30))(jnp.arange(6))
    )
    assert sb.BenchPipeline.from_metadata(tasks.metadata) == pipeline
    tasks.to_npz(tmp_path / "t.npz")
    tasks.to_parquet(tmp_path / "t.parquet")
    loaded = sb.Replicates.from_npz(tmp_path / "t.npz")
    for actual, expected in zip(*(jax.tree.leaves(x.data) for x in (loaded, tasks)), strict=True):
        np.testing.assert_array_equal(actual, expected)
    assert sb.Replicates.from_parquet(tmp_path / "t.parquet").X_clean is None
    error = 1 - SMALL_PRIOR.sample(KEY, tasks[0].params, 50_000).truth["proba"].max(axis=1).mean()
    assert tasks[0].metadata["bayes_error_analytic"] == pytest.approx(float(error), abs=0.005)

    def describe_task(key, data):
        return {"feature_count": data.feature_mask.sum(), "family": data.test.truth["family"]}

    methods = {"jax": describe_task, "host": sb.host(describe_task)}
    rows = sb.simulate(SMALL_PRIOR, methods, 6, 30, n_test=10).to_pandas()
    assert rows.feature_count.tolist() == 2 * tasks.feature_mask.sum(axis=1).tolist()

    options = ["--set", 'dgps=[{"key": "tree"}]', "--set", "n_features=[2, 4]", "--test", "5"]
    for name, extra_arguments in [("prior", options), ("structural", [])]:
        for path in (tmp_path / f"{name}.npz", tmp_path / f"{name}.csv"):
            assert (
                main(["generate", name, *extra_arguments, "-o", str(path)])
                == main(["replay", str(path)])
                == 0
            )
    assert capsys.readouterr().out.count("match its replay") == 4


@pytest.mark.slow
def test_options_can_be_traced_and_snr_is_differentiable():
    def compute_noise_variance(snr):
        prior = sb.TaskPrior([sb.LinearDGP()] * 2, n_features=3, n_classes=None, snr=snr)
        data = jax.vmap(lambda key: prior(key, 2000))(jax.random.split(KEY, 4))
        return jnp.var(data.y - data.truth["mean"])

    assert float(jax.grad(compute_noise_variance)(3.0)) == pytest.approx(-1 / 16, rel=0.05)
    init_params = jax.jit(
        lambda weights, missing: SMALL_PRIOR.replace(weights=weights, missing=missing).init(KEY)
    )
    assert [init_params(weights, 0.1).family for weights in [(1.0, 0.0), (0.0, 1.0)]] == [0, 1]
    assert init_params((1.0, 1.0), 0.1).ok
    assert not init_params((0.0, 0.0), 0.1).ok and not init_params((1.0, 1.0), 1.2).ok


@pytest.mark.case_table(quick=1, slow=2)
@pytest.mark.parametrize(
    "make_dgp",
    [
        lambda **options: sb.AdditiveDGP(**options),
        lambda **options: sb.LinearDGP(**options),
        lambda **options: sb.GeometricDGP(shape="spirals", **options),
        lambda **options: sb.TreeDGP("high", snr=3, **options),
        lambda **options: sb.StructuralDGP(**options),
    ],
    ids=["ordinal", "softmax", "geometric", "tree", "structural"],
)
def test_a_traced_class_weight_of_zero_gives_an_empty_class(make_dgp):
    @jax.jit
    def sample_labels(class_weight):
        dgp = make_dgp(n_classes=4, class_weight=tuple(class_weight), random_state=0)
        data = dgp(KEY, 20_000, 3)
        if dgp.key == "structural":
            return data.y, None, None
        conditional = dgp.conditional(data.params, data.X[:50])
        return data.y, dgp.proba(data.params, data.X[:50]), conditional.log_prob(data.y[:50])

    for class_weight in np.float32(
        [[0, 0.3, 0, 0.7], [0.6, 0.4, 0, 0], [0, 0, 1, 0], [0.2, 0, 0, 0.8]]
    ):
        y, proba, log_probs = sample_labels(class_weight)
        proportions = np.bincount(y, minlength=4) / len(y)
        np.testing.assert_allclose(proportions, class_weight, atol=0.012)
        assert not proportions[class_weight == 0].any()
        if proba is not None:
            assert not np.asarray(proba)[:, class_weight == 0].any()
            label_probabilities = to_float64(proba)[np.arange(50), y[:50]]
            np.testing.assert_allclose(log_probs, special.xlogy(1, label_probabilities), atol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dgps": []}, "must not be empty"),
        ({"dgps": [sb.LinearDGP]}, r"dgps\[0\] must be a DGP"),
        ({"dgps": [sb.LinearDGP(snr=2)]}, "sets snr"),
        ({"dgps": [sb.LinearDGP(outcome=sb.Logistic())]}, "sets outcome"),
        ({"dgps": [sb.CausalDGP(0, 1)]}, "cannot draw tasks"),
        ({"dgps": [SMALL_PRIOR]}, "a prior itself"),
        ({"dgps": [sb.GeometricDGP()], "n_classes": None}, "2 classes of its own"),
        ({"weights": [1, 2]}, "one number for each of the 7"),
        ({"n_features": (5, 2)}, "in that order"),
        ({"n_features": (2, 5000)}, "at most 4,096 nodes"),
        ({"n_classes": (1, 3)}, "between 2 and 32"),
        ({"snr": 0}, "snr must be a number in"),
        ({"missing": (0, 1)}, "missing must be a number in"),
    ],
)
def test_invalid_options_raise(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sb.TaskPrior(**options)


def test_n_features_must_match_the_prior():
    with pytest.raises(ValueError, match="tasks have 20 columns"):
        DEFAULT_PIPELINE.run(10, 5)
