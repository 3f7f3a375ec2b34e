"""The pipelines that are benchmarked, described so that synthbench can build them too."""

import dataclasses
from collections.abc import Callable
from typing import Any

import synthbench_jax as sb

REPLICATE_COUNT = 3000
SHAPES = [(500, 10), (437, 12), (611, 9)]
"""Shapes of X near the default, so that no measurement depends on a single shape."""

TASK_OPTIONS: dict[str, dict[str, Any]] = {
    "regression": {},
    "binary": {"task_type": "classification"},
    "4 classes": {"task_type": "classification", "n_classes": 4, "class_weight": "balanced"},
}
_DGPS = {
    "neural": ("RandomNeuralDGP", {}),
    "polynomial high": ("PolynomialDGP", {"complexity": "high"}),
    "linear": ("LinearDGP", {}),
    "sparse": ("SparseDGP", {}),
    "tree": ("TreeDGP", {}),
    "additive": ("AdditiveDGP", {}),
    "friedman": ("FriedmanDGP", {}),
    "geometric": ("GeometricDGP", {"shape": "spirals"}),
}
_CORRUPTOR_CLASS_NAMES = [
    "CollinearityCorruptor",
    "CategoricalCorruptor",
    "MeasurementNoiseCorruptor",
    "OutlierCorruptor",
    "MissingDataCorruptor",
]


@dataclasses.dataclass
class Workload:
    """A pipeline, given by class names and options. `corruptors` has one such pair for each."""

    name: str
    dgp_class_name: str
    dgp_options: dict[str, Any]
    corruptors: list[tuple[str, dict[str, Any]]] = dataclasses.field(default_factory=list)
    has_label_noise: bool = False

    def build_pipeline(self, package: Any = sb) -> Any:
        """Return the `BenchPipeline` of `package`, which is synthbench_jax or synthbench."""
        dgp = getattr(package, self.dgp_class_name)(**self.dgp_options)
        corruptors = [getattr(package, name)(**options) for name, options in self.corruptors]
        label_corruptors = [package.LabelNoiseCorruptor()] if self.has_label_noise else []
        return package.BenchPipeline(dgp, corruptors, label_corruptors)

    def build_synthbench_generator(self, n_samples: int, n_features: int) -> Callable[[int], Any]:
        """Return a function from a seed to one dataset, by synthbench's fastest interface."""
        import synthbench

        if self.corruptors or self.has_label_noise:
            pipeline = self.build_pipeline(synthbench)
            return lambda seed: pipeline.run(n_samples, n_features, seed)
        dgp_class, options = getattr(synthbench, self.dgp_class_name), self.dgp_options
        return lambda seed: dgp_class(random_state=seed, **options).generate(n_samples, n_features)


DGP_WORKLOADS = {
    f"{name}, {task}": Workload(f"{name}, {task}", class_name, {**options, **task_options})
    for name, (class_name, options) in _DGPS.items()
    for task, task_options in TASK_OPTIONS.items()
    if (name, task) not in [("geometric", "regression"), ("friedman", "4 classes")]
}
MAIN_WORKLOADS = [
    DGP_WORKLOADS[f"{name}, {task}"]
    for name in ("neural", "polynomial high")
    for task in TASK_OPTIONS
]
REGRESSION_WORKLOADS = [
    workload for name, workload in DGP_WORKLOADS.items() if name.endswith("regression")
]
CHAIN_WORKLOAD = Workload(
    "chain of five", "LinearDGP", {}, [(name, {}) for name in _CORRUPTOR_CLASS_NAMES]
)
CORRUPTOR_WORKLOADS = [
    *(Workload(name, "LinearDGP", {}, [(name, {})]) for name in _CORRUPTOR_CLASS_NAMES),
    *(
        Workload(
            f"MissingDataCorruptor, {mechanism}",
            "LinearDGP",
            {},
            [("MissingDataCorruptor", {"mechanism": mechanism})],
        )
        for mechanism in ("mar", "mnar")
    ),
    Workload("LabelNoiseCorruptor", "LinearDGP", TASK_OPTIONS["binary"], has_label_noise=True),
    CHAIN_WORKLOAD,
]
