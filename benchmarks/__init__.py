"""Speed and distribution comparisons. Run `python -m benchmarks --help`."""
