import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pyro_ops

# A layer may import its own members and those of earlier layers.
LAYERS = [
    {"errors"},
    {"devices"},
    {"arviz_versions", "atomic", "console", "isolation", "metrics", "ridge", "spreadsheet", "threads"},
    {"meshes", "nuts_kernel"},
    {"data"},
    {"problems", "networks", "imputation"},
    {"paths", "likelihoods", "statespace"},
    {"models", "objective"},
    {"physics", "predictors", "training"},
    {"guides", "decisions"},
    {"posterior", "inference"},
    {"fitting", "mcmc", "plots", "report"},
    {"comparison", "sweeping"},
    {"cli", "__init__", "__main__"},
]


def test_imports_run_one_way():
    root, height = (
        Path(pyro_ops.__file__).parent,
        {name: n for n, layer in enumerate(LAYERS) for name in layer},
    )
    upward = [
        f"{path.relative_to(root)} imports {node.module}"
        for path in root.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.ImportFrom)
        and node.module.startswith("pyro_ops.")
        and height[node.module.split(".")[1]] > height[path.relative_to(root).parts[0].removesuffix(".py")]
    ]
    assert not upward


def test_no_modules_import_each_other_even_lazily():
    root = Path(pyro_ops.__file__).parent
    trees = {
        ".".join(path.relative_to(root.parent).with_suffix("").parts): ast.parse(path.read_text("utf-8"))
        for path in root.rglob("*.py")
    }

    def home(module, name):
        places = (f"{module}.{name}", f"{module}.{name}.__init__", module, f"{module}.__init__")
        return next((place for place in places if place in trees), module)

    graph = {}
    for name, tree in trees.items():
        imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
        graph[name] = {home(node.module, alias.name) for node in imports for alias in node.names}
    assert len(list(TopologicalSorter(graph).static_order())) >= len(trees)


def test_every_public_name_exists():
    assert all(getattr(pyro_ops, name) for name in pyro_ops.__all__)
