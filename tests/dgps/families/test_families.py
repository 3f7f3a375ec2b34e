"""Each DGP's function and importances against an independent float64 NumPy implementation."""

import json

import jax
import numpy as np
import pytest
from brute_force import COMPONENTS
from helpers import KEY, to_float64
from scipy import integrate, special, stats
from user_components import evaluate_wave

import synthbench_jax as sb

LEVELS = ["low", "medium", "high"]


def generate_data(dgp, n=200, p=7, seed=0):
    return sb.BenchPipeline(dgp).run(n, p, seed)


@pytest.mark.case_table(quick=1)
@pytest.mark.parametrize(("layer_count", "K"), [(0, 2), (3, 4)])
def test_neural_signal_importances_and_probabilities_match_numpy(layer_count, K):
    dgp = sb.RandomNeuralDGP(layer_count, 16, "classification", n_classes=K)
    data = generate_data(dgp)
    params = data.params.replace(biases=tuple(b + 0.1 for b in data.params.biases))
    h = to_float64(data.X)
    for i, (weight, bias) in enumerate(zip(params.weights, params.biases, strict=True)):
        assert 0.7 < np.abs(weight).max() / np.sqrt(6 / len(weight)) <= 1
        h = (np.tanh(h) if i else h) @ to_float64(weight) + bias
    np.testing.assert_allclose(dgp.signal(params, data.X), h.squeeze(), atol=1e-5)
    squares = (to_float64(params.weights[0]) ** 2).sum(1)
    np.testing.assert_allclose(dgp.importances(params), squares / squares.sum(), rtol=1e-5)

    noise_std = float(params.noise_std)
    new_signal = to_float64(dgp.sample(KEY, data.params, 50_000).signal)
    assert noise_std == pytest.approx(0.1 * np.sqrt(new_signal.var(0).mean()), rel=0.15)
    if K == 2:
        expected = stats.norm.cdf(np.c_[params.cuts - h, h - params.cuts] / noise_std)
    else:
        expected = special.softmax((h + params.offsets) / (noise_std * np.sqrt(6) / np.pi), axis=1)
    np.testing.assert_allclose(dgp.proba(params, data.X), expected, rtol=2e-3, atol=1e-25)


@pytest.mark.parametrize(
    ("level", "m", "count"), [("low", 2, 2), ("medium", 3, 8), ("high", 7, 42)]
)
def test_polynomial_signal_is_the_sum_of_its_terms(level, m, count):
    dgp = sb.PolynomialDGP(level)
    data, terms = generate_data(dgp), dgp.terms(7)
    assert len(set(terms)) == count
    expected = np.stack([to_float64(data.X)[:, term].prod(1) for term in terms], 1) @ to_float64(
        data.params.coef
    )
    np.testing.assert_allclose(data.signal, expected, rtol=1e-5, atol=2e-5)
    importances = list(data.metadata["signal_feature_importances"].values())
    assert importances == [pytest.approx(1 / m, abs=1e-15)] * m + [0.0] * (7 - m)


def test_polynomial_support_follows_its_coefficients():
    dgp = sb.PolynomialDGP("high")
    coef = np.float32([term == (1, 3) for term in dgp.terms(4)])
    params = dgp.init(KEY, 4).replace(coef=coef)
    assert dgp.support(params).tolist() == [False, True, False, True]
    assert dgp.importances(params).tolist() == [0, 0.5, 0, 0.5]


def test_linear_and_sparse_coefficients_follow_the_complexity():
    for level, count, sigma in zip(LEVELS, [2, 5, 11], [0.1, 0.5, 1], strict=True):
        data = generate_data(sb.LinearDGP(level), p=11)
        assert np.flatnonzero(data.params.coef).tolist() == list(range(count))
        assert data.params.noise_std == np.float32(sigma)
        np.testing.assert_allclose(data.signal, to_float64(data.X) @ data.params.coef, atol=1e-5)
    low, high = (sb.SparseDGP(3, level).init(KEY, 7).coef for level in ("low", "high"))
    assert np.count_nonzero(low) == 3
    np.testing.assert_allclose(low, 10 * high, rtol=1e-6)


