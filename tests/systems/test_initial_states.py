import numpy as np
import pytest
from scipy import stats

from ssgp_bench import InputError
from ssgp_bench.systems.system import System


@pytest.mark.parametrize(
    ("name", "protocol", "low", "high"),
    [("pendulum", "printed", 1.3, 2.3), ("duffing", "printed", 0.5, 1.5), ("henon_heiles", "released", 0.04, 0.12)],
)
def test_energies_are_uniform(make_cell, name, protocol, low, high):
    system = make_cell(name, protocol).system
    states = system.draw_initial_states(300, np.random.default_rng(0))
    assert stats.kstest(system.compute_energy(states), "uniform", (low, high - low)).pvalue > 0.01
    assert np.abs(states).max() < (1 if name == "henon_heiles" else 2.2)  # in the central well


def test_released_initial_states(make_cell):
    rng, duffing = np.random.default_rng(0), make_cell("duffing").system
    radii = np.linalg.norm(make_cell().system.draw_initial_states(500, rng), axis=1)
    assert stats.kstest(radii, "uniform", (1.3, 1)).pvalue > 0.01
    energies = duffing.compute_energy(duffing.draw_initial_states(500, rng))
    assert 0.5 <= energies.min() < 0.55
    assert 1.95 < energies.max() <= 2


def test_momenta_of_starts_become_velocities_when_unobserved():
    content = {"hamiltonian": "p**2/8 + q**2", "starts": {"q": 1, "p": 2}, "observed": ["q"]}
    states = System.from_config("own", content).draw_initial_states(2, np.random.default_rng(0))
    np.testing.assert_allclose(states, [[1, 0.5]] * 2)


@pytest.mark.parametrize(
    ("ranges", "message"),
    [
        ({"energy": [-3, -2]}, "cannot be reached"),
        ({"q": [0, 1], "p": [0, 1], "energy": [5, 6]}, "cannot be reached"),
        ({"radius": [1e200, 2e200]}, "overflows"),
        ({"q": [-1e308, 1e308], "p": 0}, "overflows"),
        ({"q": [0, 1]}, "must give a range"),
        (None, "must give a range"),
        ({"radius": [2, 1]}, r"\[low, high\]"),
    ],
)
def test_invalid_ranges_are_rejected(ranges, message):
    system = System.from_config("own", {"hamiltonian": "p**2 + q**2", "starts": ranges})
    with pytest.raises(InputError, match=message):
        system.draw_initial_states(3, np.random.default_rng(0))
