"""Corruptors of features and labels."""

from synthbench_jax.corruptors.categorical import CategoricalCorruptor
from synthbench_jax.corruptors.collinearity import CollinearityCorruptor
from synthbench_jax.corruptors.feature_base import BaseCorruptor
from synthbench_jax.corruptors.label_base import BaseLabelCorruptor
from synthbench_jax.corruptors.label_noise import LabelNoiseCorruptor
from synthbench_jax.corruptors.measurement_noise import MeasurementNoiseCorruptor
from synthbench_jax.corruptors.missing_data import MissingDataCorruptor
from synthbench_jax.corruptors.outlier import OutlierCorruptor

__all__ = [
    "BaseCorruptor",
    "BaseLabelCorruptor",
    "CategoricalCorruptor",
    "CollinearityCorruptor",
    "LabelNoiseCorruptor",
    "MeasurementNoiseCorruptor",
    "MissingDataCorruptor",
    "OutlierCorruptor",
]
