"""Ground truth that is computed only when it is asked for."""
