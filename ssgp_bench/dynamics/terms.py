"""The terms of an equation of motion. Each is a weight times a basis function b(x), in one of a few roles.

With velocities the state is x = (q, v), and  M(q) v′ + c(q, v) + ∇V(q) = Σ forces.
With momenta it is x = (q, p), H = pᵀ M(q)⁻¹ p / 2 + V(q, p), v = q′ = ∂H/∂p, and  p′ = −∂H/∂q + Σ forces.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

NO_COORDINATE = -1
MAX_DEGREE = 6


class Role(IntEnum):
    """What a term adds to; models store these values. Friction acts along s = v[first] − v[second] + Σ v[added]."""

    ENERGY = 0  # V += b
    MASS = 1  # M[first, second] += b, symmetrically
    INPUT = 2  # force[first] += b u[second]
    VISCOUS = 3  # force −= b s
    QUADRATIC = 4  # force −= b s |s|
    CUBIC = 5  # force −= b s³
    DRY = 6  # force −= sign(s), or what holds s at 0


@dataclass(frozen=True)
class BasisFunction:
    """Π (x[a] − x[b]) over `factors`, times cos(frequencies·x − phase), |q|^radial_power, or |v| or |p|."""

    factors: tuple[tuple[int, int], ...] = ()  # b may be `NO_COORDINATE`
    frequencies: tuple[float, ...] = ()  # (D,), or empty
    phase: float = 0.0
    radial_power: int = 0
    is_speed: bool = False  # for friction alone, since its gradient is not computed

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        """b (n,) at states (n, D)."""
        values = np.cos(x @ self.frequencies - self.phase) if self.frequencies else np.ones(len(x))
        if self.radial_power:
            values = np.linalg.norm(x[:, : x.shape[1] // 2], axis=1) ** self.radial_power
        if self.is_speed:
            values = np.linalg.norm(x[:, x.shape[1] // 2 :], axis=1)
        for first, second in self.factors:
            values = values * (x[:, first] if second == NO_COORDINATE else x[:, first] - x[:, second])
        return values

    @property
    def coordinates(self) -> set[int]:
        """The coordinates in its factors and its frequencies."""
        return {*np.flatnonzero(self.frequencies).tolist(), *(d for pair in self.factors for d in pair)} - {
            NO_COORDINATE
        }

    @property
    def is_even(self) -> bool:
        return (len(self.factors) + bool(self.phase)) % 2 == 0


CONSTANT = BasisFunction()


@dataclass(frozen=True)
class Term:
    """One column of the equation of motion."""

    role: Role
    basis: BasisFunction = CONSTANT
    first: int = 0
    second: int = NO_COORDINATE
    added: tuple[int, ...] = ()  # not for dry friction

    @property
    def is_friction(self) -> bool:
        return self.role >= Role.VISCOUS

    @property
    def direction(self) -> dict[int, float]:
        """The coefficient of each velocity in s."""
        signs = {self.first: 1.0, self.second: -1.0} | dict.fromkeys(self.added, 1.0)
        return {d: sign for d, sign in signs.items() if d != NO_COORDINATE}

    @property
    def is_diagonal_mass(self) -> bool:
        return self.role == Role.MASS and self.first == self.second and self.basis == CONSTANT


def make_monomial(*coordinates: int) -> BasisFunction:
    """The product of x[d] over `coordinates`."""
    return BasisFunction(tuple((d, NO_COORDINATE) for d in coordinates))


def find_polynomial_coordinates(terms: Iterable[Term]) -> set[int]:
    """The coordinates in the powers that make a mass or a conservative force nonlinear. They are no angles."""
    nonlinear = (term for term in terms if len(term.basis.factors) > 2 * (term.role == Role.ENERGY))
    return {d for term in nonlinear if term.role <= Role.MASS for d in term.basis.coordinates}


def encode_terms(terms: Sequence[Term], dimension: int) -> tuple[np.ndarray, np.ndarray]:
    """The form in which terms are stored and compiled.

    Returns:
        codes: (P, 8 + 2 `MAX_DEGREE`): role, first, second, the bit mask of `added`, the degree, whether there is a
            wave, the radial power, `is_speed`, and the factors.
        waves: (P, D + 1): frequencies and phase.
    """
    codes, waves = np.zeros((len(terms), 8 + 2 * MAX_DEGREE), np.int64), np.zeros((len(terms), dimension + 1))
    for index, term in enumerate(terms):
        basis, code = term.basis, [term.role, term.first, term.second, sum(1 << d for d in term.added)]
        code += [len(basis.factors), bool(basis.frequencies), basis.radial_power, basis.is_speed]
        code += [d for pair in basis.factors for d in pair]
        codes[index, : len(code)] = code
        if basis.frequencies:
            waves[index] = [*basis.frequencies, basis.phase]
    return codes, waves


def decode_terms(codes: np.ndarray, waves: np.ndarray) -> list[Term]:
    """The inverse of `encode_terms`."""
    terms = []
    for code, wave in zip(codes.tolist(), waves.tolist(), strict=True):
        role, first, second, mask, degree, has_wave, power, is_speed, *flat = code
        factors = tuple(zip(flat[: 2 * degree : 2], flat[1 : 2 * degree : 2], strict=True))
        basis = BasisFunction(factors, tuple(wave[:-1]) * has_wave, wave[-1], power, bool(is_speed))
        terms.append(Term(Role(role), basis, first, second, tuple(d for d in range(len(wave)) if mask >> d & 1)))
    return terms
