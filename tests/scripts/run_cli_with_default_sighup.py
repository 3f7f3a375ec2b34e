"""Run the command line with SIGHUP's default handler, even if the tests run under nohup."""

import signal

from synthbench_jax.cli import main

if __name__ == "__main__":
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    main()
