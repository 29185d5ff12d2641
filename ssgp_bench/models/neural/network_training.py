"""The paper's two ways to train a network field: on rollouts over windows, and on finite differences."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.models.neural.network_parameters import NetworkParameters
from ssgp_bench.solvers.adam import apply_adam_step
from ssgp_bench.solvers.integrators import rk4
from ssgp_bench.training.window_training import RolloutSolver, RolloutValidator, WindowSampler, train_with_checkpoints


@dataclass(frozen=True)
class NetworkTrainer:
    """Adam with a cosine schedule. Both methods return the best checkpoint, `parameters`, and `learning_curve`."""

    settings: Mapping[str, Any]
    parameters: NetworkParameters
    build_field: Callable[[NetworkParameters, int, int], Any]  # from the parameters, slot count and batch size
    validation: Trajectories

    def fit_rollouts(
        self, data: Trajectories, learns_friction: bool, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        """Minimise the squared error of rollouts over random windows."""
        parameters, max_step = self.parameters, self.settings["max_step"]
        solver, sampler = RolloutSolver.from_name(self.settings["solver"]), WindowSampler(data, self.settings["window"])
        batches, field = sampler.draw_batches(rng, solver.dtype), self.build_field(parameters, 1, sampler.batch_size)

        def compute_loss() -> tuple[float, int]:
            nonlocal field
            intervals, targets = next(batches)
            slot_count = rk4.STAGE_COUNT * rk4.count_substeps(intervals, max_step).sum()
            if slot_count > field.hidden_tape.shape[1]:
                field = self.build_field(parameters, slot_count, sampler.batch_size)
            parameters.structure_gradient[:] = 0
            half_squared_error, _ = solver.compute_loss_and_gradient(field, targets[0], intervals, targets, max_step)
            if learns_friction:
                parameters.friction_gradient[:] = -parameters.structure_gradient.diagonal()[data.space.rates]
            return half_squared_error, int(np.isfinite(targets[1:]).sum())

        return self._minimise_loss(compute_loss)

    def fit_differences(self, data: Trajectories, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Minimise the squared error of the field against finite differences."""
        midpoints, derivatives = (values.astype(np.float32) for values in data.finite_differences())
        batch_size = min(self.settings["batch"], len(derivatives))
        field = self.build_field(self.parameters, 1, batch_size)

        def compute_loss() -> tuple[float, int]:
            rows = rng.choice(len(derivatives), batch_size, replace=False, shuffle=False)
            x = midpoints[rows]
            residuals = rk4.evaluate_field(field, x) - derivatives[rows]
            rk4.compute_field_vjp(field, x, residuals)
            return float(np.vdot(residuals, residuals)) / 2, residuals.size

        return self._minimise_loss(compute_loss)

    def _minimise_loss(self, compute_loss: Callable[[], tuple[float, int]]) -> dict[str, np.ndarray]:
        """`compute_loss` returns half a sum of squares and its number of terms, and accumulates the gradient."""
        parameters, gradient = self.parameters, self.parameters.flat_gradient
        step_count, initial_rate, weight_decay = (
            self.settings[key] for key in ("steps", "learning_rate", "weight_decay")
        )
        validator = RolloutValidator(self.validation, parameters.values.dtype, self.settings["max_step"])
        validation_field = self.build_field(parameters, 1, validator.batch_size)

        def run_step(step: int) -> float:
            half_squared_error, value_count = compute_loss()
            np.multiply(gradient, 2 / value_count, out=gradient)
            if weight_decay:
                np.add(gradient, weight_decay * parameters.values, out=gradient)
            learning_rate = initial_rate * (1 + np.cos(np.pi * (step - 1) / step_count)) / 2
            apply_adam_step(parameters.adam_state, gradient, learning_rate, step)
            np.maximum(parameters.friction, 0, out=parameters.friction)
            parameters.set_friction(parameters.friction)
            return 2 * half_squared_error / value_count

        return train_with_checkpoints(
            step_count,
            self.settings["validate_every"],
            run_step,
            lambda: validator.compute_error(validation_field),
            lambda: {"parameters": parameters.values.copy()},
        )
