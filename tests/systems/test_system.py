"""Equations of motion from formulas, against those derived by hand."""

import json
import pickle

import numpy as np
import pytest
import sympy

from ssgp_bench import InputError
from ssgp_bench.configuration.registry import read_config_file
from ssgp_bench.systems.system import MAX_DOF_COUNT, System

SPRING = {"hamiltonian": "p**2 + q**2", "starts": {"energy": [1, 2]}}


def load_system(name, **changes):
    return System.from_config(name, read_config_file("system", name)[0] | changes)


def compute_point_mass_energy(angles, rates, masses, gravity):
    """The energy of point masses on a chain of unit rods."""
    velocities = np.cumsum(rates[:, None] * np.stack([np.cos(angles), np.sin(angles)], axis=1), axis=0)
    return masses @ ((velocities**2).sum(axis=1) / 2 - gravity * np.cumsum(np.cos(angles)))


@pytest.mark.parametrize(
    ("name", "masses", "gravity"), [("double_pendulum", [0.2, 0.1], 9.8), ("double_pendulum_angles", [1, 0.5], 9.81)]
)
def test_double_pendulum_energy_equals_that_of_point_masses(name, masses, gravity):
    system, x = load_system(name), np.array([0.7, -0.4, 0.3, 0.2])
    expected = compute_point_mass_energy(x[:2], system.field(x, 0.0)[:2], np.array(masses), gravity)
    assert system.compute_energy(x) == pytest.approx(expected)


@pytest.mark.parametrize(
    "system",
    [
        load_system("double_pendulum"),
        load_system("double_pendulum_angles"),
        System.from_config("magnetic", {"hamiltonian": "((p1 + q2)**2 + (p2 - q1**2)**2/3)/2 + q1**4"}),
    ],
    ids=lambda system: system.name,
)
def test_momenta_and_velocities_give_the_same_accelerations(system):
    with_momenta, with_velocities = system.convert_space(True), system.convert_space(False)
    x, friction, step = np.array([0.7, -0.4, 0.3, 0.2]), np.array([0.1, 0.3]), 1e-6
    derivative = with_momenta.field(x, friction)
    forward, backward = (with_momenta.field(x + sign * step * derivative, friction)[:2] for sign in (1, -1))
    state = np.r_[x[:2], derivative[:2]]
    expected = np.r_[derivative[:2], (forward - backward) / (2 * step)]
    np.testing.assert_allclose(with_velocities.field(state, friction), expected, rtol=1e-6)
    assert with_velocities.compute_energy(state) == pytest.approx(with_momenta.compute_energy(x))


@pytest.mark.parametrize("name", ["pendulum", "drag_pendulum", "forced_duffing", "double_pendulum_angles"])
def test_symbolic_derivatives_equal_the_numerical_field(name):
    system, rng = load_system(name), np.random.default_rng(0)
    x, friction, u = (rng.normal(size=size) for size in (system.dimension, system.dof_count, len(system.input_symbols)))
    symbols = [*system.state_symbols, *system.friction_symbols, *system.input_symbols]
    values = dict(zip(symbols, [*x, *friction, *u], strict=True)) | system.parameters
    derivatives = [float(expression.subs(values)) for expression in system.derivatives]
    np.testing.assert_allclose(derivatives, system.field(x, friction, u if len(u) else None))


def test_equations_are_printable():
    content = {"mass": "m", "potential": "k*q**2/2", "dissipation": "c*sign(v)", "force": "u"}
    system = System.from_config("block", content | {"parameters": {"m": 2, "k": 3, "c": 0.1}})
    (equation,) = system.equations
    a, m, k, c, q, v, u = sympy.symbols("a m k c q v u", real=True)
    assert (equation.lhs, equation.rhs) == (m * a, u - k * q - c * sympy.sign(v) - system.friction_symbols[0] * v)
    assert [str(equation.lhs) for equation in load_system("pendulum").equations] == ["dq", "dp"]


def test_known_constant_is_not_a_parameter():
    content = {"potential": "-g/length*cos(q)", "parameters": {"g": 9, "length": 1}}
    system = System.from_config("bob", content, constants=["length", "temperature"])
    assert (str(system.constant_symbols), str(list(system.parameters))) == ("[length]", "[g]")


def test_system_survives_json_and_pickle():
    system, x, u = load_system("forced_duffing"), np.array([0.3, -1.0]), np.array([0.5])
    expected = system.field(x, 0.1, u)
    for restored in pickle.loads(pickle.dumps(system)), System("copy", json.loads(json.dumps(system.definition))):
        np.testing.assert_array_equal(restored.field(x, 0.1, u), expected)


def test_optional_keys_at_their_defaults_leave_the_definition_unchanged():
    changes = {"duration": 10, "dissipation": None, "input_parameters": {}, "friction": 0.3}
    assert load_system("pendulum", **changes).definition == load_system("pendulum").definition
    assert set(load_system("pendulum").definition) == {"hamiltonian", "starts", "parameters", "noise"}


def test_chain_at_the_dof_limit():
    springs = " + ".join(f"(q{index + 1} - q{index})**2/2" for index in range(1, MAX_DOF_COUNT))
    system = System.from_config("chain", {"mass": 2, "potential": springs})
    positions = np.arange(MAX_DOF_COUNT) ** 2.0
    expected = np.diff(np.r_[0, np.diff(positions), 0]) / 2
    np.testing.assert_allclose(system.field(np.r_[positions, 0 * positions], 0.0)[system.space.rates], expected)
    assert MAX_DOF_COUNT >= 10


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"hamiltonian": "p**2 + x"}, "'x' at column 8 is an unknown symbol"),
        ({"hamiltonian": "q**2"}, "no momentum"),
        ({"hamiltonian": "p1**2 + q13"}, "limit is 12"),
        ({"hamiltonian": "p**2 + sign(q)"}, "must be continuous"),
        ({"hamiltonian": "p**2/2 + 1e308*1e308*q**2"}, "overflows"),
        ({"hamiltonian": "p**2/2 + exp(exp(exp(exp(9))))*q**2"}, "overflows"),
        ({"hamiltonian": "p**2/2 + q**2*sin(exp(exp(50)))"}, "overflows"),
        ({"hamiltonian": "sqrt(1 + p**2) + q**2", "observed": ["q"]}, "quadratic in the momenta"),
        ({"parameters": {"q": 1}}, "name of a coordinate"),
        ({"parameters": {"k": "big"}}, "finite number"),
        ({"parameters": {"k": 10**400}}, "finite number"),
        ({"damping": 1}, "unknown key 'damping'"),
        ({"potential": "q**2"}, "not both"),
        ({"dissipation": ["v", "v"]}, "must have 1 formula"),
        ({"observed": ["x"]}, "`observed` must list"),
        ({"input": "cos(w*t)"}, "'w' at column 5 is an unknown symbol"),
        ({"duration": 0}, "`duration` must be a positive"),
        ({"hamiltonian": None, "mass": [[1, 0.5], [0, 1]]}, "must be symmetric"),
        ({"hamiltonian": None, "mass": [[1, 0], [0]]}, "2 rows of 2"),
        ({"hamiltonian": None, "mass": [1, 0]}, "singular"),
        ({"hamiltonian": None, "mass": [[1, 1], [1, 1]]}, "singular"),
        ({"hamiltonian": None, "mass": [["cos(q1)"] * 5] * 5, "observed": ["q1", "p1"]}, "at most 4 degrees"),
    ],
)
def test_invalid_system_error_names_the_cause(changes, message):
    with pytest.raises(InputError, match=message):
        System.from_config("own", SPRING | changes)
