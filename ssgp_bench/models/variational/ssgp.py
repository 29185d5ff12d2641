"""The Symplectic Spectrum Gaussian Process, as in the paper."""

import numpy as np

from ssgp_bench.models.base import Traits
from ssgp_bench.models.variational.fourier_features import build_symplectic_coefficients, compute_symplectic_features
from ssgp_bench.models.variational.variational_model import VariationalModel


class SSGP(VariationalModel):
    """f = (S − R)∇H, with H in random Fourier features (eqs. 6 to 9)."""

    traits = Traits(conservation=True, dissipation=True, ode_solver=True, uncertainty=True)

    def build_coefficients(self, weights: np.ndarray, friction: np.ndarray | None) -> np.ndarray:
        friction = self.arrays["friction"] if friction is None else friction
        return build_symplectic_coefficients(self.arrays["frequencies"], weights[0], friction)

    def hamiltonian(self, x: np.ndarray) -> np.ndarray:
        """Eq. 6."""
        phases, (cosine_weights, sine_weights) = x @ self.arrays["frequencies"], self.arrays["weights"][0]
        return np.cos(phases) @ cosine_weights + np.sin(phases) @ sine_weights

    def field_covariance(self, x: np.ndarray) -> np.ndarray:
        """Ψ C Ψᵀ."""
        features = compute_symplectic_features(x, self.arrays["frequencies"], self.arrays["friction"])
        covariance_factor = np.tensordot(features, self.arrays["factor"][0], 1).reshape(*x.shape, -1)
        return covariance_factor @ covariance_factor.mT
