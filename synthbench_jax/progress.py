"""The progress bar of studies and of the command line."""

import sys
from typing import Any

lazy from tqdm import tqdm


def create_progress_bar(
    total: int | None, visible: bool | None = None, initial: int = 0, unit: str = "replicates"
) -> Any:
    """Return a tqdm progress bar on stderr.

    Args:
        total: The final count, or None if it is unknown.
        visible: Whether to display the bar. None displays it on a terminal or in a notebook.
        initial: The count that is already complete.
        unit: The plural noun for what is counted.
    """
    if visible is None:
        visible = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(total=total, initial=initial, unit=f" {unit}", disable=not visible)
