"""The data of one seed for each outcome, feature distribution, causal design, prior and graph.

`python tests/support/golden_components.py LABEL ...` records the cases with those labels again in
`data/golden_components.jsonl`, and leaves the other lines as they are.
"""

import json
import sys

import numpy as np
import pandas as pd
from golden import METRIC_KEYS, REPLICATE, SEED, N, P, compute_digest
from paths import DATA_DIRECTORY

import synthbench_jax as sb
from synthbench_jax import dist, published

PATH = DATA_DIRECTORY / "golden_components.jsonl"
ALL_METRIC_KEYS = [*METRIC_KEYS, "max_auc", "min_log_loss", "max_concordance"]
SOLVED_PARAMS = ["intercept", "slope", "censoring_rate", "cuts", "offsets"]
COEF = [0.03, 0.1, 0.7, 0.4, 0.9, -0.2]
FAMILIES = {
    "additive": sb.AdditiveDGP,
    "linear": sb.LinearDGP,
    "neural": sb.RandomNeuralDGP,
    "polynomial": sb.PolynomialDGP,
    "sparse": sb.SparseDGP,
    "tree": sb.TreeDGP,
}


def make_copula():
    """Six correlated columns: continuous, binary, two dummies and a count."""
    marginals = {
        "age": dist.Normal(60, 10),
        "crp": dist.Gamma(2, 0.4),
        "smokes": dist.Bernoulli(0.3),
        "stage": dist.Categorical([0.5, 0.3, 0.2], dummies=True),
        "visits": dist.Poisson(3),
    }
    return sb.Copula(marginals, sb.Equicorrelated(0.3))


def make_resampled():
    """A table of 40 rows, computed without a random generator."""
    index = np.arange(40)
    columns = {
        "age": 30 + index * 7 % 41,
        "crp": np.exp(index * 11 % 40 / 16),
        "smokes": index % 3 == 0,
        "score": np.sin(index),
        "dose": index % 8 / 4,
        "visits": index * 3 % 7,
    }
    return sb.Resampled(pd.DataFrame(columns))


def make_outcome_cases():
    """One case for each option of each outcome."""
    coef = [0.5, -0.3, 0.2, 0, 0, 0]
    weibull = dist.Weibull(shape=1.5, rate=0.1)
    fixed = {
        "continuous-student-scale-snr": sb.LinearDGP(
            coef=coef,
            outcome=sb.Continuous(dist.StudentT(5), scale=sb.LinearDGP(coef=coef[::-1])),
            snr=2,
        ),
        "logistic-prevalence-auc": sb.LinearDGP(
            coef=coef, features=sb.AR1(0.4), outcome=sb.Logistic(0.3, auc=0.8)
        ),
        "counts-mean-dispersion": sb.LinearDGP(coef=coef, outcome=sb.Counts(3, dispersion=0.5)),
        "survival-weibull-censoring-max_time": sb.LinearDGP(
            coef=coef, outcome=sb.Survival(weibull, censoring=0.4, max_time=8)
        ),
    }
    drawn = {
        "continuous-gamma": sb.TreeDGP(outcome=sb.Continuous(dist.Gamma(2))),
        "logistic-intercept": sb.RandomNeuralDGP(outcome=sb.Logistic(intercept=-0.5)),
        "counts-poisson": sb.TreeDGP(outcome=sb.Counts(intercept=1)),
        "survival-gompertz": sb.LinearDGP(outcome=sb.Survival(dist.Gompertz(0.2, 0.1), 0.3)),
    }
    return {
        f"outcome-{label}-{kind}": dgp
        for kind, cases in {"given": fixed, "drawn": drawn}.items()
        for label, dgp in cases.items()
    }


def make_feature_cases():
    """Each drawn family and fixed coefficients, on a copula and on a resampled table."""
    cases = {}
    for name, features in {"copula": make_copula(), "resampled": make_resampled()}.items():
        for family, cls in FAMILIES.items():
            cases[f"{name}-{family}-drawn"] = cls(features=features)
        cases[f"{name}-linear-given-snr"] = sb.LinearDGP(coef=COEF, features=features, snr=2)
    cases["copula-linear-given-logistic"] = sb.LinearDGP(
        coef=COEF, features=make_copula(), outcome=sb.Logistic(0.3)
    )
    continuous = [
        dist.Laplace(1, 2),
        dist.Uniform(-1, 3),
        dist.LogNormal(0, 0.5),
        dist.StudentT(6),
        dist.Weibull(2, 0.5),
        dist.Categorical([0.2, 0.3, 0.5]),
    ]
    cases["copula-other-marginals-given"] = sb.LinearDGP(coef=COEF, features=sb.Copula(continuous))
    cases["copula-linear-given-corrupted"] = sb.BenchPipeline(
        sb.LinearDGP(coef=COEF, features=make_copula()),
        [
            sb.MeasurementNoiseCorruptor(columns=["age", "crp"]),
            sb.MissingDataCorruptor("high", columns=["crp", "stage"]),
        ],
    )
    return cases


