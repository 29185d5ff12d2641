"""Write the simulated example recordings.

- swing.csv: q′ = p, p′ = −9.81 sin q − 0.12 p; six trajectories, with noise of s.d. 0.02 on q and 0.05 on p.
- pendulum_angles.csv: q″ = −19.62 sin q − 0.1 q′ − 0.06 sgn q′ (q in radians; a length of 0.5 m), released from 70°.
  The angle alone is recorded, in degrees at 30 Hz, with noise of s.d. 0.2°.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp

SIGN_WIDTH = 0.01  # sgn v is tanh(v / SIGN_WIDTH), which keeps the field smooth


def simulate_pendulum(
    initial_angle: float, times: np.ndarray, stiffness: float, viscous_friction: float, dry_friction: float = 0.0
) -> np.ndarray:
    """Return the angles and angular velocities (T, 2) of a pendulum released from rest."""

    def compute_field(_: float, state: np.ndarray) -> list[float]:
        q, v = state
        return [v, -stiffness * np.sin(q) - viscous_friction * v - dry_friction * np.tanh(v / SIGN_WIDTH)]

    return solve_ivp(compute_field, (0, times[-1]), [initial_angle, 0], t_eval=times, rtol=1e-10, atol=1e-10).y.T


def make_swing() -> pd.DataFrame:
    rng, times, frames = np.random.default_rng(0), np.linspace(0, 10, 101), []
    for trajectory, angle in enumerate([2.2, -1.9, 1.6, -1.3, 1.0, -0.6]):
        q, p = (simulate_pendulum(angle, times, 9.81, 0.12) + rng.normal(0, [0.02, 0.05], (len(times), 2))).T
        frames.append(pd.DataFrame({"trajectory": trajectory, "t": times, "q": q, "p": p}))
    return pd.concat(frames).round(4)


def make_pendulum_angles() -> pd.DataFrame:
    times = np.arange(700) / 30
    angles = np.degrees(simulate_pendulum(np.radians(70), times, 19.62, 0.1, 0.06)[:, 0])
    angles += np.random.default_rng(1).normal(0, 0.2, len(times))
    return pd.DataFrame({"Time (s)": times.round(4), "Angle (deg)": angles.round(2)})


if __name__ == "__main__":
    make_swing().to_csv(Path(__file__).with_name("swing.csv"), index=False)
    make_pendulum_angles().to_csv(Path(__file__).with_name("pendulum_angles.csv"), index=False)
