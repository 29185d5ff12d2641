"""The choice, for each boundary condition of an autonomous system, between reflection and collocation."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import sympy

from ssgp_bench.operators.algebra import ansatz
from ssgp_bench.operators.algebra.ansatz import Condition, Field
from ssgp_bench.operators.algebra.solution_space import SolutionSpace
from ssgp_bench.operators.problems.linear_operators import Operator
from ssgp_bench.operators.problems.problem import Problem
from ssgp_bench.operators.spectral.collocation import find_region, place_collocation_points
from ssgp_bench.operators.spectral.families import can_solve_without, complete_extents
from ssgp_bench.operators.spectral.reflection import (
    BoundaryCondition,
    Reflection,
    find_face_parity,
    split_boundary_conditions,
)

ZERO_FREQUENCY_DEGREE = 2  # of the polynomial solutions, such as u = t, that a lattice of exponentials omits


def impose_conditions(
    problem: Problem,
    rows: Sequence[Operator],
    solutions: SolutionSpace,
    points: np.ndarray,
    known: Sequence[np.ndarray],
    find_mean: Callable[[list[Condition]], Field | None],
) -> None:
    """Complete `solutions`, whose `mean` solves the equations `rows`, with the boundary conditions of `problem`.

    Args:
        points: (n, D), the observed inputs.
        known: for each input, the coordinates of the observations and of the requested predictions.
        find_mean: returns a solution of the equations and of the given conditions, or None.
    """
    inputs, parts = problem.symbols, solutions.autonomous_parts
    conditions = split_boundary_conditions(problem)
    region = find_region(conditions, inputs, points, known)
    starts = {name: parameter.start for name, parameter in problem.learned_parameters.items()}
    extents = np.nan_to_num(np.diff(region.bounds)[:, 0])
    solutions.extents = complete_extents(parts, extents, starts)
    region.bounds[extents == 0, 1] += solutions.extents[extents == 0]

    # The test of equivalence sees only the components of codimension 1.
    if not solutions.columns and all(len(part.equations) == 1 for part in parts):
        _select_reflections(problem, rows, solutions, conditions, find_mean)
    remaining = [condition for condition in conditions if condition not in solutions.exact_conditions]
    solutions.collocations = place_collocation_points(remaining, conditions, region, inputs)
    solutions.region = region

    def find_polynomial_solutions(degree: int) -> list[Field]:
        centre = [sympy.Rational(f"{value:.12g}") for value in np.nan_to_num(region.bounds[:, 0])]
        offsets = [x - value for x, value in zip(inputs, centre, strict=True)]
        fields = ansatz.list_polynomial_fields(len(problem.outputs), degree, offsets)
        faces = [
            (item.equation.operator, {inputs[item.axis or 0]: item.position}) for item in solutions.exact_conditions
        ]
        return ansatz.find_solutions_in_span(rows, fields, inputs, faces)

    if any(reflection.length for reflection in solutions.reflections):
        solutions.add_single_solutions(find_polynomial_solutions(ZERO_FREQUENCY_DEGREE), len(inputs))
    if problem.mean is None:
        solutions.constants = find_polynomial_solutions(0)


def _select_reflections(
    problem: Problem,
    rows: Sequence[Operator],
    solutions: SolutionSpace,
    conditions: Sequence[BoundaryCondition],
    find_mean: Callable[[list[Condition]], Field | None],
) -> None:
    """Greedily reflect in the faces whose values one mean can take, and set that mean."""
    inputs = problem.symbols
    faces_by_axis = []
    for axis in range(len(inputs)):
        positions = sorted({item.position for item in conditions if item.axis == axis}, key=float)
        faces = []
        for position in positions if len(positions) <= 2 else []:
            on_face = [item for item in conditions if (item.axis, item.position) == (axis, position)]
            if parity := find_face_parity(rows, on_face, len(problem.outputs), inputs):
                faces.append((Reflection(axis, position, parity[0]), parity[1]))
        faces_by_axis.append(faces)

    candidates = [[face] for faces in faces_by_axis for face in faces]
    candidates += [list(pair) for faces in faces_by_axis for pair in itertools.combinations(faces, 2)]
    # A lattice makes two faces exact, and homogeneous conditions need no search for a mean.
    candidates.sort(key=lambda faces: (-len(faces), sum(item.equation.value != 0 for _, on in faces for item in on)))
    for faces in candidates:
        reflection = faces[0][0]
        if any(other.axis == reflection.axis for other in solutions.reflections):
            continue
        if len(faces) == 2:
            opposite = faces[1][0]
            products = {a * b for a, b in zip(reflection.signs, opposite.signs, strict=True)}
            lattice_axes = [reflection.axis, *(other.axis for other in solutions.reflections if other.length)]
            if len(products) > 1 or not can_solve_without(solutions.autonomous_parts, lattice_axes):
                continue
            offset = 0.0 if products == {1} else 0.5
            reflection = replace(reflection, length=opposite.position - reflection.position, lattice_offset=offset)
        exact = [*solutions.exact_conditions, *(item for _, on_face in faces for item in on_face)]
        required = [(item.equation, item.surface) for item in exact]
        if not all(ansatz.satisfies_condition(solutions.mean, condition, inputs) for condition in required):
            is_polynomial = all(item.equation.value.is_polynomial(*inputs) for item in exact)
            if not is_polynomial or (mean := find_mean(required)) is None:
                continue
            solutions.mean = mean
        solutions.reflections.append(reflection)
        solutions.exact_conditions = exact
