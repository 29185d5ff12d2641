"""The compiled field against textbook equations, finite differences and SciPy."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from ssgp_bench.dynamics.mechanism.mechanism_field import MechanismField
from ssgp_bench.dynamics.parametric_field import FieldPoints
from ssgp_bench.dynamics.terms import BasisFunction, Role, Term, decode_terms, encode_terms, make_monomial

DOUBLE_PENDULUM = {
    Term(Role.MASS, first=0, second=0): 1.5,
    Term(Role.MASS, first=1, second=1): 0.8,
    Term(Role.MASS, BasisFunction(frequencies=(1, -1, 0, 0)), 0, 1): 0.6,
    Term(Role.ENERGY, BasisFunction(frequencies=(1, 0, 0, 0))): -7.0,
    Term(Role.ENERGY, BasisFunction(frequencies=(0, 1, 0, 0))): -3.0,
    Term(Role.QUADRATIC, first=0, second=1): 0.1,
    Term(Role.INPUT, first=1, second=0): 2.0,
}
OTHER_TERMS = {
    Term(Role.MASS, make_monomial(0, 0), 1, 1): 0.2,
    Term(Role.ENERGY, BasisFunction(radial_power=-1)): -0.3,
    Term(Role.ENERGY, BasisFunction(((0, 1),) * 3, (0.5, 0.2, 0, 0), np.pi / 2)): 0.1,
    Term(Role.VISCOUS, make_monomial(1, 1)): 0.2,
    Term(Role.CUBIC, first=1): 0.05,
    Term(Role.QUADRATIC, added=(1,)): 0.07,
    Term(Role.DRY, first=0, second=1): 0.01,
}


def create_field(terms, has_momenta=False, dimension=4):
    return MechanismField(list(terms), has_momenta, 1, np.ones(dimension), 1e-3)


def create_points(states, weights, u=0.0):
    states = np.array(states, float, ndmin=2)
    return FieldPoints(states, np.full((len(states), 1), u), np.array([list(weights)]), np.zeros(len(states), np.intp))


def compute_double_pendulum(x, u):
    (q1, q2, v1, v2), drag = x, 0.1 * (x[2] - x[3]) * abs(x[2] - x[3])
    coupling, coriolis = 0.6 * np.cos(q1 - q2), 0.6 * np.sin(q1 - q2)
    forces = [-coriolis * v2**2 - 7 * np.sin(q1) - drag, coriolis * v1**2 - 3 * np.sin(q2) + drag + 2 * u]
    return np.r_[v1, v2, np.linalg.solve([[1.5, coupling], [coupling, 0.8]], forces)]


def differentiate(function, point, step=1e-6):
    return np.stack([function(point + h) - function(point - h) for h in step * np.eye(len(point))], -1) / (2 * step)


def test_field_and_rollout_match_the_textbook_double_pendulum():
    field, states = create_field(DOUBLE_PENDULUM), np.random.default_rng(0).normal(size=(11, 4))
    points, times = create_points(states, DOUBLE_PENDULUM.values(), 0.4), np.linspace(0, 2, 5)
    np.testing.assert_allclose(field.evaluate(points), [compute_double_pendulum(x, 0.4) for x in states], atol=1e-11)
    ramp = np.stack([times, np.ones(5)], axis=1)[..., None, None]
    expected = solve_ivp(
        lambda t, x: compute_double_pendulum(x, t), (0, 2), states[9], t_eval=times, rtol=1e-10, atol=1e-10
    )
    np.testing.assert_allclose(field.integrate(points, times, ramp, 0.3, 1e-9)[9], expected.y.T, atol=1e-6)


@pytest.mark.parametrize("has_momenta", [False, True])
def test_jacobians_match_finite_differences(has_momenta):
    terms = DOUBLE_PENDULUM | OTHER_TERMS | ({Term(Role.ENERGY, make_monomial(0, 2, 3, 3)): 0.1} if has_momenta else {})
    field, x, weights = create_field(terms, has_momenta), np.array([0.4, -0.9, 1.1, -0.5]), np.array([*terms.values()])
    points, columns = create_points(x, weights, 0.4), np.arange(1, len(terms))
    expected = differentiate(lambda w: field.evaluate(create_points(x, w, 0.4))[0], weights)
    np.testing.assert_allclose(field.compute_parameter_jacobians(points, columns)[0], expected[:, 1:], atol=1e-7)
    expected = differentiate(lambda y: field.evaluate(create_points(y, weights, 0.4))[0], x)
    np.testing.assert_allclose(field.compute_state_jacobians(points)[0], expected, atol=1e-5)
    assert decode_terms(*encode_terms(list(terms), 4)) == list(terms)


def test_field_with_momenta_is_the_symplectic_gradient_of_the_energy():
    terms = {term: w for term, w in (DOUBLE_PENDULUM | OTHER_TERMS).items() if not term.is_friction}
    terms[Term(Role.ENERGY, make_monomial(0, 2, 3, 3))] = 0.1
    field, x, weights = create_field(terms, True), np.array([0.4, -0.9, 1.1, -0.5]), np.array([*terms.values()])
    gradient = differentiate(lambda y: field.compute_energy(y[None], weights)[0], x)
    np.testing.assert_allclose(
        field.evaluate(create_points(x, weights))[0], np.r_[gradient[2:], -gradient[:2]], atol=1e-8
    )


def test_dry_friction_stops_a_spring_at_the_exact_position():
    """Each half period lowers the amplitude by 2 μ / k: 1 → −0.7 → 0.4 → −0.1, where the spring cannot move it."""
    terms = {Term(Role.MASS, second=0): 1.0, Term(Role.ENERGY, make_monomial(0, 0)): 0.5, Term(Role.DRY): 0.15}
    field, times = create_field(terms, dimension=2), np.array([0, np.pi, 12, 100])
    path = field.integrate(create_points([1, 0], terms.values()), times, np.zeros((4, 1, 1, 1)), 1.0, 1e-8)[0]
    np.testing.assert_allclose(path[:, 0], [1, -0.7, -0.1, -0.1], atol=1e-4)


def test_diverging_member_does_not_affect_its_batch():
    terms = {Term(Role.MASS, second=0): 1.0, Term(Role.ENERGY, make_monomial(0, 0, 0, 0)): -1.0}
    points = create_points([[1, 0], [0, 0]], terms.values())
    paths = create_field(terms, dimension=2).integrate(points, np.array([0, 5.0]), np.zeros((2, 1, 1, 1)), 1.0, 1e-8)
    np.testing.assert_array_equal(paths[:, 1], [[np.nan, np.nan], [0, 0]])
