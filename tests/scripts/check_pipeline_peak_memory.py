"""Check the peak memory of a large dataset, of streamed batches and of one large batch."""

from pathlib import Path

import synthbench_jax as sb


def read_peak_bytes():
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


assert len(sb.BenchPipeline(sb.PolynomialDGP("high")).run(10_000, 1000).X) == 10_000
pipeline = sb.BenchPipeline(sb.LinearDGP())
assert sum(map(len, pipeline.batches(200_000, 500, 10))) == 200_000
initial_peak = read_peak_bytes()
assert initial_peak < 1e9, initial_peak
batch = pipeline.replicates(60_000, 500, 10)
growth = read_peak_bytes() - initial_peak
assert growth < 1.1 * (batch.X.nbytes + 2 * batch.y.nbytes), growth
print("fits")
