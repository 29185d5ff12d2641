import pickle

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.interpolate import CubicSpline

from ssgp_bench import InputError


def compute_chain_field(x, r):
    extensions = np.diff(np.r_[0, x[:6], 0])
    return np.r_[x[6:], np.diff(extensions + extensions**3) - r * x[6:]]


def compute_spring_pendulum_field(x, r):
    length = x[0] + 3
    radial_force = x[3] ** 2 / length**3 - 10 * x[0] + 9.81 * np.cos(x[1])
    return [x[2], x[3] / length**2, radial_force - r * x[2], -9.81 * length * np.sin(x[1]) - r * x[3] / length**2]


def make_oscillator_field(compute_force, inverse_mass=1):
    return lambda x, r: [inverse_mass * x[1], compute_force(*x) - r * inverse_mass * x[1]]


def make_planar_field(compute_forces):
    return lambda x, r: np.r_[x[2:], compute_forces(*x[:2]) - r * x[2:]]


FIELDS = {
    ("pendulum", "released"): make_oscillator_field(lambda q, p: -3 * np.sin(q), 2),
    ("pendulum", "printed"): make_oscillator_field(lambda q, p: -6 * np.sin(q)),
    ("duffing", "released"): make_oscillator_field(lambda q, p: q - q**3),
    ("duffing", "printed"): make_oscillator_field(lambda q, p: -q - q**3),
    ("henon_heiles", "released"): make_planar_field(lambda x, y: [-x - 2 * x * y, -y - x * x + y * y]),
    ("lennard_jones", "released"): make_oscillator_field(lambda q, p: 48 / q**13 - 24 / q**7, 1 / 12),
    ("kepler", "released"): make_planar_field(lambda x, y: -np.array([x, y]) / np.hypot(x, y) ** 3),
    ("mass_chain", "released"): compute_chain_field,
    ("drag_pendulum", "released"): make_oscillator_field(
        lambda q, v: -9.81 / 2.5 * np.sin(q) - 0.05 * v * abs(v) - 0.1 * np.tanh(100 * v)
    ),
    ("van_der_pol", "released"): make_oscillator_field(lambda q, v: (1 - q * q) * v - q),
    ("hgp_pendulum", "hamiltonian_gp"): make_oscillator_field(lambda q, p: -9.81 * np.sin(q)),
    ("hgp_spring_pendulum", "hamiltonian_gp"): compute_spring_pendulum_field,
    ("hgp_henon_heiles", "hamiltonian_gp"): make_planar_field(
        lambda x, y: [-x - 1.6 * x * y, -y - 0.8 * (x * x - y * y)]
    ),
}
SPRING = {"hamiltonian": "p**2 + q**2", "starts": {"energy": [1, 2]}}


def assert_solves(compute_field, times, states, tolerance=2e-5):
    solution = solve_ivp(compute_field, times[[0, -1]], states[0], "DOP853", times, rtol=1e-10, atol=1e-10)
    np.testing.assert_allclose(states, solution.y.T, atol=tolerance)


@pytest.mark.parametrize(("name", "protocol"), FIELDS)
def test_trajectories_match_scipy(make_cell, name, protocol):
    friction = 0 if name == "kepler" else 0.05
    cell = make_cell(name, protocol, friction, noise=0.0, trajectories=6, freq=3)
    times, states = next(iter(cell.get_dataset(0)[0]))
    np.testing.assert_allclose(times, np.arange(3 * cell.system.duration + 1) / 3)
    assert_solves(lambda _, x: FIELDS[name, protocol](x, friction), times, states)


def test_test_set_matches_scipy_with_and_without_friction(make_cell):
    test_set, compute_field = make_cell().get_test_set(), FIELDS["pendulum", "released"]
    assert test_set.states.shape == (25, 1501, 2)
    assert_solves(lambda _, x: compute_field(x, 0.05), test_set.times, test_set.states[0])
    assert_solves(lambda _, x: compute_field(x, 0), test_set.times, test_set.frictionless[0])


def test_recorded_input_is_the_one_that_drove_the_trajectory(make_cell):
    cell = make_cell("forced_duffing", friction=0.1, noise=0.0, trajectories=7, freq=20)
    train, test_set = cell.get_dataset(0)[0], cell.get_test_set()
    rows = train.trajectory_indices == 1
    for times, states, inputs in [
        (train.times[rows], train.states[rows], train.inputs[rows]),
        (test_set.times, test_set.states[3], test_set.inputs[3]),
    ]:
        u = CubicSpline(times, inputs[:, 0])
        assert_solves(lambda t, x, u=u: [x[1], u(t) - x[0] - x[0] ** 3 / 2 - 0.1 * x[1]], times, states)
    assert not np.allclose(train.inputs[rows], train.inputs[~rows])


