"""The posterior of Fourier weights that `ssgp` and `rff` share."""

from abc import abstractmethod

import numpy as np

from ssgp_bench.configuration.model_settings import Integer, ListOf
from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.models.compiled import CompiledModel
from ssgp_bench.models.variational.elbo_training import ElboTrainer
from ssgp_bench.models.variational.fourier_features import sample_fourier_fields
from ssgp_bench.solvers.fields.fourier import FourierField
from ssgp_bench.training.window_training import ADAM_SETTINGS, WINDOW_SETTINGS


class VariationalModel(CompiledModel):
    """Learns `frequencies` (D, M), and for each process the `weights` (G, 2, M) and `factor` (G, M, M) of q(w)."""

    declared_settings = frozendict(
        spectral_points=ListOf(Integer(maximum=4000)),
        epochs=Integer(),
        weight_samples=Integer(),
        **ADAM_SETTINGS,
        **WINDOW_SETTINGS,
    )

    @abstractmethod
    def build_coefficients(self, weights: np.ndarray, friction: np.ndarray | None) -> np.ndarray:
        """The coefficients (3, D, M) of the `FourierField` with `weights` (G, 2, M)."""

    def train(self, data: Trajectories, validation: Trajectories, dissipative: bool, rng: np.random.Generator) -> None:
        trainer = ElboTrainer(self.settings, data, validation, symplectic=self.traits.conservation)
        self.arrays = trainer.train_candidates(dissipative, rng)

    def build_mean_field(self, friction: np.ndarray | None) -> FourierField:
        return FourierField.from_coefficients(self.build_coefficients(self.arrays["weights"], friction))

    def sample(
        self, x0: np.ndarray, t: np.ndarray, n: int, friction: np.ndarray | None, rng: np.random.Generator
    ) -> np.ndarray:
        mean, factor = self.arrays["weights"], self.arrays["factor"].astype(float)
        draws = mean + rng.standard_normal((n, *mean.shape)) @ factor.mT
        coefficients = [self.build_coefficients(weights, friction) for weights in draws]
        return sample_fourier_fields(coefficients, x0, t, self.settings["max_step"])