def iter_effective_splits(params, node=0, level=1, intervals=None):
    """Yield (feature, level) for each split whose two branches are both reachable."""
    intervals = intervals or {}
    if node < len(params.thresholds):
        j, threshold = params.split_features[node], params.thresholds[node]
        low, high = intervals.get(j, (-np.inf, np.inf))
        if low < threshold < high:
            yield j, level
        if threshold > low:
            yield from iter_effective_splits(
                params, 2 * node + 1, level + 1, {**intervals, j: (low, min(high, threshold))}
            )
        if threshold < high:
            yield from iter_effective_splits(
                params, 2 * node + 2, level + 1, {**intervals, j: (max(low, threshold), high)}
            )


def test_tree_signal_and_importances_match_a_traversal():
    for data in sb.BenchPipeline(sb.TreeDGP("high")).replicates(8, 100, 3):
        params, node = data.params, np.zeros(100, int)
        for _ in range(5):
            is_right = data.X[np.arange(100), params.split_features[node]] > params.thresholds[node]
            node = 2 * node + 1 + is_right
        np.testing.assert_array_equal(data.signal, params.leaves[node - 31])
        expected_weights = np.zeros(3)
        for j, level in iter_effective_splits(params):
            expected_weights[j] += 1 / level
        importances = list(data.metadata["signal_feature_importances"].values())
        np.testing.assert_allclose(
            importances, expected_weights / expected_weights.sum(), rtol=1e-5
        )


@pytest.mark.case_table(quick=1)
@pytest.mark.parametrize(("level", "std"), [("low", 1), ("medium", 1), ("high", 1), ("medium", 2)])
def test_additive_signal_and_importances_match_numpy(level, std):
    dgp = sb.AdditiveDGP(level, features=None if std == 1 else sb.Covariance(std**2 * np.eye(60)))
    data = generate_data(dgp, p=60)
    assert set(data.params.components) == set(range(len(dgp.pool)))
    functions = [COMPONENTS[dgp.pool[index]] for index in data.params.components]
    weights = to_float64(data.params.weights)
    expected = np.stack([g(to_float64(data.X[:, j])) for j, g in enumerate(functions)], 1) @ weights
    np.testing.assert_allclose(data.signal, expected, rtol=1e-5, atol=2e-5)

    z = np.linspace(-9, 9, 400_000)
    density = stats.norm.pdf(z)
    moments = [
        [integrate.trapezoid(g(std * z) ** k * density, z) for k in (1, 2)] for g in functions
    ]
    variances = weights**2 * [second - first**2 for first, second in moments]
    np.testing.assert_allclose(
        dgp.importances(data.params)[:30], variances / variances.sum(), rtol=5e-4
    )


@pytest.mark.parametrize(
    ("function", "std", "noise_std"), [(1, 23.8265**0.5, 1), (2, 378.7, 125), (3, 0.3165, 0.1)]
)
def test_friedman_inputs_and_signal_match_the_published_formulas(function, std, noise_std):
    dgp = sb.FriedmanDGP(function)
    data = generate_data(dgp, 100_000)
    x = to_float64(data.X).T
    ranges = (
        [(0, 1)] * 5 if function == 1 else [(0, 100), (40 * np.pi, 560 * np.pi), (0, 1), (1, 11)]
    )
    for column, (low, high) in zip(x, ranges, strict=False):
        assert stats.kstest(column, "uniform", (low, high - low)).pvalue > 0.001
    assert stats.kstest(x[-1], "norm").pvalue > 0.001
    if function == 1:
        expected = 10 * np.sin(np.pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4]
        assert expected.mean() == pytest.approx(14.4133, abs=0.05)
    else:
        reactance = x[1] * x[2] - 1 / (x[1] * x[3])
        expected = np.hypot(x[0], reactance) if function == 2 else np.arctan(reactance / x[0])
    np.testing.assert_allclose(data.signal, expected, rtol=1e-5, atol=1e-5)
    assert data.params.noise_std == np.float32(noise_std)
    assert float(sb.signal_variance(dgp, data.params)) ** 0.5 == pytest.approx(
        std, rel=1e-3 if function > 1 else 1e-5
    )


