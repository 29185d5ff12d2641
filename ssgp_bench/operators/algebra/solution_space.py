"""The result of the algebra: a symbolic description of all solutions of a problem."""

from dataclasses import dataclass, field

import numpy as np
from sympy import Expr

from ssgp_bench.operators.algebra.ansatz import Field
from ssgp_bench.operators.algebra.smith import OdeMode
from ssgp_bench.operators.problems.linear_operators import Jet, LinearEquation, Operator
from ssgp_bench.operators.spectral.collocation import BoundaryRegion, CollocationPoints
from ssgp_bench.operators.spectral.decomposition import AutonomousPart
from ssgp_bench.operators.spectral.reflection import BoundaryCondition, Reflection


@dataclass
class SolutionSpace:
    """mean + Σ columns·(any smooth function) + Σ modes + Σ autonomous parts, subject to the constraints at points.

    Attributes:
        point_constraints: with one input, each boundary condition and its coordinate.
        constants: the constant solutions, on which the data may be centred.
        poles: with one input, the poles of `columns`.
        curved_factors: the boundary factors in `columns` that are saturated.
        blending_scale: if `modes` depend on `BLENDING_LENGTH`, a formula whose median is its initial value.
        is_rational: whether the coefficients of `columns` may have denominators.
        reflections: the symmetries that are imposed on `autonomous_parts`.
        exact_conditions: the boundary conditions that `reflections` satisfy.
        collocations: the other boundary conditions of a problem with `autonomous_parts`.
        extents: (D,), for such a problem, a typical length along each input, or 0 if none is known.
    """

    columns: list[Operator]
    modes: list[OdeMode] = field(default_factory=list)
    mean: Field = field(default_factory=list)
    point_constraints: list[tuple[LinearEquation, float]] = field(default_factory=list)
    constants: list[Field] = field(default_factory=list)
    poles: list[float] = field(default_factory=list)
    curved_factors: list[Expr] = field(default_factory=list)
    blending_scale: Expr | None = None
    is_rational: bool = False
    is_controllable: bool = True
    autonomous_parts: list[AutonomousPart] = field(default_factory=list)
    reflections: list[Reflection] = field(default_factory=list)
    exact_conditions: list[BoundaryCondition] = field(default_factory=list)
    collocations: list[CollocationPoints] = field(default_factory=list)
    region: BoundaryRegion | None = None
    extents: np.ndarray | None = None

    @property
    def constraint_equations(self) -> list[LinearEquation]:
        """The equations that are imposed by conditioning. Each adds a row to the prior."""
        collocated = [collocation.condition.equation for collocation in self.collocations]
        return [*(equation for equation, _ in self.point_constraints), *collocated]

    def add_single_solutions(self, solutions: list[Field], dimension: int) -> None:
        """Add each of `solutions` as a mode with a constant latent function."""
        for solution in solutions:
            self.modes.append(OdeMode({Jet.make_identity(i, dimension): f for i, f in enumerate(solution) if f != 0}))
