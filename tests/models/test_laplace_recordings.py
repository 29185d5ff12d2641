"""`ssgp_laplace` and the formula fit on simulated recordings, whose truth is known."""

import numpy as np
import pandas as pd
import pytest
import sympy
from scipy.integrate import solve_ivp
from scipy.linalg import expm
from scipy.ndimage import gaussian_filter1d

import ssgp_bench
from ssgp_bench.systems.system import System
from ssgp_bench.workflows.model_training import train_model

TIMES = np.arange(400) * 0.05


def compute_pendulum_acceleration(t, q, v):
    return -9.81 * np.sin(q) - 0.12 * v


def simulate(compute_acceleration=compute_pendulum_acceleration, start=(1.0, 0.0), times=TIMES):
    """The positions and the velocities, each (T,) or (T, N)."""

    def compute_derivative(t, x):
        q, v = np.split(x, 2)
        return np.r_[v, compute_acceleration(t, q, v)]

    path = solve_ivp(compute_derivative, times[[0, -1]], start, t_eval=times, rtol=1e-8, atol=1e-9, max_step=0.05).y
    return [part.T.squeeze() for part in np.split(path, 2)]


def add_noise(values, std=0.005, seed=0):
    return values + np.random.default_rng(seed).normal(0, std, np.shape(values))


def fit_frame(frame, *arguments, **settings):
    return train_model(ssgp_bench.read_trajectories(pd.DataFrame(frame)), *arguments, **settings)


def get_coefficients(model, sensors=False):
    return {each.term: each.value for each in model.get_equations().estimates if (each.kind == "sensor") == sensors}


def get_findings(model):
    return {finding.kind: finding for finding in model.model.get_findings()}


def assert_is_the_pendulum(model):
    assert get_coefficients(model) == pytest.approx({"sin(q)": -9.81, "v": -0.12}, rel=0.03)


def test_degrees_drag_dry_friction_and_outliers(tmp_path):
    times = np.arange(1200) / 30
    q = simulate(lambda t, q, v: -19.62 * np.sin(q) - 0.03 * v * abs(v) - 0.04 * np.tanh(v / 0.01), times=times)[0]
    degrees = add_noise(np.degrees(q), 0.2)
    degrees[[100, 517]] += 15
    fit_frame({"t": times, "q": degrees}).save(tmp_path / "model.npz")
    model = ssgp_bench.load(tmp_path / "model.npz")
    expected = {"sin(pi*q/180)": -np.degrees(19.62), "v*abs(v)": -np.radians(0.03), "sign(v)": -np.degrees(0.04)}
    assert get_coefficients(model) == pytest.approx(expected, rel=0.03)
    assert get_findings(model)["outliers"].rows == (100, 517)
    stopped = model.predict([5, 0], [0, 30, 300])[1:]
    np.testing.assert_allclose(stopped, [[stopped[0, 0], 0]] * 2, atol=1e-5)
    assert (np.diff(model.hamiltonian(model.predict([30, 0], times[:300]))) < 0).all()


def test_wrapped_rotation():
    q = simulate(start=(0, 9))[0]
    model = fit_frame({"t": TIMES, "q": (add_noise(q) + np.pi) % (2 * np.pi) - np.pi})
    assert_is_the_pendulum(model)


@pytest.mark.parametrize("amplitude", [1.0, 0.2])
def test_points_on_a_circle_are_one_angle(amplitude):
    q = simulate(start=(amplitude, 0))[0]
    points = add_noise(np.array([0.3 + 0.8 * np.sin(q), 1 - 0.8 * np.cos(q)]), 0.001)
    model = fit_frame({"t": TIMES, "x": points[0], "y": points[1]})
    np.testing.assert_allclose(model.modes[["frequency", "decay_rate"]], [[3.1315, 0.06]], rtol=0.02)
    assert get_coefficients(model, sensors=True)["radius"] == pytest.approx(0.8, rel=0.1)


