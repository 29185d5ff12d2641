"""The interface of a vector field f(x, u, θ) that multiple shooting can train."""

from typing import NamedTuple, Protocol

import numpy as np


class FieldPoints(NamedTuple):
    """The n arguments at which a field is evaluated."""

    states: np.ndarray  # (n, D)
    inputs: np.ndarray  # (n, U); U may be 0
    parameters: np.ndarray  # (R, P): one row, or one per trajectory if parameters differ between them
    parameter_rows: np.ndarray  # (n,): the row of `parameters` that each point uses


class ParametricField(Protocol):
    """A field with its Jacobians. Its parameters are the first `parameter_count` entries of θ."""

    @property
    def parameter_count(self) -> int: ...

    def evaluate(self, points: FieldPoints) -> np.ndarray:
        """f, shape (n, D)."""

    def compute_state_jacobians(self, points: FieldPoints) -> np.ndarray:
        """∂f/∂x, shape (n, D, D)."""

    def compute_parameter_jacobians(self, points: FieldPoints, columns: np.ndarray) -> np.ndarray:
        """∂f/∂θ[columns] for increasing indices `columns`, shape (n, D, len(columns)), in either precision."""