def test_geometric_points_lie_on_their_curves():
    def sample_complex_points(shape, K):
        data = generate_data(sb.GeometricDGP(shape, n_classes=K, noise_std=1e-6), 3000, 2)
        return to_float64(data.X) @ [1, 1j], data.y

    z, y = sample_complex_points("moons", 2)
    arc = np.where(y == 0, z, 1 + 0.5j - z)
    np.testing.assert_allclose(np.abs(arc), 1, atol=1e-5)
    assert stats.kstest(np.angle(arc), "uniform", (0, np.pi)).pvalue > 0.001
    z, y = sample_complex_points("circles", 3)
    np.testing.assert_allclose(np.abs(z), 0.5 + 0.25 * y, atol=1e-5)
    z, y = sample_complex_points("spirals", 3)
    np.testing.assert_allclose(
        z, np.abs(z) * np.exp(4j * np.pi * np.abs(z) + 2j * np.pi * y / 3), atol=1e-4
    )
    assert stats.kstest(np.abs(z), "uniform").pvalue > 0.001


def test_geometric_counts_are_exact_and_rows_are_shuffled():
    dgp = sb.GeometricDGP("circles", n_classes=3, class_weight=(0.1, 0.2, 0.7))
    y = np.asarray(sb.BenchPipeline(dgp).replicates(4000, 30, 2).y)
    assert all(np.bincount(row).tolist() == [3, 6, 21] for row in y)
    np.testing.assert_allclose((y == 2).mean(0), 0.7, atol=0.03)
    assert generate_data(sb.GeometricDGP(class_weight=0.2), 100, 2).y.sum() == 20


def test_rings_have_the_rice_posterior():
    dgp = sb.GeometricDGP("circles", "low")
    X = np.random.default_rng(0).uniform(-1.2, 1.2, (500, 2))
    r = np.hypot(*X.T)[:, None]
    radii = np.array([0.5, 1])
    log_density = -((r - radii) ** 2) / (2 * 0.05**2) + np.log(special.i0e(r * radii / 0.05**2))
    np.testing.assert_allclose(
        dgp.proba(dgp.init(KEY, 2), X), special.softmax(log_density, 1), atol=1e-4
    )


def test_signal_is_differentiable_in_the_weights():
    dgp = sb.LinearDGP("high")
    data = dgp(KEY, 50, 3)
    gradient = jax.grad(lambda params: dgp.signal(params, data.X).sum())(data.params)
    np.testing.assert_allclose(gradient.coef, to_float64(data.X).sum(0), rtol=1e-5)


ACTIVATIONS = {
    "relu": lambda h: np.maximum(h, 0),
    "gelu": lambda h: h * stats.norm.cdf(h),
    "sin": np.sin,
    "tanh": np.tanh,
}


@pytest.mark.case_table(slow=2)
@pytest.mark.parametrize(
    ("activation", "bias_std"), [("relu", 0), ("tanh", 0.5), ("gelu", 0), ("sin", 0)]
)
def test_other_activations_calibrate_class_proportions_and_noise(activation, bias_std):
    options = {
        "activation": activation,
        "bias_std": bias_std,
        "n_informative": 3,
        "random_state": 2,
    }
    dgp = sb.RandomNeuralDGP(class_weight=0.15, target_bayes_error=0.05, **options)
    data = generate_data(dgp, 200_000)
    h, params = to_float64(data.X[:, :3]), data.params
    for i, (weight, bias) in enumerate(zip(params.weights, params.biases, strict=True)):
        h = (ACTIVATIONS[activation](h) @ weight if i else h @ weight[:3]) + bias
    np.testing.assert_allclose(data.signal, h[:, 0], atol=2e-5)
    assert np.concatenate(params.biases).std() == pytest.approx(bias_std, rel=0.25)
    assert dgp.support(params).tolist() == [True] * 3 + [False] * 4
    assert 1.3 < np.abs(params.weights[0]).max() <= 2**0.5
    is_odd = np.allclose(dgp.signal(params, -data.X[:99]), -data.signal[:99], atol=1e-4)
    assert is_odd == (activation == "sin")
    assert data.y.mean() == pytest.approx(0.15, abs=0.006)
    assert ((data.signal > params.cuts) != data.y).mean() == pytest.approx(0.05, abs=0.005)
    noisy = generate_data(sb.RandomNeuralDGP(snr=3, **options), 200_000)
    assert to_float64(noisy.signal).var() / (
        to_float64(noisy.y) - noisy.signal
    ).var() == pytest.approx(3, rel=0.04)
    multiclass_data = generate_data(
        sb.RandomNeuralDGP(n_classes=3, class_weight=(0.1, 0.2, 0.7), **options), 200_000
    )
    np.testing.assert_allclose(
        np.bincount(multiclass_data.y) / 200_000, [0.1, 0.2, 0.7], atol=0.008
    )


