"""The data of one seed, for every DGP × task × noise option × feature distribution × corruptor.

`python tests/support/golden.py` prints the table. The stored one is from version 0.1.0.
"""

import itertools
import json

import numpy as np

import synthbench_jax as sb

N, P, SEED, REPLICATE = 12, 6, 2**63 + 5, 3
TASKS = {
    "regression": {},
    "binary": {"task_type": "classification", "class_weight": 0.3},
    "multiclass": {"n_classes": 3, "class_weight": [0.2, 0.5, 0.3]},
}
NOISE_OPTIONS = [{}, {"noise_std": 0.7}, {"snr": 2.0}, {"target_bayes_error": 0.25}]
MATRIX = (np.diag(np.arange(1, P + 1) / 4) + 0.2).tolist()
FEATURE_SPECS = [
    None,
    {"key": "ar1", "params": {"rho": -0.6}},
    {"key": "equicorrelated", "params": {"rho": 0.4}},
    {"key": "covariance", "params": {"matrix": MATRIX}},
]
CORRUPTORS = [
    sb.CollinearityCorruptor(),
    sb.CategoricalCorruptor(),
    sb.MeasurementNoiseCorruptor(),
    sb.OutlierCorruptor("high"),
    sb.MissingDataCorruptor(),
    sb.MissingDataCorruptor(mechanism="mar"),
    sb.MissingDataCorruptor(mechanism="mar", pivot_col="y"),
    sb.MissingDataCorruptor(mechanism="mnar"),
    sb.LabelNoiseCorruptor(0.25, 0.3),
]
METRIC_KEYS = ["noise_std", "bayes_error_analytic", "noise_variance", "snr", "max_r2"]


def iterate_specs():
    """Yield each label and spec. Complexity, shuffling and the function seed vary in a cycle."""
    other_options = itertools.cycle(
        [
            (level, shuffle, seed)
            for level, (shuffle, seed) in zip(
                ["low", "high", "medium"] * 2 + ["medium"],
                [(False, None), (True, 7), (True, None), (False, 7)] * 2,
                strict=False,
            )
        ]
    )
    keys = ["additive", "friedman", "geometric", "linear", "neural", "polynomial", "sparse", "tree"]
    for key, task, noise, features in itertools.product(keys, TASKS, NOISE_OPTIONS, FEATURE_SPECS):
        if (
            (key, task) in [("geometric", "regression"), ("friedman", "multiclass")]
            or (key in ("friedman", "geometric") and features)
            or (key == "geometric" and "snr" in noise)
            or (task == "regression" and "target_bayes_error" in noise)
        ):
            continue
        level, shuffle, seed = next(other_options)
        options = {**TASKS[task], **noise, "features": features, "shuffle_features": shuffle}
        options.update(
            {"random_state": seed}
            if key == "neural"
            else {"random_state": seed, "complexity": level}
        )
        if key == "geometric":
            options["shape"] = "moons" if task == "binary" else ["circles", "spirals"][shuffle]
        if key == "friedman":
            options["function"] = 1 + NOISE_OPTIONS.index(noise) % 3
        if key == "tree" and "target_bayes_error" in noise:
            options["complexity"] = "high"
        label = "-".join(
            [key, task, *(noise or ["preset"]), features["key"] if features else "independent"]
        )
        yield label, {"dgp_key": key, "dgp_kwargs": options}


def compute_digest(values):
    """Return a weighted mean that changes if any element changes or moves."""
    values = np.nan_to_num(np.asarray(values, float).ravel(), nan=7)
    weights = 1 + np.arange(values.size) * 0.6180339887 % 1
    return float(weights @ np.arcsinh(values) / values.size)


def measure_spec(spec):
    """Return the spec's data, solved values and metrics as lists of numbers, by name."""
    result = sb.BenchPipeline.from_spec(spec).run(N, P, SEED, REPLICATE)
    metadata, key = result.metadata, sb.replicate_key(SEED, REPLICATE)
    K = metadata["dgp_params"]["n_classes"] if metadata["label_mechanism"] else None
    corrupted = [c(key, sb.Dataset(result.X, result.y, n_classes=K)) for c in CORRUPTORS]
    solved = [getattr(result.params, name) for name in ("cuts", "offsets")]
    return {
        "X": [*result.X[-1], compute_digest(result.X)],
        "y": list(result.y),
        "signal": [] if result.signal is None else [compute_digest(result.signal)],
        "solved": [x for values in solved if values is not None for x in values],
        "truth": [-1 if metadata[name] is None else metadata[name] for name in METRIC_KEYS],
        "importances": list(metadata["signal_feature_importances"].values()),
        "corrupted": [compute_digest(data.X) + compute_digest(data.y) for data in corrupted],
    }


if __name__ == "__main__":
    import jax

    for i, (label, spec) in enumerate(iterate_specs()):
        rounded = {name: [float(f"{x:.7g}") for x in xs] for name, xs in measure_spec(spec).items()}
        print(json.dumps({"label": label, **rounded}, separators=(",", ":")), flush=True)
        if i % 20 == 0:
            jax.clear_caches()
