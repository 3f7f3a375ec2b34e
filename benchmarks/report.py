"""Format measurements, and print them as Markdown tables."""

import statistics
from collections.abc import Iterable, Sequence


def print_header(title: str, *column_names: str) -> None:
    """Print a heading, then a table header whose columns after the first are right-aligned."""
    print(f"\n### {title}\n")
    print_row(*column_names)
    print_row("---", *("---:" for _ in column_names[1:]))


def print_row(*values: object) -> None:
    print("|", " | ".join(map(str, values)), "|", flush=True)


def format_ratio(ratio: float) -> str:
    return f"{ratio:,.0f}×" if ratio >= 20 else f"{ratio:.1f}×"


def summarize_ratios(ratios: Iterable[float]) -> str:
    """Return the geometric mean and the minimum of `ratios` as text."""
    ratios = list(ratios)
    mean = statistics.geometric_mean(ratios)
    return f"geometric mean {format_ratio(mean)}, minimum {format_ratio(min(ratios))}"


def format_microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:,.0f}" if seconds >= 1e-4 else f"{seconds * 1e6:.1f}"


def format_milliseconds(seconds: float) -> str:
    return format_microseconds(seconds / 1000)


def format_shape(shape: Sequence[int]) -> str:
    return " × ".join(f"{size:,}" for size in shape)