def test_unobserved_coordinates_are_missing_from_training_data(make_cell):
    for data in make_cell(SPRING | {"observed": ["q"]}, trajectories=6).get_dataset(0):
        assert data.space.names == ["q", "v"]
        assert np.isfinite(data.states).mean(axis=0).tolist() == [1, 0]


@pytest.mark.parametrize(("protocol", "expected_std"), [("released", 0.1), ("printed", 0.1**0.5)])
def test_noise_level(make_cell, protocol, expected_std):
    noisy, clean = (make_cell(protocol=protocol, noise=noise).get_dataset(0)[0].states for noise in (None, 0.0))
    assert (noisy - clean).std() == pytest.approx(expected_std, rel=0.06)


def test_hamiltonian_gp_noise_is_relative_to_each_trajectory(make_cell):
    cells = [make_cell("hgp_pendulum", "hamiltonian_gp", 0, 8, 250, noise=noise) for noise in (None, 0.0)]
    (noisy, validation), (clean, _) = (cell.get_dataset(0) for cell in cells)
    assert (len(noisy), validation) == (8, None)
    for (_, observed), (_, states) in zip(noisy, clean, strict=True):
        np.testing.assert_allclose((observed - states).var(axis=0) / states.var(axis=0), 0.05, rtol=0.15)
    np.testing.assert_allclose(cells[0].get_test_set().times, np.arange(121) / 10)


@pytest.mark.parametrize(("count", "validation_count"), [(6, 5), (10, 5), (15, 5), (20, 6), (30, 9), (50, 15)])
def test_split_sizes(make_cell, count, validation_count):
    sizes = [len(part) for part in make_cell(trajectories=count, freq=0.5).get_dataset(0)]
    assert sizes == [count - validation_count, validation_count]


def test_cell_with_too_few_training_rows_is_rejected(make_cell):
    with pytest.raises(InputError, match="leave 3 observations"):
        make_cell(trajectories=6, freq=0.2)


def test_dataset_depends_only_on_cell_seed_and_resampling(make_cell, tmp_path, monkeypatch):
    expected_digest = make_cell(freq=1).get_dataset(1)[0].compute_digest()
    monkeypatch.setenv("SSGP_BENCH_DATA_DIR", str(tmp_path))
    others = [make_cell(freq=1).get_dataset(0), make_cell(freq=1, seed=8).get_dataset(1)]
    assert pickle.loads(pickle.dumps(make_cell(freq=1.0))).get_dataset(1)[0].compute_digest() == expected_digest
    assert expected_digest not in [train.compute_digest() for train, _ in others]
    for path in tmp_path.iterdir():
        path.write_bytes(b"damaged")
    assert make_cell(freq=1).get_dataset(1)[0].compute_digest() == expected_digest


def test_cells_of_a_system_share_their_test_initial_states(make_cell):
    damped, undamped = make_cell().get_test_set(), make_cell(friction=0, freq=3, trajectories=10, seed=1).get_test_set()
    np.testing.assert_array_equal(damped.frictionless, undamped.states)
    np.testing.assert_array_equal(damped.states[:, 0], undamped.states[:, 0])


@pytest.mark.parametrize(
    ("changes", "timeout", "message"),
    [
        ({"hamiltonian": "p**2 - q**4", "starts": {"q": [1, 2], "p": 1}}, 60, "diverges at t"),
        ({"hamiltonian": "p**2/2 + 1e12*q**2", "starts": {"radius": [0.5, 1]}}, 60, "stiff"),
        ({"dissipation": "exp(1000*q**2)*v"}, 60, "overflow"),
        ({"force": "u"}, 60, "has no `input`"),
        ({"hamiltonian": None, "mass": "q", "starts": {"q": [-1, 1], "v": 0}}, 60, "not positive definite"),
        ({"hamiltonian": "p**2 + 3*q**2"}, 0, "within time_limit"),
    ],
)
def test_trial_simulation_error_names_the_cause(make_cell, changes, timeout, message):
    with pytest.raises(InputError, match=f"system own cannot be simulated: .*{message}"):
        make_cell(SPRING | changes).validate_simulation(timeout)
