"""The designs behind the files `data/format2-units-*`, whose columns have units of their own.

The checkpoint holds a digest of `estimate_mean`, so never edit or move that function.
"""

import jax.numpy as jnp

import synthbench_jax as sb
from synthbench_jax import dist


def make_features():
    marginals = {
        "year": dist.Normal(2010, 5),
        "crp": dist.Gamma(2, 0.4),
        "smokes": dist.Bernoulli(0.3),
        "stage": dist.Categorical([0.5, 0.3, 0.2], dummies=True),
    }
    return sb.Copula(marginals)


def make_conditions():
    features = make_features()
    given = sb.LinearDGP(coef=[0, 0.1, 0.7, 0.4, 0.9], features=features)
    return {
        "tree": sb.BenchPipeline(sb.TreeDGP(features=features)),
        "linear": sb.BenchPipeline(sb.LinearDGP(features=features)),
        "pivot": sb.BenchPipeline(sb.LinearDGP(), [sb.MissingDataCorruptor(pivot_col="y")]),
        "outlier": sb.BenchPipeline(given, [sb.OutlierCorruptor("high")]),
    }


def estimate_mean(key, data):
    return {"estimate": data.y.mean(), "column_means": jnp.nanmean(data.X, axis=0)}


def run_study(replicate_count, checkpoint=None, conditions=None):
    conditions = conditions or make_conditions()
    return sb.simulate(conditions, {"mean": estimate_mean}, replicate_count, 20, 5, 5, checkpoint)
