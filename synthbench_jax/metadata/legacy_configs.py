"""Upgrade the replay configs of releases up to 0.2.0, so that they generate the same data."""

import copy
from collections.abc import Mapping
from typing import Any

from synthbench_jax import validation
from synthbench_jax.components import serialization
from synthbench_jax.corruptors import BaseCorruptor, MissingDataCorruptor
from synthbench_jax.dgps.base import DGP
from synthbench_jax.generation.chain import Chain, include_discrete_columns


def upgrade_format_1(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Return metadata of format version 1 in the current format.

    In format 1, the DGP option `padding` was always "normal", and a corruptor's entry did not
    record which of its options came from a preset.
    """
    dgp_params = dict(metadata["dgp_params"])
    dgp_class = DGP.registry.get(str(dgp_params["dgp_key"]), DGP)
    if "padding" in dgp_class.__signature__.parameters:
        dgp_params.setdefault("padding", "normal")
    corruptor_entries = copy.deepcopy(metadata["corruptor_params"])
    for entry in validation.check_list("corruptor_params", corruptor_entries):
        if isinstance(entry, dict) and isinstance(entry.get("params"), dict):
            _mark_preset_options(entry)
    return {**metadata, "dgp_params": dgp_params, "corruptor_params": corruptor_entries}


def _mark_preset_options(entry: dict[str, Any]) -> None:
    """List in a corruptor entry's "left_out" each option that is unset or equals its preset."""
    options = entry["params"]
    corruptor_class = BaseCorruptor.registry.get(str(entry.get("key")), BaseCorruptor)
    for name, presets in sorted(corruptor_class.presets.items()):
        severity = validation.check_choice("severity", options.get("severity"), validation.LEVELS)
        preset = serialization.to_json_compatible(presets[validation.LEVELS.index(severity)])
        if options.get(name) in (None, preset):
            options[name], entry["left_out"] = preset, [*entry.get("left_out", []), name]


def drop_unused_pivots(entries: Any) -> Any:
    """Return `corruptor_params` without any `pivot_col` that its mechanism ignored."""

    def upgrade_entry(entry: Any) -> Any:
        if not isinstance(entry, dict) or not isinstance(options := entry.get("params"), dict):
            return entry
        cls = BaseCorruptor.registry.get(str(entry.get("key")), BaseCorruptor)
        if issubclass(cls, MissingDataCorruptor) and options.get("mechanism") in ("mcar", "mnar"):
            return {**entry, "params": {**options, "pivot_col": None}}
        return entry

    return list(map(upgrade_entry, entries)) if isinstance(entries, list) else entries


def restore_default_columns[C: Chain](chain: C, metadata: Mapping[str, Any]) -> C:
    """Return the chain as it ran. Before `column_schema`, defaults included discrete columns."""
    if "column_schema" in metadata or not chain.dgp.has_unstandardized_columns:
        return chain
    n_features = validation.check_integer("n_features", metadata["dgp_params"]["n_features"])
    return include_discrete_columns(chain, n_features)
