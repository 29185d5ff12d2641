"""The change of units between a user's data and a model, which preserves the form of eq. 1.

With q = a Q, p = b P and t = T τ, the equations stay Hamiltonian only if a·b is the same for every degree of
freedom. Then H = (a b / T) K, and the friction is b / a times the model's.
"""

from dataclasses import dataclass, replace

import numpy as np

from ssgp_bench.datasets.trajectories import Trajectories

# The published recipes assume data of order one. Data within these ranges, as the paper's are, are not rescaled.
_UNSCALED_STD_RANGE = (0.35, 3.0)
_UNSCALED_MAX_MEAN = 1.5
_UNSCALED_RATE_RANGE = (0.8, 4.0)
NORMALISED_RATE = 2.0  # the angular frequency to which other data are scaled


@dataclass(frozen=True, eq=False)
class Units:
    """The affine map x = `scale` z + `centre`, t = `time` τ, u = `input_scale` w from a model's units to the user's."""

    centre: np.ndarray  # (D,)
    scale: np.ndarray  # (D,)
    time: float
    input_scale: np.ndarray | float = 1.0  # (U,). Inputs are not centred, so that zero still means no input.

    @classmethod
    def identity(cls, dimension: int) -> Units:
        return cls(np.zeros(dimension), np.ones(dimension), 1.0)

    @classmethod
    def from_data(cls, data: Trajectories) -> Units:
        """Units in which the states, inputs and rates of `data` are of order one."""
        rate, space = data.estimate_rate(), data.space
        time = 1.0 if _UNSCALED_RATE_RANGE[0] <= rate <= _UNSCALED_RATE_RANGE[1] else NORMALISED_RATE / rate
        input_rms = 0.0 if data.inputs is None else np.sqrt(np.mean(data.inputs**2, axis=0))
        input_scale = np.where(input_rms > 0, input_rms, 1.0)
        observed = data.states[:, space.positions] if data.positions_only else data.states
        mean, std = np.nanmean(observed, axis=0), np.nanstd(observed, axis=0)
        if data.positions_only:  # p must remain the velocity
            length = np.full(space.dof_count, np.exp(np.log(std).mean()))
            return cls(np.r_[mean, np.zeros_like(mean)], np.r_[length, length / time], time, input_scale)
        has_unit_std = _UNSCALED_STD_RANGE[0] <= std.min() and std.max() <= _UNSCALED_STD_RANGE[1]
        if has_unit_std and abs(mean).max() <= _UNSCALED_MAX_MEAN:
            return cls(np.zeros_like(mean), np.ones_like(std), time, input_scale)
        log_area = np.log(std[space.positions] * std[space.rates])
        return cls(mean, std * np.tile(np.exp((log_area.mean() - log_area) / 2), 2), time, input_scale)

    @property
    def energy(self) -> float:
        """The model's unit of energy."""
        return self.scale[0] * self.scale[len(self.scale) // 2] / self.time

    @property
    def friction(self) -> np.ndarray:
        """(N,): the model's unit of friction."""
        position_scale, momentum_scale = np.split(self.scale, 2)
        return momentum_scale / position_scale

    def transform_states(self, x: np.ndarray) -> np.ndarray:
        """States (..., D) from the user's units to the model's."""
        return (x - self.centre) / self.scale

    def outward(self, x: np.ndarray) -> np.ndarray:
        """States (..., D) from the model's units to the user's."""
        return x * self.scale + self.centre

    def get_measurement_units(self, column_count: int) -> Units:
        """The units of the measurement columns. They differ from the state only in models that are not normalised."""
        return self if column_count == len(self.scale) else replace(self.identity(column_count), time=self.time)

    def transform_trajectories(self, data: Trajectories) -> Trajectories:
        """`data` in the model's units, each trajectory starting at time 0."""
        elapsed = data.times - data.times[data.offsets[:-1]][data.trajectory_indices]
        states = self.get_measurement_units(data.dimension).transform_states(data.states)
        inputs = None if data.inputs is None else data.inputs / self.input_scale
        return replace(data, times=elapsed / self.time, states=states, inputs=inputs)
