"""The data-generating processes: the `DGP` interface, its template, and the built-in DGPs."""

from synthbench_jax.dgps.base import DGP
from synthbench_jax.dgps.families.additive import AdditiveDGP
from synthbench_jax.dgps.families.friedman import FriedmanDGP
from synthbench_jax.dgps.families.function import FunctionDGP
from synthbench_jax.dgps.families.linear import LinearDGP
from synthbench_jax.dgps.families.neural import RandomNeuralDGP
from synthbench_jax.dgps.families.polynomial import PolynomialDGP
from synthbench_jax.dgps.families.sparse import SparseDGP
from synthbench_jax.dgps.families.tree import TreeDGP
from synthbench_jax.dgps.function_dgp import BaseDGP
from synthbench_jax.dgps.geometric import GeometricDGP
from synthbench_jax.dgps.structural import StructuralDGP

__all__ = [
    "DGP",
    "AdditiveDGP",
    "BaseDGP",
    "FriedmanDGP",
    "FunctionDGP",
    "GeometricDGP",
    "LinearDGP",
    "PolynomialDGP",
    "RandomNeuralDGP",
    "SparseDGP",
    "StructuralDGP",
    "TreeDGP",
]
