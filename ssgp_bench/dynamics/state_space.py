"""The layout of a state, x = (q, p), and the structure of eq. 1 on it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class StateSpace:
    """The meaning of the coordinates of a state: `dof_count` positions, then as many momenta or velocities.

    `titles` and `units` are keyed by canonical column name (`t`, `q` or `q1`, `p1` or `v1`, `acceleration1`, `u1`)
    or by the name of a constant, and hold the column's name in the user's file, without the unit, and its unit.
    """

    dof_count: int
    has_momenta: bool = True  # false: the second half holds velocities, whether or not they were observed
    titles: Mapping[str, str] = field(default_factory=dict)
    units: Mapping[str, str] = field(default_factory=dict)

    @property
    def positions(self) -> slice:
        return slice(0, self.dof_count)

    @property
    def rates(self) -> slice:
        """The momenta or the velocities."""
        return slice(self.dof_count, 2 * self.dof_count)

    @property
    def names(self) -> list[str]:
        """The canonical name of each coordinate."""
        return number_names("q", self.dof_count) + number_names("p" if self.has_momenta else "v", self.dof_count)

    @property
    def acceleration_names(self) -> list[str]:
        """The canonical name of each acceleration."""
        return number_names("acceleration", self.dof_count)


def number_names(stem: str, count: int) -> list[str]:
    """Return `[stem]` if `count` is 1, otherwise `stem1, stem2, ...`."""
    return [stem] if count == 1 else [f"{stem}{index + 1}" for index in range(count)]


def get_state_names(dimension: int) -> list[str]:
    """Return `q, p` for one degree of freedom, and `q1, q2, ..., p1, p2, ...` for several."""
    return StateSpace(dimension // 2).names


def compute_damped_flow(gradient: np.ndarray, friction: float | np.ndarray) -> np.ndarray:
    """Return (S − R)∇H with R = diag(0, friction), for gradients (..., D)."""
    dof_count = gradient.shape[-1] // 2
    q_gradient, p_gradient = gradient[..., :dof_count], gradient[..., dof_count:]
    return np.concatenate([p_gradient, -q_gradient - friction * p_gradient], axis=-1)


def build_structure_matrix(friction: np.ndarray) -> np.ndarray:
    """Return S − R (D, D), for friction (N,)."""
    return np.ascontiguousarray(compute_damped_flow(np.eye(2 * len(friction)), friction).T)
