"""Data from a user's own causal graph, with groups and interventions."""

from synthbench_jax.graphs.assignment import Assignment
from synthbench_jax.graphs.dgp import GraphDGP
from synthbench_jax.graphs.groups import Groups
from synthbench_jax.graphs.node import Node

__all__ = ["Assignment", "GraphDGP", "Groups", "Node"]
