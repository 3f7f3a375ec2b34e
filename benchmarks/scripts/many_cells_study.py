"""Print the seconds, compilation count and peak bytes of a study with 100 × SNR_COUNT cells.

Usage: python -m benchmarks.scripts.many_cells_study SNR_COUNT
"""

import sys
import time

import jax

from benchmarks.processes import get_peak_memory_bytes
from benchmarks.scripts.factorial_study import run_study


def main(snr_count: int) -> None:
    compile_events = []

    def record_compilation(event: str, *_: object, **__: object) -> None:
        if "backend_compile" in event:
            compile_events.append(event)

    jax.monitoring.register_event_duration_secs_listener(record_compilation)
    start_time = time.perf_counter()
    run_study([i / 30 for i in range(25)], range(1, snr_count + 1))
    print(time.perf_counter() - start_time, len(compile_events), get_peak_memory_bytes())


if __name__ == "__main__":
    main(int(sys.argv[1]))
