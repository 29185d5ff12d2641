"""Hashing the source files that a module depends on. Imports are found by parsing, so nothing is executed."""

import ast
import hashlib
import inspect
import sys
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

_PACKAGE = "ssgp_bench"


def hash_user_sources(model_class: type) -> list[str]:
    """Return the SHA-256 of the files that define `model_class` and its bases, then of the user's files they import.

    Imports inside functions count too. Neither ssgp_bench, the standard library nor installed packages count, except
    the package that defines the class.
    """
    modules = [
        sys.modules[base.__module__]
        for base in model_class.__mro__
        if hasattr(base, "traits") and not base.__module__.startswith(f"{_PACKAGE}.")
    ]
    own_packages = {module.__name__.partition(".")[0] for module in modules}

    def is_user_file(package: str, path: Path) -> bool:
        return package in own_packages or (package != _PACKAGE and not _is_library_file(path))

    imported_files = _find_imported_files(modules, is_user_file, eager_only=False)
    # Sorted by content, so that moving the project changes no key. An empty `__init__.py` computes nothing.
    imported_hashes = sorted(_hash_file(path) for path in imported_files if path.stat().st_size)
    return [*(_hash_file(Path(inspect.getfile(module))) for module in modules), *imported_hashes]


def hash_eager_imports(module: ModuleType) -> list[str]:
    """Return the SHA-256 of `module` and of the files, of its package or ours, that importing it executes."""
    packages = {_PACKAGE, module.__name__.partition(".")[0]}
    imported_files = _find_imported_files([module], lambda package, _: package in packages, eager_only=True)
    # Our `__init__.py` files define nothing.
    paths = [path for path in imported_files if path.name != "__init__.py" or _PACKAGE not in path.parts]
    return [_hash_file(Path(inspect.getfile(module))), *sorted(map(_hash_file, paths))]


def _find_imported_files(
    modules: Sequence[ModuleType], file_filter: Callable[[str, Path], bool], eager_only: bool
) -> set[Path]:
    """Return the other files that `modules` import, directly or not, if `file_filter(top-level package, path)`."""
    roots = {Path(inspect.getfile(module)): module.__package__ or "" for module in modules}
    pending, visited = list(roots.items()), set(roots)
    while pending:
        path, package = pending.pop()
        for name in _parse_imports(path.read_bytes(), package, eager_only):
            for imported_path, imported_package in _find_module_files(name):
                if not file_filter(name.partition(".")[0], imported_path):
                    break
                if imported_path not in visited:
                    visited.add(imported_path)
                    pending.append((imported_path, imported_package))
    return visited - roots.keys()


@cache
def _parse_imports(source: bytes, package: str, eager_only: bool) -> list[str]:
    """Return the absolute name of each module that `source`, a file of `package`, may import."""
    names: list[str] = []
    with suppress(SyntaxError, ValueError):  # a compiled extension, or a broken file that is never imported
        tree = ast.parse(source)
        for node in tree.body if eager_only else ast.walk(tree):
            match node:
                case ast.Import() | ast.ImportFrom() if eager_only and node.is_lazy:
                    pass
                case ast.Import():
                    names += [alias.name for alias in node.names]
                case ast.ImportFrom():
                    parents = package.rsplit(".", node.level - 1)[:1] if node.level else []
                    names += [".".join(filter(None, [*parents, node.module, alias.name])) for alias in node.names]
                case ast.Call(
                    func=ast.Name(id="import_module" | "__import__") | ast.Attribute(attr="import_module"),
                    args=[ast.Constant(value=str(name)), *_],
                ):
                    names.append(package + name if name.startswith(".") else name)
    return names


def _find_module_files(name: str) -> Iterator[tuple[Path, str]]:
    """Yield the file and the package of each module that importing `name` executes, from the outermost inwards."""
    parts = name.split(".")
    search_path: Sequence[str] | None = None
    for depth, part in enumerate(parts):
        # Only a top-level lookup may use every finder (editable installs have their own): it imports no parent.
        try:
            spec = PathFinder.find_spec(part, search_path) if depth else find_spec(part)
        except ImportError, ValueError:
            return
        if spec is None:
            return
        search_path = None if spec.submodule_search_locations is None else list(spec.submodule_search_locations)
        if spec.has_location and spec.origin and Path(spec.origin).is_file():
            yield Path(spec.origin), ".".join(parts[: depth + (search_path is not None)])
        if search_path is None:
            return


def _is_library_file(path: Path) -> bool:
    """Installed packages are recognised by directory name, since `.pth` files and PYTHONPATH add other environments."""
    return path.is_relative_to(sysconfig.get_path("stdlib")) or bool({"site-packages", "dist-packages"} & {*path.parts})


def _hash_file(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
