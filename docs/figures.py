"""Draw the figures in docs/img."""

import re
from pathlib import Path

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_iris

import synthbench_jax as sb
from synthbench_jax import dist, plots

DOCS_DIRECTORY = Path(__file__).parent
BINARY = {"task_type": "classification"}
PANELS = {
    "neural": [sb.RandomNeuralDGP(), sb.RandomNeuralDGP(n_classes=4)],
    "polynomial": [sb.PolynomialDGP(), sb.PolynomialDGP(n_classes=3)],
    "linear": [sb.LinearDGP("high"), sb.LinearDGP("high", n_classes=3)],
    "sparse": [sb.SparseDGP(1, "low", random_state=1), sb.SparseDGP(2, "low", **BINARY)],
    "tree": [sb.TreeDGP(random_state=3), sb.TreeDGP("high", **BINARY, noise_std=0.2)],
    "additive": [
        sb.AdditiveDGP(random_state=1),
        sb.AdditiveDGP("medium", **BINARY, random_state=1),
    ],
    "friedman": [sb.FriedmanDGP(function) for function in (1, 2, 3)],
    "geometric": [
        sb.GeometricDGP("moons"),
        sb.GeometricDGP("circles"),
        sb.GeometricDGP("spirals", "low", n_classes=3),
    ],
}
PANELS["overview"] = [PANELS["neural"][1], PANELS["polynomial"][0], PANELS["geometric"][2]]
FRIEDMAN_SLICES = {1: (0, 1), 2: (1, 2), 3: (0, 2)}


def create_axes(count: int) -> list:
    """Start a figure with `count` panels in a row, and return their axes."""
    return plt.subplots(1, count, figsize=(4.4 * count, 3.7), layout="constrained")[1]


def save_figure(name: str) -> None:
    """Write the current figure to docs/img/<name>.png, and close all figures."""
    plt.savefig(DOCS_DIRECTORY / "img" / f"{name}.png", dpi=80)
    plt.close("all")


def plot_datasets() -> None:
    for name, dgps in PANELS.items():
        for dgp, ax in zip(dgps, create_axes(len(dgps)), strict=True):
            features = FRIEDMAN_SLICES[dgp.function] if name == "friedman" else None
            data = dgp.generate(500, max(2, dgp.min_features()))
            plots.plot_dataset(dgp, data, features, ax=ax)
        save_figure(name)


def plot_study() -> None:
    """Run the examples in docs/studies.md, except the last, and save their two figures."""
    namespace: dict = {}
    text = (DOCS_DIRECTORY / "studies.md").read_text("utf-8").replace(', checkpoint="out"', "")
    for code in re.findall(r"```python\n(.*?)```", text, re.S)[:-1]:
        exec(code, namespace)
    plt.figure(namespace["axes"][0, 0].figure)
    plt.savefig(DOCS_DIRECTORY / "img" / "study.png", dpi=90)
    plt.figure(namespace["ax"].figure)
    save_figure("zip")


def plot_tasks() -> None:
    prior = sb.TaskPrior(n_features=2, n_classes=(2, 5), snr=(5, 100), categorical=0.1)
    batch = sb.BenchPipeline(prior).replicates(100, 500)
    family, levels = np.asarray(batch.truth["family"]), np.asarray(batch.params.n_levels)
    family_names = [
        "structural",
        "linear",
        "ReLU network",
        "tanh network",
        "tree",
        "additive",
        "polynomial",
    ]
    continuous_tasks = [
        np.flatnonzero((family == k) & ~levels.any(axis=1)) for k in range(len(family_names))
    ]
    categorical_tasks = np.flatnonzero((levels > 2).sum(axis=1) == 1)
    task_indices = [
        *continuous_tasks[0][:4],
        *(indices[0] for indices in continuous_tasks[1:]),
        *categorical_tasks[:2],
    ]
    panels = plt.subplots(3, 4, figsize=(10, 7.3), layout="constrained")[1]
    for i, ax in zip(task_indices, panels.ravel(), strict=True):
        ax.scatter(*batch[i].X.T, c=[f"C{k}" for k in batch[i].y], s=7, linewidths=0)
        ax.set(xticks=[], yticks=[])
        suffix = ", categorical" if levels[i].any() else ""
        ax.set_title(family_names[family[i]] + suffix, fontsize=11)
    save_figure("tasks")


