"""An independent random-feature GP for each coordinate of the field: SSGP without the physics."""

import numpy as np

from ssgp_bench.models.base import Traits
from ssgp_bench.models.variational.variational_model import VariationalModel


class RFF(VariationalModel):
    """f_d(x) = Σₘ a_dm cos(ωₘ·x) + b_dm sin(ωₘ·x), with spectral points that the coordinates share."""

    traits = Traits(ode_solver=True, uncertainty=True)

    def build_coefficients(self, weights: np.ndarray, friction: np.ndarray | None) -> np.ndarray:
        return np.stack([self.arrays["frequencies"], weights[:, 0], weights[:, 1]])

    def field_covariance(self, x: np.ndarray) -> np.ndarray:
        phases, factor = x @ self.arrays["frequencies"], self.arrays["factor"]
        variances = ((np.cos(phases) @ factor) ** 2 + (np.sin(phases) @ factor) ** 2).sum(axis=-1)
        return variances.T[:, None] * np.eye(x.shape[1])
