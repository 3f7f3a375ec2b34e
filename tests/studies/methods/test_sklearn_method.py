"""`wrap_estimator`: scores against scikit-learn's metrics, excess losses, seeds and checkpoints."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special
from sklearn import cluster, compose, dummy, ensemble, linear_model, metrics, pipeline, tree

import synthbench_jax as sb

COEF = np.array([1.0, -0.5])
REGRESSION = sb.LinearDGP(coef=COEF, noise_std=1)


def simulate_model(condition, model, n_replicates=2, **options):
    methods = {"model": sb.wrap_estimator(model)}
    return sb.simulate(condition, methods, n_replicates, 40, n_test=60, **options).to_pandas()


def fit_replicate(condition, model):
    """Return `model` fitted to replicate 1, with that replicate's test rows and their X and y."""
    data = condition.run(40, random_state=0, replicate=1, n_test=60)
    model.fit(np.asarray(data.X, float), np.asarray(data.y))
    return model, data.test, np.asarray(data.test.X, float), np.asarray(data.test.y)


def test_regression_scores_match_manual_calculations():
    condition = sb.BenchPipeline(
        REGRESSION, [sb.CollinearityCorruptor(), sb.MeasurementNoiseCorruptor()]
    )
    row = simulate_model(condition, linear_model.Ridge()).iloc[1]
    model, test, X, y = fit_replicate(condition, linear_model.Ridge())
    mse = metrics.mean_squared_error(y, model.predict(X))
    bayes_mse = metrics.mean_squared_error(y, np.asarray(test.X_clean) @ COEF)
    expected = [mse, model.score(X, y), mse - bayes_mse]
    assert row[["mse", "r2", "excess_mse"]].tolist() == pytest.approx(expected, abs=1e-5)


def test_binary_scores_include_label_noise():
    dgp = sb.LinearDGP(coef=COEF, outcome=sb.Logistic(intercept=-1))
    condition = sb.BenchPipeline(dgp, label_corruptors=[sb.LabelNoiseCorruptor(0.2)])
    methods = {
        "tree": sb.wrap_estimator(tree.DecisionTreeClassifier(max_depth=3, random_state=1)),
        "margin": sb.wrap_estimator(linear_model.RidgeClassifier()),
        "regressor": sb.wrap_estimator(dummy.DummyRegressor(strategy="constant", constant=0.5)),
    }
    frame = sb.simulate(condition, methods, 2, 40, n_test=60).to_pandas()
    rows = frame.query("replicate == 1").set_index("method")
    model, _, X, y = fit_replicate(condition, methods["tree"].function.model)
    bayes_proba = 0.2 + 0.6 * special.expit(X @ COEF - 1)
    error, log_loss = 1 - model.score(X, y), metrics.log_loss(y, model.predict_proba(X))
    expected = {
        "error": error,
        "log_loss": log_loss,
        "auc": metrics.roc_auc_score(y, model.predict_proba(X)[:, 1]),
        "excess_error": error - np.mean((bayes_proba > 0.5) != y),
        "excess_log_loss": log_loss - metrics.log_loss(y, bayes_proba),
    }
    assert rows.loc["tree", list(expected)].to_dict() == pytest.approx(expected, abs=1e-6)
    model, *_ = fit_replicate(condition, linear_model.RidgeClassifier())
    assert rows.auc["margin"] == pytest.approx(metrics.roc_auc_score(y, model.decision_function(X)))
    assert np.isnan(rows.log_loss["margin"])
    bayes_brier_score = metrics.brier_score_loss(y, bayes_proba)
    assert rows.excess_mse["regressor"] == pytest.approx(0.25 - bayes_brier_score, abs=1e-6)


@pytest.mark.slow
def test_multiclass_scores_match_manual_calculations():
    condition = sb.BenchPipeline(sb.LinearDGP(task_type="classification", n_classes=3))
    row = simulate_model(condition, linear_model.LogisticRegression()).iloc[1]
    model, test, X, y = fit_replicate(condition, linear_model.LogisticRegression())
    proba, bayes_proba = model.predict_proba(X), np.asarray(condition.dgp.proba(test.params, X))
    assert row.auc == pytest.approx(metrics.roc_auc_score(y, proba, multi_class="ovr"))
    expected = metrics.log_loss(y, proba) + np.log(bayes_proba[np.arange(60), y]).mean()
    assert row.excess_log_loss == pytest.approx(expected, abs=1e-5)


