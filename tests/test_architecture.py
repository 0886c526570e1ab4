import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = ["maths", "networks", "algorithms", "training", "experiments", "cli"]
# What stands beside the layers, and the highest layer that it may import.
BRANCHES = {
    "tabular": "maths",
    "exporting": "training",
    "estimation": "training",
    "online": "training",
}


def imports(folder):
    for path in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", ["data", *LAYERS[:-1], *BRANCHES])
def test_imports_point_one_way(layer):
    above = LAYERS if layer == "data" else LAYERS[LAYERS.index(BRANCHES.get(layer, layer)) + 1 :]
    if layer not in BRANCHES and "experiments" in above:
        above = [*above, *BRANCHES]
    forbidden = tuple(f"marl_offline.{name}" for name in above)
    assert not [
        name for name in imports(ROOT / "marl_offline" / layer) if name.startswith(forbidden)
    ]


def test_tasks_and_framework_do_not_import_each_other():
    assert not [name for name in imports(ROOT / "envs") if name.startswith("marl_offline.")]
    assert not [name for name in imports(ROOT / "marl_offline") if "marl_offline_envs" in name]
