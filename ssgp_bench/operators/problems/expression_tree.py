"""Formulas as nested lists, which JSON can store and torch can evaluate. `lambdify` would need `exec`."""

import operator
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import sympy
import torch
from torch import Tensor

from ssgp_bench.configuration.formulas import FUNCTIONS
from ssgp_bench.errors import InputError
from ssgp_bench.operators.kernels import as_tensor

type Tree = Any  # a number, a name, or [operation, *operands]

_BINARY_OPERATORS = {"Add": operator.add, "Mul": operator.mul, "Pow": operator.pow}
_UNARY_FUNCTIONS = {name: getattr(torch, name) for name in FUNCTIONS} | {"cot": lambda x: 1 / torch.tan(x)}


def to_tree(formula: sympy.Expr) -> Tree:
    """Convert a real SymPy expression to a tree."""
    name = type(formula).__name__
    if formula.is_Symbol:
        return formula.name
    if formula.is_number and formula.is_extended_real:
        return float(formula)
    if name not in _BINARY_OPERATORS and name not in _UNARY_FUNCTIONS:
        raise InputError(f"{formula} has no real value")
    return [name, *map(to_tree, formula.args)]


def evaluate_tree(tree: Tree, scope: Mapping[str, Tensor]) -> Tensor:
    """Evaluate `tree` with the values of its names in `scope`."""
    return as_tensor(_evaluate_node(tree, scope))


def _evaluate_node(tree: Tree, scope: Mapping[str, Tensor]) -> Tensor | float:
    if isinstance(tree, str):
        return scope[tree]
    if not isinstance(tree, list):
        return float(tree)
    name, *operands = tree
    values = [_evaluate_node(operand, scope) for operand in operands]
    return (
        reduce(_BINARY_OPERATORS[name], values)
        if name in _BINARY_OPERATORS
        else _UNARY_FUNCTIONS[name](as_tensor(*values))
    )


def collect_names(tree: Tree) -> set[str]:
    """The names that occur in `tree`."""
    if isinstance(tree, list):
        return set().union(*map(collect_names, tree[1:]))
    return {tree} if isinstance(tree, str) else set()


def build_scope(x: Tensor, inputs: Sequence[str], parameters: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Map each name in `inputs` to its column of x (..., D), and add `parameters`."""
    return {**parameters, **dict(zip(inputs, x.unbind(-1), strict=True))}


def evaluate_trees(trees: Sequence[Tree], x: Tensor, inputs: Sequence[str], parameters: Mapping[str, Tensor]) -> Tensor:
    """The values (n, len(trees)) at x (n, D)."""
    scope = build_scope(x, inputs, parameters)
    return torch.stack([evaluate_tree(tree, scope).expand(len(x)) for tree in trees], -1)
