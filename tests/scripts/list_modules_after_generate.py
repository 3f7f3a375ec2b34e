"""Print the modules that a short script imports."""

import sys

import synthbench_jax as sb

assert sb.LinearDGP().generate(2, 2).params.coef.shape == (2,)
print(*sys.modules)