def test_double_pendulum_from_angles_alone():
    def compute_acceleration(t, q, v):
        coupling, coriolis = 0.3 * np.cos(q[0] - q[1]), 0.3 * np.sin(q[0] - q[1])
        forces = np.array([-coriolis * v[1] ** 2, coriolis * v[0] ** 2]) - np.array([19, 5]) * np.sin(q) - 0.03 * v
        return np.linalg.solve([[1, coupling], [coupling, 0.25]], forces)

    times = np.arange(450) / 30
    q = add_noise(simulate(compute_acceleration, (0.9, -0.3, 0, 0), times)[0])
    model = fit_frame({"t": times, "q1": q[:, 0], "q2": q[:, 1]})
    state, equations = np.array([0.3, -0.5, 1.0, 2.0]), model.get_equations().sympy
    expected = compute_acceleration(0, state[:2], state[2:])
    np.testing.assert_allclose(model.field(state)[2:], expected, rtol=0.01)
    values = dict(zip(["q1", "q2", "v1", "v2", "a1", "a2"], [*state, *model.field(state)[2:]], strict=True))
    for equation in equations:
        assert float(
            (equation.lhs - equation.rhs).subs({s: values[s.name] for s in equation.free_symbols})
        ) == pytest.approx(0, abs=1e-8)
    assert len(get_coefficients(model)) == 6


def test_printed_equations_with_momenta_are_the_field():
    def compute_derivative(t, x):
        v = x[1] / (1 + x[0] ** 2)
        return [v, x[0] * v**2 - 4 * x[0] - 0.1 * v]

    path = add_noise(solve_ivp(compute_derivative, (0, 20), [1.5, 0], t_eval=TIMES, rtol=1e-9).y, 0.002)
    model = fit_frame({"t": TIMES, "q": path[0], "p": path[1]})
    equations = [
        equation.subs({s: {"q": 0.7, "p": -0.4}.get(s.name, s) for s in equation.free_symbols})
        for equation in model.get_equations().sympy
    ]
    solution = {symbol.name: float(value) for symbol, value in sympy.solve(equations, dict=True)[0].items()}
    np.testing.assert_allclose([solution["dq"], solution["dp"]], model.field([0.7, -0.4]), atol=1e-8)
    np.testing.assert_allclose(model.field([0.7, -0.4]), compute_derivative(0, [0.7, -0.4]), rtol=0.01)


def test_unequal_masses_with_a_damper_between_them():
    def compute_acceleration(t, q, v):
        coupling = 6 * (q[0] - q[1]) + 0.15 * (v[0] - v[1])
        return [-10 * q[0] - coupling, (coupling - 8 * q[1]) / 2.5]

    q = add_noise(simulate(compute_acceleration, (0.1, -0.02, 0, 0))[0], 5e-4)
    expected = {"q1": -10, "q2": -8, "a2": 2.5, "(q1 - q2)": -6, "(v1 - v2)": -0.15}
    assert get_coefficients(fit_frame({"t": TIMES, "q1": q[:, 0], "q2": q[:, 1]})) == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("is_held", [False, True])
def test_measured_input(is_held):
    def compute_input(t):
        return np.sign(np.sin(1.3 * np.floor(t / 0.05 + 1e-9) * 0.05)) if is_held else np.sin(1.3 * t) + np.cos(3.7 * t)

    q = simulate(lambda t, q, v: compute_pendulum_acceleration(t, q, v) + 2 * compute_input(t))[0]
    model = fit_frame({"t": TIMES, "q": add_noise(q), "u": compute_input(TIMES)})
    assert get_coefficients(model) == pytest.approx({"sin(q)": -9.81, "v": -0.12, "u": 2}, rel=0.03)
    assert ("input" in get_findings(model)) == is_held
    np.testing.assert_allclose(model.predict([1, 0], TIMES, u=compute_input(TIMES)[:, None])[:, 0], q, atol=0.02)


