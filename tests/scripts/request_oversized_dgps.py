"""Print the error of each oversized request, with only 2 GB of memory and 30 s of CPU time."""

import resource

import jax

import synthbench_jax as sb

jax.devices()
resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
class_proportions = [1e-5] + [(1 - 1e-5) / 49] * 49
for make_request in [
    lambda: sb.LinearDGP(n_classes=50, class_weight=class_proportions).generate(40, 10),
    lambda: sb.RandomNeuralDGP(n_hidden_layers=10**4),
    lambda: sb.RandomNeuralDGP(hidden_size=10**6).generate(40, 10),
    lambda: sb.PolynomialDGP("high").generate(40, 50_000),
    lambda: sb.PolynomialDGP(coef={(j,): 1 for j in range(10**5)}),
    lambda: sb.TreeDGP(n_classes=10**6),
]:
    try:
        make_request()
    except (ValueError, MemoryError) as error:
        print(error)
