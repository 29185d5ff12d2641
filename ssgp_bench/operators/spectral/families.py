"""Families of exponential solutions exp(z·x) of scalar equations, described as plain data.

A family takes z = iω + s·n, with real frequencies ω perpendicular to a direction n, and solves the equation for s. It
is therefore a stationary process of Cauchy data on the hyperplanes normal to n. Inputs that the equation treats as one
Euclidean space form a group, which has one length scale and over which n is uniformly distributed; there is one family
per group. The prior therefore has every rotational symmetry of the equation, in any units.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import sympy
from sympy import Expr, Poly

from ssgp_bench.operators.problems.expression_tree import Tree, to_tree
from ssgp_bench.operators.spectral.decomposition import AutonomousPart, ScalarEquation
from ssgp_bench.operators.spectral.reflection import Reflection


@dataclass(frozen=True)
class RootEquation:
    """q(z)^multiplicity = 0 with q = Σ coefficients[k]·z^orders[k], solved along directions in the span of `axes`."""

    orders: list[list[int]]
    coefficients: list[Tree]
    multiplicity: int
    axes: list[int]

    @property
    def degree(self) -> int:
        """The number of roots s."""
        return max(sum(order[axis] for axis in self.axes) for order in self.orders)


@dataclass(frozen=True)
class ModeFamily:
    """The exponential solutions of `equations`.

    Attributes:
        equations: one for each solved direction.
        groups: the axes that share each learned length scale.
        metric: for each axis, the square of its length scale relative to that of its group.
        lattices: (axis, spacing, offset) for each axis whose frequencies are (n + offset)·spacing.
        part_index: identifies the equations. Each family with the same index spans all their solutions.
    """

    equations: list[RootEquation]
    groups: list[list[int]]
    metric: list[Tree]
    lattices: list[tuple[int, float, float]]
    part_index: int

    @property
    def continuous_dimension(self) -> int:
        """The number of frequencies that are not restricted to a lattice."""
        return len(self.metric) - len(self.equations) - len(self.lattices)

    @property
    def features_per_node(self) -> int:
        """The number of real basis functions for each frequency ω."""
        return 2 * int(np.prod([equation.degree * equation.multiplicity for equation in self.equations]))


def can_solve_without(parts: Sequence[AutonomousPart], lattice_axes: Sequence[int]) -> bool:
    """Whether each of `parts` can be solved for an axis other than `lattice_axes`."""
    return all(
        any(degree for axis, degree in enumerate(equation.polynomial.degree_list()) if axis not in lattice_axes)
        for part in parts
        for equation in part.equations
    )


def build_families(part: AutonomousPart, part_index: int, reflections: Sequence[Reflection]) -> list[ModeFamily]:
    """The families whose sum is the prior of each latent function of `part`."""
    lattices = [(item.axis, float(sympy.pi / item.length), item.lattice_offset) for item in reflections if item.length]
    lattice_axes = [axis for axis, _, _ in lattices]
    polynomial = part.equations[0].polynomial
    dimension = len(polynomial.gens)
    if len(part.equations) > 1:
        groups, metric = [[axis] for axis in range(dimension)], [sympy.S.One] * dimension
        choices = [[[equation.axis] for equation in part.equations if equation.axis is not None]]
    else:
        groups, metric = _find_isotropic_groups(polynomial, lattice_axes)
        choices = [[group] for group in groups if polynomial.degree(group[0]) and group[0] not in lattice_axes]
        if polynomial.total_degree() == 1 and polynomial.is_homogeneous:  # all choices give the same functions
            choices = choices[:1]
    return [
        ModeFamily(
            [_to_root_equation(equation, axes) for equation, axes in zip(part.equations, solved_axes, strict=True)],
            [group for group in groups if len(group) > 1 or group not in solved_axes],
            [to_tree(entry) for entry in metric],
            lattices,
            part_index,
        )
        for solved_axes in choices
    ]


def complete_extents(parts: Sequence[AutonomousPart], extents: np.ndarray, starts: Mapping[str, float]) -> np.ndarray:
    """Replace each zero in `extents` (D,) by the scale on which the equations balance, such as L²/D for diffusion.

    `starts` gives the values of the learned parameters. An extent that the equations do not determine stays zero.
    """
    completed = extents.astype(float)
    substitution = {sympy.Symbol(name): value for name, value in starts.items()}
    for axis in np.flatnonzero(extents == 0):
        for equation in (equation for part in parts for equation in part.equations):
            magnitudes: dict[int, float] = {}
            for order, coefficient in equation.polynomial.terms():
                powers = [(extents[other], n) for other, n in enumerate(order) if n and other != axis]
                if all(extent > 0 for extent, _ in powers) and (value := coefficient.subs(substitution)).is_finite:
                    magnitude = abs(float(value)) / float(np.prod([extent**n for extent, n in powers]))
                    magnitudes[order[axis]] = magnitudes.get(order[axis], 0) + magnitude
            if len(degrees := sorted(n for n, magnitude in magnitudes.items() if magnitude)) > 1:
                ratio = magnitudes[degrees[-1]] / magnitudes[degrees[0]]
                completed[axis] = max(completed[axis], ratio ** (1 / (degrees[-1] - degrees[0])))
    return completed


def _find_isotropic_groups(polynomial: Poly, lattice_axes: Sequence[int]) -> tuple[list[list[int]], list[Expr]]:
    """Groups of axes on which `polynomial` depends only through Σ metric[i]·zᵢ², and that metric."""
    z = polynomial.gens
    groups: list[list[int]] = []
    metric = [sympy.S.One] * len(z)
    for axis in range(len(z)):
        for group in groups:
            first = group[0]
            if {axis, first} & set(lattice_axes) or not (polynomial.degree(axis) and polynomial.degree(first)):
                continue
            numerator, denominator = (polynomial.diff(z[i]).as_expr() / z[i] for i in (axis, first))
            ratio = sympy.cancel(numerator / denominator)
            # A negative ratio is a Lorentz symmetry, which has no invariant probability measure.
            if (
                not ratio.has(*z)
                and ratio.subs({s: sympy.Dummy(positive=True) for s in ratio.free_symbols}).is_positive
            ):
                group.append(axis)
                metric[axis] = ratio
                break
        else:
            groups.append([axis])
    return groups, metric


def _to_root_equation(equation: ScalarEquation, axes: list[int]) -> RootEquation:
    orders, coefficients = zip(*equation.polynomial.terms(), strict=True)
    return RootEquation(list(map(list, orders)), list(map(to_tree, coefficients)), equation.multiplicity, axes)