@pytest.mark.parametrize(
    ("compute_acceleration", "start", "expected"),
    [
        (lambda t, q, v: 2.4 - 1.5 * np.sin(q) - 0.8 * v, (0.9, 0), {"1": 2.4, "sin(q)": -1.5, "v": -0.8}),
        (lambda t, q, v: -0.2 * v, (0, 30), {"v": -0.2}),
        (lambda t, q, v: -q - (q**2 - 1) * v, (0.3, 0), {"q": -1, "v": 1, "q**2*v": -1}),
    ],
    ids=["constant torque", "free rotation", "self-excited"],
)
def test_motion_that_is_no_decaying_oscillation(compute_acceleration, start, expected):
    model = fit_frame({"t": TIMES, "q": add_noise(simulate(compute_acceleration, start)[0])})
    assert get_coefficients(model) == pytest.approx(expected, rel=0.03)
    assert ("self_excited" in get_findings(model)) == ("q**2*v" in expected)


def test_sparse_rows_do_not_alias():
    times = np.arange(60) * 0.87
    assert_is_the_pendulum(fit_frame({"t": times, "q": add_noise(simulate(start=(0.8, 0), times=times)[0], 0.002)}))


def test_held_start_is_left_out():
    model = fit_frame({"t": TIMES, "q": add_noise(np.r_[np.ones(40), simulate()[0][:-40]])})
    assert_is_the_pendulum(model)
    assert len(get_findings(model)["held"].rows) == pytest.approx(40, abs=3)


def test_encoder_with_a_row_for_each_tick():
    times = np.arange(0, 10, 2e-4)
    counts = np.floor(simulate(times=times)[0] / 0.01)
    rows = 1 + np.flatnonzero(np.diff(counts))
    assert_is_the_pendulum(fit_frame({"t": times[rows], "q": 0.01 * counts[rows]}))


@pytest.mark.parametrize("column", ["v", "acceleration"])
def test_rate_sensor_alone_with_a_bias(column):
    q, v = simulate()
    model = fit_frame(
        {"t": TIMES, column: add_noise(v if column == "v" else compute_pendulum_acceleration(0, q, v), 0.02) + 0.1}
    )
    assert_is_the_pendulum(model)
    assert get_coefficients(model, sensors=True) == pytest.approx({f"bias of {column}": 0.1}, rel=0.05)


def test_reversed_scaled_and_delayed_velocity():
    q, v = simulate(times=np.arange(2000) * 0.01)
    model = fit_frame({"t": TIMES[1:], "q": add_noise(q[5::5]), "v": add_noise(-1.5 * v[3:-2:5], 0.02, 1)})
    assert_is_the_pendulum(model)
    assert get_coefficients(model, sensors=True) == pytest.approx({"gain of v": -1.5, "delay of v": 0.02}, rel=0.05)


def record_lengths(lengths, offsets):
    runs = []
    for run, (length, offset) in enumerate(zip(lengths, offsets, strict=True)):
        q = simulate(lambda t, q, v, length=length: -9.81 / length * np.sin(q) - 0.12 * v, (0.8, 0), TIMES[:200])[0]
        runs.append(
            pd.DataFrame({"trajectory": run, "t": TIMES[:200], "length": length, "q": add_noise(q, seed=run) + offset})
        )
    return pd.concat(runs)


def test_offset_of_each_run_is_estimated_also_for_a_new_run():
    frame = record_lengths([1] * 4, [0, 0.03, -0.02, 0.04])
    model = fit_frame(frame[frame.trajectory < 3])
    assert model.get_equations().run_table["offset of q"] == pytest.approx([0, 0.03, -0.02], abs=0.002)
    adapted = model.adapt(ssgp_bench.read_trajectories(frame[frame.trajectory == 3]))
    assert adapted.predict([0, 0], [0, 200])[-1, 0] == pytest.approx(0.04, abs=0.002)


