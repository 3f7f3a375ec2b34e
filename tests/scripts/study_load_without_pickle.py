"""Print the summary of a saved study while unpickling is disabled. Argument: the study's path."""

import pickle
import sys

import synthbench_jax as sb

pickle.load = pickle.loads = None
print(sb.Study.load(sys.argv[1]).summary().to_json())
