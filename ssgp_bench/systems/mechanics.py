"""The conservative part of the equations of motion, in momenta or in velocities."""

from collections.abc import Sequence
from dataclasses import dataclass

import sympy

from ssgp_bench.errors import InputError

# The size of a symbolic inverse grows exponentially: differentiating that of five coupled links takes over 7 s.
MAX_INVERTED_DOF_COUNT = 4


@dataclass(frozen=True)
class ConservativeDynamics:
    """q′ = `velocities`, and p′ = −`restoring_forces` or M v′ = −`restoring_forces`. Vectors are (N, 1)."""

    energy: sympy.Expr
    velocities: sympy.Matrix
    momenta: sympy.Matrix
    restoring_forces: sympy.Matrix
    mass_matrix: sympy.Matrix | None  # None if the state holds momenta


def derive_from_hamiltonian(
    hamiltonian: sympy.Expr, q: Sequence[sympy.Symbol], p: Sequence[sympy.Symbol]
) -> ConservativeDynamics:
    """Hamilton's equations: q′ = ∂H/∂p and p′ = −∂H/∂q."""
    velocities, restoring_forces = compute_gradient(hamiltonian, p), compute_gradient(hamiltonian, q)
    return ConservativeDynamics(hamiltonian, velocities, sympy.Matrix(p), restoring_forces, None)


def derive_from_lagrangian(
    mass_matrix: sympy.Matrix,
    potential: sympy.Expr,
    drift: sympy.Matrix,
    q: Sequence[sympy.Symbol],
    v: Sequence[sympy.Symbol],
) -> ConservativeDynamics:
    """The Euler–Lagrange equations of L = (v − b)ᵀ M (v − b)/2 − V, where M, V and the `drift` b depend on q."""
    velocities = sympy.Matrix(v)
    momenta = mass_matrix * (velocities - drift)
    kinetic_energy = momenta.dot(velocities - drift) / 2
    # Expanding cancels most of the Coriolis terms.
    coriolis = (momenta.jacobian(q) * velocities - compute_gradient(kinetic_energy, q)).applyfunc(sympy.expand_mul)
    energy = momenta.dot(velocities + drift) / 2 + potential
    return ConservativeDynamics(energy, velocities, momenta, coriolis + compute_gradient(potential, q), mass_matrix)


def split_hamiltonian(
    hamiltonian: sympy.Expr, p: Sequence[sympy.Symbol]
) -> tuple[sympy.Matrix, sympy.Expr, sympy.Matrix]:
    """M, V and b of H = pᵀM⁻¹p/2 + bᵀp + V."""
    velocities = compute_gradient(hamiltonian, p)
    inverse_mass = velocities.jacobian(p)
    if inverse_mass.has(*p) or not all(inverse_mass.diagonal()):
        raise InputError("the hamiltonian must be quadratic in the momenta, unless the momenta are observed")
    at_rest = dict.fromkeys(p, sympy.S.Zero)
    return (
        invert_mass_matrix(inverse_mass),
        hamiltonian.xreplace(at_rest),
        velocities.xreplace(at_rest),
    )


def invert_mass_matrix(matrix: sympy.Matrix) -> sympy.Matrix:
    """The inverse that converts between momenta and velocities. Raises `InputError` if it is too large."""
    if matrix.rows > MAX_INVERTED_DOF_COUNT and matrix.free_symbols and not matrix.is_diagonal():
        raise InputError(
            f"a coupled mass matrix converts between momenta and velocities for at most {MAX_INVERTED_DOF_COUNT} "
            f"degrees of freedom, not {matrix.rows}; give `hamiltonian` with momenta, or `mass` without"
        )
    return solve_mass_matrix(matrix, sympy.eye(matrix.rows))


def solve_mass_matrix(matrix: sympy.Matrix, right_side: sympy.Matrix) -> sympy.Matrix:
    """`matrix`⁻¹ `right_side`, for a symmetric positive definite matrix, which needs no pivoting."""
    return matrix.LUsolve(right_side, iszerofunc=lambda entry: entry == 0)


def compute_gradient(expression: sympy.Expr, symbols: Sequence[sympy.Symbol]) -> sympy.Matrix:
    """The column of partial derivatives."""
    return sympy.Matrix([expression.diff(symbol) for symbol in symbols])
