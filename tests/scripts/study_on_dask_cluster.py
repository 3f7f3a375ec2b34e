"""Run studies on a Dask cluster that listens only on 127.0.0.1.

Arguments: "single" and an output Parquet file, or "adaptive".
"""

import os
import sys
import threading
import time

import dask
import joblib
import pytest
from distributed import Client, LocalCluster
from shared_study import PIPELINE, simulate_host_method, simulate_study


def start_cluster(worker_count):
    return LocalCluster(
        n_workers=worker_count,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )


def collect_pids(method, replicate_count, **options):
    return set(simulate_host_method(method, replicate_count, **options).to_pandas().pid)


def report_pid(seed, data):
    return {"pid": os.getpid()}


def report_pid_slowly(seed, data):
    time.sleep(0.3)
    return report_pid(seed, data)


def check_single_worker(output_path):
    fatal_value = float(PIPELINE.replicates(6, 12, 3).X[4, 0, -1])
    lock = threading.Lock()

    def crash_on_one_replicate(seed, data):
        if abs(data.X[0, -1] - fatal_value) < 1e-5:
            os._exit(1)
        return report_pid(seed, data)

    with start_cluster(1) as cluster, Client(cluster), joblib.parallel_config(backend="dask"):
        study = simulate_study(301)
        assert os.getpid() not in collect_pids(report_pid, 30)
        assert collect_pids(report_pid, 3, n_jobs=1) == {os.getpid()}
        with pytest.raises(TypeError, match="cannot be sent to a worker"):
            collect_pids(lambda seed, data: {"pid": lock.locked()}, 3)
        crashed_study = simulate_host_method(crash_on_one_replicate, 6)
    assert crashed_study.to_pandas().pid.isna().tolist() == [index == 4 for index in range(6)]
    assert crashed_study.failures.error.str.startswith("WorkerDied").tolist() == [True]
    study.to_pandas().to_parquet(output_path)


def check_adaptive_cluster():
    with start_cluster(0) as cluster, Client(cluster):
        cluster.adapt(minimum=0, maximum=2, interval="100ms", wait_count=600)
        with joblib.parallel_config(backend="dask", wait_for_workers_timeout=60):
            pids = collect_pids(report_pid_slowly, 50)
    assert len(pids) == 2 and os.getpid() not in pids, pids


if __name__ == "__main__":  # Dask's worker processes import this file too.
    dask.config.set({"distributed.scheduler.allowed-failures": 0})
    scenario, *arguments = sys.argv[1:]
    {"single": check_single_worker, "adaptive": check_adaptive_cluster}[scenario](*arguments)
