"""The fields of `ssgp` and `rff`, trained by multiple shooting, with a Laplace posterior."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ssgp_bench.configuration.model_settings import Integer
from ssgp_bench.models.base import Traits
from ssgp_bench.models.shooting.random_features import RandomFeatures
from ssgp_bench.models.shooting.shooting_model import ShootingModel
from ssgp_bench.models.shooting.structured_field import FieldStructure
from ssgp_bench.solvers.integrators import dopri5
from ssgp_bench.training.field_fitting.shooting_trainer import ShootingFit

_SAMPLING_TOLERANCE = 2e-6  # the features of sampled fields are in single precision
_MAX_SAMPLING_FEATURES = 400_000  # evaluated at a time, over all draws and initial states


class FeatureShootingModel(ShootingModel[RandomFeatures]):
    """Gaussian processes in `spectral_points`·N random Fourier frequencies, which the processes divide among them."""

    declared_settings = frozendict(spectral_points=Integer(maximum=1000))

    def draw_candidates(
        self, structure: FieldStructure, rng: np.random.Generator
    ) -> Iterator[tuple[RandomFeatures, np.ndarray]]:
        process_count = 1 if structure.is_hamiltonian else structure.output_count
        feature_count = -(-self.settings["spectral_points"] * structure.space.dof_count // process_count)
        features = RandomFeatures.draw_features(
            structure.argument_count, process_count, feature_count, structure.is_hamiltonian, rng
        )
        yield features, np.zeros(features.weight_count)

    def export_approximator(self, approximator: RandomFeatures, fit: ShootingFit) -> dict[str, np.ndarray]:
        return {
            "spectral_normals": approximator.normals,
            "lengthscales": approximator.lengthscales,
            "covariance_factor": fit.covariance_factor,
        }

    def restore_approximator(self, structure: FieldStructure) -> RandomFeatures:
        return RandomFeatures(self.arrays["spectral_normals"], self.arrays["lengthscales"], structure.is_hamiltonian)

    def field_covariance(self, x: np.ndarray) -> np.ndarray:
        field = self.trained_field
        jacobians = field.compute_parameter_jacobians(self.make_points(x, None), np.arange(field.parameter_count))
        factors = np.tensordot(jacobians, self.arrays["covariance_factor"], 1)
        return factors @ factors.mT

    def sample(
        self,
        x0: np.ndarray,
        t: np.ndarray,
        n: int,
        friction: np.ndarray | None,
        rng: np.random.Generator,
        u: np.ndarray | None = None,
    ) -> np.ndarray:
        mean, factor = self.arrays["parameters"], self.arrays["covariance_factor"]
        draws = mean + rng.standard_normal((n, len(mean))) @ factor.T
        batch_count = min(n, 1 + n * len(x0) * len(mean) // _MAX_SAMPLING_FEATURES)
        return np.concatenate(
            [self._integrate_draws(batch, x0, t, friction, u) for batch in np.array_split(draws, batch_count)]
        )

    def _integrate_draws(
        self, draws: np.ndarray, x0: np.ndarray, t: np.ndarray, friction: np.ndarray | None, u: np.ndarray | None
    ) -> np.ndarray:
        """Rollouts (n, B, T, D) of the fields with the parameters `draws` (n, P)."""
        field, structure = self.trained_field, self.trained_field.structure
        features, blocks = self.restore_approximator(structure), field.layout.unpack(draws)
        amplitudes = np.stack(
            [features.build_amplitudes(weights) for weights in blocks["weights"]], 1, dtype=np.float32
        )
        matrices = np.array(
            [field.build_matrix(each if friction is None else friction) for each in blocks["friction"].clip(0)]
        )

        def evaluate_draws(x: np.ndarray, u: np.ndarray | None = None) -> np.ndarray:
            z = structure.standardise_states(x).astype(np.float32)
            cosines, sines = (each.reshape(len(draws), len(x0), -1) for each in features.compute_features(z))
            outputs = (cosines @ amplitudes[0] + sines @ amplitudes[1]).reshape(len(x), -1)
            derivatives = structure.embed_outputs(outputs, x).reshape(len(draws), *x0.shape) @ matrices.mT
            if u is not None:
                derivatives[..., structure.space.rates] += u @ blocks["input_matrix"].mT
            return derivatives

        paths = dopri5.integrate_adaptive(
            evaluate_draws, np.tile(x0, (len(draws), 1)), t, _SAMPLING_TOLERANCE, inputs=u
        )
        return paths.reshape(len(draws), len(x0), *paths.shape[1:])


class RFFShooting(FeatureShootingModel):
    """An independent Gaussian process for each coordinate of f."""

    traits = Traits(ode_solver=True, uncertainty=True, missing_values=True, inputs=True, latent_states=True)


class SSGPShooting(FeatureShootingModel):
    """f = (S − R)∇H with a Gaussian process H."""

    traits = replace(RFFShooting.traits, conservation=True, dissipation=True)
