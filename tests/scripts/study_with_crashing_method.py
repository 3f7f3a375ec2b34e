"""Run a study that exits with status 3 and leaves a forked child. Argument: the checkpoint."""

import os
import sys
import time

from shared_study import simulate_host_method


def fork_and_crash(seed, data):
    if data.X[0, 0] > 1:
        if os.fork() == 0:
            os.closerange(0, 3)  # The test would otherwise wait for the child's output.
            time.sleep(20)
        os._exit(3)
    return {"x": 1}


simulate_host_method(fork_and_crash, 100, sys.argv[1])
