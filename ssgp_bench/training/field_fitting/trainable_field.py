"""What multiple shooting needs of a field with weights."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np

from ssgp_bench.dynamics.parametric_field import FieldPoints
from ssgp_bench.training.field_fitting.weight_prior import WeightPrior
from ssgp_bench.training.parameter_layout import ParameterLayout


class TrainableField(ABC):
    """A `ParametricField` whose parameter Jacobian is given as vector–Jacobian products."""

    warmup_share: float = 0.0  # of `steps`: iterations at the start, before the prior is learned
    min_chunk_rows: int = 128  # fewer points in a call would not repay its overhead

    @property
    @abstractmethod
    def layout(self) -> ParameterLayout:
        """The named blocks of θ. Training keeps a block named `friction` at 0 or above."""

    @property
    def parameter_count(self) -> int:
        return self.layout.size

    @property
    def nonnegative_indices(self) -> np.ndarray:
        return np.arange(self.layout.size)[self.layout.slices.get("friction", slice(0))]

    @property
    def is_linear_in_weights(self) -> bool:
        """Then the Gauss–Newton step is accurate without damping."""
        return False

    @abstractmethod
    def evaluate(self, points: FieldPoints) -> np.ndarray:
        """f, shape (n, D)."""

    @abstractmethod
    def compute_state_jacobians(self, points: FieldPoints) -> np.ndarray:
        """∂f/∂x, shape (n, D, D)."""

    @abstractmethod
    def write_parameter_vjps(self, points: FieldPoints, cotangents: np.ndarray, out: np.ndarray) -> None:
        """Write `cotangents` (n, K, D) times ∂f/∂θ to `out` (n, K, P)."""

    def compute_parameter_jacobians(self, points: FieldPoints, columns: np.ndarray) -> np.ndarray:
        """∂f/∂θ[columns], shape (n, D, len(columns))."""
        point_count, dimension = points.states.shape
        jacobians = np.empty((point_count, dimension, self.parameter_count))
        self.write_parameter_vjps(points, np.tile(np.eye(dimension), (point_count, 1, 1)), jacobians)
        return jacobians[..., columns]

    def adapt_basis(
        self, parameters: np.ndarray, prior: WeightPrior, states: np.ndarray
    ) -> tuple[Self, np.ndarray, WeightPrior]:
        """The field, its parameters and its prior in a basis that suits `prior`, with the same values at `states`."""
        return self, parameters, prior
