"""Synthetic tabular data with known truth, thousands of seeded replicates at a time."""

from synthbench_jax._lazy_imports import suspend_lazy_imports as _suspend_lazy_imports

with _suspend_lazy_imports():
    from synthbench_jax import dist, published
    from synthbench_jax._version import __version__
    from synthbench_jax.corruptors import (
        BaseCorruptor,
        BaseLabelCorruptor,
        CategoricalCorruptor,
        CollinearityCorruptor,
        LabelNoiseCorruptor,
        MeasurementNoiseCorruptor,
        MissingDataCorruptor,
        OutlierCorruptor,
    )
    from synthbench_jax.data.dataset import Dataset
    from synthbench_jax.data.params import Params
    from synthbench_jax.dgps import (
        DGP,
        AdditiveDGP,
        BaseDGP,
        FriedmanDGP,
        FunctionDGP,
        GeometricDGP,
        LinearDGP,
        PolynomialDGP,
        RandomNeuralDGP,
        SparseDGP,
        StructuralDGP,
        TreeDGP,
    )
    from synthbench_jax.dgps.causal import CausalDGP
    from synthbench_jax.dist.base import Distribution
    from synthbench_jax.features import (
        AR1,
        Copula,
        Covariance,
        Equicorrelated,
        FeatureLaw,
        Resampled,
    )
    from synthbench_jax.graphs import Assignment, GraphDGP, Groups, Node
    from synthbench_jax.outcomes import Continuous, Counts, Logistic, Outcome, Survival
    from synthbench_jax.pipeline import BenchPipeline, BenchResult, Replicates, replay
    from synthbench_jax.runtime.cache_key import record_package_state as _record_package_state
    from synthbench_jax.sampling.keys import replicate_key
    from synthbench_jax.sampling.samplers import normal, uniform
    from synthbench_jax.studies import (
        SampleSize,
        Study,
        estimate_limit,
        grid,
        host,
        performance,
        simulate,
        solve_sample_size,
        wrap_estimator,
    )
    from synthbench_jax.studies.methods.base import method_key
    from synthbench_jax.suite import BenchSuite
    from synthbench_jax.sweeps import difficulty_sweep, experiment_grid, severity_sweep
    from synthbench_jax.tasks import TaskPrior
    from synthbench_jax.truth.bayes_risk import bayes_error, signal_variance
    from synthbench_jax.truth.effects import TreatmentEffects, treatment_effects
    from synthbench_jax.truth.estimate import Estimate
    from synthbench_jax.truth.expectation import compute_expectation
    from synthbench_jax.truth.shapley import ShapleyValues, shapley_values
    from synthbench_jax.truth.sobol import SobolIndices, sobol_indices

_record_package_state()

__all__ = [
    "AR1",
    "DGP",
    "AdditiveDGP",
    "Assignment",
    "BaseCorruptor",
    "BaseDGP",
    "BaseLabelCorruptor",
    "BenchPipeline",
    "BenchResult",
    "BenchSuite",
    "CategoricalCorruptor",
    "CausalDGP",
    "CollinearityCorruptor",
    "Continuous",
    "Copula",
    "Counts",
    "Covariance",
    "Dataset",
    "Distribution",
    "Equicorrelated",
    "Estimate",
    "FeatureLaw",
    "FriedmanDGP",
    "FunctionDGP",
    "GeometricDGP",
    "GraphDGP",
    "Groups",
    "LabelNoiseCorruptor",
    "LinearDGP",
    "Logistic",
    "MeasurementNoiseCorruptor",
    "MissingDataCorruptor",
    "Node",
    "Outcome",
    "OutlierCorruptor",
    "Params",
    "PolynomialDGP",
    "RandomNeuralDGP",
    "Replicates",
    "Resampled",
    "SampleSize",
    "ShapleyValues",
    "SobolIndices",
    "SparseDGP",
    "StructuralDGP",
    "Study",
    "Survival",
    "TaskPrior",
    "TreatmentEffects",
    "TreeDGP",
    "__version__",
    "bayes_error",
    "compute_expectation",
    "difficulty_sweep",
    "dist",
    "estimate_limit",
    "experiment_grid",
    "grid",
    "host",
    "method_key",
    "normal",
    "performance",
    "published",
    "replay",
    "replicate_key",
    "severity_sweep",
    "shapley_values",
    "signal_variance",
    "simulate",
    "sobol_indices",
    "solve_sample_size",
    "treatment_effects",
    "uniform",
    "wrap_estimator",
]