def test_coefficient_that_differs_between_runs_follows_a_known_parameter():
    lengths = np.array([0.6, 0.8, 1.0, 1.2])
    model = fit_frame(record_lengths(lengths, [0] * 4))
    assert model.get_equations().run_table["coefficient of sin(q)"] == pytest.approx(-9.81 / lengths, rel=0.003)
    assert model.field([np.pi / 2, 0], constants={"length": 0.9})[1] == pytest.approx(-9.81 / 0.9, rel=0.01)


def test_formula_with_a_known_parameter():
    system = System.from_config("own", {"potential": "-g/length*cos(q)", "parameters": {"g": 5}}, constants=["length"])
    model = fit_frame(record_lengths([0.6, 1.2], [0, 0]), "oracle", truth=system, term_factors=False)
    assert get_coefficients(model) == pytest.approx({"g": 9.81, "friction": 0.12}, rel=0.01)
    assert model.field([np.pi / 2, 0], constants={"length": 2})[1] == pytest.approx(-9.81 / 2, rel=0.01)


@pytest.mark.parametrize("has_formula", [False, True])
def test_one_sensor_on_two_masses(has_formula):
    q = simulate(lambda t, q, v: -10 * q - 6 * (q - q[::-1]) - 0.1 * v, (1, 0, 0, 0))[0][:, 0]
    formula = {"potential": "k*(q1**2 + q2**2)/2 + c*(q1 - q2)**2/2", "parameters": {"k": 8, "c": 4}}
    options = {"truth": System.from_config("own", formula), "term_factors": False} if has_formula else {}
    model = fit_frame({"t": TIMES, "q": add_noise(q)}, "oracle" if has_formula else "ssgp_laplace", **options)
    np.testing.assert_allclose(model.modes[["frequency", "decay_rate"]], [[10**0.5, 0.05], [22**0.5, 0.05]], rtol=0.03)
    start = model.estimate_state(TIMES[:100], add_noise(q[:100, None]))
    np.testing.assert_allclose(model.predict(start, TIMES)[:, 0], q, atol=0.02)


def test_random_force_has_its_intensity_and_its_stationary_variance():
    rng, states = np.random.default_rng(0), np.zeros((100_000, 2))
    for row, kick in enumerate(rng.normal(0, 0.002**0.5, len(states) - 1)):
        q, v = states[row]
        v += 0.002 * (-40 * q - v) + kick
        states[row + 1] = q + 0.002 * v, v
    model = fit_frame({"t": 0.05 * np.arange(4000), "q": add_noise(states[::25, 0])})
    assert model.process_noise[0] == pytest.approx(1, rel=0.1)
    assert model.friction_interval[0, 0] < 1 < model.friction_interval[1, 0]
    assert model.sample([0, 0], [0, 10], n=400)[:, 1, 0].var() == pytest.approx(1 / (2 * 40), rel=0.3)


def test_filtered_noise_widens_the_interval_and_is_no_random_force():
    q, noise = simulate()[0], np.random.default_rng(0).normal(0, 0.02, 400)
    smoothed = gaussian_filter1d(noise, 2)
    filtered, white = fit_frame({"t": TIMES, "q": q + smoothed}), fit_frame({"t": TIMES, "q": q + noise})
    assert_is_the_pendulum(filtered)
    assert not filtered.process_noise.any()
    # A filter of unit gain leaves the information on slow motion as it is.
    assert np.ptp(filtered.friction_interval) == pytest.approx(np.ptp(white.friction_interval), rel=0.4)


def test_angles_setting_overrules_the_evidence():
    frame = {"t": TIMES, "q": add_noise(simulate()[0])}
    assert not any("sin" in term for term in get_coefficients(fit_frame(frame, angles=["none"])))
    small = {"t": TIMES, "q": add_noise(simulate(start=(0.05, 0))[0], 0.002)}
    assert get_coefficients(fit_frame(small)).keys() == {"q", "v"}
    assert_is_the_pendulum(fit_frame(small, angles=["radians"]))


