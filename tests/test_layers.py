import ast
from pathlib import Path

import pyro_ops

# A layer may import its own members and those of earlier layers.
LAYERS = [
    {"errors"},
    {"arviz_versions", "atomic", "isolation", "metrics", "ridge", "spreadsheet"},
    {"data"},
    {"problems", "networks", "paths"},
    {"models", "objective"},
    {"guides", "training"},
    {"posterior"},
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


def test_every_public_name_exists():
    assert all(getattr(pyro_ops, name) for name in pyro_ops.__all__)
