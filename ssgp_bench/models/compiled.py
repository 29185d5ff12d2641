"""Models whose mean and sampled fields are compiled."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Any

import numpy as np

from ssgp_bench.models.base import Model
from ssgp_bench.solvers.integrators import rk4
from ssgp_bench.solvers.integrators.controlled_rk4 import integrate_controlled


class CompiledModel(Model):
    """Implements `field` from `build_mean_field`."""

    _cached_field: tuple[bytes | None, Any] | None = None

    @abstractmethod
    def build_mean_field(self, friction: np.ndarray | None) -> Any:
        """The compiled mean field, in double precision."""

    def field(self, x: np.ndarray, friction: np.ndarray | None) -> np.ndarray:
        key = None if friction is None else friction.tobytes()
        if self._cached_field is None or self._cached_field[0] != key:  # a rollout evaluates one field many times
            self._cached_field = key, self.build_mean_field(friction)
        return rk4.evaluate_field(self._cached_field[1], x)


def sample_rollouts(fields: Iterable[Any], x0: np.ndarray, t: np.ndarray, max_step: float) -> np.ndarray:
    """Rollouts (n, B, T, D) at the times `t` of n compiled fields, which have the precision of `x0` (B, D)."""
    return np.array([integrate_controlled(field, x0, t, max_step) for field in fields], float)
