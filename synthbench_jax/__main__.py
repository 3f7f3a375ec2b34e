"""Run the command line as `python -m synthbench_jax`."""

import sys

from synthbench_jax.cli import main

if __name__ == "__main__":
    sys.exit(main())
