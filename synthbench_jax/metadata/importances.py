"""Feature importances for metadata: floats that sum to exactly 1, before and after corruption."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from synthbench_jax.data.column_names import make_feature_names, make_proxy_names


def _to_named_floats(values: Any, names: Sequence[str] | None = None) -> dict[str, float]:
    """Return a dict of floats, keyed by `names` or by "feature_0", "feature_1", and so on."""
    names = names or make_feature_names(len(values))
    return dict(zip(names, np.asarray(values, float).tolist(), strict=True))


def normalize_importances(weights: Any, names: Sequence[str] | None = None) -> dict[str, float]:
    """Return `weights` by column name, scaled to sum to exactly 1.0 unless all are zero.

    The sum is exact with or without compensated summation, so on every version of Python.
    """
    weights = np.asarray(weights, np.float64)
    total = math.fsum(weights)
    if total == 0:
        return _to_named_floats(weights, names)
    proportions = weights / total
    values = proportions.tolist()
    *_, naive_sum = itertools.accumulate(values)
    if naive_sum == sum(values) == math.fsum(values) == 1:
        return _to_named_floats(proportions, names)
    # Multiples of 2**-53 add without rounding, in any order. The largest absorb the residual.
    numerators = np.maximum(np.rint(proportions * 2**53).astype(np.int64), proportions > 0)
    large_indices = np.flatnonzero(numerators >= numerators.max() // 2)
    correction, remainder = divmod(2**53 - int(numerators.sum()), len(large_indices))
    numerators[large_indices] += correction
    numerators[large_indices[:remainder]] += 1
    return _to_named_floats(numerators / 2**53, names)


class ImportanceTracker:
    """Tracks each column's importance and retention through a sequence of feature corruptors.

    Attributes:
        names: The column names, including those of appended proxy columns.
        importances: Each column's importance, not normalised.
        retention: The fraction of each column's information that remains, initially 1.
        proxy_sources: The name of each proxy column's source column, by the proxy's name.
    """

    def __init__(self, importances: Any, retention: Any = None, names: Sequence[str] = ()) -> None:
        self.names = list(names or make_feature_names(len(importances)))
        self.importances = np.array(importances, np.float64)
        self.retention = np.ones(len(importances)) if retention is None else np.array(retention)
        self.proxy_sources: dict[str, str] = {}

    def record_corruptor(self, corruptor: Any, fractions: Any) -> None:
        """Apply one corruptor's effect. `fractions` is the result of its `retained`."""
        fractions = np.asarray(fractions, np.float64)
        indices: Sequence[int] = corruptor.select_columns(len(self.importances))
        if corruptor.appends:  # A source and its proxy split its value in the ratio 1 : fraction.
            new_names = make_proxy_names(self.names, indices)
            self.proxy_sources.update(zip(new_names, (self.names[j] for j in indices), strict=True))
            self.names += new_names
            self.importances, self.retention = (
                np.append(values, values[indices] * fractions / (1 + fractions))
                for values in (self.importances, self.retention)
            )
            fractions = 1 / (1 + fractions)
        self.importances[indices] *= fractions
        self.retention[indices] *= fractions

    def to_metadata(self) -> dict[str, Any]:
        """Return the metadata entries for effective importances, retention and any proxies."""
        metadata: dict[str, Any] = {
            "effective_feature_importances": normalize_importances(self.importances, self.names),
            "feature_retention": _to_named_floats(self.retention, self.names),
        }
        if self.proxy_sources:
            metadata["proxy_source_map"] = self.proxy_sources
        return metadata
