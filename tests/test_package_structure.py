"""The package has no import cycle, and no file name or class name twice."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

import ssgp_bench

PACKAGE_DIRECTORY = Path(ssgp_bench.__file__).parent
MODULE_PATHS = sorted(path for path in PACKAGE_DIRECTORY.rglob("*.py") if path.name != "__init__.py")


def find_duplicates(named_paths):
    """Return the paths of each name that occurs in more than one (name, path) pair."""
    paths_by_name = defaultdict(list)
    for name, path in named_paths:
        paths_by_name[name].append(str(path.relative_to(PACKAGE_DIRECTORY)))
    return {name: paths for name, paths in paths_by_name.items() if len(paths) > 1}


def test_file_names_are_unique():
    assert find_duplicates((path.name, path) for path in MODULE_PATHS) == {}


def test_class_names_are_unique():
    classes = [
        (node.name, path)
        for path in MODULE_PATHS
        for node in ast.parse(path.read_text(encoding="utf-8")).body
        if isinstance(node, ast.ClassDef)
    ]
    assert find_duplicates(classes) == {}


def test_imports_have_no_cycle():
    """Lazy imports count too. `static_order` raises `CycleError`, which lists the cycle."""
    graph = grimp.build_graph("ssgp_bench", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) > len(MODULE_PATHS)
