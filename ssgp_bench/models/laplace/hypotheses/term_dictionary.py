"""The terms among which the evidence chooses. The dictionary is the same for all data, up to its size limits.

Each term has a cost in nats, which adds to the Occam factor of its slab. Terms that most mechanisms have cost least,
and the members of large families most, so that one of them is not selected by chance.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, combinations_with_replacement, product

import numpy as np

from ssgp_bench.dynamics.terms import CONSTANT, NO_COORDINATE, BasisFunction, Role, Term, make_monomial
from ssgp_bench.models.laplace.hypotheses.parameter_prior import REQUIRED, UNAVAILABLE, ParameterSpec

type Candidate = tuple[Term, float]

# The viscous cost offsets most of its Occam factor: a weak friction is more probable than none.
VISCOUS_COST, USUAL, COMMON, RARE, EXOTIC = -3.0, 0.5, 2.0, 4.0, 6.0
_EXCLUDED = 1e6  # a term of the linear start that the settings exclude; the first selection removes it
_MIN_WIDE_ANGLE = 0.6  # radians: over a smaller range, further waves would only restate the monomials
_FRICTION_STD = 0.3  # friction is usually a small part of the force
_MAX_DENSE_DOF_COUNT = 3  # beyond it, only terms along single coordinates and their differences are on offer


@dataclass(frozen=True)
class DictionaryOptions:
    dof_count: int
    has_momenta: bool
    input_count: int
    is_dissipative: bool
    has_formula: bool = True  # false leaves masses, viscous friction and inputs
    angle_units: Sequence[Sequence[float]] = ()  # alternative radians per unit of each position; 0 for no angle
    spans: Sequence[float] = ()  # the range of each position
    forced_angles: Sequence[int] = ()  # the positions in which the energy must be periodic


def build_dictionary(
    options: DictionaryOptions, masses: np.ndarray, frequencies: np.ndarray
) -> dict[Term, ParameterSpec]:
    """Every term with its prior. Initially they form undamped oscillators with `masses` and `frequencies` (N,)."""
    count, initial_values = options.dof_count, {}
    for i in range(count):
        initial_values[Term(Role.MASS, CONSTANT, i, i)] = masses[i]
        initial_values[Term(Role.ENERGY, make_monomial(i, i))] = masses[i] * frequencies[i] ** 2 / 2
        initial_values |= {Term(Role.INPUT, CONSTANT, i, k): 0.0 for k in range(options.input_count)}
        initial_values[Term(Role.VISCOUS, CONSTANT, i)] = 0.0
    costs = {Term(Role.ENERGY, make_monomial(i, i)): _EXCLUDED for i in range(count)} | dict(_list_basic_terms(options))
    if options.has_formula:
        for term, cost in [*_list_energy_terms(options), *_list_mass_terms(options), *_list_force_terms(options)]:
            polynomial_coordinates = {d for pair in term.basis.factors for d in pair}
            if not polynomial_coordinates & {*options.forced_angles} or len(term.basis.factors) == 1:
                costs[term] = min(cost, costs.get(term, np.inf))
    dictionary = {}
    for term, cost in costs.items():
        if term.is_friction and not options.is_dissipative:  # kept, so that a prediction can be given a friction
            dictionary[term] = ParameterSpec("term", UNAVAILABLE, _FRICTION_STD)
        else:
            std = _FRICTION_STD if term.is_friction else 1.0
            dictionary[term] = ParameterSpec("term", cost, std, 0.0, initial_values.get(term), term.is_friction)
    return dictionary


def _list_basic_terms(options: DictionaryOptions) -> Iterator[Candidate]:
    # A measured input acts on something, even if steady oscillation leaves its gain almost undetermined.
    input_cost = -20.0 if options.dof_count == 1 else -1.0
    for i in range(options.dof_count):
        yield Term(Role.MASS, CONSTANT, i, i), REQUIRED
        yield Term(Role.VISCOUS, CONSTANT, i), VISCOUS_COST if options.dof_count == 1 else -1.0
        yield from ((Term(Role.INPUT, CONSTANT, i, k), input_cost) for k in range(options.input_count))


def _list_waves(
    options: DictionaryOptions, with_sines: bool = True, is_gravity: bool = False
) -> Iterator[tuple[BasisFunction, np.ndarray]]:
    """cos and sin of k·q for integers with |k|₁ ≤ 2, each with its k. With `is_gravity`, cos qᵢ at any range."""
    count = options.dof_count
    unit, is_dense = np.eye(count, dtype=int), count <= _MAX_DENSE_DOF_COUNT
    signs = (-1, 1) if is_dense else (-1,)
    orders = [*unit, *(2 * unit if is_dense else [])]
    orders += [unit[i] + sign * unit[j] for i, j in combinations(range(count), 2) for sign in signs]
    for radians, order in product(options.angle_units, orders):
        if np.asarray(radians)[order != 0].all():
            frequencies = (*(order * np.asarray(radians) + 0.0).tolist(), *[0.0] * count)
            is_wide = (np.multiply(radians, options.spans)[order != 0] > _MIN_WIDE_ANGLE).all()
            for phase in (0.0, np.pi / 2)[: 1 + (with_sines and is_wide)]:
                if is_wide or (is_gravity and abs(order).sum() == 1):
                    yield BasisFunction((), frequencies, phase), order


def _list_energy_terms(options: DictionaryOptions) -> Iterator[Candidate]:
    count = options.dof_count
    is_dense = count <= _MAX_DENSE_DOF_COUNT
    power_costs = {1: 2.5, 2: 0.0, 3: 3.0, 4: 1.5} | ({5: EXOTIC, 6: EXOTIC} if count <= 2 else {})
    for i, (power, cost) in product(range(count), power_costs.items()):
        yield Term(Role.ENERGY, make_monomial(*[i] * power)), cost
    for pair, power in product(combinations(range(count), 2), (2, 3, 4)):  # springs between coordinates
        yield Term(Role.ENERGY, BasisFunction((pair,) * power)), power_costs[power] + USUAL
    for basis, order in _list_waves(options, is_gravity=True):
        is_gravity = abs(order).sum() == 1
        if is_dense or is_gravity or not basis.phase:
            yield Term(Role.ENERGY, basis), (COMMON if is_gravity else RARE) + (1.5 if basis.phase else 0)
    for degree in range(2, 5 if is_dense else 2):
        for coordinates in combinations_with_replacement(range(count), degree):
            yield Term(Role.ENERGY, make_monomial(*coordinates)), EXOTIC if degree == 4 else RARE
    for power in (-1, -2, 1, 4) if is_dense and count > 1 else ():  # central forces
        yield Term(Role.ENERGY, BasisFunction(radial_power=power)), COMMON if power == -1 else EXOTIC
    if options.has_momenta:
        for degree in (2, 3, 4):
            for coordinates in combinations_with_replacement(range(2 * count), degree):
                is_single, has_position = coordinates[0] == coordinates[-1], coordinates[0] < count
                is_mass = degree == 2 and not has_position
                if coordinates[-1] >= count and not is_mass and (is_single or count <= 2):
                    yield Term(Role.ENERGY, make_monomial(*coordinates)), EXOTIC + has_position


def _list_mass_terms(options: DictionaryOptions) -> Iterator[Candidate]:
    count = options.dof_count
    is_dense = count <= _MAX_DENSE_DOF_COUNT
    waves = list(_list_waves(options, with_sines=count <= 2))
    for i, j in combinations_with_replacement(range(count), 2):
        if i != j and is_dense:
            yield Term(Role.MASS, CONSTANT, i, j), RARE
        for basis, order in waves:
            if order[i] == 1 and order[j] == -1 and not basis.phase:  # a joint, in absolute angles
                yield Term(Role.MASS, basis, i, j), COMMON
            elif is_dense:
                yield Term(Role.MASS, basis, i, j), EXOTIC + bool(basis.phase)
        for k, power in product(range(count if is_dense else 0), (1, 2)):
            yield Term(Role.MASS, make_monomial(*[k] * power), i, j), EXOTIC


def _list_force_terms(options: DictionaryOptions) -> Iterator[Candidate]:
    count = options.dof_count
    is_dense = count <= _MAX_DENSE_DOF_COUNT
    for i, j in [*product(range(count), [NO_COORDINATE]), *combinations(range(count), 2)]:
        is_relative = j != NO_COORDINATE
        yield Term(Role.VISCOUS, CONSTANT, i, j), 0.0 if is_dense else COMMON
        if is_dense or j in (NO_COORDINATE, i + 1):
            yield Term(Role.QUADRATIC, CONSTANT, i, j), 1.0 + is_relative
            yield Term(Role.DRY, CONSTANT, i, j), 1.0 + is_relative
        if is_dense:
            yield Term(Role.CUBIC, CONSTANT, i, j), 2.5 + is_relative
            yield Term(Role.VISCOUS, BasisFunction(((i, j),) * 2), i, j), RARE + is_relative
    for size in range(2, count + 1) if is_dense else ():  # air drag on a link, which moves with those that carry it
        for (first, *added), role in product(combinations(range(count), size), (Role.VISCOUS, Role.QUADRATIC)):
            yield Term(role, CONSTANT, first, NO_COORDINATE, tuple(added)), RARE
    for i in range(count if is_dense and count > 1 else 0):  # air drag on a free body opposes its total velocity
        yield Term(Role.VISCOUS, BasisFunction(is_speed=True), i), EXOTIC
    if count == 1:
        yield Term(Role.VISCOUS, make_monomial(0)), EXOTIC
        if options.input_count and not options.has_momenta:
            yield Term(Role.VISCOUS, make_monomial(0, 1)), EXOTIC
        gains = [make_monomial(0), *(basis for basis, order in _list_waves(options) if order[0] == 1)]
        yield from ((Term(Role.INPUT, basis, 0, k), EXOTIC) for basis in gains for k in range(options.input_count))
