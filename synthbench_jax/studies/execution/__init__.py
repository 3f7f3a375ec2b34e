"""Run one cell of a study on workers and processes."""
