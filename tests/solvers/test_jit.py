"""The disk cache of compiled code, on a small package. Importing it again stands for starting a new process."""

import importlib
import sys

import pytest

from ssgp_bench.solvers import jit

SOURCES = {
    "constants": "OFFSET = 1\n",
    "solver": """
from cached_package.constants import OFFSET
from ssgp_bench.solvers.jit import jit_cached, jit_dispatch
lazy from cached_package import unrelated

@jit_dispatch
def evaluate(field): ...

@jit_cached
def solve(field):
    return evaluate(field) + OFFSET
""",
    "field": """
from typing import NamedTuple
from cached_package.solver import evaluate

class Field(NamedTuple):
    scale: float

@evaluate.register(Field)
def evaluate_field(field):
    return 10 * field.scale
""",
    "unrelated": "",
}


@pytest.fixture
def package(tmp_path, monkeypatch):
    (directory := tmp_path / "cached_package").mkdir()
    for name, source in SOURCES.items():
        (directory / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(jit, "_CACHE_DIRECTORY", tmp_path / "cache")
    return directory


def solve_after_import(scale=2.0):
    """Return the result, and whether the machine code came from the disk."""
    for name in [name for name in sys.modules if name.startswith("cached_package")]:
        del sys.modules[name]
    jit._compute_source_digest.cache_clear()
    field = importlib.import_module("cached_package.field").Field(scale)
    solve = sys.modules["cached_package.solver"].solve
    return solve(field), bool(solve.stats.cache_hits)


def test_cache_is_invalidated_by_exactly_the_sources_that_can_be_called(package):
    assert solve_after_import() == (21, False)
    (package / "unrelated.py").write_text("VALUE = 1\n")
    assert solve_after_import() == (21, True)
    (package / "constants.py").write_text("OFFSET = 2\n")
    assert solve_after_import() == (22, False)
    (package / "field.py").write_text(SOURCES["field"].replace("10", "100"))
    assert solve_after_import() == (202, False)


def test_corrupt_entry_is_a_miss_and_is_replaced(package):
    solve_after_import()
    (index_path,), (data_path,) = (list(jit._CACHE_DIRECTORY.glob(pattern)) for pattern in ("*.nbi", "*.nbc"))
    data = data_path.read_bytes()
    for path, content in (index_path, b""), (data_path, data[:1000] + bytes(50) + data[1050:]):
        path.write_bytes(content)
        assert [solve_after_import(), solve_after_import()] == [(21, False), (21, True)]


def test_saving_one_signature_touches_no_file_of_another(package):
    solve_after_import(2.0)
    inodes = {path: path.stat().st_ino for path in jit._CACHE_DIRECTORY.glob("*.nb?")}
    assert solve_after_import(2j) == (1 + 20j, False)
    assert {path: path.stat().st_ino for path in inodes} == inodes
    assert [solve_after_import(2.0), solve_after_import(2j)] == [(21, True), (1 + 20j, True)]


def test_write_error_does_not_reach_the_caller(package):
    solve_after_import()
    (data_path,) = jit._CACHE_DIRECTORY.glob("*.nbc")
    data_path.unlink()
    data_path.mkdir()
    assert solve_after_import() == (21, False)
