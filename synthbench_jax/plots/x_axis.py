"""The horizontal axis of `plot_measure`: the positions, ticks and labels of factor levels."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from synthbench_jax.studies.reports.row_selection import Levels, format_label, is_numeric

CHARACTERS_PER_INCH = 11


@dataclasses.dataclass(frozen=True)
class XAxis:
    """A horizontal axis for the levels of one or more dimensions.

    Attributes:
        title: The axis label.
        positions: The x coordinate of each combination of levels, in ascending order.
        labels: The tick label of each position.
        is_numeric: Whether the positions are the levels themselves, rather than 0, 1, 2, ...
    """

    title: str
    positions: dict[Levels, float]
    labels: list[str]
    is_numeric: bool

    @classmethod
    def from_levels(cls, dimensions: list[str], combinations: list[Levels]) -> XAxis:
        """Return a numeric axis for one dimension of several finite numbers, else a categorical."""
        indices = {combination: float(i) for i, combination in enumerate(combinations)}
        if len(dimensions) != 1 or dimensions == ["condition"]:
            labels = [format_caption(dimensions, combination) for combination in combinations]
            return cls("", indices, labels, is_numeric=False)
        levels = [level for (level,) in combinations]
        labels = list(map(format_label, levels))
        if is_numeric(levels) and np.isfinite(levels).all() and len(levels) > 1:
            positions = dict(zip(combinations, levels, strict=True))
            return cls(dimensions[0], positions, labels, is_numeric=True)
        return cls(dimensions[0], indices, labels, is_numeric=False)

    def needs_rotation(self, panel_width: float) -> bool:
        """Return whether categorical labels would overlap in a panel of this width in inches."""
        max_length = max((len(line) for x in self.labels for line in x.split("\n")), default=0)
        total_length = len(self.labels) * (max_length + 1)
        return not self.is_numeric and total_length > CHARACTERS_PER_INCH * (panel_width - 0.5)

    def set_ticks(self, ax: Axes, column_count: int) -> None:
        """Set the scale and ticks of `ax`, one of `column_count` panels across its figure."""
        positions = np.array(list(self.positions.values()), float)
        panel_width = ax.figure.bbox.width / ax.figure.dpi / column_count
        if self.is_numeric:
            self._set_numeric_ticks(ax, positions, panel_width - 0.5)
            return
        labels, rotation = self.labels, 0
        if self.needs_rotation(panel_width):
            labels, rotation = [label.replace("\n", ", ") for label in labels], 90
        ax.set_xticks(positions, labels, parse_math=False, rotation=rotation)
        ax.set_xlim(-0.5, len(positions) - 0.5)

    def _set_numeric_ticks(self, ax: Axes, positions: np.ndarray, axis_width: float) -> None:
        """Set a linear or log scale, and label the ticks that fit in `axis_width` inches."""
        is_log = positions[0] > 0 and (
            _compute_min_relative_gap(np.log(positions))
            > 1.2 * _compute_min_relative_gap(positions)
        )
        ax.set_xscale("log" if is_log else "linear")
        scaled = np.log(positions) if is_log else positions
        centers = scaled / np.ptp(scaled) * axis_width * CHARACTERS_PER_INCH * 0.9  # In characters.
        right_edge, labelled_indices = -np.inf, []
        for i, (center, label) in enumerate(zip(centers, self.labels, strict=True)):
            if center - len(label) / 2 >= right_edge:  # An overlapping label is omitted.
                right_edge = center + len(label) / 2 + 1
                labelled_indices.append(i)
        ax.set_xticks(positions[labelled_indices], [self.labels[i] for i in labelled_indices])
        unlabelled_positions = np.delete(positions, labelled_indices)
        ax.set_xticks(unlabelled_positions, [""] * len(unlabelled_positions), minor=True)
        ax.margins(x=0.08)


def _compute_min_relative_gap(positions: np.ndarray) -> float:
    """Return the smallest gap between sorted positions, as a fraction of their range."""
    return np.diff(positions).min() / np.ptp(positions)


def format_caption(dimensions: Sequence[str], levels: Levels) -> str:
    """Return a line "dimension = level" for each dimension, or only the name for a condition."""
    lines = []
    for dimension, level in zip(dimensions, levels, strict=True):
        name, label = "n" if dimension == "n_samples" else dimension, format_label(level)
        lines.append(label if dimension == "condition" else f"{name} = {label}")
    return "\n".join(lines)
