"""Print the peak resident memory, in kB, after a study of 10 conditions and after one of 200."""

import resource

import synthbench_jax as sb

methods = {"m": sb.host(lambda seed, data: {"x": data.y[0]})}
for condition_count in (10, 200):
    conditions = {str(i): sb.LinearDGP(noise_std=1 + i) for i in range(condition_count)}
    sb.simulate(conditions, methods, 300, 500)
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
