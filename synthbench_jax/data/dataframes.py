"""Convert a dataset or a result to table columns, and to a pandas DataFrame."""

from typing import Any

import numpy as np
lazy import pandas as pd

from synthbench_jax.data.column_names import list_feature_names


def get_non_feature_columns(data: Any) -> dict[str, Any]:
    """Return `y` and each extra of the same shape, by column names such as `__y__`."""
    if "y" in data.extras or "test" in data.extras:
        raise ValueError("An extra column cannot be called 'y' or 'test'.")
    columns = {"y": data.y, **dict(sorted(data.extras.items()))}
    return {f"__{name}__": x for name, x in columns.items() if np.shape(x) == np.shape(data.y)}


def build_dataframe(data: Any) -> pd.DataFrame:
    """Copy the observed training rows of a `Dataset` or a `BenchResult` into a DataFrame."""
    if np.ndim(data.X) != 2:
        raise ValueError(
            f"X must be (n, p), got {np.shape(data.X)}. Select one dataset of the batch."
        )
    frame = pd.DataFrame(np.array(data.X), columns=list_feature_names(data))
    columns = get_non_feature_columns(data)
    if data.target_name is not None:
        plain_names = [data.target_name, *(name[2:-2] for name in list(columns)[1:])]
        columns = dict(zip(plain_names, columns.values(), strict=True))
    for name, values in columns.items():
        frame[name] = np.array(values)
    return frame
