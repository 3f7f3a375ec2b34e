"""Each package imports only from the packages before it in `LAYERS`."""

import ast
import graphlib
from pathlib import Path

import synthbench_jax as sb

ROOT = Path(sb.__file__).parent
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text("utf-8")
    )
    for path in ROOT.rglob("*.py")
}
LAYERS = """
    _version _lazy_imports validation progress jax_utils introspection components data numerics
    sampling dist features outcomes dgps graphs corruptors tasks truth io runtime generation
    metadata user_data pipeline studies
""".split()  # noqa: SIM905


def list_imports(nodes):
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("synthbench_jax."):
            module = node.module.partition(".")[2]
            yield from (x if (x := f"{module}.{a.name}") in TREES else module for a in node.names)


def is_eager(node):
    return isinstance(node, ast.ImportFrom) and not node.is_lazy


def test_imports_point_one_way():
    graph = {name: set(list_imports(filter(is_eager, tree.body))) for name, tree in TREES.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(TREES)
    upward_imports = {
        (name, imported)
        for name, tree in TREES.items()
        for imported in list_imports(ast.walk(tree))
        if name.split(".")[0] in LAYERS
        and LAYERS.index(imported.split(".")[0]) > LAYERS.index(name.split(".")[0])
    }
    assert upward_imports == {  # Lazy, for `generate`, `corrupt` and `corrupt_labels`.
        ("dgps.base", "pipeline.pipeline"),
        ("dgps.base", "pipeline.result"),
        ("corruptors.feature_base", "user_data.corrupt"),
        ("corruptors.label_base", "user_data.corrupt"),
    }
