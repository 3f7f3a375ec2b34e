"""The plots. Names such as `$\\bad{` and `_ols` check that matplotlib draws labels literally."""

import itertools

import matplotlib.pyplot as plt
import numpy as np
import pytest
from shared_study import PIPELINE, fit_ols

import synthbench_jax as sb
from synthbench_jax import plots


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def study():
    return sb.simulate({r"$\bad{": PIPELINE, "b": PIPELINE}, {"_ols": fit_ols}, 200, 12, 3)


def test_the_curve_is_the_true_function():
    data = PIPELINE.run(50, 3)
    x, f = plots.plot_dataset(PIPELINE.dgp, data, 2).lines[0].get_data()
    np.testing.assert_allclose(f, np.median(data.X[:, 0]) - 2 * x, atol=1e-5)


def test_the_heat_map_shows_the_true_decision_boundary():
    dgp = sb.LinearDGP(task_type="classification", coef=[0, 1, 1])
    ax = plots.plot_dataset(dgp, dgp.generate(50, 3))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("feature_1", "feature_2")
    mesh = ax.collections[0]
    corner_sums = mesh.get_coordinates()[:-1, :-1].sum(-1)
    assert ((corner_sums > 0) == mesh.get_array()).mean() > 0.98


def test_plot_measure_draws_monte_carlo_intervals_and_literal_labels(study):
    ax = plots.plot_measure(study, "coverage", 1)
    ax.figure.canvas.draw()
    row = study.summary().query("measure == 'coverage' and quantity == 1").iloc[0]
    bar = ax.containers[0].lines[2][0].get_segments()[0][:, 1]
    np.testing.assert_allclose(bar, [row.value - 1.96 * row.mcse, row.value + 1.96 * row.mcse])
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["_ols"]
    with pytest.raises(ValueError, match=r"measure must be one of.*coverage"):
        plots.plot_measure(study, "power")


def test_the_zip_plot_changes_color_at_the_coverage(study):
    covering, missing = (
        collection.get_segments() for collection in plots.plot_zip(study, condition="b").collections
    )
    coverage = study.summary().query("measure == 'coverage'").value.iloc[0]
    assert (len(covering), len(covering) + len(missing)) == (round(200 * coverage), 200)
    assert covering[-1][0, 1] < 100 * coverage < missing[0][0, 1]
    with pytest.raises(ValueError, match=r"also varies in .*condition"):
        plots.plot_zip(study)


@pytest.fixture(scope="module")
def factorial_study():
    def make_dgp(snr, **_):
        return sb.LinearDGP(snr=snr)

    conditions = sb.grid(
        make_dgp, snr=[0.1, 0.3, 1, 3, 10], b=[0, 1, 2, 3], **{"$k{": ["$a{", "b", "c"]}
    )
    methods = {
        name: sb.host(lambda seed, data: {"noise": data.params.noise_std}) for name in ("$m{", "_n")
    }
    return sb.simulate(conditions, methods, 2, 12, 3)


def test_each_panel_shows_its_cells_on_a_numeric_axis(factorial_study):
    axes = plots.plot_measure(factorial_study, "noise", x="snr", row="$k{", col="b")
    assert axes.shape == plots.plot_measure(factorial_study, "noise").shape == (3, 4)
    assert (axes[0, 1].get_title(), axes[0, 1].get_xscale()) == ("b = 1", "log")
    rows = factorial_study.summary().query("b == 2 and method == '_n'").iloc[::3]
    np.testing.assert_array_equal(axes[0, 2].containers[1][0].get_xydata(), rows[["snr", "value"]])
    linear_ax = plots.plot_measure(
        factorial_study, "noise", x="b", where={"snr": 1, "$k{": "b"}, reference="_n"
    )
    assert linear_ax.get_xscale() == "linear"
    assert plots.plot_measure(factorial_study, "noise", x="method", where={"snr": 1}).shape == (
        3,
        4,
    )
    with pytest.raises(ValueError, match="need 12 panels"):
        plots.plot_measure(factorial_study, "noise", x="snr", ax=linear_ax)


@pytest.mark.parametrize("x", ["snr", "$k{", "condition"])
def test_tick_labels_do_not_overlap_with_sixty_conditions(factorial_study, x):
    ax = np.ravel(plots.plot_measure(factorial_study, "noise", x=x))[-1]
    ax.figure.canvas.draw()
    boxes = [label.get_window_extent() for label in ax.get_xticklabels()]
    assert len(boxes) > 2 and all(a.x1 <= b.x0 for a, b in itertools.pairwise(boxes))


def test_the_plots_take_a_truth():
    method = sb.host(lambda seed, data: {"estimate": {"a": 5, "b": data.y.mean()}, "se": 1})
    study = sb.simulate(PIPELINE, {"mean": method}, 50, 12, 3)
    expected = study.summary(truth={"b": 0.5}).set_index("measure").value
    for options in ({"truth": {"b": 0.5}}, {"quantity": "b", "truth": lambda n_samples: 0.5}):
        ax = plots.plot_measure(study, "bias", **options)
        assert ax.containers[0].lines[0].get_ydata() == pytest.approx([expected["bias"]])
        title = plots.plot_zip(study, **options).get_title()
        assert f"coverage {expected['coverage']:.3f}" in title
    with pytest.raises(ValueError, match="no value for quantity='a'"):
        plots.plot_zip(study, quantity="a", truth={"b": 0.5})
    with pytest.raises(ValueError, match="pass truth="):
        plots.plot_zip(study)
