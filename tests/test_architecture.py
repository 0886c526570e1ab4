import ast
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "marl_offline"
# A part may import only from earlier layers. Modules that are not listed lie below them all.
LAYERS = [
    ["maths"],
    ["data"],
    ["networks"],
    ["algorithms", "policy"],
    ["rollout", "tabular"],
    ["training", "exporting", "listing"],
    ["online", "estimation"],
    ["experiments"],
    ["improvement"],
    ["cli"],
]
HEIGHTS = {part: height for height, layer in enumerate(LAYERS) for part in layer}
PARTS = sorted(path for path in PACKAGE.iterdir() if not path.name.startswith(("_", ".", "py.")))


def imports(place):
    for path in place.rglob("*.py") if place.is_dir() else [place]:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("part", PARTS, ids=lambda part: part.stem)
def test_imports_point_one_way(part):
    assert part.is_file() or part.stem in HEIGHTS, "a new package needs its place in LAYERS"
    used = {name.split(".")[1] for name in imports(part) if name.startswith("marl_offline.")}
    others = (used & HEIGHTS.keys()) - {part.stem}
    assert [other for other in others if HEIGHTS[other] >= HEIGHTS.get(part.stem, -1)] == []


def test_tasks_and_framework_do_not_import_each_other():
    assert not [name for name in imports(ROOT / "envs") if name.split(".")[0] == "marl_offline"]
    assert not [name for name in imports(PACKAGE) if "marl_offline_envs" in name]


def import_graph(package):
    """Each module with those that it imports anywhere, their packages' `__init__` included."""
    files = {
        ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(
            ".__init__"
        ): path
        for path in package.rglob("*.py")
    }
    graph = {}
    for module, path in files.items():
        graph[module] = set()
        for name in imports(path):
            while name and name not in files:
                name = name.rpartition(".")[0]
            packages = {name.rsplit(".", cut)[0] for cut in range(1, name.count(".") + 1)}
            begun = {package for package in packages if f"{module}.".startswith(f"{package}.")}
            graph[module] |= ({name} | packages - begun) - {"", module}
    return graph


def test_no_module_is_in_an_import_circle():
    graph = import_graph(PACKAGE)
    assert "marl_offline.data.validation" in graph["marl_offline.data.dataset"]
    TopologicalSorter(graph).prepare()


def test_a_circle_through_a_function_would_be_found(tmp_path):
    (tmp_path / "house").mkdir()
    (tmp_path / "house" / "a.py").write_text("def late():\n    from house.b import thing")
    (tmp_path / "house" / "b.py").write_text("from house import a")
    with pytest.raises(CycleError):
        TopologicalSorter(import_graph(tmp_path / "house")).prepare()
