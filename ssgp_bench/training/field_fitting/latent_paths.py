"""The shooting problem of some trajectories: which rows it uses, and its process noise."""

from dataclasses import replace

import numpy as np

from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.dynamics.observation import make_direct_sensors
from ssgp_bench.training.field_fitting.trainable_field import TrainableField
from ssgp_bench.training.shooting.multiple_shooting import Iterate, ShootingProblem
from ssgp_bench.training.shooting.noise_model import NoiseModel
from ssgp_bench.training.shooting.time_grid import TimeGrid
from ssgp_bench.training.window_training import SEGMENT_DURATION

_INITIAL_RELATIVE_NOISE = 0.3  # of the standard deviation. Too low a start would fit the noise; too high is harmless.
_DIFFUSE_VARIANCE_RATIO = 100.0  # of the prior on a segment's first state to the variance of the data


def limit_rows(data: Trajectories, max_values: int, max_step: float) -> Trajectories:
    """`data` with about `max_values` latent values at most.

    Rows that are closer than `max_step` are thinned first. Then evenly spaced segments are selected.
    """
    max_rows = max_values // data.dimension
    stride = int(min(np.ceil(len(data.times) / max_rows), max_step / data.spacing))
    if stride > 1:
        data = data.keep_rows(np.arange(len(data.times)) % stride == 0)
    data = data.split_segments(max(2 * SEGMENT_DURATION, 4 * data.spacing)).drop_single_rows()
    count = max(1, len(data) * max_rows // len(data.times))
    return data if count >= len(data) else data.select(np.linspace(0, len(data) - 1, count).round().astype(int))


class LatentPaths:
    """Builds the iterates of `data`, whose states are measured directly.

    Process noise is given as a `memory`: the duration over which the filter trusts the field more than new
    observations. One sampling interval makes the fit a regression, and infinity makes the dynamics deterministic.
    """

    def __init__(self, data: Trajectories) -> None:
        self.data, self.guess = data, data.interpolate_missing()
        self.sensors = make_direct_sensors(data.states)
        self.columns = [sensor.column for sensor in self.sensors]
        self.variances = self.guess.var(axis=0)

    def create_iterate(self, field: TrainableField, parameters: np.ndarray, max_step: float) -> Iterate:
        """The iterate whose path interpolates the observations."""
        grid = TimeGrid.from_trajectories(self.data, max_step)
        measurements = self.data.states[:, self.columns]
        problem = ShootingProblem(field, self.sensors, grid, measurements, _DIFFUSE_VARIANCE_RATIO * self.variances)
        noise = NoiseModel(_INITIAL_RELATIVE_NOISE**2 * self.variances[self.columns], np.zeros(self.data.dimension))
        return Iterate.create(problem, parameters, grid.interpolate_states(self.guess), noise)

    def change_step(self, iterate: Iterate, max_step: float) -> Iterate:
        """`iterate` on a grid with steps of at most `max_step`."""
        source, grid = iterate.problem.grid, TimeGrid.from_trajectories(self.data, max_step)
        if len(grid.steps) == len(source.steps):
            return iterate
        path = grid.interpolate_states(iterate.path, source)
        return iterate.with_changes(problem=replace(iterate.problem, grid=grid), path=path).correct_path()

    def set_noise(self, iterate: Iterate, white: np.ndarray, memory: float) -> Iterate:
        """`iterate` with the observation variances `white` (C,), and the process noise that gives `memory`."""
        space, variances = self.data.space, np.full(self.data.dimension, np.nan)
        variances[self.columns] = white
        variances[space.rates] = np.where(
            np.isnan(variances[space.rates]), variances[space.positions] / memory**2, variances[space.rates]
        )
        variances = np.nan_to_num(variances, nan=white.mean())
        if not space.has_momenta:
            variances[space.positions] = 0  # dq/dt = v is exact
        return iterate.with_noise(white=white, process=variances * self.data.spacing / memory**2)
