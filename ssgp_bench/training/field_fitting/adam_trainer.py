"""Adam through torchdiffeq on random windows, for modules that are too large for Gauss–Newton."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchdiffeq import odeint

from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.training.field_fitting.latent_paths import LatentPaths
from ssgp_bench.training.field_fitting.module_field import ModuleField
from ssgp_bench.training.field_fitting.shooting_trainer import SHORTEST_MEMORY, ShootingTrainer
from ssgp_bench.training.shooting.time_grid import TimeGrid
from ssgp_bench.training.shooting.variance_updates import optimise_variances
from ssgp_bench.training.window_training import train_with_checkpoints

_BATCH_SIZE = 128  # at this size, torch's cost per operation still dominates for small modules
_CHECKPOINT_COUNT = 20
_MIN_CHECKPOINT_INTERVAL = 25  # validation and smoothing cost as much as several epochs
_MAX_GRADIENT_NORM = 1.0
_VARIANCE_UPDATE_COUNT = 5  # at each checkpoint


class AdamTrainer:
    """Minimises the squared error of rollouts over windows of duration `window`.

    With `latent_states`, the windows start at the Kalman smoother's states under the current field, whose process
    noise is estimated by maximum likelihood, and so falls as the field improves. Otherwise they start at the noisy
    observations, as in the paper.
    """

    def __init__(
        self, settings: Mapping[str, Any], data: Trajectories, validation: Trajectories, latent_states: bool
    ) -> None:
        self.settings, self.latent_states = settings, latent_states
        self.shooting_trainer = ShootingTrainer(settings, data, validation)
        self.paths: LatentPaths = self.shooting_trainer.training_paths
        self.grid = grid = TimeGrid.from_trajectories(self.paths.data, settings["max_step"])
        self.targets = np.full((len(grid.steps), data.dimension), np.nan)
        self.targets[grid.data_rows] = self.paths.data.states
        segment_ends = np.r_[grid.segment_starts[1:], len(grid.steps)] - 1
        self.last_rows = segment_ends[np.cumsum(grid.steps == 0) - 1]  # of each row's segment
        self.start_rows = grid.data_rows[grid.data_rows < self.last_rows[grid.data_rows]]
        duration = max(settings["window"], self.paths.data.spacing)
        longest = (segment_ends - grid.segment_starts).max()
        self.window_steps = int(min(np.ceil(duration / np.median(grid.steps[grid.steps > 0]) - 1e-6), longest))

    def fit_field(self, field: ModuleField, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Train `field` in place. Return the best checkpoint's `parameters`, and `learning_curve`."""
        epoch_count, max_step = self.settings["epochs"], self.settings["max_step"]
        interval = max(_MIN_CHECKPOINT_INTERVAL, epoch_count // _CHECKPOINT_COUNT)
        iterate = self.paths.create_iterate(field, field.get_parameters(), max_step)
        iterate = self.paths.set_noise(iterate, iterate.noise.white, SHORTEST_MEMORY)
        optimiser = torch.optim.Adam(field.tensors.values(), self.settings["learning_rate"])
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, epoch_count)

        def run_epoch(epoch: int) -> float:
            nonlocal iterate
            if self.latent_states and epoch > interval and (epoch - 1) % interval == 0:
                updated = iterate.with_changes(parameters=field.get_parameters()).correct_path()
                updated = optimise_variances(updated, _VARIANCE_UPDATE_COUNT).correct_path()
                iterate = updated if np.isfinite(updated.path).all() else iterate
            optimiser.zero_grad()
            loss = self._compute_loss(field, iterate.path, rng.choice(self.start_rows, _BATCH_SIZE))
            loss.backward()
            torch.nn.utils.clip_grad_norm_(field.tensors.values(), _MAX_GRADIENT_NORM)
            optimiser.step()
            schedule.step()
            if "friction" in field.tensors:
                field.tensors["friction"].detach().clamp_(min=0)
            return loss.item()

        with np.errstate(all="ignore"):  # a poor checkpoint may overflow; it is then not selected
            return train_with_checkpoints(
                epoch_count,
                interval,
                run_epoch,
                lambda: self.shooting_trainer.compute_validation_error(field, field.get_parameters(), max_step),
                lambda: {"parameters": field.get_parameters()},
            )

    def _compute_loss(self, field: ModuleField, path: np.ndarray, start_rows: np.ndarray) -> Tensor:
        """The mean squared error of the windows that start at `path[start_rows]`."""
        unclipped_rows = start_rows + np.arange(1, self.window_steps + 1)[:, None]
        rows = np.minimum(unclipped_rows, self.last_rows[start_rows])
        is_inside = (rows == unclipped_rows)[..., None]
        targets, is_observed = self.targets[rows], is_inside & np.isfinite(self.targets[rows])
        step_sizes = field.convert_array(self.grid.steps[rows, None] * is_inside)
        stage_inputs = field.convert_array(self.grid.stage_inputs[:, rows].swapaxes(0, 1))
        states, unit_interval = [field.convert_array(path[start_rows])], field.convert_array(np.arange(2))
        for step_size, inputs in zip(step_sizes, stage_inputs, strict=True):
            # Each window has its own times, so time is measured in units of its step.
            def evaluate_scaled_field(s: Tensor, x: Tensor, h: Tensor = step_size, u: Tensor = inputs) -> Tensor:
                if not u.numel():
                    return h * field.dynamics(x, u[0])
                return h * field.dynamics(x, (1 - 2 * s) * ((1 - s) * u[0] - s * u[2]) + 4 * s * (1 - s) * u[1])

            states.append(odeint(evaluate_scaled_field, states[-1], unit_interval, method="rk4")[-1])
        residuals = (torch.stack(states[1:]) - field.convert_array(np.nan_to_num(targets))) * field.convert_array(
            is_observed
        )
        return residuals.square().sum() / max(1, is_observed.sum())