def plot_outcomes() -> None:
    x = np.linspace(-3, 3, 200)[:, None]
    outcomes_by_figure = {
        "continuous": {
            "Continuous(Gamma(2))": sb.Continuous(dist.Gamma(2)),
            "Continuous(StudentT(5), exp(x / 2))": sb.Continuous(
                dist.StudentT(5), lambda X: jnp.exp(X[:, 0] / 2)
            ),
        },
        "counts": {
            "Counts(4)": sb.Counts(4),
            "Counts(4, dispersion=0.5)": sb.Counts(4, dispersion=0.5),
        },
    }
    for name, outcomes in outcomes_by_figure.items():
        for (title, outcome), ax in zip(outcomes.items(), create_axes(2), strict=True):
            dgp = sb.LinearDGP(coef=[0.6], outcome=outcome)
            data = dgp.generate(500)
            distribution = dgp.conditional(data.params, x)
            ax.fill_between(
                x[:, 0],
                distribution.quantile(0.05),
                distribution.quantile(0.95),
                alpha=0.2,
                label="5% to 95%",
            )
            plots.plot_dataset(dgp, data, ax=ax).set(title=title)
        save_figure(name)

    ax = create_axes(1)
    for auc in (0.6, 0.75, 0.9):
        dgp = sb.LinearDGP(coef=[1.0], outcome=sb.Logistic(0.1, auc=auc))
        ax.plot(x, dgp.proba(dgp.generate(1).params, x)[:, 1], label=f"auc={auc}")
    ax.set(xlabel="feature_0", ylabel="P(y = 1 | x)", title="Logistic(0.1, auc=...)")
    ax.legend()
    save_figure("logistic")

    ax, t = create_axes(1), np.linspace(0, 8, 100)
    outcome = sb.Survival(dist.Weibull(1.5, 0.1), 0.4, 8)
    dgp = sb.LinearDGP(coef=[-0.7], features=sb.Copula(dist.Bernoulli(0.5)), outcome=outcome)
    data = dgp.generate(3000)
    for arm in (0, 1):
        y, event = (values[data.X[:, 0] == arm] for values in (data.y, data.event))
        kaplan_meier = np.cumprod(1 - event[y.argsort()] / np.arange(len(y), 0, -1))
        ax.step(np.sort(y), kaplan_meier, where="post", color=f"C{arm}", alpha=0.5)
        ax.plot(t, 1 - dgp.conditional(data.params, [arm]).cdf(t), f"C{arm}", label=f"x = {arm}")
    ax.set(
        xlabel="time", ylabel="survival probability", title="Survival(Weibull(1.5, 0.1), 0.4, 8)"
    )
    ax.legend()
    save_figure("survival")


def plot_features() -> None:
    copula = sb.Copula({"age": dist.Uniform(20, 80), "crp": dist.Gamma(2, 0.4)}, sb.AR1(0.7))
    table = load_iris(as_frame=True).data.iloc[:, 1:3]
    for features, ax in zip([copula, sb.Resampled(table)], create_axes(2), strict=True):
        dgp = sb.RandomNeuralDGP(features=features)
        plots.plot_dataset(dgp, dgp.generate(500), ax=ax).set(
            title=f"{type(features).__name__}, with a neural network"
        )
    ax.set(title="Resampled, from Anderson's iris data")
    save_figure("features")


def plot_causal() -> None:
    left, right = create_axes(2)
    data = sb.published.nie_wager("D").generate(5000, 6)
    for arm, name in enumerate(["untreated", "treated"]):
        left.hist(
            data.truth["propensity"][data.treatment == arm], 30, (0, 1), alpha=0.6, label=name
        )
    left.set(xlabel="propensity", ylabel="rows", title='nie_wager("D")')
    left.legend()
    data = sb.published.wager_athey(2).generate(3000, 2)
    plt.colorbar(right.scatter(*data.X.T, c=data.truth["cate"], s=12), label="cate")
    right.set(xlabel="feature_0", ylabel="feature_1", title="wager_athey(2)")
    save_figure("causal")


def plot_graphs() -> None:
    page = (DOCS_DIRECTORY / "graphs.md").read_text("utf-8")
    namespace: dict = {}
    exec(re.findall(r"```python\n(.*?)```", page, re.S)[0], namespace)
    mediation = sb.GraphDGP(
        {
            "a": sb.Assignment(),
            "u": sb.Node(dist.Normal(), hidden=True),
            "m": lambda a, u: dist.Normal(a + u),
            "y": lambda a, m, u: dist.Normal(a + m + u),
        }
    )
    for dgp, ax in zip([namespace["trial"], mediation], create_axes(2), strict=True):
        plots.plot_graph(dgp, ax=ax)
    save_figure("graphs")


if __name__ == "__main__":
    plot_datasets()
    plot_study()
    plot_outcomes()
    plot_features()
    plot_causal()
    plot_graphs()
    plot_tasks()
