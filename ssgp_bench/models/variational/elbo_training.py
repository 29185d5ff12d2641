"""The paper's training of `ssgp` and `rff`: Adam on the ELBO, for each number of spectral points."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.errors import Diverged
from ssgp_bench.models.variational import elbo
from ssgp_bench.solvers.adam import VALUE
from ssgp_bench.solvers.fields.fourier import FREQUENCY, FourierField
from ssgp_bench.training.window_training import RolloutSolver, RolloutValidator, WindowSampler, train_with_checkpoints

# Initial values, for data of order one. The posterior starts narrow and near zero, so early rollouts stay bounded.
_INITIAL_LENGTHSCALE = 1.5
_INITIAL_NOISE_STD = 0.1
_INITIAL_FACTOR = 0.01
_INITIAL_WEIGHT_STD = 1e-3
_INITIAL_FRICTION_SQRT = 1e-3  # at exactly zero its gradient is zero, which fixes the friction


def create_initial_posterior(
    dimension: int, feature_count: int, symplectic: bool, dissipative: bool, dtype: type, rng: np.random.Generator
) -> elbo.VariationalState:
    """The posterior before training, with its spectral points drawn from `rng`."""
    posterior = elbo.VariationalState.create_zeros(dimension, feature_count, symplectic, dtype)
    parameters = posterior.parameters
    posterior.spectral_normals[:, :feature_count] = rng.standard_normal((dimension, feature_count))
    posterior.factor[:, VALUE, :, :feature_count] = _INITIAL_FACTOR * np.eye(feature_count)
    mean = parameters.mean[..., :feature_count]
    mean[:] = _INITIAL_WEIGHT_STD * rng.standard_normal(mean.shape)
    parameters.lengthscales[:], parameters.signal[:] = _INITIAL_LENGTHSCALE, 1.0
    parameters.noise[:] = parameters.initial_std[:] = _INITIAL_NOISE_STD
    parameters.friction_sqrt[:] = _INITIAL_FRICTION_SQRT if dissipative else 0.0
    return posterior


class ElboTrainer:
    """Fits one Gaussian process for the Hamiltonian if `symplectic`, and otherwise one for each coordinate."""

    def __init__(
        self, settings: Mapping[str, Any], data: Trajectories, validation: Trajectories, symplectic: bool
    ) -> None:
        self.settings, self.symplectic = settings, symplectic
        self.solver = RolloutSolver.from_name(settings["solver"])
        self.sampler = WindowSampler(data, settings["window"])
        self.validator = RolloutValidator(validation, self.solver.dtype, settings["max_step"])

    def train_candidates(self, dissipative: bool, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """The arrays of the entry of `spectral_points` with the lowest validation error."""
        seed, candidates, last_error = rng.integers(2**63), [], None
        for feature_count in self.settings["spectral_points"]:
            candidate_rng = np.random.default_rng([seed, feature_count])  # independent of the other candidates
            try:
                candidates.append(self._train_candidate(feature_count, dissipative, candidate_rng))
            except Diverged as error:
                last_error = error
        if last_error and not candidates:
            raise last_error
        return min(candidates, key=lambda arrays: np.nanmin(arrays["learning_curve"][:, 2]))

    def _train_candidate(
        self, feature_count: int, dissipative: bool, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        settings, dimension, dtype = self.settings, self.sampler.data.dimension, self.solver.dtype
        posterior = create_initial_posterior(dimension, feature_count, self.symplectic, dissipative, dtype, rng)
        parameters, field = posterior.parameters, FourierField.create_zeros(dimension, feature_count, dtype)
        coefficients, batches = field.coefficients, self.sampler.draw_batches(rng, dtype)
        initial_states = np.empty((self.sampler.batch_size, dimension), dtype)
        normals = np.empty(initial_states.size + len(parameters.mean) * 2 * feature_count, dtype)

        def run_epoch(epoch: int) -> float:
            intervals, targets = next(batches)
            rng.standard_normal(dtype=dtype, out=normals)
            elbo.draw_sample(posterior, normals, settings["weight_samples"], targets[0], initial_states, coefficients)
            loss = self.solver.compute_loss_and_gradient(
                field, initial_states, intervals, targets, settings["max_step"]
            )
            return elbo.update_posterior(
                posterior, normals, targets, loss, coefficients, field.gradient, settings["learning_rate"], epoch
            )

        def compute_validation_error() -> float:
            elbo.write_coefficients(posterior, parameters.mean, coefficients)
            return self.validator.compute_error(field)

        def make_checkpoint() -> dict[str, np.ndarray]:
            arrays = {
                "frequencies": coefficients[FREQUENCY, :, :feature_count].astype(float),
                "weights": parameters.mean[..., :feature_count].astype(float),
                "factor": posterior.factor[:, VALUE, :, :feature_count].copy(),
                "lengthscales": abs(parameters.lengthscales),
                "signal": abs(parameters.signal),
                "noise": np.full(dimension, abs(parameters.noise[0]), float),
            }
            return arrays | ({"friction": parameters.friction_sqrt.astype(float) ** 2} if self.symplectic else {})

        return train_with_checkpoints(
            settings["epochs"], settings["validate_every"], run_epoch, compute_validation_error, make_checkpoint
        )