def test_a_polynomial_with_fixed_terms_evaluates_and_replays():
    coef = {(2, 2, 2): -0.5, (0,): 1.0, (1, 0): 2.0, (): 3.0, (4,): 0.0}
    dgp = sb.PolynomialDGP(coef=coef)
    data = generate_data(dgp)
    x = to_float64(data.X).T
    assert jax.tree.map(lambda leaf: leaf, dgp).terms() == list(coef)
    np.testing.assert_allclose(data.signal, 3 + x[0] + 2 * x[0] * x[1] - x[2] ** 3 / 2, atol=1e-5)
    assert data.metadata["snr"] == pytest.approx((1 + 4 + 15 / 4) / 0.25)
    assert dgp.support(data.params).tolist() == [True] * 3 + [False] * 4
    np.testing.assert_array_equal(sb.replay(json.loads(json.dumps(data.metadata))).y, data.y)
    for invalid_coef, message in [
        ({(0, 1): 1, (1, 0): 2}, "twice"),
        ([1, 2], "each term"),
        ({(-1,): 1}, "at least 0"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            sb.PolynomialDGP(coef=invalid_coef)


def test_a_user_defined_function_has_its_signal_importances_and_snr():
    dgp = sb.FunctionDGP(evaluate_wave, shuffle_features=True)
    data = generate_data(dgp)
    x = to_float64(data.X).T[data.params.columns]
    importances = to_float64(dgp.importances(data.params))[data.params.columns]
    np.testing.assert_allclose(data.signal, np.sin(x[0]) * x[1], atol=1e-5)
    assert (importances > 0).tolist() == [True, True, False, True, False, False, False]
    np.testing.assert_allclose(importances[:2], 0.5, atol=0.04)
    assert data.metadata["snr"] == pytest.approx((1 - np.exp(-2)) / 2 / 0.25, rel=0.01)
    with pytest.raises(ValueError, match=r"must return shape \((\d+),\) .* \1 rows, got \(\1, 1\)"):
        generate_data(sb.FunctionDGP(lambda X: X[:, :1]))
    with pytest.raises(ValueError, match="more than n_features=3"):
        generate_data(dgp, p=3)


@pytest.mark.case_table(quick=1)
@pytest.mark.parametrize(
    "dgp",
    [
        sb.FriedmanDGP(1),
        sb.FriedmanDGP(2),
        sb.GeometricDGP(class_weight=0.2),
        sb.GeometricDGP("spirals", n_classes=3),
    ],
    ids=repr,
)
def test_matched_padding_has_the_inputs_distribution(dgp):
    data, m = generate_data(dgp.replace(shuffle_features=True), 20_000, 11), dgp.min_features()
    x = to_float64(data.X).T[data.params.columns]
    for j in range(m, 11):
        assert stats.ks_2samp(x[j], x[j % m]).pvalue > 1e-4
    assert np.abs(np.corrcoef(x, data.y) - np.eye(12))[m:11].max() < 0.03


def test_a_function_that_mixes_rows_or_uses_numpy_raises():
    dgp = sb.FunctionDGP(lambda X: (X[:, 0] - X[:, 0].mean()) / X[:, 0].std())
    with pytest.raises(ValueError, match="each row alone"):
        dgp.generate(20, 3)
    with pytest.raises(TypeError, match=r"jax\.numpy"):
        sb.FunctionDGP(lambda X: np.sin(X[:, 0])).generate(20, 3)


def test_an_incomplete_row_gets_no_response():
    X = np.array([[0.5, 1], [np.nan, 1]], np.float32)
    for dgp in (sb.TreeDGP("low", "classification"), sb.GeometricDGP()):
        assert (dgp.respond(KEY, dgp.init(KEY, 2), X).y >= 0).tolist() == [True, False]