def make_causal_cases():
    """`CausalDGP` with drawn and constant functions, and every published design."""
    return {
        "causal-drawn-treated_share": sb.CausalDGP(
            sb.RandomNeuralDGP(), sb.LinearDGP(), log_odds=sb.TreeDGP(), treated_share=0.3
        ),
        "causal-given-logistic": sb.CausalDGP(
            sb.LinearDGP(coef=COEF), 0.5, outcome=sb.Logistic(0.3)
        ),
        **{f"published-nie_wager-{setup}": published.nie_wager(setup) for setup in "ABCD"},
        **{f"published-wager_athey-{index}": published.wager_athey(index) for index in (1, 2, 3)},
        "published-doubleml_irm": published.doubleml_irm(0.5),
        "published-kang_schafer": published.kang_schafer(),
    }


def make_task_cases():
    """`StructuralDGP`, and `TaskPrior` with its default DGPs and with others."""
    return {
        "structural-regression": sb.StructuralDGP(),
        "structural-multiclass": sb.StructuralDGP(n_classes=3),
        "prior-default-members": sb.TaskPrior(n_features=(3, P), n_classes=(2, 4)),
        "prior-regression-missing": sb.TaskPrior(
            [sb.LinearDGP(), sb.TreeDGP()], n_features=(3, P), n_classes=None, missing=(0.1, 0.3)
        ),
    }


def make_graph_cases():
    """Graphs with every kind of node, in unequal nested groups and without groups."""
    nested = {
        "arm": sb.Assignment(level="subject", strata="site", block_size=2),
        "u": sb.Node(dist.Normal(), level="site", hidden=True),
        "season": sb.Node(dist.Uniform(), level="visit"),
        "y": sb.Node(lambda arm, u: dist.Normal(arm + u), correlation=sb.AR1(0.5), within="site"),
    }
    groups = {
        "site": sb.Groups(count=2, size_cv=0.5),
        "subject": sb.Groups(size=3, size_cv=0.5, within="site", index="visit"),
    }
    flat = {
        "arm": sb.Assignment((0.3, 0.7)),
        "smokes": dist.Bernoulli(logits=0.5),
        "delay": dist.PiecewiseExponential([0.2, 1], [1]),
        "fraction": dist.Beta(2, 3),
        "visits": lambda rate: dist.NegativeBinomial(rate, 0.5),
        "doses": lambda fraction: dist.Binomial(9, fraction),
        "y": sb.Node(sb.LinearDGP(), parents=["arm", "delay"], outcome=sb.Logistic(0.3)),
    }
    return {
        "graph-nested": sb.GraphDGP(nested, groups=groups),
        "graph-flat": sb.GraphDGP(flat, parameters={"rate": dist.LogNormal(1, 0.2)}),
    }


def make_cases():
    """Every case's DGP or pipeline, by label."""
    cases = make_outcome_cases() | make_feature_cases() | make_causal_cases()
    return cases | make_task_cases() | make_graph_cases()


def measure_case(label, source):
    """Return the case's numbers by name. A prior gives 40 tasks, so each of its DGPs is drawn."""
    pipeline = source if isinstance(source, sb.BenchPipeline) else sb.BenchPipeline(source)
    if isinstance(source, sb.TaskPrior):
        tasks = pipeline.replicates(40, N, random_state=SEED)
        arrays = {"X": tasks.X, "y": tasks.y, **{f"truth.{k}": x for k, x in tasks.truth.items()}}
        return {name: [compute_digest(task) for task in array] for name, array in arrays.items()}
    has_fixed_width = label.endswith(("doubleml_irm", "kang_schafer")) or label.startswith("graph")
    result = pipeline.run(N, None if has_fixed_width else P, SEED, REPLICATE)
    metadata = result.metadata
    solved = {name: getattr(result.params, name, None) for name in SOLVED_PARAMS}
    return {
        "X": [*np.nan_to_num(result.X[-1], nan=7), compute_digest(result.X)],
        "y": list(result.y),
        "signal": [] if result.signal is None else [compute_digest(result.signal)],
        **{f"extras.{name}": [compute_digest(array)] for name, array in result.extras.items()},
        **{f"truth.{name}": [compute_digest(array)] for name, array in result.truth.items()},
        **{f"solved.{name}": list(np.ravel(x)) for name, x in solved.items() if x is not None},
        **{
            f"floor.{name}": [metadata[name]]
            for name in ALL_METRIC_KEYS
            if metadata.get(name) is not None
        },
        "importances": list(metadata["signal_feature_importances"].values()),
    }


def load_records():
    """Return the stored numbers of each case, by label."""
    records = map(json.loads, PATH.read_text().splitlines())
    return {record.pop("label"): record for record in records}


def record_cases(labels):
    """Store what the cases with these labels give now."""
    cases, records = make_cases(), load_records()
    for label in labels:
        observed = measure_case(label, cases[label])
        records[label] = {name: [float(f"{x:.7g}") for x in xs] for name, xs in observed.items()}
    lines = (
        json.dumps({"label": label, **records[label]}, separators=(",", ":"))
        for label in cases
        if label in records
    )
    PATH.write_text("".join(f"{line}\n" for line in lines))


if __name__ == "__main__":
    record_cases(sys.argv[1:])