def test_draws_with_a_large_friction_match_the_mean():
    model = fit_frame({"t": TIMES, "q": add_noise(simulate()[0])})
    expected = simulate(lambda t, q, v: -9.81 * np.sin(q) - 60 * v, times=TIMES[:50])[0]
    np.testing.assert_allclose(model.sample([1, 0], TIMES[:50], n=8, friction=60)[..., 0], [expected] * 8, atol=0.005)


def test_one_overdamped_release_gives_the_ratio_and_a_wide_interval():
    times = np.arange(300) * 0.02
    q = simulate(lambda t, q, v: -9.81 * np.sin(q) - 12 * v, times=times)[0]
    model = fit_frame({"t": times, "q": add_noise(q)})
    assert model.friction_interval[0, 0] < 12 < model.friction_interval[1, 0]
    np.testing.assert_allclose(model.predict([0.5, -0.4], [0, 10])[-1], 0, atol=0.01)


@pytest.mark.parametrize("rate_name", ["v", "p"])
def test_rate_whose_zero_is_far_outside_its_range(rate_name):
    q, v = simulate()
    model = fit_frame({"t": TIMES, "q": add_noise(q), rate_name: add_noise(512 + 40 * v, 0.5, seed=1)})
    assert model.modes[["frequency", "decay_rate"]].values.tolist() == [pytest.approx([3.1315, 0.06], rel=0.02)]


def test_velocity_alone_of_a_pendulum_that_rotates():
    times = TIMES[:150]
    v = simulate(lambda t, q, v: -9.81 * np.sin(q) - 0.05 * v, start=(0, 12), times=times)[1]
    model = fit_frame({"t": times, "v": add_noise(v, 0.02)})
    assert model.friction == pytest.approx([0.05], rel=0.02)
    assert model.noise[1] == pytest.approx(0.02, rel=0.2)


def test_coupled_coordinates_in_unlike_units():
    """A Wilberforce pendulum: metres and radians, with masses in the ratio 4000 to 1."""
    stiffness, times = np.array([[5.4, 0.005], [20, 5.4]]), np.arange(800) / 10
    q = simulate(lambda t, q, v: -stiffness @ q - 0.02 * v, start=(0.05, 0, 0, 0), times=times)[0]
    model = fit_frame({"t": times, "q1": add_noise(q[:, 0], 5e-4), "q2": add_noise(q[:, 1], 0.03, seed=1)})
    np.testing.assert_allclose(model.modes["frequency"], np.sort(np.linalg.eigvals(stiffness).real) ** 0.5, rtol=1e-3)
    assert not model.process_noise.any()


def test_drag_on_a_projectile_opposes_its_total_velocity(tmp_path):
    def compute_acceleration(t, q, v):
        return np.array([0, -9.81]) - 0.1 * np.linalg.norm(v) * v

    times = np.arange(120) / 60
    q = add_noise(simulate(compute_acceleration, start=(0, 1, 8, 10), times=times)[0])
    fit_frame({"t": times, "q1": q[:, 0], "q2": q[:, 1]}).save(tmp_path / "model.npz")
    model = ssgp_bench.load(tmp_path / "model.npz")
    expected = {"1": -9.81, "sqrt(v1**2 + v2**2)*v1": -0.1, "sqrt(v1**2 + v2**2)*v2": -0.1}
    assert get_coefficients(model) == pytest.approx(expected, rel=0.02)
    np.testing.assert_allclose(model.field([0, 0, -3, 4])[2:], compute_acceleration(0, 0, np.array([-3, 4])), rtol=0.02)


