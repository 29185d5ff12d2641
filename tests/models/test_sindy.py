import subprocess
import sys

import numpy as np
import pytest

import ssgp_bench

pytest.importorskip("pysindy")


def fit_sindy(frame, **settings):
    return ssgp_bench.fit(frame, "sindy", diagnostics=False, **settings)


def evaluate_fast_pendulum(_, x):
    return [x[1], 64 * np.sin(x[0]) - 0.3 * x[1]]


@pytest.fixture(scope="module")
def model(simulate_recording):
    """A fast pendulum that hangs at π, so that its data are rescaled, with a gap in each trajectory."""
    initial_states = [[1.2, 0], [2, 0], [4, 3], [5.2, 0]]
    frame = simulate_recording(evaluate_fast_pendulum, initial_states, np.arange(0, 6, 0.02), noise=0.002)
    return fit_sindy(frame.query("not 2 < t < 3"), test_functions=60, penalty=[5000, 3])


def test_field_and_printed_equations_match_the_truth(model):
    states = np.random.default_rng(0).uniform([1.5, -8], [4.8, 8], (50, 2))
    np.testing.assert_allclose(model.field(states), np.transpose(evaluate_fast_pendulum(0, states.T)), atol=0.3)
    printed = [float(equation.rhs.subs({"q": 2, "p": 3})) for equation in model.get_equations().sympy]
    np.testing.assert_allclose(printed, model.field([2, 3]))


def test_validation_rejects_a_penalty_that_drops_the_friction(model):
    assert model.model.arrays["chosen"][1] == 3


def test_validation_mse_is_that_of_the_kept_candidate(swing_frame):
    model = fit_sindy(swing_frame, support=[1.2], penalty=[1e-3, 5000], parsimony=1000, test_functions=40)
    assert model.validation_mse == model.learning_curve[1, 2] > model.learning_curve[0, 2]


@pytest.mark.parametrize(
    ("factor", "sine"), [(1, "sin(q)"), (180 / np.pi, "sin(pi*q/180)"), (4096 / np.pi, "sin(0.0007")]
)
def test_noisy_pendulum_keeps_the_sine_in_any_unit(simulate_recording, pendulum_field, factor, sine):
    """Spurious cubic terms cost little on these trajectories, but make a larger swing turn over."""
    initial_states = [[2.2 * np.cos(angle), 3 * np.sin(angle)] for angle in range(16)]
    frame = simulate_recording(pendulum_field, initial_states, np.linspace(0, 10, 101), noise=0.05)
    model = fit_sindy(frame.assign(q=factor * frame["q"], p=factor * frame["p"]), test_functions=40)
    states = np.array([[2.8, 0], [-3, 1], [0, 6]])
    np.testing.assert_allclose(
        model.field(factor * states) / factor, np.transpose(pendulum_field(0, states.T)), atol=0.25
    )
    assert sine in str(model.get_equations())


def test_input_is_a_term_of_the_equations(simulate_recording):
    def evaluate_field(t, x):
        return [x[1], -4 * x[0] - 0.3 * x[1] + 0.02 * 50 * np.sin(1.3 * t)]

    frame = simulate_recording(evaluate_field, [[1, 0], [0, 2]], np.arange(0, 20, 0.05), noise=0.002)
    model = fit_sindy(frame.assign(force=50 * np.sin(1.3 * frame["t"])), support=[1.8], penalty=[3])
    assert model.get_equations().coefficients.set_index("term")["value"]["force"] == pytest.approx(0.02, rel=0.02)


def test_saved_model_predicts_without_pysindy(model, tmp_path):
    model.save(tmp_path / "model.npz")
    code = "import sys, ssgp_bench; sys.modules['pysindy'] = None; m = ssgp_bench.load('model.npz'); "
    code += "print(m.predict([2, 0], [0, 1])[-1, 0])"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)
    assert float(printed) == model.predict([2, 0], [0, 1])[-1, 0]
