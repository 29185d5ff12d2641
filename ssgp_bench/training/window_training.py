"""The paper's training: batches of short windows that start at noisy observations, and checkpoints by validation."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ssgp_bench.configuration.model_settings import Choice, Integer, Real
from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.errors import Diverged
from ssgp_bench.solvers.integrators import rk4
lazy from ssgp_bench.solvers.integrators import torch_dopri5

# These three do not affect the paper's cells, and bound the cost of a step on larger data.
SEGMENT_DURATION = 10.0  # a longer recording counts as several trajectories of this duration
MAX_BATCH_SIZE = 64
MAX_VALIDATION_SEGMENTS = 32
_PREFETCH_VALUE_COUNT = 200_000  # windows are drawn for many steps at once, up to this many numbers

# The settings of every model that uses this module, and those of the models that train on rollouts.
ADAM_SETTINGS = frozendict(learning_rate=Real(), max_step=Real(), validate_every=Integer())
WINDOW_SETTINGS = frozendict(window=Real(maximum=math.inf), solver=Choice(("rk4", "dopri5")))


@dataclass(frozen=True)
class RolloutSolver:
    """The integrator of training rollouts, and its precision."""

    compute_loss_and_gradient: Callable[..., tuple[float, np.ndarray]]
    dtype: Any

    @classmethod
    def from_name(cls, name: str) -> RolloutSolver:
        """The solver for the setting `solver`: "rk4" or "dopri5"."""
        if name == "rk4":
            return cls(rk4.compute_loss_and_gradient, np.float32)
        return cls(torch_dopri5.compute_loss_and_gradient, np.float64)


def gather_windows(
    data: Trajectories, first_rows: np.ndarray, last_rows: np.ndarray, dtype: Any
) -> tuple[np.ndarray, np.ndarray]:
    """The time intervals (..., T − 1, B) and states (..., T, B, D) from `first_rows` to `last_rows` (..., B).

    Shorter windows are padded with intervals of zero and states of NaN.
    """
    rows = first_rows[..., None, :] + np.arange((last_rows - first_rows).max() + 1)[:, None]
    clipped_rows = np.minimum(rows, last_rows[..., None, :])
    states = data.states[clipped_rows].astype(dtype)
    states[rows > clipped_rows] = np.nan
    return np.diff(data.times[clipped_rows], axis=-2), states


def _split_recordings(data: Trajectories, duration: float) -> Trajectories:
    return data.split_segments(max(duration, 4 * data.spacing)).drop_single_rows()


class WindowSampler:
    """Draws one random window of duration `window` from each trajectory, for every training step."""

    def __init__(self, data: Trajectories, window: float) -> None:
        self.data = data = _split_recordings(data, max(SEGMENT_DURATION, window))
        self.batch_size = min(len(data), MAX_BATCH_SIZE)
        last_rows, start_counts = [], []
        for offset, (times, _) in zip(data.offsets, data, strict=False):
            ends = np.searchsorted(times, times + window + 1e-9, side="right") - 1
            last_rows.append(offset + np.clip(ends, np.arange(len(times)) + 1, None).clip(max=len(times) - 1))
            start_count = np.searchsorted(times, times[-1] - window + 1e-9, side="right")
            start_counts.append(np.clip(start_count, 1, len(times) - 1))
        self.last_rows = np.concatenate(last_rows)  # of the window that starts at each row
        self.start_counts = np.array(start_counts)  # the number of rows of each trajectory that can start a window
        self.max_length = int((self.last_rows - np.arange(len(self.last_rows))).max()) + 1

    def draw_batches(self, rng: np.random.Generator, dtype: Any) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """An infinite sequence of time intervals (T − 1, B) and states (T, B, D)."""
        batch_count = max(1, _PREFETCH_VALUE_COUNT // (self.max_length * self.batch_size * self.data.dimension))
        trajectory_count = len(self.data)
        while True:
            if trajectory_count > self.batch_size:
                indices = rng.integers(trajectory_count, size=(batch_count, self.batch_size))
            else:
                indices = np.broadcast_to(np.arange(trajectory_count), (batch_count, trajectory_count))
            first_rows = self.data.offsets[indices] + rng.integers(self.start_counts[indices])
            yield from zip(*gather_windows(self.data, first_rows, self.last_rows[first_rows], dtype), strict=True)


class RolloutValidator:
    """Whole validation trajectories, each rolled out from its first observation."""

    def __init__(self, data: Trajectories, dtype: Any, max_step: float) -> None:
        data = _split_recordings(data, SEGMENT_DURATION)
        indices = np.linspace(0, len(data) - 1, min(len(data), MAX_VALIDATION_SEGMENTS)).round().astype(int)
        self.intervals, self.states = gather_windows(data, data.offsets[indices], data.offsets[indices + 1] - 1, dtype)
        self.batch_size, self.max_step = len(indices), max_step
        self._observed_mask = ~np.isnan(self.states[..., 0])

    def compute_error(self, field: Any) -> float:
        """The mean squared error of a compiled field."""
        path = rk4.integrate_rollout(field, self.states[0], self.intervals, self.max_step)
        residuals = (path - self.states)[self._observed_mask]
        return float(np.square(residuals, dtype=float).sum() / len(residuals))


def train_with_checkpoints(
    step_count: int,
    validate_every: int,
    run_step: Callable[[int], float],
    compute_validation_error: Callable[[], float],
    make_checkpoint: Callable[[], dict[str, np.ndarray]],
) -> dict[str, np.ndarray]:
    """Call `run_step` with 1 to `step_count`. Return the checkpoint of least validation error, and `learning_curve`."""
    best_checkpoint, best_error, curve = None, np.inf, []
    for start in range(0, step_count, validate_every):
        stop = min(start + validate_every, step_count)
        loss = sum(map(run_step, range(start + 1, stop + 1))) / (stop - start)
        if not np.isfinite(loss):
            raise Diverged(f"training diverged: the loss is {loss} at step {stop}")
        curve.append((stop, loss, error := compute_validation_error()))
        if error < best_error:
            best_checkpoint, best_error = make_checkpoint(), error
    if best_checkpoint is None:
        raise Diverged(f"training diverged: none of the {len(curve)} validation errors is finite")
    return best_checkpoint | {"learning_curve": np.array(curve, np.float32)}