def test_lift_and_unsteady_hold_before_the_release_are_left_out():
    hold = 1 + 0.03 * np.sin(np.linspace(0, 3 * np.pi, 25))
    q = np.r_[np.zeros(20), np.sin(np.linspace(0, np.pi / 2, 30)) ** 2, hold, simulate()[0]]
    model = fit_frame({"t": 0.05 * np.arange(len(q)), "q": add_noise(q)})
    assert_is_the_pendulum(model)
    assert 75 <= len(get_findings(model)["held"].rows) <= 85


@pytest.mark.parametrize("seed", range(3))
def test_double_well_is_a_polynomial_and_has_no_angle(seed):
    times = np.arange(400) / 10
    q = simulate(lambda t, q, v: q - q**3 - 0.15 * v, start=(2, 0), times=times)[0]
    model = fit_frame({"t": times, "q": add_noise(q, 0.02, seed)})
    assert get_coefficients(model) == pytest.approx({"q": 1, "q**3": -1, "v": -0.15}, rel=0.02)


def test_long_precise_recording_with_a_small_model_error():
    """The search runs on a subset of the rows, under fixed weights."""
    times = np.arange(30_000) / 50

    def compute_acceleration(t, q, v):
        return -9.81 * np.sin(q) - 0.004 * v + 0.003 * np.sin(2.3 * t + 5 * np.sin(0.37 * t))

    q = add_noise(simulate(compute_acceleration, times=times)[0], 2e-5)
    q[5] += 0.01
    model = fit_frame({"t": times, "q": q})
    assert model.modes[["frequency", "decay_rate"]].values.tolist() == [pytest.approx([9.81**0.5, 0.002], rel=0.03)]
    assert len(model.get_training_fit().states) == len(times)


@pytest.mark.parametrize("slope", [0, -0.5])
def test_points_on_a_line_are_one_coordinate(slope, tmp_path):
    q = simulate(lambda t, q, v: -25 * q - 0.2 * v, start=(0.08, 0))[0]
    frame = pd.DataFrame({"t": TIMES, "x": add_noise(0.3 + slope * q, 1e-3), "y": add_noise(0.5 + q, 1e-3, seed=1)})
    fit_frame(frame).save(tmp_path / "model.npz")
    model = ssgp_bench.load(tmp_path / "model.npz")
    assert get_coefficients(model) == pytest.approx({"q": -25, "v": -0.2}, rel=0.02)
    start = model.estimate_state(TIMES[:40], frame[["x", "y"]][:40])
    expected = np.column_stack([0.3 + slope * q, 0.5 + q])
    np.testing.assert_allclose(model.observe(model.predict(start, TIMES))[:, :2], expected, atol=1e-3)


def test_encoder_that_is_zeroed_at_each_release():
    runs = [
        pd.DataFrame({"trajectory": seed, "t": TIMES, "q": add_noise(simulate(start=(q0, 0))[0] - q0, seed=seed)})
        for seed, q0 in enumerate([0.4, 0.8, 1.2, -0.6])
    ]
    model = fit_frame(pd.concat(runs))
    assert_is_the_pendulum(model)
    np.testing.assert_allclose(model.get_equations().runs["offset of q"], [-0.4, -0.8, -1.2, 0.6], atol=0.005)


def test_accelerometer_on_a_shaken_structure():
    transition, rng = expm(0.005 * np.array([[0, 1], [-90, -1]])), np.random.default_rng(0)
    states = np.column_stack([np.zeros(12_000), rng.normal(0, 0.005**0.5, 12_000)])
    for row in range(1, len(states)):
        states[row] += transition @ states[row - 1]
    model = fit_frame({"t": np.arange(3000) / 50, "acceleration": add_noise(states[::4] @ [-90, -1], 0.2)})
    ((frequency, lower, upper),) = model.modes[["frequency", "decay_rate_lower", "decay_rate_upper"]].values
    assert frequency == pytest.approx(9.47, rel=0.03)
    assert lower < 0.5 < upper
    assert upper - lower == pytest.approx(2 * 1.96 * np.sqrt(0.5 / 60), rel=0.3)  # the Cramér–Rao bound
