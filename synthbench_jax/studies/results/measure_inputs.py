"""The result names that performance measures read, and the values that are valid for each."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np

type NamedArrays = Mapping[str, np.ndarray]

INPUT_NAMES = ("estimate", "se", "truth", "df", "lower", "upper", "null", "p_value")


def check_input_names(names: Collection[str], message_prefix: str) -> None:
    """Raise ValueError if `names` has an input, such as `se`, without another that it requires."""
    requirements = [
        ("se", "estimate"),
        ("truth", "estimate"),
        ("df", "se"),
        ("lower", "upper"),
        ("upper", "lower"),
        ("lower", "estimate"),
        ("null", "lower" if "lower" in names else "se"),
    ]
    for name, required in requirements:
        if name in names and required not in names:
            raise ValueError(
                f"{message_prefix} {name!r} without {required!r}. "
                "Provide both, or use another name."
            )


def find_invalid_values(results: NamedArrays) -> Iterator[tuple[str, str, np.ndarray]]:
    """Yield (result name, reason, mask of the invalid elements) for each check that fails."""
    for name, values in results.items():
        may_be_infinite = name in ("df", "lower", "upper")
        masks = {
            f"{name} is not finite": np.isnan(values) if may_be_infinite else ~np.isfinite(values)
        }
        if name == "se":
            masks["se is negative"] = values < 0
        elif name == "df":
            masks["df is not positive"] = values <= 0
        elif name == "lower":
            masks["lower is above upper"] = values > results["upper"]
        elif name == "p_value":
            masks["p_value is outside [0, 1]"] = (values < 0) | (values > 1)
        yield from ((name, reason, mask) for reason, mask in masks.items() if mask.any())
