"""Run a file from tests/scripts in a new Python process."""

import os
import subprocess
import sys

from paths import SCRIPT_DIRECTORY


def make_script_command(name, *args):
    return [sys.executable, str(SCRIPT_DIRECTORY / name), *args]


def run_script(name, *args, timeout=300, **env):
    """Return the script's standard output. `env` is added to its environment."""
    process = subprocess.run(
        make_script_command(name, *args),
        env={**os.environ, **env},
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout
