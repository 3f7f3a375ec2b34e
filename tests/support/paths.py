"""The directories that tests read."""

from pathlib import Path

SUPPORT_DIRECTORY = Path(__file__).parent
DATA_DIRECTORY = SUPPORT_DIRECTORY.parent / "data"
SCRIPT_DIRECTORY = SUPPORT_DIRECTORY.parent / "scripts"
