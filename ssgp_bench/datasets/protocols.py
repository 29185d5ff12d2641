"""The protocols of generated data, and the limits on a cell's size."""

import math
from dataclasses import dataclass

import numpy as np

from ssgp_bench.datasets.splits import MIN_ROWS, MIN_VALIDATION, count_validation_trajectories
from ssgp_bench.errors import InputError

MAX_OBSERVATIONS = 1_000_000
TEST_TRAJECTORY_COUNT = 25
_TEST_INTERVAL_COUNT = 1500  # the paper's 15 s at 100 Hz, kept at any duration


@dataclass(frozen=True)
class DataProtocol:
    """How trajectories are observed, split and tested. The defaults are those of the SSGP paper."""

    horizon_factor: float = 1.5  # test duration / training duration
    test_freq: float | None = None  # None: `_TEST_INTERVAL_COUNT` intervals
    has_relative_noise: bool = False  # `noise` multiplies each coordinate's standard deviation in each trajectory
    has_validation: bool = True  # false: every trajectory trains, and a model that validates splits them itself
    rmse_draw_count: int = 0  # if positive, `normalised_rmse` scores the mean of this many posterior rollouts

    def count_training_trajectories(self, trajectories: int) -> int:
        return trajectories - (count_validation_trajectories(trajectories) if self.has_validation else 0)

    def count_test_times(self, duration: float) -> int:
        if self.test_freq is None:
            return _TEST_INTERVAL_COUNT + 1
        return count_times(self.horizon_factor * duration, self.test_freq)

    def build_test_times(self, duration: float) -> np.ndarray:
        """The test times (T,) for training trajectories of `duration`."""
        return np.linspace(0, self.horizon_factor * duration, self.count_test_times(duration))


PROTOCOLS = {
    "released": DataProtocol(),
    "printed": DataProtocol(),
    # Task 2 of Ross and Heinonen (TMLR 2023).
    "hamiltonian_gp": DataProtocol(3, 10, has_relative_noise=True, has_validation=False, rmse_draw_count=32),
}


def count_times(duration: float, freq: float) -> int:
    """The number of observations in `duration` at `freq`, with both ends included."""
    return round(duration * freq) + 1


def validate_cell(
    protocol: str, friction: float, noise: float, trajectories: int, freq: float, seed: int, duration: float
) -> None:
    """Raise `InputError` for values that no generated cell can have."""
    if protocol not in PROTOCOLS:
        raise InputError(f"unknown protocol {protocol!r}; choose from {', '.join(PROTOCOLS)}")
    for name, value in ("friction", friction), ("noise", noise), ("seed", seed):
        if not 0 <= value < math.inf:
            raise InputError(f"{name} must be finite and not negative, not {value}")
    if not 1 <= duration * freq < math.inf:
        raise InputError(f"freq must be at least {1 / duration:g} Hz, to observe twice in {duration:g} s, not {freq}")
    data_protocol, time_count = PROTOCOLS[protocol], count_times(duration, freq)
    if (training_count := data_protocol.count_training_trajectories(trajectories)) < 1:
        if not data_protocol.has_validation:
            raise InputError(f"trajectories must be at least 1, not {trajectories}")
        raise InputError(
            f"trajectories must be at least {MIN_VALIDATION + 1}, not {trajectories}: "
            f"{MIN_VALIDATION} are set aside for validation"
        )
    if (row_count := training_count * time_count) < MIN_ROWS:
        raise InputError(f"trajectories and freq leave {row_count} observations to train on; {MIN_ROWS} are needed")
    if (row_count := trajectories * time_count) > MAX_OBSERVATIONS:
        raise InputError(f"trajectories and freq ask for {row_count:,} observations; the limit is {MAX_OBSERVATIONS:,}")
    if not 2 <= data_protocol.count_test_times(duration) <= MAX_OBSERVATIONS // TEST_TRAJECTORY_COUNT:
        raise InputError(f"duration={duration:g} is out of range for the test rate of protocol={protocol}")
