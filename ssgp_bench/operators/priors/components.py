"""A constrained prior as plain data: a mean, and a list of independent components."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import sympy

from ssgp_bench.operators.algebra.boundary import BLENDING_LENGTH, saturate_column
from ssgp_bench.operators.algebra.solution_space import SolutionSpace
from ssgp_bench.operators.problems.expression_tree import Tree, collect_names, to_tree
from ssgp_bench.operators.problems.linear_operators import (
    LinearEquation,
    Operator,
    apply_row,
    compose_operators,
    transpose_operators,
)
from ssgp_bench.operators.spectral.families import ModeFamily, build_families
from ssgp_bench.operators.spectral.reflection import Reflection, reflect_column


@dataclass(frozen=True)
class ComponentTerm:
    """Row `row` contains coefficient(x) · (∂^order h)(signs∘x + shift), where h is the component's latent process.

    Empty `signs` stand for all ones.
    """

    row: int
    order: tuple[int, ...]
    shift: tuple[float, ...]
    coefficient: Tree
    signs: tuple[int, ...] = ()

    @cached_property
    def names(self) -> set[str]:
        """The inputs and parameters on which the coefficient depends."""
        return collect_names(self.coefficient)


@dataclass(frozen=True)
class FreeComponent:
    """An arbitrary smooth latent function, with entry `kernel_index` of the problem's kernels or its only kernel."""

    terms: list[ComponentTerm]
    kernel_index: int


@dataclass(frozen=True)
class ModeComponent:
    """A latent function that solves an ODE along the first input; see `OdeModeKernel`."""

    terms: list[ComponentTerm]
    rate: Tree
    shape: list[Tree]
    multiplicity: int


@dataclass(frozen=True)
class SpectralComponent:
    """A latent function in the span of the mode family `family_index`. `seed` selects its quadrature nodes."""

    terms: list[ComponentTerm]
    family_index: int
    seed: int


type PriorComponent = FreeComponent | ModeComponent | SpectralComponent


@dataclass(frozen=True)
class PriorStructure:
    """The prior without its hyperparameters. Its rows are the outputs, followed by linear functionals of them.

    Attributes:
        mean: one formula for each row.
        constants: the constant solutions, each with one formula for each row.
        levels: for each learned saturation level, by name, a formula whose median magnitude is its initial value.
    """

    inputs: list[str]
    components: list[PriorComponent]
    mean: list[Tree]
    constants: list[list[Tree]]
    levels: dict[str, Tree]
    families: list[ModeFamily] = field(default_factory=list)

    def find_indices(self, component_class: type[PriorComponent]) -> list[int]:
        """The indices of the components of `component_class`."""
        return [index for index, component in enumerate(self.components) if isinstance(component, component_class)]


def build_structure(
    solutions: SolutionSpace, inputs: Sequence[sympy.Symbol], functionals: Sequence[LinearEquation]
) -> PriorStructure:
    """The prior on `solutions`. Each of `functionals` adds a row: its left side minus its right side."""

    def build_terms(column: Operator, reflections: Sequence[Reflection] = ()) -> list[ComponentTerm]:
        """The terms of the image of `column` under the composition of `reflections`."""
        rows = transpose_operators([reflect_column(column, reflections)], len(solutions.mean))
        rows += [compose_operators(equation.operator, rows, inputs) for equation in functionals]
        mirrors = {reflection.axis: reflection.position for reflection in reflections}
        signs = tuple(-1 if axis in mirrors else 1 for axis in range(len(inputs)))
        return [
            ComponentTerm(
                index,
                jet.order,
                tuple(float(signs[axis] * step + 2 * mirrors.get(axis, 0)) for axis, step in enumerate(jet.shift)),
                to_tree((-1) ** sum(jet.order[axis] for axis in mirrors) * coefficient),
                signs if mirrors else (),
            )
            for index, row in enumerate(rows)
            for jet, coefficient in row.items()
        ]

    levels = {factor: sympy.Symbol(f"level.{index}") for index, factor in enumerate(solutions.curved_factors)}
    components: list[PriorComponent] = [
        FreeComponent(build_terms(saturate_column(column, levels, inputs) if levels else column), index)
        for index, column in enumerate(solutions.columns)
    ]
    components += [
        ModeComponent(build_terms(mode.column), to_tree(mode.rate), list(map(to_tree, mode.shape)), mode.multiplicity)
        for mode in solutions.modes
    ]
    families: list[ModeFamily] = []
    reflections = solutions.reflections
    images = [subset for size in range(len(reflections) + 1) for subset in itertools.combinations(reflections, size)]
    for part_index, part in enumerate(solutions.autonomous_parts):
        column_terms = [[term for image in images for term in build_terms(column, image)] for column in part.columns]
        for family in build_families(part, part_index, reflections):
            components += [SpectralComponent(terms, len(families), seed) for seed, terms in enumerate(column_terms)]
            families.append(family)

    if solutions.blending_scale is not None:
        levels[solutions.blending_scale] = BLENDING_LENGTH
    mean = solutions.mean + [apply_row(item.operator, solutions.mean, inputs) - item.value for item in functionals]
    constants = [f + [apply_row(item.operator, f, inputs) for item in functionals] for f in solutions.constants]
    return PriorStructure(
        [x.name for x in inputs],
        components,
        list(map(to_tree, mean)),
        [list(map(to_tree, constant)) for constant in constants],
        {level.name: to_tree(factor) for factor, level in levels.items()},
        families,
    )