def test_missing_labels_are_dropped_and_an_absent_class_has_probability_zero():
    X = np.zeros((4, 1))
    test = sb.Dataset(X, np.array([0, 1, 2, -1]), n_classes=3)
    data = sb.Dataset(X, np.array([0, 2, 2, -1]), n_classes=3, test=test)
    scores = sb.wrap_estimator(dummy.DummyClassifier())(0, data)
    log_loss = -np.log([1 / 3, 2.0**-52, 2 / 3]).mean()
    assert scores == pytest.approx({"error": 2 / 3, "log_loss": log_loss, "auc": 0.5})


def test_named_columns_arrive_in_a_dataframe():
    X, names = np.random.default_rng(0).normal(size=(9, 2)), ("dose", "age")
    data = sb.Dataset(X, X[:, 1], feature_names=names)
    selector = compose.make_column_transformer(("passthrough", ["age"]))
    method = sb.wrap_estimator(pipeline.make_pipeline(selector, linear_model.LinearRegression()))
    assert method(0, data.replace(test=data))["r2"] == pytest.approx(1)


def test_only_unset_seeds_come_from_the_replicate():
    trees = [tree.ExtraTreeRegressor(random_state=seed) for seed in (None, None, 7)]
    model = ensemble.VotingRegressor(list(zip("abc", trees, strict=True)))
    clone = sb.wrap_estimator(model).function._clone_model(2**32 - 1)
    assert [x.random_state for _, x in clone.estimators] == [2**32 - 1, 0, 7]
    assert [x.random_state for x in trees] == [None, None, 7]


class ShiftedTargets(sb.BaseLabelCorruptor):
    def apply(self, key, y, data):
        return y + jnp.abs(y)


@pytest.mark.slow
def test_excess_is_present_exactly_if_the_conditional_distribution_is_known():
    graph = sb.GraphDGP({"x": sb.dist.Normal(), "y": lambda x: sb.dist.Normal(x, 1)})
    conditions = {
        "graph": graph,
        "shifted": sb.BenchPipeline(REGRESSION, label_corruptors=[ShiftedTargets()]),
        "noisy": sb.BenchPipeline(REGRESSION, label_corruptors=[sb.LabelNoiseCorruptor()]),
        "causal": sb.CausalDGP(REGRESSION, 0.5),
    }
    frame = simulate_model(conditions, linear_model.Ridge())
    assert frame.ok.all() and frame.mse.notna().all()
    assert set(frame.condition[frame.excess_mse.notna()]) == {"noisy", "causal"}


def test_a_method_that_calls_a_wrapped_model_gets_the_excess():
    wrapped = sb.wrap_estimator(linear_model.Ridge())
    methods = {"direct": wrapped, "nested": sb.host(lambda seed, data: wrapped(seed, data))}
    frame = sb.simulate(REGRESSION, methods, 2, 40, n_test=60).to_pandas()
    direct, nested = frame.excess_mse.to_numpy().reshape(2, 2)
    assert direct.tolist() == nested.tolist()


@pytest.mark.slow
def test_results_are_the_same_on_workers_and_after_resuming(tmp_path):
    model = ensemble.ExtraTreesRegressor(3)
    expected = simulate_model(REGRESSION, model, 9)
    simulate_model(REGRESSION, model, 4, checkpoint=tmp_path)
    assert simulate_model(REGRESSION, model, 9, checkpoint=tmp_path, n_jobs=2).equals(expected)
    with pytest.raises(ValueError, match="model"):
        simulate_model(REGRESSION, ensemble.ExtraTreesRegressor(4), 9, checkpoint=tmp_path)


@pytest.mark.parametrize(
    "model", [linear_model.Ridge, "ridge", pipeline.FeatureUnion([]), cluster.KMeans()]
)
def test_an_object_that_is_not_a_model_raises(model):
    with pytest.raises(TypeError, match="model must be an instance"):
        sb.wrap_estimator(model)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"test": None}, "pass n_test"),
        ({"extras": {"event": np.ones(4)}}, "censored survival times"),
        ({}, "classifier, but y has no classes"),
    ],
)
def test_unsuitable_data_raises(changes, message):
    data = sb.Dataset(np.zeros((4, 1)), np.ones(4))
    with pytest.raises(ValueError, match=message):
        sb.wrap_estimator(dummy.DummyClassifier())(0, data.replace(**{"test": data, **changes}))


def test_misplaced_arguments_get_a_hint():
    with pytest.raises(TypeError, match="use wrap_estimator"):
        sb.simulate(REGRESSION, {"ridge": linear_model.Ridge()}, 2, 40)
    with pytest.raises(TypeError, match="Pass it in label_corruptors="):
        sb.BenchPipeline(REGRESSION, [sb.LabelNoiseCorruptor()])
