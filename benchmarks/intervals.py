"""Coverage and width of the 95% intervals of `ssgp_laplace` over simulated recordings.

    python benchmarks/intervals.py [COUNT=100] [SEED=0] [SCENARIO ...]

The width is the mean half-width divided by 1.96 standard deviations of the estimates, so 1 is ideal.
"""

import sys
import time
from collections import Counter
from functools import cache

import numpy as np
import pandas as pd
from common import print_header, print_row
from scipy.integrate import solve_ivp
from scipy.linalg import expm
from scipy.ndimage import gaussian_filter1d, uniform_filter1d

from ssgp_bench import read_trajectories
from ssgp_bench.workflows.model_training import train_model

GRAVITY, FRICTION, NOISE = 9.81, 0.12, 0.01
EFFECT_KINDS = {"sensor", "runs_differ", "process_noise", "latent_modes"}


@cache
def simulate_pendulum(friction=FRICTION, step=0.05, row_count=400, amplitude=1.0):
    times = step * np.arange(row_count)
    solution = solve_ivp(
        lambda _, x: [x[1], -GRAVITY * np.sin(x[0]) - friction * x[1]],
        times[[0, -1]],
        [amplitude, 0],
        "DOP853",
        times,
        rtol=1e-10,
        atol=1e-10,
    )
    return times, *solution.y


def get_mode(stiffness, friction):
    return np.sqrt(stiffness - friction**2 / 4), friction / 2


def record_angles(noise, friction=FRICTION, **options):
    times, angles, _ = simulate_pendulum(friction, row_count=len(noise), **options)
    return pd.DataFrame({"t": times, "q": angles + noise}), get_mode(GRAVITY, friction)


def record_accelerometer(rng):
    times, angles, velocities = simulate_pendulum()
    accelerations = -GRAVITY * np.sin(angles) - FRICTION * velocities + rng.normal(0.1, 0.05, len(times))
    return pd.DataFrame({"t": times, "acceleration": accelerations}), get_mode(GRAVITY, FRICTION)


def record_runs(rng, offset_std):
    runs = [
        record_angles(rng.normal(rng.normal(0, offset_std), NOISE, 200), amplitude=a)[0].assign(trajectory=a)
        for a in (0.5, 0.7, 0.9, 1.1)
    ]
    return pd.concat(runs), get_mode(GRAVITY, FRICTION)


def record_two_masses(rng):
    times, modes = 0.05 * np.arange(600), [get_mode(10, 0.1), get_mode(22, 0.1)]
    positions = sum(0.5 * np.exp(-decay * times) * np.cos(frequency * times) for frequency, decay in modes)
    return pd.DataFrame({"t": times, "q": positions + rng.normal(0, NOISE, len(times))}), modes[0]


def record_random_forcing(rng, column="q"):
    drift = np.array([[0, 1], [-40, -0.25]])
    blocks = expm(0.05 * np.block([[-drift, np.diag([0, 1])], [np.zeros((2, 2)), drift.T]]))
    transition = blocks[2:, 2:].T
    states = rng.multivariate_normal([0, 0], transition @ blocks[:2, 2:], 4500)
    for row in range(1, len(states)):
        states[row] += transition @ states[row - 1]
    values = rng.normal(states[500:, 0], NOISE) if column == "q" else rng.normal(states[500:] @ drift[1], 40 * NOISE)
    return pd.DataFrame({"t": 0.05 * np.arange(4000), column: values}), get_mode(40, 0.25)


SCENARIOS = {
    "white": lambda rng: record_angles(rng.normal(0, NOISE, 400)),
    "moving_average": lambda rng: record_angles(uniform_filter1d(rng.normal(0, 2 * NOISE, 400), 5)),
    "gaussian_filter": lambda rng: record_angles(gaussian_filter1d(rng.normal(0, 2 * NOISE, 400), 2)),
    "outliers": lambda rng: record_angles(rng.normal(0, np.where(rng.random(400) < 0.02, 30 * NOISE, NOISE))),
    "heavy_damping": lambda rng: record_angles(rng.normal(0, NOISE, 200), friction=3.0, step=0.02),
    "sparse": lambda rng: record_angles(rng.normal(0, NOISE, 80), friction=0.05, step=0.8),
    "four_runs": lambda rng: record_runs(rng, 0),
    "offsets": lambda rng: record_runs(rng, 0.02),
    "accelerometer": record_accelerometer,
    "two_masses": record_two_masses,
    "random_forcing": record_random_forcing,
    "shaken_accelerometer": lambda rng: record_random_forcing(rng, "acceleration"),
}


def main(count=100, seed=0, *names):
    titles = [f"{quantity} {measure}" for quantity in ("Frequency", "Decay rate") for measure in ("covered", "width")]
    print_header("Scenario", *titles, "Effects reported", "CPU s a fit")
    for name in names or SCENARIOS:
        rows, kinds, start_time = [], Counter(), time.process_time()
        for index in range(int(count)):
            frame, truth = SCENARIOS[name](np.random.default_rng([int(seed), index]))
            model = train_model(read_trajectories(frame))
            rows.append(model.modes.to_numpy()[0] if len(model.modes) else np.full(6, np.nan))
            kinds.update({finding.kind for finding in model.model.get_findings()} & EFFECT_KINDS)
        cells = []
        for (values, lower, upper), true_value in zip(np.transpose(rows).reshape(2, 3, -1), truth, strict=True):
            width = np.nanmean(upper - lower) / 2 / (1.96 * np.nanstd(values))
            cells += [f"{np.mean((lower <= true_value) & (true_value <= upper)):.0%}", f"{width:.2f}"]
        effects = ", ".join(f"{kind} {number}" for kind, number in kinds.items()) or "none"
        print_row(name, *cells, effects, f"{(time.process_time() - start_time) / int(count):.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
