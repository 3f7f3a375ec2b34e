"""Programs that the benchmarks run in a new process, to measure its time or peak memory."""
